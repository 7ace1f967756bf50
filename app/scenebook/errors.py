"""Every error that scenebook raises, and helpers for wording them.

Each message names the place and the way out.
"""

from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

_NEIGHBOURS = 20


class ScenebookError(Exception):
    """The base of all scenebook errors."""

    def __str__(self) -> str:
        # KeyError would show the repr of the message.
        return Exception.__str__(self)


class SceneNotFoundError(ScenebookError, KeyError):
    """A reference names a scene, version or label that does not exist."""

    def __init__(self, message: str, *, near: Sequence[str] = ()) -> None:
        super().__init__(message)
        self._near = list(near)
        self._search: tuple[str, Iterable[str]] | None = None

    @property
    def near(self) -> list[str]:
        """The names of similar scenes, the closest first."""
        self._find_near()
        return self._near

    def __str__(self) -> str:
        self._find_near()
        return super().__str__()

    def __reduce__(self) -> Any:
        self._find_near()
        return super().__reduce__()

    def _find_near(self) -> None:
        """Search for similar names, once, and add them to the message."""
        if search := self._search:
            name, known = search
            near = self._near = [other for other in near_names(name, known) if other != name]
            advice = _suggestion(near) or " Check the name, or add the scene."
            self.args, self._search = (f"There is no scene {name[:250]!r}.{advice}",), None


class SceneDisabledError(SceneNotFoundError):
    """The scene exists, and none of its versions is active."""


