"""Turns a `shell` request into a script whose text holds none of the values.

Bash gets each value as an argument and keeps it in a read-only variable, and the script refers to
that variable. So no value is ever parsed, even if the script was misread here.
"""

import re
import secrets
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from scenebook.context.grammar import read_script
from scenebook.context.programs import Invocation, Invocations
from scenebook.context.result import RefusedError
from scenebook.template.output import Filled

SCRIPT_BYTES = 4 * 1024  # the grammar takes quadratic time over broken syntax
VALUE_BYTES = 100 * 1024  # Linux takes no argument longer than 128 KB
VALUES = 100


@dataclass(frozen=True, slots=True)
class Command:
    """A shell command that is ready for the policy to judge and for Bash to run.

    Attributes:
        identity: The key under which its approval and its output are remembered.
        shown: The command with its values in place, for people to read.
        script: The text that Bash runs, which refers to the values as variables.
        values: The placeholders' values, which Bash gets as arguments.
        calls: Every program that it is known to start.
        doubts: Its constructs that no `allow` rule can cover, such as a loop.
        unclear: Its parts that may start programs that are not in `calls`.
    """

    identity: Hashable
    shown: str
    script: str
    values: Sequence[str]
    calls: Sequence[Invocation]
    doubts: Sequence[str]
    unclear: Sequence[str]


def prepare(argument: Sequence[str | Filled]) -> Command:
    """Return the Command for the text and the values of a `shell` tag.

    Raises RefusedError unless every value is sure to be plain text in one argument.
    """
    prefix = f"scenebook{secrets.token_hex(6)}"
    values: dict[str, str] = {}
    text = ""
    for piece in argument:
        if isinstance(piece, Filled):
            marker = f"{prefix}x{len(values)}x"
            values[marker] = _passable(piece.text, "A value", VALUE_BYTES)
        text += marker if isinstance(piece, Filled) else piece
        if len(values) > VALUES:
            raise RefusedError(f"It holds more than {VALUES} placeholders. Use fewer.")
    parsed = read_script(_passable(text, "The command", SCRIPT_BYTES), values)
    calls = Invocations()
    for words in parsed.commands:
        calls.add(Invocation(words))
    unclear = [*parsed.unclear, *calls.unclear]

    if values.keys() - parsed.placed.keys():
        calls.misused.append(
            "outside the arguments of a command, such as in a here-document, arithmetic, a test, "
            "an assignment or a redirection, or straight after $ or a backslash"
        )
    if values and (risks := [*unclear, *calls.fed]):
        calls.misused.append(f"beside {risks[0]}, which might run it")
    if calls.misused:
        place = re.sub(f"{prefix}x[0-9x]*", "...", calls.misused[0])
        raise RefusedError(
            f"A value stands {place}. It cannot be kept plain text there. Make it an argument of "
            "an ordinary command, or of a script."
        )

    markers = re.compile(f"{prefix}x[0-9]+x")
    shown = markers.sub(lambda found: parsed.placed[found[0]].literal(values[found[0]]), text)
    script = markers.sub(lambda found: parsed.placed[found[0]].reference(found[0]), text)
    if values:
        kept = " ".join(f'{name}="${{{number}}}"' for number, name in enumerate(values, 1))
        script = f"readonly {kept}; set --; {script}"
    doubts = [*parsed.doubts, *calls.doubts]
    return Command(tuple(argument), shown, script, [*values.values()], calls.found, doubts, unclear)


def _passable(text: str, what: str, limit: int) -> str:
    """Return `text`, or raise RefusedError if it is too long or no process could take it."""
    if len(text) > limit or len(text.encode(errors="replace")) > limit:
        raise RefusedError(f"{what} is over the limit of {limit // 1024} KB. Put it in a file.")
    if re.search("[\0\ud800-\udfff]", text):
        raise RefusedError(
            f"{what} holds a NUL character or a lone surrogate, which no command can take. "
            "Remove it."
        )
    return text
