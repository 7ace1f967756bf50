"""Rewrite docs/api.md from the public names' own source. A test keeps the two in step."""

import ast
import inspect
import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

PAGE = Path(__file__).resolve().parent.parent / "docs" / "api.md"
INTRODUCTION = """\
# Python API

Every public name, with its signature. A name that is not here is private, and may change.
Start with [`Registry`](#registry) to read prompts, [`PromptRepository`](#promptrepository) to work
in your own session, and [`init_database`](#init_database) to seed.

This page is written by `scripts/write_api_reference.py`.
"""
SUBMODULES = ("migrate", "llm", "agents", "server", "otel", "testing")
# These lead their section, and the rest follow by name.
FIRST = ("Registry", "Prompt", "Rendered", "Snapshot", "PromptRepository", "PromptTemplate")
# Of the classes that only the library makes, the constructor is no promise.
MADE_BY_LIBRARY = ("Call", "Prompt", "Snapshot", "Rendered", "Evaluation", "Stream", "AsyncStream")
# Users receive these and read their fields, but have no need to import them.
RESULTS = (
    "store.changes.seed_plan.ScenePlan",
    "store.changes.seed_plan.AliasPlan",
    "prompts.variables.Variable",
    "features.review.changes.Outcome",
    "features.calls.erasing.Forgotten",
    "features.calls.replay.Replay",
    "features.calls.replay.SceneReplay",
    "features.calls.replay.ReplayExample",
    "features.maintenance.Maintenance",
    "features.evaluation.scores.Score",
    "llm.streams.Stream",
    "llm.streams.AsyncStream",
)
# Private names that stand for a longer type in the signatures.
ALIASES = (
    "context.fetcher.Answer",
    "agents.approval.Confirm",
    "agents.session.History",
    "llm.presets.JsonMode",
    "store.changes.impact.Kind",
    "runtime.layers.Local",
    "files.folders.Location",
    "agents.conversation.switches.Mode",
    "agents.session.OnStep",
    "agents.session.OnText",
    "features.evaluation.asking.Progress",
    "agents.session.Prompts",
    "store.changes.seed_plan.Result",
    "features.review.users.Role",
    "server.auth.access.SignIn",
    "features.review.requests.State",
    "agents.runs.Status",
    "store.db.database.Target",
    "prompts.variants.Where",
)
# A value that is no class or function has no docstring.
OTHER_VALUES = {
    "metadata": "The SQLAlchemy `MetaData` of [the tables](schema.md). Its `create_all(engine)` "
    "also makes their triggers and views.",
}
WIDTH = 80

Function = ast.FunctionDef | ast.AsyncFunctionDef


@cache
def definitions(module: str) -> dict[str, Any]:
    tree = ast.parse(inspect.getsource(import_module(module)))
    return {node.name: node for node in tree.body if isinstance(node, ast.ClassDef | Function)}


def annotation(node: ast.expr) -> str:
    return node.value if isinstance(getattr(node, "value", None), str) else ast.unparse(node)


def parameters(function: Function) -> Iterator[str]:
    def spelt(argument: ast.arg, default: ast.expr | None = None, stars: str = "") -> str:
        typed = f": {annotation(argument.annotation)}" if argument.annotation else ""
        return stars + argument.arg + typed + (f" = {ast.unparse(default)}" if default else "")

    given = function.args
    positional = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
    for argument, default in zip(positional, defaults, strict=True):
        if argument.arg not in ("self", "cls"):
            yield spelt(argument, default)
            if [argument] == given.posonlyargs[-1:]:
                yield "/"
    if given.vararg or given.kwonlyargs:
        yield spelt(given.vararg, stars="*") if given.vararg else "*"
    yield from map(spelt, given.kwonlyargs, given.kw_defaults)
    if given.kwarg:
        yield spelt(given.kwarg, stars="**")


def signature(name: str, function: Function) -> str:
    returns = annotation(function.returns) if function.returns else "None"
    start = f"{'async ' * isinstance(function, ast.AsyncFunctionDef)}{name}("
    end = ")" if returns == "None" else f") -> {returns}"
    if any("contextmanager" in ast.unparse(each) for each in function.decorator_list):
        start = start.replace(name, f"with {name}")
        end = re.sub(r"-> \w+\['?(\w+)'?\]", r"as \1", end)
    listed = list(parameters(function))
    text = start + ", ".join(listed) + end
    if len(text) > WIDTH:
        text = "\n".join([start, *(f"    {each}," for each in listed), end])
    return f"```py\n{text}\n```"


