"""Tells whether a declared default or enum choice is fit for what a text does with it."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from scenebook.prompts.variables import has_type
from scenebook.template.filters import FILTERS
from scenebook.template.history import as_messages
from scenebook.template.messages import image_part
from scenebook.template.nodes import Path
from scenebook.template.paths import read_step
from scenebook.template.requirements import ITEM, Requirement, TextRequirements, text_requirements
from scenebook.template.tree import Template
from scenebook.template.values import MISSING, UnusableValueError, as_sequence

ONE_OF = "one of "
_TRIALS: dict[str, Callable[[Any], object]] = {
    "loop": as_sequence,
    "mapping": lambda value: value if isinstance(value, dict) else None,
    "messages": as_messages,
    "transcript": FILTERS["transcript"].apply,
    "image": image_part,
    "formatted as a number": lambda value: format(value, "f"),
}


def unfit_defaults(defaults: Mapping[str, Any], template: Template) -> frozenset[str]:
    """Return the names of the defaults with which a template, or one that it includes, may fail."""
    given = {name: each for name, each in defaults.items() if each is not MISSING}
    if given.keys().isdisjoint(template.uses):
        return frozenset()
    return frozenset(
        each.path[0]
        for each in _requirements(template, {}).requirements
        if each.path and each.path[0] in given and not default_will_do(given[each.path[0]], each)
    )


def _requirements(template: Template, known: dict[Template, TextRequirements]) -> TextRequirements:
    """Return what a template's text requires, includes counted. `known` is a cache."""
    if template not in known:
        included = {ref: _requirements(each, known) for ref, each in template.includes.items()}
        known[template] = text_requirements(template, included)
    return known[template]


def default_will_do(default: Any, requirement: Requirement) -> bool:
    """Return whether a variable's default meets a requirement."""
    try:
        if requirement.only_with and not any(
            each is not MISSING and each for each in _values_at(default, requirement.only_with)
        ):
            return True
        values = _values_at(default, requirement.path)
    except UnusableValueError:
        return False
    return all(each is not MISSING and allows(each, requirement.use) for each in values)


def allows(value: Any, use: str) -> bool:
    """Return whether a declared default or enum choice is fit for a use, such as `loop`."""
    if use.startswith(ONE_OF):
        return repr(value) in map(repr, json.loads(use.removeprefix(ONE_OF)))
    if use.startswith("type "):
        return value is None or has_type(value, use.removeprefix("type "))
    try:
        if use.startswith("fit for |"):
            FILTERS[use.partition("|")[2]].apply(value)
        elif use in _TRIALS and (value or use.startswith("formatted")):
            return _TRIALS[use](value) is not None
    except (UnusableValueError, TypeError, ValueError):
        return False
    return value is not None or use != "not None"


def _values_at(start: Any, path: Path) -> list[Any]:
    """Return the values at a path, given the value of its variable. `ITEM` takes every item."""
    values = [start]
    for step in path[1:]:
        if step == ITEM:
            values = [item for each in values for item in as_sequence(each) or ()]
        else:
            values = [MISSING if each is MISSING else read_step(each, step) for each in values]
    return values
