"""Works out the inputs that a version requires, and whether it requires more than another did."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from scenebook.errors import quoted
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.value_fit import ONE_OF, allows, default_will_do
from scenebook.template.nodes import Path
from scenebook.template.requirements import ITEM, Requirement, TextRequirements, text_requirements
from scenebook.template.values import MISSING

# A value that allows the use on the left allows those on the right too.
_ALLOWS = {
    "messages": ("transcript", "loop", "type array", "written"),
    "transcript": ("written",),
    "loop": ("type array",),
    "type array": ("loop",),
    "type integer": ("type number", "formatted as a number", "written"),
    "type number": ("formatted as a number", "written"),
    "type string": ("transcript", "written"),
}
_WORDING = {
    "mapping": "as a mapping",
    "written": "as text or JSON",
    "loop": "as a list",
    "messages": "as a list of messages",
    "transcript": "as a transcript",
    "image": "as an image",
    "not None": "never None",
}


class Requirements:
    """Everything that a version requires of its caller: its text's needs and its declarations."""

    def __init__(self, linked: LinkedVersion, included: Mapping[str, TextRequirements]) -> None:
        in_text, self.read = text_requirements(linked.template, included)
        self._by_name: dict[Path, set[Requirement]] = defaultdict(set)
        relaxed = (_relaxed(each, linked.template.defaults) for each in in_text)
        for requirement in (*relaxed, *_declared(linked, self.read)):
            if not _is_only_its_own_test(requirement):
                self._by_name[requirement.path[:1]].add(requirement)

    def __iter__(self) -> Iterator[Requirement]:
        return (
            requirement for requirements in self._by_name.values() for requirement in requirements
        )

    def beyond(self, earlier: "Requirements") -> set[Requirement]:
        """Return the requirements that a caller written for the earlier version may not meet."""
        return {requirement for requirement in self if not earlier._assures(requirement)}

    def _assures(self, requirement: Requirement) -> bool:
        """Return whether every caller that meets these requirements also meets that one."""
        if requirement.only_with and requirement.only_with not in self.read:
            return True  # callers do not pass that, so it never comes up
        same_name = self._by_name.get(requirement.path[:1], set())
        return requirement in same_name or any(
            _starts_with(requirement.only_with, known.only_with)
            and known.under <= requirement.under
            and _implies(known, requirement)
            for known in same_name
        )


def requirements_of(
    linked: LinkedVersion, known: dict[LinkedVersion, Requirements]
) -> Requirements:
    """Return a version's requirements, includes counted. `known` caches them by version."""
    if linked not in known:
        included = {
            key: any_of([requirements_of(each, known)]) for key, each in linked.inlined.items()
        }
        known[linked] = Requirements(linked, included)
    return known[linked]


def any_of(versions: Iterable[Requirements]) -> TextRequirements:
    """Return the requirements of an include that may resolve to any of these versions."""
    found = TextRequirements(set(), set())
    for each in versions:
        found.requirements.update(each)
        found.read.update(each.read)
    return found


def describe_requirements(requirements: Iterable[Requirement]) -> tuple[str, ...]:
    """Return a phrase for each required input, such as `'docs' (as a list)`.

    The obvious is left out: `user.name` is listed, but not `user` as well.
    """
    uses: dict[Path, set[str]] = defaultdict(set)
    for requirement in requirements:
        uses[requirement.path].add(requirement.use)
    leading = {path[:end] for path in uses for end in range(1, len(path))}
    words = []
    for path, own in sorted(uses.items()):
        name = repr(".".join(path).replace(f".{ITEM}", ITEM))
        is_implied = "given" in own or path in leading
        telling = sorted(own - {"given", "written"} if is_implied else own)
        if not path:
            words.append(f"a workspace for {' and '.join(telling)}")
        elif telling:
            words.append(f"{name} ({', '.join(_WORDING.get(use, use) for use in telling)})")
        elif path not in leading:
            words.append(name)
    return tuple(words)


def no_longer_used(old: LinkedVersion, new: LinkedVersion) -> str | None:
    """Return a warning about the variables that a new version drops, if it drops any."""
    unused = unused_variables(old, new)
    return f"the text no longer uses {unused}, so the model will not see that." if unused else None


def unused_variables(old: LinkedVersion, new: LinkedVersion) -> str:
    """Return the names that only the old version uses, quoted for a message."""
    return quoted(name for name in old.variables if name not in new.variables)


def _declared(linked: LinkedVersion, read: set[Path]) -> Iterator[Requirement]:
    """Yield the requirements that come from the declarations of the variables that are read."""
    for name in (path[0] for path in read if len(path) == 1):
        path: Path = (name,)
        declared, variable = linked.declared.get(name), linked.variables.get(name)
        if declared and declared.get("required"):
            yield from (Requirement(path, "given"), Requirement(path, "not None"))
        only_with = () if variable and variable.required else path
        while declared:
            if kind := declared.get("type"):
                yield Requirement(path, f"type {kind}", only_with)
            if choices := declared.get("enum"):
                yield Requirement(path, ONE_OF + json.dumps(choices, ensure_ascii=False), only_with)
            if declared := declared.get("items"):
                path = (*path, ITEM)
                yield Requirement(path, "not None", only_with)


def _relaxed(requirement: Requirement, defaults: Mapping[str, Any]) -> Requirement:
    """Return a requirement adjusted for a variable that is declared optional.

    It then applies only to callers who pass the variable, unless the default fails to meet it.
    """
    if not requirement.path or requirement.path[0] not in defaults:
        return requirement
    default = defaults[requirement.path[0]]
    if default is not MISSING and not default_will_do(default, requirement):
        return requirement._replace(only_with=())
    return requirement._replace(only_with=requirement.only_with or requirement.path[:1])


def _is_only_its_own_test(requirement: Requirement) -> bool:
    """Return whether a requirement asks nothing, as with `<<x>>` inside `<<#if x>>`."""
    if requirement.use == "given" and requirement.path[-1] == ITEM:
        return True  # a loop's item is always there
    return requirement.use in ("given", "written") and _starts_with(
        requirement.only_with, requirement.path
    )


def _implies(known: Requirement, requirement: Requirement) -> bool:
    """Return whether a value that meets the `known` requirement must meet the other too."""
    if known.path == requirement.path:
        if known.use.startswith(ONE_OF):
            choices = json.loads(known.use.removeprefix(ONE_OF))
            return all(allows(each, requirement.use) for each in choices)
        return requirement.use in (known.use, *_ALLOWS.get(known.use, ()))
    if _starts_with(known.path, requirement.path):  # to read `user.name` is to have a `user`
        if known.path[len(requirement.path)] == ITEM:
            return requirement.use == known.use == "written" and known.path[-1:] == (ITEM,)
        is_always_read = len(known.only_with) < len(requirement.path)
        return known.use == "given" and (
            requirement.use == "given" or (requirement.use == "not None" and is_always_read)
        )
    # What can be written whole can be written in part.
    is_part = _starts_with(requirement.path, known.path)
    return is_part and requirement.use == "written" and known.use in ("written", "messages")


def _starts_with(path: Path, start: Path) -> bool:
    return path[: len(start)] == start
