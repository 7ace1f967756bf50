"""Finds errors and likely mistakes in scenes, without running their `#file` or `#shell` tags."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from functools import partial
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import Any, NamedTuple

from scenebook.errors import SceneNotFoundError, TemplateError, did_you_mean
from scenebook.files import lint_warnings
from scenebook.files.folders import Location, entries_of, load_sources
from scenebook.files.scene_file import KEYS, SceneFile
from scenebook.prompts import credentials
from scenebook.prompts.content import EXTENDS, IGNORE_KEY, TEXT_FIELDS, USE, Content, ignored_rules
from scenebook.prompts.definition import Definition
from scenebook.prompts.fixed_prefix import early_variable
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.linker import Linker, cycle_reason, is_chosen
from scenebook.prompts.new_content import check_new_content
from scenebook.prompts.references import parse_reference, split_variant
from scenebook.prompts.requirements import Requirements, describe_requirements, requirements_of
from scenebook.prompts.schemas import check_schema, unknown_keywords
from scenebook.prompts.source import Entries, Entry, Source, follow_aliases
from scenebook.prompts.text_values import check_switch_defaults
from scenebook.prompts.variant_checks import check_new_variant, linked_base
from scenebook.prompts.variants import never_chosen
from scenebook.template.nodes import Inject
from scenebook.template.tree import walk

_MOST_OF_A_KIND = 20
_EARLY = "early-variable"
_MEANT_KEYS = {
    **dict.fromkeys(("schema", "response_schema", "json_schema"), "output_schema"),
    **dict.fromkeys(("vars", "input_variables"), "variables"),
    "alias": "aliases",
    "system": "system_prompt",
}


class LintFinding(NamedTuple):
    """One problem, and the name of its rule, such as `unused-variable`."""

    rule: str
    error: TemplateError


class InjectionAccess(NamedTuple):
    """A tag by which `scene`, or something that it includes, would read a file or run a command."""

    scene: str
    tag: Inject


class LintReport(NamedTuple):
    """The result of a check of so many `scenes`.

    `findings` fail the check. `advice` does not: it says how a prompt could cost less.
    """

    scenes: int
    findings: list[LintFinding]
    accesses: list[InjectionAccess]
    advice: list[LintFinding]


def check_files(
    sources: Iterable[Location], syntax: str | None = None, beneath: Source | None = None
) -> LintReport:
    """Check the scene files of folders and packs. `beneath` supplies other included scenes."""
    files, problems = load_sources(sources, syntax)
    # Files have no versions or labels, so the file stands in for a pinned include.
    entries = entries_of(files, "override")
    for scene in (problem.scene for problem in problems if problem.scene):
        # An unreadable file is one finding, not one more for each scene that includes it.
        entries.setdefault(scene, Entry(Definition(scene, None, Content()), stands_in=True))
    definitions = [active for file in files if (active := entries[file.scene].active)]
    report = _check(Entries(entries, beneath), definitions, problems)
    return report._replace(scenes=len(files) + len(entries.keys() - entries_of(files).keys()))


def check_source(source: Source) -> LintReport:
    """Check every version of a source that is active, labelled or being rolled out."""
    definitions: dict[str, Definition] = {}
    problems = []
    for name in sorted(source.names()):
        entry = source.entry(name) or Entry()
        if entry.target is not None:
            try:
                follow_aliases(source, name)
            except SceneNotFoundError as error:
                problems.append(TemplateError(str(error), scene=name))
        definitions |= {each.ref: each for each in entry.live()}
    return _check(source, list(definitions.values()), problems)


def foreign_placeholders(definition: Definition) -> list[TemplateError]:
    """Return an error for each placeholder in another syntax, which would go out unfilled."""
    syntax, declared = definition.content.syntax, _field(definition, "variables")
    if syntax == "literal" or "foreign-placeholder" in _ignored(definition):
        return []
    own = (each for text in definition.content.texts for each in lint_warnings.placeholders(text))
    has_variables = any(each.syntax == syntax for each in own)
    find = partial(
        lint_warnings.foreign_placeholders,
        syntax=syntax,
        declared=declared,
        has_variables=has_variables,
    )
    return _located(definition, find)


def malformed_tags(definition: Definition) -> list[TemplateError]:
    """Return an error for each near miss of a tag, such as `<< name >>`, which stays text."""
    if definition.content.syntax != "angle" or "malformed-tag" in _ignored(definition):
        return []
    return _located(definition, lint_warnings.near_tags)


def meant_for_another_syntax(
    definition: Definition, earlier: Definition | None
) -> lint_warnings.Placeholder | None:
    """Return a placeholder which shows that a version was written for another syntax, if any.

    `earlier` is the version before, from which it may have inherited its syntax.
    """
    content = definition.content
    if "foreign-placeholder" in _ignored(definition):
        return None
    before = None
    if earlier and earlier.content.syntax == content.syntax:
        before = "\n".join(earlier.content.texts)
    return lint_warnings.meant_for_another_syntax("\n".join(content.texts), content.syntax, before)


def check_syntax_is_kept(file: SceneFile, earlier: Definition | None) -> None:
    """Raise if a file names no syntax, but still has placeholders in its scene's earlier one.

    For example, the scene used `{{name}}`, and the new file lacks `syntax: braces`.
    """
    syntax = earlier.content.syntax if earlier else "angle"
    if not earlier or syntax == "angle" or file.content.syntax != "angle":
        return
    if "syntax" in map(str.lower, file.front_matter):
        return
    before, now = (
        [each for text in content.texts for each in lint_warnings.placeholders(text)]
        for content in (earlier.content, file.content)
    )
    filled = {each.name for each in before if each.syntax == syntax}
    filled -= {each.name for each in now if each.syntax == "angle"}
    unfilled = [each for each in now if each.syntax == syntax and each.name in filled]
    if unfilled:
        raise file.error(
            f"{unfilled[0].written} would go out unfilled, because {earlier.ref!r} has the "
            f"{syntax} syntax and this file names none. Give `--syntax {syntax}`, or write "
            f"`syntax: {syntax}` in its front matter; `syntax: angle` keeps it as text."
        )


def injections_of(linked: LinkedVersion) -> list[Inject]:
    """Return every `#file`, `#shell` and `#inject` tag in a prompt and its includes."""
    templates = (part.template for part in linked.parts() if part.template.injects)
    nodes = (node for each in templates for node in walk([*each.system, *each.user]))
    return [node for node in nodes if type(node) is Inject]


def _check(
    source: Source, definitions: list[Definition], problems: list[TemplateError]
) -> LintReport:
    """Run every rule on the definitions. `problems` are the errors found while loading them."""
    linker, requirements = Linker(source), dict[LinkedVersion, Requirements]()
    findings = [LintFinding("invalid", problem) for problem in problems]
    accesses: list[InjectionAccess] = []
    compiled: list[LinkedVersion] = []
    advice: dict[tuple[object, ...], LintFinding] = {}  # by place, as includers may share one
    for definition in definitions:
        found = [
            *_text_findings(definition),
            *_key_findings(definition),
            *_schema_findings(definition),
        ]
        if reason := never_chosen(source, definition.scene):
            found.append(_finding(definition, "invalid", reason, None))
        try:
            linked = linker.link(definition)
            definition.check_declaration_keys()
            check_switch_defaults(linked)
            check_new_content(definition.content)
            check_new_variant(linker, definition)
        except credentials.CredentialError as error:
            found.append(LintFinding(credentials.RULE, definition.locate(error)))
        except TemplateError as error:
            found.append(LintFinding("invalid", definition.locate(error)))
        else:
            compiled.append(linked)
            found += _unused(definition, linked)
            found += _asked_beyond_base(linker, definition, requirements)
            accesses += (InjectionAccess(definition.ref, tag) for tag in injections_of(linked))
            if _EARLY not in _ignored(definition) and (early := early_variable(linked.template)):
                finding = LintFinding(_EARLY, early)
                advice.setdefault(_place(finding), finding)
        ignored = _ignored(definition)
        findings += (each for each in found if each.rule == "invalid" or each.rule not in ignored)
    findings += _cycle_through_variants(source, compiled)
    # An error in an included scene turns up once for each scene that includes it.
    distinct = {str(finding.error): finding for finding in findings}
    scenes = len({definition.scene for definition in definitions})
    return LintReport(scenes, sorted(distinct.values(), key=_place), accesses, [*advice.values()])


def _cycle_through_variants(source: Source, compiled: list[LinkedVersion]) -> Iterator[LintFinding]:
    """Yield a cycle of includes that only the callers of some variants would meet, if any."""
    active = {
        each.own.scene: each
        for each in compiled
        if (entry := source.entry(each.own.scene)) and entry.active and entry.active.ref == each.ref
    }
    # A scene's name leads to what it includes, and its name with `[*]` to it and to its variants.
    graph: dict[str, list[str]] = defaultdict(list)
    for scene, linked in active.items():
        graph[f"{split_variant(scene)[0]}[*]"].append(scene)
        for ref, included in linked.links.items():
            reference, name = parse_reference(ref), included.own.scene
            if reference.selector is None:
                may_vary = is_chosen(reference, name, linked.own)
                graph[scene].append(f"{name}[*]" if may_vary else name)
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        scenes = [name for name in reversed(error.args[1][1:]) if name in active]
        first = next((at for at, name in enumerate(scenes) if split_variant(name)[1]), 0)
        reason = cycle_reason([*scenes[first:], *scenes[: first + 1]])
        yield _finding(active[scenes[first]].own, "invalid", reason, None)


def _asked_beyond_base(
    linker: Linker, variant: Definition, known: dict[LinkedVersion, Requirements]
) -> Iterator[LintFinding]:
    """Yield a finding if a variant requires an input that its base does not.

    The same code calls a base and its variants, so it passes only the base's inputs.
    """
    if (base := linked_base(linker, variant)) is None:
        return
    if more := requirements_of(linker.link(variant), known).beyond(requirements_of(base, known)):
        reason = (
            f"The variant needs {', '.join(describe_requirements(more))}, and its base does not, "
            "so its callers would fail. Make that optional, with <<#if ...>> or a default."
        )
        yield _finding(variant, "variant-needs-more", reason, None)


def _place(finding: LintFinding) -> tuple[str, str, int, int]:
    """Return a finding's file or scene, field, line and column, to sort by."""
    error = finding.error
    field = "" if error.file else error.field or ""
    return error.file or error.scene or "", field, error.line or 0, error.column or 0


