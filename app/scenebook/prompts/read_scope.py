"""Hides other tenants' variants from a user whose scope has a selector, such as `*[tenant=b]`.

The server sets the scope once for each request, with `reading_as`. Snapshots and reading
transactions then behave as if the hidden variants did not exist, so a route has nothing to filter.
Writing transactions see everything, because the guard must, and only their errors are concealed.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, lru_cache

from scenebook.errors import ForbiddenError, ScenebookError, SceneNotFoundError, quoted
from scenebook.prompts.definition import Definition
from scenebook.prompts.patterns import covers
from scenebook.prompts.references import split_variant, stored_spelling
from scenebook.prompts.source import Entry, Names, Source
from scenebook.prompts.variants import fit_together

_SELECTOR = re.compile(r"\[[^\[\]=]+=[^\[\]]+\]")
_HINT = re.compile(r" Did you mean [^?]*\?")


@dataclass(frozen=True)
class ReadScope:
    """Decides which variants a user may read. At least one of the `scopes` has a selector."""

    scopes: tuple[str, ...]

    def sees(self, name: str) -> bool:
        """Return whether the user may see a scene.

        The scope `*[tenant=a]` hides `greet[tenant=b]`, but not `greet` or `greet[locale=de]`.
        """
        _, selector = split_variant(stored_spelling(name)) if name[-1:] == "]" else (name, {})
        is_for_us = all(
            any(fit_together({key: value}, selector) for value in values)
            for key, values in self._values.items()
        )
        return is_for_us or covers(self.scopes, name)

    def refusal(self) -> ForbiddenError:
        """Return an error that says nothing of the hidden variant, not even that it exists."""
        return ForbiddenError(
            f"The scope {quoted(self.scopes, ' and ')} hides other variants, and this would name, "
            "include or change one. Ask someone whose scope covers it."
        )

    @contextmanager
    def concealing_errors(self) -> Iterator[None]:
        """Keep hidden names out of the errors that the block raises."""
        try:
            yield
        except ScenebookError as error:
            if not self._names_hidden(str(error)):
                raise
            without_hint = _HINT.sub("", str(error))
            if self._names_hidden(without_hint):
                raise self.refusal() from None
            kind = SceneNotFoundError if isinstance(error, SceneNotFoundError) else ScenebookError
            raise kind(without_hint) from None

    def _names_hidden(self, message: str) -> bool:
        """Return whether a message holds the selector of a hidden variant."""
        return not all(self.sees(f"_{selector}") for selector in _SELECTOR.findall(message))

    @cached_property
    def _values(self) -> dict[str, set[str]]:
        """The values that the scopes' selectors give for each key."""
        values: dict[str, set[str]] = {}
        for key, value in (pair for each in self.scopes for pair in split_variant(each)[1].items()):
            values.setdefault(key, set()).add(value)
        return values


@lru_cache(maxsize=1024)
def read_scope_of(scopes: tuple[str, ...]) -> ReadScope | None:
    """Return the ReadScope for a user's scopes, or None if they may read everything."""
    return ReadScope(scopes) if any("[" in scope for scope in scopes) else None


_current: ContextVar[ReadScope | None] = ContextVar("scenebook.read_scope", default=None)


def current_read_scope() -> ReadScope | None:
    """Return the scope of the request that is being served, or None if it may read everything."""
    return _current.get()


@contextmanager
def reading_as(scope: ReadScope | None) -> Iterator[None]:
    """Make `scope` the current read scope inside the block."""
    token = _current.set(scope)
    try:
        yield
    finally:
        _current.reset(token)


@dataclass(frozen=True, slots=True)
class VisibleSource:
    """A source less the variants that a scope hides."""

    source: Source
    scope: ReadScope

    def entry(self, name: str) -> Entry | None:
        return self.source.entry(name) if self.scope.sees(name) else None

    def version(self, scene: str, number: int | None) -> Definition | None:
        return self.source.version(scene, number) if self.scope.sees(scene) else None

    def names(self) -> Iterable[str]:
        return Names(lambda: filter(self.scope.sees, self.source.names()))
