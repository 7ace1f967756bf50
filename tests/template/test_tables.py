"""What comes out of pandas and NumPy works as Python's own value would, or is refused."""

import io
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from scenebook import MissingVariableError, TemplateError
from tests.template.scenes import compile_scene

NOTE = "<<#if x>>Note: <<x>><<#else>>none<<#end>>"
NAN = float("nan")
NOON = datetime(2026, 1, 2, 12)
SAME = [
    *((each, None) for each in (pd.NA, pd.NaT, np.datetime64("NaT"), np.timedelta64("NaT"))),
    (np.ma.masked, None),
    *((each, NAN) for each in (np.float64("nan"), np.float32("nan"))),
    *((np.int64(3), 3), (np.uint8(0), 0), (np.bool_(True), True), (np.bool_(False), False)),
    *((kind("0.1"), 0.1) for kind in (np.float16, np.float32, np.float64, np.longdouble)),
    *((np.str_("a"), "a"), (np.array(3), 3), (np.array("a"), "a")),
    (np.datetime64("2026-01-02"), date(2026, 1, 2)),
    (np.datetime64("2026-01-02T12", "ns"), NOON),
    (np.timedelta64(3600 * 10**9, "ns"), timedelta(hours=1)),
    (pd.Timestamp(NOON), NOON),
    (pd.Timestamp(NOON, tz="UTC"), NOON.replace(tzinfo=UTC)),
    (pd.Timedelta(hours=1), timedelta(hours=1)),
    *((np.array([]), []), (np.array([0]), [0]), (np.array([[1, 2]]), [[1, 2]])),
    (np.array([0.1, NAN], "float32"), [0.1, NAN]),
    (np.array(["2026-01-02T12", "NaT"], "M8[ns]"), [NOON, None]),
    (np.ma.array([1, 2], mask=[0, 1]), [1, None]),
    (np.array([(1, "a")], [("n", "i4"), ("s", "U1")]), [{"n": 1, "s": "a"}]),
    (pd.Series([1, None], dtype="Int64"), [1, None]),
    (pd.Series([0.1], dtype="float32"), [0.1]),
    (pd.Series([NOON, None]), [NOON, None]),
    (pd.Series([], dtype=object), []),
    (pd.Series(["a", "b"], dtype="category"), ["a", "b"]),
    (pd.Index(["a"]), ["a"]),
    (pd.array([True, None]), [True, None]),
]


def outcome(template, value, **fields):
    try:
        return compile_scene(template, **fields).render(x=value).user
    except (TemplateError, MissingVariableError) as error:
        return type(error)


@pytest.mark.parametrize(("value", "plain"), SAME, ids=lambda each: type(each).__name__)
def test_a_value_works_as_pythons_own(value, plain):
    for template in (
        *(NOTE, "<<x>>", "<<x|text>>", "<<x|compact>>", "<<x.year>>"),
        *("<<#if x == 3>>3<<#elif x == null>>null<<#elif x == 0.1>>0.1<<#end>>",),
        "<<#for i in x>><<#if i>><<i>><<#end>>,<<#end>>",
    ):
        assert outcome(template, value) == outcome(template, plain), template
    assert outcome("<<x>>", {"k": [value]}) == outcome("<<x>>", {"k": [plain]}) != TemplateError
    kinds = [{"type": kind} for kind in ("string", "integer", "number", "boolean", "array")]
    for declared in (*kinds, {"required": True}, {"enum": [3, True]}):
        fields = {"variables": {"x": declared}}
        assert outcome("<<x>>", value, **fields) == outcome("<<x>>", plain, **fields), declared


@pytest.mark.parametrize("empty", [NAN, pd.NA, pd.NaT, Decimal("NaN")])
def test_an_empty_cell_is_absent(empty):
    assert outcome(NOTE, empty) == "none"
    assert (
        outcome("<<#for i in x>>i<<#end>><<#image x>><<#messages x>><<x|transcript>>", empty) == ""
    )
    assert outcome("<<x>>", empty, variables={"x": {"required": True}}) is MissingVariableError


def test_a_row_reads_the_same_however_it_is_taken():
    table = pd.read_csv(io.StringIO("name,size,note\nAda,3,\nBo,4,late\n"))
    template = "<<#for r in x>><<r.name>> <<r.size>><<#if r.note>> <<r.note>><<#end>>;<<#end>>"
    for source in (table, table.convert_dtypes()):
        for rows in (
            source.to_dict("records"),
            [row for _, row in source.iterrows()],
            list(source.itertuples()),
            source.to_records(index=False),
        ):
            assert outcome(template, rows) == "Ada 3;Bo 4 late;"


def test_a_series_keeps_its_labels():
    counts = pd.Series(["a", "b", "a"]).value_counts()
    assert outcome("<<x|compact>>", counts) == '{"a":2,"b":1}'
    assert outcome("<<#for k, n in x>><<k>><<n>><<#end>>", counts) == "a2b1"
    assert outcome("<<#for n in x>><<n>><<#end>>", counts) == "21"
    assert outcome("<<x.name>>", counts) is MissingVariableError
    assert outcome("<<x.0>>", pd.Series(["a", "b"], index=[1, 0])) == "b"


@pytest.mark.parametrize(
    "template", ["<<x>>", "<<#for r in x>><<#end>>", "<<#for k, v in x>><<#end>>", "<<x.a>>"]
)
def test_a_whole_table_is_refused(template):
    assert outcome(template, pd.DataFrame({"a": [1]})) is TemplateError


@pytest.mark.parametrize("value", [pd.Period("2026-01"), np.timedelta64(1, "M"), pd.Interval(0, 1)])
def test_what_python_has_no_value_for_is_refused(value):
    assert outcome("<<x>>", value) is TemplateError


def test_an_array_that_takes_no_memory_is_held_to_the_limit():
    with pytest.raises(TemplateError, match="64 MB"):
        compile_scene("<<x>>").render(x=np.broadcast_to(0, (10**5, 10**5)))