def _text_findings(definition: Definition) -> Iterator[LintFinding]:
    """Yield the findings about a version's texts: unfilled placeholders, near tags, no text."""
    for error in foreign_placeholders(definition):
        yield LintFinding("foreign-placeholder", error)
    for error in malformed_tags(definition):
        yield LintFinding("malformed-tag", error)
    if definition.content.syntax == "angle":
        for rule, find in (
            ("accidental-escape", lint_warnings.path_escapes),
            ("accidental-variable", lint_warnings.chat_markers),
        ):
            yield from (LintFinding(rule, error) for error in _located(definition, find))
    has_text = any(text.strip() for text in definition.content.texts)
    if not (has_text or definition.content.model or definition.extends):
        reason = "The scene has no text, so it renders to no message. Write it, or remove it."
        yield _finding(definition, "empty-scene", reason, None)


def _located(
    definition: Definition, find: Callable[[str], Iterable[lint_warnings.LintWarning]]
) -> list[TemplateError]:
    """Run `find` on both texts, and return each distinct warning, placed where it first occurs."""
    errors = []
    for site in map(definition.site, TEXT_FIELDS):
        first: dict[str, int] = {}
        for offset, reason in sorted(find(site.text)):
            first.setdefault(reason, offset)
        errors += [site.error(first[reason], reason) for reason in islice(first, _MOST_OF_A_KIND)]
    return errors


