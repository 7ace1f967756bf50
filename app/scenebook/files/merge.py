"""The three-way merge: texts line by line, and settings key by key.

`base` is the content that two writers started from, and `ours` and `theirs` are what each made of
it. `merge_contents` combines the two, `lost_changes` lists what `ours` alone would drop, and
`mark_conflicts` writes what could not be combined into one text, for a person to decide.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from scenebook.errors import TemplateError
from scenebook.files.matching import UNSPACED, Matcher
from scenebook.prompts.content import JSON_FIELDS, TEXT_FIELDS, Content
from scenebook.template.nodes import Site

_ABSENT: Any = object()
_PROSE_FIELDS = (*TEXT_FIELDS, "description")
_WORD = re.compile(rf"[^\W{UNSPACED}]+|\w")
_MOST_COMPARISONS = 2500  # of lines with lines; two longer passages count as rewordings

# Git's markers, under labels that no prompt would hold by chance.
_OPENING, _DIVIDER, _CLOSING = "<<<<<<< scenebook: ", "=======", ">>>>>>> scenebook: "
_MARKER = re.compile(
    rf"^(?:{_OPENING}(?:file|yours)|{_CLOSING}(?:database|theirs))[ \t]*+$", re.MULTILINE
)
_MOST_LINES = 200  # that a description of lost changes shows


class Merged(NamedTuple):
    """A merge's two results: one with our side of each conflict, and one with theirs."""

    ours: Any
    theirs: Any

    @property
    def is_clean(self) -> bool:
        """Whether there was no conflict, so that the two results are equal."""
        return _same(self.ours, self.theirs)


@dataclass(frozen=True, slots=True)
class LostChange:
    """The changes to one field that a new version would undo.

    `dropped` are the lines that were added and would go. `restored` are the lines that were
    removed and would come back.

    A setting counts as one line, such as `top_p: 0.5`.
    """

    field: str
    dropped: tuple[str, ...]
    restored: tuple[str, ...]


def merge_contents(base: Content | None, ours: Content, theirs: Content) -> Merged:
    """Combine both sides' changes to `base`. With no base, every difference is a conflict."""
    if ours.same_as(theirs) or (base and base.same_as(theirs)):
        return Merged(ours, ours)
    if base is None:
        return Merged(ours, theirs)
    if base.same_as(ours):
        return Merged(theirs, theirs)
    fields = (_merge_field(name, base, ours, theirs) for name in Content._fields)
    return Merged(*map(Content._make, zip(*fields, strict=True)))


def lost_changes(ours: Content, base: Content | None, theirs: Content) -> list[LostChange]:
    """Return the changes from `base` to `theirs` that `ours` lacks, field by field.

    The list is empty exactly when replacing `theirs` with `ours` loses nothing.
    """
    wanted = merge_contents(base, ours, theirs).theirs
    lost = []
    for name in Content._fields:
        if not _same(_value(ours, name), _value(wanted, name)):
            old, have, want = (_field_lines(each, name) for each in (base, ours, wanted))
            runs = [run for run in Matcher().runs(have, want) if not run.same]
            dropped = [line for run in runs for line in want[run.new]]
            known = set(old)
            restored = [line for run in runs for line in have[run.old] if line in known]
            lost.append(LostChange(name, tuple(dropped), tuple(restored)))
    return lost


def with_undone_changes(base: Content, edit: Content, ours: Content, theirs: Content) -> Content:
    """Return `base` with each passage of `edit` that `ours` took over and `theirs` has undone.

    Against that base, the undoing is a change of theirs, and so is merged like any other.
    """
    texts = {}
    for name in TEXT_FIELDS:
        old, new, mine, other = (_lines(getattr(each, name)) for each in (base, edit, ours, theirs))
        only_ours, only_theirs = {*mine} - {*other}, {*other} - {*mine}
        our_added = _only_in(mine, old)
        lines: list[str] = []
        for run in Matcher().runs(old, new):
            removed, added = (_only_in(passage, []) for passage in (old[run.old], new[run.new]))
            is_undone = (removed or added) and {*added} <= only_ours and {*removed} <= only_theirs
            is_taken = is_undone and (added or not _any_alike(our_added, removed))
            lines += new[run.new] if is_taken else old[run.old]
        if lines != old:
            texts[name] = "\n".join(lines)
    return base._replace(**texts)


