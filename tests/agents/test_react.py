import json
import re
from pathlib import Path

import pytest

from scenebook import Registry, ScenebookError
from scenebook.agents import AgentError, ReactAgent
from scenebook.llm import load_cases
from tests.agents.replies import finish, last_message, names, turn
from tests.llm.server import Cut, Status
from tests.support import write_files

PACK = Registry.from_files("pack:react")


@pytest.fixture
def root(tmp_path):
    files = {"root/a.txt": "one two one", "root/sub/b.txt": "bee", "root-2/secret.txt": "hidden"}
    return write_files(tmp_path.resolve(), files) / "root"


@pytest.fixture
def work(model_server, client, root):
    """Runs these turns and then Finish, and gives each tool's result or error."""

    async def run(*turns, **options):
        model_server.script(*turns, finish())
        ended = await ReactAgent(PACK, client, root, **options).run("Do it")
        assert ended.status == "done"
        return [step.error or step.output for step in ended.trace if step.kind == "tool"]

    return run


def report_in(message):
    return json.loads(message.partition("\n")[0])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


async def test_the_nine_tools(work, root, model_server):
    process_folder, asked = Path.cwd(), []
    results = await work(
        turn("list_file"),
        turn("list_file", params="-l sub"),
        turn("create_file", path="sub/new", file_name="東.txt", content="x"),
        turn("tree_file", path="."),
        turn("search_replace", path="a.txt", match="one", replace=r"\1"),
        turn("change_dir", path="sub"),
        turn("get_absolute_cur_path", ""),
        turn("read_file", '{"path": "../a.txt"}'),
        turn("search_replace", path="b.txt", replace="all new"),
        turn("read_file", path=str(root / "sub/b.txt")),
        turn("delete_file", filename="b.txt"),
        turn("delete_dir", directory="."),
        turn("list_file", params=""),
        confirm=lambda question: asked.append(question) or True,
        variables={"DOMAIN_SCOPE": "Only notes."},
    )
    assert re.fullmatch(r"file 3 [\d-]{10} \d\d:\d\d b\.txt", results.pop(1))
    assert results == [
        "a.txt\nsub/",
        "Created 'sub/new/東.txt'.",
        "a.txt\nsub/\n  b.txt\n  new/\n    東.txt",
        "Replaced 2 matches in 'a.txt'.",
        "The current folder is 'sub'.",
        str(root / "sub"),
        r"\1 two \1",
        "Replaced all of 'sub/b.txt'.",
        "all new",
        "Deleted 'sub/b.txt'.",
        "Deleted 'sub'.",
        "a.txt",
    ]
    assert asked == [
        "Replace all of 'sub/b.txt'?",
        "Delete the file 'sub/b.txt'?",
        "Delete the folder 'sub' and everything in it?",
    ]
    assert Path.cwd() == process_folder
    assert "Scope: Only notes." in model_server.requests[0]["messages"][0]["content"]
    told = last_message(model_server.requests[1])
    assert report_in(told) == {"tool": "list_file", "result": "a.txt\nsub/"}
    assert "The task is still: Do it\n" in told.partition("\n")[2]


@pytest.mark.parametrize("way_out", ["../root-2", "link", "sub/../link/.", "{outside}"])
async def test_no_tool_leaves_the_root(work, root, way_out):
    outside = root.parent / "root-2"
    (root / "link").symlink_to(outside)
    folder, before = way_out.format(outside=outside), contents(outside)
    file = f"{folder}/secret.txt"
    results = await work(
        turn("list_file", params=folder),
        turn("tree_file", path=folder),
        turn("read_file", path=file),
        turn("create_file", path=folder, file_name="new.txt"),
        turn("create_file", path=".", file_name=f"{folder}/deep/new.txt"),
        turn("search_replace", path=file, match="hid", replace="x"),
        turn("delete_file", filename=file),
        turn("delete_dir", directory=folder),
        turn("change_dir", path=folder),
        confirm=lambda _: True,
    )
    assert len(results) == 9 and all("is outside the root folder" in each for each in results)
    assert contents(outside) == before


