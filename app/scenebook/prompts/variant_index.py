"""Finds the variants that can share a caller with a selector, without walking all of them."""

from collections.abc import Iterable

from scenebook.prompts.references import LOCALE, split_variant
from scenebook.prompts.variants import fit_together

Selector = tuple[tuple[str, str], ...]  # the items of a variant's selector; () for every caller


class VariantIndex:
    """Names of variants, by their base and by each value in their selectors."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._by_base: dict[str, list[str]] = {}
        self._by_value: dict[tuple[str, str], dict[str | None, list[str]]] = {}
        for name in names:
            self.add(name)

    def add(self, name: str) -> None:
        """Add a name, if it is a variant's."""
        if name.endswith("]") and (base := split_variant(name)[0]) != name:
            self._by_base.setdefault(base, []).append(name)
            self._by_value.clear()

    def variants_of(self, base: str, selector: Selector = ()) -> list[str]:
        """Return the base's variants that can share a caller with the selector."""
        names = self._by_base.get(base, [])
        for key, value in selector:
            if key != LOCALE:  # a locale also shares callers with its wider and narrower forms
                by_value = self._grouped(base, key)
                names = min(names, [*by_value.get(value, ()), *by_value.get(None, ())], key=len)
        return sharing_callers(names, selector)

    def _grouped(self, base: str, key: str) -> dict[str | None, list[str]]:
        """Return the base's variants by their value for the key, which is None if they lack it."""
        if (base, key) not in self._by_value:
            groups = self._by_value[base, key] = {}
            for name in self._by_base.get(base, ()):
                groups.setdefault(split_variant(name)[1].get(key), []).append(name)
        return self._by_value[base, key]


def sharing_callers(names: list[str], selector: Selector) -> list[str]:
    """Return the names whose selectors can match the same caller as `selector`.

    `a[locale=de]` can share a caller with `tenant=x`, and `a[tenant=y]` cannot.
    """
    if not selector:
        return names
    wanted = dict(selector)
    return [name for name in names if fit_together(wanted, split_variant(name)[1])]
