"""Reads prompt_seeds, where seeds and migrations record their versions, holds and purged texts.

A *hold* is a change from a file that was stored but not activated, because it would have undone an
edit made in the database.

Beside a row for each name, the table has notes under keys that start with @, which no name can.
That way they work on schema 0001 too, and travel in a dump.
"""

import re
from collections.abc import Sequence
from hashlib import sha256
from itertools import islice
from shlex import quote
from typing import NamedTuple

from sqlalchemy import bindparam, or_, select

from scenebook.files.merge import describe_lost, lost_changes, with_undone_changes
from scenebook.prompts.content import TEXT_FIELDS, Content
from scenebook.prompts.definition import Definition
from scenebook.prompts.source import Entry
from scenebook.store.read.cause import Cause
from scenebook.store.read.history import undone_by
from scenebook.store.read.view import TransactionView
from scenebook.store.schema.tables import changes, seeds

# The label that settles a hold in favour of the edit. As a label, the choice is in the history,
# and can be undone.
DECLINED = "declined"

_IS_PURGE = seeds.c.scene.startswith("@purged ")
_NOTED = select(seeds.c.scene).where(seeds.c.scene.in_(bindparam("keys", expanding=True)))
_LONG_RUN = re.compile(r"[A-Za-z0-9]{12,}+")
_MOST_KEYS = 50


class SeedRecord(NamedTuple):
    """A row of prompt_seeds: the scene's `version` or the alias's `target` that was last seeded.

    `held` says that it was held back, and `source` names the folder, pack or import that brought
    it.
    """

    version: int | None = None
    target: str | None = None
    held: bool = False
    source: str | None = None

    @property
    def is_blank(self) -> bool:
        """Whether nothing is seeded or held, as after the downgrade of a scene's first version."""
        return self.version is None and self.target is None and not self.held


def hold_key(name: str) -> str:
    """Return the key of the note whose `version` is the last release before the name was held.

    The note has a `target` if the held change is the removal of an alias.
    """
    return f"@held {name}"


def base_key(name: str) -> str:
    """Return the key of the note whose `version` was last seeded before the scene was held."""
    return f"@base {name}"


def prune_key(name: str) -> str:
    """Return the key of the note that a seed disabled the scene because its file was gone."""
    return f"@pruned {name}"


def folder_key(source: str) -> str:
    """Return the key of the note whose `target` is the folder of a source with another name."""
    return f"@folder {source}"


def purge_key(text: str) -> str:
    """Return the key of the note that this text was purged."""
    return f"@purged {sha256(text.encode(errors='replace')).hexdigest()[:32]}"


def read_records(view: TransactionView, *, only_held: bool = False) -> dict[str, SeedRecord]:
    """Return the records and notes by name or key. `is_held` says whether a hold still stands."""
    notes = (seeds.c.scene.startswith(key("")) for key in (hold_key, base_key))
    query = select(seeds).where(or_(seeds.c.held, *notes)) if only_held else select(seeds)
    return {name: SeedRecord(*rest) for name, *rest in view.rows(query)}


def records_of(view: TransactionView, name: str) -> dict[str, SeedRecord]:
    """Return the record and the notes of one name, by key."""
    keys = name, hold_key(name), base_key(name), prune_key(name)
    rows = view.rows(select(seeds).where(seeds.c.scene.in_(keys)))
    return {key: SeedRecord(*rest) for key, *rest in rows}


def is_held(view: TransactionView, records: dict[str, SeedRecord], name: str) -> bool:
    """Return whether the change that a seed or a migration brought for a name is still held.

    A hold is settled once the held version has been activated or labelled `declined`, or when the
    active version contains its change.
    """
    record, note = (records.get(key, SeedRecord()) for key in (name, hold_key(name)))
    if not record.held:
        return False
    entry = view.entry(name) or Entry()
    if not (record.version or record.target):
        # If the held change is an alias's removal, it is settled once the alias is gone.
        return not note.target or bool(entry.target)
    active_version = entry.active.version if entry.active else None
    if (record.version, record.target) == (active_version, entry.target):
        return False
    if is_declined(entry, record) or _was_used(view, name, record, note.version or 0):
        return False
    held = view.version(name, record.version) if record.version else None
    base = _seeded_before_hold(view, records, name)
    return not (held and contains_change(entry.active, base, held.content))


