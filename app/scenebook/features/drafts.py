"""Texts that are not live yet: in an editor, a draft or a change request."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from scenebook.errors import TemplateError
from scenebook.features.review.requests import (
    ChangeRequest,
    RequestPayload,
    close_request,
    read_payload,
    read_request,
    read_requests,
)
from scenebook.files.merge import lost_changes
from scenebook.prompts.content import JSON_FIELDS, TEXT_FIELDS, Content
from scenebook.prompts.definition import Definition
from scenebook.prompts.setting_names import laid_over
from scenebook.prompts.source import Entry, Source, base_of
from scenebook.store.changes.impact import Impact, losses_of
from scenebook.store.db.database import Database
from scenebook.store.db.lock import lock_writers
from scenebook.store.read.bases import Overtaken, overtaken, read_base
from scenebook.store.read.history import Change, last_activation
from scenebook.store.read.view import TransactionView
from scenebook.store.transaction import read, write


class DraftText(NamedTuple):
    """A scene's proposed content. `base` is the version that its writer opened, as `greet@3`."""

    scene: str
    content: Content
    base: str


class TextChange(NamedTuple):
    """Content that a change request brings (`new`), and the version that it replaces (`old`)."""

    title: str
    old: Definition | None
    new: Content


def overtaken_by(stored: TransactionView, text: DraftText) -> Overtaken | None:
    """Return the text paired with the active version, or None if that is still its base."""
    base = read_base(stored, text.scene, text.base)
    return overtaken(stored, Definition(text.scene, None, text.content), base)


def lacks_changes(stored: TransactionView, text: DraftText) -> bool:
    """Return whether making the text live would lose a change made since its base."""
    found = overtaken_by(stored, text)
    return bool(found and found.lost())


def loses_changes(impact: Impact) -> bool:
    """Return whether a planned change brings a text that lacks a change made since its base."""
    return bool(losses_of(impact))


def editable_text(stored: TransactionView, payload: RequestPayload) -> DraftText | None:
    """Return a request's text if it only publishes or activates one version, and else None."""
    match payload.operations:
        case [{"op": "publish", "labels": []} as step]:
            ((scene, old, content),) = _new_texts(stored, payload)
            return DraftText(scene, content, step.get("base") or (old.ref if old else f"{scene}@0"))
        case [{"op": "activate", "ref": ref}] if ref.rpartition("@")[2].isdecimal():
            if found := _version_at(stored, ref):
                return DraftText(found.scene, found.content, found.ref)
    return None


def is_mergeable(stored: TransactionView, payload: RequestPayload) -> bool:
    """Return whether a request's text needs merging with a version activated since."""
    text = editable_text(stored, payload)
    if text is None or not lacks_changes(stored, text):
        return False
    was_served = stored.activations(text.scene).was_served(int(text.base.rpartition("@")[2]))
    return not (payload.operations[0]["op"] == "activate" and was_served)  # going back is no loss


def base_to_compare(source: Source, scene: str, content: Content) -> Definition | None:
    """Return the active version of a variant's base, prepared for a diff with `content`.

    Fields and keys that the variant inherits are made equal on both sides, so that the diff shows
    only the variant's own changes. Returns None if the scene is not a variant of an active base.
    """
    base = base_of(source, scene)
    if not (base and base.active):
        return None
    extends = Definition(scene, None, content).extends
    inheritable = [*JSON_FIELDS, "description"]
    inherited_by_key = []
    if extends:
        inheritable += TEXT_FIELDS
        inherited_by_key = ["model", "variables"]
    inherited = [name for name in inheritable if not getattr(content, name) or name == "meta"]
    shown = base.active.content._replace(**{name: getattr(content, name) for name in inherited})
    for name in inherited_by_key:
        with suppress(TemplateError):  # SQL wrote what is not JSON
            own, of_base = content.value(name), shown.value(name)
            if isinstance(own, dict) and isinstance(of_base, dict):
                inherited_keys = laid_over(of_base, own).keys() - own.keys()
                replaced = {key: of_base[key] for key in of_base if key not in inherited_keys}
                shown = shown.replacing(**{name: replaced or None})
    return Definition(base.active.scene, base.active.version, shown)


