"""One version of one scene, wherever it is kept, and its parsed form."""

from collections.abc import Mapping
from copy import copy
from typing import Any, NamedTuple

from scenebook.errors import TemplateError, did_you_mean
from scenebook.prompts.content import EXTENDS, TEXT_FIELDS, Content, check_storable
from scenebook.prompts.references import split_variant
from scenebook.prompts.variables import read_declarations, refuse_unknown_keys
from scenebook.template.nodes import Include, Node, Site
from scenebook.template.syntaxes import SYNTAXES, parse
from scenebook.template.tree import walk


class Origin(NamedTuple):
    """The file that a definition was read from, and the line and column of each field in it."""

    file: str
    positions: Mapping[str, tuple[int, int]]


class Parsed(NamedTuple):
    """The trees of a version's two texts, and the other scenes that it needs.

    `base` is set for a variant that extends, and `settings` for a version with `model: {use: ...}`.
    `includes` has a node for each of those too, so whatever follows includes follows them.
    """

    system: list[Node]
    user: list[Node]
    includes: tuple[Include, ...]
    declarations: dict[str, dict[str, Any]]
    base: str | None = None
    settings: str | None = None


class Definition:
    """One version of a scene as it was written. It is parsed once, on first use.

    Attributes:
        version: Its number, or None outside a database.
        source: `database`, `files`, `override` or `fallback`.
        origin: The file that it was read from, if any, for errors.
        linked, with_base: The linker's caches.
    """

    __slots__ = (
        "_parsed",
        "content",
        "linked",
        "origin",
        "scene",
        "source",
        "version",
        "with_base",
    )

    def __init__(
        self,
        scene: str,
        version: int | None,
        content: Content,
        source: str = "database",
        origin: Origin | None = None,
    ) -> None:
        self.scene = scene
        self.version = version
        self.content = content
        self.source = source
        self.origin = origin
        self.linked: Any = None
        self.with_base: tuple[Content, Definition | None] | None = None
        self._parsed: Parsed | None = None

    @property
    def ref(self) -> str:
        """The version's reference, such as `greet@2`, or only the scene if it has no number."""
        return self.scene if self.version is None else f"{self.scene}@{self.version}"

    def __reduce__(self) -> tuple[Any, ...]:
        return Definition, (self.scene, self.version, self.content, self.source, self.origin)

    def may_include(self) -> bool:
        """Return False if the version surely needs no other scene. This parses nothing."""
        content = self.content
        in_text = any("<<#include" in text for text in content.texts)
        return in_text or content.settings_scene() is not None or self.extends

    @property
    def extends(self) -> bool:
        """Whether this is a variant with `extends: true`, which builds on its parent."""
        if self._parsed is not None:
            return self._parsed.base is not None
        return self.content.meta_value(EXTENDS) is True and bool(split_variant(self.scene)[1])

    def parsed(self) -> Parsed:
        """Return the parsed texts and declarations, or raise TemplateError with the place."""
        if self._parsed is None:
            try:
                self._parsed = self._parse()
            except TemplateError as error:
                raise self.locate(error) from None
        return self._parsed

    def check_declaration_keys(self) -> None:
        """Raise TemplateError if a variable's declaration has an unknown key.

        Readers ignore such a key, so writers have to refuse it.
        """
        try:
            refuse_unknown_keys(self.content.value("variables"))
        except TemplateError as error:
            raise self.locate(error) from None

    def site(self, field: str) -> Site:
        """Return one of the two texts with its place, for parsing and for errors."""
        text = getattr(self.content, field)
        if self.origin is None:
            return Site(text, self.ref, field)
        file, positions = self.origin
        return Site(text, self.ref, field, file, *positions.get(field, (1, 1)))

    def locate(self, error: TemplateError) -> TemplateError:
        """Add this definition's place to an error that names only a field."""
        return locate(error, self.ref, self.origin)

    def _parse(self) -> Parsed:
        content = self.content
        if content.syntax not in SYNTAXES:
            raise TemplateError(unknown_syntax(content.syntax), field="syntax")
        for field in TEXT_FIELDS:
            check_storable(field, getattr(content, field))
        declarations = read_declarations(content.values()["variables"])
        if content.syntax == "command":
            declarations.setdefault("args", {"required": False})
        system, user = parse(content.syntax, *map(self.site, TEXT_FIELDS))
        nodes = walk([*system, *user]) if self.may_include() else ()
        includes = [node for node in nodes if isinstance(node, Include)]
        base = split_variant(self.scene)[0] if self.extends else None
        if base is not None:
            includes = [Include(self.site("meta"), 0, 0, base), *map(copy, includes)]
            for field, tree in zip(TEXT_FIELDS, (system, user), strict=True):
                for node in walk(tree):
                    if isinstance(node, Include):
                        node.ref = include_key(field, node.ref)
        if (settings := content.settings_scene()) is not None:
            includes.append(Include(self.site("model"), 0, 0, settings))
        return Parsed(system, user, tuple(includes), declarations, base, settings)


def include_key(field: str, ref: str) -> str:
    """Return an include's key in a variant that extends, where each text gets its own parent."""
    return f"{field}\0{ref}"


def included_ref(key: str) -> str:
    """Return the reference that an include's key stands for."""
    return key.rpartition("\0")[2]


def unknown_syntax(name: str) -> str:
    """Return the message for a syntax name that does not exist."""
    return (
        f"Unknown syntax {name!r}.{did_you_mean(name, SYNTAXES)} Use one of {', '.join(SYNTAXES)}."
    )


def locate(error: TemplateError, scene: str, origin: Origin | None) -> TemplateError:
    """Add the scene, and the file and line of its field, to an error that has no scene yet."""
    if error.scene is None:
        error.scene = scene
        if origin:
            error.file = origin.file
            error.line, error.column = origin.positions.get(error.field or "", (1, 1))
            if error.field and error.reason.startswith("This "):
                error.reason = f"{error.field} {error.reason.removeprefix('This ')}"
    return error