def prose(text: str | None) -> str:
    """A docstring as Markdown, in which a bare < would start an HTML tag."""
    return re.sub(r"(`[^`]*`)|<", lambda found: found[1] or "&lt;", text or "")


def members(value: type) -> dict[str, Any]:
    """Its fields and methods, those of its bases in this package too, in the source's order."""
    found: dict[str, Any] = {}
    for owner in reversed(value.__mro__):
        if owner.__module__.startswith("scenebook"):
            for node in definitions(owner.__module__)[owner.__name__].body:
                if isinstance(node, Function):
                    found[node.name] = node  # the implementation follows its overloads
                elif isinstance(node, ast.AnnAssign):
                    found[ast.unparse(node.target)] = node
    return found


def attribute(name: str, node: Function | ast.AnnAssign) -> str:
    if isinstance(node, ast.AnnAssign):
        kind = re.sub(r"^Mapped\[(.*)\]$", r"\1", annotation(node.annotation))
        return f"- `{name}: {kind}`"
    text = " ".join(prose(ast.get_docstring(node)).split())
    return f"- `{name}: {annotation(node.returns)}`" + (f". {text}" if text else "")


def is_attribute(node: Any) -> bool:
    decorators = map(ast.unparse, getattr(node, "decorator_list", ()))
    return isinstance(node, ast.AnnAssign) or any("property" in each for each in decorators)


def describe_class(name: str, value: type) -> Iterator[str]:
    found = members(value)
    is_error = issubclass(value, Exception)
    if is_error:
        yield f"Descends from {' and '.join(f'`{base.__name__}`' for base in value.__bases__)}."
    elif "__init__" in found and name not in MADE_BY_LIBRARY:
        yield signature(name, found["__init__"])
    yield prose(ast.get_docstring(definitions(value.__module__)[value.__name__]))
    if name == "AsyncPromptRepository":  # a test holds its methods to the other's
        return
    public = {key: node for key, node in found.items() if not key.startswith("_")}
    yield "\n".join(attribute(key, node) for key, node in public.items() if is_attribute(node))
    for key, node in public.items():
        if not is_attribute(node):
            yield f"#### `{name}.{key}`"
            yield signature(key, node)
            twin = f"The async form of `{key[1:]}`." if key[0] == "a" and key[1:] in public else ""
            yield prose(ast.get_docstring(node)) or twin


def describe(name: str, value: Any) -> Iterator[str]:
    yield f"### `{name}`"
    if name in OTHER_VALUES:
        yield OTHER_VALUES[name]
    elif inspect.isclass(value):
        yield from describe_class(name, value)
    else:
        function = definitions(value.__module__)[name]
        yield signature(name, function)
        yield prose(ast.get_docstring(function))


def alias(path: str) -> str:
    module, _, name = path.rpartition(".")
    tree = ast.parse(inspect.getsource(import_module(f"scenebook.{module}")))
    (value,) = (
        node.value
        for node in tree.body
        if isinstance(node, ast.Assign | ast.AnnAssign)
        and re.match(rf"{name}\b", ast.unparse(node))
    )
    return f"- `{name}`: `{annotation(value)}`"


def section(title: str, module: Any, names: list[str], text: str) -> Iterator[str]:
    yield f"## {title}"
    yield text
    for name in sorted(names, key=lambda name: ((*FIRST, name).index(name), name.lower())):
        yield from describe(name, getattr(module, name))


def reference() -> str:
    top = import_module("scenebook")
    errors = [name for name in top.__all__ if name.endswith("Error")]
    parts = [INTRODUCTION.strip()]
    parts += section("`scenebook`", top, sorted({*top.__all__} - {*errors}), "")
    parts += section("Errors", top, errors, "All are in `scenebook`, and none shows a password.")
    for name in SUBMODULES:
        module = import_module(f"scenebook.{name}")
        summary = module.__doc__.partition("\n\n")[0]
        parts += section(f"`{module.__name__}`", module, module.__all__, prose(summary))
    parts += ["## Other results", "Methods above return these. They are not for importing."]
    for module_name, _, name in (path.rpartition(".") for path in RESULTS):
        parts += describe(name, getattr(import_module(f"scenebook.{module_name}"), name))
    parts += ["## Short names for types", "The signatures use these. They are not for importing."]
    parts.append("\n".join(map(alias, ALIASES)))
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
