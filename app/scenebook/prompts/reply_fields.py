"""The fields that an output schema guarantees to the code that reads a reply."""

from collections.abc import Iterator
from typing import Any

from scenebook.template import limits

_MOST_FIELDS = 10_000  # references can make a small schema describe very many


def fields_lost(before: dict[str, Any] | None, after: dict[str, Any] | None) -> list[str]:
    """Return the paths that the old schema guaranteed, and the new one drops or retypes.

    If `user` is lost, `user.name` is not listed as well.
    """
    kept, lost = _guaranteed(after), []
    for path, kinds in _guaranteed(before).items():
        if path not in kept or (kinds and not (kept[path] and kept[path] <= kinds)):
            lost.append(path)
    inside = tuple(f"{path}{mark}" for path in lost for mark in (".", "[]"))
    return [path for path in lost if not path.startswith(inside)]


def _guaranteed(root: dict[str, Any] | None) -> dict[str, set[str]]:
    """Return each path that a schema requires, with its types. No types means any type."""
    found: dict[str, set[str]] = {}

    def visit(schema: Any, path: str, references: tuple[str, ...], depth: int) -> None:
        if depth > limits.DEPTH or len(found) > _MOST_FIELDS:
            return
        if path:
            found.setdefault(path, set())
        if not isinstance(schema, dict):
            return
        if path:
            found[path] |= set(_strings(schema.get("type")))
        reference, parts = schema.get("$ref"), schema.get("allOf")
        if isinstance(reference, str) and reference not in references:
            visit(_referenced(root, reference), path, (*references, reference), depth + 1)
        if isinstance(parts, list):
            for part in parts:
                visit(part, path, references, depth + 1)
        properties = schema.get("properties")
        for name in _strings(schema.get("required")):
            inner = properties.get(name) if isinstance(properties, dict) else None
            visit(inner, f"{path}.{name}" if path else name, references, depth + 1)
        if "items" in schema:
            visit(schema["items"], f"{path}[]", references, depth + 1)

    visit(root, "", (), 0)
    return found


def _strings(value: Any) -> Iterator[str]:
    """Yield the strings of a keyword that may be one string or a list."""
    return (each for each in (value if isinstance(value, list) else [value]) if type(each) is str)


def _referenced(root: Any, reference: str) -> Any:
    """Return the part of a schema that a `$ref` such as `#/$defs/user` names, or None."""
    for step in reference.split("/")[1:]:
        root = root.get(step) if isinstance(root, dict) else None
    return root
