"""Scene names, labels, and the `scene@selector` spelling of a reference."""

import unicodedata
from typing import NamedTuple

from scenebook.errors import ScenebookError, SceneNotFoundError

NAME_LENGTH = 200
LATEST = "latest"
_HIGHEST_VERSION = 2**31 - 1


class Reference(NamedTuple):
    """`selector` is None for the active version, a number, a label or `latest`."""

    scene: str
    selector: int | str | None = None

    def __str__(self) -> str:
        return self.scene if self.selector is None else f"{self.scene}@{self.selector}"


def parse_reference(ref: str) -> Reference:
    if not isinstance(ref, str):
        raise SceneNotFoundError(f"A reference is text such as 'greet@2', not {ref!r}.")
    scene, at, selector = unicodedata.normalize("NFC", ref).partition("@")
    numbered = selector.isascii() and selector.isdigit()
    too_high = numbered and (len(selector) > 10 or int(selector) > _HIGHEST_VERSION)
    if (at and not selector) or "@" in selector or too_high or not ref.isprintable():
        raise SceneNotFoundError(
            f"{ref[:250]!r} is not a reference. Write scene, scene@3, scene@label or scene@latest."
        )
    return Reference(scene, int(selector) if numbered else selector or None)


def checked_name(name: str, kind: str = "scene name") -> str:
    """The name in NFC, if it is one that may be stored."""
    if not isinstance(name, str):
        raise ScenebookError(f"A {kind} is text, not {name!r}.")
    name = unicodedata.normalize("NFC", name)
    odd = next((char for char in name if not _is_name_character(char)), None)
    if odd is not None:
        fault = f"it holds {odd!r}"
    elif name != name.strip():
        fault = "it starts or ends with a space"
    elif not 0 < len(name) <= NAME_LENGTH:
        fault = f"it has {len(name)} characters"
    else:
        return name
    raise ScenebookError(
        f"{name[:250]!r} cannot be a {kind}: {fault}. Use 1 to {NAME_LENGTH} letters, digits, "
        "inner spaces and _ - . /"
    )


def checked_label(label: str) -> str:
    label = checked_name(label, "label")
    if label == LATEST or label.isdigit():
        raise ScenebookError(
            f"{label!r} cannot be a label, because scene@{label} already means a version. "
            "Choose a word such as 'staging'."
        )
    return label


def _is_name_character(char: str) -> bool:
    return char.isalnum() or char in "_-./ " or unicodedata.category(char)[0] == "M"
