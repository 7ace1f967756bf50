"""The generated module, read by the real mypy and the real pyright."""

import ast
import inspect
import json
import re
import subprocess
import sys

import pytest

from scenebook import Registry
from scenebook.cli import main
from scenebook.files.folders import PACKS
from scenebook.llm import load_cases
from tests.support import ROOT, write_files

FILES = {
    "support/answer.md": """\
---
description: 'Holds \"\"\", a \\ and {braces}'
aliases: [answer]
variables:
  question: {type: string}
  tone: {enum: [short, long], default: short}
  tags: {items: {enum: [a, b]}, required: false}
  ratio: {enum: [0.5, 1], required: false}
  user: {type: object, required: false}
  words: {items: string}
  later: {type: integer}
---
<<#system>>
A secret sentence for <<brand>>. <<tone>> <<tags>> <<ratio>> <<user.name>>
<<#user>>
<<question>> <<#include 客服>>
""",
    "support/answer[locale=de].md": "<<question>><<#if formal>>Sie<<#end>>",
    "客服.md": "<<#if 问题>><<问题>><<#end>>",
    "客服[tenant=acme].md": "<<#if plan>><<plan>><<#end>>",
    "class.md": "<<class>> <<self>> <<ref>> <<µ>> <<variables>>",
    "a/b-c.md": "<<#messages history>><<#user>><<#for t in tools>><<t>><<#end>><<#image self>>",
    "many/plain.md": "Hi",
    "many/1.md": "<<v1>>",
    "many/2.md": "<<v2>>",
}
LARGE = """\
from large_types import typed
from scenebook import Registry

typed(Registry()).render("49", v49=1)
typed(Registry()).render("49", v48=1)
"""
PROGRAM = """\
from dataclasses import dataclass
from typing import Any, assert_type

from prompt_types import TypedRegistry, typed
from scenebook import Health, Registry, Rendered


@dataclass
class User:
    name: str


prompts = typed(Registry.from_files("prompts"))
plain: Registry = prompts
assert_type(prompts.health(), Health)
assert_type(prompts.render("support/answer", brand=1, question="?"), Rendered)
prompts.render("answer", brand=1, question="?", tone="long", tags=["a"], ratio=0.5, later=1)
prompts.render("answer", brand=1, question="?", tone=None, user=User("u"), formal=1, plan=1)
prompts.render("answer", brand=1, question="?", words=["w"])
prompts.render("客服", 问题="?")
awkward: dict[str, Any] = dict.fromkeys(["class", "µ"], 1)
prompts.render("class", self=1, ref=1, variables=1, **awkward)
prompts.render("a/b-c", history=[{"role": "user", "content": "Hi"}], tools=(1,), self=b"")
prompt = prompts.get("answer", where={"locale": "de"}, rollout_key=7)
assert prompt.render(brand=1, question="?").scene == "support/answer[locale=de]"
prompt.render_system(brand=1)
prompt.partial(brand=1).render(question="?")
view = prompts.snapshot(where={"locale": "de"}, rollout_key=7)
view.render("many/plain")


async def later(prompts: TypedRegistry) -> None:
    assert_type(await prompts.arender("many/2", v2=1), Rendered)
    await (await (await prompts.asnapshot()).aget("many/1")).arender(v1=1)
    async with prompts.aedit() as repo:
        await repo.disable("answer")


async def wrong() -> None:
    prompts.render("support/anser", brand=1, question="?")  # refused
    prompts.render("support/answer[locale=de]", question="?")  # refused
    prompts.render("answer", brand=1)  # refused
    prompts.render("answer", brand=1, question="?", toen="long")  # refused
    prompts.render("answer", brand=1, question=3)  # refused
    prompts.render("answer", brand=1, question="?", tone="loud")  # refused
    prompts.render("answer", brand=1, question="?", tags=["c"])  # refused
    prompts.render("answer", brand=1, question="?", words=[1])  # refused
    prompts.render("answer", brand=1, question="?", user="me")  # refused
    prompts.render("a/b-c", history=[], tools="text", self=b"")  # refused
    prompts.render("class", self=1, ref=1, variables=1)  # refused
    prompts.get("nothing")  # refused
    prompt.render(brand=1, question=3)  # refused
    prompt.render_system()  # refused
    prompt.partial(brnd=1)  # refused
    view.render("many/plain", extra=1)  # refused
    await prompts.arender("many/1", v2=1)  # refused
"""
REFUSED = {
    ("program.py", number)
    for number, line in enumerate(PROGRAM.split("\n"), 1)
    if line.endswith("# refused")
} | {("large.py", 5)}