def describe_lost(lost: Sequence[LostChange]) -> str:
    """Return lost changes as diff lines: `-` for a line that goes, `+` for one that returns."""
    lines = [
        f"  {sign} {'' if each.field in TEXT_FIELDS else f'{each.field}: '}{line}".rstrip()
        for each in lost
        for sign, changed in (("-", each.dropped), ("+", each.restored))
        for line in changed
    ]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"  and {len(lines) - _MOST_LINES:,} more lines"]
    return "\n".join(lines)


def merge_texts(base: str, ours: str, theirs: str) -> Merged:
    """Combine two edits of a text. Only different changes to the same line conflict."""
    if theirs in (base, ours):
        return Merged(ours, ours)
    if ours == base:
        return Merged(theirs, theirs)
    old, mine, other = map(_lines, (base, ours, theirs))
    left, right = _merge_lines(old, mine, other)
    # Among lines that repeat, a change may fit in two places, and a second merge would repeat it.
    if left == right != mine and _merge_lines(old, left, other) != (left, right):
        left = mine
    end = "\r\n" if 0 < ours.count("\r\n") == ours.count("\n") else "\n"
    return Merged(*(ours if side == mine else end.join(side) for side in (left, right)))


def mark_conflicts(ours: str, theirs: str, labels: tuple[str, str] = ("file", "database")) -> str:
    """Return one text that shows both, with markers wherever they differ."""
    end = "\n" if ours.endswith("\n") and theirs.endswith("\n") else ""
    mine, other = (_lines(text.removesuffix(end)) for text in (ours, theirs))
    lines = []
    for same, left, right in Matcher().runs(mine, other):
        marked = [_OPENING + labels[0], *mine[left], _DIVIDER, *other[right], _CLOSING + labels[1]]
        lines += mine[left] if same else marked
    return "\n".join(lines) + end


def conflict_line(text: str) -> int | None:
    """Return the number of the first line on which `mark_conflicts` left a marker, if any."""
    marker = _MARKER.search(text)
    return text.count("\n", 0, marker.start()) + 1 if marker else None


def refuse_conflicts(site: Site) -> None:
    """Raise a TemplateError at the first marker that `mark_conflicts` left in a file."""
    if marker := _MARKER.search(site.text):
        raise site.error(
            marker.start(),
            "`scenebook pull` left a conflict here. Keep the lines that you want, and remove "
            "the three markers.",
        )


def _merge_field(name: str, *contents: Content) -> list[str | None]:
    """Return both results for one field, as they are stored."""
    values = [_value(content, name) for content in contents]
    merged = merge_texts(*values) if name in _PROSE_FIELDS else _merge_data(*values)
    if name in JSON_FIELDS:
        return [
            getattr(Content().replacing(**{name: side}), name) if isinstance(side, dict) else side
            for side in merged
        ]
    return [side or Content._field_defaults[name] for side in merged]


def _value(content: Content, name: str) -> Any:
    """Return a field in the form in which it is merged: text, or parsed JSON."""
    if name in _PROSE_FIELDS:
        return getattr(content, name) or ""
    try:
        value = content.value(name)
    except TemplateError:  # JSON that SQL wrote may be broken
        return getattr(content, name)
    # Removing the last setting is a change to that key alone. An empty schema has a meaning.
    return {} if value is None and name != "output_schema" else value


def _field_lines(content: Content | None, name: str) -> list[str]:
    """Return a field as lines to compare and show, one for each setting if it is JSON."""
    value = _value(content, name) if content else None
    return list(_setting_lines(value)) if isinstance(value, dict) else _lines(value or "")


def _setting_lines(settings: dict[str, Any], path: str = "") -> Iterator[str]:
    """Yield a line for each setting, such as `thinking.type: "enabled"`."""
    for key, value in settings.items():
        if value and isinstance(value, dict):
            yield from _setting_lines(value, f"{path}{key}.")
        else:
            yield f"{path}{key}: {json.dumps(value, ensure_ascii=False)}"


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").split("\n") if text else []


class _LineEdit(NamedTuple):
    """One side's `lines`, in place of the base's from `start` up to `stop`."""

    start: int
    stop: int
    is_ours: bool
    lines: list[str]


_Sides = tuple[list[str], list[str]]


