"""LangChain's prompt templates, as their constructors are written in source."""

import ast
from collections.abc import Iterator

from scenebook.formats.core.calls import last_name
from scenebook.formats.core.chat import role_named
from scenebook.formats.core.source import ImportSource
from scenebook.formats.core.templates import MessageTemplate
from scenebook.formats.python.texts import Texts

_METHODS = ("from_template", "from_messages")
_CLASSES = ("PromptTemplate", "ChatPromptTemplate")
_ROLES = {"System": "system", "Human": "user", "AI": "assistant"}
_LANGUAGES = {"f-string": "format", "jinja2": "jinja"}
_WRITE_OUT = "Write it out here, or in a constant of the files being imported."


def is_langchain(node: ast.expr) -> bool:
    """Return whether an expression makes a LangChain prompt template."""
    return isinstance(node, ast.Call) and last_name(node.func) in (*_METHODS, *_CLASSES)


def is_chat(call: ast.Call) -> bool:
    """Return whether a LangChain template gives messages, and not one text."""
    return _class_of(call) != "PromptTemplate"


class LangChainTemplate:
    """The `messages` of a LangChain template. `optional` names lists that may be left out."""

    def __init__(self, source: ImportSource, texts: Texts, call: ast.Call) -> None:
        self._source = source
        self._texts = texts
        self.optional: list[str] = []
        self.messages = list(self._messages(call))

    def _messages(self, call: ast.Call) -> Iterator[MessageTemplate]:
        language = language_of(call, self._texts)
        if language is None:
            raise self._refusal(call, "This template_format", "Write it as an f-string template.")
        match given := first_argument(call, "template", "messages"):
            case ast.List(elts=entries) | ast.Tuple(elts=entries):
                yield from (each for entry in entries for each in self._entry(entry, language))
            case _:
                yield MessageTemplate(_role_of(call) or "user", self._text(given or call), language)

    def _entry(self, entry: ast.expr, language: str) -> Iterator[MessageTemplate]:
        """Yield the messages for one item of the list given to `from_messages`."""
        match entry:
            case ast.Tuple(elts=[role, text]) | ast.List(elts=[role, text]):
                yield self._pair(self._text(role), self._text(text), language)
            case ast.Dict(
                keys=[ast.Constant("role"), ast.Constant("content")], values=[role, text]
            ):
                yield self._pair(self._text(role), self._text(text), language)
            case ast.Call() if _class_of(entry) == "MessagesPlaceholder":
                options = {each.arg: each.value for each in entry.keywords}
                if "n_messages" in options:
                    raise self._refusal(entry, "n_messages", "Shorten the list in your code.")
                name = self._text(first_argument(entry, "variable_name") or entry)
                if getattr(options.get("optional"), "value", None):
                    self.optional.append(name)
                yield MessageTemplate("", name, "messages")
            case ast.Call() if is_langchain(entry):
                yield from self._messages(entry)
            case ast.Call(_, [text], []) | ast.Call(_, [], [ast.keyword("content", text)]) if (
                named := _role_of(entry)
            ):
                yield MessageTemplate(named, self._text(text), "literal")
            case _:
                yield MessageTemplate("user", self._text(entry), language)

    def _pair(self, role: str, text: str, language: str) -> MessageTemplate:
        """Return the message for a `(role, text)` pair, whose role may be `placeholder`."""
        if role != "placeholder":
            return MessageTemplate(role_named(self._source, role).role, text, language)
        self.optional.append(text.strip("{}"))
        return MessageTemplate("", text.strip("{}"), "messages")

    def _text(self, node: ast.expr) -> str:
        text = self._texts.constant(node)
        if text is None:
            raise self._refusal(node, f"The computed part {ast.unparse(node)[:60]}", _WRITE_OUT)
        return text

    def _refusal(self, node: ast.expr, construct: str, advice: str) -> Exception:
        return self._source.at(node.lineno).inexpressible(construct, advice)


def language_of(call: ast.Call, texts: Texts) -> str | None:
    """Return `format` or `jinja` for a template's `template_format`, or None for another."""
    given = [each.value for each in call.keywords if each.arg == "template_format"]
    given = given or call.args[1:2]
    return _LANGUAGES.get(texts.constant(given[0]) or "") if given else "format"


def first_argument(call: ast.Call, *names: str) -> ast.expr | None:
    """Return the argument with one of these keywords, or else the first positional one."""
    named = (each.value for each in call.keywords if each.arg in names)
    return next(named, call.args[0] if call.args else None)


def _class_of(call: ast.Call) -> str:
    """Return the class in `Class(...)` or `Class.from_template(...)`."""
    function = call.func
    is_method = isinstance(function, ast.Attribute) and function.attr in _METHODS
    return last_name(getattr(function, "value", function) if is_method else function)


def _role_of(call: ast.Call) -> str | None:
    """Return the role that a class's name tells, such as `user` for `HumanMessage`."""
    name = _class_of(call)
    return next((role for word, role in _ROLES.items() if name.startswith(f"{word}Message")), None)
