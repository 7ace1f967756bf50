"""Operations: each is a frozen dataclass that describes one change to the registry.

The repositories, the commands, the JSON API and the console all build these. Those that have an
`op` field can be sent as JSON, and stored in a change request.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from scenebook.errors import ConflictError, ScenebookError, SceneNotFoundError
from scenebook.files.folders import Loaded, Location, load_sources, read_scene_file
from scenebook.files.lint import check_syntax_is_kept
from scenebook.files.scene_file import SceneFile
from scenebook.prompts.content import Content
from scenebook.prompts.definition import Definition
from scenebook.prompts.metrics import GuardMetrics, checked_guard_metrics
from scenebook.prompts.references import checked_label, checked_name, parse_reference
from scenebook.prompts.source import Entry, Rollout, follow_aliases, read_reference, resolve
from scenebook.store.changes.lone_file import scene_of_file, seeded_base
from scenebook.store.changes.proposal import Proposal, State, rollback_target
from scenebook.store.changes.prune import source_to_prune
from scenebook.store.changes.publish import check_expected, propose_publish
from scenebook.store.changes.purge import propose_purge
from scenebook.store.changes.rename import replace_with_alias
from scenebook.store.changes.seed import propose_seed
from scenebook.store.changes.seed_plan import Plan
from scenebook.store.changes.undo import find_release, propose_undo, propose_undo_to
from scenebook.store.changes.usage_evidence import check_metric_names
from scenebook.store.read.bases import read_base
from scenebook.store.read.cause import Cause
from scenebook.store.read.names import bare_name, scene_of

MOST_OPERATIONS = 100  # in one list that is sent as JSON

# Pydantic reads a field's metadata when it checks JSON, and writes the OpenAPI schema from it.
_STRICT = {"strict": True}


def _described(description: str) -> dict[str, Any]:
    return {**_STRICT, "description": description}


_EXPECT = _described("Refuse unless this version is active; 0: none.")


class Operation:
    """The base of every operation.

    With `chooses_version`, `propose` returns the version that it stores or activates.
    """

    __pydantic_config__: ClassVar = {"extra": "forbid"}
    chooses_version: ClassVar = False

    def propose(self, proposal: Proposal) -> Any:
        """Make the change in the proposal, and return the operation's result."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Publish(Operation):
    """Store a new version, unless it equals the active one."""

    chooses_version: ClassVar = True
    op: Literal["publish"] = "publish"
    scene: str
    content: dict[str, Any] = field(
        metadata=_described(
            "`system_prompt` and so on. What is left out carries over; null clears it."
        )
    )
    activate: bool = field(default=True, metadata=_described("False stores a draft."))
    labels: list[str] = field(
        default_factory=list,
        metadata={**_described("To set on the version."), "max_length": MOST_OPERATIONS},
    )
    expect: int | None = field(default=None, metadata=_EXPECT)
    base: str | None = field(
        default=None,
        metadata=_described(
            "The version that the text was written from, as `greet@3`; by default the active one. "
            "A warning shows any later change that the text lacks."
        ),
    )

    def propose(self, proposal: Proposal) -> Definition:
        if unknown := sorted(self.content.keys() - Content._fields):
            raise ScenebookError(
                f"Content has no field {unknown[0][:100]!r}. It has {', '.join(Content._fields)}."
            )
        scene = checked_name(self.scene)
        definition = propose_publish(proposal, scene, self.content, self.activate, self.expect)
        _note_base(proposal, definition, self.base)
        for label in self.labels:
            proposal.set_label(definition.scene, checked_label(label), definition)
        return definition

    @property
    def summary(self) -> str:
        labelled = f", labelled {', '.join(self.labels)}" if self.labels else ""
        kind = "activate a new version" if self.activate else "save a draft"
        return f"{kind} of {self.scene}{labelled}"


@dataclass(frozen=True, kw_only=True)
class PublishFile(Operation):
    """Store a scene file as a new version. A file is the whole content: nothing carries over.

    With no `scene`, the file's place under a seeded folder tells which scene it is. With no
    `base`, a seeded file's is what was last seeded or pulled.
    """

    chooses_version: ClassVar = True
    path: Path
    scene: str | None = None
    syntax: str | None = None
    activate: bool = True
    expect: int | None = None
    base: str | None = None

    def propose(self, proposal: Proposal) -> Definition:
        scene = self.scene or scene_of_file(proposal.stored, self.path)
        file = read_scene_file(scene, self.path, self.syntax)
        check_syntax_is_kept(file, (proposal.entry(file.scene) or Entry()).active)
        definition = propose_publish(
            proposal, file.scene, file.content.values(), self.activate, self.expect, file.origin
        )
        base = self.base or seeded_base(proposal.stored, self.path, definition.scene, file.content)
        _note_base(proposal, definition, base)
        if self.activate:
            for alias in file.aliases:
                proposal.set_alias(alias, definition.scene)
        return definition


