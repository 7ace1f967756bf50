"""`Plan`, the report of what a seed or a promotion did, or would do."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from scenebook.files.diff import diff_contents
from scenebook.prompts.content import Content
from scenebook.store.changes.impact import Impact

Result = Literal["created", "updated", "unchanged", "held", "kept", "missing", "pruned"]


@dataclass(frozen=True, slots=True)
class ScenePlan:
    """What a seed did with one scene.

    Attributes:
        scene: The scene's name.
        result: `held` if the file was not activated, as it would undo a change in the database.
            `kept` if that change was chosen over the file. `missing` or `pruned` if the file is
            gone.
        version: The version that holds the file's content.
        previous_version: The version that was active before the seed.
        reason: Why the file was held, and how to settle that.
    """

    scene: str
    result: Result
    version: int | None
    previous_version: int | None
    _before: Content | None = field(default=None, repr=False)
    _after: Content | None = field(default=None, repr=False)
    reason: str | None = None

    @property
    def diff(self) -> str:
        """A unified diff from the previous version to the file; empty for an unchanged scene."""
        if self._after is None:
            return ""
        before = f"{self.scene}@{self.previous_version}" if self._before else "(nothing)"
        after = f"{self.scene}@{self.version}" if self.version else "(the file)"
        return diff_contents(before, self._before, after, self._after)


@dataclass(frozen=True, slots=True)
class AliasPlan:
    """What a seed did with one alias.

    Attributes:
        alias: The alias's name.
        result: As for a `ScenePlan`.
        target: The scene that the files point the alias at.
        previous_target: The name that the alias pointed at before the seed.
        reason: Why the change was held, and how to settle that.
    """

    alias: str
    result: Result
    target: str | None
    previous_target: str | None
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class Plan:
    """What a seed or a promotion did, or in a dry run would do. Iterating gives `scenes`.

    Attributes:
        scenes: The result for each scene.
        aliases: The result for each alias.
        warnings: What is allowed, but may not be meant.
        impact: What the changes do to running code.
    """

    scenes: tuple[ScenePlan, ...] = ()
    aliases: tuple[AliasPlan, ...] = ()
    warnings: tuple[str, ...] = ()
    impact: Impact = field(default_factory=Impact)

    def __iter__(self) -> Iterator[ScenePlan]:
        return iter(self.scenes)

    @property
    def changed(self) -> tuple[str, ...]:
        """The names of the scenes and aliases that now serve something else."""
        moved = ("created", "updated", "pruned")
        scenes = (each for each in self.scenes if each.version != each.previous_version)
        aliases = (each for each in self.aliases if each.target != each.previous_target)
        return (
            *(each.scene for each in scenes if each.result in moved),
            *(each.alias for each in aliases if each.result in moved),
        )

    @property
    def held(self) -> tuple[str, ...]:
        """The names of the scenes and aliases whose change was held back."""
        return (
            *(each.scene for each in self.scenes if each.result == "held"),
            *(each.alias for each in self.aliases if each.result == "held"),
        )


def differing(plan: Plan) -> list[str]:
    """Return the names that, before the seed, were not served as the files have them."""
    states = [(s.scene, s.result, s.version == s.previous_version) for s in plan]
    states += ((a.alias, a.result, a.target == a.previous_target) for a in plan.aliases)
    return [name for name, result, same in states if not same or result in ("held", "missing")]


def unsettled(plan: Plan) -> list[str]:
    """Return a sentence for each name that the seed held back, or whose file is gone."""
    reasons = filter(None, (each.reason for each in (*plan, *plan.aliases)))
    missing = (each.scene for each in plan if each.result == "missing")
    return [*reasons, *(f"{name!r} no longer has a file, and was left alone." for name in missing)]


def with_impact(plan: Plan, impact: Impact) -> Plan:
    """Return the plan with this impact, and with the impact's warnings after its own."""
    return replace(plan, warnings=(*plan.warnings, *impact.warnings), impact=impact)
