"""Scenes for tests that need no database."""

from scenebook.files.folders import entries_of
from scenebook.files.scene_file import parse_scene_file
from scenebook.prompts.linker import Linker
from scenebook.prompts.source import Entries

VERDICT = """---
output_schema: {type: object, properties: {ok: {type: boolean}}, required: [ok]}
---
Answer in JSON.
"""


def prompt(text="Hello", scene="greet"):
    files = [parse_scene_file(scene, text, f"{scene}.md")]
    return Linker(Entries(entries_of(files))).get(scene)


def rendered(text="Hello", **variables):
    return prompt(text).render(**variables)