@dataclass(frozen=True, kw_only=True)
class Activate(Operation):
    """Make a stored version the active one."""

    chooses_version: ClassVar = True
    op: Literal["activate"] = "activate"
    ref: str
    expect: int | None = field(default=None, metadata=_EXPECT)

    def propose(self, proposal: Proposal) -> Definition:
        definition = _named_version(proposal, self.ref)
        check_expected(proposal, definition.scene, self.expect)
        proposal.activate(definition.scene, definition)
        return definition

    @property
    def summary(self) -> str:
        return f"activate {self.ref}"


@dataclass(frozen=True, kw_only=True)
class Rollback(Operation):
    """Return to the version that was active before."""

    chooses_version: ClassVar = True
    op: Literal["rollback"] = "rollback"
    scene: str
    expect: int | None = field(default=None, metadata=_EXPECT)

    def propose(self, proposal: Proposal) -> Definition:
        scene = scene_of(proposal, self.scene)
        check_expected(proposal, scene, self.expect)
        earlier = rollback_target(proposal, scene)
        if earlier is None:
            raise ConflictError(
                f"Scene {scene!r} has no earlier active version to roll back to. "
                f"Activate one by number, as in '{scene}@1', or disable the scene."
            )
        proposal.cause = Cause("rollback")
        proposal.activate(scene, earlier)
        return earlier

    @property
    def summary(self) -> str:
        return f"roll back {self.scene}"


@dataclass(frozen=True, kw_only=True)
class Disable(Operation):
    """Leave a scene with no active version."""

    op: Literal["disable"] = "disable"
    scene: str

    def propose(self, proposal: Proposal) -> str:
        scene = scene_of(proposal, self.scene)
        proposal.activate(scene, None)
        return scene

    @property
    def summary(self) -> str:
        return f"disable {self.scene}"


@dataclass(frozen=True, kw_only=True)
class SetAlias(Operation):
    """Give a scene a second name, or point that name elsewhere."""

    op: Literal["set_alias"] = "set_alias"
    alias: str
    target: str

    def propose(self, proposal: Proposal) -> None:
        proposal.set_alias(checked_name(self.alias, "name for an alias"), bare_name(self.target))

    @property
    def summary(self) -> str:
        return f"point the alias {self.alias} at {self.target}"


@dataclass(frozen=True, kw_only=True)
class ReplaceWithAlias(Operation):
    """Make a name an alias even if it is a scene, whose versions then move into history."""

    alias: str
    target: str

    def propose(self, proposal: Proposal) -> None:
        alias = checked_name(self.alias, "name for an alias")
        replace_with_alias(proposal, alias, bare_name(self.target))


@dataclass(frozen=True, kw_only=True)
class RemoveAlias(Operation):
    """Remove a scene's second name."""

    op: Literal["remove_alias"] = "remove_alias"
    alias: str

    def propose(self, proposal: Proposal) -> None:
        alias = bare_name(self.alias)
        if (proposal.entry(alias) or Entry()).target is None:
            raise SceneNotFoundError(
                f"{self.alias!r} is not an alias. `scenebook list` shows them."
            )
        proposal.set_alias(alias, None)

    @property
    def summary(self) -> str:
        return f"remove the alias {self.alias}"


@dataclass(frozen=True, kw_only=True)
class SetLabel(Operation):
    """Make `scene@label` mean the version that `ref` means now."""

    op: Literal["set_label"] = "set_label"
    ref: str
    label: str

    def propose(self, proposal: Proposal) -> Definition:
        label = checked_label(self.label)
        definition = resolve(proposal, read_reference(proposal, self.ref))
        proposal.set_label(definition.scene, label, definition)
        return definition

    @property
    def summary(self) -> str:
        return f"label {self.ref} as {self.label}"


@dataclass(frozen=True, kw_only=True)
class RemoveLabel(Operation):
    """Take a label off a scene."""

    op: Literal["remove_label"] = "remove_label"
    scene: str
    label: str

    def propose(self, proposal: Proposal) -> None:
        label = checked_label(self.label)
        definition = resolve(proposal, parse_reference(self.scene)._replace(selector=label))
        proposal.set_label(definition.scene, label, None)

    @property
    def summary(self) -> str:
        return f"remove the label {self.label} from {self.scene}"


@dataclass(frozen=True, kw_only=True)
class SetRollout(Operation):
    """Serve a version to a percentage of the rollout keys."""

    op: Literal["set_rollout"] = "set_rollout"
    ref: str
    percent: float = field(metadata=_STRICT)
    guard: GuardMetrics | None = field(
        default=None,
        metadata=_described("Which way each metric is better. Left out, the last ones are kept."),
    )
    expect: int | None = field(default=None, metadata=_EXPECT)

    def propose(self, proposal: Proposal) -> Rollout:
        percent = self.percent
        is_number = isinstance(percent, int | float) and not isinstance(percent, bool)
        if not (is_number and 0 <= percent <= 100):
            raise ScenebookError(f"A rollout's percentage is from 0 to 100, not {percent!r}.")
        candidate = _named_version(proposal, self.ref)
        check_expected(proposal, candidate.scene, self.expect)
        if resolve(proposal, parse_reference(candidate.scene)).version == candidate.version:
            raise ConflictError(f"{candidate.ref!r} is already active. Roll out another version.")
        rollout = Rollout(candidate, float(percent))
        proposal.set_rollout(candidate.scene, rollout)
        last = proposal.last_guard_metrics(candidate.scene)
        guard = last if self.guard is None else checked_guard_metrics(self.guard)
        check_metric_names(proposal, candidate.scene, guard.keys() - last.keys())
        proposal.set_guard_metrics(candidate.scene, guard)
        return rollout

    @property
    def summary(self) -> str:
        ways = ", ".join(f"{metric} {better}" for metric, better in (self.guard or {}).items())
        guarded = "" if self.guard is None else f", guarding {ways or 'nothing'}"
        return f"roll out {self.ref} to {self.percent:g}%{guarded}"


