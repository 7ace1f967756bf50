"""A parsed template with its includes attached, and the facts known without rendering it."""

from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from scenebook.template import limits
from scenebook.template.nodes import (
    Cache,
    EndOfLines,
    For,
    If,
    Image,
    Include,
    Inject,
    Messages,
    Node,
    Path,
    Text,
    Value,
)


def walk(nodes: Sequence[Node]) -> Iterator[Node]:
    """Yield every node in written order, without entering includes."""
    for node in nodes:
        yield node
        if isinstance(node, If):
            for branch in node.branches:
                yield from walk(branch.body)
            yield from walk(node.otherwise)
        elif isinstance(node, For):
            yield from walk(node.body)
        elif isinstance(node, Inject):
            yield from node.argument


class Template:
    """The trees of a version's system text and user text, with facts about them.

    Creating one raises TemplateError if its includes pass a limit.

    Attributes:
        includes: The included templates, by written reference. They are shared, never copied.
        defaults: The variables that this scene declares optional, with MISSING for no default.
        withheld: The names of the defaults that do not apply inside an include, by its reference.
        uses: Each variable, in order of appearance, and whether it is required. A variable is
            optional if it is declared so, or appears only in `<<#if x>>` or inside that block.
        injects: Whether a `#file`, `#shell` or `#inject` tag appears.
        annotates: Whether a render may give budget notices or cache marks beside its messages.
        size, node_count, block_depth, include_depth: Measures with the includes written out.
    """

    __slots__ = (
        *("block_depth", "defaults", "include_depth", "includes", "injects", "node_count"),
        *("annotates", "size", "system", "user", "uses", "withheld"),
    )

    def __init__(
        self,
        system: list[Node],
        user: list[Node],
        includes: Mapping[str, "Template"],
        defaults: Mapping[str, Any] = MappingProxyType({}),
        withheld: Mapping[str, frozenset[str]] = MappingProxyType({}),
    ) -> None:
        self.system = system
        self.user = user
        self.includes = includes
        self.defaults = defaults
        self.withheld = withheld
        self.uses: dict[str, bool] = {}
        self.injects = self.annotates = False
        self.size = self.node_count = self.block_depth = self.include_depth = 0
        self._survey(system, frozenset(), covered := set(defaults), 0)
        self._survey(user, frozenset(), covered, 0)

    def as_included(self) -> list[Node]:
        """Return the nodes that an include inserts: both texts, with a blank line between."""
        if not (self.system and self.user):
            return self.system or self.user
        if is_only_marks(self.system) or is_only_marks(self.user):
            return [*self.system, *self.user]
        return [*self.system, EndOfLines(), Text("\n\n"), *self.user]

    def _survey(
        self, nodes: Sequence[Node], bound: frozenset[str], covered: set[str], depth: int
    ) -> None:
        """Add the nodes' variables and measures to this template's.

        `bound` has the names that loops define here. `covered` has the variables that need no value
        here, because of a default or an enclosing test.
        """

        def use(path: Path, needed: bool) -> None:
            name = path[0]
            if name not in bound:
                self.uses[name] = self.uses.get(name, False) or (needed and name not in covered)

        self.node_count += len(nodes)
        self.block_depth = max(self.block_depth, depth)
        for node in nodes:
            if isinstance(node, Text):
                self.size += len(node.text)
            elif isinstance(node, (Value, Image)):
                use(node.path, True)
            elif isinstance(node, Messages):
                use(node.path, True)
                self.annotates |= node.budget is not None
            elif isinstance(node, If):
                self._survey_condition(node, bound, covered, depth + 1)
            elif isinstance(node, For):
                use(node.path, True)
                self._survey_loop(node, bound, covered, depth + 1)
            elif isinstance(node, Cache):
                self.annotates = True
            elif isinstance(node, Inject):
                self.injects = True
                self._survey(node.argument, bound, covered, depth)
            elif isinstance(node, Include):
                for name, needed in self._count_include(node, depth).uses.items():
                    use((name,), needed)

    def _survey_loop(self, node: For, bound: frozenset[str], covered: set[str], depth: int) -> None:
        """Survey a loop's body, and refuse an injection inside a loop that has a budget."""
        injects_elsewhere, self.injects = self.injects, False
        self._survey(node.body, bound.union(node.names), covered, depth)
        if node.budget is not None:
            self.annotates = True
            if self.injects:
                raise node.error(
                    "first_tokens cannot measure what #file, #shell or #inject will bring. Pass "
                    "that text as a value, or remove the filter."
                )
        self.injects |= injects_elsewhere

    def _survey_condition(
        self, node: If, bound: frozenset[str], covered: set[str], depth: int
    ) -> None:
        """Survey an `#if`. An arm that is skipped when `x` is left out does not require `x`."""
        self.node_count += len(node.branches) - 1
        settled = []
        for branch in node.branches:
            name = branch.path[0]
            if name not in bound:
                self.uses.setdefault(name, False)
            if name in covered:
                self._survey(branch.body, bound, covered, depth)
            elif branch.holds_when_absent:
                self._survey(branch.body, bound, covered, depth)
                covered.add(name)
                settled.append(name)
            else:
                covered.add(name)
                self._survey(branch.body, bound, covered, depth)
                covered.remove(name)
        self._survey(node.otherwise, bound, covered, depth)
        covered.difference_update(settled)

    def _count_include(self, node: Include, depth: int) -> "Template":
        """Add an included template's measures to this one's, check the limits, and return it."""
        included = self.includes[node.ref]
        self.injects |= included.injects
        self.annotates |= included.annotates
        self.size += included.size
        self.node_count += included.node_count
        self.block_depth = max(self.block_depth, depth + included.block_depth)
        self.include_depth = max(self.include_depth, included.include_depth + 1)
        if max(self.block_depth, self.include_depth) > limits.DEPTH:
            raise node.error(
                f"Blocks or includes nest more than {limits.DEPTH} deep. Flatten them."
            )
        if self.size > limits.RENDERED_BYTES or self.node_count > limits.EXPANDED_NODES:
            raise node.error(
                f"Written out, the includes pass the limit of {limits.RENDERED_BYTES // limits.MB} "
                f"MB or {limits.EXPANDED_NODES:,} tags and texts. Include less."
            )
        return included


