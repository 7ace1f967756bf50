"""Turns a driver's error into one paragraph with the way out, and no password.

The reader of a plain SQLite file names it by its path, and must not be made to import SQLAlchemy.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from scenebook.errors import ConflictError, StoreError

if TYPE_CHECKING:
    from sqlalchemy import URL

_ADVICE = (
    ("database is locked", "Another writer holds it; try again when its transaction has ended."),
    ("readonly", "Make the file and its folder writable, or use another database."),
    ("read-only", "Writes need the primary, in a transaction that may write."),
    ("disk is full", "Free some space and try again; nothing was changed."),
    ("no space left", "Free some space and try again; nothing was changed."),
    ("disk i/o error", "Check that the disk has space, and try again; nothing was changed."),
    ("not a database", "Point the URL at an SQLite file."),
    ("unable to open", "Check that its folder exists and may be written."),
    ("permission denied", "Grant this role the rights, or connect as another."),
    (" certificate ", "Check the URL's host, sslmode and sslrootcert, and the certificates."),
    ("invalid connection option", "Take that out of the URL."),
    ("could not serialize", "Another writer went first; run the transaction again."),
    ("no schema has been selected", "Create the schema that search_path names."),
)
_MISSING_OBJECT = ("42P01", "42703", "42883")  # undefined table, column, function
_DENIALS = ("28", "3D", "42501")  # the login, the database's name, a privilege
# libpq gives a failure to connect no code, so the server's and the poolers' words must serve.
_DENIAL = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|not permitted to log in"
    r'|(database|role) ".*" does not exist|no such (database|user)|tenant or user not found'
    r"|permission denied for|unsupported startup parameter|unrecognized configuration parameter"
    r"|invalid connection option|invalid sslmode|does not support ssl|rejected ssl upgrade"
    r"|not a database|(?<![\w.-])certificate(?![\w.-])|private key file|alert unknown ca",
    re.IGNORECASE,
)


class NoTablesError(StoreError):
    """The database was never initialised."""


class AccessDeniedError(StoreError):
    """The database answered no, as to a wrong password or name. Waiting will not mend it."""


class WriteRefusedError(ConflictError, StoreError):
    """A trigger or a constraint refused a change. The message does not name the database."""


def describe(url: "URL | Path") -> str:
    """Return a name for the database with no password, not even one from the URL's query."""
    if isinstance(url, Path):
        return str(url)
    if url.get_backend_name() == "sqlite":
        return url.database or "in memory"
    host = url.host or ",".join(url.normalized_query.get("host", ())) or None
    return str(url.create("postgresql", url.username, None, host, url.port, url.database))


def no_tables_error(url: "URL | Path", problem: str = "has no scenebook tables") -> StoreError:
    """Return the error for a database that was never initialised."""
    return NoTablesError(
        f"The database {describe(url)} {problem}. Run `scenebook init` or `scenebook seed`, "
        "or point SCENEBOOK_URL at the right one."
    )


def foreign_table_error(name: str, url: "URL") -> StoreError:
    """Return the error for a table of the application's that has the name of one of ours."""
    advice = (
        "Take its prompts over with `scenebook adopt --table prompt_templates`"
        if name == "prompt_templates"
        else "Rename it"
    )
    return StoreError(
        f"The database {describe(url)} already has a {name!r} that is not scenebook's. "
        f"{advice}, or use another database or schema."
    )


def missing_part_error(url: "URL", missing: str) -> StoreError:
    """Return the error for a registry that has lost a table, which `init` cannot mend."""
    return StoreError(
        f"The scenebook tables in {describe(url)} are incomplete ({missing}). Restore a backup of "
        "the database, or run `scenebook restore` with a dump into a new one."
    )


def sqlstate(error: BaseException) -> str:
    """Return Postgres's code for the error, or ""."""
    cause = getattr(error, "orig", None) or error
    return getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None) or ""


def explain(error: BaseException, url: "URL | Path") -> StoreError:
    """Return a `StoreError` that gives a driver's error and the way out, with no password."""
    cause = getattr(error, "orig", None) or error
    first_line = re.sub(r"^<class '[\w.]+'>: ", "", str(cause).split("\n")[0])
    said = " ".join(first_line.split()) or type(cause).__name__
    code = sqlstate(error)
    if _is_from_a_rule(cause, code):
        return WriteRefusedError(f"The database refused this change: {said.rstrip('.')}.")
    if code in _MISSING_OBJECT or re.match(r"no such (table: (main\.)?prompt_|column: t\.)", said):
        return NoTablesError(
            f"The database {describe(url)} lacks scenebook's tables, or one of them "
            f"({said.rstrip('.')}). For a new database, run `scenebook init` or `scenebook seed`. "
            "Otherwise check SCENEBOOK_URL, and run `scenebook doctor`."
        )
    if type(cause).__name__ == "MissingGreenlet":
        return StoreError(
            "This session's driver is async. Give its AsyncSession to AsyncPromptRepository."
        )
    if "permanently closed" in said:
        return StoreError("This repository's edit() block has ended. Open another.")
    in_query = () if isinstance(url, Path) else url.normalized_query.get("password", ())
    for secret in (getattr(url, "password", None), *in_query):
        if secret and secret not in describe(url):
            said = said.replace(secret, "***")
    denied = code.startswith(_DENIALS) or (code[:2] in ("", "08") and _DENIAL.search(str(cause)))
    if _lacks_certificate_file(cause, url):
        said, denied = "a certificate file that the URL names does not exist", True
    advice = next(
        (advice for sign, advice in _ADVICE if sign in said.lower()),
        "Correct the URL: its user, password, database name or settings."
        if denied
        else "Check that it is running and that the URL is right; `scenebook doctor` tells more.",
    )
    kind = AccessDeniedError if denied else StoreError
    return kind(f"Cannot use the database {describe(url)}: {said.rstrip('.')}. {advice}")


def _lacks_certificate_file(cause: BaseException, url: "URL | Path") -> bool:
    """Return whether a connection failed because a certificate file is missing.

    asyncpg does not say which file is missing. Over TCP, it opens no other kind.
    """
    is_tcp = not isinstance(url, Path) and bool(url.host)
    return is_tcp and isinstance(cause, FileNotFoundError)


def _is_from_a_rule(cause: BaseException, code: str) -> bool:
    """Return whether a trigger or a constraint raised the error.

    A trigger may raise any code, so Postgres is also asked where the error came from.
    """
    raised_in = getattr(getattr(cause, "diag", None), "source_function", None) or getattr(
        cause.__cause__, "server_source_function", None
    )
    return (
        code.startswith(("23", "P0"))
        or raised_in == "exec_stmt_raise"
        or type(cause).__name__ == "IntegrityError"
    )


@contextmanager
def explained(url: "URL") -> Iterator[None]:
    """Turn any database error in the block into a `StoreError`, through `explain`."""
    import socket
    import ssl

    from sqlalchemy.exc import SQLAlchemyError

    try:
        yield
    except SQLAlchemyError as error:
        raise explain(error, url) from error
    except Exception as error:
        # asyncpg's failures to connect are not wrapped by SQLAlchemy.
        unreached = isinstance(error, ConnectionError | socket.gaierror | ssl.SSLError)
        if unreached or type(error).__module__.startswith("asyncpg"):
            raise explain(error, url) from error
        raise
