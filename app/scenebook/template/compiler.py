"""Compiles a template, with its includes written out in place, to a Python function.

For speed, the generated code joins text as late as it can. The compiler keeps a list of pending
pieces, each a literal or a local variable that holds text, and joins them in one f-string when a
message or a loop's iteration ends. An `#if` fills the locals of the arm that is taken, and leaves
the others empty. The slower `Output` is used only where the list of messages depends on the values,
or a message holds more than text.

The generated code reads these names: `values`, the variables; `gaps`, a `Gaps` or None; `steps`, a
list whose one item is the number of loop steps left; `out`, the Output; and `messages`, the
messages finished before the Output was needed.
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
    """The locals that hold a loop's index and items. The index is kept only if `loop` is read."""

    def __init__(self, index: str, items: str) -> None:
        self.index, self.items = index, items
        self.counted = False

    def fields(self) -> dict[str, str]:
        """Return the expression for each field of `loop`, and note that the index is needed."""
        self.counted = True
        index = self.index
        return {
            "index": index,
            "first": f"({index} == 1)",
            "last": f"({index} == len({self.items}))",
        }


class Scope(NamedTuple):
    """The surroundings of a node: its template, the variables' defaults, and the loops around it.

    `bound` maps each name that a loop binds to its local variable, or to None if an outer function
    passed it in `values`.
    """

    template: Template
    defaults: Mapping[str, Any]
    bound: Mapping[str, str | _Loop | None]

    def entering(self, include: Include) -> "Scope":
        """Return the scope inside an include. The includer's defaults win over the included's."""
        included, defaults = self.template.includes[include.ref], self.defaults
        if withheld := self.template.withheld.get(include.ref):
            defaults = {name: each for name, each in defaults.items() if name not in withheld}
        if included.defaults.keys() <= defaults.keys():
            return Scope(included, defaults, self.bound)
        return Scope(included, {**included.defaults, **defaults}, self.bound)

    def is_optional(self, name: str) -> bool:
        """Return whether a name is a variable declared optional, and not a loop's item."""
        return name in self.defaults and name not in self.bound


class _Pending:
    """The pieces of text in one block that are not joined yet.

    Attributes:
        in_arm: The block is an arm of an `#if`, and the outermost `#if` empties its locals.
        unmeasured: Expressions for the lengths of the values added since the last size check.
        size: An expression for the total length at that check.
    """

    def __init__(self, *, in_arm: bool = False) -> None:
        self.in_arm = in_arm
        self.pieces: list[Piece] = []
        self.unmeasured: list[str] = []
        self.size = "0"


