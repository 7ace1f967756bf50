"""Follows a text from where it is written to the places that use it."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from scenebook.formats.core.calls import Default, last_name
from scenebook.formats.core.source import JINJA_OPTIONS
from scenebook.formats.python import langchain
from scenebook.formats.python.likeness import PROMPT_NAME
from scenebook.formats.python.program import Program, Ref
from scenebook.formats.python.texts import DEDENTS, STRIPS, Texts

AT_IMPORT = "It runs at import, so no edit or rollback would reach it. Move it into a function."
CACHED = "Its function's result is cached, so no edit or rollback would reach it."
UNFILLED = (
    "The template is passed on unfilled. Render it where it is filled; or, if it is sent as it "
    "is, add --literal NAME."
)
TEMPLATE_OBJECT = "The code needs a template object here, such as for a chain, and not a text."
REASSIGNED = "The variable may hold another text. Choose among them where it is used."
WHOLE_TABLE = "The code takes the whole table or list, or computes the key."
OVERRIDDEN = "An instance, a subclass or an enum may give this attribute another value."
UNKNOWN_OWNER = "The source does not tell whether this object is of the class that has the text."
COMPARED = "The text is compared, and an edit would change the result."
IN_F_STRING = "It is one of the values of an f-string. Give it a variable of its own."
UNKNOWN_ENVIRONMENT = "Its Jinja Environment is out of sight, so its options are not known."
EXTENDED_ENVIRONMENT = "Its Jinja Environment has filters, tests or extensions of its own."

_JINJA_HOOKS = ("filters", "tests", "policies", "add_extension")
_ROLES = ("system", "developer", "user", "human")
_CACHES = ("cache", "lru_cache", "cached_property")
# These options of Jinja change nothing in a text that has no include.
_HARMLESS_OPTIONS = ("loader", "undefined", "auto_reload", "cache_size", "bytecode_cache", "source")


class Filler(NamedTuple):
    """How the code fills a text: in which language, and by which methods.

    `doubt` keeps its uses out of a patch. `refusal` names an option that a scene cannot obey.
    """

    language: str
    methods: tuple[str, ...]
    jinja_options: tuple[str, ...] = ()
    doubt: str | None = None
    refusal: str | None = None


FORMAT = Filler("format", ("format", "format_map"))


class TextUse(NamedTuple):
    """A place that uses a text. With a `filler`, `node` is the call that fills it.

    `default` is given if the text is only the last resort, as in `template = custom or DEFAULT`.
    `items` are given if `node` reads a whole list of texts.
    """

    node: ast.expr
    filler: Filler | None = None
    left: str | None = None
    default: Default | None = None
    items: Sequence[ast.expr] = ()


class Tracer:
    """Finds where a text is used, how it is filled, and whether a patch may replace the use."""

    def __init__(self, program: Program, texts: Texts) -> None:
        self._program = program
        self._texts = texts
        self._fillers: dict[Ref, Filler | None] = {}
        self._sent: dict[Ref, bool] = {}
        self._readers: dict[Ref, list[ast.expr]] = {}
        self._listed: set[Ref] = set()

    def filler_of(self, node: ast.expr) -> Filler | None:
        """Return how any code that this value may reach fills it."""
        program, parent = self._program, self._program.parent[node]
        if self._method_call(node, FORMAT.methods):
            return FORMAT
        if made := self._template_made_from(node):
            return made[1]
        if isinstance(parent, ast.Tuple | ast.List):  # a message of a LangChain template
            outer = (
                e for e in program.ancestors(parent) if not isinstance(e, ast.Tuple | ast.List)
            )
            if isinstance(call := next(outer), ast.Call) and langchain.is_langchain(call):
                return langchain_filler(call, self._texts)
        if outer_value := self._value_around(node):
            return self.filler_of(outer_value)
        holder = program.holder_of(node)
        refs = [holder, *holder.containers()] if holder else []
        return next(filter(None, map(self._filler_of_variable, refs)), None)

    def is_surely_filled(self, node: ast.expr) -> bool:
        """Return whether `format` is called on this very value, or on a name for it alone."""
        if self._method_call(node, FORMAT.methods):
            return True
        return any(map(self.is_surely_filled, self._reads_of_constant(node) or ()))

    def _reads_of_constant(self, node: ast.expr) -> list[ast.expr] | None:
        """Return the reads of the variable that holds only this value, or None if there is none."""
        ref = self._program.holder_of(node)
        if ref and self._program.value_of(ref) is node:
            return self._program.loads.get(ref, [])
        return None

    def _filler_of_variable(self, ref: Ref) -> Filler | None:
        if ref not in self._fillers:
            self._fillers[ref] = None  # variables may be assigned to each other
            readers = [*self._readers_of(ref), *self._loose_readers(ref)]
            self._fillers[ref] = next(filter(None, map(self.filler_of, readers)), None)
        return self._fillers[ref]

    def _value_around(self, node: ast.expr) -> ast.expr | None:
        """Return the expression that may give this value, such as `a or node` or `node[key]`."""
        parent = self._program.parent[node]
        match parent:
            case ast.BoolOp():
                return parent
            case ast.IfExp(test=test) if node is not test:
                return parent
            case ast.Subscript(value=value) if node is value:
                return parent
            case ast.Call(func=function) if last_name(function) in DEDENTS:
                return parent
        return self._method_call(node, (*STRIPS, "get"))

    def is_sent(self, node: ast.expr) -> bool:
        """Return whether the value becomes a message to a model, or an argument named for one."""
        parent = self._program.parent[node]
        match parent:
            case ast.Dict(keys=keys, values=values) if len(keys) < 6:
                entries = {getattr(k, "value", None): v for k, v in zip(keys, values, strict=True)}
                if entries.get("content") is node and "role" in entries:
                    return self._texts.constant(entries["role"]) in _ROLES
                if entries.get("text") is node and "type" in entries:  # one part of a message
                    parts = self._program.parent[parent]
                    return isinstance(parts, ast.List) and self.is_sent(parts)
            case ast.AugAssign(target=ast.Subscript(slice=ast.Constant(value="content"))):
                return "messages" in ast.unparse(parent.target)
            case ast.Tuple(elts=[ast.Constant(value=role), content]) if content is node:
                return role in _ROLES
            case ast.keyword(arg=str(name)):
                return bool(PROMPT_NAME.search(name)) or (
                    name == "content" and self._is_message(parent)
                )
            case ast.Call() if self._is_message(node):
                return True
            case ast.BinOp(op=ast.Add()) | ast.FormattedValue() | ast.JoinedStr():
                return self.is_sent(parent)
        if outer := self._value_around(node) or self._method_call(node, FORMAT.methods):
            return self.is_sent(outer)
        ref = self._program.holder_of(node)
        if ref and ref not in self._sent:
            self._sent[ref] = False
            readers = self._program.loads.get(ref, ())
            # A variable that is given many values tells little about any one of them.
            self._sent[ref] = len(self._program.stores.get(ref, ())) < 5 and any(
                map(self.is_sent, readers)
            )
        return bool(ref and self._sent[ref])

    def _is_message(self, argument: ast.AST) -> bool:
        """Return whether an argument goes to a call that makes a system or user message."""
        call = self._program.parent[argument]
        if not isinstance(call, ast.Call):
            return False
        roles = (self._texts.constant(each.value) for each in call.keywords if each.arg == "role")
        name = last_name(call.func).lower().removesuffix("message")
        return next(roles, None) in _ROLES or (
            name in _ROLES and name != last_name(call.func).lower()
        )

    def is_used_as_it_is(self, node: ast.expr) -> bool:
        """Return whether a use shows that the text's braces are not for `str.format`."""
        reads = self._reads_of_constant(node)
        for each in [node] if reads is None else reads:
            parent = self._program.parent[each]
            is_content = isinstance(parent, ast.Dict) or getattr(parent, "arg", "") == "content"
            is_content = (is_content or self._is_message(each)) and self.is_sent(each)
            # An f-string with no other values only joins constants, perhaps into a template.
            f_string = (
                self._program.parent[parent] if isinstance(parent, ast.FormattedValue) else None
            )
            is_written = isinstance(f_string, ast.expr) and self._texts.constant(f_string) is None
            if is_content or is_written or self._method_call(each, ("replace",)):
                return True
        return False

    def uses(
        self,
        node: ast.expr,
        *,
        is_template: bool,
        made: Filler | None = None,
        is_whole: bool = False,
    ) -> Iterator[TextUse]:
        """Yield the uses of the value of `node`.

        `made` is given if that value is a template object. `is_whole` says that the variable's
        other assignments are the steps that build this text.
        """
        program = self._program
        if is_template:
            if call := self._method_call(node, (made or FORMAT).methods):
                yield TextUse(call, made or FORMAT)
                return
            if not made and (template := self._template_made_from(node)):
                yield from self.uses(template[0], is_template=True, made=template[1])
                return
            if not made and (fills := self._fills_of_default(node)):
                yield from (
                    TextUse(each, FORMAT, default=Default(node, len(fills))) for each in fills
                )
                return
        ref = program.holder_of(node)
        if ref is None or (program.function_of(node) and not is_template):
            if not is_template:
                yield TextUse(node)
            elif isinstance(program.parent[node], ast.BoolOp | ast.IfExp):
                yield TextUse(node, left=REASSIGNED)
            else:
                yield TextUse(node, left=TEMPLATE_OBJECT if made else UNFILLED)
            return
        is_fixed = (is_whole and not program.is_uncertain(ref)) or program.value_of(ref) is node
        if not is_fixed and (program.function_of(node) or ref in self._listed):
            yield TextUse(node, left=REASSIGNED)
            return
        self._listed.add(ref)
        for load in program.loads.get(ref, ()):
            if not is_fixed or program.may_differ(load):
                yield TextUse(load, left=OVERRIDDEN if is_fixed else REASSIGNED)
            else:
                yield from self.uses(load, is_template=is_template, made=made)
        if (loose := self._loose_readers(ref)) and Ref(None, ref.steps) not in self._listed:
            self._listed.add(Ref(None, ref.steps))  # once, however many classes have the name
            yield from (TextUse(each, left=UNKNOWN_OWNER) for each in loose)
        for container in ref.containers():
            if container not in self._listed:
                self._listed.add(container)
                yield from (
                    self._use_of_all(container, each) for each in self._readers_of(container)
                )

    def is_read_with_others(self, node: ast.expr) -> bool:
        """Return whether the code reads a table or list that holds this text, as a whole."""
        ref = self._program.holder_of(node)
        return any(map(self._readers_of, ref.containers() if ref else ()))

    def _use_of_all(self, container: Ref, load: ast.expr) -> TextUse:
        """Return the use of a table or list. A list that is only joined or looped over is sure."""
        program = self._program
        value, parent = program.value_of(container), program.parent[load]
        is_joined = isinstance(parent, ast.Call) and last_name(parent.func) == "join"
        is_read = is_joined or getattr(parent, "iter", None) is load
        if isinstance(value, ast.List | ast.Tuple) and is_read and not program.may_differ(load):
            entries = (program.value_of(container.child(str(at))) for at in range(len(value.elts)))
            if all(entries):
                return TextUse(load, items=value.elts)
        return TextUse(load, left=WHOLE_TABLE)

    def _fills_of_default(self, node: ast.expr) -> list[ast.Call]:
        """Return each `x.format(...)` after `x = custom or node`, if `x` has no other use."""
        program = self._program
        match choice := program.parent[node]:
            case ast.BoolOp(op=ast.Or(), values=[*_, last]) if last is node:
                pass
            case ast.IfExp(test=ast.Name(id=test), body=ast.Name(id=body)) if test == body:
                pass
            case _:
                return []
        ref = program.holder_of(choice)
        is_local = ref and len(ref.steps) == 1 and ref.scope is program.function_of(choice)
        if not (ref and is_local and program.value_of(ref) is choice and program.resolve(node)):
            return []
        fills = [self._method_call(each, ("format",)) for each in program.loads.get(ref, ())]
        return [each for each in fills if each] if all(fills) else []

    def _readers_of(self, ref: Ref) -> list[ast.expr]:
        """Return the places that read a variable, other than for an entry with a fixed key."""
        if ref not in self._readers:
            program = self._program
            self._readers[ref] = []
            for load in program.loads.get(ref, ()):
                entry = program.resolve(self._method_call(load, ("get",)) or program.parent[load])
                if not entry or entry.steps[:-1] != ref.steps:
                    self._readers[ref].append(load)
        return self._readers[ref]

    def _loose_readers(self, ref: Ref) -> list[ast.Attribute]:
        """Return the reads of a class attribute's name on objects whose class is not known."""
        is_attribute = isinstance(ref.scope, ast.ClassDef) and len(ref.steps) == 1
        name = ref.steps[0] if is_attribute else ""
        is_distinctive = name.isupper() or PROMPT_NAME.search(name) or "template" in name
        return self._program.loose_attributes.get(name, []) if is_distinctive else []

    def obstacle(self, node: ast.expr) -> str | None:
        """Return why no call to the registry should stand at this place, if there is a reason."""
        program = self._program
        function = program.function_of(node)
        if self.runs_at_import(node):
            return AT_IMPORT
        decorators = getattr(function, "decorator_list", ())
        if any(last_name(getattr(each, "func", each)) in _CACHES for each in decorators):
            return CACHED
        if isinstance(program.parent[node], ast.Compare | ast.MatchValue):
            return COMPARED
        is_in_f_string = any(isinstance(each, ast.JoinedStr) for each in program.ancestors(node))
        return IN_F_STRING if is_in_f_string else None

    def runs_at_import(self, node: ast.AST) -> bool:
        """Return whether a node runs when its module is imported, so that its value is kept."""
        if function := self._program.function_of(node):
            return function in self._called_at_import
        tests = (each.test for each in self._program.ancestors(node) if isinstance(each, ast.If))
        return not any(ast.unparse(test) == "__name__ == '__main__'" for test in tests)

    @cached_property
    def _called_at_import(self) -> set[ast.AST]:
        """The functions that compute a value which a module or a class then keeps."""
        program = self._program
        callees: dict[ast.AST | None, list[ast.AST]] = defaultdict(list)
        for node in program.scope:
            if isinstance(node, ast.Call) and (callee := program.function_called(node)):
                caller = program.function_of(node)
                is_kept = not isinstance(program.parent[node], ast.Expr)
                is_async = isinstance(callee, ast.AsyncFunctionDef)
                if not is_async and (caller or (is_kept and self.runs_at_import(node))):
                    callees[caller].append(callee)
        found: set[ast.AST] = set()
        waiting = callees[None]
        while waiting:
            if (function := waiting.pop()) not in found:
                found.add(function)
                waiting += callees[function]
        return found

    def _method_call(self, node: ast.AST, names: tuple[str, ...]) -> ast.Call | None:
        """Return the call `node.method(...)` for one of these methods, or None."""
        method = self._program.parent[node]
        if isinstance(method, ast.Attribute) and method.attr in names:
            call = self._program.parent[method]
            return call if isinstance(call, ast.Call) and call.func is method else None
        return None

    def _template_made_from(self, node: ast.expr) -> tuple[ast.Call, Filler] | None:
        """Return the call, such as `Template(node)`, that makes a template object of this text."""
        call = self._program.parent[node]
        call = self._program.parent[call] if isinstance(call, ast.keyword) else call
        if not isinstance(call, ast.Call):
            return None
        if langchain.first_argument(call, "template", "source") is not node:
            return None
        if langchain.is_langchain(call):
            return call, langchain_filler(call, self._texts)
        if self._is_from(call, "string", "Template"):
            return call, Filler("dollar", ("substitute", "safe_substitute"))
        if self._is_from(call, "jinja2", "Template"):
            return call, self._jinja(call.keywords, call.args[1:])
        if isinstance(call.func, ast.Attribute) and call.func.attr == "from_string":
            ref = self._program.resolve(call.func.value)
            made = self._program.value_of(ref) or call.func.value
            if isinstance(made, ast.Call) and self._is_from(made, "jinja2", "Environment"):
                settings = self._settings_on(ref) if ref else []
                filler = self._jinja([*made.keywords, *settings], made.args)
                if ref and self._is_extended(ref):
                    filler = filler._replace(doubt=EXTENDED_ENVIRONMENT)
                return call, filler
            return call, Filler("jinja", ("render",), doubt=UNKNOWN_ENVIRONMENT)
        return None

    def _is_from(self, call: ast.Call, package: str, ending: str) -> bool:
        """Return whether a call is to a name that is imported from `package`, and ends so."""
        ref = self._program.resolve(call.func)
        if ref is None or ref.scope is not None:
            return False
        return ref.steps[0] == package and ref.steps[-1].endswith(ending)

    def _is_extended(self, environment: Ref) -> bool:
        """Return whether the code touches a Jinja Environment's filters, tests or extensions."""
        parents = (self._program.parent[load] for load in self._program.loads[environment])
        return any(last_name(each) in _JINJA_HOOKS for each in parents)

    def _settings_on(self, environment: Ref) -> list[ast.keyword]:
        """Return each assignment such as `env.trim_blocks = True` as a keyword."""
        parent = self._program.parent
        return [
            ast.keyword(attribute.attr, getattr(parent[attribute], "value", attribute))
            for load in self._program.loads[environment]
            if isinstance(attribute := parent[load], ast.Attribute)
            and isinstance(attribute.ctx, ast.Store)
        ]

    def _jinja(self, keywords: list[ast.keyword], positional: list[ast.expr]) -> Filler:
        """Return the filler for Jinja with these options, with any that a scene cannot obey."""
        options: dict[str, bool] = {}
        refused = [*map(ast.unparse, positional)]
        for each in keywords:
            is_fixed = isinstance(each.value, ast.Constant)
            value = getattr(each.value, "value", None)
            if is_fixed and each.arg and each.arg in JINJA_OPTIONS:
                options[each.arg] = bool(value)
            elif each.arg not in _HARMLESS_OPTIONS and (value or not is_fixed):
                refused.append(ast.unparse(each))
        chosen = tuple(name for name, is_on in options.items() if is_on)
        return Filler("jinja", ("render",), chosen, refusal=next(iter(refused), None))


def langchain_filler(call: ast.Call, texts: Texts) -> Filler:
    """Return how a LangChain template is filled.

    Only the `format` method of a plain PromptTemplate gives what a scene's `text` does.
    """
    is_partial = any(each.arg == "partial_variables" for each in call.keywords)
    methods = () if is_partial or langchain.is_chat(call) else ("format",)
    return Filler(langchain.language_of(call, texts) or "format", methods)
