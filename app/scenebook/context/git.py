"""Finds the lists that Git ignores files by, other than the .gitignore files below a folder."""

import os
import subprocess
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

_SECONDS = 10


class IgnoreList(NamedTuple):
    """One of Git's ignore files, whose patterns are relative to the folder `base`."""

    name: str
    file: Path
    base: Path


def is_top(folder: Path) -> bool:
    """Return whether a folder is the top of a Git working tree."""
    return os.path.lexists(folder / ".git")


def ignore_lists(folder: Path) -> list[IgnoreList]:
    """Return the ignore files that apply to a folder from outside it, in Git's order.

    They are the .gitignore files above it, `info/exclude` and the global excludes. There are none
    outside a repository.
    """
    top = next(filter(is_top, [folder, *folder.parents]), None)
    if top is None:
        return []
    above = folder.parents[: len(folder.relative_to(top).parts)]
    return [
        *(
            IgnoreList(f"{'../' * climb}.gitignore", each / ".gitignore", each)
            for climb, each in enumerate(above, 1)
        ),
        IgnoreList(".git/info/exclude", _common_folder(top) / "info" / "exclude", top),
        IgnoreList("Git's global excludes", _global_excludes(top), top),
    ]


def _common_folder(top: Path) -> Path:
    """Return the repository's shared Git folder.

    In a worktree or a submodule, `.git` is a file that says where the folder is.
    """
    folder = top / ".git"
    with suppress(OSError):
        folder = top / os.fsdecode(folder.read_bytes()).removeprefix("gitdir:").strip()
    with suppress(OSError):
        folder /= os.fsdecode((folder / "commondir").read_bytes()).strip()
    return folder


@lru_cache(maxsize=256)
def _global_excludes(top: Path) -> Path:
    """Return the path of the user's global ignore file.

    Only Git can follow its configuration's includes. `git config` starts no other program.
    """
    command = ["git", "-C", str(top), "config", "--path", "--get", "core.excludesFile"]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, check=False
        )
        if named := os.fsdecode(done.stdout).rstrip("\r\n"):
            return top / named
    except (OSError, subprocess.TimeoutExpired):
        pass  # there is no Git here, so its default stands
    # Path.expanduser would raise for a user with no home.
    settings = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111
    return Path(settings, "git", "ignore")
