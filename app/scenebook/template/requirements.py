"""Works out, from a template's text alone, what it requires of the caller's values."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from scenebook.template.nodes import (
    Branch,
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
from scenebook.template.tree import Template

ITEM = "[]"  # in a path, any item of the list before it


_TAKE_ANYTHING = ("str", "repr", "ascii", "format", "upper", "lower", "capitalize", "trim")
_TAKE_JSON = ("json", "compact", "text", "truncate", "untrusted")


class Condition(NamedTuple):
    """The outcome of one `#if` test on the value at `path`: whether the test `holds`."""

    path: Path
    test: str
    holds: bool


class Requirement(NamedTuple):
    """One thing that a template requires of a value.

    For example, `<<#if user>><<user.name>><<#end>>` requires `user.name` to be `given` and
    `written`, but only with `user`.

    Attributes:
        path: The value. An injection has no path.
        use: What the value must allow: `given`, `not None`, `written`, `loop`, `mapping`,
            `messages`, `transcript`, `image`, `formatted as ...` or `fit for ...`. For an injection
            it is the tag, such as `#file`.
        only_with: The requirement applies only if the caller passes a value at this path.
        under: A field need be given only when these conditions on other variables hold.
    """

    path: Path
    use: str
    only_with: Path = ()
    under: frozenset[Condition] = frozenset()


class TextRequirements(NamedTuple):
    """A template's requirements, and in `read` each path that it uses or tests, with prefixes."""

    requirements: set[Requirement]
    read: set[Path]


class _Known(NamedTuple):
    """The facts that are known at one place in a template.

    Attributes:
        names: The path that each loop's name stands for, or None for `loop` and a mapping's key.
        present: The paths that the enclosing tests have found present.
        maybe_none: Those of them that only `is defined` tested, and so may still be None.
        conditions: The outcomes of the enclosing tests.
    """

    names: Mapping[str, Path | None]
    present: tuple[Path, ...] = ()
    maybe_none: tuple[Path, ...] = ()
    conditions: frozenset[Condition] = frozenset()

    def resolve(self, path: Path) -> Path | None:
        """Return a path in terms of the caller's variables: `doc.title` as `docs.[].title`.

        Returns None for a value that the template provides itself, such as `loop.index`.
        """
        start = self.names.get(path[0], path[:1]) if path else ()
        return None if start is None else start + path[1:]

    def only_with(self, path: Path, longest: Path) -> Path:
        """Return the longest path of `path`'s variable known to be present, or else `longest`."""
        for tested in self.present:
            if len(tested) > len(longest) and tested[:1] == path[:1]:
                longest = tested
        return longest


def text_requirements(
    template: Template, included: Mapping[str, TextRequirements]
) -> TextRequirements:
    """Return a template's requirements, given those of each include by its written reference."""
    survey = _Survey(included)
    survey.visit([*template.system, *template.user], _Known({}))
    return survey.found


