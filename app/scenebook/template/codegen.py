"""Builds the Python source of one render function, and compiles it.

Texts, names and nodes reach the function as data, under the names c0, c1 and so on. So nothing
that an author wrote is ever compiled as Python, and templates of one shape share their code.
"""

from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from scenebook.template.uses import Use


class FunctionSource:
    """The lines of a function being written, and the constants that they refer to."""

    def __init__(self, parameters: str) -> None:
        self.lines: list[str] = []
        self.depth = 1
        self._parameters = parameters
        self._uses: list[Use] = []
        self._constants: list[Any] = []
        self._locals = 0

    def constant(self, value: object) -> str:
        """Store a value for the function, and return the name by which its code reads the value."""
        self._constants.append(value)
        return f"c{len(self._constants) - 1}"

    def use(self, use: Use) -> str:
        """Store a `Use`, and return the expression that reads it.

        All uses share one tuple, as every constant adds to the cost of a call.
        """
        self._uses.append(use)
        return f"uses[{len(self._uses) - 1}]"

    def local(self) -> str:
        """Return the name of a new local variable."""
        self._locals += 1
        return f"v{self._locals}"

    def line(self, code: str) -> int:
        """Add a line at the current indent, and return its number for `complete`."""
        self.lines.append(" " * self.depth + code)
        return len(self.lines) - 1

    def complete(self, number: int, code: str) -> None:
        """Append code to an earlier line, whose end depended on the lines after it."""
        self.lines[number] += code

    def open(self, header: str) -> int:
        """Start an indented block with a line such as `if x:`, and return that line's number."""
        number = self.line(header)
        self.depth += 1
        return number

    def close(self) -> None:
        """End the current block, adding `pass` if it is empty."""
        if len(self.lines[-1]) - len(self.lines[-1].lstrip()) < self.depth:
            self.line("pass")
        self.depth -= 1

    def build(self, names: dict[str, Any], *defaults: object) -> Callable[..., Any]:
        """Return the function, with `names` as globals and `defaults` for its last parameters."""
        code = _compiled(self._parameters, len(self._constants), "\n".join(self.lines))
        # Defaults are read faster than a closure's cells, and take less memory.
        return FunctionType(code, names, None, (*defaults, tuple(self._uses), *self._constants))


@lru_cache(maxsize=1024)
def _compiled(parameters: str, constants: int, body: str) -> CodeType:
    """Return the code of a function, cached so that templates of one shape share it."""
    names = "".join(f", c{number}" for number in range(constants))
    module = compile(f"def render({parameters}, uses{names}):\n{body}", "<template>", "exec")
    return next(each for each in module.co_consts if isinstance(each, CodeType))
