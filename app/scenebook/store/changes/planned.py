"""Plans operations: works out what they would do and what speaks against it, and writes nothing."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from scenebook.errors import ConflictError
from scenebook.prompts.definition import Definition
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.source import Entry
from scenebook.store.changes import guard
from scenebook.store.changes.assessment import Assessment
from scenebook.store.changes.guard import Refusal
from scenebook.store.changes.impact import Impact, brought_in, combined, versions_of
from scenebook.store.changes.operations import Operation
from scenebook.store.changes.proposal import Proposal, State
from scenebook.store.changes.reach import Reach
from scenebook.store.changes.warnings import warnings_of
from scenebook.store.read.bases import base_of_version, overtaken


@dataclass(frozen=True, slots=True)
class Consent:
    """The refusals that the caller waives. With a `fingerprint`, only for that exact change."""

    allow_breaking: bool = False
    trust_usage: bool = False
    fingerprint: str | None = None

    def waives(self, refusal: Refusal) -> bool:
        is_vouched_for = self.trust_usage and refusal.evidence.vouches
        return refusal.is_breaking and (self.allow_breaking or is_vouched_for)

    def check_fingerprint(self, impact: Impact) -> None:
        """Raise if a fingerprint was given, and the impact now has another."""
        if self.fingerprint is not None and self.fingerprint != impact.fingerprint:
            raise ConflictError(
                "The registry has changed since this was shown, and it would now do something "
                "else. Nothing was changed. Look at it again."
            )


@dataclass(frozen=True, slots=True)
class PlannedStep:
    """One proposal, with its impact and the guard's refusals."""

    proposal: Proposal
    impact: Impact
    refusals: Sequence[Refusal] = ()

    def check(self, consent: Consent) -> Impact:
        """Raise the first refusal that is not waived, or return the impact.

        For a waived refusal, the impact gains a warning of what counted calls say about it.
        """
        impact = self.impact
        for refusal in self.refusals:
            if not consent.waives(refusal):
                raise refusal.error
            if counted := refusal.evidence.text:
                warning = counted if consent.allow_breaking else f"Trusting usage. {counted}"
                impact = replace(impact, warnings=(*impact.warnings, warning))
        return impact


def assess(proposal: Proposal, *, replaying: bool = False) -> PlannedStep:
    """Put a proposal through the guard, and return it with its impact and refusals.

    A migration is `replaying`. An application's history must always run, so anything that can be
    served only warns.
    """
    if refusals := guard.invalid_proposal(proposal, replaying=replaying):
        return PlannedStep(proposal, Impact(), refusals)
    assessment = Assessment(proposal, excuse_all=replaying)
    if refusals := guard.broken_includes(assessment):
        return PlannedStep(proposal, Impact(), refusals)
    losses = tuple(_losses(proposal))
    impact = Impact(tuple(assessment.effects), (*losses, *warnings_of(assessment)), losses)
    return PlannedStep(proposal, impact, guard.broken_callers(assessment, impact))


def _losses(proposal: Proposal) -> Iterator[str]:
    """Yield a warning, with the lines, for each new text that lacks a change made since its base.

    A version that was served before is a way back, and so loses nothing.
    """
    if proposal.cause.verb:  # a seed, an undo and their like say which version is meant
        return
    stored = proposal.stored
    bases = {text.ref: (text, base) for text, base in proposal.bases.items()}
    for text in proposal.put_to_use():
        is_draft = not (
            proposal.is_new(text) or stored.activations(text.scene).was_served(text.version)
        )
        if is_draft and (base := base_of_version(stored, text.scene, text.version or 0)):
            bases[text.ref] = text, base
    for text, base in bases.values():
        subject = f"The new text of {text.scene!r}" if proposal.is_new(text) else repr(text.ref)
        if (found := overtaken(proposal.before, text, base)) and (lost := found.warning(subject)):
            yield lost


