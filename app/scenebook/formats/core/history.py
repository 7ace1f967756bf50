"""The versions of a prompt in another registry, as one scene with its history."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from scenebook.errors import ScenebookError, TemplateError, quoted
from scenebook.files.scene_file import OtherVersion, SceneFile
from scenebook.formats.core.calls import PythonFile, Replacement
from scenebook.prompts.content import TEXT_FIELDS, Content
from scenebook.prompts.providers.langfuse import PRODUCTION
from scenebook.prompts.references import LATEST, checked_label

_ALSO_LIVE = (PRODUCTION, "prod", "live", "champion")
_NOT_LIVE = re.compile(
    r"stag(?:e|ing)|dev(?:elopment)?|test(?:ing)?|qa|beta|draft|candidate|challenger|imported-v\d+"
)


class ImportedVersion(NamedTuple):
    """One version of a prompt in another registry.

    `file` is an error if the version was refused, and then the whole scene is left out.
    `includes` holds the scene and label of each version that this one includes by label.
    """

    scene: str
    file: SceneFile | TemplateError
    number: int | None = None
    labels: tuple[str, ...] = ()
    includes: tuple[tuple[str, str], ...] = ()


class Numbered(NamedTuple):
    """Marks a scene that is named by its position in the source, which a reordering changes."""

    scene: str


Found: TypeAlias = SceneFile | ImportedVersion | Replacement | PythonFile | Numbered | TemplateError


def pin_label(number: int) -> str:
    """Return the label by which an include names a version, since versions are numbered anew."""
    return f"imported-v{number}"


def with_include_replaced(content: Content, old: str, new: str) -> Content:
    """Return the content with each include of `old` turned into one of `new`."""
    tags = f"<<#include {old}>>", f"<<#include {new}>>"
    return content.replacing(**{name: content.value(name).replace(*tags) for name in TEXT_FIELDS})


def with_histories(
    versions: Iterable[ImportedVersion], live_labels: Sequence[str], notes: list[str]
) -> Iterator[SceneFile | TemplateError]:
    """Yield one scene with its history, or an error, for the versions of each prompt.

    `live_labels` are the labels that the user names as marking the live version, the best first.
    """
    scenes: dict[str, list[ImportedVersion]] = defaultdict(list)
    included: set[tuple[str, str]] = set()
    for version in versions:
        scenes[version.scene].append(version)
        included.update(version.includes)
    marks = {scene: _live_marks(history, live_labels) for scene, history in scenes.items()}
    for scene, history in scenes.items():
        # Without one of its versions, a scene could go live with the wrong one.
        if refused := [each.file for each in history if isinstance(each.file, TemplateError)]:
            yield from refused
            continue
        following = [_following_live_versions(each, marks) for each in history]
        try:
            yield _scene(following, included, marks[scene], notes)
        except TemplateError as error:
            yield error


def _live_marks(history: list[ImportedVersion], chosen: Sequence[str]) -> list[str]:
    """Return the labels that mark a prompt's live version."""
    labels = {label for each in history for label in each.labels}
    for label in (*chosen, PRODUCTION):
        if label in labels or label == LATEST:
            return [label]
    return sorted(label for label in labels if label.lower() in _ALSO_LIVE)


def _following_live_versions(
    version: ImportedVersion, marks: Mapping[str, list[str]]
) -> ImportedVersion:
    """Return a version whose includes of live versions have no label, so they follow edits."""
    file = version.file
    assert isinstance(file, SceneFile)
    content: Content = file.content
    for scene, label in version.includes:
        if label != LATEST and label in marks.get(scene, [PRODUCTION]):
            content = with_include_replaced(content, f"{scene}@{label}", scene)
    return version._replace(file=replace(file, content=content))


def _scene(
    history: list[ImportedVersion],
    included: set[tuple[str, str]],
    marks: list[str],
    notes: list[str],
) -> SceneFile:
    """Return a prompt's live version, with all of its versions and their labels attached."""
    files: dict[int | None, SceneFile] = {}
    labelled: dict[str, int | None] = {}
    # A prompt with no number has not been saved there yet, so it is the newest.
    for scene, file, number, labels, _ in sorted(
        history, key=lambda each: (each.number is None, each.number)
    ):
        assert isinstance(file, SceneFile)
        if not files.setdefault(number, file).content.same_as(file.content):
            which = f"Version {number} of {scene!r}" if number else f"The prompt {scene!r}"
            raise file.error(f"{which} is given twice, and the two differ. Keep one.")
        pinned = [pin_label(number)] if number and (scene, pin_label(number)) in included else []
        try:
            # Of two exports that disagree, the label has moved on to the later version.
            labelled |= {
                checked_label(each): number for each in (*labels, *pinned) if each != LATEST
            }
        except ScenebookError as error:
            raise file.error(f"In the prompt {scene!r}, {error}") from None
    labels_of: dict[int | None, list[str]] = defaultdict(list)
    for label, number in sorted(labelled.items()):
        labels_of[number].append(label)
    others = (OtherVersion(file.content, tuple(labels_of[each])) for each, file in files.items())
    return replace(_live(files, labelled, marks, notes), versions=tuple(others))


def _live(
    files: dict[int | None, SceneFile],
    labelled: dict[str, int | None],
    marks: list[str],
    notes: list[str],
) -> SceneFile:
    """Return the version to make active. Raises TemplateError if the labels leave a doubt."""
    newest = list(files)[-1]
    scene = files[newest].scene
    doubtful = marks or [label for label in labelled if not _NOT_LIVE.fullmatch(label.lower())]
    numbers = {labelled.get(label, newest) for label in doubtful}
    if marks and len(numbers) == 1:
        return files[numbers.pop()]
    if numbers - {newest}:
        raise files[newest].error(
            f"{scene!r} has no version labelled {PRODUCTION!r}, and {quoted(doubtful, ' or ')} "
            f"may mark the live one. Say which with --live LABEL, or --live {LATEST}."
        )
    if len(files) > 1:
        notes.append(f"No label marks a version of {scene!r} as live, so the newest is active.")
    return files[newest]
