"""Fabric's patterns: a folder with `system.md`, and perhaps `user.md` and `README.md`."""

import re
from collections.abc import Iterator

from scenebook.formats.core.chat import read_prompt
from scenebook.formats.core.history import Found
from scenebook.formats.core.source import ImportSource

_PLUGIN = re.compile(r"\{\{(?:plugin|ext):[^\n]{0,80}?\}\}")
_INPUT = "{{input}}"


def read(source: ImportSource) -> Iterator[Found]:
    """Yield the scene of one pattern. If it has no `{{input}}`, the input is added at the end."""
    files = {path.name.lower(): path for path in source.path.parent.iterdir()}
    texts = {
        name: source.beside(files[name]).text() if name in files else ""
        for name in ("system.md", "user.md", "readme.md")
    }
    for name in ("system.md", "user.md"):
        if call := _PLUGIN.search(texts[name]):
            line = texts[name].count("\n", 0, call.start()) + 1
            advice = "Replace it with a {{variable}}, and pass its result."
            raise source.beside(files[name]).inexpressible(call[0], advice, line)
    system, user, readme = (text.strip() for text in texts.values())
    if _INPUT not in system and _INPUT not in user:
        user = f"{user}\n{_INPUT}".lstrip()
    messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
    yield source.scene(
        source.name.rpartition("/")[0] or source.path.absolute().parent.name,
        **read_prompt(source, messages),
        meta={"readme": readme} if readme else None,
    )
