"""The `python` check: a function of the user's own says whether a reply is good."""

import sys
from collections.abc import Callable, Mapping
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from scenebook.errors import ScenebookError, a_kind


class CheckLoader:
    """Finds the functions that a case file names. Each Python file is run once."""

    def __init__(self, folder: Path, allowed: bool) -> None:
        self._folder = folder
        self._allowed = allowed
        self._modules: dict[Path, ModuleType] = {}

    def load(self, written: Any) -> Any:
        if not self._allowed:
            raise ScenebookError(
                "A `python` check runs code. If you trust this file, pass --allow-python, or "
                "allow_python=True."
            )
        file, _, name = str(written).rpartition(":")
        if not (file.endswith(".py") and name.isidentifier()):
            raise ScenebookError(
                f"Write a `python` check like checks.py:is_short, not {written!r}."
            )
        path = (self._folder / file).resolve()
        if path not in self._modules:
            self._modules[path] = _run(path)
        if not callable(function := getattr(self._modules[path], name, None)):
            raise ScenebookError(f"{file} has no function {name!r}.")
        return function


def _run(path: Path) -> ModuleType:
    spec = spec_from_file_location(f"scenebook_checks_{path.stem}", path)
    assert spec and spec.loader  # as for every .py file
    module = sys.modules[spec.name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise ScenebookError(
            f"Cannot load {str(path)!r}: {type(error).__name__}: {error}"
        ) from None
    return module


def python_failure(
    check: Callable[..., object], reply: str, variables: Mapping[str, Any]
) -> str | None:
    """Only True passes, so that a forgotten `return` cannot."""
    name = getattr(check, "__name__", "the check")
    try:
        result = check(reply, dict(variables))
    except (Exception, SystemExit) as error:
        return f"{name} raised {type(error).__name__}: {error}".removesuffix(": ")
    if isinstance(result, bool):
        return None if result else f"{name} is false"
    if isinstance(result, str):
        return f"{name}: {result}"
    return f"{name} must return True, False or a reason, and gave {a_kind(result)}"
