"""A text's base, which is the version that its writer started from, and what has changed since."""

from typing import NamedTuple

from sqlalchemy import select

from scenebook.errors import ScenebookError
from scenebook.files.merge import LostChange, Merged, describe_lost, lost_changes, merge_contents
from scenebook.prompts.content import TEXT_FIELDS, Content
from scenebook.prompts.definition import Definition
from scenebook.prompts.include_search import including
from scenebook.prompts.references import parse_reference, split_variant, stored_spelling
from scenebook.prompts.source import Entry, Source, follow_aliases
from scenebook.store.read.cause import Cause
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import bases, changes
from scenebook.store.schema.upgrades import has_table


class Base(NamedTuple):
    """The version that a text was written from.

    Version 0 stands for a scene that had none. A new variant's base is a version of another scene.
    """

    scene: str
    version: int

    def __str__(self) -> str:
        return f"{self.scene}@{self.version}"


def read_base(stored: TransactionView, scene: str, ref: str) -> Base:
    """Return the base of a text of `scene` whose writer opened the version `ref`.

    A text that was written from a draft keeps the draft's own base.
    """
    name, number = parse_reference(ref)
    name = stored_spelling(name)
    if (stored.entry(name) or Entry()).target:
        name = follow_aliases(stored, name)[0]
    is_related = name in (scene, split_variant(scene)[0])
    if not (is_related and isinstance(number, int) and number <= stored.last_number(name)):
        raise ScenebookError(
            f"{ref!r} cannot be the base of a text of {scene!r}. Give the version that the text "
            f"was written from, by its number, as in '{scene}@1'."
        )
    opened = Base(name, number)
    if name == scene and number and not stored.activations(scene).was_served(number):
        return base_of_version(stored, scene, number) or opened
    return opened


def base_now(source: Source, scene: str) -> Base:
    """Return the base of a text whose writer names none: the version that is active now."""
    for name in (scene, split_variant(scene)[0]):
        if active := (source.entry(name) or Entry()).active:
            return Base(name, active.version or 0)
    return Base(scene, 0)


def base_of_version(stored: TransactionView, scene: str, number: int) -> Base | None:
    """Return a stored version's base, or None if the version has not been stored.

    Where none was recorded, it is the version that was active when this one was created. For a
    version that came from git, it is the last one that came from git.
    """
    created = select(changes.c.id, changes.c.cause).filter_by(action="create", version=number)
    rows = stored.rows(created.filter_by(scene=scene).order_by(changes.c.id).limit(1))
    if not rows:
        return None
    if has_table(stored.connection, bases):
        recorded = select(bases.c.base_scene, bases.c.base_version)
        if found := stored.rows(recorded.filter_by(scene=scene, version=number)):
            return Base(found[0].base_scene, found[0].base_version or 0)
    create_id, cause = rows[0]
    earlier = select(changes.c.version, changes.c.cause).where(changes.c.id < create_id)
    earlier = earlier.where(changes.c.version.is_not(None)).order_by(changes.c.id.desc())
    for name in dict.fromkeys((scene, split_variant(scene)[0])):
        from_git_only = name == scene and Cause.read(cause).is_from_git
        for version, why in stored.rows(earlier.filter_by(action="activate", scene=name)):
            if not from_git_only or Cause.read(why).is_from_git:
                return Base(name, version)
    return Base(scene, 0)


class Overtaken(NamedTuple):
    """A text whose base is no longer the `active` version.

    `common` is the content that both started from, or None if that has been deleted. `theirs` is
    that content with the active version's changes.
    """

    text: Definition
    active: Definition
    common: Content | None
    theirs: Content

    def merged(self) -> Merged:
        """Return the three-way merge of the text with the active version."""
        return merge_contents(self.common, self.text.content, self.theirs)

    def lost(self) -> list[LostChange]:
        """Return the active version's changes that the text lacks."""
        return lost_changes(self.text.content, self.common, self.theirs)

    def warning(self, subject: str) -> str | None:
        """Return a sentence, followed by the lines that would be lost; or None if none would."""
        if not (lost := self.lost()):
            return None
        harm = "would undo" if self.active.scene == self.text.scene else "lacks"
        return (
            f"{subject} was written before {self.active.ref!r} became active, and {harm} what "
            f"that version changed.\n{describe_lost(lost)}"
        ).rstrip()


def overtaken(source: Source, text: Definition, base: Base) -> Overtaken | None:
    """Compare a text with the active version, or return None if that is still the text's base.

    A variant that has no active version yet is compared with the scene that it was written from.
    """
    common: Content | None = Content()
    if base.version:
        found = source.version(*base)
        common = found.content if found else None
    if active := (source.entry(text.scene) or Entry()).active:
        if common and base.scene != text.scene:
            common = Content(*common.texts, common.syntax)
        return None if active.ref == str(base) else Overtaken(text, active, common, active.content)
    active = (source.entry(base.scene) or Entry()).active
    if base.scene == text.scene or not (active and common) or active.ref == str(base):
        return None
    if including([(text.scene, "\n".join(text.content.texts))], [base.scene]):
        return None  # it follows that scene
    own = [name for name in TEXT_FIELDS if getattr(text.content, name) or not text.extends]
    before, after = (
        text.content._replace(**{name: getattr(content, name) for name in own})
        for content in (common, active.content)
    )
    return Overtaken(text, active, before, after)
