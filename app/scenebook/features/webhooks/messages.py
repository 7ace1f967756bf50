"""Builds the message that tells a webhook of a release or of a change request."""

import json
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from hashlib import sha256
from html import escape
from secrets import token_hex
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, func, select

from scenebook.features.approvals.decisions import examine
from scenebook.features.evaluation.runs import evidence_line
from scenebook.prompts.references import split_variant
from scenebook.prompts.source import Source
from scenebook.store.changes.unreviewed import mark_unreviewed, reach_of_release
from scenebook.store.read.history import ChangeRange, read_page
from scenebook.store.read.past import PastView
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import changes, request_events, requests

_MOST_LISTED = 200  # in JSON; receivers limit a body's size
_MOST_SAID = 5  # in a sentence
_NOTE_LENGTH = 1000


class WebhookMessage(NamedTuple):
    """One message to a webhook.

    `id` is the same on every try. `sent` holds the values that the webhook's row gets once the
    message is delivered.
    """

    id: str
    type: str
    timestamp: datetime
    data: dict[str, Any]
    lines: list[str]
    path: str
    sent: dict[str, int]


def next_message(stored: TransactionView, webhook: Row[Any]) -> WebhookMessage | None:
    """Return a webhook's next message: the earlier of a release and an event of a request."""
    found = (
        _next_release(stored, webhook.last_change),
        _next_event(stored.connection, webhook.last_event),
    )
    return min(filter(None, found), key=lambda message: message.timestamp, default=None)


def sample_message() -> WebhookMessage:
    """Return the message that `scenebook webhook test` sends."""
    lines = ["This is a test of scenebook's webhook. Releases and change requests will come here."]
    return WebhookMessage(f"test_{token_hex(12)}", "test", datetime.now(UTC), {}, lines, "/", {})


def body_of(message: WebhookMessage, webhook: Row[Any]) -> str:
    """Return the JSON to post, in the webhook's format."""
    link = webhook.link + message.path if webhook.link else None
    if webhook.format == "slack":
        # Escaped, a note cannot ping a channel or pose as a link.
        lines = [escape(line, quote=False) for line in message.lines]
        if link:
            lines.append(f"<{link}>")
        return json.dumps({"text": "\n".join(lines)})
    data = {**message.data, "text": "\n".join(message.lines), "link": link}
    return json.dumps(
        {"type": message.type, "timestamp": message.timestamp.isoformat(), "data": data}
    )


def _next_release(stored: TransactionView, after: int) -> WebhookMessage | None:
    """Return the message about the first release after the change with id `after`, if any."""
    query = select(changes.c.id, changes.c.token, changes.c.release).where(changes.c.id > after)
    found = stored.rows(query.order_by(changes.c.id).limit(1))
    if not found:
        return None
    first, token, release = found[0]
    last = stored.rows(select(func.max(changes.c.id)).filter_by(release=release))[0][0]
    made = mark_unreviewed(stored, read_page(stored, ChangeRange(None, first, last + 1))[0][::-1])
    head, unreviewed = made[-1], made[-1].unreviewed
    scenes = _stored_names(
        PastView(stored, release),
        reach_of_release(stored, release).served,
        {each.scene for each in made},
    )
    data = {
        "release": release,
        "actor": head.actor,
        "note": head.note,
        "cause": head.cause,
        "unreviewed": unreviewed,
        "changes": [
            {"scene": each.scene, "action": each.action, "summary": each.summary}
            for each in made[:_MOST_LISTED]
        ],
        "change_count": len(made),
        "scenes": scenes[:_MOST_LISTED],
        "scene_count": len(scenes),
    }
    by = f" by {head.actor}" if head.actor else ""
    mark = ", unreviewed" if unreviewed else ""
    lines = [
        f"Release {release}{by}{mark}",
        *(f"• {each.scene}: {each.summary}" for each in made[:_MOST_SAID]),
        *([f"• and {len(made) - _MOST_SAID} more"] if len(made) > _MOST_SAID else []),
        *_labelled_line("Note", head.note),
        f"Reaches: {_first_names(scenes)}" if scenes else "Nothing that is served has changed.",
    ]
    path = f"/releases?before={release + 1}"
    sent = {"last_change": last}
    return WebhookMessage(
        _id("release", first, token), "release", head.changed_at, data, lines, path, sent
    )


def _next_event(connection: Connection, after: int) -> WebhookMessage | None:
    """Return the message about the first event of a request after event `after`, if any."""
    listed = (each for each in requests.c if each.name not in ("operations", "state"))
    query = select(request_events.c.number.label("event"), request_events.c.state, *listed)
    query = query.join_from(request_events, requests, requests.c.number == request_events.c.request)
    later = query.where(request_events.c.number > after).order_by(request_events.c.number)
    if (row := connection.execute(later.limit(1)).first()) is None:
        return None
    written = {each["ref"] for each in row.impact["effects"]}  # a new variant is not stored yet
    stored = TransactionView(connection)
    scenes = _stored_names(stored, row.scenes, written)
    is_new = row.state == "open"
    state, actor = ("opened", row.asked_by) if is_new else (row.state, row.decided_by)
    data = {
        "request": row.number,
        "actor": actor,
        "asked_by": row.asked_by,
        "summary": row.summary,
        "note": row.note,
        "reason": None if is_new else row.reason,
        "release": None if is_new else row.release,
        "scenes": scenes[:_MOST_LISTED],
        "scene_count": len(scenes),
        "evidence": evidence_line(examine(stored, row.number).planned) if is_new else None,
    }
    lines = [
        f"Request {row.number} by {row.asked_by} "
        + ("waits for an editor" if is_new else f"was {state} by {actor}"),
        f"• {row.summary}",
        *_labelled_line("Note", row.note),
        *_labelled_line("Reason", data["reason"]),
        f"Reaches: {_first_names(scenes)}",
        *filter(None, [data["evidence"]]),
    ]
    return WebhookMessage(
        _id("request", row.event, row.asked_at.isoformat()),
        f"request.{state}",
        row.asked_at if is_new else row.decided_at,
        data,
        lines,
        f"/request?number={row.number}",
        {"last_event": row.event},
    )


def _stored_names(
    source: Source, reached: Iterable[str], changed: Collection[str] = ()
) -> list[str]:
    """Return the reached names that exist.

    A scene that changes only for some callers is reached as `greet[tenant=acme]`, even if it has
    no such variant. It is then listed as `greet`.
    """
    return sorted(
        {
            name if name in changed or source.entry(name) else split_variant(name)[0]
            for name in reached
        }
    )


def _id(kind: str, *facts: object) -> str:
    """Return a message's id. It is a hash, since a restored backup reuses the numbers alone."""
    return f"{kind}_{sha256(repr(facts).encode()).hexdigest()[:24]}"


def _labelled_line(label: str, text: str | None) -> list[str]:
    """Return a list of one `label: text` line, cut to length, or an empty list for no text."""
    if not text:
        return []
    cut = "…" if len(text) > _NOTE_LENGTH else ""
    return [f"{label}: {' '.join(text[:_NOTE_LENGTH].split())}{cut}"]


def _first_names(names: list[str]) -> str:
    """Join the first few names, and count the rest: "a, b, c, d, e and 2 more"."""
    more = f" and {len(names) - _MOST_SAID} more" if len(names) > _MOST_SAID else ""
    return ", ".join(names[:_MOST_SAID]) + more
