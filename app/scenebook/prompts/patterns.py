"""Patterns of scene names, as in `support/*` and `*[tenant=acme]`, for scopes and protection."""

import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase

from scenebook.errors import ScenebookError
from scenebook.prompts.references import checked_name, split_variant

_STAND_IN = "x"


def checked_pattern(pattern: str) -> str:
    """Return a pattern in the spelling in which it is stored, or raise if it is malformed."""
    base, bracket, selector = pattern.partition("[")
    try:
        name = checked_name(base.replace("*", _STAND_IN) + bracket + selector)
    except ScenebookError:
        raise ScenebookError(
            f"{pattern[:250]!r} is not a pattern. Write a scene's name with * for any run of "
            "characters, as in 'support/*', and for variants add a selector: '*[tenant=acme]'."
        ) from None
    return unicodedata.normalize("NFC", base) + "".join(name.partition("[")[1:])


def covers(patterns: Iterable[str], name: str) -> bool:
    """Return whether any of the patterns matches a scene's name.

    `support/*` matches `support/faq` and all its variants. `*[tenant=a]` matches only variants
    whose selector has `tenant=a`.
    """
    base, selector = split_variant(name)
    return any(
        fnmatchcase(base, wanted) and part.items() <= selector.items()
        for wanted, part in map(split_variant, patterns)
    )


def covers_some(patterns: Iterable[str], base: str) -> bool:
    """Return whether any of the patterns can match a scene or one of its variants."""
    return covers((split_variant(each)[0] for each in patterns), base)
