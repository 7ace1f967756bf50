"""What a Registry follows: a database or a folder."""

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
    """What a poller follows. With `inline`, it is only read on the caller's own thread."""

    name: str
    inline = False
    recorder: "Recorder | None" = None  # with usage=True

    def read(self, known: State | None) -> State | None:
        """The present state, or None if `known` still holds. May block."""
        raise NotImplementedError

    def surely_holds(self, known: State) -> bool:
        """A check that waits 10 ms at most, and answers False when in doubt."""
        return False

    def pending(self) -> object:
        """What stands for the request that it has yet to answer, or None. Any thread may ask."""
        raise NotImplementedError

    def purged(self, deleted: Collection[Version]) -> set[Version]:
        """Those of the deleted versions whose text has been erased."""
        return set()

    def is_refusal(self, error: BaseException) -> bool:
        """Whether it answered no, as against not answering."""
        return False

    def cut_if_hung(self) -> None: ...

    def close(self) -> None: ...

    def before_fork(self) -> None: ...

    def after_fork(self, *, in_child: bool) -> None: ...
