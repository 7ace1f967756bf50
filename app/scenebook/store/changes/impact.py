"""`Impact` and `Effect`, which describe what a change does to running code."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, Literal

from scenebook.prompts.definition import Definition
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.references import narrowed, split_variant
from scenebook.prompts.requirements import Requirements, describe_requirements, requirements_of

Kind = Literal["scene", "variant", "alias", "label", "rollout"]
Versions = tuple[LinkedVersion | None, LinkedVersion | None]


@dataclass(frozen=True, slots=True)
class Effect:
    """One reference that serves something else after a change.

    Attributes:
        ref: The reference that code asks for, such as `greet` or `greet@canary`.
        kind: What the reference is. `rollout` stands for the rollout keys that get the candidate.
        before: The version that was served, such as `greet@2`, or None if there was none.
        after: The version that will be served, or None. It equals `before` if only an include
            differs.
        percent_before: The rollout's percentage before the change.
        percent_after: The rollout's percentage after the change.
        newly_asks: The inputs that are newly required, which callers may not pass yet.
        breaking: Whether the change is refused for this reference, unless `allow_breaking` is
            given.
        where: If only some variants of an include differ, their selectors, such as `tenant=acme`.
    """

    ref: str
    kind: Kind
    before: str | None
    after: str | None
    percent_before: float | None = None
    percent_after: float | None = None
    newly_asks: tuple[str, ...] = ()
    breaking: bool = False
    where: tuple[str, ...] = ()
    _linked: Versions | Callable[[], Versions] = field(
        default=(None, None), repr=False, compare=False
    )
    _brought_in: frozenset[LinkedVersion] = field(default=frozenset(), repr=False, compare=False)

    @property
    def asked_before(self) -> tuple[str, ...]:
        """The inputs that the reference required before the change."""
        return _asks(versions_of(self)[0], {})

    @property
    def asks_after(self) -> tuple[str, ...]:
        """The inputs that the reference requires after the change."""
        return _asks(versions_of(self)[1], {})

    @property
    def summary(self) -> str:
        """The effect in a few words, such as `greet@3 (was greet@2)`."""
        before = _with_percent(self.before, self.percent_before)
        after = _with_percent(self.after, self.percent_after)
        if after is None:
            return f"no longer served (was {before})"
        if before == after:
            text = f"still {after}, with {_changed_within(self)} changed"
            if self.where:
                text += f" for {'; '.join(self.where[:3])}"
            return f"{text} and more" if len(self.where) > 3 else text
        return f"{after} (was {before})" if before else f"{after} (new)"


@dataclass(frozen=True, slots=True)
class Impact:
    """What a change does to running code.

    Attributes:
        effects: One for each reference that serves something else afterwards. It is empty for a
            change that no running code can notice, such as a draft.
        warnings: What is allowed, but may not be meant.
    """

    effects: tuple[Effect, ...] = ()
    warnings: tuple[str, ...] = ()
    _losses: tuple[str, ...] = field(default=(), repr=False, compare=False)

    @property
    def fingerprint(self) -> str:
        """A hash that is equal for two changes only if they do the same.

        That is, they take the same references from and to the same content, bring the same variants
        and rollout candidates into use, and lose the same lines of other people's changes.
        """
        new_parts = set[LinkedVersion]().union(*map(brought_in, self.effects))
        texts = {(each.definition.scene, each.definition.content.digest()) for each in new_parts}
        facts = [
            (
                (each.ref, each.kind, each.percent_before, each.percent_after, each.newly_asks),
                each.where,
                [linked.digest if linked else None for linked in versions_of(each)],
            )
            for each in self.effects
        ]
        # Open requests store this.
        return _short_hash([_short_hash(facts), sorted(texts), *self._losses])


def _short_hash(facts: object) -> str:
    return sha256(json.dumps(facts).encode()).hexdigest()[:32]


def losses_of(impact: Impact) -> tuple[str, ...]:
    """Return the warnings that a new text lacks a later change, each with the lost lines."""
    return impact._losses


def name_of(effect: Effect) -> str:
    """Return the effect's reference without its label."""
    return effect.ref.partition("@")[0]