class MissingVariableError(ScenebookError, KeyError):
    """A render was not given every value that the prompt needs.

    Attributes:
        names: All the missing variables and paths, such as `user.name`.
    """

    def __init__(self, message: str, *, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = list(names)


class TemplateError(ScenebookError):
    """A template or scene file is malformed, or cannot render a value that it was given.

    Attributes:
        reason: The message without the place.
        scene: The scene's name, if known.
        file: The file's path, if the template came from a file.
        field: The field at issue, such as `system_prompt`. With no `file`, `line` counts in it.
        line, column: The position, counted from 1, if known.
        problems: When several things are wrong, one `TemplateError` for each.
    """

    def __init__(
        self,
        reason: str,
        *,
        scene: str | None = None,
        file: str | None = None,
        field: str | None = None,
        line: int | None = None,
        column: int | None = None,
        problems: Sequence["TemplateError"] = (),
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.scene = scene
        self.file = file
        self.field = field
        self.line = line
        self.column = column
        self.problems = tuple(problems)

    def __str__(self) -> str:
        if self.file:
            place = ":".join(str(part) for part in (self.file, self.line, self.column) if part)
        else:
            scene = f"Scene {self.scene!r}" if self.scene else None
            line = f"line {self.line}, column {self.column}" if self.line else None
            place = ", ".join(part for part in (scene, self.field, line) if part)
        head = f"{place}: {self.reason}" if place else self.reason
        return "\n  ".join([head, *map(str, self.problems)])


class ReplyProblem(NamedTuple):
    """One thing wrong with a reply. `path` is a JSON path such as `$.steps[0].tool`."""

    path: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


class ReplyError(ScenebookError):
    """A model's reply holds no JSON that fits the scene's output schema.

    Attributes:
        reply: The reply's text, unchanged.
        faults: The things wrong with the reply. Each has a `message` and a JSON `path`, such as
            `$.steps[0].tool`.
        metrics: When `scenebook.llm.Client` made the call, its metrics, as in `Reply.metrics`.
    """

    def __init__(
        self, message: str, *, reply: str = "", faults: Sequence[ReplyProblem] = ()
    ) -> None:
        super().__init__(message)
        self.reply = reply
        self.faults = tuple(faults)
        self.metrics: dict[str, float] = {}

    @property
    def feedback(self) -> str:
        """A message for the model that lists the problems and asks for a corrected reply."""
        problems = [f"- {problem}" for problem in self.faults] or [f"- {self}"]
        request = "Send the whole JSON again, corrected, with nothing before or after it."
        return "\n".join(["Your reply could not be used:", *problems, request])


class ConflictError(ScenebookError):
    """A change is refused because it conflicts with the registry's current state."""


class ForbiddenError(ScenebookError):
    """A user's role or scopes do not allow the action."""


class CaseNotFoundError(ScenebookError, KeyError):
    """No stored case that the user may see has this id."""


class RunNotFoundError(ScenebookError, KeyError):
    """No stored run that the user may see has this id."""


class RequestNotFoundError(ScenebookError, KeyError):
    """No change request has this number."""


class CallNotFoundError(ScenebookError, KeyError):
    """No kept call has this receipt or id, or the user may not see it."""


class BreakingChangeError(ScenebookError):
    """A change is refused because running code could no longer use the prompt.

    For example, the new version requires a variable that callers do not pass.

    Attributes:
        names: The variables concerned.
        impact: The `Impact` that the change would have had.
    """

    def __init__(self, message: str, *, names: Sequence[str] = (), impact: Any = None) -> None:
        super().__init__(message)
        self.names = list(names)
        self.impact = impact


class InjectionError(ScenebookError):
    """A template asked to read a file or run a command, and was refused."""


class StoreError(ScenebookError):
    """The database cannot be reached, has no scenebook tables, or refused a statement."""


class MissingExtraError(ScenebookError, ImportError):
    """A feature needs packages that were not installed."""


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import into an error that names the extra to install."""
    try:
        yield
    except MissingExtraError:
        raise
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the {extra!r} extra ({error}). "
            f'Install it from your clone of scenebook: pip install ".[{extra}]"'
        ) from error


def raise_problems(problems: Sequence[TemplateError]) -> None:
    """Raise the only problem, or one error that lists them all."""
    if len(problems) == 1:
        raise problems[0]
    if problems:
        raise TemplateError(f"{len(problems)} problems; nothing was changed:", problems=problems)


def unknown_scene_error(name: str, known: Iterable[str]) -> SceneNotFoundError:
    """Return the error for a scene that does not exist, which suggests similar `known` names.

    The search runs only if the error is read, since some programs expect to miss.
    """
    error = SceneNotFoundError(f"There is no scene {name[:250]!r}.")
    error._search = name, known
    return error


def near_names(name: str, known: Iterable[str]) -> list[str]:
    """Return up to three of the `known` names that resemble `name`, the closest first."""
    from difflib import get_close_matches

    folded = {candidate.casefold(): candidate for candidate in known}
    word, candidates = name[:200].casefold(), set(folded)
    if len(candidates) > 4 * _NEIGHBOURS:
        # Comparing is slow, and a typo leaves the name's start or its end as it was.
        backwards = _neighbours(word[::-1], (each[::-1] for each in folded))
        candidates = {*_neighbours(word, folded), *(each[::-1] for each in backwards)}
    return [folded[match] for match in get_close_matches(word, candidates, n=3)]


def _neighbours(word: str, words: Iterable[str]) -> list[str]:
    """Return the words that come just before and after `word` in alphabetical order."""
    ordered = sorted(words)
    place = bisect(ordered, word)
    return ordered[max(place - _NEIGHBOURS, 0) : place + _NEIGHBOURS]


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" to append to a message, or "" if no known name is similar."""
    return _suggestion(near_names(name, known))


def _suggestion(near: Sequence[str]) -> str:
    return f" Did you mean {quoted(near, ' or ')}?" if near else ""


def a_kind(value: object) -> str:
    """Return the name of a value's type with its article: "a str", "an int"."""
    name = type(value).__name__
    return f"{'an' if name[0] in 'aeioAEIO' else 'a'} {name}"


def values_by_position(given: tuple[object, ...]) -> TypeError:
    """Return the error for `render("greet", {"name": "A"})`."""
    return TypeError(
        f"A prompt's values are passed by name, not as {a_kind(given[0])}. Write name=value, or "
        "put ** before a dict."
    )


def quoted(names: Iterable[Any], separator: str = ", ") -> str:
    """Return the names in quotes, joined for a message: `'a', 'b'`."""
    return separator.join(map(repr, names))


def some_of(names: Iterable[str], most: int = 5) -> str:
    """Return the first few distinct names for a message: `'a', 'b' and 998 more`."""
    listed = list(dict.fromkeys(names))
    return quoted(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


def plural(count: int, noun: str) -> str:
    """Return a count with its noun, which gains an s unless the count is 1: "1,200 calls"."""
    ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{ending}"
