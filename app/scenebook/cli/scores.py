"""Prints an evaluation. The report files share its rows and sentences."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

from rich.text import Text

from scenebook.cli import output
from scenebook.features.evaluation.scores import (
    CaseOutcome,
    ChangeEvaluation,
    Evaluation,
    Score,
    chance,
    preferences,
)
from scenebook.llm.reply import dollars

HEADINGS = (
    *("VERSION", "PASSED", "RATE (95%)", "OFF SCHEMA"),
    *("TOKENS IN/OUT", "CACHED", "COST", "MEDIAN", "P95"),
)
_STYLES = {
    "regressed": "bold red",
    "no reply": "yellow",
    "fixed": "green",
    "failed": "red",
    "unsteady": "yellow",
}
_MOST_ROWS = 30

_Quote = Callable[[str], str]


def report(result: Evaluation, shortfalls: list[str], as_json: bool, run: str | None) -> None:
    """Print an evaluation's scores and failed cases, and then its `shortfalls` as errors.

    `run` is the id under which the evaluation is stored, if it is.
    """
    for notice in result.notices:
        output.warn(notice)
    if result.resumed:
        place = "earlier runs" if run else "the journal"
        output.say(f"Replies taken from {place}: {result.resumed}.")
    if as_json:
        verdict = {"ok": not shortfalls, "shortfalls": shortfalls, "run": run}
        output.print_json(verdict | _as_data(result))
    else:
        changed = "".join(f"{line}\n" for line in change_lines(result))
        output.print_text(changed)
        if result.scores:
            print(end="\n" if changed else "")
            output.print_table(HEADINGS, summary_rows(result))
        for line in model_lines(result):
            output.say(line, "dim")
        for score in result.scores:
            _print_cases(score)
        if lines := list(pair_lines(result)):
            output.print_text("\n" + "".join(f"{line}\n" for line in lines))
        if run:
            output.say(f"The console shows the replies, and takes picks, at /run?id={run}", "dim")
    for shortfall in shortfalls:
        output.fail(shortfall)


def _as_data(result: Evaluation) -> dict[str, Any]:
    """Return an evaluation as `--json` prints it."""
    data: dict[str, Any] = {"scores": [_score_as_data(score) for score in result.scores]}
    scored = {(score.ref, each.case) for score in result.scores for each in score.outcomes}
    data["pairs"] = [
        {"case": each.case.name}
        | {name: getattr(each, name) for name in ("ref", "baseline", "verdict", "winner")}
        | {"old": each.old, "new": each.new}
        for each in result.results
        if (each.ref, each.case.name) not in scored
    ]
    data["picks"] = {
        ref: {**asdict(picks), "p_value": picks.p_value}
        for ref, picks in preferences(result).items()
    }
    if judge := result.judge:
        data["judge"] = {"ref": judge.ref, "digest": judge.digest, "usage": result.judge_usage}
    if isinstance(result, ChangeEvaluation):
        changes = [{"scene": c.scene, "kind": c.kind, "causes": c.causes} for c in result.changes]
        data |= {"changes": changes, "untested": result.untested}
    return data


def _score_as_data(score: Score) -> dict[str, Any]:
    """Return one version's score, with the outcome of each case, as `--json` prints it."""
    names = ("ref", "digest", "passed", "errors", "total", "pass_rate", "interval", "usage")
    compared = ("baseline", "regressions", "fixes", "p_value")
    return {
        **{name: getattr(score, name) for name in (*names, "schema_failures", *compared)},
        "latency": {"median": score.latency(), "p95": score.latency(95)},
        "outcomes": [{"passed": each.passed, **asdict(each)} for each in score.outcomes],
    }


def change_lines(result: Evaluation, quote: _Quote = str) -> Iterator[str]:
    """Yield a sentence for each changed scene, which names the other scenes that it reaches."""
    if not isinstance(result, ChangeEvaluation):
        return
    if not result.changes:
        yield "No scene differs, so no case was run."
    reached: dict[str, list[str]] = {}
    for change in result.changes:
        for cause in change.causes:
            reached.setdefault(cause, []).extend({change.scene} - {cause})
    words = {"changed": "changed", "new": "is new", "removed": "was removed"}
    kinds = {change.scene: words[change.kind] for change in result.changes}
    for cause, scenes in reached.items():
        reach = f", and reaches {', '.join(map(quote, scenes))}" if scenes else ""
        yield f"{quote(cause)} {kinds.get(cause, 'changed')}{reach}."
    if result.untested:
        yield f"Not tested, for lack of cases: {', '.join(map(quote, result.untested))}."


