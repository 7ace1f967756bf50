"""A small application with its own models and Alembic history."""

import os
import shutil
import subprocess
from argparse import Namespace
from io import StringIO
from textwrap import dedent, indent

from alembic import command
from alembic.config import Config
from sqlalchemy import make_url

from tests.postgres import find_programs
from tests.support import BIN, async_url, sql, unavailable, write_files

AWKWARD = (
    "It's \"quoted\", C:\\new\\table \\' 100% %s %(x)s :name :scene $$ $scenebook$ ?; -- /* ${x}\n"
    "\ttab\r\n\n.quit\n\\q\ngo\n/\n北京今天天气？ 🙂\u2028 \"\"\" ''' \x1b trailing \n"
)

ENV = """
import asyncio

import sqlalchemy as sa
from alembic import context
from sqlalchemy.ext.asyncio import create_async_engine

from scenebook.migrate import include_name

metadata = sa.MetaData(naming_convention={"ck": "ck_%(constraint_name)s"})
sa.Table("prompt_feedback", metadata, sa.Column("id", sa.Integer, primary_key=True))
url = context.config.get_main_option("sqlalchemy.url")


def run(connection=None, **options):
    context.configure(connection, target_metadata=metadata, include_name=include_name, **options)
    with context.begin_transaction():
        context.run_migrations()


async def run_async():
    async with create_async_engine(url, poolclass=sa.NullPool).connect() as connection:
        await connection.run_sync(run)


if context.is_offline_mode():
    run(url=url, literal_binds=True)
elif "aiosqlite" in url or "asyncpg" in url:
    asyncio.run(run_async())
else:
    with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
        run(connection)
"""
TEMPLATE = '''"""${message}"""
import sqlalchemy as sa
from alembic import op
${imports if imports else ""}
revision = ${repr(up_revision)}
down_revision = ${repr(down_revision)}

def upgrade():
    ${upgrades if upgrades else "pass"}

def downgrade():
    ${downgrades if downgrades else "pass"}
'''


class Host:
    """`mode` is sync, async or offline, which pipes `--sql` into sqlite3 or psql."""

    def __init__(self, folder, url, mode="sync"):
        self.folder, self.url, self.mode = folder, url, mode
        self.versions = folder / "db" / "versions"
        self.versions.mkdir(parents=True)
        self.printed = ""
        self._last, self._at = None, "base"
        used = (async_url(url) if mode == "async" else url).replace("%", "%%")
        ini = f"[alembic]\nscript_location = %(here)s/db\nsqlalchemy.url = {used}\n"
        write_files(folder, {"alembic.ini": ini, "db/env.py": ENV, "db/script.py.mako": TEMPLATE})

    def revision(self, name, up, down="rollback_prompt('greet', revision=revision)"):
        bodies = [indent(dedent(body), "    ") for body in (up, down)]
        source = (
            f'"""Change {name}"""\nimport sqlalchemy as sa\nfrom alembic import op\n'
            f"from scenebook.migrate import *\nrevision = {name!r}\n"
            f"down_revision = {self._last!r}\n"
            f"def upgrade():\n{bodies[0]}\ndef downgrade():\n{bodies[1]}\n"
        )
        write_files(self.versions, {f"{name}.py": source})
        self._last = name

    def publishing(self, name, text, force=False):
        given = f"user_prompt_template={text!r}, force={force}"
        up = f"publish_prompt('greet', revision=revision, {given})"
        self.revision(name, up)

    def upgrade(self, to="head"):
        self._move(command.upgrade, to)

    def downgrade(self, to, *x):
        self._move(command.downgrade, to, x)

    def _move(self, move, to, x=()):
        config = Config(
            self.folder / "alembic.ini", output_buffer=StringIO(), cmd_opts=Namespace(x=x)
        )
        if self.mode == "offline":
            move(config, f"{self._at}:{to}", sql=True)
            self.printed += pipe(self.url, config.output_buffer.getvalue())
            if to == "base":  # a script that starts from base creates it; older Alembics drop it
                sql(self.url, "DROP TABLE IF EXISTS alembic_version")
        else:
            move(config, to)
        self._at = (self._last or to) if to == "head" else to

    def alembic(self, *arguments, code=0, **environment):
        """The real command."""
        done = subprocess.run(
            [BIN / "alembic", *arguments],
            cwd=self.folder,
            env=os.environ | environment,
            capture_output=True,
        )
        assert done.returncode == code, done.stderr.decode()
        return done.stdout.decode()

    def active(self, scene="greet"):
        query = "SELECT user_prompt_template FROM active_prompts WHERE scene = :scene"
        return next((text for (text,) in sql(self.url, query, scene=scene)), None)


def pipe(url, script):
    """Run a script with the engine's own client."""
    url = make_url(url)
    if url.get_backend_name() == "sqlite":
        client = [shutil.which("sqlite3") or unavailable("sqlite3 is not installed")]
        client += ["-bail", url.database]
    else:
        address = url.set(drivername="postgresql").render_as_string()
        client = [find_programs() / "psql", "-XqtA", "-v", "ON_ERROR_STOP=1", address]
    done = subprocess.run(client, input=script.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()
