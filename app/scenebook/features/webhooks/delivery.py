"""Delivers what each webhook has not had yet: at least once, in order, from any process.

A process claims a webhook for one message, sends it outside any transaction, and then moves the
webhook's place in history. If the process dies, its claim runs out and another sends that again.
"""

from collections.abc import Iterator
from concurrent.futures import Future
from datetime import UTC, datetime, timedelta
from functools import partial
from secrets import token_hex
from threading import Thread
from typing import Any

from sqlalchemy import Connection, Row

from scenebook.errors import ScenebookError
from scenebook.features.webhooks import sending
from scenebook.features.webhooks.messages import Message, next_message
from scenebook.features.webhooks.webhooks import count_waiting, read_webhooks
from scenebook.store.db.database import Database
from scenebook.store.schema.tables import webhooks

FIRST_RETRY_SECONDS = 5.0
LONGEST_RETRY_SECONDS = 600.0
_CLAIM_TIMEOUTS = 3  # so that a claim outlasts the longest send


def deliver_all(database: Database) -> Iterator[str]:
    """Each webhook has a thread, so that one that hangs does not hold up the others."""
    runs: dict[int, Future[tuple[int, str | None]]] = {}
    for webhook in _due_webhooks(database):
        runs[webhook.number] = Future()
        work = partial(_run, runs[webhook.number], database, webhook.number)
        work() if database.in_memory else Thread(target=work, daemon=True).start()
    failures = []
    for number, run in runs.items():
        count, failure = run.result()
        if count:
            yield f"Delivered {_messages_to(number, count)}."
        if failure:
            failures.append(f"Webhook {number} failed, and will be tried again: {failure}.")
    if failures:
        raise ScenebookError("\n".join(failures))


def deliveries_due(database: Database) -> Iterator[str]:
    for webhook in _due_webhooks(database):
        if count := database.transact(partial(count_waiting, webhook=webhook)):
            yield f"Would deliver {_messages_to(webhook.number, count)}."


def _due_webhooks(database: Database) -> list[Row[Any]]:
    found = database.transact_existing(read_webhooks)
    return [webhook for webhook in found if webhook.due_at <= datetime.now(UTC)]


def _messages_to(number: int, count: int) -> str:
    return f"{count} message{'s' * (count != 1)} to webhook {number}"


def _run(result: Future[tuple[int, str | None]], database: Database, number: int) -> None:
    try:
        result.set_result(_deliver(database, number))
    except BaseException as error:
        result.set_exception(error)


def _deliver(database: Database, number: int) -> tuple[int, str | None]:
    """How many messages were delivered, and why the next was not."""
    count = 0
    while due := database.transact(partial(_next_due, number)):
        webhook, message = due
        sending.signer(webhook.secret)  # a process that lacks the library must not claim
        claim, seconds = token_hex(8), _CLAIM_TIMEOUTS * sending.TIMEOUT_SECONDS
        if not _update(database, number, webhook.claim, claim, seconds):
            break
        if failure := sending.send(message, webhook):
            wait = min(FIRST_RETRY_SECONDS * 2 ** min(webhook.failures, 20), LONGEST_RETRY_SECONDS)
            failed = {"failures": webhook.failures + 1, "last_error": failure}
            _update(database, number, claim, token_hex(8), wait, **failed)
            return count, failure
        _update(
            database, number, claim, token_hex(8), 0, failures=0, last_error=None, **message.sent
        )
        count += 1
    return count, None


def _next_due(number: int, connection: Connection) -> tuple[Row[Any], Message] | None:
    webhook = connection.execute(webhooks.select().filter_by(number=number)).first()
    if webhook is None or webhook.due_at > datetime.now(UTC):
        return None
    message = next_message(connection, webhook)
    return (webhook, message) if message else None


def _update(
    database: Database, number: int, claim: str, new: str, seconds: float, **values: Any
) -> bool:
    """Every update changes the claim, so none succeeds on a row that has changed since its read."""
    due_at = datetime.now(UTC) + timedelta(seconds=seconds)
    updating = webhooks.update().filter_by(number=number, claim=claim)
    updating = updating.values(claim=new, due_at=due_at, **values)
    return bool(database.transact(lambda connection: connection.execute(updating).rowcount))
