"""The guard: the checks that a change compiles, and breaks nothing that works now."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from scenebook.errors import (
    BreakingChangeError,
    ConflictError,
    ScenebookError,
    SceneNotFoundError,
    StoreError,
    TemplateError,
    raise_problems,
    some_of,
)
from scenebook.prompts.definition import Definition
from scenebook.prompts.linker import Linker, cycle_reason
from scenebook.prompts.new_content import check_new_content
from scenebook.prompts.references import split_variant
from scenebook.prompts.schemas import check_schema
from scenebook.prompts.source import Entry, base_of, follow_aliases
from scenebook.prompts.text_values import check_switch_defaults
from scenebook.prompts.variant_checks import check_new_variant
from scenebook.prompts.variants import Variants
from scenebook.store.changes.assessment import Assessment
from scenebook.store.changes.impact import Impact
from scenebook.store.changes.proposal import Proposal, number_of
from scenebook.store.changes.usage_evidence import UsageEvidence, evidence_of
from scenebook.template.requirements import Requirement


class Refusal(NamedTuple):
    """A reason not to apply a change.

    One that `is_breaking` would make running code fail, and consent can waive it. `evidence` is
    what counted calls say about that.
    """

    error: ScenebookError
    is_breaking: bool = False
    evidence: UsageEvidence = UsageEvidence()


def invalid_proposal(proposal: Proposal, *, replaying: bool) -> list[Refusal]:
    """Return the refusals for a text that does not compile, or a name that would lead nowhere.

    With `replaying`, as for a migration, a text that can be served is only warned about.
    """
    return _refusals(
        lambda: _check_texts(proposal, replaying),
        lambda: check_aliases(proposal),
        lambda: check_bases(proposal),
        lambda: check_removed(proposal),
    )


def broken_includes(assessment: Assessment) -> list[Refusal]:
    """Return the refusals for an include cycle, or a version in use that would stop compiling."""
    return _refusals(
        lambda: check_no_new_cycle(assessment.new_cycles),
        lambda: check_still_compiling(assessment.proposal, assessment.broken),
    )


def broken_callers(assessment: Assessment, impact: Impact) -> list[Refusal]:
    """Return the refusals for a change after which running code's calls could fail."""
    refusals = []
    for alias in assessment.stranded:
        reason = (
            f"The alias {alias!r} would lead to a scene with no active version, and its callers "
            "would fail. Activate one first, or use allow_breaking=True (--allow-breaking)."
        )
        refusals.append(Refusal(BreakingChangeError(reason, impact=impact), is_breaking=True))
    if unsendable := [
        each.ref for each in impact.effects if each.breaking and each.ref in assessment.unsendable
    ]:
        why = assessment.unsendable[unsendable[0]]
        named = some_of(ref for ref in unsendable if assessment.unsendable[ref] == why)
        reason = (
            f"The requests of {named} would fail: {why} If the code that sends them allows for "
            "this, use allow_breaking=True (--allow-breaking)."
        )
        refusals.append(Refusal(BreakingChangeError(reason, impact=impact), is_breaking=True))
    if assessment.refused:
        evidence = evidence_of(assessment)
        error = _breaking_error(impact, set().union(*assessment.refused.values()), evidence)
        refusals.append(Refusal(error, is_breaking=True, evidence=evidence))
    return refusals


def breaking_names(proposal: Proposal) -> set[str]:
    """Return the names that would ask more of their callers. An invalid proposal has none."""
    return set() if invalid_proposal(proposal, replaying=False) else {*Assessment(proposal).refused}


def _refusals(*checks: Callable[[], None]) -> list[Refusal]:
    """Run every check, and return the errors that they raise as refusals."""
    refusals = []
    for check in checks:
        try:
            check()
        except StoreError:
            raise
        except ScenebookError as error:
            refusals.append(Refusal(error))
    return refusals


