"""Checks a render's values against the version's variables, and words the errors."""

from collections.abc import Mapping
from typing import Any

from scenebook.errors import MissingVariableError, TemplateError, quoted
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.log_once import log_once
from scenebook.prompts.variables import misfit
from scenebook.template import limits
from scenebook.template.values import is_absent

_MOST_KNOWN = 1000
_LIKELY_TYPO = 0.8  # difflib's measure of likeness


def check_values(linked: LinkedVersion, values: Mapping[str, Any]) -> None:
    """Raise unless every required variable has a value, and each value fits its declaration."""
    names = [
        name
        for name, variable in linked.variables.items()
        if variable.required
        and (name not in values or (refuses_none(linked, name) and is_absent(values[name])))
    ]
    if names:
        raise missing(linked, names, values)
    check_declared(linked, values)


def refuses_none(linked: LinkedVersion, name: str) -> bool:
    """Return whether a variable is declared `required: true`, so that None counts as missing."""
    return bool(linked.declared.get(name, {}).get("required"))


def check_declared(linked: LinkedVersion, values: Mapping[str, Any]) -> None:
    """Raise TemplateError if a value does not fit its variable's declared type or enum."""
    for name, declared in linked.declared.items():
        if name in linked.variables and (problem := misfit(values.get(name), declared)):
            raise TemplateError(
                f"Variable {name!r} {problem}. Convert the value, or change the declaration.",
                scene=linked.ref,
            )


def missing(
    linked: LinkedVersion, names: list[str], values: Mapping[str, Any]
) -> MissingVariableError:
    """Return the error for missing variables, which also lists the values that went unused."""
    message = f"Scene {linked.ref!r} is missing {quoted(names)}."
    if nones := [name for name in names if name in values]:
        message += f" None does not count for {quoted(nones)}, declared as required."
    if unused := [name for name in values if name not in linked.variables]:
        message += f" Given but not used: {quoted(unused[:20])}."
    advice = "Pass a value for each, or make it optional in the scene."
    return MissingVariableError(f"{message} {advice}", names=names)


def notice_extras(linked: LinkedVersion, values: Mapping[str, Any], known: set[str]) -> None:
    """Log a warning for each unused value that is probably a mistake.

    Extra values are ignored, so that versions can differ. Two kinds get a warning: an option of
    `get`, and a near miss of an optional variable. `known` collects the names seen already.
    """
    from difflib import get_close_matches

    left_out = [
        name for name, each in linked.variables.items() if not each.required and name not in values
    ]
    for name in [name for name in values if name not in known][: max(_MOST_KNOWN - len(known), 0)]:
        known.add(name)
        if name in ("where", "rollout_key"):
            log_once(
                f"Scene {linked.definition.scene!r} has no variable {name!r}, so that was ignored. "
                f"It is an option of get: get(ref, {name}=...).render(...)."
            )
        elif left_out and (near := get_close_matches(str(name)[:100], left_out, 1, _LIKELY_TYPO)):
            log_once(
                f"Scene {linked.definition.scene!r} was given {name!r}, which it does not use, and "
                f"not its optional {near[0]!r}. Check the spelling."
            )


def too_large(linked: LinkedVersion) -> TemplateError:
    """Return the error for a render that passed the size limit."""
    return TemplateError(
        f"The rendered prompt is over the limit of {limits.RENDERED_BYTES // limits.MB} "
        "MB. Pass less, or cut long values with |truncate.",
        scene=linked.ref,
    )
