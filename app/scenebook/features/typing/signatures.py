"""The keyword arguments that each scene of some files takes, with their Python types."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from scenebook.errors import TemplateError, raise_problems
from scenebook.files.folders import Location, entries_of, load_sources
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.linker import Linker
from scenebook.prompts.references import split_variant
from scenebook.prompts.requirements import Requirements, requirements_of
from scenebook.prompts.source import Entries
from scenebook.prompts.variants import variants_by_base

# Names that start with _ are defined by the generated module.
_DECLARED = {
    "string": "str",
    "integer": "int",
    "number": "float | Decimal",
    "boolean": "bool",
    "object": "_Object",
}
_BY_USE = {
    "messages": "_Sequence[object]",
    "loop": "_List[object]",
    "mapping": "_Object",
    "image": "str | bytes",
    "formatted as a number": "float | Decimal",
}


class Parameter(NamedTuple):
    name: str
    annotation: str
    required: bool


class Signature(NamedTuple):
    """The variables that a scene takes.

    `names` are the scene and its aliases. `for_system` names the variables that `render_system`
    requires.
    """

    names: tuple[str, ...]
    description: str | None
    parameters: tuple[Parameter, ...]
    for_system: frozenset[str]


def read_signatures(sources: Iterable[Location], syntax: str | None = None) -> list[Signature]:
    """Return the signature of each scene in these files or folders, sorted by name.

    A variant is not called by its own name, so it only adds parameters to its base's signature.
    """
    files, problems = load_sources(sources, syntax)
    raise_problems(problems)
    entries = entries_of(files, "override")  # so that a file stands in for a pinned include
    linker = Linker(Entries(entries))
    linked: dict[str, LinkedVersion] = {}
    for file in files:
        try:
            linked[file.scene] = linker.link(entries[file.scene].live()[0])
        except TemplateError as error:
            problems.append(error)
    raise_problems(list({str(problem): problem for problem in problems}.values()))
    variants = {
        base: [linked[name] for name in names] for base, names in variants_by_base(linked).items()
    }
    known: dict[LinkedVersion, Requirements] = {}
    return [
        Signature(
            (file.scene, *file.aliases),
            file.content.description,
            _parameters(linked[file.scene], variants, known),
            frozenset(_required(linked[file.scene].system_only())),
        )
        for file in sorted(files, key=lambda file: file.scene)
        if not split_variant(file.scene)[1]
    ]


def _parameters(
    own: LinkedVersion,
    variants: Mapping[str, list[LinkedVersion]],
    known: dict[LinkedVersion, Requirements],
) -> tuple[Parameter, ...]:
    """Return a scene's variables with their types, and as optional ones those of variants."""
    required = set(_required(own))
    parameters: dict[str, Parameter] = {}
    for linked, replaced in _choices(own, variants):
        uses = {(each.path, each.use) for each in requirements_of(linked, known)}
        for name in (*linked.variables, *linked.declared):
            # What a fragment uses and its scene does not is the item of one of the scene's loops.
            if name not in parameters and not (replaced and name in replaced.variables):
                by_use = (kind for use, kind in _BY_USE.items() if ((name,), use) in uses)
                annotation = _annotation(linked.declared.get(name, {})) or next(by_use, "object")
                if name not in required and annotation != "object":
                    annotation += " | None"
                parameters[name] = Parameter(name, annotation, name in required)
    return tuple(parameters.values())


def _choices(
    own: LinkedVersion, variants: Mapping[str, list[LinkedVersion]]
) -> Iterator[tuple[LinkedVersion, LinkedVersion | None]]:
    """Yield the scene, then each variant that `where` could bring in and the part it replaces."""
    yield own, None
    waiting, seen = own.parts(), set()
    for part in waiting:
        if (scene := part.definition.scene) not in seen:
            seen.add(scene)
            for variant in variants.get(scene, ()):
                yield variant, part
                waiting += variant.parts()


def _required(linked: LinkedVersion) -> Iterator[str]:
    return (name for name, variable in linked.variables.items() if variable.required)


def _annotation(declared: Mapping[str, Any]) -> str | None:
    """Return the Python type for a variable's declared schema, or None if it gives no type."""
    if choices := declared.get("enum"):
        if any(isinstance(choice, float) for choice in choices):  # Literal takes no float
            return " | ".join(dict.fromkeys(type(choice).__name__ for choice in choices))
        return f"Literal[{', '.join(map(repr, choices))}]"
    if declared.get("type") == "array":
        item = _annotation(declared.get("items") or {}) or "object"
        # Only for these do both checkers read ["a"] as a list of literals.
        return f"Sequence[{item}] | Set[{item}]" if "Literal[" in item else f"_List[{item}]"
    return _DECLARED.get(declared.get("type", ""))
