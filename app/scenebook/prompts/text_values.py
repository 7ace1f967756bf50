"""Converts values that arrive as text, such as a table's cells, to the types that a scene uses."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from scenebook.errors import ScenebookError, TemplateError
from scenebook.prompts.linked import LinkedVersion
from scenebook.template import nodes
from scenebook.template.tree import Template, walk
from scenebook.template.values import number_as_written

_TRUTHS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


_LARGEST_EXPONENT = 400
_ANY_ITEM = "*"  # in a path, for the items of a loop


class SwitchWord(str):
    """An unquoted `yes`, `no`, `on` or `off` in YAML. The scene tells whether it is a boolean."""

    __slots__ = ()


def text_forms(linked: LinkedVersion) -> dict[str, str]:
    """Return how to read each variable from text: as `text`, `json`, `boolean` or `tested text`.

    A declared type decides. Otherwise a variable that is looped over or has fields is `json`, one
    that is only tested is `boolean`, and one that is tested and shown is `tested text`.
    """
    uses: dict[str, set[str]] = {}
    for name, use in _uses(linked):
        uses.setdefault(name, set()).add(use)
    forms = {}
    for name, variable in linked.variables.items():
        used = uses.get(name, set())
        if variable.type:
            forms[name] = {"string": "text", "boolean": "boolean"}.get(variable.type, "json")
        elif "json" in used:
            forms[name] = "json"
        elif used == {"boolean"} or isinstance(variable.default, bool):
            forms[name] = "boolean"
        else:
            forms[name] = "tested text" if "boolean" in used else "text"
    return forms


def _uses(linked: LinkedVersion) -> Iterator[tuple[str, str]]:
    """Yield (variable, form) for each use of a variable in a version and its includes."""
    templates = (part.template for part in linked.parts())
    for node in walk([node for each in templates for node in (*each.system, *each.user)]):
        match node:
            case nodes.For() | nodes.Messages():
                yield node.path[0], "json"
            case nodes.Value() | nodes.Image():
                yield node.path[0], "json" if len(node.path) > 1 else "text"
            case nodes.If():
                yield from ((branch.path[0], _tested_as(branch)) for branch in node.branches)


def _tested_as(branch: nodes.Branch) -> str:
    """Return the form that a test implies: `boolean` for `#if x`, `text` for `#if x == "a"`."""
    literal = branch.equals[0] if branch.equals else True
    if len(branch.path) > 1 or not isinstance(literal, str | bool | None):
        return "json"
    return "boolean" if isinstance(literal, bool) else "text"


def is_yaml_switch(value: object) -> bool:
    """Return whether a value is `yes`, `no`, `on` or `off`, which other YAML readers make booleans.

    Our reader keeps them as text, since `no` may mean Norwegian.
    """
    return isinstance(value, str) and value.lower() in ("yes", "no", "on", "off")


def check_switch_defaults(linked: LinkedVersion) -> None:
    """Raise TemplateError for a default such as `no`, which is text and so turns a switch on."""
    for name, declared in (linked.definition.content.value("variables") or {}).items():
        default = (declared or {}).get("default")
        seems_off = isinstance(default, str) and _TRUTHS.get(default.lower()) is False
        if seems_off and text_forms(linked).get(name) == "boolean":
            raise TemplateError(
                f"The default of {name!r} is the text {default!r}, which `#if` takes for true. "
                "Write `false`, or declare it with `type: string`.",
                field="variables",
            )


def values_from_text(linked: LinkedVersion, texts: Mapping[str, str]) -> dict[str, Any]:
    """Return the texts converted by `text_forms`, or raise ScenebookError for a bad one."""
    forms = text_forms(linked)
    values = {
        name: _value(name, str(text), forms.get(name, "text")) for name, text in texts.items()
    }
    for path, spec in _FieldUses(linked.template).formatted if values else ():
        values = _fit_for_format(values, path, spec)
    return values


def _decimal(text: str) -> Decimal:
    """Parse a decimal, but not one such as `1e999999999`, which would be formatted in full."""
    if abs((number := Decimal(text)).adjusted()) > _LARGEST_EXPONENT:
        raise ValueError(text)
    return number


_FORMATTABLE: tuple[Callable[[str], object], ...] = (
    *(str, int, _decimal),
    *(kind.fromisoformat for kind in (date, datetime, time)),
)


def _fit_for_format(value: Any, path: nodes.Path, spec: str) -> Any:
    """Return a value with the text at a path made the number or date that `|format` needs."""
    if path and isinstance(value, dict | list):
        for step, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
            if path[0] in (str(step), _ANY_ITEM):
                value[step] = _fit_for_format(item, path[1:], spec)
    elif not path and isinstance(value, str):
        for parse in _FORMATTABLE:
            with suppress(ValueError, ArithmeticError):
                format(parsed := parse(value), spec)
                return parsed
    return value


def with_switches(linked: LinkedVersion, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values with each `SwitchWord`, at any depth, read as the scene uses it.

    In `user: {vip: no, lang: no}`, `vip` becomes False if the scene only tests `user.vip`, and
    `lang` stays text.
    """
    uses = _FieldUses(linked.template)

    def read(value: Any, path: nodes.Path) -> Any:
        if isinstance(value, SwitchWord):
            is_switch = _is_among(path, uses.tested) and not _is_among(path, uses.shown)
            return _TRUTHS[value.lower()] if is_switch else str(value)
        if type(value) is dict:
            return {key: read(item, (*path, str(key))) for key, item in value.items()}
        if type(value) is list:
            return [read(item, (*path, str(place))) for place, item in enumerate(value)]
        return value

    return {name: read(value, (name,)) for name, value in values.items()}