def is_declined(entry: Entry | None, record: SeedRecord) -> bool:
    """Return whether the held version is labelled `declined`, which keeps the scene's edit."""
    declined = entry.labels.get(DECLINED) if entry else None
    return declined is not None and declined.version == record.version


def contains_change(active: Definition | None, base: Definition | None, file: Content) -> bool:
    """Return whether the active version has everything that the file changed since `base`."""
    return bool(active and base and not lost_changes(active.content, base.content, file))


def holds(view: TransactionView) -> dict[str, SeedRecord]:
    """Return the record of each scene and alias whose change is held back, by name."""
    records = read_records(view, only_held=True)
    return {
        name: record
        for name, record in sorted(records.items())
        if (record.version or record.target or records.get(hold_key(name), record).target)
        and is_held(view, records, name)
    }


def describe_hold(view: TransactionView, name: str, held: SeedRecord) -> str:
    """Return a message that names the held change and the ways to settle it."""
    if held.version:
        ref, file = f"{name}@{held.version}", view.version(name, held.version)
        if not file or would_lose_edit(view, records_of(view, name), name, file.content):
            why = " so that a change made in the database stays. Merge the two with "
            why += "`scenebook pull`, take"
        elif would_end_rollout(view.entry(name), file.content):
            why = " because it would end a rollout. Once that is over, take"
        else:  # printed SQL cannot merge, or the rollout or the other hold has ended since
            why = ", though it would undo no edit. Take"
        return (
            f"A deploy brought {ref!r}, which is held back{why} it with "
            f"`scenebook activate {quote(ref)}`, or keep things as they are with "
            f"`scenebook label {quote(ref)} {DECLINED}`."
        )
    if held.target:
        return (
            f"A deploy would point the alias {name!r} at {held.target!r}, and that is held back. "
            f"Take it with `scenebook alias {name} {held.target}`, or change the file to agree."
        )
    return (
        f"A migration would remove the alias {name!r}, and that is held back. Once nothing uses "
        f"the alias, remove it with `scenebook alias {name} --remove`."
    )


def load_seeded(view: TransactionView, records: dict[str, SeedRecord]) -> None:
    """Read the seeded versions at once, for a caller that will ask about every scene."""
    view.load_versions(
        (name, each.version) for name, each in records.items() if each.version and name[:1] != "@"
    )


def last_seeded(
    view: TransactionView, records: dict[str, SeedRecord], scene: str
) -> Definition | None:
    """Return the last version that a seed or a migration brought, and that is not held back."""
    if is_held(view, records, scene):
        return _seeded_before_hold(view, records, scene)
    number = records.get(scene, SeedRecord()).version
    return view.version(scene, number) if number else None


def merge_base(
    view: TransactionView, records: dict[str, SeedRecord], scene: str, file: Content
) -> Definition | None:
    """Return the version that a file was written from, for merging it with the active version.

    That is the version last seeded, or a later edit that has been pulled into the file.
    """
    base = last_seeded(view, records, scene)
    if base and base.content.same_as(file):
        return base
    active = (view.entry(scene) or Entry()).active
    since = _activated_since(view.activations(scene).steps, base.version if base else None)
    for edit in filter(None, (view.version(scene, each) for each in since if each)):
        if not lost_changes(file, base.content if base else None, edit.content):
            base = edit
        elif base and active:  # the file may have pulled this edit, and then changed a part of it
            content = with_undone_changes(base.content, edit.content, file, active.content)
            base = Definition(scene, base.version, content)
    return base


def would_lose_edit(
    view: TransactionView, records: dict[str, SeedRecord], scene: str, file: Content
) -> bool:
    """Return whether activating a file's content would undo an edit, a rollback or a disabling."""
    active = (view.entry(scene) or Entry()).active
    base = merge_base(view, records, scene, file)
    return not active or bool(lost_changes(file, base.content if base else None, active.content))


