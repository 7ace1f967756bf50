"""Finds the fields that a Pydantic model or a dataclass hides when it is serialized."""

import dataclasses
from collections.abc import Mapping
from functools import lru_cache
from typing import Any


@lru_cache(maxsize=1024)
def public_fields(kind: Any) -> tuple[str, ...]:
    """Return the names of a dataclass's fields, less the private and the excluded ones."""
    names = (field.name for field in dataclasses.fields(kind))
    return tuple(name for name in names if name[0] != "_" and name not in excluded_fields(kind))


@lru_cache(maxsize=1024)
def excluded_fields(kind: Any) -> frozenset[str]:
    """Return the fields marked with Pydantic's `exclude=True`, in a model or a dataclass."""
    marks: dict[str, list[Any]] = {name: [field] for name, field in _fields(kind).items()}
    if not marks and dataclasses.is_dataclass(kind):
        for field in dataclasses.fields(kind):
            marks[field.name] = [field.default, *getattr(field.type, "__metadata__", ())]
    excluded = {
        name
        for name in marks
        if any(getattr(each, "exclude", None) is True for each in marks[name])
    }
    return frozenset(excluded.union(getattr(kind, "__exclude_fields__", None) or ()))  # Pydantic 1


@lru_cache(maxsize=1024)
def rewritten_fields(kind: Any) -> frozenset[str]:
    """Return the fields that a Pydantic serializer or an `exclude_if` may mask or drop."""
    fields, decorators = _fields(kind), getattr(kind, "__pydantic_decorators__", None)
    if decorators is None:
        return frozenset()
    named = {name for each in decorators.field_serializers.values() for name in each.info.fields}
    if decorators.model_serializers or "*" in named:
        return frozenset(fields)
    for name, field in fields.items():
        marks = (type(each).__name__ for each in field.metadata)
        if getattr(field, "exclude_if", None) or any(each.endswith("Serializer") for each in marks):
            named.add(name)
    return frozenset(named)


def _fields(kind: Any) -> Mapping[str, Any]:
    return getattr(kind, "__pydantic_fields__", None) or {}
