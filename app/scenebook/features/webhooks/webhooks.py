"""The webhooks that a registry has. A URL is a secret too, so messages name only its host."""

import secrets
from base64 import b64encode
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal
from urllib.parse import urlsplit

from sqlalchemy import Connection, Row, func, select

from scenebook.errors import ConflictError, ScenebookError
from scenebook.store.db.lock import lock_writers
from scenebook.store.schema.tables import changes, request_events, webhooks
from scenebook.store.schema.upgrades import has_table, require_table

Format = Literal["json", "slack"]

_URL_LENGTH = 2000


@dataclass(frozen=True, slots=True)
class WebhookInfo:
    """`waiting` counts the messages not yet delivered, and `failures` the tries at the first."""

    number: int
    host: str
    format: Format
    link: str | None
    waiting: int
    failures: int
    last_error: str | None
    retry_at: datetime | None


def add_webhook(
    connection: Connection, url: str, link: str | None = None, format: Format = "json"
) -> tuple[int, str]:
    """Its number and its signing secret. It is sent what happens from now on."""
    _check_url(url, "The webhook's URL")
    if link is not None:
        _check_url(link, "The link", plain=True)
    lock_writers(connection)
    require_table(connection, webhooks, "A webhook")
    if same := connection.scalar(select(webhooks.c.number).filter_by(url=url)):
        raise ConflictError(f"Webhook {same} has that URL already. Remove it first, to replace it.")
    number, last_change, last_event = (
        connection.scalar(select(func.max(column))) or 0
        for column in (webhooks.c.number, changes.c.id, request_events.c.number)
    )
    row = {
        "number": number + 1,
        "url": url,
        "secret": (secret := f"whsec_{b64encode(secrets.token_bytes(32)).decode()}"),
        "format": format,
        "link": link and link.rstrip("/"),
        "last_change": last_change,
        "last_event": last_event,
        "claim": secrets.token_hex(8),
        "failures": 0,
        "due_at": datetime.now(UTC),
    }
    connection.execute(webhooks.insert(), row)
    return number + 1, secret


def remove_webhook(connection: Connection, number: int) -> None:
    connection.execute(webhooks.delete().filter_by(number=read_webhook(connection, number).number))


def read_webhooks(connection: Connection) -> list[Row[Any]]:
    if not has_table(connection, webhooks):
        return []
    return list(connection.execute(select(webhooks).order_by(webhooks.c.number)))


def read_webhook(connection: Connection, number: int) -> Row[Any]:
    for row in read_webhooks(connection):
        if row.number == number:
            return row
    raise ScenebookError(f"There is no webhook {number}. `scenebook webhook list` shows them.")


def list_webhooks(connection: Connection) -> list[WebhookInfo]:
    return [
        WebhookInfo(
            *(row.number, host_of(row.url), row.format, row.link, count_waiting(connection, row)),
            *(row.failures, row.last_error, row.due_at if row.failures else None),
        )
        for row in read_webhooks(connection)
    ]


def count_waiting(connection: Connection, webhook: Row[Any]) -> int:
    queries = (
        select(func.count(changes.c.release.distinct())).where(changes.c.id > webhook.last_change),
        select(func.count()).where(request_events.c.number > webhook.last_event),
    )
    return sum(connection.execute(query).scalar_one() for query in queries)


def host_of(url: str) -> str:
    return urlsplit(url).hostname or ""


def _check_url(url: str, subject: str, *, plain: bool = False) -> None:
    try:
        parts = urlsplit(url)
        is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_url = False
    if not (is_url and len(url) <= _URL_LENGTH and all("!" <= char <= "~" for char in url)):
        raise ScenebookError(
            f"{subject} must start with https:// or http://, name a host, and hold only ASCII "
            "with no spaces. Percent-encode anything else."
        )
    if plain and (parts.username or any(char in url for char in "?#|<>")):
        raise ScenebookError(
            f"{subject} is the console's own address, as in https://prompts.example.com, with no "
            "query and no password."
        )
