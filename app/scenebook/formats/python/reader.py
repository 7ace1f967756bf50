"""A Python module's prompts, each as a scene with the call that replaces it."""

import ast
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from scenebook.errors import TemplateError
from scenebook.files import slips
from scenebook.formats.core.calls import Arguments, last_name
from scenebook.formats.core.format_strings import field_of, format_text, named_fields
from scenebook.formats.core.history import Found, Numbered
from scenebook.formats.core.source import Source
from scenebook.formats.core.templates import Message, scene_and_call
from scenebook.formats.python import langchain
from scenebook.formats.python.candidates import (
    Candidate,
    candidates,
    looks_like_prompt,
    reference_to,
    template_of,
)
from scenebook.formats.python.texts import Text, Texts, constant_of

_OLD_CODE = {"format": "{}.format(...)", "jinja": "Template({}).render(...)"}
_OLD_CODE |= {"dollar": "Template({}).substitute(...)", "literal": "{}"}


def read(source: Source, language: str | None = None) -> Iterator[Found]:
    """`language` is that of the constants, when the user has named it."""
    try:
        with warnings.catch_warnings(action="ignore"):  # such as for "\d" in a string
            tree = ast.parse(source.text())
    except (SyntaxError, ValueError, MemoryError) as error:
        reason = f"This is not Python that this interpreter reads: {getattr(error, 'msg', error)}."
        raise source.error(reason, getattr(error, "lineno", None)) from None
    return _Module(source, tree, language).read()


class _Module:
    def __init__(self, source: Source, tree: ast.Module, language: str | None) -> None:
        self._source = source
        self._tree = tree
        self._language = language
        self._texts = Texts(tree)
        self._candidates = list(candidates(tree, self._texts))
        imports = (each for each in ast.walk(tree) if isinstance(each, ast.Import | ast.ImportFrom))
        self._has_jinja = any("jinja2" in ast.unparse(each) for each in imports)
        self._fillings: dict[ast.AST, dict[tuple[str, ...], str]] = {}
        self._mentioned = {
            last_name(node)
            for node in ast.walk(tree)
            if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)
        }
        self._fills_constants = any(
            self._filled_as(each) for each in self._candidates if each.function is None
        )

    def read(self) -> Iterator[Found]:
        source = self._source
        seen: Counter[str] = Counter()
        namesakes = Counter(each.path for each in self._candidates)
        passed = []
        # A file that is named by itself is one that the user expects prompts in.
        path = f"{source.root.absolute().name}/{source.name}".lower()
        in_prompts_file = not source.in_folder or "prompt" in path
        for candidate in self._candidates:
            name = "/".join([source.name] * source.in_folder + [*candidate.path])
            seen[name] += 1
            name += f"_{seen[name]}" if seen[name] > 1 else ""
            text = self._texts.text(template_of(candidate.node) or candidate.node)
            written = _strings_in(candidate) if text is None else [_with_holes(text)]
            if source.leaves_out_credential(name, candidate.path[-1], written):
                continue
            asked = source.options.is_taken(name)
            if (
                text is None
                or asked
                or looks_like_prompt(candidate, text, in_prompts_file=in_prompts_file)
            ):
                try:
                    yield from self._prompt(candidate, name, text)
                    if candidate.is_listed or namesakes[candidate.path] > 1:
                        yield Numbered(source.scene_name(name))
                except TemplateError as error:
                    yield error
            elif candidate.function is None or re.search(r"\w\s", constant_of(text) or "a "):
                passed.append(f"{name} (line {candidate.node.lineno})")
        self._note_reassigned()
        if passed:
            source.note(f"Passed over: {', '.join(passed)}. To import one, add --take NAME.")

    def _note_reassigned(self) -> None:
        lines = defaultdict(list)
        for each in self._candidates:
            if each.variable and each.function is None:
                lines[each.path, each.variable].append(each.node.lineno)
        for (_, variable), places in lines.items():
            if len(places) > 1:
                self._source.note(
                    f"{_written(variable)} has {len(places)} texts, and each has its own call. "
                    "Choose among them as the code does.",
                    places[0],
                )

    def _prompt(self, candidate: Candidate, name: str, text: Text | None) -> Iterator[Found]:
        node = candidate.node
        place = self._source.at(node.lineno)
        scene = place.scene_name(name)
        place = place.at(node.lineno, scene)
        arguments: dict[str, str] = {}
        optional: list[str] = []
        result = "text"
        if text is None:
            assert isinstance(node, ast.Call)
            template = langchain.Template(place, self._texts, node)
            messages, optional = template.messages, template.optional
            result = "messages" if langchain.is_chat(node) else "text"
            replaces = f"{ast.unparse(node.func)}(...), filled"
        elif (constant := constant_of(text)) is None:
            written, arguments = _f_string(text)
            messages, replaces = [Message("user", written, "format")], "the f-string"
            replaces = replaces if isinstance(node, ast.JoinedStr) else "the joined text"
            _note_unfilled(place, " ".join(part for part in text if isinstance(part, str)))
        else:
            language = self._language_of(candidate, place, scene, constant)
            messages = [Message("user", constant, language)]
            is_inline = template_of(node) is not None
            keys = () if candidate.function and language == "literal" else candidate.variable
            replaces = _OLD_CODE[language].format(
                "..." if is_inline else _written(keys) or "the text"
            )
        if candidate.wrapper:
            place.note(f"Keep {candidate.wrapper}() around the call, since it acts on values too.")
        file, call = scene_and_call(place, scene, messages)
        declared = {name: {"required": False} for name in optional}
        yield replace(file, content=file.content.replacing(variables=declared))
        yield call._replace(
            column=node.col_offset + 1,
            replaces=replaces,
            arguments=_with_given({**call.arguments, **arguments}, node),
            result=result,
        )

    def _language_of(self, candidate: Candidate, place: Source, scene: str, text: str) -> str:
        if place.options.is_literal(scene):
            return "literal"
        if language := self._filled_by(candidate.node) or self._filled_as(candidate):
            return language
        if candidate.function is None and candidate.variable:
            if self._language:
                return self._language
            # A module that only holds texts leaves the filling to those that import it.
            is_used = self._fills_constants or candidate.variable[0] in self._mentioned
            if not is_used and named_fields(text):
                return "format"
        _note_unfilled(place, text, is_constant=not candidate.function and bool(candidate.variable))
        return "literal"

    def _filled_as(self, candidate: Candidate) -> str | None:
        """The language in which this file fills the variable that holds the text."""
        scope = candidate.function or self._tree
        if scope not in self._fillings:
            self._fillings[scope] = dict(self._filled_variables(scope))
        steps = candidate.variable
        found = (self._fillings[scope].get(steps[:at]) for at in range(len(steps), 0, -1))
        return next(filter(None, found), None)

    def _filled_variables(self, scope: ast.AST) -> Iterator[tuple[tuple[str, ...], str]]:
        for node in ast.walk(scope):
            if not isinstance(node, ast.Call):
                continue
            if language := self._filled_by(node):
                yield reference_to(template_of(node) or node), language
            elif langchain.is_langchain(node):
                given = langchain.first_argument(node, "template", "messages")
                entries = given.elts if isinstance(given, ast.List) else [given or node]
                for entry in entries:
                    text = entry.elts[-1] if isinstance(entry, ast.Tuple) and entry.elts else entry
                    yield reference_to(text), langchain.language_of(node, self._texts) or "literal"

    def _filled_by(self, node: ast.expr) -> str | None:
        if not isinstance(node, ast.Call) or template_of(node) is None:
            return None
        if last_name(node.func).startswith("format"):
            return "format"
        written = ast.unparse(node.func)
        is_jinja = written != "string.Template" and (self._has_jinja or "from_string" in written)
        return "jinja" if is_jinja else "dollar"


