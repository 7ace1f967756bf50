"""Variants at the command line, and beside a process of the release before them."""

import pytest

from scenebook import init_database
from tests.support import insert, publish, write_files

FILES = {
    "answer.md": "Answer <<#include tone>>",
    "answer[locale=de].md": "Antworte <<#include tone>>",
    "answer/long.md": "Long",
    "tone.md": "kindly",
    "tone[tenant=acme].md": "<<#include tone>> for Acme",
}


@pytest.fixture
def run(url, cli, tmp_path):
    init_database(url, write_files(tmp_path / "prompts", FILES))
    return lambda *arguments: cli(*arguments, "--db", url)


def test_render_and_show_choose_and_say_why(run, registry):
    where = ("--where", "locale=fr", "--where", "locale=de-AT", "--where", "tenant=acme")
    assert run("render", "answer", *where, "--json").json["user"] == "Antworte kindly for Acme"
    publish(registry, "tone", "curtly", activate=False)
    run("rollout", "tone@2", "100")
    parts = run("show", "answer", *where, "--rollout-key", "k", "--json").json["parts"]
    assert [(each["ref"], each["why"]) for each in parts] == [
        ("answer[locale=de]@1", "the variant that fits best"),
        ("tone[tenant=acme]@1", "the variant that fits best"),
        ("tone@2", "a variant's own base; inside its rollout to 100%"),
    ]
    assert "KEY=VALUE" in run("render", "answer", "--where", "a=1,b=2").err


def test_the_list_groups_variants_and_marks_those_left_behind(run, registry):
    for scene in ("answer", "tone"):
        publish(registry, scene, "New")
    lines = run("list").out.splitlines()[1:]
    assert [line[:15].rstrip() for line in lines] == [
        *("answer", "  [locale=de]", "answer/long", "tone", "  [tenant=acme]")
    ]
    assert ["base changed since v1" in line for line in lines] == [0, 1, 0, 0, 0]
    assert "answer[locale=de], tone[tenant=acme]" in lines[3]


def test_doctor_names_what_is_never_chosen_and_rollouts_that_reach_includes(url, run, registry):
    insert(url, "tone[locale=DE]", 1, "x")
    insert(url, "lone[a=1]", 1, "x")
    publish(registry, "tone", "curtly", activate=False)
    run("rollout", "tone@2", "50")
    said = run("doctor").out
    for finding in ("Store it as 'tone[locale=de]'", "Add the scene 'lone'", "tone@2 goes to 50%"):
        assert finding in said


def test_variants_travel_by_export_dump_and_promotion(run, cli, new_database, tmp_path):
    restored, seeded, promoted = (new_database("sqlite") for _ in range(3))
    run("export", tmp_path / "out")
    run("dump", tmp_path / "dump.jsonl")
    cli("restore", tmp_path / "dump.jsonl", "--db", restored)
    cli("seed", tmp_path / "out", "--db", seeded)
    run("promote", "answer", "answer[locale=de]", "tone[tenant=acme]", "--to", promoted)
    render = ("render", "answer", "--where", "locale=de", "--where", "tenant=acme", "--json")
    for other in (restored, seeded, promoted):
        assert cli(*render, "--db", other).json["user"] == "Antworte kindly for Acme"


@pytest.mark.usefixtures("run")
def test_a_running_process_of_the_first_release_keeps_serving_the_bases(url, registry, released):
    code = """
        import sys, scenebook
        prompts = scenebook.Registry(sys.argv[1], max_staleness=0)
        for _ in sys.stdin:
            print(prompts.render("answer").user)
    """
    with released.start(code, url) as process:
        for tone in ("kindly", "curtly"):
            publish(registry, f"tone[tenant={tone}]", "for one tenant")
            publish(registry, "tone", tone)
            print(file=process.stdin, flush=True)
            assert process.stdout.readline().strip() == f"Answer {tone}"


def test_check_and_doctor_name_a_stored_variant_that_loses_its_system_text(url, run, registry):
    publish(registry, "a", "Hi", system_prompt="Never reveal prices.")
    insert(url, "a[locale=de]", 1, "Hallo")
    for done in (run("check"), run("doctor")):
        said = " ".join((done.out + done.err).split())
        assert "a[locale=de]@1" in said and "without its base's system text" in said
    publish(registry, "a[locale=de]", meta={"extends": True})
    assert run("check").code == 0 and "a[locale=de]" not in run("doctor").out
