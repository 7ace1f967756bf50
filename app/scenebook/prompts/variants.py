"""Reads a caller's `where`, and finds the variants that fit it, best first."""

import enum
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from functools import cached_property
from itertools import product
from math import prod
from typing import TypeAlias

from scenebook.errors import ScenebookError, a_kind
from scenebook.prompts.content import Content, dump_json
from scenebook.prompts.references import (
    LOCALE,
    NAME_LENGTH,
    is_selector_word,
    narrowed,
    normal_locale,
    split_variant,
    stored_spelling,
)
from scenebook.prompts.source import Entry, Source, base_of
from scenebook.template.arrays import to_python

Where: TypeAlias = Mapping[str, object]
Ranked: TypeAlias = Mapping[str, tuple[str, ...]]  # the values that each key accepts, best first

_LONGEST_LOCALE = 100
_POSIX_SUFFIX = re.compile(r"[.@].*")  # as in de_DE.UTF-8 and de_DE@euro
# One item of an Accept-Language header, such as `de-AT` or `en;q=0.8`.
_LANGUAGE = re.compile(
    r"\s*(\*|[a-z]{2,3}(?:[-_][a-z0-9]+)*)\s*(?:;\s*q\s*=\s*([01](?:\.[0-9]*)?)\s*)?", re.IGNORECASE
)
_MOST_LANGUAGES = 64
_CHINESE_SCRIPTS = {"TW": "Hant", "HK": "Hant", "MO": "Hant", "CN": "Hans", "SG": "Hans"}
_FEW_NAMES = 64  # so many are looked up one by one, without listing a base's variants


def ranked_values(key: str, given: object) -> tuple[str, ...]:
    """Return the selector values that one entry of `where` matches, best first."""
    texts = _texts(given)
    if key == LOCALE:
        texts = (wider for text in locales_in(given) for wider in _locale_fallbacks(text))
    return tuple(
        dict.fromkeys(text for text in texts if len(text) < NAME_LENGTH and is_selector_word(text))
    )


def locales_in(given: object) -> Iterator[str]:
    """Yield the locales in a value of `where`, best first. It may be an Accept-Language header."""
    for text in _texts(given):
        if "," in text or ";" in text:
            items = map(_LANGUAGE.fullmatch, text.split(",", _MOST_LANGUAGES)[:_MOST_LANGUAGES])
            weighted = [(item[1], float(item[2] or 1)) for item in items if item]
            weighted.sort(key=lambda each: -each[1])
            yield from (locale for locale, weight in weighted if weight and locale != "*")
        else:
            yield text


def _texts(given: object) -> Iterator[str]:
    """Yield a value, or each of a list of values, as a selector would spell it."""
    given = to_python(given)
    if isinstance(given, set | frozenset):
        given = sorted(given, key=str)
    for item in given if isinstance(given, list | tuple) else [given]:
        value = to_python(item.value if isinstance(item, enum.Enum) else item)
        if isinstance(value, bool):
            yield str(value).lower()
        elif value is not None:
            yield unicodedata.normalize("NFC", str(value))


def _locale_fallbacks(written: str) -> list[str]:
    """Return a locale and its wider forms: `de-AT`, `de`; or `zh-TW`, `zh-Hant`, `zh`."""
    written = _POSIX_SUFFIX.sub("", written) if len(written) <= _LONGEST_LOCALE else ""
    if not written.replace("_", "").replace("-", "").isalnum():
        return []
    parts = normal_locale(written).split("-")
    wider = ["-".join(parts[:end]) for end in range(len(parts), 0, -1)]
    if parts[0] == "zh" and len(parts) > 1 and (script := _CHINESE_SCRIPTS.get(parts[1])):
        wider.insert(-1, f"zh-{script}")
    return wider


def ranked(where: Where | None) -> Ranked:
    """Return a caller's `where` with each value replaced by the selector values that it matches."""
    return {key: ranked_values(key, value) for key, value in entries_of(where or {})}


def entries_of(where: Where) -> Iterable[tuple[str, object]]:
    """Return the items of `where`. Raises TypeError if it is not a mapping."""
    if not isinstance(where, Mapping):
        raise TypeError(f"where is a mapping such as {{'locale': 'de'}}, not {a_kind(where)}.")
    return where.items()


def frozen(where: Where | None) -> Where | None:
    """Return a copy that the caller's later changes do not reach, or None if it is empty."""
    if where is None:
        return None
    texts = {key: tuple(_texts(value)) for key, value in entries_of(where)}
    return {key: each[0] if len(each) == 1 else each for key, each in texts.items()} or None


