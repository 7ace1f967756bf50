"""Reads the prompts of Python modules as scenes, each with the calls that replace its uses."""

import ast
import re
import tokenize
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from scenebook.errors import some_of
from scenebook.files import lint_warnings
from scenebook.files.scene_file import SceneFile
from scenebook.formats.core.calls import Arguments, CodeSpan, PythonFile, Replacement, last_name
from scenebook.formats.core.format_strings import (
    Field,
    field_of,
    format_pieces,
    format_text,
    named_fields,
    read_format_string,
)
from scenebook.formats.core.history import Found, Numbered
from scenebook.formats.core.pieces import Inline, Piece, if_true, write
from scenebook.formats.core.source import READING_ERRORS, ImportSource
from scenebook.formats.core.templates import MessageTemplate, scene_and_call
from scenebook.formats.python import langchain
from scenebook.formats.python.candidates import Candidate, Finder
from scenebook.formats.python.likeness import PROMPT_NAME, Likeness, count_words, likeness
from scenebook.formats.python.program import CHANGING_METHODS, Program
from scenebook.formats.python.texts import (
    ConditionalText,
    Named,
    Text,
    Texts,
    constant_of,
    parts_of,
    prose_of,
)
from scenebook.formats.python.uses import (
    UNKNOWN_ENVIRONMENT,
    WHOLE_TABLE,
    Filler,
    TextUse,
    Tracer,
    langchain_filler,
)

_MOST_PASSED_OVER = 10
_FLAG_NAME = re.compile(r"\b(?:is|has|use|with|include)_")
# A field or a tag that reads an attribute, such as {user.name} or {{ user.name }}.
_ATTRIBUTE = {
    "format": re.compile(r"\{\w+(?:\[\w+\])*\.\w"),
    "jinja": re.compile(r"\{[{%][^{}]*?\b(?!loop\.)\w+\.(?!(?:items|keys|values)\(\))[^\W\d]"),
}
_JINJA_KEY = re.compile(r"\{\{[^{}]*?\w\[")
_ITERATORS = ("enumerate", "zip", "map", "filter", "reversed", "iter")


def read(source: ImportSource, language: str | None = None) -> Iterator[Found]:
    """Parse one file. Its prompts are found by `prompts_in`, once all files are parsed."""
    try:
        with source.path.open("rb") as stream:
            lines = [stream.readline(1000).decode("latin-1") for _ in range(2)]
        if declared := next(filter(None, map(tokenize.cookie_re.match, lines)), None):
            source = replace(source, options=replace(source.options, encoding=declared[1]))
        with warnings.catch_warnings(action="ignore"):  # such as for "\d" in a string
            tree = ast.parse(source.text())
    except (SyntaxError, ValueError, LookupError, MemoryError) as error:
        reason = f"This is not Python that this interpreter reads: {getattr(error, 'msg', error)}."
        raise source.error(reason, getattr(error, "lineno", None)) from None
    yield PythonFile(source, tree, source.path.resolve(), language)


def prompts_in(program: Program, notes: list[str]) -> list[Found]:
    """Return the scenes of a program, and their uses in the order of the code."""
    found = list(_Reader(program, notes).read())
    calls = [each for each in found if isinstance(each, Replacement)]
    calls.sort(key=lambda call: (call.file, call.line, call.column))
    return [*(each for each in found if not isinstance(each, Replacement)), *calls]


@dataclass(eq=False)
class _Prompt:
    """A candidate with its name. `language` is `f-string` for a text that values go into."""

    module: PythonFile
    candidate: Candidate
    name: str
    is_numbered: bool
    likeness: Likeness
    language: str = "f-string"
    filler: Filler | None = None

    @property
    def text(self) -> Text:
        return self.candidate.text or []

    @property
    def scene(self) -> str:
        return self.module.source.scene_name(self.name)

    @property
    def place(self) -> ImportSource:
        return self.module.source.at(self.candidate.node.lineno, self.name)


