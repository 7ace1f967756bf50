"""Reads a database URL, as people type it and as hosting providers hand it out."""

import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlencode

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from scenebook.default_url import default_url
from scenebook.errors import StoreError, needs_extra

_CONNECT_SECONDS = 5

# Settings for Prisma, node-postgres, SQLAlchemy's asyncpg or a provider's own records.
_FOR_OTHER_CLIENTS = {
    "connection_limit",
    "pgbouncer",
    "pool_timeout",
    "prepared_statement_cache_size",
    "socket_timeout",
    "statement_cache_size",
    "supa",
    "uselibpqcompat",
    "workaround",
}
# Settings of libpq that asyncpg lacks, and would send to the server as its own.
_NOT_IN_ASYNCPG = re.compile(
    "channel_binding|client_encoding|gssencmode|keepalives.*|sslsni|tcp_user_timeout"
)
_SSL_MODES = {
    **dict.fromkeys(("true", "1", "no-verify"), "require"),
    **dict.fromkeys(("false", "0"), "disable"),
}
_HOSTS = re.compile(r"(postgres[\w+]*://(?:[^@/]*@)?)([^@/?]*(?:,|%2[Ff])[^@/?]*)(?=[/?]|$)")
_HOST_AND_PORT = re.compile(r"\[?(.*?)\]?(?::(\d+))?")


def read_url(written: str | URL | None) -> URL:
    """Return the URL with the driver that scenebook will use. None means the default URL.

    Errors never repeat the text given, which may hold a password.
    """
    if written is None:
        written = default_url()
    try:
        url = _parse(written.strip()) if isinstance(written, str) else written
    except (ArgumentError, ValueError):
        raise StoreError(
            "The database URL cannot be read. Write sqlite:///path/to/file.db or "
            "postgresql://user:password@host/name."
        ) from None
    backend, _, driver = url.drivername.partition("+")
    if backend == "sqlite":
        if url.host:
            raise StoreError("An SQLite URL has three slashes, as in sqlite:///scenebook.db.")
        url = url.set(drivername="sqlite") if driver == "aiosqlite" else url
        path = sqlite_path(url)
        return url.set(database=str(path)) if path and "uri" not in url.query else url
    # What follows a stray @ in a password would be taken for the host, and shown.
    if isinstance(written, str) and re.search("@[^?]*@|@[^=]*@", written) and url.password:
        raise StoreError("The database URL has a second @. In a password, write it as %40.")
    if backend not in ("postgres", "postgresql"):
        return supported(url)
    driver = _installed(driver)
    url = url.set(drivername=f"postgresql+{driver}")
    return url if driver == "pg8000" else url.set(query=_in_libpq_terms(url))


def supported(url: URL) -> URL:
    """Return the URL, or raise unless it is for SQLite or Postgres."""
    if url.get_backend_name() not in ("sqlite", "postgresql"):
        raise StoreError(
            f"scenebook runs on SQLite and Postgres, not on {url.get_backend_name()!r}. "
            "Use a sqlite:/// or postgresql:// URL."
        )
    return url


def sqlite_path(url: URL) -> Path | None:
    """Return the path of an SQLite file, or None for Postgres and for a database in memory."""
    name = (url.database or "").removeprefix("file:" if "uri" in url.query else "")
    in_memory = name in ("", ":memory:") or url.query.get("mode") == "memory"
    return None if url.get_backend_name() != "sqlite" or in_memory else Path(name).absolute()


def postgres_arguments(url: URL) -> tuple[URL, dict[str, Any]]:
    """Return the URL and the connect arguments for a Postgres engine.

    No statement stays prepared, as prepared statements do not survive PgBouncer.
    """
    driver = url.get_driver_name()
    if driver == "asyncpg":
        # asyncpg knows libpq's settings only in a URL of its own, which SQLAlchemy does not pass.
        settings = {
            name: value for name, value in url.query.items() if name not in ("host", "port")
        }
        timeout = str(settings.pop("connect_timeout", _CONNECT_SECONDS))
        if not timeout.isdecimal():
            raise StoreError("In the database URL, connect_timeout is a whole number of seconds.")
        known = {name: v for name, v in settings.items() if not _NOT_IN_ASYNCPG.fullmatch(name)}
        return url.difference_update_query([*settings, "connect_timeout"]), {
            "dsn": f"postgresql://?{urlencode(known, doseq=True)}",
            "timeout": int(timeout) or None,
            "statement_cache_size": 0,
            "prepared_statement_cache_size": 0,
            "prepared_statement_name_func": lambda: "",
        }
    arguments: dict[str, Any] = {}
    if driver.startswith("psycopg"):
        arguments = {"connect_timeout": _CONNECT_SECONDS, "client_encoding": "utf8"}
    if driver == "psycopg":
        arguments["prepare_threshold"] = None
    return url, {name: value for name, value in arguments.items() if name not in url.query}


def _parse(written: str) -> URL:
    """Parse a URL, moving several hosts or a socket's folder into the query for SQLAlchemy."""
    found = _HOSTS.match(written)
    if not found:
        return make_url(written)
    pairs = [each for part in found[2].split(",") if (each := _HOST_AND_PORT.fullmatch(part))]
    if any(":" in each[1] and not each[0].startswith("[") for each in pairs):
        raise ValueError("a port is not a number")
    where = {"host": ",".join(unquote(each[1]) for each in pairs)}
    if len(pairs) > 1 or pairs[0][2]:
        where["port"] = ",".join(each[2] or "5432" for each in pairs)
    return make_url(found[1] + written[found.end() :]).update_query_dict(where)


def _installed(driver: str) -> str:
    """Return the Postgres driver to use for the one that a URL names, or raise if it is missing."""
    if driver in ("", "psycopg_async") or (driver == "asyncpg" and find_spec("psycopg")):
        driver = next(filter(find_spec, ("psycopg", "psycopg2", "asyncpg")), "psycopg")
    if driver == "psycopg":
        with needs_extra("postgres", "Connecting to Postgres"):
            import_module("psycopg")
    elif not find_spec(driver) and driver != "asyncpg":
        raise StoreError(f"The driver {driver!r} is not installed. Write postgresql:// alone.")
    return driver


def _in_libpq_terms(url: URL) -> dict[str, str | tuple[str, ...]]:
    """Return the URL's query with other clients' settings translated for libpq, or dropped."""
    query = {name: value for name, value in url.query.items() if name not in _FOR_OTHER_CLIENTS}
    ssl = query.pop("ssl", None)
    if mode := query.get("sslmode", ssl):
        query["sslmode"] = _SSL_MODES.get(str(mode).lower(), mode)
    # `public` is where tables go anyway, and poolers refuse `options`.
    if (schema := str(query.pop("schema", "public"))) != "public":
        name = re.sub(r"([\\\s])", r"\\\1", schema.replace('"', '""'))
        query["options"] = f'{query.get("options", "")} -csearch_path="{name}"'.strip()
    return query
