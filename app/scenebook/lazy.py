"""Lets a package export names whose modules are imported on first use."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_exports(
    namespace: dict[str, Any], homes: dict[str, str]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return a package's `__getattr__` and `__dir__`. `homes` maps each name to its module."""

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        namespace[name] = getattr(import_module(f"scenebook.{homes[name]}"), name)
        return namespace[name]

    return load, lambda: list(namespace["__all__"])
