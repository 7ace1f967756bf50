"""What the commands say of a scene's model and of its cost."""

import pytest

from scenebook import Registry, init_database
from tests.support import write_files

LONG = "Orders can be returned within thirty days.\n" * 100


@pytest.fixture
def prompts(url, tmp_path):
    files = {
        "fast.md": "---\nmodel: {name: openai/gpt-4o-mini}\n---\n",
        "rules.md": "Be kind.",
        "cheap.md": "---\nmodel: {use: fast}\n---\n<<#include rules>>",
        "dear.md": "---\nmodel: {model: gpt-6-luna}\n---\n<<#include rules>>",
        "dear[env=test].md": "Hi",
    }
    init_database(url, write_files(tmp_path / "prompts", files))
    with Registry(url, usage=True) as registry:
        yield registry


def test_usage_gives_totals_and_the_cached_share_costliest_first(prompts, url, cli):
    for scene, cost, cached in [("cheap", 0.25, 0), ("dear", 1, 1000), ("dear", 2, 500)]:
        tokens = {"input_tokens": 1000, "cached_tokens": cached, "output_tokens": 10}
        prompts.record(prompts.render(scene), cost=cost, **tokens)
    prompts.flush()
    lines = [
        " ".join(line.split())
        for line in cli("usage", "--sort", "cost", "--db", url).out.splitlines()
    ]
    assert "COST TOKENS IN CACHED TOKENS OUT" in lines[0]
    assert lines[1].startswith("dear 1 2 0") and "$3.00 2,000 75% 20" in lines[1]
    assert lines[2].startswith("cheap 1 1 0") and "$0.25 1,000 0% 10" in lines[2]
    assert lines[-1] == "Total $3.25 3,000 50% 30"
    shares = {
        each["scene"]: each["cached_share"] for each in cli("usage", "--json", "--db", url).json
    }
    assert shares == {"cheap": 0, "dear": 0.75, "fast": None, "rules": None}


def test_a_listing_gives_the_model_that_each_scene_is_served_with(prompts, url, cli):
    listed = {each["scene"]: each["model"] for each in cli("list", "--json", "--db", url).json}
    assert listed == {
        **dict.fromkeys(("cheap", "fast"), "openai/gpt-4o-mini"),
        **dict.fromkeys(("dear", "dear[env=test]"), "gpt-6-luna"),
        "rules": None,
    }
    assert listed == {name: prompts.render(name).to_openai_chat().get("model") for name in listed}
    assert cli("list", "--db", url).out.splitlines()[1].split() == ["cheap", "v1", listed["fast"]]


def test_doctor_names_the_scenes_on_a_model_that_retires(prompts, url, cli):
    done = cli("doctor", "--json", "--db", url)
    [finding] = (each for each in done.json if each["check"] == "models")
    assert (done.code, finding["status"]) == (0, "warning")
    assert "on 2027-01-14. Name another model for 'cheap@1', 'fast@1'." in finding["detail"]


def test_check_points_out_an_early_variable_and_still_passes(tmp_path, cli):
    files = {
        "handbook.md": LONG,
        "early.md": "Hello.\nIt is <<date>>.\n<<#include handbook>>",
        "includer.md": "<<#include early>>",
        "late.md": "<<#include handbook>>\n<<date>>",
        "meant.md": "---\ncheck_ignore: [early-variable]\n---\n<<date>><<#include handbook>>",
    }
    folder = write_files(tmp_path / "prompts", files)
    done = cli("check", folder, "--json")
    assert done.code == 0
    assert [(each["scene"], each["line"]) for each in done.json["advice"]] == [("early", 2)]
    assert "<<date>> stands before about 1,076 tokens" in cli("check", folder).out
