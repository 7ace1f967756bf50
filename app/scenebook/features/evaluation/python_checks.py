"""Loads and runs `python` checks, in which a user's own function says whether a reply is good."""

import ast
import asyncio
import inspect
import re
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from hashlib import sha256
from importlib import import_module, invalidate_caches
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from textwrap import dedent
from types import ModuleType
from typing import Any

from scenebook.errors import ScenebookError, a_kind
from scenebook.template.arrays import to_python

PYTHON_ONLY_IN_FILES = (
    "a `python` check runs code, so it cannot be stored. Keep that case in a file, for "
    "`scenebook eval --cases`."
)


class CheckLoader:
    """Finds the functions that a case file names. Each Python file is run once."""

    def __init__(self, folder: Path, allowed: bool) -> None:
        self._folder = folder.resolve()
        self._allowed = allowed
        self._modules: dict[str, tuple[ModuleType, _Imports]] = {}

    def load(self, written: Any) -> Callable[..., Any]:
        """Return the function that `checks.py:is_short` or `package.module:is_short` names."""
        if not self._allowed:
            raise ScenebookError(
                "A `python` check runs code. If you trust this file, pass --allow-python, or "
                "allow_python=True."
            )
        place, _, name = str(written).rpartition(":")
        place = place.removesuffix(":")  # as pytest spells it
        is_module = all(part.isidentifier() for part in place.split("."))
        if not ((place.endswith(".py") or is_module) and name.isidentifier()):
            raise ScenebookError(
                f"Write a `python` check like checks.py:is_short, not {written!r}."
            )
        if place not in self._modules:
            self._modules[place] = self._import(place)
        module, imports = self._modules[place]
        if not callable(function := getattr(module, name, None)):
            raise ScenebookError(f"{place} has no function {name!r}.")

        @wraps(function)
        def check(*arguments: Any) -> Any:
            with imports.in_effect():  # the function may have imports of its own
                return _awaited(function(*arguments))

        return check

    def _import(self, place: str) -> tuple[ModuleType, "_Imports"]:
        """Run a file or import a module, and return it with the imports that it may use."""
        path = (self._folder / place).resolve() if place.endswith(".py") else None
        imports = _Imports(path.parent if path else self._folder)
        try:
            with imports.in_effect():
                return _run_file(path) if path else import_module(place), imports
        except (Exception, SystemExit) as error:
            raise ScenebookError(
                f"Cannot load {str(path or place)!r}: {type(error).__name__}: {error}"
            ) from None


class _Imports:
    """Lets a check import the modules beside it, and those of the project in the working folder.

    The modules beside it stay its own, since two folders of cases may each have a `helpers.py`.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._paths = [str(each) for each in (folder, Path.cwd(), Path.cwd() / "src")]
        self._own: dict[str, ModuleType] = {}

    @contextmanager
    def in_effect(self) -> Iterator[None]:
        """Put the check's folders on `sys.path` and its modules in `sys.modules`, for a block."""
        loaded = set(sys.modules)
        sys.modules.update({name: each for name, each in self._own.items() if name not in loaded})
        sys.path[:0] = self._paths
        invalidate_caches()
        try:
            yield
        finally:
            for path in self._paths:
                sys.path.remove(path)
            for name in sys.modules.keys() - loaded:
                file = getattr(sys.modules[name], "__file__", None)
                if file and Path(file).parent == self._folder:
                    self._own[name] = sys.modules.pop(name)


def _run_file(path: Path) -> ModuleType:
    """Run a file as a module of a package that stands for its folder, so `from . import` works."""
    package = ModuleType(f"scenebook_checks_{sha256(bytes(path.parent)).hexdigest()[:8]}")
    package.__path__ = [str(path.parent)]
    sys.modules[package.__name__] = package
    spec = spec_from_file_location(f"{package.__name__}.{path.stem.replace('.', '_')}", path)
    assert spec and spec.loader  # as for every .py file
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def check_function(check: Callable[..., object]) -> None:
    """Raise ValueError for a function that could not judge any reply."""
    name, own = _name_of(check), inspect.unwrap(check)
    if not _argument_count(check):
        raise ValueError(f"{name} must take the reply, or the reply and the variables.")
    if inspect.isgeneratorfunction(own) or inspect.isasyncgenfunction(own):
        raise ValueError(f"{name} yields. It must return True, False or a reason.")
    body = _body_of(check)
    if body and not any(isinstance(n, ast.Assert | ast.Raise) or _gives_value(n) for n in body):
        raise ValueError(f"{name} neither returns nor asserts anything, so it checks nothing.")


def python_failure(
    check: Callable[..., object], reply: str, variables: Mapping[str, Any]
) -> str | None:
    """Return why the reply fails the check, or None. Call it where no event loop is running.

    Returning nothing passes only a function that just asserts, so a forgotten `return` cannot.
    """
    name = _name_of(check)
    try:
        result = _awaited(check(*(reply, dict(variables))[: _argument_count(check)]))
    except (Exception, SystemExit) as error:
        return f"{name} raised {type(error).__name__}: {error}".removesuffix(": ")
    match result:
        case (passed, reason) | {"pass": passed, "reason": reason} if to_python(passed) is False:
            return f"{name}: {reason}"
        case (passed, _) | {"pass": passed} if isinstance(to_python(passed), bool):
            result = passed
    result = to_python(result)
    if isinstance(result, bool | re.Match):
        return None if result else f"{name} is false"
    if isinstance(result, str):
        return f"{name}: {result}"
    if result is None and (body := _body_of(check)) and not any(map(_gives_value, body)):
        return None
    return f"{name} must return True, False or a reason, and gave {a_kind(result)}"


def _awaited(result: Any) -> Any:
    """Return a check's result, after running it to the end if the check is async."""

    async def wait(awaitable: Awaitable[Any]) -> Any:
        return await awaitable

    return asyncio.run(wait(result)) if inspect.isawaitable(result) else result


def _name_of(check: object) -> str:
    return getattr(check, "__name__", "the check")


def _argument_count(check: Callable[..., object]) -> int:
    """Return 2 if a check takes the reply and the variables, 1 if only the reply, and else 0.

    A second argument with a default, as in `limit=400`, gets the variables only if it is named
    `variables` or its default is None.
    """
    try:
        signature = inspect.signature(check)
    except ValueError:  # one of Python's own, such as bool
        return 1
    parameters = list(signature.parameters.values())
    is_option = False
    if len(parameters) > 1:
        second = parameters[1]
        has_default = second.default is not second.empty and second.default is not None
        is_option = has_default and second.name != "variables"
    for count in (1,) if is_option else (2, 1):
        try:
            signature.bind(*[None] * count)
        except TypeError:
            continue
        return count
    return 0


def _body_of(check: Callable[..., object]) -> list[ast.AST]:
    """Return every syntax node of a function, or an empty list if it has no `def` to read."""
    if getattr(check, "__name__", "<lambda>") == "<lambda>":
        return []
    try:
        return list(ast.walk(ast.parse(dedent(inspect.getsource(check)))))
    except (OSError, TypeError, SyntaxError):
        return []


def _gives_value(node: ast.AST) -> bool:
    return isinstance(node, ast.Return) and node.value is not None
