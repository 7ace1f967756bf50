"""A parsed template with its includes attached, and what can be known without rendering it."""

from collections.abc import Iterator, Mapping, Sequence

from scenebook.template import limits
from scenebook.template.nodes import (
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
    """Every node in written order, without entering includes."""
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
    """The trees of the two texts. Included templates are shared, never copied in.

    `uses` maps each variable, in order of appearance, to whether the text needs it. `size`,
    `node_count` and the depths count includes as if they were written out.
    """

    __slots__ = (
        *("block_depth", "include_depth", "includes", "injects", "node_count"),
        *("size", "system", "user", "uses"),
    )

    def __init__(
        self, system: list[Node], user: list[Node], includes: Mapping[str, "Template"]
    ) -> None:
        self.system = system
        self.user = user
        self.includes = includes
        self.uses: dict[str, bool] = {}
        self.injects = False
        self.size = self.node_count = self.block_depth = self.include_depth = 0
        self._survey(system, frozenset(), set(), 0)
        self._survey(user, frozenset(), set(), 0)

    def as_included(self) -> list[Node]:
        if self.system and self.user:
            return [*self.system, EndOfLines(), Text("\n\n"), *self.user]
        return self.system or self.user

    def _survey(
        self, nodes: Sequence[Node], bound: frozenset[str], tested: set[str], depth: int
    ) -> None:
        def use(path: Path, needed: bool) -> None:
            name = path[0]
            if name not in bound:
                self.uses[name] = self.uses.get(name, False) or (needed and name not in tested)

        self.node_count += len(nodes)
        self.block_depth = max(self.block_depth, depth)
        for node in nodes:
            if isinstance(node, Text):
                self.size += len(node.text)
            elif isinstance(node, Value | Messages | Image):
                use(node.path, True)
            elif isinstance(node, If):
                # A test covers its own arm and the later ones, not those before it.
                added = {branch.path[0] for branch in node.branches} - tested
                self.node_count += len(node.branches) - 1
                for branch in node.branches:
                    use(branch.path, False)
                    tested.add(branch.path[0])
                    self._survey(branch.body, bound, tested, depth + 1)
                self._survey(node.otherwise, bound, tested, depth + 1)
                tested -= added
            elif isinstance(node, For):
                use(node.path, True)
                self._survey(node.body, bound | {node.item, "loop"}, tested, depth + 1)
            elif isinstance(node, Inject):
                self.injects = True
                self._survey(node.argument, bound, tested, depth)
            elif isinstance(node, Include):
                for name, needed in self._count_include(node, depth).uses.items():
                    use((name,), needed)

    def _count_include(self, node: Include, depth: int) -> "Template":
        included = self.includes[node.ref]
        self.injects |= included.injects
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