def is_only_marks(nodes: Sequence[Node]) -> bool:
    """Return whether there is nothing but `<<#cache>>`, which counts as no text at all."""
    return all(isinstance(node, Cache) for node in nodes)


def extent(nodes: Sequence[Node], template: Template) -> tuple[int, int]:
    """Return the number of nodes and the depth of blocks, with includes written out."""
    count, depth = len(nodes), 0
    for node in nodes:
        if isinstance(node, Include):
            included = template.includes[node.ref]
            count, depth = count + included.node_count, max(depth, included.block_depth)
        elif isinstance(node, Inject):
            count += len(node.argument)
        elif isinstance(node, (If, For)):
            count += len(node.branches) - 1 if isinstance(node, If) else 0
            for inner_count, inner_depth in (extent(body, template) for body in _bodies(node)):
                count, depth = count + inner_count, max(depth, inner_depth + 1)
    return count, depth


def steps_in(nodes: Sequence[Node], template: Template) -> int:
    """Return the most tags and texts that one pass over the nodes can meet.

    A loop among them counts as one, since it counts its own steps when it runs.
    """
    steps = len(nodes)
    for node in nodes:
        if isinstance(node, Include):
            steps += template.includes[node.ref].node_count
        elif isinstance(node, If):
            steps += len(node.branches) - 1 + max(steps_in(arm, template) for arm in _bodies(node))
    return steps


def is_only_text(nodes: Sequence[Node], template: Template) -> bool:
    """Return whether the nodes can do nothing but add text to the current message."""
    for node in nodes:
        if isinstance(node, Include):
            included = template.includes[node.ref]
            if not is_only_text(included.as_included(), included):
                return False
        elif isinstance(node, For) and node.budget is not None:
            return False
        elif isinstance(node, (If, For)):
            if not all(is_only_text(body, template) for body in _bodies(node)):
                return False
        elif not isinstance(node, (Text, Value)):
            return False
    return True


def _bodies(node: If | For) -> list[list[Node]]:
    """Return the body of a loop, or of each arm of an `#if`."""
    if isinstance(node, For):
        return [node.body]
    return [*(branch.body for branch in node.branches), node.otherwise]
