"""Makes calls, and looks for their text wherever it might be."""

from pathlib import Path

from sqlalchemy import NullPool, create_engine, inspect, make_url

from tests.support import sql


def ask(prompts, question="Where is it?", key=None, user=None, **where):
    prompt = prompts.get("answer", where=where or None, rollout_key=key)
    return prompt.render(question=question, user=user or {"name": "Ann", "plan": "gold"})


def everything_stored(url):
    """Every row of every table, and on SQLite the bytes of the file and of its log."""
    tables = inspect(create_engine(url, poolclass=NullPool)).get_table_names()
    stored = repr([sql(url, f"SELECT * FROM {table}") for table in tables])
    if url.startswith("sqlite"):
        path = Path(make_url(url).database)
        stored += "".join(each.read_text("latin-1") for each in path.parent.glob(f"{path.name}*"))
    return stored
