"""Custom commands of Gemini CLI and Qwen Code, in TOML or Markdown."""

from collections.abc import Iterator
from dataclasses import replace

from scenebook.formats.core.fields import SourceFields, load_leniently, read_front_matter, read_toml
from scenebook.formats.core.history import Found
from scenebook.formats.core.source import ImportSource
from scenebook.prompts.definition import Origin


def read(source: ImportSource) -> Iterator[Found]:
    """Yield the scene of one command."""
    if source.path.suffix.lower() == ".toml":
        fields, body, line = _read_toml(source)
    else:
        fields, body, line = read_front_matter(source, load_leniently).stripped()
    if "$ARGUMENTS" in body:
        source.note("$ARGUMENTS stays as text, since these tools fill only {{args}}.")
    file = source.scene(
        user_prompt_template=body,
        syntax="command",
        description=fields.take("description", str),
        meta=fields.rest,
    )
    yield replace(file, origin=Origin(source.place, {"user_prompt_template": (line, 1)}))


def _read_toml(source: ImportSource) -> tuple[SourceFields, str, int]:
    """Return a TOML command's other keys, its prompt, and the line where the prompt starts."""
    text = source.text()
    fields = SourceFields(source, read_toml(source, text))
    body = fields.take("prompt", str)
    if body is None:
        raise source.error("This is not a command: it has no 'prompt' above its first table.")
    start = text.find(body.partition("\n")[0].partition("\\")[0] or "prompt")
    return fields, body, text.count("\n", 0, max(start, 0)) + 1
