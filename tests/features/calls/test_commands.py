"""`scenebook calls`, and reproducing a call by hand."""

import json

from tests.features.calls.asking import ask
from tests.support import publish, write_files


def test_calls_are_listed_shown_and_forgotten(keeping, url, cli):
    ask(keeping, "Fine", key="bob")
    rendered = ask(keeping, "A refund, \x1b[2J please", key="ann", tenant="acme")
    keeping.record(rendered, thumbs=False)
    keeping.record_reply(rendered, "No.")
    identifier = keeping.call(rendered).id
    for options in (
        ["answer", "--metric", "thumbs=false"],
        ["--search", "REFUND", "--since", "1d"],
        ["list", "--key", "ann"],
        ["--search", rendered.receipt],
    ):
        assert [each["id"] for each in cli("calls", *options, "--db", url, "--json").json] == [
            identifier
        ]
    listed = cli("--db", url, "calls").out
    assert len(listed.splitlines()) == 3 and "thumbs=0" in listed and "\x1b" not in listed

    shown = cli("calls", "show", rendered.receipt, "--db", url)
    assert "Be brief. Ann asks" in shown.out and shown.out.endswith("--- reply ---\nNo.\n")
    assert "answer@1 + tone[tenant=acme]@1" in shown.err and "exact" not in shown.err
    as_json = cli("calls", "show", identifier[:12], "--json", "--db", url).json
    assert (as_json["messages"], as_json["exact"]) == (rendered.messages, True)

    cli("cases", "add", "answer", "--call", rendered.receipt, "--db", url)
    forget = ("calls", "forget", "--key", "ann", "--db", url)
    assert "Would erase 1 call and 1 case." in cli(*forget, "--dry-run").err
    assert "Erased 1 call and 1 case." in cli(*forget).err
    other = listed.splitlines()[2].split()[0]
    assert cli("calls", "forget", other, "--json", "--db", url).json == {"calls": 1, "cases": 0}
    gone = cli("calls", "show", identifier, "--db", url)
    assert (gone.code, "was forgotten" in gone.err) == (1, True)


def test_bad_options_name_the_way_out(sqlite_url, cli):
    for options, said in (
        (["--since", "yesterday"], "write 30m"),
        (["--metric", "thumbs"], "NAME=NUMBER"),
        (["--limit", "0"], "from 1 to 1,000"),
        (["show", "r1damaged"], "is not a receipt"),
        (["forget"], "either one call"),
    ):
        done = cli("calls", *options, "--db", sqlite_url)
        assert done.code and said in done.err, options


def test_render_and_run_reproduce_a_call_by_hand(keeping, url, cli, tmp_path, model_server):
    draft = publish(keeping, "answer", "<<#include tone>> <<question>>", activate=False)
    with keeping.edit() as repo:
        repo.set_rollout(draft.ref, 100)
    call = keeping.call(rendered := ask(keeping, key="ann", tenant="acme"))
    publish(keeping, "answer", "Later")
    write_files(tmp_path, {"values.json": json.dumps(call.values)})
    options = ["answer", "--at", call.release, "--rollout-key", "ann", "--where", "tenant=acme"]
    options += ["--vars", tmp_path / "values.json", "--db", url]
    assert cli("render", *options, "--json").json["messages"] == rendered.messages
    model_server.script("Soon.")
    assert cli("run", *options).code == 0
    assert model_server.requests[0]["messages"] == rendered.messages
