"""Reads other tools' prompts into scenes that are ready to seed."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from scenebook.errors import ScenebookError, TemplateError, did_you_mean, quoted
from scenebook.files.folders import entries_of
from scenebook.files.lint import foreign_placeholders
from scenebook.files.scene_file import SceneFile
from scenebook.formats.core.angle import in_angle
from scenebook.formats.core.calls import PythonFile, Replacement
from scenebook.formats.core.history import Found, ImportedVersion, Numbered, with_histories
from scenebook.formats.core.plain_files import as_plain_files
from scenebook.formats.core.source import JINJA_OPTIONS, READING_ERRORS, ImportSource, Options
from scenebook.formats.csv import COLUMNS
from scenebook.formats.discovery import Format, discover
from scenebook.formats.python.program import Program
from scenebook.formats.python.reader import prompts_in
from scenebook.prompts.content import IGNORE_KEY, Content
from scenebook.prompts.credentials import without_credentials
from scenebook.prompts.definition import Definition
from scenebook.prompts.linker import Linker
from scenebook.prompts.new_content import check_new_content
from scenebook.prompts.schemas import check_schema
from scenebook.prompts.source import Entries, Source, version_with

ImportSources = Sequence[tuple[Format, ImportSource]]

# A plugin's or a router's prefix, or one of Claude Code's short names.
_TOOLS_MODEL_NAME = re.compile(
    r"(?:google(?:ai)?|vertex[_-]?ai|gemini|openai|azure[\w-]*|anthropic|bedrock|ollama|groq|xai"
    r"|meta|microsoft|mistral(?:-ai)?|cohere|deepseek|ai21-labs|github|openrouter)[/:]"
    r"|(?:sonnet|opus|haiku|opusplan|default)(?:\[1m\])?$",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Imported:
    """The result of an import.

    `files` are the scenes, which all compile, and `problems` say why others were left out.
    `notes` tell of what was imported, but not as one might assume. `calls` replace the prompts that
    came from an application's own code, tables or templates. `program` holds the Python files.
    """

    files: list[SceneFile]
    problems: list[TemplateError]
    notes: list[str]
    calls: list[Replacement]
    program: Program


def read_prompts(
    locations: Iterable[str],
    chosen: str | None = None,
    options: Options | None = None,
    *,
    existing: Source | None = None,
    progress: Callable[[ImportSources], Iterable[tuple[Format, ImportSource]]] = iter,
) -> Imported:
    """Read the prompts at these paths or URIs, and collect each one's error in the result.

    `chosen` names the format; by default each file's name decides. `existing` holds the stored
    scenes, which an imported one may include. `progress` wraps the list of files being read.
    Raises ScenebookError for a wrong location, format or option.
    """
    options = _checked(options or Options())
    notes: list[str] = []
    sources = [
        each for location in locations for each in discover(location, chosen, options, notes)
    ]
    found = [each for kind, source in progress(sources) for each in _read(kind, source)]
    program = Program(each for each in found if isinstance(each, PythonFile))
    from_code = prompts_in(program, notes)
    found = [each for each in [*found, *from_code] if not _is_skipped(each, options)]
    versions = [each for each in found if isinstance(each, ImportedVersion)]
    calls = [each for each in found if isinstance(each, Replacement)]
    called = {each.scene for each in calls} | {
        each.scene for each in from_code if isinstance(each, SceneFile)
    }
    results = [*found, *with_histories(versions, options.live_labels, notes)]
    problems: list[TemplateError] = []
    for result in results:
        if isinstance(result, TemplateError):
            problems += result.problems or [result]
    files = [each for each in results if isinstance(each, SceneFile)]
    files = _without_clashes(files, called, problems)
    if options.for_files:
        files = as_plain_files(files, notes)
    files = _only_compiling(files, problems, existing)
    if options.in_angle:
        files = [_in_angle(file) for file in files]
    files = [_with_lint_ignored(file, notes) if file.scene in called else file for file in files]
    if existing and not options.for_files:  # a file that differs is held in any case
        numbered = {each.scene for each in found if isinstance(each, Numbered)}
        files = _without_shifted(files, numbered, existing, options, problems)
    if existing:
        notes += (note for file in files for note in _unmoved_labels(file, existing))
    linker = Linker(Entries(entries_of(files), existing))
    scenes = {file.scene for file in files}
    completed = [
        _with_all_variables(call, linker) if call.result else call
        for call in calls
        if call.scene in scenes or not call.result
    ]
    completed = _leave_dependents(completed, scenes)
    unique = {str(problem): problem for problem in problems}
    return Imported(files, list(unique.values()), list(dict.fromkeys(notes)), completed, program)


def _is_skipped(found: Found, options: Options) -> bool:
    scene = None if isinstance(found, PythonFile) else found.scene
    return scene is not None and options.is_skipped(scene)


def _checked(options: Options) -> Options:
    """Return the options, or raise ScenebookError for an unknown encoding, field or option."""
    try:
        b"text".decode(options.encoding, "ignore")
    except (LookupError, ValueError):
        raise ScenebookError(
            f"There is no encoding {options.encoding!r}. Try utf-8, cp1252, gbk or utf-16."
        ) from None
    for field in options.columns:
        if field not in COLUMNS:
            raise ScenebookError(
                f"A column cannot be mapped to {field!r}.{did_you_mean(field, COLUMNS)} "
                f"Write FIELD=HEADER, where FIELD is one of {', '.join(COLUMNS)}."
            )
    for name in options.jinja_options:
        if name not in JINJA_OPTIONS:
            raise ScenebookError(
                f"{name!r} is not one of the Jinja options {quoted(JINJA_OPTIONS)}."
            )
    return options


def _read(kind: Format, source: ImportSource) -> Iterator[Found]:
    """Yield what one source holds, without credentials. A failure is yielded as an error."""
    try:
        for found in kind.read(source):
            if isinstance(found, SceneFile):
                yield _without_credentials(source, found)
            elif isinstance(found, ImportedVersion) and isinstance(found.file, SceneFile):
                yield found._replace(file=_without_credentials(source, found.file))
            else:
                yield found
    except READING_ERRORS as error:
        yield source.error_for(error)


def _without_credentials(source: ImportSource, file: SceneFile) -> SceneFile:
    """Return a scene without credentials, and note a model name that only its tool knows."""
    content, places = without_credentials(file.content)
    for key in (place.rpartition(".")[2] for place in places):
        source.note(f"The credential in {key!r} is not imported, since all readers would see it.")
    name = (content.value("model") or {}).get("name")
    if isinstance(name, str) and _TOOLS_MODEL_NAME.match(name):
        source.notes.append(
            f"The model name {name!r} is kept as its tool spells it, which the provider's own API "
            "will not know. Correct it under `model`, or pass model= in your code."
        )
    return replace(file, content=content)


def _without_clashes(
    files: list[SceneFile], called: set[str], problems: list[TemplateError]
) -> list[SceneFile]:
    """Return one file for each name and alias, and add the other claims to `problems`.

    Of two different scenes with a name in `called`, neither stays: one's call would get the other.
    """
    kept: dict[str, SceneFile] = {}
    contested = set()
    for file in files:
        first = kept.setdefault(file.scene, file)
        if (first.content, first.aliases) != (file.content, file.aliases):
            other = str(first.error("", "description")).rstrip(": ").removesuffix(":1")
            reason = f"Scene {file.scene!r} is also in {other}. Rename or remove one."
            problems.append(file.error(reason, "description"))
            contested.add(file.scene)
    for scene in contested & called:
        del kept[scene]
    owners = set(kept)
    for file in list(kept.values()):
        if taken := sorted(owners.intersection(file.aliases)):
            problems.append(file.error(f"The alias {taken[0]!r} is taken. Rename it.", "aliases"))
            del kept[file.scene]
        owners.update(file.aliases)
    return list(kept.values())


def _without_shifted(
    files: list[SceneFile],
    numbered: set[str],
    existing: Source,
    options: Options,
    problems: list[TemplateError],
) -> list[SceneFile]:
    """Return the files, except numbered scenes whose source seems to have been reordered.

    A new text under a name such as `steps/2` may be an edit, or another prompt that took its place.
    """
    names = {file.scene for file in files}

    def active(scene: str) -> Content | None:
        entry = existing.entry(scene)
        return entry.active.content if entry and entry.active else None

    # Of two texts with one name, the one that is left loses its number.
    lone = {name for name in names if f"{name}_2" not in names and active(f"{name}_2")}
    owners = {content.texts: name for name in numbered if (content := active(name))}
    kept = []
    for file in files:
        scene, texts = file.scene, file.content.texts
        stored = active(scene)
        is_shifted = False
        if stored and stored.texts != texts and scene not in options.settled:
            if scene in numbered:  # a text that it has had, and no other has, was edited here
                is_shifted = texts in owners or not version_with(existing, scene, file.content)
            elif scene in lone:
                is_shifted = bool(version_with(existing, f"{scene}_2", file.content))
        if is_shifted:
            reason = (
                f"{scene!r} is named by its position, and has another text in the database, so "
                "the source may have been reordered. Restore the order and add new prompts last, "
                f"or name them. If it is the same prompt, add --force {shlex.quote(scene)}."
            )
            problems.append(file.error(reason, "description"))
        else:
            kept.append(file)
    return kept


def _in_angle(file: SceneFile) -> SceneFile:
    """Return a scene with all of its versions translated to the `angle` syntax."""

    def translated(content: Content) -> Content:
        return in_angle(Definition(file.scene, None, content))

    versions = tuple(each._replace(content=translated(each.content)) for each in file.versions)
    return replace(file, content=translated(file.content), versions=versions)


def _with_lint_ignored(file: SceneFile, notes: list[str]) -> SceneFile:
    """Return a scene that `check` will not warn of for being empty or holding placeholders.

    The text is what the old code sent, so neither is a mistake.
    """
    rules = [] if any(text.strip() for text in file.content.texts) else ["empty-scene"]
    if foreign_placeholders(file.definition()):
        rules.append("foreign-placeholder")
        notes.append(
            f"{file.scene!r} holds what looks like placeholders. They stay text, as before."
        )
    return (
        replace(file, content=file.content.replacing(meta={IGNORE_KEY: rules})) if rules else file
    )


def _with_all_variables(call: Replacement, linker: Linker) -> Replacement:
    """Return the call with an argument for each variable. A use that lacks one is left."""
    names = linker.get(call.scene).variables
    if call.spread:
        return call
    if call.span:
        missing = [name for name in names if name not in call.arguments]
        if not missing:
            return call
        call = call.leave(f"It passes no value for {quoted(missing)}, which the scene needs.")
    return call._replace(arguments={name: call.arguments.get(name, name) for name in names})


def _leave_dependents(calls: list[Replacement], scenes: set[str]) -> list[Replacement]:
    """Return the calls, and leave each that needs a missing scene or another use that is left."""
    fills = Counter(call.span.default for call in calls if call.span)
    settled = []
    for call in calls:
        if not scenes.issuperset(call.items):
            call = call.leave("A text of this list is not imported.")
        elif call.span and (default := call.span.default) and fills[default] < default.fills:
            call = call.leave("Another call that fills this variable is left.")
        settled.append(call)
    return settled


def _only_compiling(
    files: list[SceneFile], problems: list[TemplateError], existing: Source | None
) -> list[SceneFile]:
    """Return the files that compile, and add the others' errors to `problems`.

    Leaving a scene out can break those that include it, so this repeats until none fails.
    """
    while True:
        entries = entries_of(files)
        histories: dict[str, list[Definition]] = {}
        for file in files:
            history = [replace(file, content=each.content).definition() for each in file.versions]
            pairs = zip(file.versions, history, strict=True)
            labels = {label: definition for each, definition in pairs for label in each.labels}
            entries[file.scene] = entries[file.scene]._replace(labels=labels)
            histories[file.scene] = history or [entries[file.scene].active or file.definition()]
        linker = Linker(Entries(entries, existing))
        failed = {
            scene: error
            for scene, each in histories.items()
            if (error := _first_error(linker, each))
        }
        if not failed:
            return files
        problems += failed.values()
        files = [file for file in files if file.scene not in failed]


def _unmoved_labels(file: SceneFile, existing: Source) -> Iterator[str]:
    """Yield a note for each label that the database keeps on another version than the import.

    A seed moves a label only to a new version, so as not to take back a move made here.
    """
    entry = existing.entry(file.scene)
    if entry is None:
        return
    for content, labels in file.versions:
        for label in labels:
            if (held := entry.labels.get(label)) is None or held.content.same_as(content):
                continue
            if same := version_with(existing, file.scene, content):
                yield (
                    f"The label {label!r} stays on {held.ref!r}, though the import has it on "
                    f"{same.ref!r}. To move it: scenebook label {shlex.join((same.ref, label))}"
                )


def _first_error(linker: Linker, definitions: list[Definition]) -> TemplateError | None:
    """Return the error of the first version that does not compile, or None."""
    for definition in definitions:
        try:
            linker.link(definition)
            check_new_content(definition.content)
            if schema := definition.content.output_schema:
                check_schema(schema)
        except TemplateError as error:
            if error.scene not in (None, definition.scene):
                error = TemplateError(f"It includes {error.scene!r}, which does not compile.")
            return definition.locate(error)
    return None
