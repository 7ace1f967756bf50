"""Parses and writes a scene file: optional YAML front matter, then the system and user texts."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from scenebook.errors import ScenebookError, TemplateError
from scenebook.files.merge import refuse_conflicts
from scenebook.files.text import unify_line_ends
from scenebook.files.yaml_data import Document, dump_yaml, load_yaml
from scenebook.prompts.content import TEXT_FIELDS, Content
from scenebook.prompts.definition import Definition, Origin, locate
from scenebook.prompts.references import checked_name
from scenebook.template.nodes import Branch, For, Messages, Role, Site
from scenebook.template.tags import End, scan

KEYS = (*Content._fields, "aliases")
_TEXT_KEYS = ("description", *TEXT_FIELDS)

EDGES = "edges"
_EDGE_NAMES = (("system_start", "system_end"), ("user_start", "user_end"))

_PREAMBLE = re.compile(r"(?:\s++|<!--.*?-->)*+", re.DOTALL)
_FENCE = re.compile(r"^---[ \t]*+(?:\n|\Z)", re.MULTILINE)
_TITLED_FRONT_MATTER = re.compile(
    rf"(?:.*\n){{1,5}}?(---[ \t]*\n)(?:\n|\w+:.*\n){{0,5}}?(?:{'|'.join(KEYS)}):", re.IGNORECASE
)
_INDENTED_FRONT_MATTER = re.compile(r"\s++(---)[ \t]*+\n\s*+\w++:")
_TOML_FRONT_MATTER = re.compile(r"\s*+\+\+\+[ \t]*+\n\s*+\w++ *+=")
_SYSTEM = re.compile(r"\s*+<<#system>>[ \t]*+", re.IGNORECASE)
_OPENING_USER = re.compile(r"\s*+<<#user>>[ \t]*+", re.IGNORECASE)
_USER = re.compile(r"<<#user>>", re.IGNORECASE)


class OtherVersion(NamedTuple):
    """One version in an imported history, with its labels."""

    content: Content
    labels: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class SceneFile:
    """The content and aliases that a seed wants one scene to have.

    Attributes:
        origin: The file and the position of each field in it, for errors.
        front_matter: The front matter as it was written.
        group: The folder, pack or import that it belongs to, so that a later seed of the same group
            can tell that a file is gone.
        versions: An imported history, stored oldest first. `content` is the one to make active.
        lone_path: The file's path if it was named without its folder, in which case `scene` is only
            the last part of the name.
    """

    scene: str
    content: Content
    aliases: tuple[str, ...] = ()
    origin: Origin | None = None
    front_matter: Mapping[str, Any] = field(default_factory=dict)
    group: str | None = None
    versions: tuple[OtherVersion, ...] = ()
    lone_path: Path | None = None

    def definition(self, source: str = "files") -> Definition:
        """Return the content as a Definition that has no version number."""
        return Definition(self.scene, None, self.content, source, self.origin)

    def error(self, reason: str, field: str | None = None) -> TemplateError:
        """Return a TemplateError placed in this file, at `field` if one is given."""
        return locate(TemplateError(reason, field=field), self.scene, self.origin)


def parse_scene_file(
    scene: str, text: str, file: str, syntax: str | None = None, group: str | None = None
) -> SceneFile:
    """Parse a scene file's text, or raise TemplateError. Its templates are not parsed here.

    `syntax` applies if the front matter names none.
    """
    site = Site(unify_line_ends(text.removeprefix("\ufeff")), scene, file=file)
    refuse_conflicts(site)
    (front_matter, key_positions), body_start = _parse_front_matter(site)
    positions = {key.lower(): position for key, position in key_positions.items()}
    origin = Origin(file, positions)
    try:
        edges = _edges(front_matter)
        fields = _fields({key: value for key, value in front_matter.items() if value is not edges})
        aliases = _aliases(fields.pop("aliases", None))
        fields["syntax"] = str(fields.get("syntax") or syntax or "angle").lower()
        sections = find_sections(site, body_start, fields["syntax"])
        for name, (start, end), sides in zip(TEXT_FIELDS, sections, _EDGE_NAMES, strict=True):
            if start < end:
                if name in fields:
                    raise TemplateError("This is given in the body too. Keep one.", field=name)
                before, after = (edges.get(side, "") for side in sides)
                line, column = site.position(start)
                fields[name] = before + site.text[start:end] + after
                positions[name] = (line - before.count("\n"), column)
        content = Content().replacing(**fields)
        return SceneFile(checked_name(scene), content, aliases, origin, front_matter, group)
    except TemplateError as error:
        raise locate(error, scene, origin) from None
    except ScenebookError as error:
        raise locate(TemplateError(str(error)), scene, origin) from None


def format_scene_file(content: Content, aliases: tuple[str, ...] = ()) -> str:
    """Return the text of a scene file that reads back to exactly this content.

    Blank lines around a text are recorded under `edges`. A text that the body still cannot hold,
    such as one with a carriage return, goes in the front matter instead.
    """
    values = content.values()
    system, user = (values.pop(name) for name in TEXT_FIELDS)
    meta = values.pop("meta") or {}
    if content.syntax == "angle":
        del values["syntax"]
    header = {name: value for name, value in values.items() if value is not None}
    if aliases:
        header["aliases"] = list(aliases)
    reserved = any(key.lower() in (*KEYS, EDGES) for key in meta)
    header |= {"meta": meta} if reserved else meta
    bodies, edges = split_edges(content)
    front_matter = dump_yaml(header) if header else ""
    if edges:
        front_matter += f"{EDGES}: {_one_line(edges)}\n"
    body = format_body(*bodies)
    bare = [] if front_matter else [f"{body}\n"]
    for text in (*bare, f"---\n{front_matter}---\n{body}\n"):
        with suppress(TemplateError):
            if text.strip() and parse_scene_file("scene", text, "s.md").content.same_as(content):
                return text
    header |= {"system_prompt": system, "user_prompt_template": user}
    return f"---\n{dump_yaml(header)}---\n"


def split_edges(content: Content) -> tuple[list[str], dict[str, str]]:
    """Return the two texts without the blank lines around them, and those lines as `edges`."""
    edges: dict[str, str] = {}
    bodies = []
    for text, sides in zip(content.texts, _EDGE_NAMES, strict=True):
        start, end = _without_blank_lines(text, 0, len(text))
        bodies.append(text[start:end])
        edges |= dict(zip(sides, (text[:start], text[end:]), strict=True))
    return bodies, {side: blanks for side, blanks in edges.items() if blanks}


def format_body(system: str, user: str) -> str:
    """Return the part of a scene file below the front matter, with role tags if it needs them."""
    body = f"<<#system>>\n{system}\n<<#user>>\n{user}" if system else user
    return body.removesuffix("\n<<#user>>\n")


def _one_line(edges: Mapping[str, str]) -> str:
    """Return `edges` as a YAML mapping on one line."""
    return f"{{{', '.join(f'{side}: {json.dumps(text)}' for side, text in edges.items())}}}"


def _edges(front_matter: Mapping[str, Any]) -> dict[str, str]:
    """Return the front matter's `edges`: the white space to put around each text.

    An `edges` that has none of the known keys is ordinary metadata, and gives {}.
    """
    written = next((value for key, value in front_matter.items() if key.lower() == EDGES), None)
    if not isinstance(written, dict) or written.keys().isdisjoint(chain(*_EDGE_NAMES)):
        return {}
    for side, text in written.items():
        if side not in chain(*_EDGE_NAMES) or not isinstance(text, str) or text.strip():
            raise TemplateError(
                f"{EDGES} takes {', '.join(chain(*_EDGE_NAMES))}, each with white space in "
                f'double quotes, such as "\\n". Correct {side!r}.',
                field=EDGES,
            )
    return written


def front_matter_span(
    site: Site, start: int = 0, misplaced: re.Pattern[str] = _TITLED_FRONT_MATTER
) -> tuple[int, int, int] | None:
    """Return where the front matter's YAML starts and ends, and where the body starts.

    Comments may stand above it, as may the text before `start`. `misplaced` finds front matter
    under any other text, which is an error.
    """
    text = site.text
    preamble = _PREAMBLE.match(text, start)
    opening = _FENCE.match(text, preamble.end() if preamble else 0)
    if opening is None:
        if _TOML_FRONT_MATTER.match(text):
            raise site.error(0, "Front matter must be YAML, between two lines of ---. Rewrite it.")
        if indented := _INDENTED_FRONT_MATTER.match(text):
            raise site.error(
                indented.start(1), "The --- of the front matter is indented. Move it left."
            )
        titled = misplaced.match(text)
        if titled and _FENCE.search(text, titled.end()) and not _OPENING_USER.match(text):
            raise site.error(
                titled.start(1),
                "This looks like front matter, but text stands above it. Move it to the top; "
                "or, if it is part of the prompt, start the file with two lines of ---.",
            )
        return None
    closing = _FENCE.search(text, opening.end())
    if closing is None:
        raise site.error(opening.start(), "The front matter is never closed. End it with ---.")
    return opening.end(), closing.start(), closing.end()


def _parse_front_matter(site: Site) -> tuple[Document, int]:
    """Parse the front matter, and return it with the offset at which the body starts."""
    if (span := front_matter_span(site)) is None:
        return Document({}, {}), 0
    start, end, body_start = span
    written, first_line = site.text[start:end], site.position(start)[0]
    value, positions = load_yaml(written, site.file or "", first_line, text_keys=_TEXT_KEYS)
    if not isinstance(value, dict | None):
        raise site.error(
            start,
            "The front matter must be `key: value` lines. If this is part of the prompt, "
            "start the file with two more lines of ---.",
        )
    return Document(value or {}, positions), body_start


def _fields(front_matter: Mapping[str, Any]) -> dict[str, Any]:
    """Return the front matter as content fields: short forms expanded, unknown keys in `meta`."""
    fields: dict[str, Any] = {}
    unknown = {}
    for key, value in front_matter.items():
        if key.lower() not in KEYS:
            unknown[key] = value
        elif key.lower() in fields:
            raise TemplateError(f"The key {key!r} is repeated. Keep one.", field=key.lower())
        else:
            fields[key.lower()] = value
    meta = fields.get("meta") or {}
    meta = meta if isinstance(meta, dict) else {"meta": meta}
    for key in unknown:
        if key in meta:
            raise TemplateError(f"{key!r} is given under meta too. Keep one.", field=key.lower())
    fields["meta"] = {**meta, **unknown}
    if isinstance(model := fields.get("model"), str):
        fields["model"] = {"name": model}
    names = fields.get("variables")
    if isinstance(names, list) and all(isinstance(name, str) for name in names):
        fields["variables"] = {name: {} for name in names}
    return fields


def _aliases(written: Any) -> tuple[str, ...]:
    """Return the checked names under `aliases`, which may be one name or a list."""
    if written is None:
        return ()
    names = written if isinstance(written, list) else [written]
    try:
        return tuple(dict.fromkeys(checked_name(name, "name for an alias") for name in names))
    except ScenebookError as error:
        raise TemplateError(str(error), field="aliases") from None


def find_sections(site: Site, start: int, syntax: str) -> list[tuple[int, int]]:
    """Return the (start, end) of the system text and of the user text, in a file's body."""
    text = site.text
    system = (start, start)
    if opening := _SYSTEM.match(text, start):
        start = _end_of_system(site, opening.end(), syntax)
        system = (opening.end(), start)
    if opening := _OPENING_USER.match(text, start):
        start = opening.end()
    return [_without_blank_lines(text, *span) for span in (system, (start, len(text)))]


def _end_of_system(site: Site, start: int, syntax: str) -> int:
    """Return the offset at which the system text ends.

    That is `<<#user>>` or, in the angle syntax, any role or `#messages` tag outside a block.
    """
    if syntax != "angle":
        found = _USER.search(site.text, start)
        return found.start() if found else len(site.text)
    line, column = site.position(start)
    depth = 0
    for tag in scan(site._replace(text=site.text[start:], line=line, column=column)):
        if isinstance(tag, Branch | For):
            depth += 1
        elif isinstance(tag, End):
            depth -= 1
        if depth <= 0 and isinstance(tag, Role | Messages):
            return start + tag.start
    return len(site.text)


def _without_blank_lines(text: str, start: int, end: int) -> tuple[int, int]:
    """Return a span narrowed to leave out the blank lines at its start and its end."""
    section = text[start:end]
    if not section.strip():
        return start, start
    first = section.rfind("\n", 0, len(section) - len(section.lstrip())) + 1
    last = section.find("\n", len(section.rstrip()))
    return start + first, end if last < 0 else start + last
