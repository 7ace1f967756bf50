"""Shows how two contents differ, as a diff of their scene files."""

from difflib import unified_diff

from scenebook.errors import TemplateError
from scenebook.files.scene_file import format_scene_file
from scenebook.prompts.content import Content


def as_text(content: Content) -> str:
    """The scene file, or plain columns for a row whose JSON was written by hand and is broken."""
    try:
        return format_scene_file(content)
    except TemplateError:
        return "".join(f"{name}: {text}\n" for name, text in content._asdict().items() if text)


def diff_contents(before_name: str, before: Content | None, after_name: str, after: Content) -> str:
    old, new = (as_text(each).split("\n")[:-1] if each else [] for each in (before, after))
    return "".join(
        f"{line}\n" for line in unified_diff(old, new, before_name, after_name, lineterm="")
    )