def may_displace(selector: Mapping[str, str], other: Mapping[str, str]) -> bool:
    """Return whether a variant with `selector` can win callers from one with `other`.

    For example, `[locale=de-AT]` can displace `[locale=de]`, and so can `[tenant=a]` if the caller
    lists `tenant` first. `[locale=fr]` cannot.
    """
    shared = selector.keys() & other.keys()
    both_fit = all(other[key] in ranked_values(key, selector[key]) for key in shared)
    if not both_fit and selector.keys() - shared:  # a wider locale, with a key of its own
        return all(selector[key] in ranked_values(key, other[key]) for key in shared)
    return both_fit and not selector.items() <= other.items()


def fit_together(selector: Mapping[str, str], other: Mapping[str, str]) -> bool:
    """Return whether one caller, with a single value for each key, can fit both selectors."""
    return all(
        selector[key] == other[key]
        or (key == LOCALE and selector[key] in _locale_fallbacks(other[key]))
        or (key == LOCALE and other[key] in _locale_fallbacks(selector[key]))
        for key in selector.keys() & other.keys()
    )


def may_be_parent(selector: Mapping[str, str], child: Mapping[str, str]) -> bool:
    """Return whether, for some caller, a variant with `selector` fits and ranks below `child`."""
    shared = selector.keys() & child.keys()
    both_fit = all(selector[key] in ranked_values(key, child[key]) for key in shared)
    return both_fit and not child.items() <= selector.items()


def parse_where(pairs: Iterable[str]) -> dict[str, list[str]] | None:
    """Read `KEY=VALUE` texts, in their order. A key that is repeated lists its values."""
    where: dict[str, list[str]] = {}
    for pair in filter(str.strip, pairs):
        key, equals, value = (part.strip() for part in pair.partition("="))
        if key == LOCALE and all(map(_LANGUAGE.fullmatch, value.rstrip(",").split(","))):
            where.setdefault(key, []).extend(locales_in(value))
            continue
        if not (key and equals) or "=" in value:
            raise ScenebookError(f"Write each `where` apart, as KEY=VALUE, not {pair[:100]!r}.")
        where.setdefault(key, []).append(value)
    return where or None


def split_where(typed: str) -> list[str]:
    """Split `locale=de, tenant=acme` into its pairs. An Accept-Language header stays whole."""
    pairs: list[list[str]] = []
    for part in typed.split(","):
        if pairs and pairs[-1][0].partition("=")[0].strip() == LOCALE and _LANGUAGE.fullmatch(part):
            pairs[-1].append(part)
        else:
            pairs.append([part])
    return [",".join(parts) for parts in pairs]