class _Reader:
    """Turns the prompts of a program into scenes, and their uses into calls."""

    def __init__(self, program: Program, notes: list[str]) -> None:
        self._program = program
        self._notes = notes
        self._texts = Texts(program)
        self._tracer = Tracer(program, self._texts)
        self._finder = Finder(program, self._texts)
        self._taken: dict[ast.AST, _Prompt] = {}
        self._included: set[ast.AST] = set()
        self._copied: dict[ast.AST, str] = {}

    def read(self) -> Iterator[Found]:
        """Yield the scenes and the errors, and then the calls."""
        found: list[_Prompt] = []
        for module in self._program.modules.values():
            try:
                found += list(self._named(module))
            except READING_ERRORS as error:
                yield module.source.error_for(error)
        prompts = self._chosen(found)
        self._taken = {
            each.candidate.node: each for each in prompts if not each.candidate.is_scattered
        }
        scenes: list[tuple[_Prompt, Replacement]] = []
        for prompt in prompts:
            try:
                if prompt.candidate.is_scattered:
                    yield self._scattered(prompt)
                    continue
                file, call = self._scene(prompt)
            except READING_ERRORS as error:
                yield prompt.place.error_for(error)
                continue
            scenes.append((prompt, call))
            yield file
            if prompt.is_numbered:
                yield Numbered(file.scene)
        calls: list[Replacement] = []
        for prompt, call in scenes:  # only now is it known which uses have become includes
            try:
                calls += self._calls(prompt, call)
            except RecursionError as error:
                yield prompt.place.error_for(error)
        yield from self._without_overlaps(calls)

    def _named(self, module: PythonFile) -> Iterator[_Prompt]:
        """Yield each text of a module, with its name, likeness and language."""
        source = module.source
        candidates = self._finder.candidates(module.tree)
        seen: Counter[str] = Counter()
        namesakes = Counter(each.path for each in candidates)
        # A file that is named by itself is one that the user expects prompts in.
        path = f"{source.root.absolute().name}/{source.name}".lower()
        in_prompts_file = not source.in_folder or "prompt" in path
        for candidate in candidates:
            name = "/".join((source.name, *candidate.path) if source.in_folder else candidate.path)
            seen[name] += 1
            if seen[name] > 1:
                name += f"_{seen[name]}"
            is_numbered = candidate.is_listed or namesakes[candidate.path] > 1
            prompt = _Prompt(module, candidate, name, is_numbered, Likeness.PROMPT)
            if candidate.text is not None:
                is_constant = not self._program.function_of(candidate.node)
                in_table = is_constant and any(map(PROMPT_NAME.search, candidate.path))
                prompt.likeness = likeness(
                    candidate.path,
                    prose_of(candidate.text, "{}"),
                    is_sent=self._tracer.is_sent(candidate.node),
                    is_expected=in_prompts_file or in_table,
                )
                self._settle_language(prompt)
            yield prompt

    def _chosen(self, found: list[_Prompt]) -> list[_Prompt]:
        """Return the prompts, with their siblings and the constants that several of them share."""
        sure = [each for each in found if each.likeness is Likeness.PROMPT]
        families = {each.candidate.family for each in sure} - {None}
        shared = Counter(
            value
            for each in sure
            for value in {part.value for part in parts_of(each.text) if isinstance(part, Named)}
        )
        chosen, passed = [], []
        for each in found:
            candidate, source = each.candidate, each.module.source
            prose = prose_of(each.text, "${value}")
            is_shared = shared[candidate.node] > 1 and count_words(prose) >= 3
            is_related = each.likeness and (candidate.family in families or is_shared)
            if source.options.is_skipped(each.name):
                continue
            if each.likeness is Likeness.PROMPT or is_related or source.options.is_taken(each.name):
                written = [prose] if candidate.text else _strings_in(candidate.node)
                if not source.leaves_out_credential(each.name, candidate.path[-1], written):
                    chosen.append(each)
            elif each.likeness is Likeness.POSSIBLE:
                passed.append((-count_words(prose), f"{each.name} (line {candidate.node.lineno})"))
        if passed:
            names = some_of([name for _, name in sorted(passed)], _MOST_PASSED_OVER)
            self._notes.append(
                f"Passed over, though they may be prompts: {names}. To import one, add --take NAME."
            )
        return chosen

    def _settle_language(self, prompt: _Prompt) -> None:
        """Set a constant text's language, from the options and from how the code fills it."""
        node, text = prompt.candidate.node, constant_of(prompt.text)
        if text is None:
            return
        program, tracer = self._program, self._tracer
        filler = tracer.filler_of(node)
        holder = program.holder_of(node)
        is_constant = holder is not None and not program.function_of(node)
        if filler and filler.language == "format" and not named_fields(text):
            # What fills a table, or a variable with several texts, may never meet this one.
            filler = filler if tracer.is_surely_filled(node) else None
        if prompt.module.source.options.is_literal(prompt.name):
            prompt.language = "literal"
        elif filler:
            prompt.language, prompt.filler = filler.language, filler
        elif is_constant and prompt.module.language:
            prompt.language = prompt.module.language
        elif named_fields(text) and not tracer.is_used_as_it_is(node):
            prompt.language = "format"
        else:
            prompt.language = "literal"

    def _scene(self, prompt: _Prompt) -> tuple[SceneFile, Replacement]:
        """Return a prompt's scene, and a call that has the arguments which its text implies."""
        place, scene, node = prompt.place, prompt.scene, prompt.candidate.node
        if prompt.candidate.text is None:
            assert isinstance(node, ast.Call)
            template = langchain.LangChainTemplate(place, self._texts, node)
            prompt.filler = langchain_filler(node, self._texts)
            prompt.language = prompt.filler.language
            file, call = scene_and_call(place, scene, template.messages)
            declared = {name: {"required": False} for name in template.optional}
            file = replace(file, content=file.content.replacing(variables=declared))
            return file, call._replace(result="messages" if langchain.is_chat(node) else "text")
        if (filler := prompt.filler) and filler.refusal:
            advice = f"Remove it, or add --skip {scene}."
            raise place.inexpressible(f"The Jinja option {filler.refusal}", advice)
        if filler and filler.language == "jinja" and filler.doubt != UNKNOWN_ENVIRONMENT:
            place = replace(
                place, options=replace(place.options, jinja_options=filler.jinja_options)
            )
        if prompt.language in ("f-string", "literal"):
            _note_unfilled(place, prose_of([p for p in prompt.text if not self._is_scene(p)]))
        parts = list(parts_of(prompt.text))
        holes = [part.value for part in parts if isinstance(part, ast.FormattedValue)]
        arguments = Arguments(each.id for each in holes if isinstance(each, ast.Name))
        includes = [self._includes(prompt, part) for part in parts if isinstance(part, Named)]
        if any(includes) or any(isinstance(part, ConditionalText) for part in prompt.text):
            pieces = list(self._pieces(prompt, prompt.text, arguments, []))
            file = place.scene(scene, user_prompt_template=write(pieces))
            call = Replacement(scene, place.place, place.line, None, "", {})
        elif prompt.language == "f-string":
            written = format_text(
                _field(part, arguments)
                if isinstance(part, ast.FormattedValue)
                else prose_of([part])
                for part in parts
            )
            file, call = scene_and_call(place, scene, [MessageTemplate("user", written, "format")])
        else:
            message = MessageTemplate("user", prose_of(prompt.text), prompt.language)
            return scene_and_call(place, scene, [message])
        return file, call._replace(arguments=arguments.expressions)

    def _is_scene(self, part: object) -> bool:
        """Return whether a part of a text is a constant that becomes a scene of its own."""
        return isinstance(part, Named) and part.value in self._taken

    def _includes(self, prompt: _Prompt, part: Named) -> bool:
        """Return whether a constant in this prompt can be an include, and record the answer."""
        inner = self._taken.get(part.value)
        if inner is None:
            return False
        has_braces = "{" in part.text or "}" in part.text
        if prompt.language in ("f-string", "literal"):
            fits = inner.language == "literal"
        else:
            each_is_whole = all(named_fields(prose_of([each])) is not None for each in prompt.text)
            is_alike = inner.language == "format" or (
                inner.language == "literal" and not has_braces
            )
            fits = prompt.language == "format" and each_is_whole and is_alike
        if fits:
            self._included.add(part.load)
        else:
            self._copied[part.load] = prompt.scene
        return fits

    def _pieces(
        self, prompt: _Prompt, text: Text, arguments: Arguments, tests: list[ast.expr]
    ) -> Iterator[Piece]:
        """Yield a text in `angle`. `tests` are the conditions under which the code adds it."""
        for part in text:
            if isinstance(part, ConditionalText):
                test = ast.unparse(part.test)
                truth = ast.Call(ast.Name("bool"), [part.test], [])
                like = test if _FLAG_NAME.search(test) else f"has, {test}"
                name = arguments.name_for(ast.unparse(_guarded(truth, tests)), like)
                arms = ((part.then, part.test), (part.otherwise, ast.UnaryOp(ast.Not(), part.test)))
                then, otherwise = (
                    list(self._pieces(prompt, arm, arguments, [*tests, met])) for arm, met in arms
                )
                yield from if_true(name, then, otherwise)
            elif isinstance(part, ast.FormattedValue):
                if tests and not self._is_parameter(part.value):
                    like = ast.unparse(part.value)
                    written = ast.JoinedStr([part]) if part.format_spec else part.value
                    code = ast.unparse(_guarded(written, tests))
                    variable = ast.Name(arguments.name_for(code, like))
                    conversion = -1 if part.format_spec else part.conversion
                    part = ast.FormattedValue(variable, conversion)
                yield from format_pieces([_field(part, arguments)])
            elif isinstance(part, Named) and part.load in self._included:
                yield Inline(f"include {self._taken[part.value].scene}")
            elif prompt.language == "format":
                yield from format_pieces(read_format_string(prose_of([part]), arguments))
            else:
                yield prose_of([part])

    def _is_parameter(self, node: ast.expr) -> bool:
        ref = self._program.resolve(node) if isinstance(node, ast.Name) else None
        stores = self._program.stores.get(ref) if ref else None
        return bool(stores and isinstance(stores[0], ast.arg))

    def _scattered(self, prompt: _Prompt) -> Replacement:
        """Return the report on a text that is built in scattered steps, and so has no scene."""
        reason = (
            "It is built in steps that do not make one text, such as in a loop, so it is not "
            "imported. Write it as one scene."
        )
        call = Replacement(prompt.scene, "", None, None, "", {}, result="")
        return self._placed(call, prompt.candidate.node).leave(reason)

    def _placed(self, call: Replacement, node: ast.expr) -> Replacement:
        """Return the call with the place of a use, and a short account of the old code."""
        is_reference = isinstance(node, ast.Attribute) or self._program.resolve(node)
        filled = node.func if isinstance(node, ast.Call) else None
        if is_reference:
            replaces = ast.unparse(node)
        elif isinstance(filled, ast.Attribute) and self._program.resolve(filled.value):
            replaces = f"{ast.unparse(filled)}(...)"
        else:
            replaces = "the f-string" if isinstance(node, ast.JoinedStr) else "the text"
        return call._replace(
            file=self._program.module_of(node).source.place,
            line=node.lineno,
            column=node.col_offset + 1,
            replaces=replaces,
            runs="at import" if self._tracer.runs_at_import(node) else "in a function",
        )

    def _calls(self, prompt: _Prompt, call: Replacement) -> Iterator[Replacement]:
        """Yield a call for each use of a prompt, or one that says it is never used."""
        node, built = prompt.candidate.node, prompt.candidate.built
        holder = self._program.holder_of(node)
        stores = self._program.stores.get(holder, []) if holder else []
        steps = (self._program.parent[each] for each in stores)
        starts = sum(not isinstance(each, ast.AugAssign) for each in steps) if built else 0
        uses = list(
            self._tracer.uses(
                node,
                is_template=prompt.language not in ("f-string", "literal"),
                made=prompt.filler if prompt.candidate.text is None else None,
                is_whole=starts == 1,
            )
        )
        for use in uses:
            if use.node not in self._included:
                yield self._call(prompt, call, use)
        if not (uses or self._tracer.is_read_with_others(node)):
            unused = self._placed(call, node)._replace(runs="never")
            yield unused.leave("No use of it is in the files that were read.")

    def _call(self, prompt: _Prompt, call: Replacement, use: TextUse) -> Replacement:
        """Return the call for one use, marked as left if it might send another text."""
        node, built = use.node, prompt.candidate.built
        module = self._program.module_of(node)
        is_in_place = node is prompt.candidate.node
        span = CodeSpan(module, node)
        if built and is_in_place:
            span = CodeSpan(module, node, built.statements, in_list=built.is_list)
        call = self._placed(call, node)._replace(span=span)
        if use.filler and isinstance(node, ast.Call):
            call = _with_given(prompt, call, node, use.filler)
        if use.default and call.span:
            call = call._replace(span=span._replace(default=use.default))
        if use.items:
            items = [self._taken.get(each) for each in use.items]
            scenes = tuple(each.scene for each in items if each and each.language == "literal")
            call = (
                call._replace(items=scenes)
                if len(scenes) == len(items)
                else call.leave(WHOLE_TABLE)
            )
        if node in self._copied:
            return call.leave(
                f"Its text is copied into {self._copied[node]!r}, whose syntax differs."
            )
        if reason := self._tracer.obstacle(node) or use.left:
            return call._replace(left=None).leave(reason.replace("NAME", call.scene))
        if _changes_its_values(prompt.text):
            return call.leave("Working out one of its values may change another.")
        if built and built.is_list and not is_in_place:
            return call.leave("The code reads the list of the text's parts.")
        if (
            prompt.language == "f-string"
            and not is_in_place
            and not self._sees_values(prompt, node)
        ):
            return call.leave(
                "Its values are worked out at import, and a call would work them out anew."
            )
        return call

    def _sees_values(self, prompt: _Prompt, place: ast.expr) -> bool:
        """Return whether each value of a constant f-string is the same at `place`."""
        program = self._program
        for part in prompt.text:
            if isinstance(part, str | Named):
                continue
            if not (isinstance(part, ast.FormattedValue) and isinstance(part.value, ast.Name)):
                return False
            ref = program.resolve(part.value)
            is_constant = isinstance(program.value_of(ref), ast.Constant)
            if not is_constant or program.lookup(part.value.id, place) != ref:
                return False
        return True

    def _without_overlaps(self, calls: list[Replacement]) -> Iterator[Replacement]:
        """Leave each use that lies within code which another call rewrites."""
        rewritten: set[ast.AST] = set()
        for span in (call.span for call in calls if call.span):
            if span.keeps_arguments and isinstance(span.node, ast.Call):
                rewritten.add(span.node.func)
            else:
                rewritten.add(span.node)
            rewritten.update(span.steps[1:])
        for call in calls:
            if call.span and not rewritten.isdisjoint(self._program.ancestors(call.span.node)):
                call = call.leave(
                    "It is among the values of another prompt. Apply the patch, then import again."
                )
            yield call


