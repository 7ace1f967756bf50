"""Collects the text, images and injection requests of a render, and turns them into messages."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, repeat
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

from scenebook.template import limits
from scenebook.template.messages import CacheMark, Message, NestedMessage, Part, size_of, text_of
from scenebook.template.nodes import Inject, Text
from scenebook.template.tokens import estimate_content, estimate_message


class Filled(NamedTuple):
    """A variable's value inside an injection's argument, kept apart from the template's text."""

    text: str


@dataclass(frozen=True, slots=True)
class InjectionRequest:
    """An injection that a render reached, with its placeholders filled."""

    tag: Inject
    argument: tuple[str | Filled, ...]


Injected: TypeAlias = Sequence[str | Part]


class _UnjoinedMessage(NamedTuple):
    """A finished message that holds images or injection requests, and so is not joined yet."""

    role: str
    pieces: list[str | Part | InjectionRequest]


class _Place(NamedTuple):
    """A position in an Output: after so many `turns`, and `length` items into `pieces`."""

    turns: int
    pieces: list[Any]
    length: int


class Checkpoint(NamedTuple):
    """An Output's state at one moment, to measure from or to roll back to."""

    place: _Place
    last_piece: list[Any]  # as it was before any `end_lines`
    state: tuple[Any, ...]


_MOST_CACHE_MARKS = 4  # as the providers' APIs allow
_STATE = (
    *("_follows_tag", "_line_break", "_marks", "_not_layout", "_only_text", "_size"),
    *("notices", "role"),
)
_state_of = attrgetter(*_STATE)


