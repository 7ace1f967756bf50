"""A receipt belongs to the database that made it, and to both releases."""

import pickle
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import make_url

from scenebook import Registry
from scenebook.prompts.receipts import Assignment, Receipt, read_receipt
from tests.features.usage.outcomes import report_of, roll_out
from tests.released.build import ReleasedBuild
from tests.support import publish, sql

THUMBS = {"thumbs": "higher"}


def renders_of(registry, keys=range(100)):
    view = registry.snapshot()
    return [view.get("greet", rollout_key=key).render(name="") for key in keys]


def start(registry):
    publish(registry, "greet", "Hi <<name>>")
    publish(registry, "greet", "Yo <<name>>", activate=False)


@pytest.mark.parametrize(
    "form", [lambda r: r.receipt, lambda r: r, lambda r: pickle.loads(pickle.dumps(r))]
)
def test_stagings_outcomes_do_not_end_productions_rollout(
    counting, url, new_database, caplog, form
):
    roll_out(counting, guard=THUMBS)
    with Registry(new_database("sqlite"), usage=True) as staging:
        start(staging)
        roll_out(staging, guard=THUMBS)
        for rendered in renders_of(staging):
            counting.record(form(rendered), thumbs=rendered.version == 1)
    counting.record(renders_of(counting, [0])[0].receipt, thumbs=1)
    assert not counting.flush() and not counting.maintain().done
    for table in ("prompt_outcomes", "prompt_key_outcomes"):
        assert sql(url, f"SELECT sum(outcomes) FROM {table}") == [(1,)]
    counters = counting.health().counters
    assert (counters["usage_foreign_receipts"], counters["usage_pending"]) == (100, 0)
    assert caplog.text.count("come from another database") == 1


def test_a_copy_is_another_database_once_it_has_changed(sqlite_url, tmp_path):
    with Registry(sqlite_url, usage=True) as production:
        start(production)
        shutil.copy(make_url(sqlite_url).database, tmp_path / "staging.db")
        with Registry(f"sqlite:///{tmp_path}/staging.db", usage=True) as staging:
            staging.render("greet", name="")
            for each in (production, staging):
                roll_out(each)
            production.record(renders_of(staging)[0].receipt, thumbs=1)
    assert sql(sqlite_url, "SELECT * FROM prompt_outcomes") == []


def test_an_old_receipt_is_taken_by_a_process_that_has_read_nothing(counting, url):
    roll_out(counting)
    receipts = []
    for key in range(3):
        receipts.append(renders_of(counting, [key])[0].receipt)
        publish(counting, "other", f"Change {key}")
    with Registry(url, usage=True) as job:
        for receipt in receipts * 2:
            job.record(receipt, thumbs=1)
            assert job.flush()
    assert sql(url, "SELECT outcomes FROM prompt_key_outcomes") == [(2,)] * 3


RECORDING = """
    import sys
    from scenebook import Registry

    with Registry(sys.argv[1], usage=True) as prompts:
        for receipt in sys.argv[2:]:
            prompts.record(receipt, thumbs=1)
        for key in range(10, 20):
            print(prompts.get("greet", rollout_key=key).render(name="").receipt)
        assert prompts.flush()
"""


def test_each_release_records_the_others_receipts(counting, url, tmp_path):
    roll_out(counting)
    ours = [each.receipt for each in renders_of(counting, range(10))]
    ours[5:] = (str(read_receipt(r)._replace(call=2**126 - n - 1)) for n, r in enumerate(ours[5:]))
    for theirs in ReleasedBuild("0.2", tmp_path).python(RECORDING, url, *ours).split():
        counting.record(theirs, thumbs=1)
    assert counting.flush()
    (thumbs,) = report_of(counting).metrics
    assert thumbs.active.keys + thumbs.candidate.keys == 20
    assert sql(url, "SELECT sum(outcomes) FROM prompt_outcomes") == [(20,)]
    assert sql(url, "SELECT count(*) FROM prompt_key_outcomes") == [
        (21,)
    ]  # one for the extra group


numbers = st.integers(1, 2**63 - 1)
assignments = st.lists(st.builds(Assignment, numbers, numbers, st.booleans(), numbers), max_size=3)


@given(assignments, st.integers(0, 2**63 - 1), st.integers(0, 2**126 - 1))
def test_a_receipt_reads_back_as_it_was_written(assignments, origin, call):
    receipt = Receipt("语[a=b]", 3, tuple(assignments), origin, call)
    assert read_receipt(str(receipt)) == receipt
