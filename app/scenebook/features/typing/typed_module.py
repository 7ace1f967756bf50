"""Writes the Python module that lets a type checker know each scene and its variables."""

import keyword
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from scenebook.errors import ScenebookError
from scenebook.features.typing.signatures import Parameter, Signature
from scenebook.files.saving import write_files
from scenebook.files.text import read_text
from scenebook.template import limits

_TITLE = '"""Types for the prompts. `scenebook types` writes this file, so do not edit it."""'

_OPENING = """\
# These classes only describe, and each method takes less than the one that it overrides.
# mypy: disable-error-code="empty-body, override, explicit-override"
# pyright: reportIncompatibleMethodOverride=false, reportImplicitOverride=false
# pyright: reportUnusedImport=false, reportUnusedClass=false, reportSelfClsParameterName=false
# ruff: noqa
# fmt: off

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from scenebook import Prompt, Registry, Rendered, Snapshot

__all__ = ["TypedRegistry", "TypedSnapshot", "typed"]


def typed(registry: Registry) -> TypedRegistry:
    \"""The same Registry, whose scenes and variables a type checker now knows.\"""
    return cast(TypedRegistry, registry)


if not TYPE_CHECKING:
    TypedRegistry, TypedSnapshot = Registry, Snapshot
else:
    from collections.abc import Iterator, Mapping, Sequence, Set, ValuesView
    from dataclasses import Field
    from datetime import datetime
    from decimal import Decimal
    from typing import Any, ClassVar, Literal, Never, NotRequired, Protocol, TypeAlias
    from typing import TypedDict, TypeVar, Unpack, overload

    _T = TypeVar("_T", covariant=True)

    class _Sequence(Protocol[_T]):
        \"""A list or a tuple, but not a text, whose `in` takes only text.\"""
        def __iter__(self) -> Iterator[_T]: ...
        def __contains__(self, value: object, /) -> bool: ...
        def count(self, value: Never, /) -> int: ...

    class _Dataclass(Protocol):
        __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    class _Model(Protocol):
        def model_dump(self) -> Any: ...

    _List: TypeAlias = _Sequence[_T] | Set[_T] | ValuesView[_T]
    _Object: TypeAlias = Mapping[Any, object] | _Dataclass | _Model
    _Where: TypeAlias = Mapping[str, object] | None
"""

_OPTIONS = "*, where: _Where = None, rollout_key: object = None"
_SNAPSHOT = f"snapshot(self, at: datetime | int | None = None, {_OPTIONS}) -> TypedSnapshot: ..."
_CLOSING = f"""
    class TypedSnapshot(_Scenes, Snapshot): ...  # type: ignore[misc, unused-ignore]

    class TypedRegistry(_Scenes, Registry):  # type: ignore[misc, unused-ignore]
        def {_SNAPSHOT}
        async def a{_SNAPSHOT}
"""
_MOST_OVERLOADS = 49
_NO_OVERLAP_CHECK = """\
# mypy gives up on comparing this many overloads with each other. Calls are still checked.
# mypy: ignore-errors
"""


def typed_module(signatures: Sequence[Signature]) -> str:
    """Return the source of the module that types these scenes.

    Users' names and descriptions are only ever written as literals or checked identifiers.
    """
    module = _Module()
    prompts = [module.prompt_class(each) for each in signatures]
    methods = []
    for prefix in ("def ", "async def a"):
        renders, gets = [], []
        for each, prompt in zip(signatures, prompts, strict=True):
            scene = f"Literal[{', '.join(map(repr, each.names))}]"
            body = f"{each.description!r}; ..." if each.description else "..."
            arguments = module.arguments(_with_options(each.parameters), scene)
            renders.append(f"{prefix}render({arguments}) -> Rendered: {body}")
            gets.append(f"{prefix}get(self, ref: {scene}, {_OPTIONS}) -> {prompt}: {body}")
        methods += [*_overloaded(renders), *_overloaded(gets)]
    lines = [*module.definitions, "", "class _Scenes(Protocol):", *_indented(methods or ["..."])]
    skip = _NO_OVERLAP_CHECK if len(signatures) > _MOST_OVERLOADS else ""
    return f"{_TITLE}\n\n{skip}{_OPENING}" + "\n".join([*_indented(lines), _CLOSING])


