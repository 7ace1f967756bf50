"""Keeps a registry's webhooks, and delivers to each: at least once, in order, from any process.

A process claims a webhook for one message, sends it outside any transaction, and then moves the
webhook's place in history. If the process dies, its claim runs out and another sends that again.

A webhook's URL is a secret too, so results and errors name only its host.
"""

import random
from base64 import b64encode
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from secrets import token_bytes, token_hex
from threading import Thread
from time import monotonic, sleep
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from sqlalchemy import Row, func, select

from scenebook.errors import ConflictError, ScenebookError, plural
from scenebook.features.webhooks import sending
from scenebook.features.webhooks.messages import WebhookMessage, next_message, sample_message
from scenebook.features.webhooks.tables import webhooks
from scenebook.runtime.registry import Registry, database_of
from scenebook.store.db.database import Database
from scenebook.store.db.lock import lock_writers
from scenebook.store.schema.tables import changes, request_events
from scenebook.store.schema.upgrades import has_table, require_table
from scenebook.store.transaction import read, write

Format = Literal["json", "slack"]

FIRST_RETRY_SECONDS = 5.0
LONGEST_RETRY_SECONDS = 600.0
LONGEST_RETRY_AFTER_SECONDS = 86_400.0
SLACK_PAUSE_SECONDS = 1.0
_JITTER = 0.25  # of the backoff, added so that senders do not all return at one moment
_CLAIM_TIMEOUTS = 3  # so that a claim outlasts the longest send
_NEVER = datetime(9000, 1, 1, tzinfo=UTC)  # when a stopped webhook is due; 0.2 heeds this too
_URL_LENGTH = 2000
_FEATURE = "A webhook"


@dataclass(frozen=True, slots=True)
class NewWebhook:
    """A webhook that was just added, with the signing secret that is never shown again."""

    number: int
    secret: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class WebhookInfo:
    """A webhook and the state of its deliveries.

    `waiting` counts the messages not yet delivered, and `failures` the tries at the first of them.
    A `stopped` webhook has answered 410, and is sent nothing until it takes a test message.
    """

    number: int
    host: str
    format: Format
    link: str | None
    waiting: int
    failures: int
    last_error: str | None
    retry_at: datetime | None
    stopped: bool


def add_webhook(
    registry: Registry,
    url: str,
    link: str | None = None,
    format: Format = "json",
    *,
    dry_run: bool = False,
) -> NewWebhook:
    """Add a webhook, which is sent what happens from now on. `link` is the console's address."""
    _check_url(url, "The webhook's URL")
    if link is not None:
        _check_url(link, "The link", plain=True)
    secret = f"whsec_{b64encode(token_bytes(32)).decode()}"
    sending.signer(secret)  # say now if its library is missing
    with write(database_of(registry, _FEATURE), dry_run=dry_run) as connection:
        lock_writers(connection)
        require_table(connection, webhooks, _FEATURE)
        if same := connection.scalar(select(webhooks.c.number).filter_by(url=url)):
            raise ConflictError(
                f"Webhook {same} has that URL already. Remove it first, to replace it."
            )
        highest, last_change, last_event = (
            connection.scalar(select(func.max(column))) or 0
            for column in (webhooks.c.number, changes.c.id, request_events.c.number)
        )
        row = {
            "number": highest + 1,
            "url": url,
            "secret": secret,
            "format": format,
            "link": link.rstrip("/") if link else None,
            "last_change": last_change,
            "last_event": last_event,
            "claim": token_hex(8),
            "failures": 0,
            "due_at": datetime.now(UTC),
        }
        connection.execute(webhooks.insert(), row)
    return NewWebhook(highest + 1, secret)


def remove_webhook(registry: Registry, number: int, *, dry_run: bool = False) -> None:
    """Remove a webhook. The messages that wait for it are never sent."""
    database = database_of(registry, _FEATURE)
    deleting = webhooks.delete().filter_by(number=_find_webhook(database, number).number)
    with write(database, dry_run=dry_run) as connection:
        connection.execute(deleting)


def list_webhooks(registry: Registry) -> list[WebhookInfo]:
    """Return every webhook, by number."""
    database = database_of(registry, _FEATURE)
    return [_describe(database, webhook) for webhook in _read_webhooks(database)]


def send_test_message(registry: Registry, number: int) -> None:
    """Send one test message now, or raise ScenebookError. Success restarts a stopped webhook."""
    database = database_of(registry, _FEATURE)
    webhook = _find_webhook(database, number)
    if failure := sending.send(sample_message(), webhook):
        raise ScenebookError(f"Webhook {number} failed: {failure.reason}.")
    if webhook.due_at == _NEVER:
        due_at = _in_seconds(_pause_seconds(webhook))
        _update(database, number, webhook.claim, due_at=due_at, failures=0, last_error=None)


def deliver_all(database: Database) -> Iterator[str]:
    """Maintenance: send the messages that are due, and yield a sentence for each webhook.

    Afterwards, raises one ScenebookError for all the webhooks that failed.
    """
    runs: dict[int, Future[_Delivery]] = {}
    for webhook in _due_webhooks(database):
        runs[webhook.number] = Future()
        work = partial(_run, runs[webhook.number], database, webhook.number)
        # Each has a thread, so that one that hangs does not hold up the others.
        if database.in_memory:
            work()
        else:
            Thread(target=work, daemon=True).start()
    failures = []
    for number, run in runs.items():
        count, failure = run.result()
        if count:
            yield f"Delivered {_messages_to(number, count)}."
        if failure and failure.is_gone:
            failures.append(
                f"Webhook {number} is stopped: {failure.reason}. Remove it, or start it again "
                f"with `scenebook webhook test {number}`."
            )
        elif failure:
            failures.append(f"Webhook {number} failed, and will be tried again: {failure.reason}.")
    if failures:
        raise ScenebookError("\n".join(failures))


