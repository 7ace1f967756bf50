"""Names of scenes, variants and labels, and the `scene@selector` spelling of a reference."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from scenebook.errors import ScenebookError, SceneNotFoundError

NAME_LENGTH = 200
LATEST = "latest"
LOCALE = "locale"
HIGHEST_VERSION = 2**31 - 1
_RESERVED = re.compile(r"(?:con|prn|aux|nul|(?:com|lpt)[0-9¹²³]) *(?:\..*)?", re.IGNORECASE)
_PRINTED_VERSION = re.compile(r"v([1-9][0-9]{0,8})")
_FILE_NAME_BYTES = 255


class Reference(NamedTuple):
    """A parsed `scene@selector`.

    `selector` is a version number, a label, `latest`, or None for the active version.
    """

    scene: str
    selector: int | str | None = None

    @property
    def label(self) -> str | None:
        """The selector if it is a label, or else None."""
        selector = self.selector
        return selector if isinstance(selector, str) and selector != LATEST else None

    @property
    def is_exact(self) -> bool:
        """Whether it names one version, so that no variant can stand in for it."""
        return self.selector is not None and self.label is None

    @property
    def printed_version(self) -> int | None:
        """The number in a selector such as `v2`, which is how listings print a version."""
        found = _PRINTED_VERSION.fullmatch(self.label or "")
        return int(found[1]) if found else None

    def __str__(self) -> str:
        return self.scene if self.selector is None else f"{self.scene}@{self.selector}"


def parse_reference(ref: str) -> Reference:
    """Parse `scene`, `scene@3`, `scene@label` or `scene@latest`, or raise SceneNotFoundError."""
    if not isinstance(ref, str):
        raise SceneNotFoundError(f"A reference is text such as 'greet@2', not {ref!r}.")
    scene, at, selector = unicodedata.normalize("NFC", ref).partition("@")
    numbered = selector.isascii() and selector.isdigit()
    too_high = numbered and (len(selector) > 10 or int(selector) > HIGHEST_VERSION)
    if (at and not selector) or "@" in selector or too_high or not ref.isprintable():
        raise SceneNotFoundError(
            f"{ref[:250]!r} is not a reference. Write scene, scene@3, scene@label or scene@latest."
        )
    return Reference(scene, int(selector) if numbered else selector or None)


def checked_name(name: str, kind: str = "scene name") -> str:
    """Return a name as it is stored, or raise ScenebookError if it is not allowed.

    `kind` is for the message. Only a scene name may have a selector, such as `[locale=de]`.
    """
    if not isinstance(name, str):
        raise ScenebookError(f"A {kind} is text, not {name!r}.")
    name = plain = unicodedata.normalize("NFC", name)
    if "[" in name and kind == "scene name":
        name = stored_spelling(name)
        plain, selector = split_variant(name)
        if not selector:
            raise ScenebookError(
                f"{name[:250]!r} cannot name a variant. Write base[key=value,key=value], with "
                "each key once, and only letters, digits and _ - . in keys and values."
            )
    odd = next((char for char in plain if not is_name_character(char)), None)
    if odd is not None:
        problem = f"it holds {odd!r}"
    elif plain != plain.strip():
        problem = "it starts or ends with a space"
    elif not 0 < len(name) <= NAME_LENGTH:
        problem = f"it has {len(name)} characters"
    else:
        return name
    raise ScenebookError(
        f"{name[:250]!r} cannot be a {kind}: {problem}. Use 1 to {NAME_LENGTH} letters, digits, "
        "inner spaces and _ - . /"
    )


@lru_cache(maxsize=16_384)
def split_variant(name: str) -> tuple[str, Mapping[str, str]]:
    """Split `greet[locale=de]` into its base, `greet`, and its selector, `{"locale": "de"}`.

    Any other name gives itself and {}, as does a variant's name that is not spelt as stored.
    """
    found = _read_variant(name) if name.endswith("]") else None
    return found if found and _write_variant(*found) == name else (name, {})


def narrowed(name: str, selector: Mapping[str, str]) -> str:
    """Return a name with more selector pairs: `greet` and `{"to": "a"}` give `greet[to=a]`."""
    base, own = split_variant(name)
    return _write_variant(base, {**own, **selector})


def stored_spelling(name: str) -> str:
    """Return a variant's name with keys sorted and locale normalised; any other unchanged."""
    found = _read_variant(name) if name.endswith("]") else None
    return _write_variant(*found) if found else name


def normal_locale(written: str) -> str:
    """Return a locale in the letter case that BCP 47 recommends: `de-AT`, `zh-Hant-TW`."""
    language, *rest = written.lower().replace("_", "-").split("-")
    cased = ({2: part.upper(), 4: part.title()}.get(len(part), part) for part in rest)
    return "-".join([language, *cased]) if written.isascii() else written


def _read_variant(name: str) -> tuple[str, dict[str, str]] | None:
    """Return the base and selector of a name that ends in `]`, or None if it is malformed."""
    base, _, written = name[:-1].partition("[")
    pairs = [pair.strip().partition("=")[::2] for pair in written.split(",")]
    words = (word for pair in pairs for word in pair)
    if not (base and all(map(is_selector_word, words))) or len(dict(pairs)) < len(pairs):
        return None
    return base, dict(pairs)


def _write_variant(base: str, selector: Mapping[str, str]) -> str:
    """Return a variant's name in its stored spelling."""
    pairs = (
        f"{key}={normal_locale(value) if key == LOCALE else value}"
        for key, value in sorted(selector.items())
    )
    return f"{base}[{','.join(pairs)}]"


def is_selector_word(word: str) -> bool:
    """Return whether a text may be a key or a value in a variant's selector."""
    return bool(word) and all(is_name_character(char) and char not in "/ " for char in word)


def checked_label(label: str) -> str:
    """Return a label as it is stored, or raise ScenebookError if it is not allowed."""
    label = checked_name(label, "label")
    if label == LATEST or label.isdigit():
        raise ScenebookError(
            f"{label!r} cannot be a label, because scene@{label} already means a version. "
            "Choose a word such as 'staging'."
        )
    return label


def path_problem(name: str) -> str | None:
    """Return why no scene file can have this name, to follow "because", or None if one can."""
    for part in f"{name}.md".split("/"):
        if part in ("", ".md"):
            return "it has an empty part beside a /"
        if part.startswith("."):
            return f"{part!r} starts with a dot, and so is hidden or leads elsewhere"
        if part.endswith((".", " ")):
            return f"Windows drops the last character of {part!r}"
        if _RESERVED.fullmatch(part):
            return f"Windows reserves the name {part!r}"
        if len(unicodedata.normalize("NFD", part).encode()) > _FILE_NAME_BYTES:
            return f"a file's name has at most {_FILE_NAME_BYTES} bytes"
    return None


def folded_path(name: str) -> str:
    """Return a key that is equal for two names that Windows or macOS take for one file."""
    # Windows compares in upper case, which joins a few letters that casefold keeps apart.
    return unicodedata.normalize("NFD", name.upper().casefold())


def is_name_character(char: str) -> bool:
    """Return whether a name may hold a character: a letter, digit, accent, space or `_-./`."""
    return char.isalnum() or char in "_-./ " or unicodedata.category(char)[0] == "M"