def is_current(path: Path, text: str) -> bool:
    """Return whether the file exists and holds exactly this text."""
    return path.is_file() and read_text(path, limits.RENDERED_BYTES) == text


def save_module(path: Path, text: str) -> None:
    """Write the module, or raise ScenebookError if the file there is not a generated one."""
    present = read_text(path, limits.RENDERED_BYTES) if path.exists() else ""
    if present.strip() and _TITLE not in present:
        raise ScenebookError(
            f"{str(path)!r} was not written by `scenebook types`, so it is left alone. "
            "Choose another file."
        )
    write_files(path.parent, {path: text.encode()})


class _Module:
    """The classes that the overloads refer to. Scenes that take the same variables share them."""

    def __init__(self) -> None:
        self.definitions: list[str] = []
        self._names: dict[object, str] = {}

    def prompt_class(self, signature: Signature) -> str:
        """Return the name of a Prompt subclass with this signature, defining it if needed."""
        parameters, key = signature.parameters, (signature.parameters, signature.for_system)
        if key not in self._names:
            whole = self.arguments(parameters)
            some = self.arguments([each._replace(required=False) for each in parameters])
            system = self.arguments(
                [each._replace(required=each.name in signature.for_system) for each in parameters]
            )
            name = self._names[key] = f"_Prompt{len(self._names)}"
            self.definitions += [
                "",
                f"class {name}(Prompt):",
                f"    def render({whole}) -> Rendered: ...",
                f"    async def arender({whole}) -> Rendered: ...",
                f"    def render_system({system}) -> str: ...",
                f"    def partial({some}) -> Prompt: ...",
            ]
        return self._names[key]

    def arguments(self, parameters: Sequence[Parameter], scene: str | None = None) -> str:
        """Return a method's parameter list. `scene` is the type of a leading `ref` parameter."""
        taken = {each.name for each in parameters}
        written = [_unused("self", taken)]
        if scene:
            written.append(f"{_unused('ref', taken)}: {scene}")
        if not all(map(_can_be_argument, taken)):
            keywords = [f"**{_unused('variables', taken)}: Unpack[{self._mapping(parameters)}]"]
        else:
            keywords = ["*"] if parameters else []
            keywords += (
                f"{name}: {annotation}{'' if required else ' = ...'}"
                for name, annotation, required in parameters
            )
        return ", ".join([*written, "/", *keywords])

    def _mapping(self, parameters: Sequence[Parameter]) -> str:
        """Return the name of a TypedDict of the parameters, whose keys may be such as `class`."""
        if (key := tuple(parameters)) not in self._names:
            name = self._names[key] = f"_Variables{len(self._names)}"
            fields = ", ".join(
                f"{each!r}: {annotation if required else f'NotRequired[{annotation}]'}"
                for each, annotation, required in parameters
            )
            self.definitions += ["", f"{name} = TypedDict({name!r}, {{{fields}}})"]
        return self._names[key]


def _with_options(parameters: Sequence[Parameter]) -> list[Parameter]:
    """Add the options that `render` takes, unless the scene has variables of their names."""
    options = (Parameter("where", "_Where", False), Parameter("rollout_key", "object", False))
    taken = {each.name for each in parameters}
    return [*parameters, *(each for each in options if each.name not in taken)]


def _overloaded(methods: list[str]) -> Iterator[str]:
    """Yield the methods' lines, each after `@overload` if there are several."""
    for method in methods:
        if len(methods) > 1:
            yield "@overload"
        yield method


def _can_be_argument(name: str) -> bool:
    """Return whether a variable's name can be written as a keyword parameter."""
    # Python reads µ in a name as μ, and changes names that start with two underscores.
    is_as_written = unicodedata.normalize("NFKC", name) == name and not name.startswith("__")
    return name.isidentifier() and is_as_written and not keyword.iskeyword(name)


def _unused(name: str, taken: set[str]) -> str:
    """Return `name`, with underscores added until it is not in `taken`."""
    while name in taken:
        name += "_"
    return name


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]
