"""The folder that templates may read, and the commands that they may run in it."""

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path

from scenebook.context.fetcher import Answer, Fetcher
from scenebook.errors import InjectionError, needs_extra
from scenebook.prompts.injection import Injections, Injector
from scenebook.template import limits


class Workspace:
    """The folder that templates may read, and the policy for the commands that they run.

    Secret and ignored files are left out, and `<<#file>>` raises InjectionError for a path that it
    cannot read.

    Args:
        root: The folder. No path may lead out of it, and commands start in it.
        allow: Commands that run without approval, by their first whole words, as in "git diff".
        deny: Commands that are always refused.
        confirm: Gets a render's other commands in one call. It returns True, False, or "always" to
            approve them for the life of this Workspace.
        approve_all: Run every command that is not denied, without asking.
        strict: Raise InjectionError when a folder or a command loses content to a limit. Otherwise
            the text gets a mark, and the render a notice.
        timeout: The seconds that a command may take.
        max_file_bytes: The most bytes of a file, or of a folder's files together.
        max_output_bytes: The most bytes of a command's output.
        cache_seconds: How long a command's output is reused.
        injectors: The function for each KIND of `<<#inject KIND ARGUMENT>>`.

    Raises:
        InjectionError: `root` is not a folder, or a rule, a limit or an injector's kind is invalid.
        MissingExtraError: The `context` extra is not installed.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        allow: Iterable[str] = (),
        deny: Iterable[str] = (),
        confirm: Callable[[list[str]], Answer | Awaitable[Answer]] | None = None,
        approve_all: bool = False,
        strict: bool = False,
        timeout: float = 30.0,
        max_file_bytes: int = 5 * limits.MB,
        max_output_bytes: int = limits.MB,
        cache_seconds: float = 0.0,
        injectors: Mapping[str, Injector] | None = None,
    ) -> None:
        with needs_extra("context", "A Workspace"):
            import scenebook.context.files  # noqa: F401
            from scenebook.context.policy import Policy
        self._root = Path(os.path.realpath(Path(root).expanduser()))
        if not self._root.is_dir():
            raise InjectionError(f"The workspace {str(root)!r} is not a folder. Name one that is.")
        if not (timeout > 0 and max_file_bytes > 0 and max_output_bytes > 0):
            raise InjectionError("timeout, max_file_bytes and max_output_bytes must be above 0.")
        injectors = dict(injectors or {})
        if taken := injectors.keys() & {"file", "shell"}:
            raise InjectionError(f"The kind {min(taken)!r} is built in. Rename your injector.")
        self._fetcher = Fetcher(
            root=self._root,
            policy=Policy(allow, deny),
            confirm=confirm,
            approve_all=approve_all,
            strict=strict,
            timeout=timeout,
            max_file_bytes=max_file_bytes,
            max_output_bytes=max_output_bytes,
            cache_seconds=cache_seconds,
            injectors=injectors,
        )

    @property
    def root(self) -> Path:
        """The folder, as an absolute path with its links resolved."""
        return self._root

    def __repr__(self) -> str:
        return f"<Workspace {str(self._root)!r}>"


def fetcher_of(workspace: Workspace) -> Injections:
    """Return the object that answers a render's injections for a Workspace."""
    return workspace._fetcher