def pair_lines(result: Evaluation, quote: _Quote = str) -> Iterator[str]:
    """Yield sentences on the cases without checks: which replies won, and which failed to run."""
    for ref, picks in preferences(result).items():
        yield f"{quote(ref)}, without checks: {picks}."
    for each in result.results:
        if each.verdict in ("broken", "no reply") and not each.case.expect:
            sides = (side for side in (each.new, each.old) if side)
            why = next(filter(None, (s.error or "; ".join(s.failures) for s in sides)), "")
            yield f"{quote(each.ref)} could not run {quote(each.case.name)}: {quote(why)}"


def model_lines(result: Evaluation, quote: _Quote = str) -> Iterator[str]:
    """Yield a line that names the models that replied, and one for the judge."""
    outcomes = (side for each in result.results for side in (each.old, each.new))
    if models := dict.fromkeys(each.model for each in outcomes if each and each.model):
        yield f"Model: {', '.join(map(quote, models))}"
    if judge := result.judge:
        yield f"Judge: {quote(judge.ref)} ({judge.digest[:8]}), {result.judge_usage}"


def summary_rows(result: Evaluation) -> list[list[str]]:
    """Return a table row for each version, and a total if the versions are not being compared."""
    scores = result.scores
    if len(scores) > 1 and not any(score.baseline for score in scores):
        scores = (*scores, Score("all", "", tuple(o for s in scores for o in s.outcomes)))
    return [_summary_row(score) for score in scores]


def _summary_row(score: Score) -> list[str]:
    """Return one version's cells, in the order of HEADINGS."""
    (low, high), usage = score.interval, score.usage
    approximately = "~" if usage.estimated else ""
    return [
        score.ref,
        f"{score.passed}/{score.total}",
        # Rounded down, so that 100% is never shown with a case failing.
        f"{100 * score.passed // score.total}% ({low * 100:.0f}-{high:.0%})",
        str(score.schema_failures or ""),
        f"{approximately}{usage.input_tokens:,}/{usage.output_tokens:,}",
        f"{usage.cached_tokens:,}" if usage.cached_tokens else "",
        "" if usage.cost is None else dollars(usage.cost),
        *("" if t is None else f"{t:.2f} s" for t in (score.latency(), score.latency(95))),
    ]


def heading(score: Score, quote: _Quote = str) -> str:
    """Return the heading above a version's cases, as in "a@2 against a@1: 1 fixed..."."""
    text = quote(score.ref)
    if score.baseline:
        text += f" against {quote(score.baseline)}: "
        text += f"{len(score.fixes)} fixed, {len(score.regressions)} regressed"
        if (p := score.p_value) is not None and (score.fixes or score.regressions):
            text += chance(p)
    return text


def _print_cases(score: Score) -> None:
    """Print a version's heading, and the first of its cases that need attention."""
    rows = case_rows(score)
    if not (rows or score.baseline):
        return
    print()
    output.print_heading(heading(score))
    console = output.console()
    for verdict, case, why in rows[:_MOST_ROWS]:
        text = output.visible(" ".join(f"{case}: {why}".split()) if why else case)
        line = Text.assemble((f"  {verdict:<11}", _STYLES[verdict]), text)
        console.print(line, soft_wrap=True)
    if len(rows) > _MOST_ROWS:
        print(f"  and {len(rows) - _MOST_ROWS} more; --json has them all, with the replies")


def case_rows(score: Score) -> list[tuple[str, str, str]]:
    """Return the verdict, name and reason of each case that needs attention, the worst first."""
    return sorted(_case_rows(score), key=lambda row: list(_STYLES).index(row[0]))


def _case_rows(score: Score) -> Iterator[tuple[str, str, str]]:
    """Yield a row for each case that got no reply, failed, was fixed or passed only at times."""
    fixes, regressions = set(score.fixes), set(score.regressions)
    for each in score.outcomes:
        if each.error:
            yield "no reply", each.case, each.error
        elif each.failures and score.candidate:
            yield "regressed" if each.case in regressions else "failed", each.case, _reason(each)
        elif each.case in fixes:
            yield "fixed", each.case, _reason(each)
        elif score.candidate and not all(repeat.passed for repeat in each.repeats):
            yield "unsteady", each.case, _reason(each)


def _reason(outcome: CaseOutcome) -> str:
    """Return the checks that a case failed, and in how many of its repeats."""
    failed = [each for each in outcome.repeats or [outcome] if each.failures]
    share = f" (in {len(failed)} of {len(outcome.repeats)})" if outcome.repeats else ""
    return "; ".join(failed[0].failures) + share if failed else ""