def generate(*arguments):
    with pytest.raises(SystemExit, match="0"):
        main(["types", *map(str, arguments)])


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The program, and for each pack its module and a call for each of its cases."""
    folder = write_files(tmp_path_factory.mktemp("typed"), {"program.py": PROGRAM})
    generate(write_files(folder / "prompts", FILES), "-o", folder / "prompt_types.py")
    many = {f"many/{number}.md": f"<<v{number}>>" for number in range(50)}
    generate(
        write_files(folder, many | {"large.py": LARGE}) / "many", "-o", folder / "large_types.py"
    )
    for number, pack in enumerate(f"pack:{each.name}" for each in PACKS.iterdir() if each.is_dir()):
        generate(pack, "-o", folder / f"types_{number}.py")
        calls = [
            f"prompts.render({case.scene!r}, "
            f"{', '.join(f'{name}={value!r}' for name, value in case.variables.items())})"
            for case in load_cases(pack)
        ]
        opening = f"from scenebook import Registry\nfrom types_{number} import typed\n"
        program = "\n".join([f"{opening}prompts = typed(Registry())", *calls])
        assert calls
        write_files(folder, {f"cases_{number}.py": program})
    return folder


def run(project, *arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=project, capture_output=True, encoding="utf-8")


def test_mypy_refuses_exactly_the_wrong_calls(project):
    # Only scenebook's own source is followed, since its dependencies would take far longer.
    settings = f"[mypy]\nmypy_path = {ROOT / 'app'}\nfollow_imports = silent\nstrict = true"
    write_files(project, {"mypy.ini": settings})
    done = run(project, "-m", "mypy", "--no-site-packages", "--cache-dir", "cache", ".")
    found = re.findall(r"^(\S+?):(\d+): error", done.stdout, re.MULTILINE)
    assert {(file, int(line)) for file, line in found} == REFUSED, done.stdout + done.stderr


def test_pyright_refuses_exactly_the_wrong_calls(project):
    settings = {"extraPaths": [str(ROOT / "app")], "strict": ["*types*.py"]}
    write_files(project, {"pyrightconfig.json": json.dumps(settings)})
    done = run(project, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable)
    found = json.loads(done.stdout)["generalDiagnostics"]
    places = {(each["file"].split("/")[-1], each["range"]["start"]["line"] + 1) for each in found}
    assert places == REFUSED, [each["message"] for each in found]


def test_the_accepted_calls_run_and_the_module_holds_no_prompt(project):
    done = run(project, "program.py")
    assert (done.returncode, done.stderr) == (0, "")
    module = (project / "prompt_types.py").read_text("utf-8")
    assert "secret sentence" not in module
    namespace, registry = {}, Registry.from_files(project / "prompts")
    exec(module, namespace)
    assert namespace["typed"](registry) is registry


def test_the_typed_methods_take_every_option_of_the_real_ones(project):
    tree = ast.parse((project / "prompt_types.py").read_text("utf-8"))
    functions = (ast.FunctionDef, ast.AsyncFunctionDef)
    typed = {node.name: node.args for node in ast.walk(tree) if isinstance(node, functions)}
    for name in ("get", "aget", "snapshot", "asnapshot"):
        written = [each.arg for each in (*typed[name].args, *typed[name].kwonlyargs)]
        assert written == list(inspect.signature(getattr(Registry, name)).parameters)


def test_check_tells_when_a_variable_changes_and_nothing_else_is_overwritten(cli, tmp_path):
    folder, file = write_files(tmp_path / "prompts", {"s.md": "Hi <<a>>"}), tmp_path / "types.py"
    assert (cli("types", folder, "-o", file, "--check").code, file.exists()) == (1, False)
    assert cli("types", folder, "-o", file).code == 0
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    for text, code in (("Hello <<a>>", 0), ("Hi <<b>>", 1)):
        write_files(folder, {"s.md": text})
        assert cli("types", folder, "-o", file, "--check").code == code
    file.write_text("mine = 1")
    assert "left alone" in cli("types", folder, "-o", file).err
    write_files(folder, {"s.md": "<<#include gone>>"})
    assert "s.md:1:1" in cli("types", folder, "-o", file).err
    assert file.read_text() == "mine = 1"
