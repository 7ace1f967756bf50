"""Rewrite docs/api.md from the public names' own source. A test keeps the two in step.

Docstrings are Markdown, with the Google-style sections `Args:`, `Returns:`, `Yields:`, `Raises:`
and `Attributes:`. The docstring of an async twin, such as `aget`, is "The async form of `get`.",
which becomes a link.
"""

import ast
import inspect
import re
import textwrap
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
# Users receive these classes and never construct them, so their constructors are no promise.
# The same goes for every error.
MADE_BY_LIBRARY = (
    "AsyncStream",
    "Call",
    "Change",
    "ChangeRequest",
    "Effect",
    "Evaluation",
    "Health",
    "Impact",
    "Injector",
    "Plan",
    "Prompt",
    "PromptTemplate",
    "Rendered",
    "Reply",
    "Run",
    "SceneInfo",
    "Snapshot",
    "Step",
    "Stream",
    "Usage",
)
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
# A heading on a line of its own, and the indented lines below it.
SECTION = re.compile(r"^(Args|Returns|Yields|Raises|Attributes):\n((?:\n* +.*\n?)+)", re.MULTILINE)

Function = ast.FunctionDef | ast.AsyncFunctionDef


def is_made_by_library(value: type) -> bool:
    return issubclass(value, Exception) or value.__name__ in MADE_BY_LIBRARY


@cache
def definitions(module: str) -> dict[str, Any]:
    """Return the syntax tree of each class and function of a module, by name."""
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
    start = f"async {name}(" if isinstance(function, ast.AsyncFunctionDef) else f"{name}("
    end = ")" if returns == "None" else f") -> {returns}"
    if any("contextmanager" in ast.unparse(each) for each in function.decorator_list):
        start = start.replace(name, f"with {name}")
        end = re.sub(r"-> \w+\['?(\w+)'?\]", r"as \1", end)
    listed = list(parameters(function))
    text = start + ", ".join(listed) + end
    if len(text) > WIDTH:
        text = "\n".join([start, *(f"    {each}," for each in listed), end])
    return f"```py\n{text}\n```"


def escape(text: str) -> str:
    """Escape each < outside backticks, which would start an HTML tag."""
    return re.sub(r"(`[^`]*`)|<", lambda found: found[1] or "&lt;", text)


def one_line(text: str) -> str:
    return " ".join(text.split())


def entries(body: str) -> Iterator[tuple[str, str]]:
    """Yield the name and text of each `name: text` in a section. Deeper lines continue a text."""
    for entry in re.split(r"\n(?=\S)", textwrap.dedent(body).strip()):
        name, colon, text = one_line(entry).partition(": ")
        if not colon:
            raise ValueError(f"Expected 'name: text' in a docstring's section, not {entry!r}")
        yield name, text


def section_markdown(found: re.Match[str]) -> str:
    """Return one section of a docstring as Markdown."""
    heading, body = found.groups()
    if heading == "Attributes":  # `describe_class` lists these with their types
        return ""
    if heading in ("Returns", "Yields"):
        return f"\n**{heading}:** {one_line(body)}\n\n"
    lines = [
        "- " + ", ".join(f"`{name}`" for name in names.split(", ")) + f": {text}"
        for names, text in entries(body)
    ]
    title = "Arguments" if heading == "Args" else heading
    return f"\n**{title}:**\n\n" + "\n".join(lines) + "\n\n"


def prose(docstring: str | None) -> str:
    """Return a docstring as Markdown."""
    text = SECTION.sub(section_markdown, docstring or "")
    return escape(re.sub(r"\n{3,}", "\n\n", text).strip())


def own_classes(value: type) -> list[ast.ClassDef]:
    """Return the syntax trees of a class and of its bases in this package, the bases first."""
    owners = [each for each in reversed(value.__mro__) if each.__module__.startswith("scenebook")]
    return [definitions(owner.__module__)[owner.__name__] for owner in owners]