def _with_given(prompt: _Prompt, call: Replacement, node: ast.Call, filler: Filler) -> Replacement:
    """Return the call with the arguments that the old code filled the text with."""
    assert call.span
    method = last_name(node.func)
    positional = {f"args[{at}]": ast.unparse(each) for at, each in enumerate(node.args)}
    spread = [ast.unparse(each.value) for each in node.keywords if not each.arg]
    if method != "format":
        spread, positional = [*positional.values(), *spread], {}
    named = {each.arg: ast.unparse(each.value) for each in node.keywords if each.arg}
    computed = [code for code in call.arguments.values() if code not in positional]
    # The values stay in the order in which the old call worked them out.
    variables = {code: name for name, code in call.arguments.items()}
    arguments = {variables[at]: code for at, code in positional.items() if at in variables}
    arguments |= {name: code for name, code in call.arguments.items() if code not in positional}
    span = call.span._replace(keeps_arguments=not node.args)
    call = call._replace(arguments=arguments | named, spread=tuple(spread), span=span)
    attribute = _ATTRIBUTE.get(filler.language)
    if filler.doubt:
        return call.leave(filler.doubt)
    if prompt.filler and (
        filler.refusal
        or filler.language != prompt.language
        or filler.jinja_options != prompt.filler.jinja_options
    ):
        return call.leave("This fills the text in another way than its other uses do.")
    if computed or any(isinstance(each, ast.Starred) for each in node.args):
        return call.leave("The template works out values that the call must now pass.")
    if attribute and attribute.search(prose_of(prompt.text)):
        return call.leave("The text reads an attribute, and a scene does not run a property.")
    if filler.language == "jinja" and _JINJA_KEY.search(prose_of(prompt.text)):
        return call.leave("The text reads a key. If it is missing, a scene fails, unlike Jinja.")
    if filler.language == "jinja" and any(_is_iterator(each.value) for each in node.keywords):
        return call.leave("It passes an iterator, which a scene does not read. Pass a list.")
    if spread and (method not in ("format", "substitute") or (node.args and node.keywords)):
        return call.leave("Its values come in a mapping, and a scene fails if one is missing.")
    return call


