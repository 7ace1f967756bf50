"""The formats, and which files under a path belong to which."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from scenebook.errors import ScenebookError, TemplateError, did_you_mean
from scenebook.files.folders import visible_files
from scenebook.files.text import read_text
from scenebook.formats import (
    claude,
    csv,
    fabric,
    gemini,
    github,
    langfuse,
    markdown,
    mlflow,
    tables,
)
from scenebook.formats.core.history import Found
from scenebook.formats.core.source import ImportSource, Options
from scenebook.formats.prompty import reader as prompty
from scenebook.formats.python import reader as python


class Format(NamedTuple):
    """A format's reader and file endings. An ending in `also` counts only with `--from`."""

    read: Callable[[ImportSource], Iterable[Found]]
    endings: tuple[str, ...]
    also: tuple[str, ...] = ()

    def ending(self, path: Path) -> str | None:
        """Return the ending of this format that the file has, or None."""
        endings = (*self.endings, *self.also)
        return next((each for each in endings if path.name.lower().endswith(each)), None)


def _read_dotprompt(source: ImportSource) -> Iterable[Found]:
    from scenebook.formats.dotprompt.reader import read  # it needs an extra

    return read(source)


FORMATS = {
    "python": Format(python.read, (".py",)),
    "format": Format(tables.read_format, (), tables.ENDINGS),
    "jinja": Format(tables.read_jinja, tables.JINJA_ENDINGS, tables.ENDINGS),
    "scene": Format(markdown.read_scene, tables.TEXT_ENDINGS),
    "dollar": Format(markdown.read_dollar, tables.TEXT_ENDINGS),
    "braces": Format(markdown.read_braces, tables.TEXT_ENDINGS),
    "gemini": Format(gemini.read, (".toml", ".md")),
    "claude": Format(claude.read, (".md",)),
    "fabric": Format(fabric.read, (".md",)),
    "prompty": Format(prompty.read, (".prompty",)),
    "dotprompt": Format(_read_dotprompt, (".prompt",)),
    "github": Format(github.read, (".prompt.yml", ".prompt.yaml", ".yml", ".yaml")),
    "langfuse": Format(langfuse.read, (".prompt.json", ".json", ".jsonl", ".json.gz")),
    "mlflow": Format(mlflow.read, ()),
    "csv": Format(csv.read, (".csv", ".tsv")),
}
_URI = re.compile(r"[A-Za-z][\w+.-]+://|databricks(?:-uc)?$")
# Files of these formats often have samples, schemas or notes beside them.
_WITH_COMPANIONS = (".prompty", ".prompt", ".prompt.yml", ".prompt.yaml")
_AGENTS_FOLDERS = {".claude": "claude", ".gemini": "gemini", ".qwen": "gemini"}
_NOT_OWN = {"__pycache__", "site-packages", "node_modules"}
_COMMAND_FOLDERS = ("commands", "skills")


def discover(
    location: str, chosen: str | None, options: Options, notes: list[str]
) -> Iterator[tuple[Format, ImportSource]]:
    """Yield each source at a path or URI, with its format.

    Raises ScenebookError if the path is missing or holds no prompts, or its format is not clear.
    """
    if chosen is not None and chosen not in FORMATS:
        raise ScenebookError(
            f"There is no format {chosen!r}.{did_you_mean(chosen, FORMATS)} "
            f"The formats are {', '.join(FORMATS)}."
        )
    if chosen == "mlflow" or _URI.match(location):
        if chosen != "mlflow":
            raise ScenebookError(
                "To read an MLflow registry at a URI, add --from mlflow. Other formats are read "
                "from files, so download them first."
            )
        yield FORMATS[chosen], ImportSource(location, Path(), "", options, notes)
        return
    path = Path(location)
    if not path.exists():
        raise ScenebookError(f"{location!r} does not exist. Give a file or a folder of prompts.")
    chosen = chosen or _format_of_place(path)
    folder = path.is_dir()
    root = path if folder else path.parent
    if folder:
        files = _in_folder(path, chosen, options, notes)
    elif chosen == "fabric" and path.name.lower() != "system.md":
        raise ScenebookError(f"{location!r} is not a pattern. Give the folder of its system.md.")
    else:
        files = [(chosen or _format_of(path), path)]
    for name, file in files:
        relative = file.relative_to(root).as_posix()
        ending = FORMATS[name].ending(file) or file.suffix
        stem = relative[: len(relative) - len(ending)]
        if _is_agents_folder(root, chosen):
            stem = stem.partition("/")[2] or stem
        group = _group_of(name, root if folder else file, is_folder=folder)
        kind = FORMATS[name]
        if name in ("format", "jinja") and file.suffix.lower() == ".py":
            kind = kind._replace(read=partial(python.read, language=name))
        yield (
            kind,
            ImportSource(str(file), root, stem, options, notes, group=group, in_folder=folder),
        )


def _group_of(format_name: str, path: Path, *, is_folder: bool) -> str:
    """Return the name under which the registry remembers where imported scenes came from.

    A folder of scene files has the name that seeding gives it. A lone file is named with its
    folder, as in `python:billing/prompts.py`, since other packages have a `prompts.py` too.
    """
    path = Path(os.path.abspath(path))  # noqa: PTH100  (resolving would follow links)
    if format_name == "scene":
        return path.name
    return f"{format_name}:{path.name if is_folder else f'{path.parent.name}/{path.name}'}"


