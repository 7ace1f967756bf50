"""Reads the steps of a path such as `user.tags.0` from a value, without running its code."""

import enum
import types
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from scenebook.template.arrays import is_series, to_python
from scenebook.template.fields import excluded_fields, rewritten_fields
from scenebook.template.nodes import Key
from scenebook.template.values import MISSING, UnusableValueError, as_mapping

_CODE = (
    *(type, types.ModuleType, types.FrameType, types.CodeType, types.TracebackType),
    *(types.GeneratorType, types.CoroutineType, types.AsyncGeneratorType),
)
_STORED_FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType)
PLAIN_TYPES = frozenset({str, int, float, bool, list, dict, tuple, type(None)})


def read_step(value: Any, step: str) -> Any:
    """Return the key, index or stored attribute `step` of a value, or MISSING if it has none.

    Raises UnusableValueError for a method, a property, and a private or excluded attribute.
    """
    kind: Any = type(value)
    if kind is not dict and _is_stored_plainly(kind, step):
        found = object.__getattribute__(value, "__dict__").get(step, MISSING)
        if type(found) in PLAIN_TYPES:
            return found
    if hasattr(kind, "__array__") or kind.__module__.startswith("pandas"):
        value = _from_array(value, step)
    if isinstance(value, Mapping):
        key = int(step) if _is_index(step) and (type(step) is Key or step not in value) else step
        return value[key] if key in value else MISSING  # noqa: SIM401 (get may be overridden)
    if _is_index(step):
        listed = isinstance(value, Sequence) and (type(step) is Key or not isinstance(value, str))
        return value[int(step)] if listed and int(step) < len(value) else MISSING
    if type(step) is Key or value is None:
        return MISSING
    if step[0] == "_":
        raise UnusableValueError("is a private attribute, which a template cannot read")
    if step in excluded_fields(kind) or step in rewritten_fields(kind):
        return _as_dumped(value, step)
    found = _attribute(value, step)
    if isinstance(value, _CODE) or isinstance(found, _CODE) or callable(found):
        raise UnusableValueError("is code, not data; a template calls nothing, so pass the result")
    return found


@lru_cache(maxsize=4096, typed=True)
def _is_stored_plainly(kind: Any, step: str) -> bool:
    """Return whether an attribute of this class can be read straight from an instance's dict."""
    return (
        type(step) is not Key
        and step.isidentifier()
        and step[0] != "_"
        and kind.__dictoffset__ != 0
        and not issubclass(kind, (Mapping, *_CODE))
        and not hasattr(kind, "__array__")
        and not any(hasattr(type(vars(base).get(step)), "__get__") for base in kind.__mro__)
        and step not in excluded_fields(kind) | rewritten_fields(kind)
    )


def _from_array(value: Any, step: str) -> Any:
    """Return a NumPy or pandas value in the form from which to read `step`.

    A Series is read by its labels, as in Python, and never by its own attributes.
    """
    if is_series(value):
        if (labelled := as_mapping(value)) is None:
            raise UnusableValueError("is in a Series whose labels repeat; pass a list")
        return labelled
    if hasattr(type(value), "columns"):
        raise UnusableValueError(f"is in a DataFrame; pass that column, as in [{str(step)!r}]")
    plain = to_python(value)
    return value if isinstance(plain, list) and not _is_index(step) else plain


def _as_dumped(model: Any, name: str) -> Any:
    """Return a Pydantic model's field as the model serializes it, or raise if it is excluded.

    So `<<user.token>>` never shows more than `<<user>>` would.
    """
    kind: Any = type(model)
    if name not in excluded_fields(kind):
        dumped = kind.__pydantic_serializer__.to_python(model, by_alias=False)
        if isinstance(dumped, dict) and name in dumped:
            return dumped[name]
    raise UnusableValueError(
        "is excluded from its model's output, so a template cannot read it; "
        "if the model should see it, pass it as a value of its own"
    )


def _is_index(step: str) -> bool:
    """Return whether a step is a number small enough to index a list."""
    return step.isdecimal() and len(step) < 19


def _attribute(value: Any, name: str) -> Any:
    """Return a stored attribute, or MISSING. Raise for a property, which would run code."""
    from inspect import getattr_static

    found = getattr_static(value, name, MISSING)
    if found is MISSING:
        extras = getattr_static(value, "__pydantic_extra__", None)
        stored = extras.__get__(value) if isinstance(extras, _STORED_FIELDS) else None
        return (stored or {}).get(name, MISSING)
    if (
        isinstance(found, _STORED_FIELDS)
        or (isinstance(value, tuple) and name in getattr(type(value), "_fields", ()))
        or (isinstance(value, enum.Enum) and name in ("name", "value"))
    ):
        return getattr(value, name, MISSING)
    if hasattr(type(found), "__get__") and not callable(found):
        # An ORM row keeps its loaded columns in __dict__, behind descriptors that could query.
        stored = getattr(value, "__dict__", {})
        if name in stored:
            return stored[name]
        raise UnusableValueError("is a property; a template calls nothing, so pass the result")
    return found
