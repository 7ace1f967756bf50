"""Run the four core uses from the wheel, on the lowest declared version of each dependency."""

import shutil
import sqlite3
import subprocess
import tempfile
import tomllib
from contextlib import closing
from pathlib import Path

from environment import ROOT, prepare, run

# The extras that the core uses can need.
EXTRAS = ("postgres", "async")
LOOKUP = """
import asyncio
from scenebook import AsyncPromptRepository, PromptRepository, Registry
from sqlalchemy import create_engine, orm
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

async def look_up():
    engine = create_async_engine("sqlite+aiosqlite:///scenebook.db")
    async with AsyncSession(engine) as session:
        print((await AsyncPromptRepository(session).get_active("greet")).render(name="Ada").user)
    await engine.dispose()

engine = create_engine("sqlite:///scenebook.db")
with orm.Session(engine) as session:
    print(PromptRepository(session).get_active("greet").render(name="Ada").user)
asyncio.run(look_up())
print(Registry(engine).render("greet", name="Ada").user)
"""


def lowest_versions() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = (each for extra in EXTRAS for each in project["optional-dependencies"][extra])
    return [each.replace(">=", "==") for each in (*project["dependencies"], *extras)]


def install_wheel(folder: Path) -> Path:
    """Build the wheel, and install it in place of any earlier one. Return the programs' folder."""
    programs = prepare(*lowest_versions(), folder=".venv-lowest", pinned=False)
    pip = (programs / "python", "-m", "pip", "--disable-pip-version-check", "--quiet")
    run(*pip, "wheel", "--no-deps", "--wheel-dir", folder, ".")
    run(*pip, "install", "--no-deps", "--force-reinstall", *folder.glob("*.whl"))
    return programs


def check_core_uses(programs: Path, project: Path) -> None:
    def output_of(program: str, *arguments: str) -> str:
        command = [programs / program, *arguments]
        return subprocess.check_output(command, cwd=project, encoding="utf-8")

    database = ("--db", "sqlite:///scenebook.db")
    (project / "prompts").mkdir()
    greet = project / "prompts" / "greet.md"
    greet.write_text("Greet <<name>>.")
    output_of("scenebook", "seed", "prompts", *database)
    assert output_of("python", "-c", LOOKUP).splitlines() == ["Greet Ada."] * 3

    output_of("alembic", "init", "alembic")
    settings = project / "alembic.ini"
    example_url = "driver://user:pass@localhost/dbname"
    settings.write_text(settings.read_text().replace(example_url, database[1]))
    environment = project / "alembic" / "env.py"
    own_tables = 'target_metadata = __import__("sqlalchemy").MetaData()'
    environment.write_text(environment.read_text().replace("target_metadata = None", own_tables))
    greet.write_text("Welcome <<name>>.")
    output_of("scenebook", "migration", "prompts", "-m", "Warmer", *database)
    output_of("alembic", "upgrade", "head")
    output_of("alembic", "check")  # fails if autogenerate would drop scenebook's tables

    with closing(sqlite3.connect(project / "scenebook.db")) as connection:
        query = "SELECT scene, version, user_prompt_template FROM active_prompts"
        assert connection.execute(query).fetchall() == [("greet", 2, "Welcome <<name>>.")]


if __name__ == "__main__":
    folder = Path(tempfile.mkdtemp())
    try:
        check_core_uses(install_wheel(folder), folder)
    finally:
        shutil.rmtree(folder)
    print(f"The four core uses work on {', '.join(lowest_versions())}.")
