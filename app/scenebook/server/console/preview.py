"""Renders the text in the editor with sample values, and finds its mistakes."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from scenebook.errors import ScenebookError, TemplateError
from scenebook.features.evaluation.cases import Case, Cell, values
from scenebook.files.lint import check_source
from scenebook.files.text import unify_line_ends
from scenebook.prompts.content import Content
from scenebook.prompts.definition import Definition
from scenebook.prompts.injection import Fetched
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.linker import Choice, Linker, choice_of
from scenebook.prompts.prompt import Prompt, render_keeping_gaps
from scenebook.prompts.references import split_variant
from scenebook.prompts.rendered import Rendered
from scenebook.prompts.requirements import no_longer_used
from scenebook.prompts.source import Entries, Entry, Source
from scenebook.prompts.variables import Variable
from scenebook.prompts.variants import Variants, parse_where, split_where
from scenebook.server.console.editor_fields import SETTINGS, TITLES, Typed, content_from, typed_in
from scenebook.server.console.settings_fields import MODEL_TITLES, control_for
from scenebook.template.messages import text_of
from scenebook.template.output import InjectionRequest

SAMPLE = "sample:"  # before a variable's name, in a form
_MOST_CHARACTERS = 200_000
_MOST_VARIABLES = 200


class CallValue(str):
    """A sample value that is still as a call gave it. Its `value` has the type that text lacks."""

    value: Any


class Diagnostic(NamedTuple):
    """A mistake or a warning about the text in the editor. Only an `error` stops a save.

    `field` is one of the editor's four fields. `control` is the form field that shows a setting,
    such as `model:temperature`.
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
        """The words that say where the mistake is, such as ", in the user message, line 3"."""
        if self.control or not self.field:
            return f", in “{self.title}”" if self.control else ""
        line = f", line {self.line}" if self.line else ""
        return f", in the {TITLES[self.field].lower()}{line}"


@dataclass
class Preview:
    """The messages that a text would give, with its variables and problems.

    `variables` is None while the text does not compile, and `render_problem` says why the sample
    values gave no messages. `includes` are the versions that the text includes, and `rival` is a
    variant that would be served in its place.
    """

    syntax: str
    problems: list[Diagnostic] = field(default_factory=list)
    variables: list[Variable] | None = None
    messages: list[tuple[str, str]] = field(default_factory=list)
    render_problem: str | None = None
    includes: Sequence[str] = ()
    rival: str | None = None


def preview(
    source: Source, variants: Variants, scene: str, base: Content, form: Mapping[str, str]
) -> Preview:
    """Check and render the text in the editor's form, which was written over `base`."""
    result, typed = Preview(base.syntax), typed_in(form)
    choice, where_problem = _choice(variants, form.get("where", "").strip() or selector_text(scene))
    try:
        definition = Definition(scene, None, content_from(typed, base))
        result.syntax = definition.content.syntax
        edited = {scene: (source.entry(scene) or Entry())._replace(active=definition)}
        linked = Linker(Entries(edited, source), choice=choice).link(definition)
    except TemplateError as error:
        result.problems.append(_diagnostic("error", error, scene, typed))
        return result
    report = check_source(_EditedOnly(edited, source))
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
    _fill_preview(result, Prompt(linked, _StandIns()), form)
    result.render_problem = where_problem or result.render_problem
    if choice and (best := variants.best(split_variant(scene)[0], choice.where)) != scene:
        result.rival = best if source.entry(scene) else None
    return result


def selector_text(scene: str) -> str:
    """Return a variant's selector as the Where field shows it: `locale=de, tenant=acme`."""
    return ", ".join(f"{key}={value}" for key, value in split_variant(scene)[1].items())


def _choice(variants: Variants, typed: str) -> tuple[Choice | None, str | None]:
    """Return the variant choice for the Where field's text, and a message if it is malformed."""
    try:
        return choice_of(variants, parse_where(split_where(typed)), None), None
    except ScenebookError:
        return None, "Write `where` as key=value, with commas between: locale=de, tenant=acme."


def preview_of(linked: LinkedVersion, form: Mapping[str, str]) -> Preview:
    """Render a version that is already linked, with the form's sample values."""
    return _fill_preview(
        Preview(linked.definition.content.syntax), Prompt(linked, _StandIns()), form
    )


def _fill_preview(result: Preview, prompt: Prompt, form: Mapping[str, str]) -> Preview:
    """Fill a preview with a prompt's variables and rendered messages, and return it."""
    result.variables = list(prompt.variables.values())[:_MOST_VARIABLES]
    result.includes = prompt.parts[1:]
    try:
        rendered = render_keeping_gaps(prompt, sample_values(prompt, form))
    except ScenebookError as error:
        result.render_problem = error.reason if isinstance(error, TemplateError) else str(error)
    else:
        result.messages = shown_messages(rendered)
    return result


def shown_messages(rendered: Rendered) -> list[tuple[str, str]]:
    """Return the role and text of each message, as a page shows them."""
    return [(message["role"], _shortened(message)) for message in rendered.messages]


def sample_values(prompt: Prompt, form: Mapping[str, str]) -> dict[str, Any]:
    """Return the form's sample values, each as the type that the prompt uses."""
    return values(Case("Sample", samples_in(form, prompt.variables)), prompt)


def samples_in(form: Mapping[str, str], names: Iterable[str]) -> dict[str, Any]:
    """Return the form's sample values as a case holds them. An empty box is a value left out."""
    samples: dict[str, Any] = {}
    for name in names:
        if isinstance(text := form.get(SAMPLE + name, ""), CallValue):
            samples[name] = text.value
        elif text:
            samples[name] = Cell(unify_line_ends(text))
    return samples


def _diagnostic(level: str, error: TemplateError, scene: str, typed: Typed) -> Diagnostic:
    """Return a template error as a diagnostic, placed at its field and line in the editor."""
    if error.scene not in (None, scene):  # in an included scene
        return Diagnostic(level, str(error))
    if error.field not in SETTINGS:
        place = error.field if error.field in TITLES else None
        return Diagnostic(level, error.reason, place, error.line)
    lines = enumerate(typed["settings"].split("\n"), 1)
    line = next((number for number, text in lines if text.startswith(f"{error.field}:")), None)
    return Diagnostic(level, error.reason, "settings", line, control_for(error, typed["settings"]))


def _shortened(message: dict[str, Any]) -> str:
    """Return a message's text, cut if it is very long, with a line for each image."""
    text, parts = text_of(message), message.get("content")
    if len(text) > _MOST_CHARACTERS:
        text = f"{text[:_MOST_CHARACTERS]}\n[{len(text) - _MOST_CHARACTERS:,} more characters]"
    if isinstance(parts, list):
        text += "".join("\n[an image]" for p in parts if isinstance(p, dict) and "image_url" in p)
    return text


class _EditedOnly(Entries):
    """A source that lists only the edited scene, so that no other scene is checked."""

    def names(self) -> Iterable[str]:
        return list(self._entries)


class _StandIns:
    """Stands in for a Workspace: it marks where a file or a command's output would go."""

    def answer(self, requests: Sequence[InjectionRequest]) -> Fetched:
        return Fetched(
            [[f"[{each.tag.written} is filled in by your application]"] for each in requests]
        )

    async def answer_async(self, requests: Sequence[InjectionRequest]) -> Fetched:
        return self.answer(requests)

    def totals(self) -> Mapping[str, float]:
        return {}