def deliveries_due(database: Database) -> Iterator[str]:
    """Yield a sentence for each webhook that `deliver_all` would send to now."""
    for webhook in _due_webhooks(database):
        if count := _count_waiting(database, webhook):
            yield f"Would deliver {_messages_to(webhook.number, count)}."


class _Delivery(NamedTuple):
    """How many messages one run delivered to a webhook, and why it did not deliver the next."""

    delivered: int
    failure: sending.Failure | None = None


def _run(result: Future[_Delivery], database: Database, number: int) -> None:
    """Deliver to one webhook, and put the result or the error in a future."""
    try:
        result.set_result(_deliver(database, number))
    except BaseException as error:
        result.set_exception(error)


def _deliver(database: Database, number: int) -> _Delivery:
    """Send a webhook its waiting messages in order, until one fails or another process has it."""
    count, started = 0, monotonic()
    while waiting := _next_waiting(database, number):
        webhook, message = waiting
        pause = _pause_seconds(webhook)
        if pause and count:
            # The other webhooks wait for this run to end, so a long backlog takes several runs.
            if monotonic() - started > sending.TIMEOUT_SECONDS:
                break
            sleep(pause)
        if webhook.due_at > datetime.now(UTC):
            break
        sending.signer(webhook.secret)  # a process that lacks the library must not claim
        claim_ends = _in_seconds(_CLAIM_TIMEOUTS * sending.TIMEOUT_SECONDS)
        if not (claim := _update(database, number, webhook.claim, due_at=claim_ends)):
            break
        if failure := sending.send(message, webhook):
            failed = {"failures": webhook.failures + 1, "last_error": failure.reason}
            _update(database, number, claim, due_at=_retry_at(webhook, failure), **failed)
            return _Delivery(count, failure)
        delivered = {"failures": 0, "last_error": None, **message.sent}
        _update(database, number, claim, due_at=_in_seconds(pause), **delivered)
        count += 1
    return _Delivery(count)


def _pause_seconds(webhook: Row[Any]) -> float:
    """Return the gap to leave between messages, which Slack's rate limit needs."""
    return SLACK_PAUSE_SECONDS if webhook.format == "slack" else 0.0


def _retry_at(webhook: Row[Any], failure: sending.Failure) -> datetime:
    """Return when to try again: after an exponential backoff, or any longer Retry-After."""
    if failure.is_gone:
        return _NEVER
    backoff = min(FIRST_RETRY_SECONDS * 2 ** min(webhook.failures, 20), LONGEST_RETRY_SECONDS)
    asked = min(failure.retry_after, LONGEST_RETRY_AFTER_SECONDS)
    return _in_seconds(max(backoff, asked) + random.uniform(0, _JITTER * backoff))


def _in_seconds(seconds: float) -> datetime:
    return datetime.now(UTC) + timedelta(seconds=seconds)


def _messages_to(number: int, count: int) -> str:
    return f"{plural(count, 'message')} to webhook {number}"


def _update(database: Database, number: int, claim: str, **values: Any) -> str | None:
    """Update a webhook and return its new claim, or None if it has changed since `claim`."""
    new_claim = token_hex(8)
    updating = webhooks.update().filter_by(number=number, claim=claim)
    updating = updating.values(claim=new_claim, **values)
    with write(database) as connection:
        return new_claim if connection.execute(updating).rowcount else None


def _next_waiting(database: Database, number: int) -> tuple[Row[Any], WebhookMessage] | None:
    """Return a webhook and its next message, or None if it is removed or has had them all."""
    with read(database) as stored:
        webhook = stored.connection.execute(webhooks.select().filter_by(number=number)).first()
        if webhook is None:
            return None
        message = next_message(stored, webhook)
    return (webhook, message) if message else None


def _read_webhooks(database: Database) -> list[Row[Any]]:
    with read(database) as stored:
        if not has_table(stored.connection, webhooks):
            return []
        return list(stored.connection.execute(select(webhooks).order_by(webhooks.c.number)))


def _due_webhooks(database: Database) -> list[Row[Any]]:
    return [webhook for webhook in _read_webhooks(database) if webhook.due_at <= datetime.now(UTC)]


def _find_webhook(database: Database, number: int) -> Row[Any]:
    for webhook in _read_webhooks(database):
        if webhook.number == number:
            return webhook
    raise ScenebookError(f"There is no webhook {number}. `scenebook webhook list` shows them.")


def _count_waiting(database: Database, webhook: Row[Any]) -> int:
    """Return the number of releases and request events not yet delivered to a webhook."""
    queries = (
        select(func.count(changes.c.release.distinct())).where(changes.c.id > webhook.last_change),
        select(func.count()).where(request_events.c.number > webhook.last_event),
    )
    with read(database) as stored:
        return sum(stored.connection.execute(query).scalar_one() for query in queries)


def _describe(database: Database, webhook: Row[Any]) -> WebhookInfo:
    """Return the state of a webhook's row, with only the host of its URL."""
    stopped = webhook.due_at == _NEVER
    return WebhookInfo(
        number=webhook.number,
        host=urlsplit(webhook.url).hostname or "",
        format=webhook.format,
        link=webhook.link,
        waiting=_count_waiting(database, webhook),
        failures=webhook.failures,
        last_error=webhook.last_error,
        retry_at=webhook.due_at if webhook.failures and not stopped else None,
        stopped=stopped,
    )


def _check_url(url: str, subject: str, *, plain: bool = False) -> None:
    """Raise ScenebookError unless `url` is an HTTP URL. A `plain` one has no query or login."""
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