def close_shipped_requests(database: Database) -> Iterator[str]:
    """Maintenance: close each request whose text has gone live in another way, as by a deploy.

    Yields a sentence for each.
    """
    for request, _ in _shipped_requests(database):
        with write(database) as connection:
            lock_writers(connection)
            request = read_request(connection, request.number)
            if not request.is_open:
                continue
            change = _shipped_by(TransactionView(connection), request)
            if not change:
                continue
            reason = f"Its text went live in release {change.release}."
            close_request(
                connection, request.number, "withdrawn", change.actor or "scenebook", reason
            )
        yield f"Closed request {request.number}. {reason}"


def shipped_requests_due(database: Database) -> Iterator[str]:
    """Yield a sentence for each request that `close_shipped_requests` would close now."""
    for request, change in _shipped_requests(database):
        yield f"Would close request {request.number}: release {change.release} has its text."


def _shipped_requests(database: Database) -> list[tuple[ChangeRequest, Change]]:
    """Return each open request whose text is live, with the activation that made it so."""
    with read(database) as stored:
        waiting = read_requests(stored.connection, closed=False)
        return [(each, change) for each in waiting if (change := _shipped_by(stored, each))]


def _shipped_by(stored: TransactionView, request: ChangeRequest) -> Change | None:
    """Return the activation that made a request's text live in another way, or None.

    The text counts as live if the active version equals it, or holds every edit that it made.
    """
    payload = read_payload(stored.connection, request.number)
    text = editable_text(stored, payload)
    if text is None:
        return None
    active = (stored.entry(text.scene) or Entry()).active
    if not (active and payload.operations[0].get("activate", True)):
        return None
    own = (each for each in payload.impact["effects"] if each["ref"] == text.scene)
    if all(each["before"] == active.ref for each in own):
        return None
    is_shipped = active.content.same_as(text.content)
    if not is_shipped and payload.operations[0]["op"] == "publish":
        base = _version_at(stored, text.base)
        if base and base.scene == text.scene and not base.content.same_as(text.content):
            is_shipped = not lost_changes(active.content, base.content, text.content)
    return last_activation(stored, text.scene) if is_shipped else None


def past_texts(
    stored: TransactionView, request: ChangeRequest, payload: RequestPayload
) -> Iterator[TextChange]:
    """Yield the texts of a request that is closed, or that can no longer be planned."""
    written = list(_new_texts(stored, payload))
    yield from written
    moves = {(each["before"], each["after"]) for each in payload.impact["effects"]}
    # Unless it was approved, the number that a new version would have had may now be another's.
    are_stored = request.release or (payload.operations and not written)
    if not are_stored:
        return
    for before, after in sorted(moves, key=str):
        old, new = (_version_at(stored, ref) for ref in (before, after))
        if new and before != after:
            yield TextChange(new.ref, old, new.content)


def _new_texts(stored: TransactionView, payload: RequestPayload) -> Iterator[TextChange]:
    """Yield each text that a request would publish, titled with its scene's name."""
    own = {each["ref"]: each for each in payload.impact["effects"] if each["kind"] != "rollout"}
    for step in (each for each in payload.operations if each["op"] == "publish"):
        scene, old = step["scene"], (stored.entry(step["scene"]) or Entry()).active
        if (effect := own.get(scene)) and effect["after"]:  # the name may be an alias
            scene, old = effect["after"].rpartition("@")[0], _version_at(stored, effect["before"])
            old = old if old and old.scene == scene else None
        content = (old.content if old else Content()).replacing(**step["content"])
        yield TextChange(scene, old, content)


def _version_at(stored: TransactionView, ref: str | None) -> Definition | None:
    """Return the version that a reference such as `greet@3` names, or None."""
    scene, _, number = (ref or "").rpartition("@")
    return stored.version(scene, int(number)) if ref else None