@dataclass(frozen=True, kw_only=True)
class SetGuardMetrics(Operation):
    """Change the guard metrics of the running rollout of a scene, or of this candidate."""

    ref: str
    guard: GuardMetrics

    def propose(self, proposal: Proposal) -> Rollout:
        named = resolve(proposal, read_reference(proposal, self.ref))
        running = (proposal.entry(named.scene) or Entry()).rollout
        if not running or ("@" in self.ref and named.ref != running.candidate.ref):
            raise ConflictError(f"{self.ref!r} is not being rolled out, so give REF and PERCENT.")
        same = SetRollout(ref=running.candidate.ref, percent=running.percent, guard=self.guard)
        return same.propose(proposal)


@dataclass(frozen=True, kw_only=True)
class RemoveRollout(Operation):
    """End a scene's rollout, so that every key gets the active version."""

    op: Literal["remove_rollout"] = "remove_rollout"
    scene: str

    def propose(self, proposal: Proposal) -> str:
        scene = scene_of(proposal, self.scene)
        proposal.set_rollout(scene, None)
        return scene

    @property
    def summary(self) -> str:
        return f"end the rollout of {self.scene}"


@dataclass(frozen=True, kw_only=True)
class Undo(Operation):
    """Reverse one release. It cannot be combined with other operations."""

    op: Literal["undo"] = "undo"
    release: int = field(metadata=_STRICT)

    def propose(self, proposal: Proposal) -> Cause:
        proposal.cause = Cause("undo", str(find_release(proposal.stored, self.release)))
        propose_undo(proposal, self.release)
        return proposal.cause

    @property
    def summary(self) -> str:
        return f"undo release {self.release}"


@dataclass(frozen=True)
class UndoLast(Operation):
    """Reverse whichever release is the last when the change is planned."""

    def propose(self, proposal: Proposal) -> Cause:
        return Undo(release=find_release(proposal.stored, None)).propose(proposal)


@dataclass(frozen=True, kw_only=True)
class UndoTo(Operation):
    """Make everything as it was after a release. It cannot be combined with other operations."""

    op: Literal["undo_to"] = "undo_to"
    release: int = field(metadata=_STRICT)

    def propose(self, proposal: Proposal) -> Cause:
        proposal.cause = Cause("undo-to", str(self.release))
        propose_undo_to(proposal, find_release(proposal.stored, self.release, lowest=0))
        return proposal.cause

    @property
    def summary(self) -> str:
        return f"undo everything since release {self.release}"


@dataclass(frozen=True, kw_only=True)
class Purge(Operation):
    """Erase a version's text for good. It must not be in use."""

    ref: str

    def propose(self, proposal: Proposal) -> None:
        proposal.cause = Cause("purge")
        propose_purge(proposal, read_reference(proposal, self.ref))


@dataclass(frozen=True)
class Seed(Operation):
    """Bring in scene files, and hold back each one that would replace an edit.

    `force` names the scenes whose file must win, and `keep` those whose edit must. `prune` is the
    source whose scenes are disabled once their files are gone.
    """

    files: Loaded
    force: Collection[str] = ()
    keep: Collection[str] = ()
    prune: str | None = None

    @classmethod
    def of(
        cls,
        sources: Sequence[Location | SceneFile],
        force: Collection[str],
        keep: Collection[str],
        syntax: str | None,
        source: str | None,
        prune: bool,
    ) -> "Seed":
        """Read the files, given the arguments that `init_database` and `repo.seed` take."""
        pruned = source_to_prune(prune, source)
        return cls(load_sources(sources, syntax, name=source), force, keep, pruned)

    def propose(self, proposal: Proposal) -> Plan:
        proposal.cause = Cause("seed")
        return propose_seed(proposal, self.files, self.force, self.keep, self.prune)


def _note_base(proposal: Proposal, definition: Definition, ref: str | None) -> None:
    """Record the version that a new text was written from, if its writer named one."""
    if ref is not None and proposal.is_new(definition):
        proposal.bases[definition] = read_base(proposal.stored, definition.scene, ref)


def _named_version(state: State, ref: str) -> Definition:
    """Return the version that a reference names, which must not be a bare scene."""
    reference = read_reference(state, ref)
    if reference.selector is None:
        follow_aliases(state, reference.scene)
        raise ScenebookError(f"Name a version, as in '{ref}@2' or '{ref}@latest'.")
    return resolve(state, reference)