async def test_a_link_is_itself_and_never_its_target(work, root):
    (root / "out").symlink_to(root.parent / "root-2")
    (root / "in").symlink_to(root / "sub")
    (root / "dangling").symlink_to(root.parent / "made.txt")
    tree, created, refused, deleted = await work(
        turn("tree_file"),
        turn("create_file", path=".", file_name="dangling"),
        turn("delete_dir", directory="in"),
        turn("delete_file", filename="out"),
        confirm=lambda _: True,
    )
    assert "out@" in tree and "secret" not in tree
    assert "exists already" in created and not (root.parent / "made.txt").exists()
    assert "is a link" in refused and deleted == "Deleted 'out'."
    assert (root.parent / "root-2/secret.txt").exists()


async def test_a_failure_is_an_observation(work, root):
    write_files(root, {"binary": b"\xff\x00", "huge": "x" * 2_000_001})
    before = contents(root)
    cases = [
        (turn("shell", command="ls"), "There is no tool 'shell'. The tools are: list_file"),
        (turn("read_file", file="a.txt"), "path: Field required"),
        (turn("read_file", path="none"), "'none' does not exist."),
        (turn("read_file", path="sub"), "'sub' is not a file."),
        (turn("read_file", path="binary"), "is not UTF-8 text"),
        (turn("read_file", path="a\0"), "null"),
        (turn("read_file", path="huge"), "[cut after 50,000 characters]"),
        (turn("read_file", path="a.txt", offset=12), "1 characters past the end"),
        (turn("read_file", path="a.txt", offset=-1), "from 0"),
        (turn("search_replace", path="a.txt", match="one"), "Give either match and replace, or"),
        (turn("list_file", params="-R"), "There is no option '-R'"),
        (turn("change_dir", path="a.txt"), "'a.txt' is not a folder."),
        (turn("create_file", path=".", file_name="a.txt"), "exists already"),
        (turn("search_replace", path="a.txt", match="six", replace=""), "does not hold that"),
        (turn("search_replace", path="huge", match="x", replace=""), "too large to edit"),
        (turn("delete_file", filename="sub"), "'sub' is not a file."),
        (turn("delete_dir", directory="sub/.."), "The root folder cannot be deleted."),
    ]
    results = await work(*(each for each, _ in cases), confirm=lambda _: True)
    for (_, expected), result in zip(cases, results, strict=True):
        assert expected in result
    assert contents(root) == before


async def test_an_edit_keeps_the_mark_the_line_ends_and_the_mode(work, root):
    file = write_files(root, {"w.txt": "\ufeffa\r\nb\r\nc\r\n"}) / "w.txt"
    file.chmod(0o750)
    _, read = await work(
        turn("search_replace", path="w.txt", match="a\nb", replace="x\ny"),
        turn("read_file", path="w.txt"),
    )
    assert read == "x\r\ny\r\nc\r\n" and file.read_bytes() == f"\ufeff{read}".encode()
    assert file.stat().st_mode & 0o777 == 0o750


async def decline(_):
    return False


@pytest.mark.parametrize(
    ("confirm", "result"),
    [(None, "nobody to ask"), (decline, "user declined"), (lambda _: "n", "user declined")],
)
async def test_nothing_is_destroyed_without_a_yes(work, root, confirm, result):
    before = contents(root)
    results = await work(
        turn("delete_file", filename="a.txt"),
        turn("delete_dir", directory="sub"),
        turn("search_replace", path="a.txt", replace=""),
        turn("search_replace", path="a.txt", match="", replace=""),
        turn("search_replace", path="a.txt", match="one two one", replace=""),
        confirm=confirm,
    )
    assert len(results) == 5 and all(result in each for each in results)
    assert contents(root) == before


async def test_a_no_is_not_asked_about_again(work):
    asked = []
    await work(
        *(turn("delete_file", filename=n) for n in ("a.txt", "./a.txt")), confirm=asked.append
    )
    assert asked == ["Delete the file 'a.txt'?"]


