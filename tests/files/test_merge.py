import random
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenebook.files.merge import (
    LostChange,
    describe_lost,
    lost_changes,
    merge_contents,
    merge_texts,
)
from scenebook.prompts.content import Content
from tests.support import unavailable, write_files


def lines(letters):
    return "\n".join(letters).replace("_", "")


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "expected"),
    [
        ("abc", "Xbc", "abY", "XbY"),
        ("abc", "Xbc", "XbY", "XbY"),
        ("abcd", "bcd", "abcXd", "bcXd"),
        ("abc", "XYc", "aYc", "XYc"),  # their change was merged before, and ours lies beside it
        ("a", "aXY", "aY", "aXY"),
        ("abc", "aXc", "aYc", ("aXc", "aYc")),
        ("abc", "Xbc", "aYc", "XYc"),
        ("abc", "Xbc", "ac", "Xc"),
        ("abc", "aXbc", "aYc", "aXYc"),
        ("ab", "abX", "abY", "abYX"),
        ("abc", "XYc", "aZW", ("XYW", "XZW")),
        ("abc", "aBc", "ac", ("aBc", "ac")),  # a line that one side reworded and the other deleted
        ("a", "aX", "ax", ("aX", "ax")),  # two wordings of one new line
        ("abc", "bca", "bc", ("bca", "bc")),  # moved on one side, and deleted on the other
        ("", "X", "Y", ("X", "Y")),
        ("abcde", "XbcdZ", "YbWde", ("XbWdZ", "YbWdZ")),
        ("a_b_c_d", "X_b_c_Y", "a_b_d", "X_b_Y"),
        ("aabc", "aabX", "abc", "abX"),
    ],
)
def test_texts(base, ours, theirs, expected):
    sides = expected if isinstance(expected, tuple) else (expected, expected)
    assert merge_texts(*map(lines, (base, ours, theirs))) == tuple(map(lines, sides))


def edited(chance, base, side):
    result = []
    for number, line in enumerate(base):
        new = f"{side}{number}"
        result += chance.choices([[line], [], [new], [line, new]], [12, 1, 2, 1])[0]
    return result


def test_whatever_git_merges_gives_the_same_text(tmp_path):
    if not shutil.which("git"):
        unavailable("git is not installed")
    chance, base, outcomes = random.Random(1), [f"line {number}" for number in range(12)], set()
    for _ in range(60):
        texts = {
            "ours": edited(chance, base, "o"),
            "base": base,
            "theirs": edited(chance, base, "t"),
        }
        texts = {name: "\n".join([*text, ""]) for name, text in texts.items()}
        command = ["git", "merge-file", "-p", *texts]
        git = subprocess.run(command, cwd=write_files(tmp_path, texts), capture_output=True)
        merged = merge_texts(texts["base"], texts["ours"], texts["theirs"])
        outcomes.add(merged.is_clean)
        assert git.returncode or merged == (git.stdout.decode(),) * 2
    assert outcomes == {True, False}


@given(st.randoms(use_true_random=True))
def test_a_clean_merge_has_both_sides_changes_and_merging_again_changes_nothing(chance):
    base = [chance.choice([f"line {number}", f"line {number}", ""]) for number in range(10)]
    ours, theirs = edited(chance, base, "o"), edited(chance, base, "t")
    merged = merge_texts(*("\n".join(each) for each in (base, ours, theirs)))
    if merged.is_clean:
        kept = {*ours} & {*theirs} | ({*ours, *theirs} - {*base})
        assert {*merged.ours.split("\n")} - {""} == kept - {""}
        assert merge_texts("\n".join(base), merged.ours, "\n".join(theirs)) == merged


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "expected"),
    [
        ({"a": 1, "b": 1}, {"a": 2, "b": 1}, {"a": 1, "b": 2}, {"a": 2, "b": 2}),
        (None, {"a": 1}, {"b": 1}, {"b": 1, "a": 1}),
        ({"a": 1, "b": 1}, {"b": 1}, {"a": 1, "c": 1, "b": 1}, {"c": 1, "b": 1}),
        ({"a": 1, "b": 1}, {"a": 2, "b": 1}, {"b": 1, "a": 1}, {"b": 1, "a": 2}),
        ({"a": {"x": 1}}, {"a": {"x": 1, "y": 1}}, {"a": {"x": 2}}, {"a": {"x": 2, "y": 1}}),
        ({"a": 1, "b": 1}, {"a": 1, "b": 2}, {"a": True, "b": 1}, {"a": True, "b": 2}),
        ({"a": 1}, {"a": 2}, {"a": 3}, None),
        ({"a": 1, "b": 1}, {"b": 1}, {"a": 2, "b": 1}, None),
        ({"a": [1]}, {"a": [1, 2]}, {"a": [1, 3]}, None),
    ],
)
def test_data_merges_by_key_and_order_counts(base, ours, theirs, expected):
    base, ours, theirs = (Content().replacing(meta=each) for each in (base, ours, theirs))
    merged = merge_contents(base, ours, theirs)
    assert merged.is_clean == (expected is not None)
    assert lost_changes(ours, base, theirs)
    if expected:
        assert merged.ours == Content().replacing(meta=expected)
        assert not lost_changes(merged.ours, base, theirs)


def test_line_ends_are_not_changes_to_every_line():
    assert merge_texts("a\nb", "a\r\nb\r\nc", "X\nb") == ("X\r\nb\r\nc",) * 2


@given(st.randoms(use_true_random=True))
def test_changes_to_different_lines_never_conflict(chance):
    base, sides, expected = [f"line{number}" for number in range(8)], ([], []), []
    for line in base:
        mine = chance.randrange(2)
        made = chance.choice([[line], [], [f"new{line}"], [f"{line} too"]])
        sides[mine].extend(made)
        sides[1 - mine].append(line)
        expected += made
    merged = merge_texts(*("\n".join(each) for each in (base, *sides)))
    assert merged == ("\n".join(expected),) * 2


@given(st.randoms(use_true_random=True))
def test_every_added_line_that_a_text_lacks_is_reported(chance):
    base = [chance.choice([f"line {number}", f"line {number}", ""]) for number in range(10)]
    ours, theirs = edited(chance, base, "o"), edited(chance, base, "t")
    lost = lost_changes(*(Content("\n".join(each)) for each in (ours, base, theirs)))
    assert {*theirs} - {*base} <= {line for each in lost for line in each.dropped}


def test_lost_changes_give_the_lines_and_the_settings():
    base = Content("a\nb\nc").replacing(model={"model": "m", "top_p": 1})
    active = Content("a\nc\nd").replacing(model={"model": "m", "top_p": 0.5})
    new = Content("X\nb\nc").replacing(model={"model": "n", "top_p": 1})
    lost = lost_changes(new, base, active)
    assert lost == [
        LostChange("system_prompt", ("d",), ("b",)),
        LostChange("model", ("top_p: 0.5",), ("top_p: 1",)),
    ]
    assert describe_lost(lost) == "  - d\n  + b\n  - model: top_p: 0.5\n  + model: top_p: 1"


def test_broken_json_is_a_change_like_any_other():
    assert lost_changes(Content("b"), Content("a"), Content("a", model="{")) == [
        LostChange("model", ("{",), ())
    ]
