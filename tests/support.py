"""What several test modules share."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from sqlalchemy import NullPool, create_engine, make_url, text

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent


def unavailable(reason):
    """Skip on a developer's machine. In CI a missing service is a failure."""
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, and CI must not skip")
    pytest.skip(reason)


def example_in_docs(page, word):
    """The code of the one example on a page of the manual that holds this word."""
    blocks = (ROOT / "docs" / page).read_text("utf-8").split("```")[1::2]
    (found,) = (block for block in blocks if word in block)
    return found.partition("\n")[2]


def sql(url, *statements, **parameters):
    """Run raw SQL in one transaction, as someone outside the library. Gives the last one's rows."""
    with create_engine(url, poolclass=NullPool).begin() as connection:
        for statement in statements:
            result = connection.execute(text(statement), parameters)
        return [tuple(row) for row in result] if result.returns_rows else None


def async_url(url):
    url = make_url(url)
    driver = "sqlite+aiosqlite" if url.get_backend_name() == "sqlite" else "postgresql+asyncpg"
    return url.set(drivername=driver).render_as_string(hide_password=False)


def write_files(folder, files):
    """Write a mapping of relative path to text or bytes, and return the folder."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def publish(registry, scene, text=None, **options):
    """Publish a user text as a release of its own, and give the row."""
    with registry.edit() as repo:
        return repo.publish(
            scene, **({} if text is None else {"user_prompt_template": text}), **options
        )


def insert(url, scene, version, text, enabled=True):
    """The five-column INSERT."""
    sql(
        url,
        "INSERT INTO prompt_templates"
        " (scene, version, system_prompt, user_prompt_template, enabled)"
        " VALUES (:scene, :version, '', :text, :enabled)",
        scene=scene,
        version=version,
        text=text,
        enabled=enabled,
    )


def enabled_versions(url, scene):
    query = "SELECT version FROM prompt_templates WHERE scene = :scene AND enabled"
    return [version for (version,) in sql(url, query, scene=scene)]


def revision(url):
    ((found,),) = sql(url, "SELECT version_num FROM prompt_schema_version")
    return found


def history(url):
    """(release, scene, action, old, new) for each change, oldest first."""
    return sql(
        url, "SELECT release, scene, action, old_value, new_value FROM prompt_history ORDER BY id"
    )


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def python(code, *arguments, **options):
    """Run code in a new interpreter, and give what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=200, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout
