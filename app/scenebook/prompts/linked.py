"""A version joined with its includes, its parent and its shared settings, ready to compile."""

from collections import Counter
from collections.abc import Mapping
from hashlib import sha256
from types import MappingProxyType
from typing import Any, NamedTuple

from scenebook.prompts.content import TEXT_FIELDS, USE, dump_json
from scenebook.prompts.definition import Definition, include_key, included_ref
from scenebook.prompts.references import parse_reference
from scenebook.prompts.setting_names import laid_over, setting_name
from scenebook.prompts.variables import defaults_of, describe
from scenebook.template.nodes import Include, Node
from scenebook.template.tree import Template, walk

NOTHING: Mapping[Any, Any] = MappingProxyType({})  # shared, as a process may hold many prompts

Links = Mapping[str, "LinkedVersion"]

SYSTEM, USER = TEXT_FIELDS
SHARED = "shared settings"
# The sections of a version that can bring other scenes with them, and be used without the rest.
ALL_SECTIONS = frozenset([SYSTEM, USER, SHARED])


class LinkedVersion:
    """A version with its includes, its parent and its shared model settings attached.

    For most versions, `links`, `includes` and `inlined` are the same mapping.

    Attributes:
        own: The version as it was written.
        definition: The version as it is served, with the fields that it inherits.
        links: The version that each reference in `own` resolved to.
        includes: The same, each cut down to the sections that are used.
        inlined: The version that each include node of `template` writes out.
        base: The base scene's version, if this is a variant whose parent is another variant.
        declarations: The variables declared by this version and its parent.
        declared: The same, together with those that its includes declare.
        variables: Every variable that the text uses, includes counted.
    """

    __slots__ = (
        *("_digest", "_only", "_origin", "_sections", "base", "counters", "declarations"),
        *("declared", "definition", "function", "includes", "inlined", "is_counted", "keeping"),
        *("links", "own", "prompt", "template", "variables", "version_counter"),
    )

    def __init__(
        self,
        own: Definition,
        links: Links,
        sections: frozenset[str] = ALL_SECTIONS,
        base: Definition | None = None,
    ) -> None:
        parsed, links = own.parsed(), links or NOTHING
        self.own, self.links, self._sections, self.base = own, links, sections, base
        if parsed.base is None and parsed.settings is None and sections == ALL_SECTIONS:
            joined = _Joined(own, parsed.system, parsed.user, parsed.declarations, links, links)
        else:
            joined = _join(own, links, sections, base)
        self.definition: Definition = joined.definition
        self.includes: Links = joined.includes
        self.inlined: Links = joined.inlined
        self.declarations: dict[str, dict[str, Any]] = joined.declarations
        self._digest: str | None = None
        self.prompt: Any = None  # the linker's cache
        self.function: Any = None  # compiled on the first render
        self.counters: Counter[str] | None = None  # those of the Registry that serves it
        self.version_counter: Any = None  # set by the linker of a Registry that counts
        self.is_counted = False  # set with it, and kept by a pickled copy
        self.keeping: Any = None  # a cache for the code that keeps its calls
        self._origin = 0
        self._only: Mapping[frozenset[str], LinkedVersion] = NOTHING
        templates = {key: included.template for key, included in self.inlined.items()}
        self.template: Template = Template(
            joined.system,
            joined.user,
            templates or NOTHING,
            defaults_of(self.declarations) or NOTHING,
            joined.withheld,
        )
        self.declared: Mapping[str, dict[str, Any]] = (
            self._included_declarations() | self.declarations or NOTHING
        )
        self.variables = {
            name: describe(name, needed, self.declared.get(name, {}))
            for name, needed in self.template.uses.items()
        }

    def _included_declarations(self) -> dict[str, dict[str, Any]]:
        """Return the declarations of all the includes, merged.

        An include's default or `required: false` is dropped if other text requires the variable.
        """
        declared: dict[str, dict[str, Any]] = {}
        for included in self.inlined.values():
            for name, entry in included.declared.items():
                required = entry.get("required") or declared.get(name, {}).get("required")
                if required or self.template.uses.get(name):
                    entry = {key: entry[key] for key in entry if key not in ("required", "default")}
                declared[name] = {**entry, "required": True} if required else entry
        return declared

    @property
    def ref(self) -> str:
        return self.definition.ref

    @property
    def origin(self) -> int:
        """The number by which a receipt names the database. A pickled copy keeps it."""
        origin: int = self.version_counter.counter.origin if self.version_counter else self._origin
        return origin

    @property
    def source(self) -> str:
        """Where the text is from. It is `override` or `fallback` if any included part is."""
        sources = {part.definition.source for part in self.parts()}
        local = (source for source in ("override", "fallback") if source in sources)
        return next(local, self.definition.source)

    def parts(self) -> list["LinkedVersion"]:
        """Return this version, and then all that it includes at any depth, in written order."""
        seen: dict[LinkedVersion, None] = {}
        waiting = [self]
        while waiting:
            if (part := waiting.pop()) not in seen:
                seen[part] = None
                waiting += reversed([*part.includes.values()])
        return list(seen)

    def is_parent(self, ref: str) -> bool:
        """Return whether one of this variant's references leads to the parent it extends."""
        return _is_parent(self.own, self.links, ref)

    def only(self, sections: frozenset[str]) -> "LinkedVersion":
        """Return the same version with only those sections, and only what they include."""
        if sections == self._sections:
            return self
        if (found := self._only.get(sections)) is None:
            found = LinkedVersion(self.own, self.links, sections, self.base)
            self._only = {**self._only, sections: found}
        return found

    def system_only(self) -> "LinkedVersion":
        """Return the same version without its user template."""
        system_only = self.only(ALL_SECTIONS - {USER})
        system_only.counters = self.counters
        return system_only

    @property
    def part_refs(self) -> tuple[str, ...]:
        """The distinct references of `parts`."""
        return tuple(dict.fromkeys(part.ref for part in self.parts()))

    @property
    def digest(self) -> str:
        """A SHA-256 of the content and of everything it includes."""
        if self._digest is None:
            digests = [included.digest for included in self.includes.values()]
            own = self.definition.content.digest()
            self._digest = (
                sha256(" ".join([own, *digests]).encode()).hexdigest() if digests else own
            )
        return self._digest

    def __reduce__(self) -> tuple[Any, ...]:
        slots = {"is_counted": self.is_counted, "_origin": self.origin}
        return LinkedVersion, (self.own, dict(self.links), self._sections, self.base), (None, slots)