def lost_edit_warning(
    view: TransactionView, records: dict[str, SeedRecord], scene: str, file: Content
) -> str | None:
    """Return a sentence and the lines that forcing a file's content would lose, if any."""
    if (active := (view.entry(scene) or Entry()).active) is None:
        return None
    base = merge_base(view, records, scene, file)
    if lost := lost_changes(file, base.content if base else None, active.content):
        return f"The file of {scene!r} lacks what {active.ref!r} changed.\n{describe_lost(lost)}"
    return None


def would_end_rollout(entry: Entry | None, file: Content) -> bool:
    """Return whether activating a file's content would end a rollout without completing it."""
    if not (entry and entry.active and entry.rollout):
        return False
    return not any(each.content.same_as(file) for each in (entry.active, entry.rollout.candidate))


def _was_used(view: TransactionView, name: str, held: SeedRecord, since: int) -> bool:
    """Return whether a release after `since` applied the held change, and has not been undone."""
    later = select(changes.c.release, changes.c.cause).where(changes.c.release > since).distinct()
    action = "alias" if held.target else "activate"
    same = later.filter_by(action=action, scene=name, version=held.version, target=held.target)
    used = {release for release, _ in view.rows(same)}
    return bool(used and used - undone_by(row[:] for row in view.rows(later)).keys())


def _seeded_before_hold(
    view: TransactionView, records: dict[str, SeedRecord], scene: str
) -> Definition | None:
    """Return the version that a seed or a migration last activated before the scene was held."""
    if base_key(scene) in records:
        number = records[base_key(scene)].version
    else:  # a hold without a note: ask the history
        steps = reversed(view.activations(scene).steps)
        deploys = (n for _, n, cause in steps if Cause.read(cause).verb in ("seed", "upgrade"))
        number = next(deploys, None)
    return view.version(scene, number) if number else None


def _activated_since(
    steps: Sequence[tuple[int, int | None, str | None]], seeded: int | None
) -> list[int | None]:
    """Return the versions activated after version `seeded` was seeded, oldest first.

    `steps` are the scene's activations. A rollback to `seeded` counts, and None is a disabling.
    """
    versions = [version for _, version, _ in steps]
    if seeded is None:
        return versions
    places = [at for at, version in enumerate(versions) if version == seeded]
    if not places:
        return []
    deploys = (at for at, (_, _, cause) in enumerate(steps) if Cause.read(cause).is_from_git)
    deployed = max(deploys, default=0)
    first, last = next((at for at in places if at >= deployed), places[-1]), places[-1]
    # A seed that finds its version active leaves no step, so it came at one of these places.
    # Only a newer version is surely an edit made since.
    undone = [each for each in versions[first:last] if each and each >= seeded]
    return [*undone, *versions[last:]][1:]


def read_purges(view: TransactionView, content: Content | None = None) -> set[str]:
    """Return the keys of all notes of purged text, or only of those that match this content."""
    if content is None:
        return {key for (key,) in view.rows(select(seeds.c.scene).where(_IS_PURGE))}
    keys = [purge_key(text) for _, text in traces_of(content)]
    return {key for (key,) in view.rows(_NOTED, {"keys": keys})}


def traces_of(content: Content) -> list[tuple[str, str]]:
    """Return the (field, text) pairs that a purge remembers, so as to refuse them later.

    They are each prompt text, each string that looks like an API key, and the content's digest.
    """
    texts = [pair for pair in zip(TEXT_FIELDS, content.texts, strict=True) if pair[1].strip()]
    fields = ((name, text or "") for name, text in content._asdict().items())
    keys = dict.fromkeys((name, key) for name, text in fields for key in _keys_in(text))
    return [*texts, *islice(keys, _MOST_KEYS), ("content", content.digest())]


def _keys_in(text: str) -> list[str]:
    """Return the strings that look like API keys: long runs that mix letters and digits."""
    return [run for run in _LONG_RUN.findall(text) if not (run.isalpha() or run.isdigit())]


def purged_field(purges: set[str], content: Content) -> str | None:
    """Return the name of a field of the content that holds purged text, or None."""
    traces = traces_of(content) if purges else ()
    return next((field for field, text in traces if purge_key(text) in purges), None)
