"""Checks a change against usage: the names that callers pass, and the metrics they record."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import NamedTuple

from scenebook.errors import ScenebookError, SceneNotFoundError, plural, some_of
from scenebook.prompts.references import split_variant
from scenebook.prompts.source import Entry, base_of, follow_aliases
from scenebook.store.changes.assessment import Assessment
from scenebook.store.changes.proposal import Proposal
from scenebook.store.read.usage import Calls, days_ago, has_counts, read_calls, read_metric_names
from scenebook.store.read.view import EmptyView
from scenebook.template.requirements import Requirement

DAYS = 7
FEWEST_CALLS = 100

_VALUES_UNKNOWN = (
    "Usage cannot show that callers are ready: it counts the names they pass, not their values."
)
_MOST_SENTENCES = 4
_MOST_INCLUDERS = 200
_LIKELY_MISSPELLING = 0.8  # difflib's measure of likeness


class UsageEvidence(NamedTuple):
    """What the counted calls say about a change that requires new inputs.

    `vouches` is true if enough calls were counted, and all passed those inputs. `text` gives the
    figures.
    """

    vouches: bool = False
    text: str = ""


def evidence_of(assessment: Assessment) -> UsageEvidence:
    """Return whether the counted calls already pass the inputs that a change newly requires.

    Counts know names and not values, so they cannot vouch for a field, a list or a type.
    """
    proposal, stored = assessment.proposal, assessment.proposal.stored
    if isinstance(stored, EmptyView) or not has_counts(stored.connection):
        return UsageEvidence()
    doubts: dict[str, None] = {}
    assurances: dict[str, None] = {}
    uncounted = []
    for name, requirements in assessment.refused.items():
        scenes = _called_scenes(proposal, name)
        calls = read_calls(stored.connection, scenes, days_ago(DAYS))
        if not calls.total:
            uncounted.append(name)
            continue
        names = {
            each.path[0] for each in requirements if each == Requirement(each.path[:1], "given")
        }
        for is_assured, sentence in _findings(scenes[0], calls, sorted(names)):
            (assurances if is_assured else doubts)[sentence] = None
        if requirements - {
            Requirement((each,), use) for each in names for use in ("given", "written")
        }:
            doubts[_VALUES_UNKNOWN] = None
    if not (doubts or assurances):
        return UsageEvidence()
    if uncounted:
        doubts[f"No call of {some_of(uncounted)} was counted in the last {DAYS} days."] = None
    return UsageEvidence(not doubts, " ".join([*doubts, *assurances][:_MOST_SENTENCES]))


def check_metric_names(proposal: Proposal, scene: str, metrics: Collection[str]) -> None:
    """Refuse to guard a metric that is not recorded, if one with nearly its name is.

    A name that resembles none may be about to be recorded for the first time.
    """
    if not metrics:
        return
    # A fragment's outcomes are recorded for the scenes that include it.
    scenes = found = {scene, split_variant(scene)[0]}
    while found and len(scenes) < _MOST_INCLUDERS:
        found = proposal.includers({*found, *proposal.aliases_of(found)}) - scenes
        scenes = scenes | {*sorted(found)[:_MOST_INCLUDERS]}
    recorded = read_metric_names(proposal.stored.connection, scenes)
    folded = {name.casefold(): name for name in sorted(recorded)}
    for metric in sorted({*metrics} - recorded):
        if matches := get_close_matches(metric.casefold(), folded, 1, _LIKELY_MISSPELLING):
            near = matches[0]
            raise ScenebookError(
                f"{metric!r} has never been recorded for {scene!r}, so it would guard nothing. Did "
                f"you mean {folded[near]!r}? If {metric!r} is a new metric, record it once first."
            )


def _findings(scene: str, calls: Calls, names: list[str]) -> Iterator[tuple[bool, str]]:
    """Yield for each name whether enough calls all passed it, and a sentence with the figures."""
    period = f"of {scene!r} in the last {DAYS} days"
    for name in names:
        if lacking := calls.total - calls.passed[name]:
            counted = plural(calls.total, "counted call")
            yield False, f"Of {counted} {period}, {lacking:,} did not pass {name!r}."
        else:
            is_enough = calls.total >= FEWEST_CALLS
            size = f"{calls.total:,} in all"
            if not is_enough:
                size = f"only {size}; {FEWEST_CALLS} are needed"
            yield is_enough, f"Every counted call {period} passed {name!r} ({size})."


def _called_scenes(proposal: Proposal, name: str) -> list[str]:
    """Return the scenes under which the calls were counted that this name will now serve."""
    before = proposal.before
    entry = before.entry(name) or Entry()
    if entry.target is not None:
        try:
            scene = follow_aliases(before, name)[0]
        except SceneNotFoundError:
            return [name]
    elif base_of(proposal, name) and not entry.active:  # it takes callers from its siblings
        scene = split_variant(name)[0]
    else:
        return [name]
    return [scene, *before.variants_of(scene)]
