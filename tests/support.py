"""What several test modules share."""

import os
import sys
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