class _Joined(NamedTuple):
    """A version as it is served. `includes` and `inlined` are those of `LinkedVersion`."""

    definition: Definition
    system: list[Node]
    user: list[Node]
    declarations: dict[str, dict[str, Any]]
    includes: Links
    inlined: Links
    withheld: Mapping[str, frozenset[str]] = NOTHING  # as for `Template`


def _join(
    own: Definition, links: Links, sections: frozenset[str], base: Definition | None
) -> _Joined:
    """Return those sections of a version, with what it takes from its parent and shared settings.

    A text of the parent is included, never copied. So it keeps its own syntax, defaults and
    includes, and an error in it names its own place.
    """
    parsed, content = own.parsed(), own.content
    parent = _parent_of(own, links)
    trees: dict[str, list[Node]] = {SYSTEM: [], USER: []}
    fields: dict[str, Any] = dict.fromkeys(TEXT_FIELDS, "")
    includes: dict[str, LinkedVersion] = {}
    inlined: dict[str, LinkedVersion] = {}
    taken: set[str] = set()  # the sections of the parent that are used
    of_parent: set[str] = set()  # the keys of `inlined` that write out the parent
    for field, tree in ((SYSTEM, parsed.system), (USER, parsed.user)):
        if field not in sections:
            continue
        trees[field], fields[field] = tree, getattr(content, field)
        if parent and not fields[field] and field in _texts_of(parent):
            trees[field] = [Include(own.site(field), 0, 0, include_key(field, parsed.base or ""))]
            fields[field] = getattr(parent.definition.content, field)
        for node in (node for node in walk(trees[field]) if isinstance(node, Include)):
            ref = included_ref(node.ref)
            included = includes[ref] = links[ref]
            if parent and _is_parent(own, links, ref):
                texts = _given_by_include(own, parent, field)
                included, taken = parent.only(texts), taken | texts
                of_parent.add(node.ref)
            inlined[node.ref] = included

    # With the texts settled, take the declarations, the schema and the model settings.
    declarations = parsed.declarations
    withheld: Mapping[str, frozenset[str]] = NOTHING
    if parent and parsed.base:
        inherited = parent.definition.content
        if SHARED in sections and not _sets_use(own):
            taken.add(SHARED)
        includes = {parsed.base: parent.only(frozenset(taken))} | {
            ref: parent.only(frozenset(taken)) if _is_parent(own, links, ref) else each
            for ref, each in includes.items()
        }
        declarations = _inherited_declarations(parent, base) | declarations
        if base and defaults_of(declarations):
            declarations, withheld = _fit_defaults(
                own, base, declarations, trees, inlined, of_parent
            )
        fields["variables"] = dump_json(declarations) if declarations else None
        if content.value("output_schema") is None:
            fields["output_schema"] = inherited.output_schema
        if not any(content.texts):
            fields["syntax"] = inherited.syntax
    if parsed.settings is not None and SHARED in sections:
        includes.setdefault(parsed.settings, links[parsed.settings].only(frozenset([SHARED])))
    if parent or parsed.settings is not None:
        shared, model = _model_layers(own, links)
        model = laid_over(shared if SHARED in sections else {}, model)
        model = {key: value for key, value in model.items() if value is not None}
        fields["model"] = dump_json(model) if model else None
    served = Definition(own.scene, own.version, content._replace(**fields), own.source, own.origin)
    return _Joined(served, trees[SYSTEM], trees[USER], declarations, includes, inlined, withheld)


