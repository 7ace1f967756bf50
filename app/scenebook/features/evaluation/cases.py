"""Defines a case, which is values to render with and checks of the reply, and runs its checks."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from scenebook.errors import ReplyError, ScenebookError, did_you_mean
from scenebook.features.evaluation.python_checks import check_function, python_failure
from scenebook.features.evaluation.regex_checks import check_pattern, regex_failure
from scenebook.prompts.kept_values import types_of_texts, with_types
from scenebook.prompts.prompt import Prompt, linked_of
from scenebook.prompts.rendered import Rendered
from scenebook.prompts.schemas import brief, exact_number
from scenebook.prompts.text_values import values_from_text, with_switches

EXPECTATIONS = ("schema", "equals", "contains", "not_contains", "regex", "judge", "python")

_STEP = re.compile(r"""\.([^.\[\]]+)|\[(-?\d{1,9}|\*)\]|\["([^"]*)"\]|\['([^']*)'\]""")
_ABSENT = object()


class Cell(str):
    """Text from a table, which has no types: `true` equals both the word and the boolean."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Case:
    """One input to evaluate a prompt on, with the checks that the reply must pass.

    Attributes:
        name: The name to show in the result.
        variables: The values to render with.
        expect: The checks, under `schema`, `equals`, `contains`, `not_contains`, `regex`, `judge`
            and `python`. All of them must hold.
        scene: The only scene whose versions run this case, or None for every scene.
        messages: Chat messages to send after the prompt's own.
        where: The values that choose variants, as for `Registry.get`.

    Raises:
        ScenebookError: A check is unknown or malformed.
    """

    name: str
    variables: Mapping[str, Any] = field(default_factory=dict)
    expect: Mapping[str, Any] = field(default_factory=dict)
    scene: str | None = None
    messages: Sequence[Mapping[str, Any]] = ()
    where: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        try:
            _check_case(self)
        except ValueError as error:
            raise ScenebookError(f"Case {self.name!r}: {error}") from None


@dataclass(frozen=True, slots=True)
class StoredCase(Case):
    """A case in the database. `call` identifies the call that it was copied from, if any."""

    id: str = ""
    call: str | None = None


def _check_case(case: Case) -> None:
    """Raise ValueError if a field or a check of the case is malformed."""
    for key in ("variables", "expect", "where"):
        if not isinstance(getattr(case, key), Mapping):
            raise ValueError(f"`{key}` must be a mapping of names to values.")
    if not isinstance(case.scene, str | None):
        raise ValueError("`scene` must be the name of one scene.")
    if not isinstance(case.messages, list | tuple):
        raise ValueError("`messages` must be a list, each with a role and content.")
    for key, value in case.where.items():
        # YAML reads 4.10 as 4.1, and a mapping fits no variant: the base would be tested.
        if any(isinstance(each, float | Mapping) for each in listed(value)):
            raise ValueError(f"`where.{key}` takes text, or a list of texts. Put it in quotes.")
    for key, value in case.expect.items():
        if key not in EXPECTATIONS:
            raise ValueError(
                f"there is no expectation {key!r}.{did_you_mean(key, EXPECTATIONS)} "
                f"Use {', '.join(EXPECTATIONS)}."
            )
        if key == "schema":
            if not isinstance(value, bool):
                raise ValueError("`schema` is true or false. The schema itself is the scene's.")
        elif key == "equals" and isinstance(value, Mapping) and value:
            for path in value:
                _path_steps(path)
        elif key == "python":
            if not (listed(value) and all(map(callable, listed(value)))):
                raise ValueError("`python` takes a function of the reply and the variables.")
            for function in listed(value):
                check_function(function)
        else:
            _check_texts(key, value)


def _check_texts(key: str, value: Any) -> None:
    """Raise ValueError unless the check `key` was given one or more usable texts."""
    texts = listed(value)
    # An unquoted 1.50 has become 1.5 by now, so only whole numbers are taken as text.
    if not texts or not all(isinstance(text, str) or type(text) is int for text in texts):
        raise ValueError(f"`{key}` takes text, or a list of texts. Put it in quotes.")
    if "" in texts:
        raise ValueError(f"`{key}` is empty, which checks nothing. Fill it in or remove it.")
    if key == "regex":
        for pattern in texts:
            check_pattern(str(pattern))


def values(case: Case, prompt: Prompt) -> dict[str, Any]:
    """Return the case's values, with each `Cell` read as the type that the prompt uses.

    An empty cell is left out. A call's dates and decimals get their types back.
    """
    given = {name: value for name, value in case.variables.items() if not isinstance(value, Cell)}
    cells = {name: cell for name, cell in case.variables.items() if name not in given and cell}
    linked = linked_of(prompt)
    given = with_types(with_switches(linked, given), list(types_of_texts(given)))
    return given | values_from_text(linked, cells)


def value_text(value: Any) -> str:
    """Return a value as it would be typed into a table's cell."""
    return str(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def describe_values(case: Case) -> str:
    """Return the start of each value, on one line, for a list of cases."""
    texts = ((name, " ".join(value_text(each).split())) for name, each in case.variables.items())
    shown = ((name, f"{text[:120]}…" if len(text) > 120 else text) for name, text in texts)
    return "; ".join(f"{name}: {text}" for name, text in shown if text)


def where_text(where: Mapping[str, Any]) -> str:
    """Return a `where` as it is typed: `locale=de, tenant=acme`."""
    pairs = ((key, each) for key, value in where.items() for each in listed(value))
    return ", ".join(f"{key}={value_text(each)}" for key, each in pairs if each is not None)


def criteria(case: Case) -> list[str]:
    """Return the statements that a judge must find true of the reply."""
    return _texts(case.expect, "judge")


def check_variable_names(given: set[str], used: set[str]) -> None:
    """Raise if a `given` variable is not `used` and looks like a mistake.

    Those are `expected` for a check, `Question` for `question`, and `user.name` for `user`.
    """
    for name in sorted(given - used):
        if name.lower().startswith("expect"):
            raise ScenebookError(
                f"{name!r} is read as a variable, which no version uses, and so checks nothing. "
                "Put it under `expect`; in CSV, name its column like expect.equals.PATH."
            )
        whole, _, part = name.partition(".")
        if part and whole in used - given:
            raise ScenebookError(
                f"No version uses the variable {name!r}, and no case gives {whole!r}. Give "
                f'{whole!r} whole; in CSV, as one column of JSON such as {{"{part}": "text"}}.'
            )
        meant = next((each for each in sorted(used - given) if each.lower() == name.lower()), None)
        if meant:
            raise ScenebookError(
                f"No version uses the variable {name!r}, and no case gives {meant!r}. Letter "
                f"case counts, so write {meant!r}."
            )


def check_applies(case: Case, rendered: Rendered) -> None:
    """Raise if the case would check nothing of this prompt's reply, or a schema that it lacks."""
    if rendered.output_schema is None and case.expect.get("schema"):
        raise ScenebookError(
            f"It expects the output schema to hold, and {rendered.ref!r} has none. "
            "Give the scene one, or remove `schema`."
        )
    if not (case.expect.keys() - {"schema"} or _checks_schema(case, rendered)):
        raise ScenebookError(
            f"Nothing would be checked of the reply to {rendered.ref!r}. Give the case one of "
            f"{', '.join(EXPECTATIONS[1:])} under `expect`; in CSV, a column like expect.contains."
        )


def _checks_schema(case: Case, rendered: Rendered) -> bool:
    """Return whether the reply must fit an output schema: there is one, and it is not waived."""
    return rendered.output_schema is not None and case.expect.get("schema") is not False


def is_unfit(case: Case, rendered: Rendered, reply: str) -> bool:
    """Return whether the reply should fit the output schema, and does not."""
    try:
        if _checks_schema(case, rendered):
            rendered.parse(reply)
    except ReplyError:
        return True
    return False


def failures(
    case: Case, rendered: Rendered, reply: str, tool_calls: Sequence[Any] = ()
) -> Iterator[str]:
    """Yield each check that the reply does not meet, in words. The judge's are not among them.

    `tool_calls` are the functions that the model called, each with its `name` and `arguments`.
    """
    expect = case.expect
    paths = expect["equals"] if isinstance(expect.get("equals"), Mapping) else {}
    of_calls = {path for path in paths if tool_calls and _path_steps(path)[:1] == ["tool_calls"]}
    calls = {"tool_calls": list(tool_calls)}
    yield from _unequal_paths({path: paths[path] for path in paths if path in of_calls}, calls)
    if paths.keys() - of_calls or _checks_schema(case, rendered):
        try:
            data = rendered.parse(reply)
        except ReplyError as error:
            yield from map(str, error.faults)
        else:
            yield from _unequal_paths(
                {path: paths[path] for path in paths if path not in of_calls}, data
            )
    if not paths and (texts := _texts(expect, "equals")) and reply.strip() not in texts:
        yield f"is {brief(reply.strip())}, not {' or '.join(map(brief, texts))}"
    yield from (f"lacks {brief(t)}" for t in _texts(expect, "contains") if t not in reply)
    yield from (f"contains {brief(t)}" for t in _texts(expect, "not_contains") if t in reply)
    yield from filter(None, (regex_failure(each, reply) for each in _texts(expect, "regex")))
    for check in listed(expect.get("python", [])):
        if failure := python_failure(check, reply, case.variables):
            yield failure


def _unequal_paths(paths: Mapping[str, Any], data: Any) -> Iterator[str]:
    """Yield a failure for each path at which the data does not hold the wanted value."""
    for path, wanted in paths.items():
        steps = _path_steps(path)
        found = _value_at(_with_arguments_read(data), steps)
        # Arguments may also be compared as the text that the model wrote.
        if not (_is_same_json(wanted, found) or _is_same_json(wanted, _value_at(data, steps))):
            got = "is missing" if found is _ABSENT else f"is {brief(found)}"
            yield f"{path} {got}, not {brief(wanted)}"


def _with_arguments_read(data: Any) -> Any:
    """Return the data with the `arguments` of its `tool_calls` parsed from JSON text."""
    if not (isinstance(data, dict) and isinstance(data.get("tool_calls"), list)):
        return data
    calls = []
    for call in data["tool_calls"]:
        try:
            calls.append({**call, "arguments": json.loads(call["arguments"])})
        except (TypeError, KeyError, ValueError, RecursionError):
            calls.append(call)
    return {**data, "tool_calls": calls}


def listed(value: Any) -> list[Any]:
    """Return a list or a tuple as a list, and any other value as a list of one."""
    return list(value) if isinstance(value, list | tuple) else [value]


def _texts(expect: Mapping[str, Any], key: str) -> list[str]:
    """Return the texts of one check, or an empty list if the case lacks that check."""
    return [str(text) for text in listed(expect.get(key, []))]


def _path_steps(path: str) -> list[str | int | None]:
    """Split a path into keys and indexes: `a[0].b[*]` gives `["a", 0, "b", None]`."""
    if path == "$" or path.startswith(("$.", "$[")):
        rest = path.removeprefix("$")
    else:
        rest = path if path.startswith("[") else f".{path}"
    matches = list(_STEP.finditer(rest))
    if sum(len(match[0]) for match in matches) != len(rest):
        raise ValueError(f"{path!r} is not a path. Write it like calls[0].name or calls[*].name.")
    steps: list[str | int | None] = []
    for match in matches:
        key, index, double_quoted, single_quoted = match.groups()
        if index:
            steps.append(None if index == "*" else int(index))
        else:
            steps.append(key or double_quoted or single_quoted or "")
    return steps


def _value_at(value: Any, steps: Sequence[str | int | None]) -> Any:
    """Return the value that the steps lead to, or `_ABSENT`. A None step maps over a list."""
    for number, step in enumerate(steps, 1):
        if isinstance(value, list):
            if step is None:
                found = (_value_at(item, steps[number:]) for item in value)
                return [None if item is _ABSENT else item for item in found]
            index = int(step) if isinstance(step, int) or step.isdecimal() else len(value)
            value = value[index] if -len(value) <= index < len(value) else _ABSENT
        else:
            value = value.get(step, _ABSENT) if isinstance(value, dict) else _ABSENT
    return value


def _is_same_json(wanted: Any, found: Any) -> bool:
    """Return whether two values are equal as JSON, where true is not 1.

    A wanted `Cell` is parsed as JSON unless the found value is text.
    """
    if isinstance(wanted, Cell) and not isinstance(found, str):
        try:
            # A spreadsheet saves true as TRUE.
            text = wanted.lower() if wanted.isalpha() else wanted
            wanted = json.loads(text, parse_float=lambda number: exact_number(Decimal(number)))
        except (ValueError, RecursionError, ArithmeticError):
            return False
    if isinstance(wanted, Mapping) and isinstance(found, dict):
        return wanted.keys() == found.keys() and all(
            _is_same_json(wanted[k], found[k]) for k in found
        )
    if isinstance(wanted, list | tuple) and isinstance(found, list):
        return len(wanted) == len(found) and all(map(_is_same_json, wanted, found))
    return isinstance(wanted, bool) == isinstance(found, bool) and bool(wanted == found)