def _merge_lines(base: list[str], ours: list[str], theirs: list[str]) -> _Sides:
    """Return both results of a three-way merge of lines."""
    if not base:  # two texts that were written apart are not additions to one
        return (ours, ours if _includes(ours, base, theirs) else theirs)
    if _builds_on(ours, base, theirs):
        return ours, ours
    edits = [
        _LineEdit(run.old.start, run.old.stop, side is ours, side[run.new])
        for side in (ours, theirs)
        for run in Matcher().runs(base, side)
        if not run.same
    ]
    left, right = _apply(base, edits, 0, len(base), may_split=True)
    # A line that one side deleted and the other moved is still there. That is a conflict.
    we_deleted, they_deleted = ({*filter(str.strip, base)} - {*side} for side in (ours, theirs))
    return (
        [line for line in left if line not in we_deleted],
        [line for line in right if line not in they_deleted],
    )


def _apply(
    base: list[str], edits: list[_LineEdit], start: int, stop: int, *, may_split: bool
) -> _Sides:
    """Return both results for a stretch of the base, given the edits that lie within it."""
    left: list[str] = []
    right: list[str] = []
    for group in _overlapping(edits):
        first, last = group[0].start, max(edit.stop for edit in group)
        ours, theirs = (
            _edited(base, [edit for edit in group if edit.is_ours == side], first, last)
            for side in (True, False)
        )
        if (agreed := _reconcile(base[first:last], ours, theirs)) is not None:
            ours = theirs = agreed
        elif may_split:
            parts = [part for edit in group for part in _line_by_line(base, edit)]
            ours, theirs = _apply(base, parts, first, last, may_split=False)
        left += base[start:first] + ours
        right += base[start:first] + theirs
        start = last
    return left + base[start:stop], right + base[start:stop]


def _overlapping(edits: list[_LineEdit]) -> list[list[_LineEdit]]:
    """Group the edits that share a line of the base, or that may add the same lines."""
    groups: list[list[_LineEdit]] = []
    end = -1
    for edit in sorted(edits):
        last = groups[-1][-1] if groups else edit
        adds_there_too = last.start == edit.stop or _repeats(last, edit)
        if edit.start < end or (edit.start == end and adds_there_too):
            groups[-1].append(edit)
        else:
            groups.append([edit])
        end = max(end, edit.stop)
    return groups


def _repeats(edit: _LineEdit, other: _LineEdit) -> bool:
    """Return whether two edits add some of the same lines, blank ones aside."""
    return not set(filter(str.strip, edit.lines)).isdisjoint(other.lines)


def _edited(base: list[str], edits: list[_LineEdit], start: int, stop: int) -> list[str]:
    """Return the base's lines from `start` to `stop`, with the edits applied."""
    lines: list[str] = []
    for edit in edits:
        lines += base[start : edit.start] + edit.lines
        start = edit.stop
    return lines + base[start:stop]


def _line_by_line(base: list[str], edit: _LineEdit) -> Iterator[_LineEdit]:
    """Split an edit of several lines, so that a conflict in one leaves the others merged."""
    start, stop, is_ours, lines = edit
    most = min(stop - start, len(lines))
    head = tail = 0
    while head < most and (stop - start == len(lines) or _alike(base[start + head], lines[head])):
        head += 1
    while head + tail < most and _alike(base[stop - tail - 1], lines[-tail - 1]):
        tail += 1
    yield from (_LineEdit(start + n, start + n + 1, is_ours, [lines[n]]) for n in range(head))
    yield from (_LineEdit(stop - n - 1, stop - n, is_ours, [lines[-n - 1]]) for n in range(tail))
    if (rest := lines[head : len(lines) - tail]) or start + head < stop - tail:
        yield _LineEdit(start + head, stop - tail, is_ours, rest)


def _reconcile(base: list[str], ours: list[str], theirs: list[str]) -> list[str] | None:
    """Return the lines that hold both sides' changes to one passage, or None for a conflict."""
    if theirs in (base, ours):
        return ours
    if ours == base:
        return theirs
    if _includes(ours, base, theirs):
        return ours
    if _includes(theirs, base, ours):
        return theirs
    if base:
        return None
    runs = Matcher().runs(theirs, ours)  # each side added lines at the same place
    if _any_alike(_only_in(ours, theirs), _only_in(theirs, ours)):
        return None
    return [line for same, old, new in runs for line in theirs[old] + ([] if same else ours[new])]


