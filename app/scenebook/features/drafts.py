"""Texts that are not live yet: in an editor, a draft or a change request."""

from collections.abc import Iterator
from typing import NamedTuple

from scenebook.features.review.requests import Asked, ChangeRequest
from scenebook.prompts.content import Content
from scenebook.prompts.definition import Definition
from scenebook.prompts.source import Entry
from scenebook.store.changes.impact import Impact, losses_of
from scenebook.store.read.bases import Overtaken, overtaken, read_base
from scenebook.store.read.view import TransactionView


class Text(NamedTuple):
    """A text of a scene. `base` is the version that its writer opened, as `Publish` takes it."""

    scene: str
    content: Content
    base: str


class Replacement(NamedTuple):
    """A text that a request brings, and the version whose place it was to take."""

    title: str
    old: Definition | None
    new: Content


def overtaken_by(stored: TransactionView, text: Text) -> Overtaken | None:
    """Return the text with the version that has become active since its base, if one has."""
    base = read_base(stored, text.scene, text.base)
    return overtaken(stored, Definition(text.scene, None, text.content), base)


def lacks_changes(stored: TransactionView, text: Text) -> bool:
    """Whether making the text live would lose a change that was made since its base."""
    found = overtaken_by(stored, text)
    return bool(found and found.lost())


def loses_changes(impact: Impact) -> bool:
    """Whether a planned change brings a text that lacks a change made since its base."""
    return bool(losses_of(impact))


def editable_text(stored: TransactionView, asked: Asked) -> Text | None:
    """Return a request's text, if the request is one that the editor could have made."""
    match asked.operations:
        case [{"op": "publish", "labels": []} as step]:
            ((scene, old, content),) = _new_texts(stored, asked)
            return Text(scene, content, step.get("base") or (old.ref if old else f"{scene}@0"))
        case [{"op": "activate", "ref": ref}] if ref.rpartition("@")[2].isdecimal():
            if found := _version_at(stored, ref):
                return Text(found.scene, found.content, found.ref)
    return None


def is_mergeable(stored: TransactionView, asked: Asked) -> bool:
    """Whether a request's text should be merged with the active version, and asked for again."""
    text = editable_text(stored, asked)
    if text is None or not lacks_changes(stored, text):
        return False
    was_served = stored.activations(text.scene).was_served(int(text.base.rpartition("@")[2]))
    return not (asked.operations[0]["op"] == "activate" and was_served)  # going back is no loss


def past_texts(
    stored: TransactionView, request: ChangeRequest, asked: Asked
) -> Iterator[Replacement]:
    """Return the texts of a request that is closed, or that can no longer be planned."""
    written = list(_new_texts(stored, asked))
    yield from written
    moves = {(each["before"], each["after"]) for each in asked.impact["effects"]}
    # Unless it was approved, the number that a new version would have had may now be another's.
    are_stored = request.release or (asked.operations and not written)
    for before, after in sorted(moves, key=str) if are_stored else ():
        old, new = (_version_at(stored, ref) for ref in (before, after))
        if new and before != after:
            yield Replacement(new.ref, old, new.content)


def _new_texts(stored: TransactionView, asked: Asked) -> Iterator[Replacement]:
    """Return the texts that only the request holds, each under its scene's name."""
    own = {each["ref"]: each for each in asked.impact["effects"] if each["kind"] != "rollout"}
    for step in (each for each in asked.operations if each["op"] == "publish"):
        scene, old = step["scene"], (stored.entry(step["scene"]) or Entry()).active
        if (effect := own.get(scene)) and effect["after"]:  # the name may be an alias
            scene, old = effect["after"].rpartition("@")[0], _version_at(stored, effect["before"])
            old = old if old and old.scene == scene else None
        content = (old.content if old else Content()).replacing(**step["content"])
        yield Replacement(scene, old, content)


def _version_at(stored: TransactionView, ref: str | None) -> Definition | None:
    scene, _, number = (ref or "").rpartition("@")
    return stored.version(scene, int(number)) if ref else None