async def test_an_edit_made_while_the_user_is_asked_is_kept(work, root):
    def confirm(_):
        (root / "a.txt").write_text("mine")
        return True

    (result,) = await work(turn("search_replace", path="a.txt", replace="x"), confirm=confirm)
    assert "changed while" in result and (root / "a.txt").read_text() == "mine"


async def test_the_tools_hide_what_an_injection_hides(work, root, model_server):
    secrets = [".env", "sub/tls.pem", "sub/private.txt", ".git/HEAD", "build/out.txt"]
    write_files(root, dict.fromkeys(secrets, "hunter2") | {".gitignore": "build/\nprivate.*"})
    (root / "link").symlink_to(".env")
    before = contents(root)
    for path in [*secrets, "link", "sub/../.env"]:
        results = await work(
            turn("read_file", path=path),
            turn("search_replace", path=path, match="hunter", replace="hunted"),
            turn("delete_file", filename=path),
            confirm=lambda _: True,
        )
        assert len(results) == 3 and all("is hidden from the tools" in each for each in results)
    *refused, kept, tree = await work(
        turn("create_file", path=".git/hooks", file_name="pre-commit"),
        turn("change_dir", path=".git"),
        turn("list_file", params="build"),
        turn("delete_dir", directory=".git"),
        turn("delete_dir", directory="sub"),
        turn("tree_file"),
        confirm=lambda _: True,
    )
    assert all("is hidden from the tools" in each for each in refused)
    assert "holds a secret file" in kept and tree == ".gitignore\na.txt\nlink@\nsub/\n  b.txt"
    assert contents(root) == before and "hunter2" not in json.dumps(model_server.requests)


async def test_what_touches_hidden_files_is_asked_about(work, root):
    write_files(root, {".gitignore": "# Only logs, for now\n*.log", "sub/c.log": ""})
    before, asked = contents(root), []
    await work(
        turn("search_replace", path=".gitignore", match="*.log", replace="*.tmp"),
        turn("create_file", path=".", file_name=".scenebookignore", content="!.env"),
        turn("delete_dir", directory="sub"),
        confirm=asked.append,
    )
    assert contents(root) == before and asked == [
        "Edit '.gitignore', which decides what the agent can see?",
        "Create '.scenebookignore', which decides what the agent can see?",
        "Delete the folder 'sub' and everything in it, ignored files such as 'sub/c.log' too?",
    ]


LINES = [f"paragraph{number} of chapter{number}\n" for number in range(10)]


def cut(*lines):
    return {"match": "".join(lines), "replace": ""}


@pytest.mark.parametrize(
    ("calls", "left"),
    [
        ([{"match": "".join(LINES)[1:], "replace": ""}], LINES),
        ([{"match": "".join(LINES[1:]), "replace": "junk " * 60}], LINES),
        ([{"edits": [cut(line) for line in LINES[1:]]}], LINES),
        ([cut(*LINES[:4]), cut(*LINES[4:6])], LINES[4:]),
    ],
    ids=["cut", "overwritten", "many edits", "many calls"],
)
async def test_losing_most_of_a_file_is_asked_about(work, root, calls, left):
    file, asked = write_files(root, {"book": "".join(LINES)}) / "book", []
    await work(*(turn("search_replace", path="book", **c) for c in calls), confirm=asked.append)
    assert asked == ["Remove or replace most of 'book'?"] and file.read_text() == "".join(left)


async def test_several_edits_are_made_in_order_or_not_at_all(work, root):
    first, second = {"match": "two", "replace": "2"}, {"match": "2 one", "replace": "2 one!"}
    failed, made = await work(
        turn("search_replace", path="a.txt", edits=[first, first]),
        turn("search_replace", path="a.txt", edits=[first, second]),
    )
    assert "the match of edit 2, so no edit was made" in failed
    assert (made, (root / "a.txt").read_text()) == ("Replaced 2 matches in 'a.txt'.", "one 2 one!")


