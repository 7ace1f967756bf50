"""Measures how much of a published package `scenebook import` moves.

    pip download --no-deps --only-binary :all: --dest WHEELS mem0ai lightrag-hku gpt-researcher
    python scripts/compare_hard_coded.py WHEELS [--syntax angle] [--keep FOLDER]

Each wheel's Python is imported and patched, and is never run. A scene counts as the same if, with
a mark for each value, it gives a string or an f-string of the source. The wheels of crewai and
smolagents keep their prompts in tables, which are filled with each of VALUES and compared.
"""

import argparse
import ast
import json
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import chdir, suppress
from datetime import date
from functools import partial
from pathlib import Path
from string import Formatter
from types import SimpleNamespace
from typing import Any, NamedTuple

import jinja2
import jinja2.meta
import yaml

from scenebook import Registry, ScenebookError

TABLES = {
    "crewai": ("format", "crewai/translations/en.json"),
    "smolagents": ("jinja", "smolagents/prompts"),
}
MARK = "\ue000"


class Worded:
    def __str__(self) -> str:
        return "an object"


VALUES = [
    *("text", "", "\n {a} {{b}} <<c>> $d \\1 値\n", None, True, 0, 2.5, ["a", None], {"k": (1,)}),
    *(date(2026, 1, 2), ValueError("no"), Worded()),
]


class Old(NamedTuple):
    """One prompt of the old code. `key` finds its entry in the import's report."""

    key: tuple[Any, ...]
    names: Callable[[Any], dict[str, Any]]
    fill: Callable[[dict[str, Any]], str]


def leaves(data: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    if isinstance(data, str):
        yield ".".join(keys), data
    elif isinstance(data, dict):
        for key, value in data.items():
            yield from leaves(value, (*keys, key))


def format_string(key: tuple[Any, ...], text: str) -> Old:
    fields = {name for _, name, _, _ in Formatter().parse(text) if name}
    return Old(key, partial(dict.fromkeys, fields), lambda values: text.format(**values))


def jinja_template(key: tuple[Any, ...], text: str) -> Old:
    names = jinja2.meta.find_undeclared_variables(jinja2.Environment().parse(text))

    def values(value: Any) -> dict[str, Any]:
        methods = dict.fromkeys(("to_code_prompt", "to_tool_calling_prompt"), lambda: value)
        fields = dict.fromkeys(("name", "description", "inputs", "output_type"), value)
        members = {each: SimpleNamespace(**fields, **methods) for each in "ab"}
        given = {"tools": members, "managed_agents": members if value else {}}
        return {name: given.get(name, value) for name in names}

    return Old(key, values, jinja2.Template(text, undefined=jinja2.StrictUndefined).render)


def evaluated(code: str, values: dict[str, Any]) -> Any:
    return eval(code, dict(values))


def prompts_of(path: Path, chosen: str) -> Iterator[Old]:
    load = yaml.safe_load if chosen == "jinja" else json.loads
    make = jinja_template if chosen == "jinja" else format_string
    for file in sorted(path.rglob("*.yaml")) if path.is_dir() else [path]:
        for key, text in leaves(load(file.read_text("utf-8"))):
            yield make((str(file), key), text)


def outcome(old: Old, call: str, prompts: Registry) -> str:
    for value in VALUES:
        values = old.names(value)
        try:
            if evaluated(call, {**values, "prompts": prompts}) != old.fill(values):
                return "differs"
        except (ScenebookError, NameError):
            return "raises"
    return "same"


def imported(path: Path, chosen: str, folder: Path, options: list[str]) -> Any:
    command = ["import", str(path), "--from", chosen, "--to", str(folder), "--skip-errors"]
    done = subprocess.run(
        [sys.executable, "-m", "scenebook", *command, "--json", *options],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        check=True,
    )
    return json.loads(done.stdout)


def compare_table(path: Path, chosen: str, folder: Path, options: list[str]) -> Counter[str]:
    report = imported(path, chosen, folder, options)
    calls = {(each["file"], each["replaces"]): each["call"] for each in report["calls"]}
    with Registry.from_files(folder) as prompts:
        return Counter(
            outcome(old, calls[old.key], prompts) if old.key in calls else "not imported"
            for old in prompts_of(path, chosen)
        )


def marked_texts(package: Path) -> Iterator[str]:
    """Yield each string and f-string of a package, with MARK for each value."""
    for path in package.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.JoinedStr):
                parts = node.values
                yield "".join(str(p.value) if isinstance(p, ast.Constant) else MARK for p in parts)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value
                with suppress(ValueError, LookupError, AttributeError, TypeError):
                    yield node.value.format_map(defaultdict(lambda: MARK))


def compare_code(package: Path, folder: Path, options: list[str]) -> Counter[str]:
    patch = ["--patch", "move.diff", "--registry", "registry:prompts"]
    report = imported(package, "python", folder, [*options, *patch])
    counts = Counter(
        f"uses {each['runs']}, {'left' if each['left'] else 'patched'}"
        for each in report["calls"]
        if each["runs"] != "never"
    )
    texts = set(marked_texts(package))
    with Registry.from_files(folder) as prompts:
        for scene in (each["scene"] for each in report["scenes"]):
            prompt = prompts.get(scene)
            try:
                is_same = prompt.render(**dict.fromkeys(prompt.variables, MARK)).text in texts
            except ScenebookError:
                is_same = False
            counts["same" if is_same else "to compare by hand"] += 1
            if not is_same:
                print(f"To compare by hand: {scene}", file=sys.stderr)
    if patched := {each["file"] for each in report["calls"] if not each["left"]}:
        subprocess.run(["git", "apply", "move.diff"], check=True)
        for file in patched:
            compile(Path(file).read_bytes(), file, "exec")
    return counts + Counter({"patched files that compile": len(patched)})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", type=Path)
    parser.add_argument("--syntax", choices=["angle"])
    parser.add_argument("--keep", type=Path, help="write the scene files here")
    arguments = parser.parse_args()
    options = ["--syntax", arguments.syntax] if arguments.syntax else []
    keep = arguments.keep and arguments.keep.resolve()
    total: Counter[str] = Counter()
    for wheel in sorted(arguments.wheels.resolve().glob("*.whl")):
        name, version = wheel.name.split("-")[:2]
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall()
            folder = (keep or Path("scenes")) / name
            if name in TABLES:
                counts = compare_table(Path(TABLES[name][1]), TABLES[name][0], folder, options)
            else:
                packages = (each.parent for each in Path().glob("*/__init__.py"))
                largest = max(packages, key=lambda each: len(list(each.rglob("*.py"))))
                counts = compare_code(largest, folder, options)
        print(f"{name} {version}: {dict(counts)}")
        total += counts
    print(f"All: {dict(total)}")
    return int(total["differs"] > 0)


if __name__ == "__main__":
    sys.exit(main())
