"""The nodes of the tree that every syntax parses to.

A "lone tag" is a block or message tag that has a line to itself. That line is not rendered.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from scenebook.errors import TemplateError


class Site(NamedTuple):
    """A template's text and its origin, with the line and column at which the text starts."""

    text: str
    scene: str | None = None
    field: str | None = None
    file: str | None = None
    line: int = 1
    column: int = 1

    def position(self, offset: int) -> tuple[int, int]:
        """Return the line and column of an offset in the text."""
        lines = self.text.count("\n", 0, offset)
        column = offset - self.text.rfind("\n", 0, offset) if lines else self.column + offset
        return self.line + lines, column

    def error(self, offset: int, reason: str) -> TemplateError:
        """Return a TemplateError that points at an offset in the text."""
        line, column = self.position(offset)
        return TemplateError(
            reason, scene=self.scene, file=self.file, field=self.field, line=line, column=column
        )


Path: TypeAlias = tuple[str, ...]  # a variable and the steps into it: ("user", "name")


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
        """The length of the line break that ends this text before a lone tag, or else 0."""
        if not self.before_tag_line:
            return 0
        return 2 if self.text.endswith("\r\n") else 1


@dataclass(slots=True)
class EndOfLines:
    """Marks that no line follows a lone tag, so the line break before that tag is dropped."""


@dataclass(slots=True)
class Tag:
    """A node that was written at `site.text[start:end]`."""

    site: Site
    start: int
    end: int

    @property
    def written(self) -> str:
        """The tag as its author wrote it."""
        return self.site.text[self.start : self.end]

    def error(self, reason: str) -> TemplateError:
        """Return a TemplateError that points at this tag."""
        return self.site.error(self.start, reason)


@dataclass(slots=True)
class Value(Tag):
    """A placeholder such as `<<user.name|truncate:20>>`. Each filter is (name, argument)."""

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
        """Whether this arm is taken when its variable is left out, as with `<<#if not x>>`."""
        return (self.equals == (None,)) != self.negated


@dataclass(slots=True)
class If:
    """An `#if` block: its `#if` and `#elif` arms, and the body of its `#else`."""

    branches: list[Branch]
    otherwise: list["Node"]


@dataclass(slots=True)
class For(Tag):
    """A `#for` loop over a list, or with `key` over a mapping, whose values are then the items."""

    item: str
    path: Path
    body: list["Node"]
    key: str | None = None
    as_python: bool = False  # the items and their order are the value's own
    budget: int | None = None  # of `first_tokens`

    @property
    def names(self) -> tuple[str, ...]:
        """The names that the loop defines inside its body."""
        return (self.key, self.item, "loop") if self.key else (self.item, "loop")


@dataclass(slots=True)
class Include(Tag):
    """`<<#include ref>>`, which stands for another scene's text."""

    ref: str


@dataclass(slots=True)
class Role(Tag):
    """`<<#system>>`, `<<#user>>` or `<<#assistant>>`, which starts a message."""

    role: str


@dataclass(slots=True)
class Messages(Tag):
    """`<<#messages history>>`, which inserts a list of messages."""

    path: Path
    budget: int | None = None  # of `last_tokens`


@dataclass(slots=True)
class Cache(Tag):
    """`<<#cache>>`, the end of a part that providers may cache."""


@dataclass(slots=True)
class Image(Tag):
    """`<<#image photo>>`, which adds an image to the current message."""

    path: Path


@dataclass(slots=True)
class Inject(Tag):
    """A request for outside content: `file`, `shell`, or a kind that the application adds."""

    kind: str
    argument: list[Text | Value]


Node: TypeAlias = (
    Text | EndOfLines | Value | If | For | Include | Role | Messages | Cache | Image | Inject
)
