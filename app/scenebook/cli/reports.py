"""Writes an evaluation as a file for CI: JUnit XML, or Markdown for a pull request."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from scenebook.cli import scores
from scenebook.errors import ScenebookError
from scenebook.features.evaluation.scores import ChangeEvaluation, Evaluation, Score

_MARK = "<!-- scenebook eval -->"
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_MOST_ROWS = 50  # GitHub takes 65,536 characters in a comment
_LONGEST_REASON = 300


def clear(file: Path, scenes: Path | None) -> None:
    """Check a report's path, and remove the report of an earlier run.

    Call it before the run, which may fail: the older report must not then be taken for its own.
    `scenes` is the folder of scene files, in which a Markdown report must not lie.
    """
    if file.suffix.lower() not in (".xml", ".md"):
        raise ScenebookError(f"Name the report .xml for JUnit or .md, not {str(file)!r}.")
    if scenes and file.suffix.lower() == ".md" and scenes.resolve() in file.resolve().parents:
        raise ScenebookError(f"{str(file)!r} would be read as a scene. Put the report elsewhere.")
    if file.exists() and file.stat().st_size and _MARK.encode() not in file.read_bytes()[:200]:
        raise ScenebookError(f"{str(file)!r} exists, and is not a report. Name another file.")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)


def write(file: Path, result: Evaluation, shortfalls: list[str], gated: bool) -> None:
    """Write the report in the format that the file's suffix names.

    `gated` tells whether the run had a threshold, without which it cannot be said to have passed.
    """
    if file.suffix.lower() == ".xml":
        text = f'<?xml version="1.0" encoding="utf-8"?>\n{_MARK}\n{_junit(result, shortfalls)}\n'
    else:
        text = "\n\n".join([_MARK, *_markdown(result, shortfalls, gated)]) + "\n"
    file.write_text(_NOT_XML.sub("\ufffd", text), encoding="utf-8")


def _junit(result: Evaluation, shortfalls: list[str]) -> str:
    """Return the JUnit XML: one suite for the thresholds, and one for each candidate version."""
    root = Element("testsuites", name="scenebook eval")
    gate = SubElement(root, "testsuite", name="gate")
    verdict = SubElement(gate, "testcase", classname="gate", name="thresholds")
    if shortfalls:
        _add_result(verdict, "failure", *shortfalls)
    SubElement(verdict, "system-out").text = "\n".join(scores.change_lines(result))
    untested = result.untested if isinstance(result, ChangeEvaluation) else ()
    for scene in untested:
        skipped = SubElement(gate, "testcase", classname="gate", name=scene)
        _add_result(skipped, "skipped", "It changed, and has no cases.")
    for score in result.scores:
        if score.candidate:
            _add_suite(root, score)
    for suite in (root, *root):
        suite.set("tests", str(len(suite.findall(".//testcase"))))
        for name, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            suite.set(name, str(len(suite.findall(f".//{tag}"))))
    indent(root)
    return tostring(root, encoding="unicode")


def _add_suite(root: Element, score: Score) -> None:
    """Add one version's suite, with a test case for each of its cases."""
    suite = SubElement(root, "testsuite", name=score.ref)
    for each in score.outcomes:
        seconds = f"{each.seconds:.3f}"
        case = SubElement(suite, "testcase", classname=score.ref, name=each.case, time=seconds)
        if each.error:
            _add_result(case, "error", each.error)
        elif each.failures:
            kind = "regressed" if each.case in score.regressions else "failed"
            reason = "; ".join(each.failures)
            _add_result(case, "failure", reason, "", "Reply:", each.reply or "").set("type", kind)


def _add_result(case: Element, tag: str, reason: str, *details: str) -> Element:
    """Add a failure, error or skip. Its text repeats the reason, as GitLab shows only the text."""
    result = SubElement(case, tag, message=reason)
    result.text = "\n".join([reason, *details])
    return result


def _markdown(result: Evaluation, shortfalls: list[str], gated: bool) -> Iterator[str]:
    """Yield the blocks of the Markdown report."""
    yield f"## Prompt evaluation{': failed' if shortfalls else ': passed' if gated else ''}"
    if shortfalls:
        yield _bullets(map(_code, shortfalls))
    if lines := list(scores.change_lines(result, _code)):
        yield _bullets(lines)
    if result.scores:
        rows = [[_code(name), *rest] for name, *rest in scores.summary_rows(result)]
        yield _table(scores.HEADINGS, rows)
        yield _bullets(scores.model_lines(result, _code))
    if lines := list(scores.pair_lines(result, _code)):
        yield _bullets(lines[:_MOST_ROWS])
    left = _MOST_ROWS
    for score in sorted(result.scores, key=lambda score: not score.regressions):
        if cases := scores.case_rows(score):
            yield f"### {scores.heading(score, _code)}"
            rows = [[kind, _code(case), _code(why[:_LONGEST_REASON])] for kind, case, why in cases]
            if left:
                yield _table(("RESULT", "CASE", "WHY"), rows[:left])
            if len(rows) > left:
                yield f"{len(rows) - left} more are not shown."
            left = max(left - len(rows), 0)
    if result.notices:
        yield _bullets(map(_code, result.notices[:_MOST_ROWS]))


def _code(text: str) -> str:
    """Return a text as a code span, in which it cannot be a link, image, HTML or mention."""
    text = " ".join(text.split())
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}" if text else ""


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _table(headings: tuple[str, ...], rows: list[list[str]]) -> str:
    """Return a Markdown table, without the columns that are empty."""
    shown = [number for number in range(len(headings)) if any(row[number] for row in rows)]
    table = [[heading.capitalize() for heading in headings], ["---"] * len(headings), *rows]
    # After a backslash, an escaped bar would end the cell again.
    cells = ([re.sub(r"\\?\|", _escaped_bar, row[number]) for number in shown] for row in table)
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _escaped_bar(found: re.Match[str]) -> str:
    """Return the escape for a vertical bar in a table's cell."""
    return r"\|" if found[0] == "|" else r"\ \|"
