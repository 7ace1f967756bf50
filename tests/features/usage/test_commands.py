import pytest

from scenebook import Registry
from tests.features.usage.outcomes import send
from tests.support import publish, sql


@pytest.fixture(autouse=True)
def _database(url, monkeypatch):
    monkeypatch.setenv("SCENEBOOK_URL", url)


def test_usage_shows_each_version_and_what_is_unused(counting, url, cli):
    for scene, text in {
        "page": "<<#include greet>>",
        "old": "x",
        "old[a=b]": "y",
        "idle": "z",
    }.items():
        publish(counting, scene, text)
    assert "usage=True" in cli("usage").err
    assert (cli("usage", "--unused").code, cli("usage", "--unused").out) == (1, "")
    counting.get("old", where={"a": "b"}).render()
    counting.flush()
    sql(url, "UPDATE prompt_render_counts SET day = '2020-01-01'")
    for seconds in (1, 2):
        counting.record(counting.render("page", name="Ada"), seconds=seconds)
    counting.flush()
    assert [(each["scene"], each["renders"]) for each in cli("usage", "--json").json] == [
        ("greet", 2),
        ("page", 2),
    ]
    assert cli("usage", "page").out.splitlines()[1].endswith("seconds 1.5")
    assert cli("usage", "--unused", "--json").json == [
        {"scene": "idle", "last_used": None},
        {"scene": "old", "last_used": None},
        {"scene": "old[a=b]", "last_used": "2020-01-01"},
    ]
    assert cli("usage", "--unused", "--since", "2020-01-01").out.split()[3:] == ["idle", "never"]
    assert cli("usage", "--since", "24h").code == 2
    assert "'greet'" in cli("usage", "gret").err


def test_a_mean_of_any_size_is_shown(counting, cli):
    counting.record(counting.render("greet", name="Ada"), a=1e-12, b=0.0000425, c=1234.4, d=-1e30)
    counting.flush()
    assert cli("usage").out.endswith("a 1e-12, b 0.0000425, c 1,234, d -1e+30\n")


def test_a_rollout_is_guarded_reported_and_ended(counting, url, cli):
    assert "no rollout" in cli("rollout", "greet", "--report").err
    assert cli("rollout", "greet", "--guard", "thumbs=higher").code == 1
    assert cli("rollout", "greet@2", "50", "--guard", "thumbs=up").code == 2
    assert cli("rollout", "greet@2", "50", "--guard", "thumb=higher").code == 0
    send(counting, range(200))
    assert "no outcome for thumb." in cli("rollout", "greet", "--report").out
    assert cli("maintain").err == "Nothing was due.\n"
    assert cli("rollout", "greet", "--guard", "thumbs=higher", "--guard", "cost=lower").code == 0
    report = cli("rollout", "greet", "--report", "--json").json
    assert (report["verdict"], report["percent"], report["confidence"]) == ("worse", 50, 0.975)
    assert "v2 is worse on thumbs" in cli("rollout", "greet", "--report").out
    assert "Would end the rollout of greet@2" in cli("maintain", "--dry-run").err
    assert "Ended the rollout of greet@2" in cli("maintain").err
    with Registry(url) as prompts:
        assert prompts.snapshot().scenes()[0].rollout_version is None
