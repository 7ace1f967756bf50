"""Turns a model's reply into checked data. It repairs nothing and guesses at nothing."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, get_origin

from scenebook.errors import ReplyError, ReplyProblem, TemplateError, a_kind
from scenebook.prompts.definition import Definition
from scenebook.prompts.replies.text import Span, answer_of, find_spans, unfenced
from scenebook.prompts.schemas import brief, check_schema, exact_number, json_path, schema_problems

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_MOST_PROBLEMS = 20
_MOST_DIGITS = 4300  # as Python has it for whole numbers
_MOST_EXPONENT = 308
_CITATION = re.compile(r"\[[\d\s,]*+\]?")
_ARRAY_OF_OBJECTS = re.compile(r"\[\s*+\{")


class _UnusableReplyError(Exception):
    """A reply cannot be used. `parse_reply` turns this into a ReplyError."""

    def __init__(self, problems: str | Iterable[ReplyProblem]) -> None:
        self.problems = (
            [ReplyProblem("$", problems)] if isinstance(problems, str) else list(problems)
        )


class _MalformedError(_UnusableReplyError):
    """A text is not valid JSON, so the answer may be only a part of it."""


def parse_reply(definition: Definition, reply: str | None, into: Any) -> Any:
    """Return a reply's JSON, checked against the version's output schema, or raise ReplyError."""
    if not isinstance(reply, str | None):
        raise ReplyError(
            f"Scene {definition.ref!r}: parse takes the text of a reply, not "
            f"{a_kind(reply)}. Pass, for example, response.choices[0].message.content."
        )
    try:
        return _ReplyReader(definition, into).read(reply or "")
    except TemplateError as error:
        raise definition.locate(error) from None
    except _UnusableReplyError as refusal:
        problems = "".join(f"\n  {problem}" for problem in refusal.problems)
        unusable = ReplyError(
            f"The reply to scene {definition.ref!r} cannot be used:{problems}",
            reply=reply or "",
            faults=refusal.problems,
        )
        # A note shows in a traceback, and not to someone who reads the message on a page.
        unusable.add_note("To ask again, send this error's `feedback` to the model.")
        raise unusable from None


class _ReplyReader:
    """Reads replies for one version's output schema, converting them to `into` if given."""

    def __init__(self, definition: Definition, into: Any) -> None:
        schema = definition.content.value("output_schema")
        self._schema_json = None if schema is None else definition.content.output_schema
        self._into = into
        if self._schema_json:
            check_schema(self._schema_json)
        self._type = (schema or {}).get("type")
        if self._type is None and (get_origin(into) or into) in (list, tuple, set):
            self._type = "array"

    def read(self, reply: str) -> Any:
        """Return the reply's value: the whole answer if that is JSON, or else a span of it."""
        answer = answer_of(reply)
        if answer is None:
            raise _UnusableReplyError("the reply was cut off in its reasoning, before any answer")
        if not answer:
            raise _UnusableReplyError("the reply holds no answer")
        try:
            return self._checked(unfenced(answer))
        except _MalformedError:
            return self._choose(find_spans(answer))

    def _choose(self, spans: list[Span]) -> Any:
        """Return the one value that fits, among the spans that look most like the answer."""
        spans = [each for each in spans if not self._is_aside(each)]
        if not spans:
            raise _UnusableReplyError("the reply holds no JSON")
        last = spans[-1]
        best = max(map(self._rank, spans))
        if last.cut_off and (self._rank(last)[0] or not best[0]):
            raise _UnusableReplyError(
                "the JSON is cut off, or a bracket or quote in it is never closed"
            )
        results: list[Any] = []
        refusal = None
        for text in dict.fromkeys(each.text for each in spans if self._rank(each) == best):
            try:
                result = self._checked(text)
            except _UnusableReplyError as error:
                # What is malformed and follows a good value may be the correction of it.
                if results and isinstance(error, _MalformedError):
                    raise
                refusal = error
                continue
            if results and result != results[0]:
                raise _UnusableReplyError(
                    "the reply holds several different JSON values; send only one"
                )
            results.append(result)
        if refusal and not results:
            raise refusal
        return results[0]

    def _is_aside(self, span: Span) -> bool:
        """Return whether a span is a footnote mark or a tick box in a sentence, such as [3]."""
        return self._type != "array" and not span.alone and bool(_CITATION.fullmatch(span.text))

    def _rank(self, span: Span) -> tuple[bool, bool, bool]:
        """Return how much a span looks like the answer: (expected type, alone, not trivial)."""
        text = span.text
        if self._type in ("object", "array"):
            expected = text[0] == ("{" if self._type == "object" else "[")
        else:
            expected = text[0] == "{" or span.alone or bool(_ARRAY_OF_OBJECTS.match(text))
        return expected, span.alone, not re.fullmatch(r"\[\d*\]|\{\}", text)

    def _checked(self, text: str) -> Any:
        """Return a JSON text's value, checked against the schema and converted to `into`."""
        try:
            value = _decode(text, lambda written: exact_number(_decimal(written)))
            # Text that UTF-8 cannot hold would stop whichever request it went into next.
            json.dumps(value, ensure_ascii=False, default=str).encode()
            if schema := self._schema_json:
                exact = _decode(text, _decimal)
                if problems := _first(schema_problems(schema, exact)):
                    raise _UnusableReplyError(problems)
        except RecursionError:
            raise _UnusableReplyError("the JSON nests too deep") from None
        except UnicodeEncodeError:
            raise _UnusableReplyError("the JSON holds half of a surrogate pair") from None
        except ArithmeticError:
            raise _UnusableReplyError("the JSON holds a number that is too large") from None
        return value if self._into is None else _converted(value, self._into)


