"""The pieces of a text while it is being compiled, and the Python expressions that join them."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from scenebook.template.codegen import FunctionSource


class Slot(NamedTuple):
    """A local variable of the generated code that holds text, which may be empty.

    Attributes:
        name: The variable's name.
        line_break: An expression for how many of its last characters are a line break before a lone
            tag. It applies only if the text is not empty.
        not_layout: An expression that is true if the text is more than the template's own blanks.
        has_value: The text may hold a caller's value, so its size has to be checked.
    """

    name: str
    line_break: str
    not_layout: str
    has_value: bool = True


class Literal(NamedTuple):
    """A template's own text. Its last `line_break` characters end the line before a lone tag."""

    text: str
    line_break: int

    def in_slot(self, source: FunctionSource) -> Slot:
        """Write code that puts this text in a local, for an arm that may not be taken."""
        name = source.local()
        source.line(f"{name} = {source.constant(self.text)}")
        return Slot(name, str(self.line_break), name if self.text.strip() else "", has_value=False)


Piece: TypeAlias = Literal | Slot


def joined(pieces: Sequence[Piece], source: FunctionSource) -> str:
    """Return the expression that joins the pieces into one string."""
    names = [each.name if isinstance(each, Slot) else source.constant(each.text) for each in pieces]
    return names[0] if len(names) == 1 else "f'" + "".join(f"{{{each}}}" for each in names) + "'"


def line_break(pieces: Sequence[Piece], otherwise: str = "0") -> str:
    """Return an expression for the length of the pieces' final line break before a lone tag.

    The expression gives `otherwise` if every piece is empty.
    """
    code = otherwise
    for piece in pieces:
        if isinstance(piece, Literal):
            code = str(piece.line_break)
        elif code != piece.line_break:
            code = f"{piece.line_break} if {piece.name} else {code}"
    return code


def not_layout(pieces: Sequence[Piece]) -> str:
    """Return an expression that is true if the pieces hold a value or any text but blanks."""
    if any(isinstance(piece, Literal) and piece.text.strip() for piece in pieces):
        return "True"
    slots = (piece.not_layout for piece in pieces if isinstance(piece, Slot))
    return " or ".join(filter(None, slots)) or "False"
