"""The scene files that a folder is compared with: another folder, or its own at a git commit."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from scenebook.errors import ScenebookError

_SYMLINK = b"120000"
_OR_A_FOLDER = "Give --against a folder, or a commit of the repository that holds --folder."


class BaseFolder(NamedTuple):
    """`is_own` means the folder itself, or the very commit that is checked out."""

    path: Path
    is_own: bool


@contextmanager
def base_folder(folder: Path, against: str) -> Iterator[BaseFolder]:
    """Neither the working tree nor git's index is touched."""
    folder, other = folder.resolve(), Path(against)
    commit = _commit(folder, against)
    if other.is_dir():
        if commit and other.name == against:
            raise ScenebookError(
                f"{against!r} is both a folder and a git reference. Write ./{against} for the "
                f"folder, or {against}~0 for the reference."
            )
        yield BaseFolder(other, other.resolve() == folder)
        return
    if not commit:
        raise ScenebookError(
            f"{against!r} is neither a folder nor a commit that git knows. In a shallow clone, "
            "fetch it first."
        )
    top = Path(os.fsdecode(_git(folder, "rev-parse", "--show-toplevel").removesuffix(b"\n")))
    with TemporaryDirectory() as temporary:
        index, tree = Path(temporary, "index"), Path(temporary, "tree")
        _git(top, "read-tree", commit, index=index)
        # From the whole repository, since a link in the folder may lead to shared fragments.
        wanted = b"".join(
            entry.partition(b"\t")[2] + b"\0"
            for entry in _git(top, "ls-files", "--stage", "-z", index=index).split(b"\0")
            if entry.startswith(_SYMLINK) or entry.lower().endswith(b".md")
        )
        _git(top, "checkout-index", f"--prefix={tree}/", "-z", "--stdin", index=index, fed=wanted)
        inside = folder.relative_to(top.resolve())
        if not (tree / inside).is_dir():
            raise ScenebookError(
                f"{against} has no scene files in {inside.as_posix()!r}. If the folder has moved, "
                "give a copy of the old one to --against."
            )
        yield BaseFolder(tree / inside, commit == _commit(folder, "HEAD"))


def _commit(folder: Path, reference: str) -> str:
    """Empty if git knows no such commit."""
    asked = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{reference}^{{commit}}")
    try:
        return _git(folder, *asked).decode().strip()
    except ScenebookError:
        if Path(reference).is_dir():  # two folders need no git
            return ""
        raise


def _git(folder: Path, *arguments: str, index: Path | None = None, fed: bytes = b"") -> bytes:
    environment = {**os.environ, **({"GIT_INDEX_FILE": str(index)} if index else {})}
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=environment, input=fed, capture_output=True
        )
    except OSError as error:
        raise ScenebookError(f"Cannot run git: {error.strerror}. {_OR_A_FOLDER}") from None
    if done.returncode and done.stderr:
        said = done.stderr.decode(errors="replace").strip()
        raise ScenebookError(f"git failed in {str(folder)!r}: {said}\n{_OR_A_FOLDER}")
    return done.stdout