class _FieldUses:
    """The paths that a template tests for truth, shows or compares as text, and formats."""

    def __init__(self, template: Template) -> None:
        self.tested: set[nodes.Path] = set()
        self.shown: set[nodes.Path] = set()
        self.formatted: dict[tuple[nodes.Path, str], None] = {}  # each with its format, in order
        self._entered: set[object] = set()
        self._visit(template.as_included(), template, {})

    def _visit(
        self, tree: Sequence[nodes.Node], template: Template, bound: Mapping[str, nodes.Path]
    ) -> None:
        """Collect the nodes' paths. `bound` has the path that each loop's item stands for."""

        def whole(path: nodes.Path) -> nodes.Path:
            return (*bound.get(path[0], path[:1]), *path[1:])

        for node in tree:
            match node:
                case nodes.Value():
                    self.shown.add(whole(node.path))
                    name, spec = node.filters[0] if node.filters else ("", None)
                    if name == "format" and spec:
                        self.formatted[whole(node.path), str(spec)] = None
                case nodes.If():
                    for branch in node.branches:
                        literal = branch.equals[0] if branch.equals else True
                        if isinstance(literal, bool | str) and not branch.defined:
                            uses = self.shown if isinstance(literal, str) else self.tested
                            uses.add(whole(branch.path))
                        self._visit(branch.body, template, bound)
                    self._visit(node.otherwise, template, bound)
                case nodes.For():
                    item = {node.item: (*whole(node.path), _ANY_ITEM)}
                    self._visit(node.body, template, {**bound, **item})
                case nodes.Include():
                    included = template.includes[node.ref]
                    if (key := (included, *bound.items())) not in self._entered:
                        self._entered.add(key)
                        self._visit(included.as_included(), included, bound)


def _is_among(path: nodes.Path, patterns: set[nodes.Path]) -> bool:
    """Return whether a path matches one of the patterns, in which `*` is any item."""
    alike = (pattern for pattern in patterns if len(pattern) == len(path))
    return any(
        all(wanted in (step, _ANY_ITEM) for step, wanted in zip(path, pattern, strict=True))
        for pattern in alike
    )


def _value(name: str, text: str, form: str) -> Any:
    """Return a variable's text converted to its form, or raise ScenebookError."""
    word = text.strip().lower()
    if form == "boolean":
        if word and word not in _TRUTHS:
            raise ScenebookError(
                f"Write {name!r} as true or false, not {text[:40]!r}. If it is text, declare it "
                "with `type: string` in the scene."
            )
        return _TRUTHS.get(word, False)
    if form == "tested text" and word == "false":
        raise ScenebookError(
            f"The scene both tests and shows {name!r}, so {text!r} could be a word or a switch. "
            "Declare it with `type: string` or `type: boolean`."
        )
    if form != "json":
        return text
    try:
        return json.loads(
            word if word in ("true", "false") else text, parse_float=number_as_written
        )
    except (ValueError, RecursionError) as error:
        raise ScenebookError(
            f'Write {name!r} as JSON, such as {{"name": "Ann"}}, ["a", "b"] or 3 ({error}).'
        ) from None
