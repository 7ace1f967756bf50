"""What a change does to running code: the served references that it reaches, and what they ask."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, Literal

from scenebook.errors import ConflictError
from scenebook.prompts.demands import demands_of, describe_demands
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.references import narrowed, split_variant

Kind = Literal["scene", "variant", "alias", "label", "rollout"]


@dataclass(frozen=True, slots=True)
class Effect:
    """One served reference that means something else after a change.

    `ref` is what code asks for; with the kind `rollout`, for the keys that get the candidate.
    `before` and `after` are the versions that it stands for, and are the same when only an include
    differs. `newly_asks` is what callers may not meet yet, and `breaking` whether that is refused.
    If only variants of an include differ, `where` has their selectors, such as `tenant=acme`.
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
    _linked: tuple[LinkedVersion | None, LinkedVersion | None] = field(
        default=(None, None), repr=False, compare=False
    )

    @property
    def asked_before(self) -> tuple[str, ...]:
        return _asks(self._linked[0])

    @property
    def asks_after(self) -> tuple[str, ...]:
        return _asks(self._linked[1])

    @property
    def summary(self) -> str:
        """What changes, in a few words."""
        before, after = (
            ref and (ref if percent is None else f"{ref} to {percent:g}%")
            for ref, percent in (
                (self.before, self.percent_before),
                (self.after, self.percent_after),
            )
        )
        if after is None:
            return f"no longer served (was {before})"
        if before == after:
            some = f" for {'; '.join(self.where[:3])}{' and more' * (len(self.where) > 3)}"
            return (
                f"still {after}, with {_changed_within(self)} changed{some if self.where else ''}"
            )
        return f"{after} (was {before})" if before else f"{after} (new)"


@dataclass(frozen=True, slots=True)
class Impact:
    """`effects` is empty for a change that no running code can notice, such as a draft."""

    effects: tuple[Effect, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def fingerprint(self) -> str:
        """Equal for two changes that take the same references from and to the same content."""
        facts = [
            (
                (each.ref, each.kind, each.percent_before, each.percent_after, each.newly_asks),
                each.where,
                [linked.digest if linked else None for linked in versions_of(each)],
            )
            for each in self.effects
        ]
        return sha256(json.dumps(facts).encode()).hexdigest()[:32]


def check_fingerprint(impact: Impact, shown: str | None) -> None:
    """Before the commit: what was done must be what was shown."""
    if shown is not None and shown != impact.fingerprint:
        raise ConflictError(
            "The registry has changed since this was shown, and it would now do something else. "
            "Nothing was changed. Look at it again."
        )


def name_of(effect: Effect) -> str:
    return effect.ref.partition("@")[0]


def names_of(effect: Effect) -> list[str]:
    """Where only variants of an include differ, the name under each of their selectors."""
    selectors = (split_variant(f"_[{written}]")[1] for written in effect.where)
    return [narrowed(name_of(effect), each) for each in selectors] or [name_of(effect)]


def versions_of(effect: Effect) -> tuple[LinkedVersion | None, LinkedVersion | None]:
    """Before and after. None also stands for a version that does not compile."""
    return effect._linked


def combined(impacts: Iterable[Impact]) -> Impact:
    """The impact of several changes made one after another."""
    effects: dict[tuple[str, bool], Effect] = {}
    warnings: dict[str, None] = {}
    for impact in impacts:
        warnings |= dict.fromkeys(impact.warnings)
        for effect in impact.effects:
            key = effect.ref, effect.kind == "rollout"
            if first := effects.get(key):
                effect = replace(
                    effect,
                    before=first.before,
                    percent_before=first.percent_before,
                    newly_asks=tuple(dict.fromkeys(first.newly_asks + effect.newly_asks)),
                    breaking=first.breaking or effect.breaking,
                    where=tuple(sorted({*first.where, *effect.where}))
                    * bool(first.where and effect.where),
                    _linked=(versions_of(first)[0], versions_of(effect)[1]),
                )
            effects[key] = effect
    return Impact(tuple(effects[key] for key in sorted(effects)), tuple(warnings))


def impact_data(impact: Impact) -> dict[str, Any]:
    """As JSON data, the same for the commands and the HTTP API."""
    names = (
        *("ref", "kind", "summary", "before", "after", "percent_before", "percent_after"),
        *("asked_before", "asks_after", "newly_asks", "breaking", "where"),
    )
    return {
        "effects": [{name: getattr(each, name) for name in names} for each in impact.effects],
        "warnings": impact.warnings,
        "fingerprint": impact.fingerprint,
    }


def _changed_within(effect: Effect) -> str:
    """What differs in a version that stays. A variant's content holds what it inherits."""
    old, new = versions_of(effect)
    if old is None or new is None or old.definition.content == new.definition.content:
        return "an include"
    is_alone = old.part_refs == new.part_refs
    return "its base's settings" if is_alone else "an include and its base's settings"


def _asks(linked: LinkedVersion | None) -> tuple[str, ...]:
    return describe_demands(demands_of(linked, {})) if linked else ()