def _fit_defaults(
    own: Definition,
    base: Definition,
    declarations: dict[str, dict[str, Any]],
    trees: Mapping[str, list[Node]],
    inlined: Links,
    of_parent: set[str],
) -> tuple[dict[str, dict[str, Any]], dict[str, frozenset[str]]]:
    """Return a variant's declarations, and the defaults to withhold from its parent's texts.

    The guard never sees two variants together. So a default of one applies to the other's text only
    if it is fit for that text: `"none"` does not reach a loop.
    """
    from scenebook.prompts.value_fit import unfit_defaults  # which few renders need

    in_base, in_own = base.parsed().declarations, own.parsed().declarations
    empty = Template([], [], NOTHING)
    templates = {key: empty if key in of_parent else each.template for key, each in inlined.items()}
    own_text = Template(trees[SYSTEM], trees[USER], templates)
    unfit = unfit_defaults(defaults_of(declarations), own_text) - in_own.keys()
    fitted = {
        name: in_base.get(name, {}) if name in unfit else declared
        for name, declared in declarations.items()
    }
    defaults = defaults_of(fitted)
    return fitted, {key: unfit_defaults(defaults, inlined[key].template) for key in of_parent}


def _parent_of(own: Definition, links: Links) -> LinkedVersion | None:
    """Return the version that a variant extends, or None if it extends nothing."""
    base = own.parsed().base
    return None if base is None else links[base]


def _inherited_declarations(
    parent: LinkedVersion, base: Definition | None
) -> dict[str, dict[str, Any]]:
    """Return the declarations that a variant takes from its parent.

    The guard compares each variant with the base alone. So a parent that is a variant passes on no
    constraint on a variable that it does not use, and takes away no default that the base gives.
    """
    if base is None:
        return parent.declarations
    in_base = base.parsed().declarations
    inherited = {}
    for name, declared in (in_base | parent.declarations).items():
        usual = in_base.get(name, {})
        is_constraint = declared.get("required") or declared.keys() & {"type", "enum"}
        if is_constraint and name not in parent.variables:
            declared = usual
        elif not (declared.get("required") or defaults_of({name: declared})):
            optional = usual.keys() & {"required", "default"} if defaults_of({name: usual}) else ()
            declared = declared | {key: usual[key] for key in sorted(optional)}
        inherited[name] = declared
    return inherited


def _is_parent(own: Definition, links: Links, ref: str) -> bool:
    return links[ref] is _parent_of(own, links) and parse_reference(ref).selector is None


def _texts_of(linked: LinkedVersion) -> frozenset[str]:
    """Return the names of the text fields that a version does not leave empty."""
    trees = {SYSTEM: linked.template.system, USER: linked.template.user}
    return frozenset(field for field, tree in trees.items() if tree)


def _given_by_include(own: Definition, parent: LinkedVersion, field: str) -> frozenset[str]:
    """Return which of the parent's texts a variant gets by including its base in that field.

    It is the text of the same role. A parent's only text serves in either role, unless the variant
    inherits it already, which would send it twice.
    """
    texts = _texts_of(parent)
    if field in texts:
        return frozenset([field])
    return frozenset(other for other in texts if getattr(own.content, other))


def _sets_use(own: Definition) -> bool:
    """Return whether a version's own `model` has the key `use`, even set to null."""
    return USE in (own.content.value("model") or {})


def _model_layers(own: Definition, links: Links) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the shared settings that a version uses, and the settings to lay over them."""
    parent, ref = _parent_of(own, links), own.parsed().settings
    shared, inherited = _model_layers(parent.own, parent.links) if parent else ({}, {})
    if _sets_use(own):
        shared = {} if ref is None else links[ref].definition.content.value("model") or {}
        # A variant that names other shared settings means their model, whatever its parent names.
        if "model" in map(setting_name, shared):
            inherited = {
                key: each for key, each in inherited.items() if setting_name(key) != "model"
            }
    model = own.content.value("model") or {}
    return shared, laid_over(inherited, {key: model[key] for key in model if key != USE})