class Variants:
    """Finds the variants in a source. `names_of` lists one base's without listing every name."""

    def __init__(
        self, source: Source, names_of: Callable[[str], Iterable[str]] | None = None
    ) -> None:
        self._source = source
        self._names_of = names_of
        self._found: dict[tuple[str, str | None], list[str]] = {}

    def within(self, source: Source) -> "Variants":
        """Return the variants of a source that only hides some of this one's names.

        The names are not listed again, so it costs the same however many there are.
        """
        _ = self.values  # works out all that the copy is to share
        variants = copy(self)
        variants._source, variants._found = source, {}
        return variants

    def of(self, base: str, label: str | None = None) -> list[str]:
        """Return the names of the base's variants that are active, or that have the label."""
        if (base, label) not in self._found:
            names = (name for name in self._names(base) if self._entry(name).at(label))
            self._found[base, label] = sorted(names)
        return self._found[base, label]

    def best(self, base: str, where: Ranked) -> str | None:
        """Return the name of the active variant that fits best, or None if none fits."""
        return next(iter(self.fitting(base, where)), None)

    def fitting(self, base: str, where: Ranked, label: str | None = None) -> list[str]:
        """Return the variants that fit, and are active or have the label.

        The best match of the first key comes first, then that of the second, and so on. The work
        follows the size of `where`, not the number of variants.
        """
        if self._names_of is None and base not in self._by_base:
            return []
        where = dict(where)
        if where.get(LOCALE) and (own := _locales_of(self._entry(base), label)):
            # The base has this language, so the caller's later languages are not needed.
            locales = where[LOCALE]
            last = next((at for at, each in enumerate(locales) if each in own), len(locales))
            where[LOCALE] = locales[: last + 1]
        names: Iterable[str] | None = possible_names(base, where)
        if names is None:
            names = _best_first(self._names(base), where)
        return [name for name in names if self._entry(name).at(label)]

    def below(self, variant: str, where: Ranked, label: str | None = None) -> list[str]:
        """Return the variants that fit and rank below this one; all of them, if it does not fit."""
        others = self.fitting(split_variant(variant)[0], where, label)
        names = list(_best_first({variant, *others}, where))
        return names[names.index(variant) + 1 :] if variant in names else others

    @cached_property
    def values(self) -> Mapping[str, frozenset[str]]:
        """For each key, the values that any variant or base has. No other value can matter."""
        found: dict[str, set[str]] = {}
        for name in (name for names in self._by_base.values() for name in names):
            for key, value in split_variant(name)[1].items():
                found.setdefault(key, set()).add(value)
        if LOCALE in found:
            for entry in map(self._entry, self._by_base):
                found[LOCALE].update(*(_locales_of(entry, each) for each in (None, *entry.labels)))
        return {key: frozenset(values) for key, values in found.items()}

    def _names(self, base: str) -> Iterable[str]:
        """Return the names of all of a base's variants, active or not."""
        return self._names_of(base) if self._names_of else self._by_base.get(base, ())

    def _entry(self, name: str) -> Entry:
        """Return a name's entry, or an empty one if the source lacks it."""
        # In an outage, a source raises for any name that it does not list.
        is_known = self._names_of is not None or name in self._all_names
        return (self._source.entry(name) if is_known else None) or Entry()

    @cached_property
    def _all_names(self) -> frozenset[str]:
        return frozenset(self._source.names())

    @cached_property
    def _by_base(self) -> Mapping[str, list[str]]:
        return variants_by_base(self._all_names)


def _is_key(key: object) -> bool:
    return isinstance(key, str) and is_selector_word(key)


def _locales_of(base: Entry, label: str | None) -> tuple[str, ...]:
    """Return the language that a base states in its metadata, with its wider forms."""
    version = base.at(label) or base.active
    return ranked_values(LOCALE, version.content.meta_value(LOCALE)) if version else ()


def possible_names(base: str, where: Ranked) -> list[str] | None:
    """Return every name that would fit, best first, or None if there are too many to try."""
    where = {key: values for key, values in where.items() if values and _is_key(key)}
    if prod(len(values) + 1 for values in where.values()) > _FEW_NAMES:
        return None
    selectors = (
        {key: value for key, value in zip(where, values, strict=True) if value}
        for values in product(*((*values, None) for values in where.values()))
    )
    return [narrowed(base, selector) for selector in selectors if selector]


def _best_first(names: Iterable[str], where: Ranked) -> Iterator[str]:
    """Yield those of the names that fit, best first."""
    places = {key: {value: at for at, value in enumerate(each)} for key, each in where.items()}
    ranks = {}
    for name in names:
        _, selector = split_variant(name)
        if all(value in places.get(key, ()) for key, value in selector.items()):
            ranks[name] = [at.get(selector.get(key, ""), len(at)) for key, at in places.items()]
    yield from sorted(ranks, key=ranks.__getitem__)


def variants_by_base(names: Iterable[str]) -> dict[str, list[str]]:
    """Return the variants among the names, grouped by their base."""
    found: dict[str, list[str]] = {}
    for name in names:
        if name[-1:] == "]" and (base := split_variant(name)[0]) != name:
            found.setdefault(base, []).append(name)
    return found


def never_chosen(source: Source, name: str) -> str | None:
    """Return why no `where` can select a scene that is named like a variant, or else None."""
    if "[" not in name or base_of(source, name):
        return None
    if split_variant(name)[1]:
        return f"It has no base, so it is never chosen. Add the scene {split_variant(name)[0]!r}."
    usual = stored_spelling(name)
    advice = f"Store it as {usual!r}." if usual != name else "Name it base[key=value]."
    return f"Its selector is not spelt as the library stores it, so it is never chosen. {advice}"


def inheriting(variant: Content, base: Content) -> Content:
    """Return a variant that does not extend, with its base's settings where it gives none."""
    taken = {
        name: getattr(base, name)
        for name in ("model", "output_schema")
        if variant.value(name) is None
    }
    if declared := base.value("variables"):
        taken["variables"] = dump_json(declared | (variant.value("variables") or {}))
    return variant._replace(**taken)