@pytest.mark.parametrize("in_list", [True, False])
async def test_an_edit_may_be_written_as_models_write_it(work, root, in_list):
    def edit(**fields):
        return turn("search_replace", path="a.txt", **({"edits": [fields]} if in_list else fields))

    other_type, both, *made = await work(
        edit(type="insert", match="two", replace="x"),
        edit(match="two", replace="x", replace_with="y"),
        edit(type="replace", match="two", replace="2"),
        edit(match="2", replace_with="II"),
    )
    assert "should be 'replace'" in other_type and "replace_with" in both
    assert made == ["Replaced 1 match in 'a.txt'."] * 2
    assert (root / "a.txt").read_text() == "one II one"


async def test_a_long_file_is_read_in_parts_and_a_tree_takes_a_prefix(work, root):
    write_files(root, {"long": "\ufeff" + "é" * 50_000 + "end"})
    first, rest, tree = await work(
        turn("read_file", path="long"),
        turn("read_file", path="long", offset=50_000),
        turn("tree_file", path="sub", prefix="| "),
    )
    assert first.count("é") == 50_000 and first.endswith("[read on with offset 50000]")
    assert (rest, tree) == ("end", "| b.txt")


async def test_an_error_comes_with_the_usage(work, model_server):
    await work(turn("read_file", file="a.txt"))
    usage = report_in(last_message(model_server.requests[1]))["usage"]
    assert usage.startswith("read_file takes an object with path, offset (optional). Read a")


async def test_a_tool_given_text_is_sent_back(work, model_server):
    assert await work(turn("read_file", "a.txt"), turn("read_file", path="sub/b.txt")) == ["bee"]
    assert "$.action_input: must be of type object" in last_message(model_server.requests[1])


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (finish("Which file?"), "needs_user"),
        (finish("哪个文件？"), "needs_user"),
        (finish("Name the file.") | {"status": "needs_user"}, "needs_user"),
        (finish("Done. Anything else?") | {"status": "done"}, "done"),
        (finish("I could not.") | {"status": "failed"}, "unfinished"),
    ],
)
async def test_the_status_says_how_it_ended(model_server, client, root, reply, status):
    model_server.script(reply)
    run = await ReactAgent(PACK, client, root).run("Do it")
    assert (run.status, run.answer) == (status, reply["action_input"])


async def test_the_cases_hold_what_the_agent_sends(model_server, client, root):
    """Each case's turns are played to the agent, in a folder that gives the case's results."""
    for number, case in enumerate(load_cases("pack:react")):
        (folder := root / str(number)).mkdir()
        turns, told = ([report_in(m["content"]) for m in case.messages[n::2]] for n in (0, 1))
        for call, report in zip(turns, told, strict=True):
            given, result = call["action_input"], report.get("result")
            if call["action"] == "read_file" and result:
                write_files(folder, {given["path"]: result})
            elif call["action"] != "read_file":
                listed = result.split() if result else [given["directory"] + "/"]
                write_files(folder, {re.sub("/$", "/x", name): "" for name in listed})
        model_server.script(*turns, finish())
        await ReactAgent(PACK, client, folder, confirm=decline).run(case.variables["USER_TASK"])
        expected = [*PACK.render(case.scene, **case.variables).messages, *case.messages]
        assert model_server.requests[-1]["messages"] == expected, case.name


@pytest.mark.parametrize(
    ("reply", "runs", "guards"),
    [
        (turn("read_file", path="none"), 3, {"no_progress", "repeat", "stuck"}),
        (turn("read_file", path="a.txt"), 5, {"no_progress", "stuck"}),
        ("never JSON", 0, {"no_progress", "stuck"}),
    ],
)
async def test_a_loop_is_warned_and_then_stopped(model_server, client, root, reply, runs, guards):
    model_server.default = reply
    run = await ReactAgent(PACK, client, root).run("Do it")
    assert (run.status, len(names(run, "tool"))) == ("stuck", runs)
    assert set(names(run, "guard")) == guards
    assert "Change course" in json.dumps(model_server.requests[-1])


