"""Text for `str.format`, and f-strings, in the `format` syntax or as pieces."""

import ast
import json
import re
from collections.abc import Iterable
from itertools import count
from string import Formatter
from typing import NamedTuple, TypeAlias

from scenebook.formats.core.calls import Arguments
from scenebook.formats.core.pieces import Piece, Value, merged
from scenebook.template.format_syntax import CONVERSIONS

_PATH = re.compile(r"([^.\[]*+)((?:\.[^_.\[][^.\[]*+|\[\w++\])*+)")


class Field(NamedTuple):
    """One `{path!conversion:spec}` of a format string."""

    path: str
    conversion: str = ""
    spec: str = ""

    def __str__(self) -> str:
        conversion = f"!{self.conversion}" if self.conversion else ""
        return f"{{{self.path}{conversion}{':' if self.spec else ''}{self.spec}}}"


Part: TypeAlias = str | Field


class NoFormatStringError(Exception):
    """Holds each place at which a text is no format string."""


def named_fields(text: str) -> list[str] | None:
    """Return the names that `str.format` would fill, or None if keywords cannot fill the text."""
    try:
        fields = [name for _, name, _, _ in Formatter().parse(text) if name is not None]
    except ValueError:
        return None
    paths = [_plain_path(name) for name in fields]
    names = [path[0] for path in paths if path and path[0].isidentifier()]
    return names if len(names) == len(fields) else None


def read_format_string(text: str, arguments: Arguments) -> list[Part]:
    """Return a format string's texts and fields, or raise NoFormatStringError.

    A position such as `{0}`, or an f-string's expression, becomes a variable in `arguments`.
    """
    try:
        parsed = list(Formatter().parse(text))
    except ValueError as error:
        raise NoFormatStringError(str(error).replace(" in format string", "")) from None
    paths = (_plain_path(name) for _, name, _, _ in parsed if name)
    arguments.reserve(path[0] for path in paths if path)
    positions = count()
    parts: list[Part] = []
    errors = []
    for literal, name, spec, conversion in parsed:
        parts.append(literal)
        if name is None:
            continue
        field = Field(name, conversion or "", spec or "")
        path = _plain_path(name)
        if path and "{" not in field.spec and field.conversion in ("", *CONVERSIONS):
            root, steps = path
            if not root.isidentifier():
                position = int(root) if root else next(positions)
                root = arguments.name_for(f"args[{position}]", f"arg{position}")
            parts.append(field._replace(path=root + steps))
        elif hole := _as_in_f_string(str(field)):
            parts.append(field_of(hole, arguments))
        else:
            errors.append(f"{' '.join(str(field).split())[:40]} is no field")
    if errors:
        raise NoFormatStringError(*dict.fromkeys(errors))
    return [part for part in parts if part != ""]


def _plain_path(name: str) -> tuple[str, str] | None:
    """Split a field such as `user.name` into `user` and `.name`, or return None if it is code."""
    found = _PATH.fullmatch(name)
    if not found or not (found[1].isidentifier() or re.fullmatch("[0-9]{0,4}", found[1])):
        return None
    attributes = re.findall(r"\.([^.\[]*)", found[2])
    return (found[1], found[2]) if all(map(str.isidentifier, attributes)) else None


def _as_in_f_string(written: str) -> ast.FormattedValue | None:
    """Return a field as an f-string parses it, or None if it is invalid or looks like data."""
    for quotes in ("'''", '"""'):
        try:
            tree = ast.parse(f"f{quotes}{written}{quotes}", mode="eval").body
        except (SyntaxError, ValueError, MemoryError):
            continue
        match tree:
            case ast.JoinedStr(values=[ast.FormattedValue(value=value) as hole]):
                # {"a": 1} and {a, b} are JSON or prose, though Python could evaluate them.
                is_data = isinstance(value, ast.Constant | ast.Tuple | ast.Dict | ast.Set)
                return None if is_data or written[1].isspace() else hole
    return None


def field_of(hole: ast.FormattedValue, arguments: Arguments) -> Field:
    """Return the field for an f-string's value. An expression is added to `arguments`.

    Only a bare name stays in the text: an attribute may be a property, which runs code.
    """
    conversion = chr(hole.conversion) if hole.conversion > 0 else ""
    expression = ast.unparse(hole.value)
    path = expression if isinstance(hole.value, ast.Name) else None
    match hole.format_spec:
        case None | ast.JoinedStr(values=[]):
            spec = ""
        case ast.JoinedStr(values=[ast.Constant(value=str(spec))]) if "{" not in spec:
            pass
        case computed:
            value = f"{CONVERSIONS[conversion]}({expression})" if conversion else expression
            whole = f"format({value}, {ast.unparse(computed)})"
            return Field(arguments.name_for(whole, expression))
    return Field(path or arguments.name_for(expression), conversion, spec)


def format_text(parts: Iterable[Part]) -> str:
    """Return the parts as a text in the `format` syntax."""
    return "".join(
        re.sub("[{}]", r"\g<0>\g<0>", part) if isinstance(part, str) else str(part)
        for part in parts
    )


def format_pieces(parts: Iterable[Part]) -> list[Piece]:
    """Return the parts as pieces that write each value as `str.format` does."""
    return merged(part if isinstance(part, str) else _value(part) for part in parts)


def _value(field: Field) -> Value:
    filters = [CONVERSIONS[field.conversion]] if field.conversion else []
    filters += [f"format:{json.dumps(field.spec, ensure_ascii=False)}"] if field.spec else []
    return Value(field.path.replace("[", ".").replace("]", ""), "|".join(filters) or "format")