def _check_texts(proposal: Proposal, replaying: bool) -> None:
    raise_problems(compile_problems(proposal))
    if replaying:
        proposal.warnings += map(str, content_problems(proposal))
    else:
        raise_problems(list(content_problems(proposal)))


def compile_problems(proposal: Proposal) -> list[TemplateError]:
    """Return the compile errors of the versions that the proposal stores or puts to use."""
    definitions = {each.ref: each for each in _written(proposal)}
    for name, entry in proposal.changed.items():
        was = proposal.before.entry(name) or Entry()
        in_use = {each.ref for each in was.live()}
        if entry is None:
            continue
        for definition in entry.live():
            promoted = definition is entry.active and definition is not was.active
            if promoted or definition.ref not in in_use:
                definitions[definition.ref] = definition
    linker = Linker(proposal)
    problems: dict[str, TemplateError] = {}  # an include's error is met once for each includer
    for definition in definitions.values():
        try:
            is_written = proposal.is_new(definition) and definition not in proposal.copied
            if is_written:
                definition.check_declaration_keys()
            linked = linker.link(definition)
            if is_written:
                check_switch_defaults(linked)
            if (schema := definition.content.output_schema) not in (None, "null"):
                check_schema(str(schema))
        except TemplateError as error:
            problems.setdefault(str(definition.locate(error)), error)
    return list(problems.values())


def content_problems(proposal: Proposal) -> Iterator[TemplateError]:
    """Yield the errors for which only a new version is refused.

    A version that is stored already can be gone back to in spite of them.
    """
    linker = Linker(proposal)
    for definition in _written(proposal):
        try:
            check_new_content(definition.content)
            check_new_variant(linker, definition)
        except TemplateError as error:
            yield definition.locate(error)


def check_aliases(proposal: Proposal) -> None:
    """Raise if an alias would lead nowhere, or would share its name with a scene."""
    gone = [name for name, entry in proposal.changed.items() if entry is None]
    if gone and (dangling := proposal.aliases_of(gone)):
        alias, target = next(iter(dangling.items()))
        raise ConflictError(
            f"The alias {alias!r} points at {target!r}. Point it elsewhere or remove it first."
        )
    for name, entry in proposal.changed.items():
        if entry is None or entry.target is None:
            continue
        if name in proposal.added:
            raise ConflictError(f"{name!r} is an alias. Remove the alias, or use another name.")
        if proposal.version(name, None):
            raise ConflictError(
                f"{name!r} is already a scene. Choose another name for the alias, or put the "
                f"alias in its place with `scenebook alias {name} {entry.target} --replace`."
            )
        try:
            follow_aliases(proposal, name)
        except SceneNotFoundError as error:
            if proposal.entry(entry.target) is None:
                follow_aliases(proposal, entry.target)  # names what is near
            raise ConflictError(str(error)) from None


def check_bases(proposal: Proposal) -> None:
    """Raise if a variant would have no base scene, or an alias would point at a variant."""
    for name, entry in proposal.changed.items():
        base, selector = split_variant(name)
        if selector and name in proposal.added and base_of(proposal, name) is None:
            target = (proposal.entry(base) or Entry()).target
            advice = f"Name it after {target!r}." if target else f"Publish {base!r} first."
            raise ConflictError(f"The variant {name!r} needs a scene as its base. {advice}")
        if entry and entry.target is not None:
            if split_variant(entry.target)[1]:
                raise ConflictError(
                    f"An alias points at a base, and `where` chooses the variant. Point {name!r} "
                    f"at {split_variant(entry.target)[0]!r}."
                )
            if variant := next(iter(Variants(proposal, proposal.variants_of).of(name)), None):
                raise ConflictError(
                    f"{name!r} cannot become an alias while it is the base of {variant!r}. "
                    "Disable its variants first, and seed them under the new name."
                )


def check_no_new_cycle(cycles: Sequence[Sequence[str]]) -> None:
    """Raise for the first include cycle, even one that only some `where` or key would meet."""
    if cycles:
        raise TemplateError(cycle_reason(cycles[0]), scene=cycles[0][0])