def names_of(effect: Effect) -> list[str]:
    """Return the effect's name, narrowed to each selector in its `where`, as `greet[tenant=a]`."""
    selectors = (split_variant(f"_[{written}]")[1] for written in effect.where)
    return [narrowed(name_of(effect), each) for each in selectors] or [name_of(effect)]


def versions_of(effect: Effect) -> Versions:
    """Return the versions before and after. None also stands for one that does not compile."""
    return effect._linked() if callable(effect._linked) else effect._linked


def same_effect_on(variant: Definition, effect: Effect, versions: Callable[[], Versions]) -> Effect:
    """Return a copy of an effect for another variant. `versions` links that one on demand."""
    return Effect(
        variant.scene,
        effect.kind,
        variant.ref,
        variant.ref,
        newly_asks=effect.newly_asks,
        breaking=effect.breaking,
        _linked=versions,
        _brought_in=brought_in(effect),
    )


def brought_in(effect: Effect) -> frozenset[LinkedVersion]:
    """Return the versions that the reference did not use before, under any `where` and any key."""
    return effect._brought_in


def combined(impacts: Sequence[Impact]) -> Impact:
    """Return the impact of several changes made one after another."""
    if len(impacts) == 1:
        return impacts[0]
    effects: dict[tuple[str, bool], Effect] = {}
    warnings: dict[str, None] = {}
    for impact in impacts:
        warnings |= dict.fromkeys(impact.warnings)
        for effect in impact.effects:
            key = effect.ref, effect.kind == "rollout"
            effects[key] = _followed_by(effects[key], effect) if key in effects else effect
    losses = dict.fromkeys(loss for impact in impacts for loss in losses_of(impact))
    return Impact(tuple(effects[key] for key in sorted(effects)), tuple(warnings), tuple(losses))


def _followed_by(first: Effect, second: Effect) -> Effect:
    """Return the one effect that two on the same reference amount to."""
    is_for_some_callers = first.where and second.where
    replaced = {part.definition.scene for part in brought_in(second)}
    staying = (part for part in brought_in(first) if part.definition.scene not in replaced)
    return replace(
        second,
        before=first.before,
        percent_before=first.percent_before,
        newly_asks=tuple(dict.fromkeys(first.newly_asks + second.newly_asks)),
        breaking=first.breaking or second.breaking,
        where=tuple(sorted({*first.where, *second.where})) if is_for_some_callers else (),
        _linked=(versions_of(first)[0], versions_of(second)[1]),
        _brought_in=brought_in(second).union(staying) if second.after else frozenset(),
    )


def impact_data(impact: Impact) -> dict[str, Any]:
    """Return an impact as JSON data, for the commands and the HTTP API."""
    known: dict[LinkedVersion, Requirements] = {}  # includers share their fragments'

    def data_of(effect: Effect) -> dict[str, Any]:
        names = ("ref", "kind", "summary", "before", "after", "percent_before", "percent_after")
        old, new = versions_of(effect)
        return (
            {name: getattr(effect, name) for name in names}
            | {"asked_before": _asks(old, known), "asks_after": _asks(new, known)}
            | {name: getattr(effect, name) for name in ("newly_asks", "breaking", "where")}
        )

    return {
        "effects": [data_of(each) for each in impact.effects],
        "warnings": impact.warnings,
        "fingerprint": impact.fingerprint,
    }


def _with_percent(ref: str | None, percent: float | None) -> str | None:
    return ref if ref is None or percent is None else f"{ref} to {percent:g}%"


def _changed_within(effect: Effect) -> str:
    """Return words for what changed within a version that stays, such as "an include"."""
    old, new = versions_of(effect)
    if old is None or new is None or old.definition.content == new.definition.content:
        return "an include"
    parsed = new.own.parsed()
    if parsed.base is not None:
        return "what it inherits"
    if parsed.settings is not None and old.own.content == new.own.content:
        return "its shared model settings"
    is_alone = old.part_refs == new.part_refs
    return "its base's settings" if is_alone else "an include and its base's settings"


def _asks(
    linked: LinkedVersion | None, known: dict[LinkedVersion, Requirements]
) -> tuple[str, ...]:
    return describe_requirements(requirements_of(linked, known)) if linked else ()