def attribute_texts(value: type) -> dict[str, str]:
    """Return the text of each name under `Attributes:`, in a class and in its bases."""
    return {
        name: escape(text)
        for owner in own_classes(value)
        for heading, body in SECTION.findall(ast.get_docstring(owner) or "")
        if heading == "Attributes"
        for names, text in entries(body)
        for name in names.split(", ")
    }


def members(value: type) -> dict[str, Any]:
    """Return the fields and methods of a class and its bases, in the source's order."""
    found: dict[str, Any] = {}
    for owner in own_classes(value):
        for node in owner.body:
            if isinstance(node, Function):
                found[node.name] = node  # the implementation follows its overloads
            elif isinstance(node, ast.AnnAssign):
                found[ast.unparse(node.target)] = node
    return found


def attribute(name: str, node: Function | ast.AnnAssign | None, text: str) -> str:
    """Return the list item of a field or property. `node` is None if only `__init__` sets it."""
    if isinstance(node, ast.AnnAssign):
        name += ": " + re.sub(r"^Mapped\[(.*)\]$", r"\1", annotation(node.annotation))
    elif node:
        name += f": {annotation(node.returns)}"
        text = one_line(prose(ast.get_docstring(node))) or text
    return f"- `{name}`: {text}" if text else f"- `{name}`"


def is_attribute(node: Any) -> bool:
    decorators = map(ast.unparse, getattr(node, "decorator_list", ()))
    return isinstance(node, ast.AnnAssign) or any("property" in each for each in decorators)


def describe_method(owner: str, method: Function, sync_twin: Function | None) -> Iterator[str]:
    """Yield a method's paragraphs. An async twin links to its sync method, and repeats nothing."""
    yield f"#### `{owner}.{method.name}`"
    text = prose(ast.get_docstring(method))
    if sync_twin is None:
        yield from (signature(method.name, method), text)
        return
    if types_of(method) != types_of(sync_twin):
        yield signature(method.name, method)
    name = f"`{sync_twin.name}`"
    link = f"[{name}](#{owner.lower()}{sync_twin.name})"
    yield (text or f"The async form of {name}.").replace(name, link, 1)


def types_of(function: Function) -> list[str]:
    """Return a function's parameters and its return type, as they are written."""
    return [*parameters(function), annotation(function.returns)]


def describe_class(name: str, value: type) -> Iterator[str]:
    found = members(value)
    constructor = None if is_made_by_library(value) else found.get("__init__")
    if issubclass(value, Exception):
        yield f"Descends from {' and '.join(f'`{base.__name__}`' for base in value.__bases__)}."
    if constructor:
        yield signature(name, constructor)
    yield prose(ast.get_docstring(own_classes(value)[-1]))
    if constructor:
        yield prose(ast.get_docstring(constructor))
    if name == "AsyncPromptRepository":  # a test holds its methods to the other's
        return
    public = {key: node for key, node in found.items() if not key.startswith("_")}
    methods = {key: node for key, node in public.items() if not is_attribute(node)}
    texts = attribute_texts(value)
    attributes = [key for key in {**public, **texts} if key not in methods]
    if attributes:
        yield "**Attributes:**"
        yield "\n".join(attribute(key, public.get(key), texts.get(key, "")) for key in attributes)
    for key, method in methods.items():
        yield from describe_method(name, method, methods.get(key[1:]) if key[0] == "a" else None)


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


def undocumented() -> Iterator[str]:
    """Yield each public name, method, property and field that no docstring describes."""
    exported = (import_module(f"scenebook.{name}") for name in SUBMODULES)
    homes = [
        (each, name) for each in (import_module("scenebook"), *exported) for name in each.__all__
    ]
    for module_name, _, name in (path.rpartition(".") for path in RESULTS):
        homes.append((import_module(f"scenebook.{module_name}"), name))
    for module, name in homes:
        if name in OTHER_VALUES:
            continue
        value = getattr(module, name)
        if not ast.get_docstring(definitions(value.__module__)[name]):
            yield name
        if inspect.isclass(value):
            described = attribute_texts(value)
            for key, node in members(value).items():
                has_docstring = isinstance(node, Function) and ast.get_docstring(node)
                if not (key.startswith("_") or has_docstring or key in described):
                    yield f"{name}.{key}"


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
