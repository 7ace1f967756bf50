"""Rewrites a scene file to hold other content, changing as few lines as possible."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from scenebook.errors import TemplateError
from scenebook.files.scene_file import (
    EDGES,
    KEYS,
    SceneFile,
    find_sections,
    format_body,
    front_matter_span,
    parse_scene_file,
    split_edges,
)
from scenebook.files.yaml_patch import patch_yaml
from scenebook.prompts.content import TEXT_FIELDS, Content
from scenebook.template.nodes import Site

NO_FILE_HOLDS_IT = "No scene file would read back to its content. Use `scenebook dump`."


def rewrite_scene_file(text: str, wanted: SceneFile, syntax: str | None = None) -> str:
    """Return a file's text changed to say what `wanted` does, keeping comments and layout.

    `text` has LF line ends, and `syntax` applies if it names none. Raises TemplateError if no scene
    file can hold the content.
    """
    present = parse_scene_file(wanted.scene, text, "", syntax)
    for candidate in _candidates(Site(text), present, wanted):
        with suppress(TemplateError):
            read = parse_scene_file(wanted.scene, candidate, "", syntax)
            if candidate.strip() and says_the_same(read, wanted):
                return candidate
    raise TemplateError(NO_FILE_HOLDS_IT)


def says_the_same(one: SceneFile, other: SceneFile) -> bool:
    """Return whether two scene files have the same content and the same aliases."""
    return one.content.same_as(other.content) and set(one.aliases) == set(other.aliases)


def _candidates(site: Site, present: SceneFile, wanted: SceneFile) -> Iterator[str]:
    """Yield texts that may read back as `wanted`, from the smallest change to the largest."""
    text, span = site.text, front_matter_span(site)
    start, end, body_start = span or (0, 0, 0)
    old = dict(present.front_matter)
    header = _with_settings(old, present, wanted)
    for new, body in _texts(site, body_start, header, present.content, wanted.content):
        if not (span or new):
            yield body
        for front_matter in patch_yaml(text[start:end], old, new):
            opening, closing = (text[:start], text[end:body_start]) if span else ("---\n", "---\n")
            yield opening + front_matter + closing.removesuffix("\n") + "\n" + body


def _texts(
    site: Site, body_start: int, header: dict[str, Any], old: Content, new: Content
) -> Iterator[tuple[dict[str, Any], str]]:
    """Yield (front matter, body) for each way to hold the new texts, the smallest change first.

    The ways are: unchanged, edited in place, in a new body, and in the front matter.
    """
    text = site.text
    if old.texts == new.texts:
        yield header, text[body_start:]
    bodies, edges = split_edges(new)
    spans = find_sections(site, body_start, old.syntax)
    in_place, body = header, text[body_start:]
    for name, (start, end), written in reversed([*zip(TEXT_FIELDS, spans, bodies, strict=True)]):
        if _spelling(header, name) in header:
            in_place = _with(in_place, name, getattr(new, name))
            continue
        if start == end and written:  # the file had no such text, so a role tag may be needed
            is_system = name == TEXT_FIELDS[0]
            has_user = "<<#user>>" in body.lower()
            start = end = body_start + (0 if is_system else len(body))
            if is_system:
                user_tag = "" if has_user else "<<#user>>\n"
                written = f"<<#system>>\n{written}\n{user_tag}"
            else:
                user_tag = "<<#user>>\n" if old.system_prompt and not has_user else ""
                line_break = "\n" if body and not body.endswith("\n") else ""
                written = f"{line_break}{user_tag}{written}\n"
        elif start < end and not written and text.startswith("\n", end):
            end += 1  # a removed text takes its line break with it
        body = body[: start - body_start] + written + body[end - body_start :]
    yield _with_edges(in_place, old, edges), body
    outside = {key: value for key, value in header.items() if key.lower() not in TEXT_FIELDS}
    yield _with_edges(outside, old, edges), f"{format_body(*bodies)}\n"
    yield _with_edges(outside, old, {}) | dict(zip(TEXT_FIELDS, new.texts, strict=True)), ""


def _with_edges(header: dict[str, Any], old: Content, edges: dict[str, str]) -> dict[str, Any]:
    """Return the front matter with `edges` set or removed, if the old or new texts need it."""
    return _with(header, EDGES, edges or None) if edges or split_edges(old)[1] else header


def _with_settings(header: dict[str, Any], present: SceneFile, wanted: SceneFile) -> dict[str, Any]:
    """Return the front matter with every changed field but the two texts updated."""
    old, new = present.content, wanted.content
    for name in Content._fields:
        value = new.value(name)
        if name in TEXT_FIELDS or old.same_as(old.replacing(**{name: value})):
            continue
        if name == "meta":
            header = _with_meta(header, old.value(name) or {}, value or {})
        else:
            header = _with(header, name, _as_short_as(header.get(_spelling(header, name)), value))
    if set(present.aliases) != set(wanted.aliases):
        both = dict.fromkeys((*present.aliases, *wanted.aliases))
        header = _with(header, "aliases", [each for each in both if each in wanted.aliases] or None)
    return header


def _as_short_as(written: Any, value: Any) -> Any:
    """Return a value in the short form that the file used for it, if that still fits.

    For example, `model: gpt-5` for `{name: gpt-5}`, and a list for variables with no details.
    """
    if isinstance(value, dict) and value:
        if isinstance(written, str) and [*value] == ["name"] and isinstance(value["name"], str):
            return value["name"]
        if isinstance(written, list) and all(each == {} for each in value.values()):
            return [*value]
    return value


def _with_meta(
    header: dict[str, Any], old: Mapping[str, Any], new: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the front matter with its metadata changed from `old` to `new`.

    Metadata is read from under `meta`, and then from unknown top-level keys. Each key stays where
    it was written, as far as the new order allows.
    """
    loose = {key for key in old if key in header and key.lower() not in KEYS}
    # Keys under `meta` are read first, so every key up to the last that must go there joins them.
    nested = [
        number
        for number, key in enumerate(new, 1)
        if key not in loose and (key in old or key.lower() in (*KEYS, EDGES))
    ]
    keys, count = [*new], max(nested, default=0)
    waiting = {key: new[key] for key in keys[count:]}
    result: dict[str, Any] = {}
    for key, value in header.items():
        if key not in loose:
            result[key] = value
        while key in loose and key in waiting:
            first = next(iter(waiting))
            result[first] = waiting.pop(first)
    return _with(result | waiting, "meta", {key: new[key] for key in keys[:count]} or None)


def _with(header: dict[str, Any], name: str, value: Any) -> dict[str, Any]:
    """Return the front matter with one key set, or removed if the value is None."""
    key = _spelling(header, name)
    changed = header | {key: value}
    return {each: changed[each] for each in changed if each != key or value is not None}


def _spelling(header: Mapping[str, Any], name: str) -> str:
    """Return a key in the letter case that the front matter uses for it."""
    return next((key for key in header if key.lower() == name), name)
