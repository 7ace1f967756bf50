"""What a seed or a promotion did, or would do."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from scenebook.files.diff import diff_contents
from scenebook.prompts.content import Content
from scenebook.store.changes.impact import Impact

Result = Literal["created", "updated", "unchanged", "held", "kept", "missing", "pruned"]


@dataclass(frozen=True, slots=True)
class ScenePlan:
    """`version` holds the file's content, and `previous_version` was active before the seed.

    `reason` explains a hold, and how to settle it.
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
        """A unified diff from what was active to the file; empty for an unchanged scene."""
        if self._after is None:
            return ""
        before = f"{self.scene}@{self.previous_version}" if self._before else "(nothing)"
        after = f"{self.scene}@{self.version}" if self.version else "(the file)"
        return diff_contents(before, self._before, after, self._after)


@dataclass(frozen=True, slots=True)
class AliasPlan:
    alias: str
    result: Result
    target: str | None
    previous_target: str | None
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class Plan:
    """Iterating gives the scenes, by name."""

    scenes: tuple[ScenePlan, ...] = ()
    aliases: tuple[AliasPlan, ...] = ()
    warnings: tuple[str, ...] = ()
    impact: Impact = field(default_factory=Impact)

    def __iter__(self) -> Iterator[ScenePlan]:
        return iter(self.scenes)

    @property
    def changed(self) -> tuple[str, ...]:
        """The names that now serve something else."""
        moved = ("created", "updated", "pruned")
        return (
            *(
                s.scene
                for s in self.scenes
                if s.result in moved and s.version != s.previous_version
            ),
            *(a.alias for a in self.aliases if a.result in moved and a.target != a.previous_target),
        )

    @property
    def held(self) -> tuple[str, ...]:
        return (
            *(each.scene for each in self.scenes if each.result == "held"),
            *(each.alias for each in self.aliases if each.result == "held"),
        )


def differing(plan: Plan) -> list[str]:
    """The names that, before the seed, were not served as the files have them."""
    states = [(s.scene, s.result, s.version == s.previous_version) for s in plan]
    states += ((a.alias, a.result, a.target == a.previous_target) for a in plan.aliases)
    return [name for name, result, same in states if not same or result in ("held", "missing")]


def unsettled(plan: Plan) -> list[str]:
    """Return a sentence for each name that the seed held back, or whose file is gone."""
    reasons = filter(None, (each.reason for each in (*plan, *plan.aliases)))
    missing = (each.scene for each in plan if each.result == "missing")
    return [*reasons, *(f"{name!r} no longer has a file, and was left alone." for name in missing)]


def with_impact(plan: Plan, impact: Impact) -> Plan:
    return replace(plan, warnings=(*plan.warnings, *impact.warnings), impact=impact)
