"""Checks that an output schema is valid, and checks values against it. No `$ref` is fetched."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from fractions import Fraction
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from scenebook.errors import ReplyProblem, TemplateError, did_you_mean

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

# Keywords whose schemas apply to the very value at hand, so that a loop through them never ends.
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_IN_PLACE_BY_NAME = ("dependentSchemas", "dependencies")
_MOST_SCHEMAS_PER_VALUE = 10_000

_OTHER_KEYWORDS = (
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("definitions", "id", "then", "else", "minContains", "maxContains", "discriminator"),
    *("exclusiveMinimum", "exclusiveMaximum", "contentEncoding", "contentMediaType"),
    "contentSchema",
)
_DEMANDS = {
    "const": "must be {}",
    "enum": "must be one of {}",
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be more than {}",
    "exclusiveMaximum": "must be less than {}",
    "multipleOf": "must be a multiple of {}",
    "minLength": "must have a length of at least {}",
    "maxLength": "must have a length of at most {}",
    "minItems": "must have a length of at least {}",
    "maxItems": "must have a length of at most {}",
    "pattern": "must match the pattern {}",
    "uniqueItems": "must not repeat an item",
}


def check_schema(schema_json: str) -> None:
    """Raise TemplateError unless the text is a JSON Schema that is complete in itself."""
    _validator(schema_json)


def schema_problems(schema_json: str, value: Any) -> Iterator[ReplyProblem]:
    """Yield each way in which a value breaks a schema.

    The value's fractions must be Decimals, as the schema's are, so 19.99 is a multiple of 0.01.
    """
    for error in _validator(schema_json).iter_errors(value):
        yield from _problems(error)


def unknown_keywords(schema: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each keyword of a valid schema that validation ignores, with a hint for a message."""
    from referencing.jsonschema import specification_with

    dialect = _dialect(schema)
    specification = specification_with(dialect.META_SCHEMA["$schema"])
    known = {*dialect.VALIDATORS, *_OTHER_KEYWORDS}
    pending = [schema]
    for part in pending:
        for word in part:
            if word not in known and not word.startswith(("$", "x-")):
                yield word, did_you_mean(word, known) or " A field's name goes under `properties`."
        pending += (each for each in specification.subresources_of(part) if isinstance(each, dict))


def json_path(steps: Iterable[str | int]) -> str:
    """Return the steps into a value as a JSON path, such as `$.steps[0].tool`."""
    return "$" + "".join(
        f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{brief(step, 200)}]"
        for step in steps
    )


def brief(value: Any, length: int = 60) -> str:
    """Return a value as JSON, cut to a length that suits a message."""
    text = json.dumps(value, ensure_ascii=False, default=_shown)
    text = text.encode(errors="backslashreplace").decode()
    return text if len(text) <= length else f"{text[:length]}…"


def _shown(value: object) -> object:
    """Return a float or a string in place of a value that `json.dumps` cannot write."""
    number = exact_number(value) if isinstance(value, Decimal) else None
    return number if isinstance(number, float) else str(value)


def exact_number(number: Decimal) -> float | Decimal:
    """Return a number as a float, or still as a Decimal if a float would lose digits."""
    rounded = float(number)
    kept = rounded == number if rounded.is_integer() else Decimal(repr(rounded)) == number
    return rounded if kept else number


@lru_cache(maxsize=256)
def _validator(schema_json: str) -> "Validator":
    """Return the validator for a schema, or raise TemplateError if the schema is unusable."""
    from referencing import Registry

    try:
        schema = json.loads(schema_json)
        dialect = _dialect(schema)
        _check_form(dialect, schema)
        _check_references(dialect, schema)
    except RecursionError:
        raise _unusable("nests too deep. Flatten it.") from None
    except (ValueError, OverflowError, re.error) as error:
        raise _unusable(f"cannot be read ({error}). Correct it.") from None
    exact = json.loads(schema_json, parse_float=Decimal)
    if isinstance(exact, dict):
        exact.pop("$schema", None)  # a $ref to the top would go back to the library's own class
    # The default registry would download what it does not hold.
    return _decimal_dialect(dialect)(exact, registry=Registry())


@cache
def _decimal_dialect(dialect: Any) -> "type[Validator]":
    """Return a draft's validator class, extended to handle Decimals exactly."""
    from jsonschema import ValidationError, validators

    def multiple_of(validator: Any, step: Any, value: Any, _: Any) -> Iterator[ValidationError]:
        if validator.is_type(value, "number") and Fraction(value) % Fraction(step):
            yield ValidationError("")

    def is_integer(_: Any, value: Any) -> bool:
        if isinstance(value, Decimal):  # whether 1.0 is an integer depends on the draft
            return value == value.to_integral_value() and is_type(1.0, "integer")
        return is_type(value, "integer")

    is_type: Callable[[Any, str], bool] = dialect.TYPE_CHECKER.is_type
    types = dialect.TYPE_CHECKER.redefine("integer", is_integer)
    extend: Callable[..., type[Validator]] = validators.extend
    return extend(dialect, {"multipleOf": multiple_of}, type_checker=types)


def _unusable(reason: str) -> TemplateError:
    """Return the error "This <reason>" about the output schema."""
    return TemplateError(f"This {reason}", field="output_schema")


def _dialect(schema: Any) -> "type[Validator]":
    """Return the validator class for the draft that a schema names, by default 2020-12."""
    from jsonschema import Draft3Validator, Draft202012Validator
    from jsonschema.validators import validator_for

    if not (isinstance(schema, dict) and isinstance(schema.get("$schema"), str)):
        return Draft202012Validator
    dialect = validator_for(schema, Draft202012Validator)
    if dialect is Draft3Validator:
        raise _unusable("is written for draft 3 of JSON Schema. Use draft 4 or later.")
    return dialect


