"""What the model would get from the text in the editor, and what is wrong with that text."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from scenebook.errors import ScenebookError, TemplateError
from scenebook.files.lint import check_source
from scenebook.files.text import unify_line_ends
from scenebook.prompts.content import Content
from scenebook.prompts.definition import Definition
from scenebook.prompts.injection import Fetched
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.linker import Choice, Linker, choice_of
from scenebook.prompts.prompt import Prompt, linked_of, render_keeping_gaps
from scenebook.prompts.references import split_variant
from scenebook.prompts.rendered import Rendered
from scenebook.prompts.requirements import no_longer_used
from scenebook.prompts.source import Entries, Entry, Source
from scenebook.prompts.text_values import values_from_text
from scenebook.prompts.variables import Variable
from scenebook.prompts.variants import Variants, parse_where
from scenebook.server.console.draft import SETTINGS, TITLES, Typed, content_from, typed_in
from scenebook.server.console.settings_fields import MODEL_TITLES, control_for
from scenebook.template.messages import text_of
from scenebook.template.output import InjectionRequest

SAMPLE = "sample:"  # before a variable's name, in a form
_MOST_CHARACTERS = 200_000
_MOST_VARIABLES = 200


class Diagnostic(NamedTuple):
    """`field` is a field of the editor. Only an `error` stops a save.

    `control` is the form field that shows a setting, such as `model:temperature`.
    """

    level: str
    text: str
    field: str | None = None
    line: int | None = None
    control: str | None = None

    @property
    def title(self) -> str:
        """The name by which the page shows the place."""
        if self.control:
            kind, _, name = self.control.partition(":")
            return MODEL_TITLES[name] if kind == "model" else f"Variable {name}"
        return f"Line {self.line}" if self.line else ""

    @property
    def place(self) -> str:
        """Where it is, to follow "a mistake"."""
        if self.control or not self.field:
            return f", in “{self.title}”" if self.control else ""
        return f", in the {TITLES[self.field].lower()}" + f", line {self.line}" * bool(self.line)


@dataclass
class Preview:
    """`variables` is None while the text does not compile.

    `includes` are the versions that it includes, and `rival` a variant served in its place.
    """

    syntax: str
    problems: list[Diagnostic] = field(default_factory=list)
    variables: list[Variable] | None = None
    messages: list[tuple[str, str]] = field(default_factory=list)
    fault: str | None = None
    includes: Sequence[str] = ()
    rival: str | None = None


def preview(
    source: Source, variants: Variants, scene: str, base: Content, form: Mapping[str, str]
) -> Preview:
    """Of the form's text, which was written over `base`."""
    result, typed = Preview(base.syntax), typed_in(form)
    own = ",".join(map("=".join, split_variant(scene)[1].items()))
    choice, where_fault = _choice(variants, form.get("where", "").strip() or own)
    try:
        definition = Definition(scene, None, content_from(typed, base))
        result.syntax = definition.content.syntax
        edited = {scene: (source.entry(scene) or Entry())._replace(active=definition)}
        linked = Linker(Entries(edited, source), choice=choice).link(definition)
    except TemplateError as error:
        result.problems.append(_diagnostic("error", error, scene, typed))
        return result
    report = check_source(_Alone(edited, source))
    result.problems += (
        _diagnostic("error" if rule == "invalid" else "warning", error, scene, typed)
        for rule, error in report.findings
        if error.scene == scene and rule != "empty-scene"
    )
    result.problems += (_diagnostic("warning", error, scene, typed) for _, error in report.advice)
    with suppress(TemplateError):  # the edit may be to mend it
        before = Linker(source, choice=choice).link(Definition(scene, None, base))
        if unused := no_longer_used(before, linked):
            result.problems.append(Diagnostic("warning", unused[0].upper() + unused[1:]))
    _filled(result, Prompt(linked, _StandIns()), form)
    result.fault = where_fault or result.fault
    if choice and (best := variants.best(split_variant(scene)[0], choice.where)) != scene:
        result.rival = best if source.entry(scene) else None
    return result


def _choice(variants: Variants, typed: str) -> tuple[Choice | None, str | None]:
    """From text such as `locale=de, tenant=acme`; or what is wrong with that."""
    try:
        return choice_of(variants, parse_where(filter(str.strip, typed.split(","))), None), None
    except ScenebookError:
        return None, "Write `where` as key=value, with commas between: locale=de, tenant=acme."


def preview_of(linked: LinkedVersion, form: Mapping[str, str]) -> Preview:
    return _filled(Preview(linked.definition.content.syntax), Prompt(linked, _StandIns()), form)


def _filled(result: Preview, prompt: Prompt, form: Mapping[str, str]) -> Preview:
    result.variables = list(prompt.variables.values())[:_MOST_VARIABLES]
    result.includes = prompt.parts[1:]
    try:
        rendered = render_keeping_gaps(prompt, sample_values(prompt, form))
    except ScenebookError as error:
        result.fault = error.reason if isinstance(error, TemplateError) else str(error)
    else:
        result.messages = shown_messages(rendered)
    return result


def shown_messages(rendered: Rendered) -> list[tuple[str, str]]:
    return [(message["role"], _shortened(message)) for message in rendered.messages]


def sample_values(prompt: Prompt, form: Mapping[str, str]) -> dict[str, Any]:
    """An empty box is a value left out."""
    texts = {name: unify_line_ends(form.get(SAMPLE + name, "")) for name in prompt.variables}
    return values_from_text(linked_of(prompt), {name: text for name, text in texts.items() if text})


def _diagnostic(level: str, error: TemplateError, scene: str, typed: Typed) -> Diagnostic:
    if error.scene not in (None, scene):  # in an included scene
        return Diagnostic(level, str(error))
    if error.field not in SETTINGS:
        place = error.field if error.field in TITLES else None
        return Diagnostic(level, error.reason, place, error.line)
    lines = enumerate(typed["settings"].split("\n"), 1)
    line = next((number for number, text in lines if text.startswith(f"{error.field}:")), None)
    return Diagnostic(level, error.reason, "settings", line, control_for(error, typed["settings"]))


def _shortened(message: dict[str, Any]) -> str:
    text, parts = text_of(message), message.get("content")
    if len(text) > _MOST_CHARACTERS:
        text = f"{text[:_MOST_CHARACTERS]}\n[{len(text) - _MOST_CHARACTERS:,} more characters]"
    if isinstance(parts, list):
        text += "".join("\n[an image]" for p in parts if isinstance(p, dict) and "image_url" in p)
    return text


class _Alone(Entries):
    """Lists only its own scenes, so that only they are checked."""

    def names(self) -> Iterable[str]:
        return list(self._entries)


class _StandIns:
    """Says where outside content would go. It reads nothing and runs nothing."""

    def answer(self, requests: Sequence[InjectionRequest]) -> Fetched:
        return Fetched(
            [[f"[{each.tag.written} is filled in by your application]"] for each in requests]
        )

    async def answer_async(self, requests: Sequence[InjectionRequest]) -> Fetched:
        return self.answer(requests)

    def totals(self) -> Mapping[str, float]:
        return {}