class Compiler:
    """Writes the body of one render function into `source`.

    `split` returns a separate function for nodes that are too many for this one, or else None.
    """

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
        """Write the code for a template's system text and user text.

        The result is left in `out` if `has_output`, in `messages` if `has_messages`, and otherwise
        in the two expressions of `texts`.
        """
        scope = Scope(template, template.defaults, {})
        self.write(template.system, scope)
        self._start("user", by_tag=False)
        self.write(template.user, scope)
        self._start("", by_tag=False)

    def write(self, nodes: Sequence[Node], scope: Scope) -> None:
        """Write the code for some nodes, or a call to a separate function if they are too many."""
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
        """Add a statement to the function's first line, whichever block is being written."""
        self.source.complete(self._opening, f"{statement}; ")

    def require(self, name: str, *, refuse_none: bool) -> None:
        """Read a required variable at the function's start, so that its absence is a KeyError.

        With `refuse_none`, it stays in `unchecked_for_none` until some code checks it for None.
        """
        if refuse_none:
            self.unchecked_for_none[name] = None
        self._variables[name, id(MISSING)] = local = self.source.local()
        self.read_first(f"{local} = values[{self.source.constant(name)}]")

    def variable(self, name: str, scope: Scope) -> str:
        """Return the expression for a variable's value. Each is read from `values` only once."""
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
        """Return the expression that is true when a branch of an `#if` is taken.

        Common types are tested inline. Any other value goes to the slower `holds`.
        """
        tests_truth = branch.equals is None and not branch.defined
        if tests_truth and (known := _loop_field(branch.path, scope)):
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
        """Write a `#for` loop. With `whole`, its body is known to fit in this function.

        A loop that writes only text collects it in a list, and joins that into one pending piece.
        Any other loop writes to the Output on each iteration.
        """
        source = self.source
        only_text = whole and is_only_text([node], scope.template)
        if not only_text:
            self.flush()
        loop = _Loop(source.local(), source.local())
        self._read_items(node, scope, loop.items)
        names = {name: source.local() for name in node.names if name != "loop"}
        # `ending` and `said` become the joined text's `Slot.line_break` and `Slot.not_layout`.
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
        """Write code that hands the pending pieces to the Output, creating that if need be."""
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
        """Write the code for nodes that are known to fit in this function."""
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
        """Add literal text to the pending pieces, merged with any literal just before it."""
        pieces = self._pending.pieces
        if pieces and isinstance(last := pieces[-1], Literal):
            pieces[-1] = Literal(last.text + node.text, node.line_break)
        else:
            pieces.append(Literal(node.text, node.line_break))

    def _add(self, slot: Slot) -> None:
        """Add a local to the pending pieces, and write a size check after every few values."""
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
        """Return the code for the arguments `variable, use, gaps` that `uses.py` takes."""
        use = self.source.use(Use(node, scope.is_optional(node.path[0])))
        return f"{self.variable(node.path[0], scope)}, {use}, gaps"

    def _read(self, variable: str, path: Path) -> str | None:
        """Return an expression that follows a path through plain dicts, the quick way.

        The expression gives `...` when it meets any other type. Returns None for a path that is
        long or has an index.
        """
        if len(path) > _MOST_INLINE_STEPS or any(step.isdecimal() for step in path):
            return None
        for step in path[1:]:
            value = variable if variable.isidentifier() else "found"
            assigned = variable if value == variable else f"found := {variable}"
            key = self.source.constant(str(step))
            variable = f"({value}.get({key}) if type({assigned}) is dict else ...)"
        return variable

    def _write_value(self, node: Value, scope: Scope) -> None:
        """Write the code for `<<value>>`: a `str` is used directly, and the rest is converted."""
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
        """Write an `#if` with all its arms.

        If the arms write only text, each piece gets a local that stays empty unless its arm is
        taken. Otherwise each arm writes to the Output.
        """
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
        """Write code that reads a loop's list into the local `items`, and counts its steps."""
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
        """Write the code that adds the request of a `#file`, `#shell` or `#inject` tag."""
        self.flush()
        values = [piece for piece in node.argument if isinstance(piece, Value)]
        variables = ", ".join(self.variable(value.path[0], scope) for value in values)
        used = [Use(value, scope.is_optional(value.path[0]), bare=True) for value in values]
        constant = self.source.constant
        arguments = f"{constant(node)}, [{variables}], {constant(used)}, gaps"
        self.source.line(f"out.write_value(request({arguments}))")

    def _end_lines(self) -> None:
        """Drop the line break before a lone tag from the end of the text, as `Output` does."""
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
        """Write the code for `<<#messages>>`, which ends the current message and adds a history."""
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
        """Write code that ends the current message and starts one for `role`.

        This mirrors `Output.start`. `by_tag` says that a tag such as `<<#user>>` is the cause.
        """
        source, pieces = self.source, self._pending.pieces
        if self.has_output:
            self.flush()
            source.line(f"out.start({source.constant(role)}, by_tag={by_tag})")
            return
        if by_tag:
            self._need_messages()
        text = joined(pieces, source) if pieces else "''"
        if pieces and not text.isidentifier():
            local = source.local()
            source.line(f"{local} = {text}")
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
        """Switch from the two plain texts to a list of `messages`, unless that is done already."""
        if not self.has_messages:
            self.has_messages = True
            self.source.line("messages = []")
            for text in self.texts:
                self._append("system", text, "True")

    def _append(self, role: str, text: str, said: str) -> None:
        """Write code that appends a message, unless `text` is empty or `said` is false."""
        kept = text if said in ("True", text) else f"{text} and ({said})"
        message = f"{{'role': {self.source.constant(role)}, 'content': {text}}}"
        self.source.line(f"if {kept}: messages.append({message})")


def _loop_field(path: Path, scope: Scope) -> str | None:
    """Return the expression for `loop.index`, `loop.first` or `loop.last`, or else None."""
    loop = scope.bound.get(path[0])
    return loop.fields().get(path[1]) if isinstance(loop, _Loop) and len(path) == 2 else None


def _is_flat(nodes: Sequence[Node]) -> bool:
    """Return whether the nodes are only texts and values, with no block or include."""
    return all(isinstance(node, Text | Value) for node in nodes)
