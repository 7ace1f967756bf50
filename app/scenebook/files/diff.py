"""Shows how two contents differ, as a diff of their scene files."""

from collections.abc import Iterator

from scenebook.errors import TemplateError
from scenebook.files.matching import DiffRun, Matcher
from scenebook.files.scene_file import format_scene_file
from scenebook.prompts.content import Content

_CONTEXT = 3


def as_text(content: Content) -> str:
    """Return content as its scene file, or as `field: text` lines if its stored JSON is broken."""
    try:
        return format_scene_file(content)
    except TemplateError:
        return "".join(f"{name}: {text}\n" for name, text in content._asdict().items() if text)


def diff_contents(before_name: str, before: Content | None, after_name: str, after: Content) -> str:
    """Return the unified diff of two contents' scene files. `before` is None for a new scene."""
    return diff_texts(before_name, as_text(before) if before else "", after_name, as_text(after))


def diff_texts(before_name: str, before: str, after_name: str, after: str) -> str:
    """Return the unified diff of two texts, or "" if they are equal."""
    old, new = (text.removesuffix("\n").split("\n") if text else [] for text in (before, after))
    lines = []
    for hunk in _hunks(Matcher().runs(old, new)):
        first, last = hunk[0], hunk[-1]
        lines.append(f"@@ -{_span(first.old, last.old)} +{_span(first.new, last.new)} @@")
        for same, left, right in hunk:
            lines += (f"{' ' if same else '-'}{line}" for line in old[left])
            if not same:
                lines += (f"+{line}" for line in new[right])
    return "\n".join([f"--- {before_name}", f"+++ {after_name}", *lines, ""]) if lines else ""


def _hunks(runs: list[DiffRun]) -> Iterator[list[DiffRun]]:
    """Yield each group of nearby changes, with up to three unchanged lines around it."""
    hunk: list[DiffRun] = []
    for index, run in enumerate(runs):
        size, is_last = run.old.stop - run.old.start, index == len(runs) - 1
        if not run.same or (hunk and not is_last and size <= 2 * _CONTEXT):
            hunk.append(run)
            continue
        kept = min(size, _CONTEXT)
        if hunk:
            yield [
                *hunk,
                DiffRun(True, *(slice(side.start, side.start + kept) for side in run[1:])),
            ]
        if is_last:
            return
        hunk = [DiffRun(True, *(slice(side.stop - kept, side.stop) for side in run[1:]))]
    if hunk:
        yield hunk


def _span(first: slice, last: slice) -> str:
    """Return the `start,length` of a hunk's header, for the lines from `first` to `last`."""
    size = last.stop - first.start
    if size == 0:  # an empty span is named by the line before it
        return f"{first.start},0"
    return str(first.start + 1) if size == 1 else f"{first.start + 1},{size}"
