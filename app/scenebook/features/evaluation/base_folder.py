"""Finds the scene files to compare a folder with: another folder, or its own at a git commit."""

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
    """The old side of a comparison of folders.

    `is_own` is true if that is the new folder itself, or the very commit that is checked out.
    `workspace` is the old side's copy of the workspace, or None if both sides share one.
    """

    path: Path
    is_own: bool
    workspace: Path | None = None
    warning: str | None = None


@contextmanager
def base_folder(folder: Path, against: str, workspace: Path | None = None) -> Iterator[BaseFolder]:
    """Yield the folder `against`, or a copy of `folder` from where the branch left that reference.

    The copy lasts as long as the block. Neither the working tree nor git's index is touched.
    """
    folder, other = folder.resolve(), Path(against)
    if workspace:
        workspace = workspace.expanduser().resolve()
    commit = _commit(folder, against)
    if other.is_dir():
        if commit and other.name == against:
            raise ScenebookError(
                f"{against!r} is both a folder and a git reference. Write ./{against} for the "
                f"folder, or {against}~0 for the reference."
            )
        other = other.resolve()
        yield BaseFolder(other, other == folder, _workspace_beside(other, folder, workspace))
        return
    if not commit:
        raise ScenebookError(
            f"{against!r} is neither a folder nor a commit that git knows. In a shallow clone, "
            "fetch it first."
        )
    top = Path(os.fsdecode(_git(folder, "rev-parse", "--show-toplevel").removesuffix(b"\n")))
    top, warning = top.resolve(), None
    if fork := _git(folder, "merge-base", commit, _commit(folder, "HEAD") or commit).strip():
        commit = fork.decode()
    else:
        warning = (
            f"Git cannot tell where this branch left {against}, so it is compared with {against} "
            "as it is now. In a shallow clone, fetch the whole history."
        )
    workspace_path = (
        workspace.relative_to(top) if workspace and workspace.is_relative_to(top) else None
    )
    with TemporaryDirectory() as temporary:
        index, tree = Path(temporary, "index"), Path(temporary, "tree")
        _git(top, "read-tree", commit, index=index)
        # From the whole repository, since a link in the folder may lead to shared fragments.
        listing = ("ls-files", "--stage", "-z")
        entries = [
            entry
            for entry in _git(top, *listing, index=index).split(b"\0")
            if entry.startswith(_SYMLINK) or entry.lower().endswith((b".md", b".gitignore"))
        ]
        if workspace_path:
            entries += _git(top, *listing, "--", f":(literal){workspace_path}", index=index).split(
                b"\0"
            )
            (tree / workspace_path).mkdir(parents=True, exist_ok=True)
        wanted = b"".join({entry.partition(b"\t")[2] + b"\0" for entry in entries if entry})
        _git(top, "checkout-index", f"--prefix={tree}/", "-z", "--stdin", index=index, fed=wanted)
        inside = folder.relative_to(top)
        if not (tree / inside).is_dir():
            raise ScenebookError(
                f"{against} has no scene files in {inside.as_posix()!r}. If the folder has moved, "
                "give a copy of the old one to --against."
            )
        (tree / ".git").mkdir(exist_ok=True)  # so that the commit's .gitignore files all apply
        is_own = commit == _commit(folder, "HEAD")
        yield BaseFolder(
            tree / inside, is_own, tree / workspace_path if workspace_path else None, warning
        )


def _workspace_beside(other: Path, folder: Path, workspace: Path | None) -> Path | None:
    """Return the old side's workspace, or None if it has none of its own.

    For the folder `new/prompts`, the workspace `new/docs` and `other` at `old/prompts`, that is
    `old/docs`.
    """
    if workspace is None:
        return None
    if workspace.is_relative_to(folder):
        found = other / workspace.relative_to(folder)
    elif folder.is_relative_to(workspace):
        steps = folder.relative_to(workspace).parts
        if other.parts[-len(steps) :] != steps:
            return None
        found = other.parents[len(steps) - 1]
    elif folder.name == other.name:
        found = (other / os.path.relpath(workspace, folder)).resolve()
    else:
        return None
    return found if found.is_dir() and found != workspace else None


def _commit(folder: Path, reference: str) -> str:
    """Return the hash of the commit that a git reference names, or "" if there is none."""
    asked = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{reference}^{{commit}}")
    try:
        return _git(folder, *asked).decode().strip()
    except ScenebookError:
        if Path(reference).is_dir():  # two folders need no git
            return ""
        raise


def _git(folder: Path, *arguments: str, index: Path | None = None, fed: bytes = b"") -> bytes:
    """Run git in a folder and return its output. `index` replaces git's index; `fed` is stdin."""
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