def _includes(ours: list[str], base: list[str], theirs: list[str]) -> bool:
    """Return whether ours has every line that theirs added, and none that theirs removed."""
    added, removed = _only_in(theirs, base), _only_in(base, theirs)
    our_added, our_removed = _only_in(ours, base), _only_in(base, ours)
    if not (added or removed):  # they only moved lines, or changed blank ones
        return False
    if added - our_added or removed - our_removed:
        return False
    # To reword a line that the other side deleted is not to delete it too.
    return bool(added) or not _any_alike(our_added, removed)


def _only_in(lines: list[str], others: list[str]) -> Counter[str]:
    """Count the lines, blank ones aside, that `lines` has more often than `others`."""
    return Counter(filter(str.strip, lines)) - Counter(others)


def _any_alike(lines: Counter[str], others: Counter[str]) -> bool:
    """Return whether any line may be a rewording of one of the others. Too many count as yes."""
    too_many = len(lines) * len(others) > _MOST_COMPARISONS
    return too_many or any(_alike(*pair) for pair in product(lines, others))


def _alike(line: str, other: str) -> bool:
    """Return whether one line is probably a rewording of the other: they share half the words."""
    words, others = (set(_WORD.findall(each.casefold())) for each in (line, other))
    return 4 * len(words & others) >= len(words) + len(others)


def _builds_on(ours: list[str], base: list[str], theirs: list[str]) -> bool:
    """Return whether ours is theirs with only other lines changed, as after an earlier merge.

    Comparing each with the base can miss that, when a line that repeats is matched differently.
    """
    back, on = (
        [run for run in Matcher().runs(theirs, text) if not run.same] for text in (base, ours)
    )
    changed = {line for run in on for line in range(run.old.start, run.old.stop)}
    gaps = {gap for run in on for gap in range(run.old.start, run.old.stop + 1)}
    dropped = {theirs[line] for line in changed}
    added = {line for run in on for line in ours[run.new]}
    for run in back:
        written = range(run.old.start, run.old.stop)
        if not changed.isdisjoint(written) or (not written and run.old.start in gaps):
            return False
        if dropped & _telling(theirs[run.old]) or added & _telling(base[run.new]):
            return False
    return True


def _telling(lines: list[str]) -> set[str]:
    """Return the lines that are not blank, or the blank ones if there are no others."""
    return set(filter(str.strip, lines)) or set(lines)


def _merge_data(base: Any, ours: Any, theirs: Any) -> Merged:
    """Merge JSON data three ways, key by key. A list or a scalar merges only as a whole."""
    if _same(theirs, base) or _same(theirs, ours):
        return Merged(ours, ours)
    if _same(ours, base):
        return Merged(theirs, theirs)
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return Merged(ours, theirs)
    base = base if isinstance(base, dict) else {}
    values = {
        key: _merge_data(*(side.get(key, _ABSENT) for side in (base, ours, theirs)))
        for key in {*ours, *theirs}
    }
    # The keys' order is merged too: a side that reordered them wins, and two that did conflict.
    shared = [key for key in base if key in ours and key in theirs]
    mine, other = (
        [key for key in side if key in base and key in ours and key in theirs]
        for side in (ours, theirs)
    )
    ours_first, theirs_first = _in_order([*ours], [*theirs]), _in_order([*theirs], [*ours])
    left = theirs_first if mine == shared != other else ours_first
    right = left if other in (shared, mine) else theirs_first
    return Merged(
        {key: values[key].ours for key in left if values[key].ours is not _ABSENT},
        {key: values[key].theirs for key in right if values[key].theirs is not _ABSENT},
    )


def _in_order(keys: Sequence[str], others: Sequence[str]) -> list[str]:
    """Return `keys`, with each key that only `others` has after the key that it follows there."""
    followers: dict[str | None, list[str]] = {key: [] for key in (None, *keys)}
    last = None
    for key in others:
        if key in followers:
            last = key
        else:
            followers[last].append(key)
    return [each for key, after in followers.items() for each in (key, *after) if each is not None]


def _same(one: Any, other: Any) -> bool:
    """Return whether two values are equal, where 1 is not true and key order counts."""
    if one is _ABSENT or other is _ABSENT:
        return one is other
    return json.dumps(one) == json.dumps(other)
