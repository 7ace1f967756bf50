"""What a template's text asks of the values that it is rendered with."""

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
    """That this test of the value at `path` came out so."""

    path: Path
    test: str
    holds: bool


class Requirement(NamedTuple):
    """The value at `path` must allow this `use`, if the caller passes one at `only_with`.

    A use is `given`, `written`, `loop`, `mapping`, `messages`, `transcript`, `image` or `formatted
    as ...`. An injection has no path, and its use is its tag, such as `#file`. A field that is
    read only `under` conditions on other values need not be given when they do not hold.
    """

    path: Path
    use: str
    only_with: Path = ()
    under: frozenset[Condition] = frozenset()


class TextRequirements(NamedTuple):
    """`read` holds each path that is used or tested, and those that lead to it."""

    requirements: set[Requirement]
    read: set[Path]


class _Scope(NamedTuple):
    """The path that each loop's name stands for, and the paths that tests have found present."""

    names: Mapping[str, Path | None]
    present: tuple[Path, ...] = ()
    maybe_none: tuple[Path, ...] = ()
    conditions: frozenset[Condition] = frozenset()

    def resolve(self, path: Path) -> Path | None:
        """None for what the template provides itself, such as `loop.index`."""
        start = self.names.get(path[0], path[:1]) if path else ()
        return None if start is None else start + path[1:]

    def only_with(self, path: Path, longest: Path) -> Path:
        """The longest of `longest` and the paths of the same variable that were found present."""
        for tested in self.present:
            if len(tested) > len(longest) and tested[:1] == path[:1]:
                longest = tested
        return longest


def text_requirements(
    template: Template, included: Mapping[str, TextRequirements]
) -> TextRequirements:
    """`included` gives what each include, as it is written, asks."""
    survey = _Survey(included)
    survey.visit([*template.system, *template.user], _Scope({}))
    return survey.found


class _Survey:
    def __init__(self, included: Mapping[str, TextRequirements]) -> None:
        self.found = TextRequirements(set(), set())
        self._included = included

    def visit(self, nodes: Sequence[Node], scope: _Scope) -> None:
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
                    names[node.item] = items and (*items, ITEM)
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

    def _visit_condition(self, node: If, scope: _Scope) -> None:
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

    def _outcomes(self, branch: Branch, scope: _Scope) -> tuple[_Scope, _Scope]:
        """What is known inside the branch, and after it."""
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

    def _visit_arm(self, nodes: Sequence[Node], scope: _Scope) -> set[Requirement]:
        """Gives the requirements that have no condition inside the arm."""
        arm = _Survey(self._included)
        arm.visit(nodes, scope)
        self.found.requirements.update(arm.found.requirements)
        self.found.read.update(arm.found.read)
        own = (
            each for each in arm.found.requirements if each.under and each.under <= scope.conditions
        )
        return {each._replace(under=frozenset()) for each in own}

    def _use(self, path: Path, use: str, scope: _Scope) -> None:
        if found := self._read(path, scope):
            only_with = scope.only_with(found, ())
            self._note(Requirement(found, "given", only_with), scope)
            self.found.requirements.add(Requirement(found, use, only_with))

    def _read(self, written: Path, scope: _Scope) -> Path | None:
        path = scope.resolve(written)
        if path:
            self.found.read.update(path[:end] for end in range(1, len(path) + 1))
        return path

    def _add(self, requirement: Requirement, scope: _Scope) -> None:
        if (path := scope.resolve(requirement.path)) is None:
            return
        only_with = scope.only_with(path, scope.resolve(requirement.only_with) or ())
        self._note(requirement._replace(path=path, only_with=only_with), scope)

    def _note(self, requirement: Requirement, scope: _Scope) -> None:
        path, use, only_with, inner = requirement
        if use == "given" and path[1:]:
            inside = (each._replace(path=scope.resolve(each.path) or ()) for each in inner)
            under = (each for each in (*scope.conditions, *inside) if each.path[:1] != path[:1])
            requirement = requirement._replace(under=frozenset(under))
            may_be_none = scope.maybe_none.count(only_with) == scope.present.count(only_with) > 0
            if may_be_none and path != only_with:
                self.found.requirements.add(Requirement(only_with, "not None", only_with))
        elif inner:
            requirement = requirement._replace(under=frozenset())
        self.found.requirements.add(requirement)