def check_removed(proposal: Proposal) -> None:
    """Raise if a version that is to be removed is active, labelled or being rolled out."""
    for (scene, number), definition in proposal.removed.items():
        entry = proposal.entry(scene) or Entry()
        labels = [label for label, each in entry.labels.items() if each.version == number]
        uses = [f"labelled {label!r}" for label in labels]
        if number_of(entry.active) == number:
            uses.append("active")
        if entry.rollout and entry.rollout.candidate.version == number:
            uses.append("being rolled out")
        if uses:
            raise ConflictError(
                f"{definition.ref!r} is in use: it is {' and '.join(uses)}. "
                "Put another version in its place first."
            )


def check_still_compiling(proposal: Proposal, broken: Iterable[Definition]) -> None:
    """Raise for the first of the `broken` versions, with the error that it would have."""
    for definition in broken:
        try:
            Linker(proposal).link(definition)
        except TemplateError as error:
            raise ConflictError(
                f"This would break {definition.ref!r}, which is in use; change that first. {error}"
            ) from None


def _breaking_error(
    impact: Impact, requirements: set[Requirement], evidence: UsageEvidence
) -> BreakingChangeError:
    """Return the error that names each newly required input, and the ways to go on."""
    refs: dict[str, list[str]] = defaultdict(list)
    for effect in (each for each in impact.effects if each.breaking and each.newly_asks):
        through = " through an include" if effect.before == effect.after else ""
        through += " or its base" if through and effect.kind == "variant" else ""
        share = " in its rollout" if effect.kind == "rollout" else ""
        refs[f"{', '.join(effect.newly_asks)}{through}{share}"].append(effect.ref)
    problems = (
        f"{'Scenes' if len(named) > 1 else 'Scene'} {some_of(named)} would newly require {asks}."
        for asks, named in refs.items()
    )
    remarks = (*_alias_moves(impact), evidence.text, _advice(requirements, evidence))
    return BreakingChangeError(
        " ".join(filter(None, (*problems, *remarks))),
        names=sorted({each.path[0] for each in requirements if each.path}),
        impact=impact,
    )


def _alias_moves(impact: Impact) -> Iterator[str]:
    """Yield a sentence for each alias that breaks by moving to another scene.

    A file moves an alias by naming it, which its author may not have noticed.
    """
    for effect in (each for each in impact.effects if each.breaking and each.kind == "alias"):
        before, after = ((ref or "").partition("@")[0] for ref in (effect.before, effect.after))
        if before and before not in (after, effect.ref):
            yield f"The alias {effect.ref!r} would move from {before!r} to {after!r}."


def _advice(requirements: set[Requirement], evidence: UsageEvidence) -> str:
    """Return the sentence that tells how to get past a refusal for these new requirements."""
    allow = "use allow_breaking=True (--allow-breaking)."
    if not any(each.path for each in requirements):
        return (
            "Running code may have none, and would fail. Once every caller has a Registry with "
            f"workspace=, {allow}"
        )
    paths = sorted(
        each.path for each in requirements if each.use == "given" and "[]" not in each.path
    )
    gently = (
        f"Make it optional, with <<#if {'.'.join(paths[0])}>> or a default"
        if paths
        else "Use a new, optional variable for it"
    )
    if evidence.vouches:
        return (
            "If every process that calls it counts, use trust_usage=True (--trust-usage); or else "
            f"{gently[0].lower()}{gently[1:]}."
        )
    return (
        f"Running code may not pass that yet, and would fail. {gently}; or, once every caller is "
        f"ready, {allow}"
    )


def _written(proposal: Proposal) -> Iterator[Definition]:
    """Yield the versions that the proposal adds, less copies of ones stored before."""
    added = (each for versions in proposal.added.values() for each in versions.values())
    return (each for each in added if each not in proposal.copied)