@dataclass(slots=True)
class EarlierSteps:
    """What the guard must remember of the earlier steps of one release.

    `accepted` are the versions that were made active. `withdrawn` is what each removed alias
    served, since its callers never see the gap if the name is used again.
    """

    accepted: set[str] = field(default_factory=set)
    withdrawn: dict[str, LinkedVersion] = field(default_factory=dict)

    def add(self, impact: Impact) -> None:
        """Remember what one more step activated or withdrew."""
        for effect in impact.effects:
            if effect.after and effect.kind in ("scene", "variant"):
                self.accepted.add(effect.after)
            elif effect.kind == "alias" and not effect.after and (old := versions_of(effect)[0]):
                self.withdrawn[effect.ref] = old


class PlannedChange:
    """The plan for a list of operations, each of which sees those before it.

    `before` and `after` are the registry on either side, and can be read, or rendered from, until
    the transaction ends or the change is applied. `results` are what the operations returned.

    An operation that makes no sense, such as one that names an unknown scene, raises at once. The
    guard's objections are in `refusals`, and planning stops at one that no consent can waive.
    """

    def __init__(
        self, before: State, operations: Iterable[Operation], earlier: EarlierSteps | None = None
    ) -> None:
        self.before = self.after = before
        self.stored = before.stored if isinstance(before, Proposal) else before
        self.operations = tuple(operations)
        self.steps: list[PlannedStep] = []
        self.results: list[Any] = []
        self.version: Definition | None = None  # the last one that is stored or activated
        earlier = earlier or EarlierSteps()
        for operation in self.operations:
            if self.steps:  # on a copy, since this change may never be applied
                earlier = EarlierSteps({*earlier.accepted}, {**earlier.withdrawn})
                earlier.add(self.steps[-1].impact)
            self.after = proposal = Proposal(self.after)
            proposal.accepted, proposal.withdrawn = earlier.accepted, earlier.withdrawn
            result = operation.propose(proposal)
            step = assess(proposal)
            self.results.append(result)
            self.steps.append(step)
            if operation.chooses_version:
                self.version = result
            if not all(refusal.is_breaking for refusal in step.refusals):
                break

    @cached_property
    def impact(self) -> Impact:
        return combined([step.impact for step in self.steps])

    @property
    def refusals(self) -> list[Refusal]:
        return [refusal for step in self.steps for refusal in step.refusals]

    @property
    def fingerprint(self) -> str:
        return self.impact.fingerprint

    @cached_property
    def reach(self) -> Reach:
        """The names that the change touches. Ask for it before the change is applied."""
        return Reach([step.proposal for step in self.steps], self.impact.effects)

    def check(self, consent: Consent) -> Impact:
        """Raise unless the consent covers this change, and return its impact."""
        consent.check_fingerprint(self.impact)
        return combined([step.check(consent) for step in self.steps])

    def check_valid(self) -> None:
        """Raise any refusal that no consent can waive."""
        for refusal in self.refusals:
            if not refusal.is_breaking:
                raise refusal.error

    @cached_property
    def texts(self) -> list[tuple[Definition | None, Definition]]:
        """An (old, new) pair for each version that comes into use, for a reviewer to compare."""
        own: dict[str, tuple[Definition | None, Definition]] = {}
        for old, new in self._replacements():
            own.setdefault(new.ref, (old, new))
        parts = (part for effect in self.impact.effects for part in brought_in(effect))
        included = {part.ref: part.own for part in parts if part.ref not in own}
        return [*own.values(), *((None, included[ref]) for ref in sorted(included))]

    def _replacements(self) -> Iterator[tuple[Definition | None, Definition]]:
        """Yield (old, new) for each effect that brings its own version into use."""
        for effect in sorted(self.impact.effects, key=lambda each: each.kind == "alias"):
            old, new = versions_of(effect)
            if new and new in brought_in(effect):
                active = (self.before.entry(new.definition.scene) or Entry()).active
                replaced = old.own if old else active
                yield None if replaced and replaced.ref == new.ref else replaced, new.own
