"""A version with its includes attached: all that can be known of it without rendering."""

from collections import Counter
from collections.abc import Mapping
from hashlib import sha256
from types import MappingProxyType
from typing import Any

from scenebook.prompts.definition import Definition
from scenebook.prompts.variables import defaults_of, describe
from scenebook.template.tree import Template

NOTHING: Mapping[str, Any] = MappingProxyType({})  # shared, as a process may hold many prompts


class LinkedVersion:
    """`includes` gives the version that each include, as it is written, stands for."""

    __slots__ = (
        *("_digest", "declared", "definition", "function", "includes", "is_counted", "prompt"),
        *("_system_only", "counters", "tally", "template", "variables"),
    )

    def __init__(self, definition: Definition, includes: Mapping[str, "LinkedVersion"]) -> None:
        parsed = definition.parsed()
        self.definition = definition
        self.includes: Mapping[str, LinkedVersion] = includes or NOTHING
        self._digest: str | None = None
        self.prompt: Any = None  # the linker's cache
        self.function: Any = None  # compiled on the first render
        self.counters: Counter[str] | None = None  # those of the Registry that serves it
        self.tally: Any = None  # set by the linker of a Registry that counts
        self.is_counted = False  # so is this, which a copy keeps
        self._system_only: LinkedVersion | None = None
        templates = {ref: included.template for ref, included in includes.items()}
        self.template: Template = Template(
            parsed.system,
            parsed.user,
            templates or NOTHING,
            defaults_of(parsed.declarations) or NOTHING,
        )
        self.declared: Mapping[str, dict[str, Any]] = (
            self._included_declarations() | parsed.declarations or NOTHING
        )
        self.variables = {
            name: describe(name, needed, self.declared.get(name, {}))
            for name, needed in self.template.uses.items()
        }

    def _included_declarations(self) -> dict[str, dict[str, Any]]:
        """What the includes declare, less any leave to omit a value that other text needs."""
        declared: dict[str, dict[str, Any]] = {}
        for included in self.includes.values():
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
    def source(self) -> str:
        """Where the text is from; a local text that stands in for any part of it is named first."""
        sources = {part.definition.source for part in self.parts()}
        local = (source for source in ("override", "fallback") if source in sources)
        return next(local, self.definition.source)

    def parts(self) -> list["LinkedVersion"]:
        """Itself, and then all that it includes at any depth, in written order."""
        seen: dict[LinkedVersion, None] = {}
        waiting = [self]
        while waiting:
            if (part := waiting.pop()) not in seen:
                seen[part] = None
                waiting += reversed([*part.includes.values()])
        return list(seen)

    def system_only(self) -> "LinkedVersion":
        """The same version without its user template."""
        if self._system_only is None:
            whole = self.definition
            content = whole.content._replace(user_prompt_template="")
            definition = Definition(whole.scene, whole.version, content, whole.source, whole.origin)
            includes = {node.ref: self.includes[node.ref] for node in definition.parsed().includes}
            self._system_only = LinkedVersion(definition, includes)
            self._system_only.counters = self.counters
        return self._system_only

    @property
    def part_refs(self) -> tuple[str, ...]:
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
        slots = {"is_counted": self.is_counted}
        return LinkedVersion, (self.definition, dict(self.includes)), (None, slots)