class _Survey:
    """Walks a template's nodes, and collects their requirements in `found`."""

    def __init__(self, included: Mapping[str, TextRequirements]) -> None:
        self.found = TextRequirements(set(), set())
        self._included = included

    def visit(self, nodes: Sequence[Node], scope: _Known) -> None:
        for node in nodes:
            match node:
                case Text():
                    pass
                case Value(filters=()):
                    self._use(node.path, "written", scope)
                case Value(filters=(("transcript", _), *_)):
                    self._use(node.path, "transcript", scope)
                case Value(filters=(("format", spec), *_)) if spec:
                    kind = "a number" if spec[-1] in "eEfFgG%," else repr(spec)
                    self._use(node.path, f"formatted as {kind}", scope)
                case Value(filters=((name, _), *_)) if name not in _TAKE_JSON:
                    use = "given" if name in _TAKE_ANYTHING else f"fit for |{name}"
                    self._use(node.path, use, scope)
                case Value():
                    self._use(node.path, "written", scope)
                case Messages():
                    self._use(node.path, "messages", scope)
                case Image():
                    self._use(node.path, "image", scope)
                case For():
                    self._use(node.path, "mapping" if node.key else "loop", scope)
                    items = scope.resolve(node.path)
                    names = {**scope.names, **dict.fromkeys(node.names)}
                    names[node.item] = (*items, ITEM) if items else items
                    self.visit(node.body, scope._replace(names=names))
                case If():
                    self._visit_condition(node, scope)
                case Inject():
                    self.found.requirements.add(Requirement((), f"#{node.kind}"))
                    self.visit(node.argument, scope)
                case Include():
                    included = self._included[node.ref]
                    for path in included.read:
                        self._read(path, scope)
                    for requirement in included.requirements:
                        self._add(requirement, scope)

    def _visit_condition(self, node: If, scope: _Known) -> None:
        """Collect the requirements of every arm of an `#if`."""
        outer, arms = scope.conditions, []
        for branch in node.branches:
            taken, passed = self._outcomes(branch, scope)
            arms.append(self._visit_arm(branch.body, taken))
            scope = passed
        arms.append(self._visit_arm(node.otherwise, scope))
        # What every arm reads is read whatever the outcome.
        for requirement in set.intersection(*arms):
            under = frozenset(each for each in outer if each.path[:1] != requirement.path[:1])
            self.found.requirements.add(requirement._replace(under=under))

    def _outcomes(self, branch: Branch, scope: _Known) -> tuple[_Known, _Known]:
        """Return the scope inside a branch, and the scope for the branches after it."""
        if not (path := self._read(branch.path, scope)):
            return scope, scope
        found = scope._replace(
            present=(*scope.present, path),
            maybe_none=(*scope.maybe_none, path) if branch.defined else scope.maybe_none,
        )
        taken, passed = (scope, found) if branch.holds_when_absent else (found, scope)
        test = repr((branch.equals, branch.defined))
        holds, fails = (Condition(path, test, each != branch.negated) for each in (True, False))
        return (
            taken._replace(conditions=scope.conditions | {holds}),
            passed._replace(conditions=scope.conditions | {fails}),
        )

    def _visit_arm(self, nodes: Sequence[Node], scope: _Known) -> set[Requirement]:
        """Collect an arm's requirements, and return the fields that the arm always reads.

        A field's requirement lists, in `under`, the tests around it. It is returned, with that list
        emptied, if no further `#if` inside the arm surrounds it.
        """
        arm = _Survey(self._included)
        arm.visit(nodes, scope)
        self.found.requirements.update(arm.found.requirements)
        self.found.read.update(arm.found.read)
        own = (
            each for each in arm.found.requirements if each.under and each.under <= scope.conditions
        )
        return {each._replace(under=frozenset()) for each in own}

    def _use(self, path: Path, use: str, scope: _Known) -> None:
        """Record that the value at `path` must be given, and must allow `use`."""
        if found := self._read(path, scope):
            only_with = scope.only_with(found, ())
            self._note(Requirement(found, "given", only_with), scope)
            self.found.requirements.add(Requirement(found, use, only_with))

    def _read(self, written: Path, scope: _Known) -> Path | None:
        """Record a path and its prefixes as read, and return it in the caller's terms."""
        path = scope.resolve(written)
        if path:
            self.found.read.update(path[:end] for end in range(1, len(path) + 1))
        return path

    def _add(self, requirement: Requirement, scope: _Known) -> None:
        """Record an included template's requirement, adjusted to the place of the include."""
        if (path := scope.resolve(requirement.path)) is None:
            return
        only_with = scope.only_with(path, scope.resolve(requirement.only_with) or ())
        self._note(requirement._replace(path=path, only_with=only_with), scope)

    def _note(self, requirement: Requirement, scope: _Known) -> None:
        """Record a requirement. If it is that a field be given, attach the enclosing conditions.

        For example, in `<<#if vip>><<user.name>><<#end>>`, `user.name` is needed only if `vip`
        holds.
        """
        path, use, only_with, inner = requirement
        if use == "given" and len(path) > 1:
            inside = (each._replace(path=scope.resolve(each.path) or ()) for each in inner)
            under = (each for each in (*scope.conditions, *inside) if each.path[:1] != path[:1])
            requirement = requirement._replace(under=frozenset(under))
            # `#if user is defined` lets None through, so reading `user.name` inside forbids None.
            may_be_none = scope.maybe_none.count(only_with) == scope.present.count(only_with) > 0
            if may_be_none and path != only_with:
                self.found.requirements.add(Requirement(only_with, "not None", only_with))
        elif inner:
            requirement = requirement._replace(under=frozenset())
        self.found.requirements.add(requirement)