def _key_findings(definition: Definition) -> Iterator[LintFinding]:
    """Yield a finding for each front-matter key or model setting that has no effect."""
    from scenebook.prompts.providers.settings import SETTINGS, unsent_settings

    known = (*KEYS, IGNORE_KEY, EXTENDS)
    for key in islice(_field(definition, "meta"), 200):
        typed = key[:50].lower()
        near = get_close_matches(typed, known, n=1, cutoff=0.8) if typed not in known else []
        if meant := _MEANT_KEYS.get(typed) or next(iter(near), None):
            advice = f"Did you mean {meant!r}?"
        elif typed in (*SETTINGS, USE) and typed not in ("name", "model", "tools"):
            advice = "As a model setting, it belongs under `model`."
        else:
            continue
        reason = f"The key {key!r} is kept as metadata, and has no effect. {advice}"
        in_file = definition.origin and typed in definition.origin.positions
        yield _finding(definition, "misspelt-key", reason, typed if in_file else "meta")
    model = {key: value for key, value in _field(definition, "model").items() if key != USE}
    for key in unsent_settings(model)[:_MOST_OF_A_KIND]:
        hint = "" if key == "tools" else did_you_mean(key, (*SETTINGS, USE))
        reason = f"The model setting {key!r} is never sent.{hint} Remove it, or pass it in code."
        yield _finding(definition, "unsent-setting", reason, "model")


def _schema_findings(definition: Definition) -> Iterator[LintFinding]:
    """Yield a finding for an invalid output schema, or for each unknown keyword in it."""
    if not (schema := _field(definition, "output_schema")):
        return
    try:
        check_schema(definition.content.output_schema or "")
    except TemplateError as error:
        yield LintFinding("invalid", definition.locate(error))
        return
    for keyword, hint in islice(unknown_keywords(schema), _MOST_OF_A_KIND):
        reason = f"{keyword!r} is not a keyword of JSON Schema, so it checks nothing.{hint}"
        yield _finding(definition, "schema-keyword", reason, "output_schema")


def _unused(definition: Definition, linked: LinkedVersion) -> Iterator[LintFinding]:
    """Yield a finding for each variable that is declared and never used."""
    declared, used = _field(definition, "variables"), linked.variables
    for name in islice((name for name in declared if name not in used), _MOST_OF_A_KIND):
        hint = did_you_mean(name, used.keys() - declared)
        reason = f"The variable {name!r} is declared and never used.{hint} Use it, or remove it."
        yield _finding(definition, "unused-variable", reason, "variables")


def _finding(definition: Definition, rule: str, reason: str, field: str | None) -> LintFinding:
    return LintFinding(rule, definition.locate(TemplateError(reason, field=field)))


def _field(definition: Definition, name: str) -> dict[str, Any]:
    """Return a JSON field's value, or {} if it is malformed, which compiling reports."""
    try:
        return definition.content.value(name) or {}
    except TemplateError:
        return {}


def _ignored(definition: Definition) -> list[object]:
    """Return the names of the rules that the scene lists under `check_ignore`."""
    return ignored_rules(_field(definition, "meta"))