def _check_form(dialect: "type[Validator]", schema: Any) -> None:
    """Raise TemplateError unless a schema follows its draft's meta-schema."""
    from jsonschema import SchemaError
    from jsonschema.exceptions import best_match

    try:
        dialect.check_schema(schema)
    except SchemaError as error:
        cause = best_match(error.context) or error
        problem = f"at {json_path(cause.absolute_path)}, {cause.message[:300]}"
        raise _unusable(f"is not a JSON Schema: {problem}. Correct it.") from None


def _check_references(dialect: "type[Validator]", root: Any) -> None:
    """Raise unless each `$ref` leads to a schema inside this one, with no endless loop."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import specification_with

    specification = specification_with(dialect.META_SCHEMA["$schema"])
    resource = specification.create_resource(root)
    pending: list[tuple[Any, Any]] = [(root, Registry().resolver_with_root(resource))]
    targets: list[tuple[Any, Any]] = []
    applied: dict[int, list[Any]] = {}
    while pending or targets:
        checked = bool(pending)  # a $ref may lead to where the meta-schema did not look
        schema, resolver = (pending or targets).pop()
        if isinstance(schema, bool) or id(schema) in applied:
            continue
        if not checked:
            _check_form(dialect, schema)
        for pattern in schema.get("patternProperties", ()):  # which draft 4 leaves unchecked
            re.compile(pattern)
        applied[id(schema)] = list(_applied_in_place(schema))
        for ref in (schema[key] for key in ("$ref", "$dynamicRef") if key in schema):
            try:
                target = resolver.lookup(ref)
            except (Unresolvable, ValueError, TypeError, AttributeError):
                raise _unusable(
                    f"has the $ref {brief(ref, 200)}, which leads to nothing in the schema. "
                    'Nothing is fetched: put the part under $defs and write "#/$defs/name".'
                ) from None
            applied[id(schema)].append(target.contents)
            targets.append((target.contents, target.resolver))
        for child in specification.subresources_of(schema):
            if isinstance(child, dict):
                inner = resolver.in_subresource(specification.create_resource(child))
                pending.append((child, inner))
    counts: dict[int, int | None] = {}
    for key in applied:
        _count_applied(key, applied, counts)


def _applied_in_place(schema: dict[str, Any]) -> Iterator[Any]:
    """Yield the subschemas, such as those of `allOf`, that apply to the same value."""
    for key in schema.keys() & _IN_PLACE:
        yield from schema[key] if isinstance(schema[key], list) else [schema[key]]
    for key in schema.keys() & _IN_PLACE_BY_NAME:
        if isinstance(schema[key], dict):
            yield from schema[key].values()


def _count_applied(key: int, applied: dict[int, list[Any]], counts: dict[int, int | None]) -> int:
    """Return how many schemas apply to one value from this one on, or raise for a loop.

    `applied` maps each schema's id to its in-place subschemas. None in `counts` marks a schema that
    is still being counted.
    """
    if key not in counts:
        counts[key] = None
        inner = (_count_applied(id(each), applied, counts) for each in applied.get(key, ()))
        counts[key] = 1 + sum(inner)
    count = counts[key]
    if count is None:
        raise _unusable("has a $ref that leads back to itself without end. Break the loop.")
    if count > _MOST_SCHEMAS_PER_VALUE:
        raise _unusable(f"holds one value to over {_MOST_SCHEMAS_PER_VALUE:,} schemas. Use fewer.")
    return count


def _problems(error: "ValidationError") -> Iterator[ReplyProblem]:
    """Yield a validation error's problems, worded for a model in JSON's terms, not Python's."""
    keyword, steps = str(error.validator), list(error.absolute_path)
    requirement: Any = error.validator_value
    value: Any = error.instance
    if meant := _errors_of_meant_branch(error):
        for inner in meant:
            yield from _problems(inner)
    elif keyword == "required":
        for name in (name for name in requirement if name not in value):
            yield ReplyProblem(json_path([*steps, name]), "is required, and is missing")
    elif keyword == "additionalProperties" and "patternProperties" not in _schema_of(error):
        allowed = list(_schema_of(error).get("properties", ()))
        for name in (name for name in value if name not in allowed):
            message = f"is not allowed; the keys are {brief(allowed, 500)}"
            yield ReplyProblem(json_path([*steps, name]), message)
    else:
        if keyword == "type":
            types = requirement if type(requirement) is list else [requirement]
            wanted = f"must be of type {' or '.join(types)}"
        elif error.validator is None:
            wanted = "is not allowed"
        else:
            wording = _DEMANDS.get(keyword, f'must satisfy "{keyword}": {{}}')
            wanted = wording.format(brief(requirement, 500))
        yield ReplyProblem(json_path(steps), f"{wanted}; got {brief(value)}")


def _schema_of(error: "ValidationError") -> dict[str, Any]:
    return dict(error.schema) if isinstance(error.schema, dict) else {}


def _errors_of_meant_branch(error: "ValidationError") -> "list[ValidationError]":
    """Return the errors of the one `anyOf` or `oneOf` branch that the value was meant for.

    That is the only branch that the value's type and its tag field do not rule out. If there is no
    such branch, the list is empty.
    """
    branches: dict[Any, list[ValidationError]] = {}
    for inner in error.context or ():
        branches.setdefault(next(iter(inner.relative_schema_path), None), []).append(inner)
    left = list(branches.values())
    for keywords, depth in ((("type",), 0), (("const", "enum"), 1)):
        if len(left) > 1:
            left = [
                errors
                for errors in left
                if not any(e.validator in keywords and len(e.path) == depth for e in errors)
            ]
    return left[0] if len(left) == 1 else []
