"""The texts that a request holds, with the versions that they were written over."""

from collections.abc import Iterator
from typing import NamedTuple

from scenebook.features.review.requests import Asked
from scenebook.prompts.content import Content
from scenebook.prompts.definition import Definition
from scenebook.prompts.source import Entry
from scenebook.store.changes.proposal import number_of
from scenebook.store.read.view import TransactionView


class Written(NamedTuple):
    """`over` was active when it was asked for. `draft` is its number, if it is stored already."""

    scene: str
    over: Definition | None
    content: Content
    draft: int | None = None

    def is_overtaken(self, stored: TransactionView) -> bool:
        return number_of(_active(stored, self.scene)) != number_of(self.over)


def new_texts(stored: TransactionView, asked: Asked) -> Iterator[Written]:
    """Those that only the request holds."""
    own = {each["ref"]: each for each in asked.impact["effects"] if each["kind"] != "rollout"}
    for step in (each for each in asked.operations if each["op"] == "publish"):
        scene, over = step["scene"], _active(stored, step["scene"])
        if (effect := own.get(scene)) and effect["after"]:  # the name may be an alias
            scene, over = effect["after"].rpartition("@")[0], version_at(stored, effect["before"])
        yield Written(
            scene, over, (over.content if over else Content()).replacing(**step["content"])
        )


def editable_text(stored: TransactionView, asked: Asked) -> Written | None:
    """None unless the request is one that the editor could have made."""
    match asked.operations:
        case [{"op": "publish", "labels": []}]:
            return next(new_texts(stored, asked))
        case [{"op": "activate", "ref": ref}] if ref.rpartition("@")[2].isdecimal():
            if found := version_at(stored, ref):
                over = _active(stored, found.scene)
                return Written(found.scene, over, found.content, found.version)
    return None


def version_at(stored: TransactionView, ref: str | None) -> Definition | None:
    scene, _, number = (ref or "").rpartition("@")
    return stored.version(scene, int(number)) if ref else None


def _active(stored: TransactionView, scene: str) -> Definition | None:
    return (stored.entry(scene) or Entry()).active
