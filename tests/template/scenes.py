"""Compiles scenes that are held in memory."""

from scenebook.prompts.content import Content
from scenebook.prompts.definition import Definition
from scenebook.prompts.linker import Linker
from scenebook.prompts.source import Entries, Entry


def compile_scene(user="", system="", scenes=None, aliases=None, **fields):
    """The Prompt `main@1`. `scenes` gives what it may include: a text, or a scene's fields."""
    main = {"system_prompt": system, "user_prompt_template": user, **fields}
    entries = {name: Entry(target=target) for name, target in (aliases or {}).items()}
    for name, scene in {**(scenes or {}), "main": main}.items():
        content = {"user_prompt_template": scene} if isinstance(scene, str) else scene
        entries[name] = Entry(Definition(name, 1, Content().replacing(**content)))
    return Linker(Entries(entries)).get("main")
