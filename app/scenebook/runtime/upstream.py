"""The interface of an upstream, which is the database or folder that a Registry follows."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, NamedTuple

from scenebook.prompts.source import Source, Version

if TYPE_CHECKING:
    from scenebook.runtime.buffer.recorder import Recorder


class State(NamedTuple):
    """An upstream's content, with the names `changed` and versions `deleted` since the last."""

    source: Source
    changed: Iterable[str] = ()
    revision: int | None = None
    release: int | None = None
    deleted: Collection[Version] = ()


class Upstream:
    """The base of a database's and a folder's upstream, which a `Poller` reads.

    With `inline`, it is only read on the caller's own thread.
    """

    name: str
    inline = False
    recorder: "Recorder | None" = None  # with usage=True

    def read(self, known: State | None) -> State | None:
        """Return the present state, or None if `known` is still current. This may block."""
        raise NotImplementedError

    def surely_holds(self, known: State) -> bool:
        """Return whether `known` is still current, within 10 ms. When in doubt, return False."""
        return False

    def pending(self) -> object:
        """Return a token for the running query or file read, or None. Any thread may call this."""
        raise NotImplementedError

    def purged(self, deleted: Collection[Version]) -> set[Version]:
        """Return those of the deleted versions whose text has been erased."""
        return set()

    def is_refusal(self, error: BaseException) -> bool:
        """Return whether the error is a denial, as of a wrong password, and not an outage."""
        return False

    def cut_if_hung(self) -> None: ...

    def close(self) -> None: ...

    def before_fork(self) -> None: ...

    def after_fork(self, *, in_child: bool) -> None: ...