def _format_of_place(path: Path) -> str | None:
    """Return `claude` or `gemini` for a path among that agent's commands, or else None."""
    path = path.absolute()
    if path.name.lower() == claude.SKILL_FILE or (path / "SKILL.md").is_file():
        return "claude"
    for folder, inner in pairwise([*path.parts, "commands"]):
        if folder in _AGENTS_FOLDERS and inner in _COMMAND_FOLDERS:
            return _AGENTS_FOLDERS[folder]
    return None


def _is_agents_folder(root: Path, chosen: str | None) -> bool:
    """Return whether `root` is the chosen agent's own folder, such as `.claude`."""
    return chosen is not None and _AGENTS_FOLDERS.get(root.absolute().name) == chosen


def _format_of(path: Path, advice: str = "") -> str:
    """Return the format that a file's name tells, or raise ScenebookError with `advice`."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise ScenebookError(f"{str(path)!r} is a workbook. Save its sheet as CSV, in UTF-8.")
    choices = [name for name, each in FORMATS.items() if path.name.lower().endswith(each.endings)]
    if len(choices) != 1:
        choices += [name for name, each in FORMATS.items() if path.suffix.lower() in each.also]
        raise ScenebookError(
            f"The name of {str(path)!r} does not tell its format. Add --from with one of "
            f"{', '.join(choices or FORMATS)}.{advice}"
        )
    return choices[0]


def _in_folder(
    root: Path, chosen: str | None, options: Options, notes: list[str]
) -> list[tuple[str, Path]]:
    """Return the format and path of each file to read in a folder, and note the other files."""
    paths = [
        path for path in visible_files(root) if _NOT_OWN.isdisjoint(path.parts[len(root.parts) :])
    ]
    if chosen == "fabric":
        wanted = [path for path in paths if path.name.lower() == "system.md"]
        patterns = {path.parent for path in wanted}
        parts = ("user.md", "readme.md")
        paths = [
            each for each in paths if each.parent not in patterns or each.name.lower() not in parts
        ]
    else:
        endings = (*FORMATS[chosen].endings, *FORMATS[chosen].also) if chosen else None
        endings = endings or _endings_to_read(paths)
        wanted = [path for path in paths if path.name.lower().endswith(endings)]
        if chosen in (None, "github"):
            wanted = [path for path in wanted if not _is_other_yaml(path, options)]
        if chosen != "scene":
            wanted = [path for path in wanted if path.name.lower() != "readme.md"]
        if chosen is None:
            wanted = _code_or_prompt_files(wanted)
    if _is_agents_folder(root, chosen):
        wanted = [path for path in wanted if path.relative_to(root).parts[0] in _COMMAND_FOLDERS]
    if chosen in ("claude", "gemini"):
        wanted = _without_skills_companions(wanted)
    if not wanted:
        kind = "system.md" if chosen == "fabric" else chosen or "prompt"
        raise ScenebookError(f"{str(root)!r} holds no {kind} files. Check the folder and --from.")
    if others := [str(path.relative_to(root)) for path in sorted({*paths} - {*wanted})]:
        more = f" and {len(others) - 5} more" if len(others) > 5 else ""
        notes.append(f"{root}: Not read as prompts: {', '.join(others[:5])}{more}.")
    has_code = any(path.suffix.lower() == ".py" for path in paths)
    advice = " For the prompts in the folder's code, add --from python." if has_code else ""
    return [(chosen or _format_of(path, advice), path) for path in wanted]


def _code_or_prompt_files(paths: list[Path]) -> list[Path]:
    """Return the Python files if the folder is an application, and otherwise the other files.

    Beside files of prompts, Python is the code that reads them. A file such as AGENTS.md or
    CHANGELOG.md is about that code.
    """
    code = [path for path in paths if path.suffix.lower() == ".py"]
    others = [path for path in paths if path.suffix.lower() != ".py"]
    prompts = [
        path for path in others if not (path.stem.isupper() and path.suffix in tables.TEXT_ENDINGS)
    ]
    is_package = any(path.name == "__init__.py" for path in code)
    is_application = not prompts or (is_package and len(code) - 1 > len(prompts))
    return code if code and is_application else others


def _without_skills_companions(paths: list[Path]) -> list[Path]:
    """Return the paths without the files beside a SKILL.md, which are not prompts."""
    skills = {path for path in paths if path.name.lower() == claude.SKILL_FILE}
    folders = {path.parent for path in skills}
    return [path for path in paths if path in skills or folders.isdisjoint(path.parents)]


def _endings_to_read(paths: list[Path]) -> tuple[str, ...]:
    """Return the file endings that count as prompts in a folder with these files."""
    if any(path.name.lower().endswith(_WITH_COMPANIONS) for path in paths):
        return (*_WITH_COMPANIONS, *FORMATS["github"].endings)
    return tuple(ending for each in FORMATS.values() for ending in each.endings)


def _is_other_yaml(path: Path, options: Options) -> bool:
    """Return whether a .yml file has no `messages`, as a workflow or a configuration has not."""
    if FORMATS["github"].ending(path) not in (".yml", ".yaml"):
        return False
    try:
        text = read_text(path, encoding=options.encoding)
    except TemplateError:
        return False  # importing it will report the cause
    return not re.search(r"(?im)^\W{0,4}messages\W?:", text)
