"""What a list of operations would do, and to which scenes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.orm import Session

from scenebook.errors import SceneNotFoundError
from scenebook.features.review.operations import Operation, apply_all
from scenebook.prompts.definition import Definition
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.references import narrowed, split_variant
from scenebook.prompts.source import Entry, follow_aliases
from scenebook.prompts.variants import may_displace
from scenebook.store.changes.impact import Effect, name_of, names_of, versions_of
from scenebook.store.changes.pipeline import Pipeline
from scenebook.store.changes.proposal import Proposal, State, number_of
from scenebook.store.changes.served import Served, ServedState
from scenebook.store.read.usage_rollouts import read_guard
from scenebook.store.read.view import TransactionView
from scenebook.store.repository import pending_state, repository_on


class DryRun:
    """`before` and `after` read the registry on either side, while the transaction lasts."""

    def __init__(
        self,
        connection: Connection,
        operations: Sequence[Operation],
        *,
        actor: str | None = None,
        allow_breaking: bool = True,
        trust_usage: bool = False,
    ) -> None:
        self.before = TransactionView(connection)
        pipeline = Pipeline(actor, dry_run=True, trust_usage=trust_usage)
        self.repository = repository_on(Session(connection), pipeline)
        self.version = apply_all(operations, self.repository, allow_breaking)
        self.after: State = pending_state(self.repository)
        self.impact = self.repository.impact
        self._served = ServedState(self.before), ServedState(self.after)
        self._new_alternatives: dict[object, tuple[set[LinkedVersion], set[str]]] = {}

    def proposals(self) -> Iterator[Proposal]:
        state = self.after
        while isinstance(state, Proposal):
            yield state
            state = state.before

    @cached_property
    def written(self) -> set[str]:
        """The names that the operations act on, if only to store a draft."""
        names = {name for proposal in self.proposals() for name in proposal.changed}
        self.before.load(names)
        return names

    @cached_property
    def moved(self) -> set[str]:
        """Those that lead to another version afterwards, or whose rollout has another guard.

        That may have no effect, as when the two have equal content, and yet open the way for one.
        """
        return {
            name
            for name in self.written
            if pointers_of(self.before.entry(name)) != pointers_of(self.after.entry(name))
        } | {
            scene
            for proposal in self.proposals()
            for scene, guard in proposal.guards.items()
            if guard != read_guard(self.before.connection, scene)
        }

    @cached_property
    def reached(self) -> set[str]:
        """Every name that serves anyone something else, and the scene that a moved alias leaves."""
        displaced = set(self._displaced())
        names = self.scenes_reached | displaced | set(map(name_of, self.impact.effects))
        for base, selector in (split_variant(name) for name in self.moved | displaced):
            leading = {base}
            while selector and (aliases := self.before.aliases_of(leading).keys() - leading):
                leading |= aliases
                names |= {narrowed(alias, selector) for alias in aliases}
        return names

    def _displaced(self) -> Iterator[str]:
        """The variants from which a new one of the same base may take callers."""
        arriving: dict[str, list[Mapping[str, str]]] = {}
        for effect in self.impact.effects:
            if effect.kind == "variant" and effect.before is None:
                base, selector = split_variant(effect.ref)
                arriving.setdefault(base, []).append(selector)
        for base, selectors in arriving.items():
            for name in self._served[0].variants.of(base):
                if any(may_displace(each, split_variant(name)[1]) for each in selectors):
                    yield name

    @cached_property
    def scenes_reached(self) -> set[str]:
        """The same, where a scene that changes only under a selector is named by that variant."""
        names = self.moved | {name for each in self.impact.effects for name in names_of(each)}
        for name in self.moved:
            with suppress(SceneNotFoundError):
                if self.before.entry(name):
                    names.add(follow_aliases(self.before, name)[0])
        return names

    @cached_property
    def scenes(self) -> list[str]:
        """What a user's scopes must cover. An alias that only follows its scene is left out."""
        bases = {name: split_variant(name)[0] for name in self.scenes_reached}
        self.before.load(set(bases.values()))
        own = (name for name in bases if not (self.before.entry(bases[name]) or Entry()).target)
        return sorted({*self.written, *own})

    def brought_in(self, effect: Effect) -> set[LinkedVersion]:
        """The versions that a reference did not use before, under any `where` and any key."""
        old, new = versions_of(effect)
        if new is None:
            return set()
        before, after = self._served
        if old is None:  # a new label or candidate is set beside the active version
            active = before.served(name_of(effect)).get(Served(name_of(effect)))
            old = active.linked if active else None
        had = before.alternatives(old) if old else frozenset()
        if (key := (had, after.alternatives(new))) not in self._new_alternatives:
            known = {part.ref for part in had}
            self._new_alternatives[key] = {part for part in key[1] if part.ref not in known}, known
        alternatives, known = self._new_alternatives[key]
        usual = {part.ref for part in old.parts()} if old else set()
        parts = alternatives | {part for part in new.parts() if part.ref not in known}
        scene = new.definition.scene
        if effect.kind == "alias" and not (old and old.definition.scene == scene):
            for variant in after.variants.of(scene):
                for linked in filter(None, (m.linked for m in after.served(variant).values())):
                    parts |= after.every_part(linked)
        return {part for part in parts if part.ref not in usual}

    @cached_property
    def texts(self) -> list[tuple[Definition | None, Definition]]:
        """For a reviewer: each version that comes into use, with the one whose place it takes."""
        own: dict[str, tuple[Definition | None, Definition]] = {}
        included: dict[str, tuple[Definition | None, Definition]] = {}
        for effect in sorted(self.impact.effects, key=lambda each: each.kind == "alias"):
            old, new = versions_of(effect)
            for part in self.brought_in(effect):
                active = (self.before.entry(part.definition.scene) or Entry()).active
                if part is new:
                    replaced = old.definition if old else active
                    is_same = replaced and replaced.ref == part.ref
                    own.setdefault(part.ref, (None if is_same else replaced, part.definition))
                else:
                    included[part.ref] = None, part.definition
        return [*own.values(), *(included[ref] for ref in sorted(included.keys() - own.keys()))]

    @cached_property
    def fingerprint(self) -> str:
        """The impact's, and of the variants and candidates that a new include brings along."""
        texts = sorted((new.scene, new.content.digest()) for _, new in self.texts)
        return sha256(json.dumps([self.impact.fingerprint, texts]).encode()).hexdigest()[:32]


def pointers_of(entry: Entry | None) -> dict[str, Any]:
    entry = entry or Entry()
    return {
        "target": entry.target,
        "active": number_of(entry.active),
        "labels": {label: each.version for label, each in entry.labels.items()},
        "rollout": entry.rollout and (entry.rollout.candidate.version, entry.rollout.percent),
    }
