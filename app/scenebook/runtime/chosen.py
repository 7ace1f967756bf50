"""Remembers which prompt each `where` and rollout key leads to."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from scenebook.prompts.linker import Choice, Combinations, checked_rollout_key
from scenebook.prompts.log_once import log_once
from scenebook.prompts.prompt import AssignedPrompt, Prompt, linked_of
from scenebook.prompts.receipts import Arms
from scenebook.prompts.references import LOCALE
from scenebook.prompts.source import Rollout
from scenebook.prompts.variants import Variants, Where, ranked, ranked_values

_MOST_CHOICES = 50_000
_MOST_SPELLINGS = 1024
_MOST_UNUSED_KEYS = 256
_LIKELY_MISSPELLING = 0.78  # difflib's measure of likeness, by which tenant_id is close to tenant


class _Assigned(NamedTuple):
    """A prompt with its key's arm in each rollout, for a Registry that counts usage."""

    prompt: Prompt
    arms: Arms


class _Fork(NamedTuple):
    """A node in a decision tree: a rollout, and what follows for keys outside it and inside."""

    rollout: Rollout
    arms: dict[bool, "Prompt | _Assigned | _Fork"]


class ChosenPrompts:
    """A cache of linked prompts, by reference, `where` and the arms that a rollout key takes.

    Only the `where` values that some variant has are part of a cache key, so others take no memory.
    """

    def __init__(
        self, variants: Variants, link: Callable[[str, Choice], Prompt], counters: Counter[str]
    ) -> None:
        self._counters = counters
        self._unused_keys: dict[object, str | None] = {}  # with the key that each is close to
        self._variants = variants
        self._link = link
        self._values = variants.values
        self._combinations: Combinations = {}
        self._locales: dict[str, tuple[str, ...]] = {}
        self._prompts: dict[object, Prompt] = {}
        self._forks: dict[object, Any] = {}
        self._paths = 0

    def get(self, ref: str, where: Where | None, rollout_key: object) -> Prompt:
        """Return the prompt for one caller, linking it if no caller has made the same choices."""
        key: object = ref
        if where:
            known = self._values
            try:
                entries = where.items()
            except AttributeError:
                entries = ranked(where).items()  # which says what is wrong
            for name, value in entries:
                if name not in known:
                    if self._unused_keys.get(name, True):
                        self._notice_near_miss(name, where)
                elif name != LOCALE and type(value) is str and value.isascii():
                    if value in known[name]:
                        key = key, name, value
                elif matched := self._matched(name, value):
                    key = key, name, matched
        if rollout_key is not None and checked_rollout_key(rollout_key) is not None:
            return self._follow_rollouts(key, ref, where, rollout_key)
        prompt = self._prompts.get(key)
        if prompt is None:
            prompt = self._link(
                ref, Choice(self._variants, ranked(where), None, self._combinations)
            )
            _remember(self._prompts, key, prompt, _MOST_CHOICES)
        return prompt

    def notice_near_misses(self, where: Where) -> None:
        """Log and count each key of `where` that looks like a misspelling of a variant's key."""
        for name in where.keys() - self._values.keys():
            self._notice_near_miss(name, where)

    def _notice_near_miss(self, name: object, where: Where) -> None:
        """Log and count a key that no variant has, if it is spelt nearly as one that some have."""
        if name not in self._unused_keys and len(self._unused_keys) < _MOST_UNUSED_KEYS:
            from difflib import get_close_matches

            keys = {key.casefold(): key for key in self._values}
            near = get_close_matches(str(name)[:100].casefold(), keys, 1, _LIKELY_MISSPELLING)
            self._unused_keys[name] = keys[near[0]] if near else None
        if (meant := self._unused_keys.get(name)) and meant not in where:
            self._counters["where_near_misses"] += 1
            log_once(f"`where` has the key {name!r}, which no variant has. Did you mean {meant!r}?")

    def _matched(self, name: str, value: object) -> tuple[str, ...]:
        """Return the variants' values that a `where` value matches, best first."""
        is_one_locale = name == LOCALE and type(value) is str
        if is_one_locale and value in self._locales:
            return self._locales[value]
        matched = tuple(each for each in ranked_values(name, value) if each in self._values[name])
        if is_one_locale and isinstance(value, str) and len(value) < 100:
            _remember(self._locales, value, matched, _MOST_SPELLINGS)
        return matched

    def _follow_rollouts(
        self, key: object, ref: str, where: Where | None, rollout_key: object
    ) -> Prompt:
        """Return the prompt for a rollout key, by walking the tree of rollouts met before."""
        node: Prompt | _Assigned | _Fork | None = self._forks.get(key)
        while isinstance(node, _Fork):
            node = node.arms.get(node.rollout.takes(rollout_key))
        if isinstance(node, Prompt):
            return node
        node = node or self._link_for_key(key, ref, where, rollout_key)
        if isinstance(node, Prompt):
            return node
        return AssignedPrompt(node.prompt, (node.arms, rollout_key))

    def _link_for_key(
        self, key: object, ref: str, where: Where | None, rollout_key: object
    ) -> Prompt | _Assigned:
        """Link the prompt for a rollout key, and add the rollouts that it met to the tree."""
        met: list[tuple[Rollout, bool]] = []

        def takes(rollout: Rollout) -> bool:
            met.append((rollout, rollout.takes(rollout_key)))
            return met[-1][1]

        prompt = self._link(ref, Choice(self._variants, ranked(where), takes, self._combinations))
        self._paths += 1
        if self._paths > _MOST_CHOICES:
            self._forks, self._paths = {}, 0
        arms, arm = self._forks, key
        for rollout, is_taken in met:
            arms, arm = arms.setdefault(arm, _Fork(rollout, {})).arms, is_taken
        leaf = arms[arm] = _with_arms(prompt, met) if linked_of(prompt).version_counter else prompt
        return leaf


def _with_arms(prompt: Prompt, met: list[tuple[Rollout, bool]]) -> Prompt | _Assigned:
    """Return the prompt with its key's arm in each rollout that is above 0%.

    A key whose candidate did not compile is in neither arm. Nor is a key that met a rollout only in
    a text of a parent which its variant replaces.
    """
    scenes = {part.definition.scene for part in linked_of(prompt).parts()}
    arms = {
        rollout.start._replace(serves_all=rollout.percent == 100): is_taken
        for rollout, is_taken in met
        if rollout.start
        and rollout.percent > 0
        and rollout.candidate.scene in scenes
        and (not is_taken or rollout.candidate.ref in prompt.parts)
    }
    return _Assigned(prompt, tuple(arms.items())) if arms else prompt


def _remember(known: dict[Any, Any], key: object, value: object, most: int) -> None:
    """Add to a cache, emptying it first if it has `most` entries."""
    if len(known) >= most:
        known.clear()
    known[key] = value
