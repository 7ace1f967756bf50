"""Collects what a render writes, and turns it into messages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, TypeAlias

from scenebook.template import limits
from scenebook.template.limits import TooLargeError as TooLargeError
from scenebook.template.messages import Message, Part, size_of, text_of
from scenebook.template.nodes import Inject, Text


class Filled(NamedTuple):
    """A variable's value inside an injection's argument, kept apart from the template's text."""

    text: str


@dataclass(frozen=True, slots=True)
class Request:
    """An injection that a render reached, with its placeholders filled."""

    tag: Inject
    argument: tuple[str | Filled, ...]


Injected: TypeAlias = Sequence[str | Part]


class _Turn(NamedTuple):
    role: str
    pieces: list[str | Part | Request]


class Output:
    def __init__(self) -> None:
        self.requests: list[Request] = []
        self._turns: list[_Turn | Message] = []
        self._role = ""
        self._pieces: list[str | Part | Request] = []
        self._last_text: Text | None = None
        self._has_value = self._follows_tag = False
        self.size = 0

    def write_text(self, node: Text) -> None:
        self._pieces.append(node.text)
        self._last_text = node
        self._grow(len(node.text))

    def write_value(self, piece: str | Part | Request) -> None:
        if not piece:
            return
        self._pieces.append(piece)
        self._last_text, self._has_value = None, True
        if isinstance(piece, Request):
            self.requests.append(piece)
            self._grow(
                sum(len(each if isinstance(each, str) else each.text) for each in piece.argument)
            )
        else:
            self._grow(size_of(piece))

    def end_lines(self) -> None:
        if self._last_text and self._last_text.before_tag_line:
            self._pieces[-1] = self._last_text.without_line_break()
        self._last_text = None

    def start(self, role: str, *, by_tag: bool) -> None:
        """End the current message. Blank lines beside a message tag are layout, not a message."""
        layout = (by_tag or self._follows_tag) and not self._has_value
        if self._pieces and not (layout and not "".join(map(str, self._pieces)).strip()):
            self._turns.append(_Turn(self._role, self._pieces))
        self._role, self._pieces, self._last_text = role, [], None
        self._has_value, self._follows_tag = False, by_tag

    def splice(self, messages: list[Message]) -> None:
        self.start(self._role, by_tag=True)
        self._turns += messages
        self._grow(sum(len(text_of(message)) + 1 for message in messages))

    def messages(self, injected: Sequence[Injected] = ()) -> list[Message]:
        """The finished messages, given what each of `requests` brought."""
        self._grow(sum(size_of(piece) for pieces in injected for piece in pieces))
        results = iter(injected)
        messages = []
        for turn in self._turns:
            if not isinstance(turn, _Turn):
                messages.append(turn)
            elif content := _content(turn.pieces, results):
                messages.append({"role": turn.role, "content": content})
        # Characters were counted so far, and one is at most four bytes.
        if self.size * 4 > limits.RENDERED_BYTES:
            texts = map(text_of, messages)
            self._grow(sum(len(text.encode(errors="replace")) - len(text) for text in texts))
        return messages

    def _grow(self, size: int) -> None:
        self.size += size
        if self.size > limits.RENDERED_BYTES:
            raise TooLargeError


def _content(pieces: list[str | Part | Request], results: Iterator[Injected]) -> str | list[Part]:
    flat: list[str | Part] = []
    for piece in pieces:
        if isinstance(piece, Request):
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