def _is_iterator(node: ast.expr) -> bool:
    is_call = isinstance(node, ast.Call) and last_name(node.func) in _ITERATORS
    return is_call or isinstance(node, ast.GeneratorExp)


def _changes_its_values(text: Text) -> bool:
    """Return whether one value may change another, as in `f"{queue} then {queue.pop()}"`.

    An f-string writes each value at once, and a scene only when all have been worked out.
    """
    holes = [part.value for part in parts_of(text) if isinstance(part, ast.FormattedValue)]
    return len(holes) > 1 and any(
        isinstance(node, ast.NamedExpr)
        or (isinstance(node, ast.Call) and last_name(node.func) in CHANGING_METHODS)
        for hole in holes
        for node in ast.walk(hole)
    )


def _field(hole: ast.FormattedValue, arguments: Arguments) -> Field:
    """Return a value's field, and add it to the arguments in the order that the code has them."""
    field = field_of(hole, arguments)
    arguments.expressions.setdefault(field.path, field.path)
    return field


def _guarded(value: ast.expr, tests: list[ast.expr]) -> ast.expr:
    """Return an expression that works out `value` only when the old code did."""
    if not tests:
        return value
    condition = ast.BoolOp(ast.And(), tests) if len(tests) > 1 else tests[0]
    return ast.IfExp(condition, value, ast.Constant(""))


def _strings_in(node: ast.expr) -> list[str]:
    """Return the literal strings of a LangChain template, whose text is not worked out yet."""
    literals = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
    return [each for each in literals if isinstance(each, str)]


def _note_unfilled(place: ImportSource, text: str) -> None:
    """Note the first placeholder in a text that the scene will not fill."""
    if field := min(lint_warnings.placeholders(text), key=lambda each: each.offset, default=None):
        place.note(
            f"{field.written} stays as text. If other code fills it, it can fill the call's result."
        )