class Output:
    """The messages of one render, as they are being written.

    Generated code may create one part way, with the finished `turns`, the current message's `role`,
    and the `size` so far. "Layout" is the template's own blank text, which by itself makes no
    message beside a message tag.
    """

    __slots__ = (*_STATE, "_pieces", "requests", "turns")

    def __init__(
        self,
        turns: list[Any] | None = None,
        role: str = "",
        follows_tag: bool = False,
        size: int = 0,
    ) -> None:
        self.notices: tuple[str, ...] = ()
        self.requests: list[InjectionRequest] = []
        self.turns: list[_UnjoinedMessage | Message] = turns or []
        self.role = role
        self._pieces: list[Any] = []
        self._follows_tag = follows_tag
        self._only_text = True
        self._not_layout = False
        self._line_break = 0
        self._size = size
        self._marks: tuple[_Place, ...] = ()

    def write(self, text: str, not_layout: object, line_break: int) -> None:
        """Add text to the current message.

        `not_layout` is true if the text holds a value or anything but blanks. The last `line_break`
        characters are dropped if `end_lines` is called next.
        """
        if text:
            self._pieces.append(text)
            self._line_break = line_break
            if not_layout:
                self._not_layout = True
            self._size += len(text)
            if self._size > limits.RENDERED_BYTES:
                raise limits.TooLargeError

    def write_text(self, node: Text) -> None:
        """Add a template's literal text to the current message."""
        self.write(node.text, not node.text.isspace(), node.line_break)

    def write_value(self, piece: str | Part | InjectionRequest) -> None:
        """Add a value's text, an image or an injection request to the current message."""
        if isinstance(piece, str):
            self.write(piece, True, 0)
            return
        self._pieces.append(piece)
        self._line_break, self._not_layout, self._only_text = 0, True, False
        if isinstance(piece, InjectionRequest):
            self.requests.append(piece)
            self.grow(
                sum(len(each if isinstance(each, str) else each.text) for each in piece.argument)
            )
        else:
            self.grow(size_of(piece))

    def end_lines(self) -> None:
        """Drop the last line break, if it stood before a lone tag."""
        if self._line_break:
            self._pieces[-1] = self._pieces[-1][: -self._line_break]
            self._line_break = 0

    def start(self, role: str, *, by_tag: bool) -> None:
        """End the current message, and start one for `role`.

        `by_tag` says that a tag such as `<<#user>>` is the cause. Blank lines beside such a tag are
        layout, and make no message.
        """
        if not self._only_text:
            self.turns.append(_UnjoinedMessage(self.role, self._pieces))
        elif (self._not_layout or not (by_tag or self._follows_tag)) and (
            content := "".join(self._pieces)
        ):
            self.turns.append({"role": self.role, "content": content})
        self.role, self._pieces, self._follows_tag = role, [], by_tag
        self._line_break, self._not_layout, self._only_text = 0, False, True

    def splice(self, messages: list[Message]) -> None:
        """End the current message, and add finished messages after it."""
        self.start(self.role, by_tag=True)
        self.turns += messages
        self.grow(sum(len(text_of(message)) + 1 for message in messages))

    def messages(self, injected: Sequence[Injected] = ()) -> list[Message]:
        """Return the finished messages. `injected` has the content for each of `requests`."""
        if injected:
            self.grow(sum(size_of(piece) for pieces in injected for piece in pieces))
        results = iter(injected)
        messages: list[Message] = []
        for turn in self.turns:
            if not isinstance(turn, _UnjoinedMessage):
                messages.append(turn)
            elif content := _content(turn.pieces, results):
                messages.append(NestedMessage(role=turn.role, content=content))
        if self._size > limits.SURELY_FITS:
            check_bytes(self._size, map(text_of, messages))
        return messages

    def mark_cache(self) -> None:
        """Note a `<<#cache>>`. Of too many, the first and the latest are kept."""
        marks = (*self._marks, self._place())
        self._marks = marks if len(marks) <= _MOST_CACHE_MARKS else (marks[0], *marks[2:])

    def cache_marks(self, injected: Sequence[Injected] = ()) -> tuple[CacheMark, ...]:
        """Return the position of each `<<#cache>>` in the list that `messages` returns."""
        answers = dict(zip(map(id, self.requests), injected, strict=True))

        def content(pieces: list[Any]) -> str | list[Part]:
            return _content(
                pieces, (answers[id(p)] for p in pieces if isinstance(p, InjectionRequest))
            )

        marks = []
        for place in self._marks:
            earlier = self.turns[: place.turns]
            count = sum(
                not isinstance(turn, _UnjoinedMessage) or bool(content(turn.pieces))
                for turn in earlier
            )
            before = content(place.pieces[: place.length])
            if isinstance(before, list):
                marks.append(CacheMark(count, sum(len(part.get("text", ".")) for part in before)))
            elif before.strip():
                marks.append(CacheMark(count, len(before)))
            elif count:
                marks.append(CacheMark(count - 1, None))
        return tuple(dict.fromkeys(marks))

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self._place(), self._pieces[-1:], _state_of(self))

    def roll_back(self, checkpoint: Checkpoint) -> None:
        """Take back all that was written since the checkpoint, which must hold no injection."""
        turns, self._pieces, length = checkpoint.place
        del self.turns[turns:]
        self._pieces[max(length - 1, 0) :] = checkpoint.last_piece
        for name, value in zip(_STATE, checkpoint.state, strict=True):
            setattr(self, name, value)

    def tokens_since(self, checkpoint: Checkpoint) -> int:
        """Estimate the tokens that were written since a checkpoint."""
        turns, pieces, length = checkpoint.place
        if pieces is self._pieces:
            return _estimate(pieces[length:])
        ended = sum(
            _estimate(turn.pieces) if isinstance(turn, _UnjoinedMessage) else estimate_message(turn)
            for turn in self.turns[turns:]
        )
        return max(ended + _estimate(self._pieces) - _estimate(pieces[:length]), 0)

    def _place(self) -> _Place:
        return _Place(len(self.turns), self._pieces, len(self._pieces))

    def grow(self, size: int) -> None:
        """Count `size` more characters, and raise TooLargeError past the limit."""
        self._size += size
        if self._size > limits.RENDERED_BYTES:
            raise limits.TooLargeError


def _estimate(pieces: list[Any]) -> int:
    """Estimate the tokens in a message's pieces. An injection counts as empty."""
    return estimate_content(_content(pieces, repeat(())))


def check_bytes(characters: int, texts: Iterable[str]) -> None:
    """Raise TooLargeError if the texts, of so many `characters`, pass the limit as UTF-8."""
    wide = (text for text in texts if not text.isascii())
    if (
        characters > limits.RENDERED_BYTES
        or characters + sum(len(text.encode(errors="replace")) - len(text) for text in wide)
        > limits.RENDERED_BYTES
    ):
        raise limits.TooLargeError


def _content(
    pieces: list[str | Part | InjectionRequest], results: Iterator[Injected]
) -> str | list[Part]:
    """Join a message's pieces, replacing each request with the next of `results`.

    Returns a string if all are text, and otherwise a list of content parts.
    """
    flat: list[str | Part] = []
    for piece in pieces:
        if isinstance(piece, InjectionRequest):
            flat += next(results)
        else:
            flat.append(piece)
    texts = [piece for piece in flat if isinstance(piece, str)]
    if len(texts) == len(flat):
        return "".join(texts)
    parts: list[Part] = []
    for is_text, run in groupby(flat, lambda piece: isinstance(piece, str)):
        if not is_text:
            parts += (piece for piece in run if isinstance(piece, dict))
        elif (text := "".join(map(str, run))).strip():  # APIs refuse a blank text part
            parts.append({"type": "text", "text": text})
    return parts
