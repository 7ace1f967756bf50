"""The tree that every syntax parses to."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from scenebook.errors import TemplateError


class Site(NamedTuple):
    """A template's text and where it came from, which turns offsets into places."""

    text: str
    scene: str | None = None
    field: str | None = None
    file: str | None = None
    line: int = 1
    column: int = 1

    def position(self, offset: int) -> tuple[int, int]:
        lines = self.text.count("\n", 0, offset)
        column = offset - self.text.rfind("\n", 0, offset) if lines else self.column + offset
        return self.line + lines, column

    def error(self, offset: int, reason: str) -> TemplateError:
        line, column = self.position(offset)
        return TemplateError(
            reason, scene=self.scene, file=self.file, field=self.field, line=line, column=column
        )


Path: TypeAlias = tuple[str, ...]


class Key(str):
    """A step written `[key]`, which reads an item as Python does and never an attribute."""

    __slots__ = ()


@dataclass(slots=True)
class Text:
    """Literal text. With `before_tag_line`, it ends in the line break before a lone tag."""

    text: str
    before_tag_line: bool = False

    @property
    def line_break(self) -> int:
        """The length of the line break before a lone tag."""
        if not self.before_tag_line:
            return 0
        return 2 if self.text.endswith("\r\n") else 1


@dataclass(slots=True)
class EndOfLines:
    """No line follows a lone tag here, so the line break before that tag is dropped."""


@dataclass(slots=True)
class Tag:
    """A node that was written at `site.text[start:end]`."""

    site: Site
    start: int
    end: int

    @property
    def written(self) -> str:
        return self.site.text[self.start : self.end]

    def error(self, reason: str) -> TemplateError:
        return self.site.error(self.start, reason)


@dataclass(slots=True)
class Value(Tag):
    path: Path
    filters: tuple[tuple[str, Any], ...] = ()


@dataclass(slots=True)
class Branch(Tag):
    """One arm of an `#if`. `equals` holds the literal to compare with, if there is one."""

    path: Path
    negated: bool
    equals: tuple[Any] | None
    body: list["Node"]
    defined: bool = False  # it asks only whether there is a value, even None
    as_python: bool = False  # truth and equality are the value's own

    @property
    def holds_when_absent(self) -> bool:
        return (self.equals == (None,)) != self.negated


@dataclass(slots=True)
class If:
    branches: list[Branch]
    otherwise: list["Node"]


@dataclass(slots=True)
class For(Tag):
    """With `key`, a loop over a mapping, whose values are the items."""

    item: str
    path: Path
    body: list["Node"]
    key: str | None = None
    as_python: bool = False  # the items and their order are the value's own
    budget: int | None = None  # of `first_tokens`

    @property
    def names(self) -> tuple[str, ...]:
        """What the loop binds."""
        return (self.key, self.item, "loop") if self.key else (self.item, "loop")


@dataclass(slots=True)
class Include(Tag):
    ref: str


@dataclass(slots=True)
class Role(Tag):
    role: str


@dataclass(slots=True)
class Messages(Tag):
    path: Path
    budget: int | None = None  # of `last_tokens`


@dataclass(slots=True)
class Cache(Tag):
    """The end of a part that providers may cache."""


@dataclass(slots=True)
class Image(Tag):
    path: Path


@dataclass(slots=True)
class Inject(Tag):
    """A request for outside content: `file`, `shell`, or a kind that the application adds."""

    kind: str
    argument: list[Text | Value]


Node: TypeAlias = (
    Text | EndOfLines | Value | If | For | Include | Role | Messages | Cache | Image | Inject
)