def _decode(text: str, number: Callable[[str], object]) -> Any:
    """Parse JSON, reading fractions with `number`, or raise _MalformedError."""
    try:
        # Not strict: a line break typed inside a string can mean only one thing.
        return json.loads(
            text, strict=False, object_pairs_hook=_object, parse_float=number, parse_constant=number
        )
    except json.JSONDecodeError as error:
        near = brief(text[max(error.pos - 20, 0) : error.pos + 20], 100)
        reason = error.msg.removesuffix(" at")
        raise _MalformedError(f"this is not valid JSON: {reason}, near {near}") from None
    except ValueError:
        raise _MalformedError("the JSON holds a number that is too large") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return an object's pairs as a dict. A key may repeat only with the same value."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) is not value and found[key] != value:
            raise _MalformedError(f"the key {brief(key)} is given twice, with different values")
    return found


def _decimal(text: str) -> Decimal:
    """Return a JSON number as a Decimal, refusing NaN, infinity and huge numbers."""
    number = Decimal(text)
    too_long = len(text) > _MOST_DIGITS
    if not number.is_finite() or abs(number.adjusted()) > _MOST_EXPONENT or too_long:
        raise _MalformedError(f"{text[:40]} is not a number that JSON can hold")
    return number


def _first(problems: Iterator[ReplyProblem]) -> list[ReplyProblem]:
    """Return the first few distinct problems."""
    return list(dict.fromkeys(islice(problems, _MOST_PROBLEMS**2)))[:_MOST_PROBLEMS]


@lru_cache(maxsize=256)
def _adapter(into: Any) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(into)


def _converted(value: Any, into: Any) -> Any:
    """Return the value as an instance of `into`, or raise with Pydantic's problems."""
    from pydantic import ValidationError

    try:
        try:
            text = json.dumps(value)
        except TypeError:  # a Decimal, which Pydantic's JSON reader would round to a float
            return _adapter(into).validate_python(value, strict=False)
        # As JSON, so that a strict model still reads a date from a string.
        return _adapter(into).validate_json(text)
    except ValidationError as error:
        problems = (
            ReplyProblem(json_path(_steps_in(value, each["loc"], each["type"])), each["msg"])
            for each in error.errors()
        )
        raise _UnusableReplyError(_first(problems)) from None


def _steps_in(value: Any, location: tuple[int | str, ...], kind: str) -> Iterator[int | str]:
    """Yield the steps of a Pydantic error's location, less its names for a union's members."""
    for number, step in enumerate(location, 1):
        listed = isinstance(value, list) and isinstance(step, int) and step < len(value)
        if listed or (isinstance(value, dict) and step in value):
            value = value[step]
            yield step
        elif kind == "missing" and number == len(location):
            yield step
