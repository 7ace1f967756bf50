"""Writes the Python that renders a template, with its includes written out in place.

Text is not built as it is met. The compiler keeps a list of pending pieces, each a literal or a
local that holds a text, and joins them in one f-string when a message or a loop's turn ends. A
condition fills the locals of the arm that is taken, and leaves the others empty. Only where the
messages themselves depend on the values, or hold more than text, do the pieces go to an `Output`.

The code reads these names: `values`, the variables; `gaps`, a `Gaps` or None; `steps`, a list of
the loop steps that are left; `out`, the Output; and `messages`, those finished before it is needed.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from scenebook.template import limits, uses
from scenebook.template.codegen import FunctionSource
from scenebook.template.filters import FILTERS
from scenebook.template.nodes import (
    Branch,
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
    Role,
    Text,
    Value,
)
from scenebook.template.output import Output
from scenebook.template.pieces import Literal, Piece, Slot, joined, line_break, not_layout
from scenebook.template.tree import Template, is_only_text, steps_in
from scenebook.template.uses import Use
from scenebook.template.values import MISSING

GLOBALS: dict[str, Any] = {
    "MISSING": MISSING,
    # The types whose own truth and equality are the language's.
    "SIMPLE": frozenset({str, bool, int, list, dict, tuple, type(None), type(MISSING)}),
    "Output": Output,
    "TooLargeError": limits.TooLargeError,
    **{
        each.__name__: each
        for each in (
            *(uses.text, uses.holds, uses.items, uses.splice, uses.image, uses.request),
            *(uses.required_text, uses.refuse_product, uses.too_many_steps),
            *(uses.splice_last_tokens, uses.loop_first_tokens),
        )
    },
}
_MOST_UNMEASURED = 5  # values, each perhaps near the limit, between two checks of the size
_MOST_INLINE_STEPS = 4


class _Loop:
    """The locals of a loop. It counts its turns only if something reads `loop`."""

    def __init__(self, index: str, items: str) -> None:
        self.index, self.items = index, items
        self.counted = False

    def fields(self) -> dict[str, str]:
        self.counted = True
        index = self.index
        return {
            "index": index,
            "first": f"({index} == 1)",
            "last": f"({index} == len({self.items}))",
        }


class Scope(NamedTuple):
    """Where a node stands: in which scene, under which defaults, and inside which loops.

    `bound` gives the local of each name that a loop binds, or None where it came in `values`.
    """

    template: Template
    defaults: Mapping[str, Any]
    bound: Mapping[str, str | _Loop | None]

    def entering(self, include: Include) -> "Scope":
        included = self.template.includes[include.ref]
        if included.defaults.keys() <= self.defaults.keys():
            return Scope(included, self.defaults, self.bound)
        return Scope(included, {**included.defaults, **self.defaults}, self.bound)

    def is_optional(self, name: str) -> bool:
        return name in self.defaults and name not in self.bound


class _Pending:
    """The pieces of one block. In an arm, the outermost condition sets their locals to empty."""

    def __init__(self, *, in_arm: bool = False) -> None:
        self.in_arm = in_arm
        self.pieces: list[Piece] = []
        self.unmeasured: list[str] = []
        self.size = "0"


class Compiler:
    """Writes one function. `split` gives another function for nodes that are too many for it."""

    def __init__(
        self,
        source: FunctionSource,
        split: Callable[[Sequence[Node], Scope], Callable[..., None] | None],
        *,
        has_output: bool = False,
    ) -> None:
        self.source = source
        self.has_output = has_output
        self.needs_steps = False
        self._variables: dict[tuple[str, int], str] = {}  # by name, and the id of its default
        self.unchecked_for_none: dict[str, None] = {}
        self._split = split
        self._top = source.depth
        self._opening = source.line("")
        self._pending = _Pending()
        # Until there is an Output, the messages are known while compiling.
        self.has_messages = False
        self.texts: list[str] = []
        self.sizes: list[str] = []
        self.literal_size = 0
        self._role, self._follows_tag = "system", False

    def write_template(self, template: Template) -> None:
        """Afterwards the result is in `out`, or else in `messages`, or else in the two `texts`."""
        scope = Scope(template, template.defaults, {})
        self.write(template.system, scope)
        self._start("user", by_tag=False)
        self.write(template.user, scope)
        self._start("", by_tag=False)

    def write(self, nodes: Sequence[Node], scope: Scope) -> None:
        if (function := self._split(nodes, scope)) is None:
            return self._write(nodes, scope)
        self.flush()
        self.needs_steps = True
        constant = self.source.constant
        bound = "".join(
            f", {constant(name)}: {self.variable(name, scope)}"
            for name, local in scope.bound.items()
            if local
        )
        values = f"{{**values{bound}}}" if bound else "values"
        self.source.line(f"{constant(function)}({values}, gaps, steps, out)")
        return None

    def read_first(self, statement: str) -> None:
        """Add to the function's first line, whatever block is being written."""
        self.source.complete(self._opening, f"{statement}; ")

    def require(self, name: str, *, refuse_none: bool) -> None:
        """Read a variable so that its absence is a KeyError."""
        if refuse_none:
            self.unchecked_for_none[name] = None
        self._variables[name, id(MISSING)] = local = self.source.local()
        self.read_first(f"{local} = values[{self.source.constant(name)}]")

    def variable(self, name: str, scope: Scope) -> str:
        local = scope.bound.get(name)
        if isinstance(local, _Loop):
            return "{" + ", ".join(f"{key!r}: {code}" for key, code in local.fields().items()) + "}"
        if local:
            return local
        default = scope.defaults.get(name, MISSING)
        if (key := (name, id(default))) not in self._variables:
            source = self.source
            self._variables[key] = local = source.local()
            otherwise = "MISSING" if default is MISSING else source.constant(default)
            self.read_first(f"{local} = values.get({source.constant(name)}, {otherwise})")
        return self._variables[key]

    def _test(self, branch: Branch, scope: Scope) -> str:
        if (
            branch.equals is None
            and not branch.defined
            and (known := _loop_field(branch.path, scope))
        ):
            return f"not {known}" if branch.negated else known
        source, variable = self.source, self.variable(branch.path[0], scope)
        test = f"holds({variable}, {source.use(Use(branch, False))}, gaps)"
        tells_none_apart = branch.defined or branch.equals == (None,)
        if not tells_none_apart and (read := self._read(variable, branch.path)):
            value = variable if read == variable and read.isidentifier() else "found"
            assigned = read if value == read else f"found := {read}"
            met = f"{value} == {source.constant(branch.equals[0])}" if branch.equals else value
            simple = f"type({assigned}) is str or type({value}) in SIMPLE"
            test = f"{met} if {simple} else {test}"
        return f"not ({test})" if branch.negated else test

    def write_loop(self, node: For, scope: Scope, *, whole: bool = False) -> None:
        """With `whole`, the body is known to fit in this function."""
        source = self.source
        only_text = whole and is_only_text([node], scope.template)
        if not only_text:
            self.flush()
        loop = _Loop(source.local(), source.local())
        self._read_items(node, scope, loop.items)
        names = {name: source.local() for name in node.names if name != "loop"}
        texts, size, ending, said = (source.local() for _ in range(4))
        before = source.line(f"{texts} = []; {size} = 0") if only_text else 0
        header = source.open("for ")
        outer, self._pending = self._pending, _Pending()
        inner = scope._replace(bound={**scope.bound, **names, "loop": loop})
        (self._write if whole else self.write)(node.body, inner)
        pieces = self._pending.pieces
        if only_text:
            source.line(f"{texts}.append(turn := {joined(pieces, source)}); {size} += len(turn)")
            source.line(f"if {size} > {limits.RENDERED_BYTES}: raise TooLargeError")
            if (last := line_break(pieces, ending)).isdigit():
                ending = last
            else:
                source.complete(before, f"; {ending} = 0")
                source.line(f"{ending} = {last}")
            if (spoken := not_layout(pieces)) == "True":
                said = "True"
            else:
                source.complete(before, f"; {said} = False")
                source.line(f"{said} = {said} or {spoken}")
        else:
            self.flush()
        source.close()
        target, items = ", ".join(names.values()), loop.items
        if node.budget is not None:
            use, each_turn = source.use(Use(node, False)), steps_in(node.body, scope.template) + 1
            arguments = f"{items} := [*{items}], {use}, out, steps, {source.constant(each_turn)}"
            target, items = f"{loop.index}, ({target})", f"loop_first_tokens({arguments})"
        elif loop.counted:
            target, items = f"{loop.index}, ({target})", f"enumerate({items}, 1)"
        source.complete(header, f"{target} in {items}:")
        self._pending = outer
        if only_text:
            source.line(f"{texts} = ''.join({texts})")
            self._add(Slot(texts, ending, f"({texts} and {said})"))

    def flush(self) -> None:
        """Hand the pending pieces to the Output, which is made when it is first needed."""
        source, pieces = self.source, self._pending.pieces
        if not self.has_output:
            self._need_messages()
            self.has_output = True
            size = " + ".join([*self.sizes, source.constant(self.literal_size)])
            role = source.constant(self._role)
            source.line(f"out = Output(messages, {role}, {self._follows_tag}, {size})")
        if pieces:
            text = joined(pieces, source)
            source.line(f"out.write({text}, {not_layout(pieces)}, {line_break(pieces)})")
            pieces.clear()

    def _write(self, nodes: Sequence[Node], scope: Scope) -> None:
        for node in nodes:
            match node:
                case Text():
                    self._add_text(node)
                case Value():
                    self._write_value(node, scope)
                case If():
                    self._write_condition(node, scope)
                case For():
                    self.write_loop(node, scope, whole=True)
                case Include():
                    inner = scope.entering(node)
                    self._write(inner.template.as_included(), inner)
                case EndOfLines():
                    self._end_lines()
                case Role():
                    self._start(node.role, by_tag=True)
                case Messages():
                    self._write_messages(node, scope)
                case Cache():
                    self.flush()
                    self.source.line("out.mark_cache()")
                case Image():
                    self.flush()
                    self.source.line(f"out.write_value(image({self._arguments(node, scope)}))")
                case Inject():
                    self.write_injection(node, scope)

    def _add_text(self, node: Text) -> None:
        pieces = self._pending.pieces
        if pieces and isinstance(last := pieces[-1], Literal):
            pieces[-1] = Literal(last.text + node.text, node.line_break)
        else:
            pieces.append(Literal(node.text, node.line_break))

    def _add(self, slot: Slot) -> None:
        pending = self._pending
        pending.pieces.append(slot)
        if slot.has_value:
            pending.unmeasured.append(f"len({slot.name})")
        if len(pending.unmeasured) > _MOST_UNMEASURED:
            size = self.source.local()
            self.source.line(f"{size} = {pending.size} + {' + '.join(pending.unmeasured)}")
            self.source.line(f"if {size} > {limits.RENDERED_BYTES}: raise TooLargeError")
            pending.size, pending.unmeasured = size, []

    def _arguments(self, node: Value | Messages | Image | For, scope: Scope) -> str:
        use = self.source.use(Use(node, scope.is_optional(node.path[0])))
        return f"{self.variable(node.path[0], scope)}, {use}, gaps"

    def _read(self, variable: str, path: Path) -> str | None:
        """Follows a path through plain dicts, and gives `...` for anything else."""
        if len(path) > _MOST_INLINE_STEPS or any(step.isdecimal() for step in path):
            return None
        for step in path[1:]:
            value = variable if variable.isidentifier() else "found"
            assigned = variable if value == variable else f"found := {variable}"
            key = self.source.constant(str(step))
            variable = f"({value}.get({key}) if type({assigned}) is dict else ...)"
        return variable

    def _write_value(self, node: Value, scope: Scope) -> None:
        source = self.source
        slot = source.local()
        if not node.filters and node.path[1:] == ("index",) and _loop_field(node.path, scope):
            source.line(f"{slot} = str({_loop_field(node.path, scope)})")
            return self._add(Slot(slot, "0", slot))
        variable = self.variable(node.path[0], scope)
        # A value that every render writes is checked for None only once it is known to be no text.
        name, write = node.path[0], "text"
        if source.depth == self._top and name in self.unchecked_for_none:
            del self.unchecked_for_none[name]
            write = "required_text"
        general = f"{write}({self._arguments(node, scope)})"
        keeps_text = all(FILTERS[word].keeps_text and not each for word, each in node.filters)
        read = self._read(variable, node.path) if keeps_text else None
        if read is None:
            source.line(f"{slot} = {general}")
        elif read.isidentifier():
            source.line(f"{slot} = {read} if type({read}) is str else {general}")
        else:
            source.line(f"if type({slot} := {read}) is not str: {slot} = {general}")
        return self._add(Slot(slot, "0", slot))

    def _write_condition(self, node: If, scope: Scope) -> None:
        source = self.source
        only_text = is_only_text([node], scope.template)
        if not only_text:
            self.flush()
        outer, slots = self._pending, []
        emptying = source.line("")
        arms: list[tuple[Branch | None, list[Node]]] = [(arm, arm.body) for arm in node.branches]
        for number, (branch, body) in enumerate([*arms, (None, node.otherwise)]):
            if branch:
                source.open(f"{'elif' if number else 'if'} {self._test(branch, scope)}:")
            elif body:
                source.open("else:")
            else:
                break
            self._pending = _Pending(in_arm=only_text)
            self._write(body, scope)
            if not only_text:
                self.flush()
            for piece in self._pending.pieces:
                slots.append(piece.in_slot(source) if isinstance(piece, Literal) else piece)
            source.close()
        self._pending = outer
        if slots and not outer.in_arm:
            empty = "".join(f"{slot.name} = " for slot in slots) + "''"
            if len(node.branches) == 1 and not node.otherwise and _is_flat(node.branches[0].body):
                source.line(f"else: {empty}")
            else:
                source.complete(emptying, empty)
        for slot in slots:
            self._add(slot)

    def _read_items(self, node: For, scope: Scope, items: str) -> None:
        source = self.source
        self.needs_steps = True
        variable = self.variable(node.path[0], scope)
        use = source.use(Use(node, scope.is_optional(node.path[0])))
        general = f"{items} = items({variable}, {use}, gaps)"
        read = None if node.key else self._read(variable, node.path)
        source.line(f"if type({items} := {read}) is not list: {general}" if read else general)
        inner = (each for each in node.body if isinstance(each, For))
        if not scope.bound and any(each.path[0] not in node.names for each in inner):
            source.line(f"refuse_product(values, {use})")
        each_turn = source.constant(steps_in(node.body, scope.template) + 1)
        source.line(f"steps[0] = left = steps[0] - len({items}) * {each_turn}")
        source.line(f"if left < 0: raise too_many_steps({use})")

    def write_injection(self, node: Inject, scope: Scope) -> None:
        self.flush()
        values = [piece for piece in node.argument if isinstance(piece, Value)]
        variables = ", ".join(self.variable(value.path[0], scope) for value in values)
        used = [Use(value, scope.is_optional(value.path[0]), bare=True) for value in values]
        constant = self.source.constant
        arguments = f"{constant(node)}, [{variables}], {constant(used)}, gaps"
        self.source.line(f"out.write_value(request({arguments}))")

    def _end_lines(self) -> None:
        source, pieces = self.source, self._pending.pieces
        if self.has_output:
            self.flush()
            source.line("out.end_lines()")
        elif pieces and isinstance(last := pieces[-1], Literal):
            pieces[-1] = Literal(last.text[: len(last.text) - last.line_break], 0)
        elif (ending := line_break(pieces)) != "0":
            text = source.local()
            source.line(f"{text} = {joined(pieces, source)}")
            if ending.isdigit():
                source.line(f"{text} = {text}[:-{ending}]")
            else:
                source.line(f"if found := {ending}: {text} = {text}[:-found]")
            pieces[:] = [Slot(text, "0", f"({not_layout(pieces)})")]

    def _write_messages(self, node: Messages, scope: Scope) -> None:
        if self.has_output or node.budget is not None:
            self.flush()
            self.source.line("out.start(out.role, by_tag=True)")
            call = "splice(out.turns" if node.budget is None else "splice_last_tokens(out"
            self.source.line(f"out.grow({call}, {self._arguments(node, scope)}))")
            return
        self._start(self._role, by_tag=True)
        size = self.source.local()
        self.source.line(f"{size} = splice(messages, {self._arguments(node, scope)})")
        self.sizes.append(size)

    def _start(self, role: str, *, by_tag: bool) -> None:
        """End the current message, as `Output.start` does."""
        source, pieces = self.source, self._pending.pieces
        if self.has_output:
            self.flush()
            source.line(f"out.start({source.constant(role)}, by_tag={by_tag})")
            return
        if by_tag:
            self._need_messages()
        text = joined(pieces, source) if pieces else "''"
        if pieces and not text.isidentifier():
            source.line(f"{(local := source.local())} = {text}")
            text = local
        if not self.has_messages:
            self.texts.append(text)
        elif pieces:
            said = not_layout(pieces) if by_tag or self._follows_tag else "True"
            self._append(self._role, text, said)
        if len(pieces) == 1 and isinstance(pieces[0], Literal):
            self.literal_size += len(pieces[0].text)
        elif pieces:
            self.sizes.append(f"len({text})")
        pieces.clear()
        self._role, self._follows_tag = role, by_tag

    def _need_messages(self) -> None:
        if not self.has_messages:
            self.has_messages = True
            self.source.line("messages = []")
            for text in self.texts:
                self._append("system", text, "True")

    def _append(self, role: str, text: str, said: str) -> None:
        kept = text if said in ("True", text) else f"{text} and ({said})"
        message = f"{{'role': {self.source.constant(role)}, 'content': {text}}}"
        self.source.line(f"if {kept}: messages.append({message})")


def _loop_field(path: Path, scope: Scope) -> str | None:
    loop = scope.bound.get(path[0])
    return loop.fields().get(path[1]) if isinstance(loop, _Loop) and len(path) == 2 else None


def _is_flat(nodes: Sequence[Node]) -> bool:
    return all(isinstance(node, Text | Value) for node in nodes)