def _strings_in(candidate: Candidate) -> list[str]:
    """Return the literal strings of a LangChain template, whose text is not worked out yet."""
    literals = (each.value for each in ast.walk(candidate.node) if isinstance(each, ast.Constant))
    return [each for each in literals if isinstance(each, str)]


def _with_holes(text: Text) -> str:
    return "".join(part if isinstance(part, str) else "${value}" for part in text)


def _written(variable: tuple[str, ...]) -> str:
    return "".join([*variable[:1], *(f"[{key}]" for key in variable[1:])])


def _note_unfilled(place: Source, text: str, *, is_constant: bool = False) -> None:
    if field := min(slips.placeholders(text), key=lambda each: each.offset, default=None):
        advice = "it can fill the call's result"
        advice += ", or you can add --from format or --from jinja" if is_constant else ""
        place.note(f"{field.written} stays as text. If other code fills it, {advice}.")


def _f_string(text: Text) -> tuple[str, dict[str, str]]:
    holes = (part.value for part in text if isinstance(part, ast.FormattedValue))
    arguments = Arguments(each.id for each in holes if isinstance(each, ast.Name))
    parts = [part if isinstance(part, str) else field_of(part, arguments) for part in text]
    return format_text(parts), arguments.expressions


def _with_given(arguments: dict[str, str], node: ast.expr) -> dict[str, str]:
    """The arguments of a `.format(...)` that stands right after its text."""
    if not (isinstance(node, ast.Call) and last_name(node.func) == "format"):
        return arguments
    given = {f"args[{at}]": ast.unparse(each) for at, each in enumerate(node.args)}
    named = {each.arg: ast.unparse(each.value) for each in node.keywords if each.arg}
    return {name: given.get(code, code) for name, code in arguments.items()} | named