async def test_a_failed_call_may_be_tried_again_after_a_change(work):
    read = turn("read_file", path="n")
    results = await work(
        *[read] * 3, turn("create_file", path=".", file_name="n", content="!"), read
    )
    assert results[-1] == "!"


async def test_the_step_limit(model_server, client, root):
    model_server.script(turn("list_file"), turn("tree_file"), finish())
    run = await ReactAgent(PACK, client, root, max_steps=2).run("Do it")
    assert (run.status, run.answer) == ("step_limit", "I stopped at my limit of 2 steps.")
    assert len(model_server.requests) == 2
    assert "your last" in last_message(model_server.requests[1])


@pytest.mark.parametrize(
    ("script", "answer"),
    [
        ([Status(429), Cut(), finish("Yes.")], "Yes."),
        (["bad", "worse", finish("Yes.")], "Yes."),
        ([turn("finish", answer="Yes.")], "Yes."),
        ([turn("Finish", a=1, b=2)], '{"a": 1, "b": 2}'),
        ([finish("")], "On it."),
        ([{k: v for k, v in finish().items() if k != "action_input"}], "On it."),
        ([f"Sure:\n```json\n{json.dumps(finish() | {'action_input': None})}\n```"], "On it."),
    ],
)
async def test_it_gets_to_the_answer(model_server, client, root, script, answer):
    model_server.script(*script)
    history = [{"role": "user", "content": "My name is in a.txt"}]
    assert (await ReactAgent(PACK, client, root).run("Well?", history=history)).answer == answer
    assert "user: My name is in a.txt" in last_message(model_server.requests[0])


async def test_the_audit_log_is_complete_and_out_of_reach(work, root):
    log = root / "sub/audit.jsonl"
    results = await work(
        turn("search_replace", path="sub/audit.jsonl", match="Seen", replace=""),
        turn("delete_file", filename="sub/audit.jsonl"),
        turn("delete_dir", directory="sub"),
        confirm=lambda _: True,
        audit_log=log,
    )
    assert results == ["The audit log cannot be changed or deleted."] * 3
    lines = [json.loads(line) for line in log.read_bytes().splitlines()]
    assert [line["kind"] for line in lines] == ["start", *["model", "tool"] * 3, "model", "end"]
    assert (lines[1]["scene"], lines[1]["output"]["observation"]) == ("react/agent", "Seen.")
    assert len({line["run"] for line in lines}) == 1 and log.stat().st_mode & 0o077 == 0


async def test_nothing_is_done_if_the_log_cannot_be_written(work, root, model_server):
    with pytest.raises(AgentError, match=r"audit log .* cannot be written"):
        await work(audit_log=root / "none/audit.jsonl")
    assert model_server.requests == []


async def test_an_outage_raises_with_what_was_done(work):
    with pytest.raises(AgentError, match="answered 429") as raised:
        await work(turn("create_file", path=".", file_name="n"), *[Status(429)] * 3)
    assert raised.value.trace[1].output == "Created 'n'."


def test_bad_options(root):
    with pytest.raises(ScenebookError, match="is not a folder"):
        ReactAgent(PACK, None, root / "a.txt")
    with pytest.raises(ScenebookError, match="max_steps must be a whole number from 1"):
        ReactAgent(PACK, None, root, max_steps=0)


async def test_a_number_of_many_digits_does_not_stop_the_run(work):
    asked = json.dumps(turn("read_file", path="a.txt", offset=7))
    [told] = await work(asked.replace(": 7", ": 0.12345678901234567890"))
    assert "offset" in told


async def test_where_chooses_the_agent_s_variant(model_server, client, root):
    variant = {
        "react/agent[tenant=acme]": "<<#system>>\nFor Acme.\n<<#user>>\n<<#include react/agent>>"
    }
    prompts = Registry.from_files("pack:react", overrides=variant)
    model_server.script(finish())
    await ReactAgent(prompts, client, root).run("Do it", where={"tenant": "acme"})
    assert model_server.requests[0]["messages"][0]["content"].startswith("For Acme.")
