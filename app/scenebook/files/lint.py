"""Finds what is wrong, or probably not meant, in scenes."""

import re
from collections.abc import Iterator

from scenebook.errors import TemplateError
from scenebook.prompts.definition import TEXT_FIELDS, Definition
from scenebook.template.tags import read_path

# The front matter key that lists the rules to pass over in one scene.
IGNORE_KEY = "check_ignore"

_MOST_OF_A_KIND = 20
_SPELLINGS = {"angle": "<<{}>>", "braces": "{{{{{}}}}}", "dollar": "${{{}}}"}
_PLACEHOLDERS = {
    "angle": re.compile(r"(?<![<\\])<<([\w.]++)>>"),
    "braces": re.compile(r"(?<!\$)\{\{[ \t]*+([\w.]++)[ \t]*+\}\}"),
    "dollar": re.compile(r"(?<!\$)\$\{(\w++)\}"),
}
_BARE = re.compile(r"(?<![{$@!\\/\w])\{(\w++)\}(?!\})|(?<![$\w])\$(\w++)")


def foreign_placeholders(definition: Definition) -> list[TemplateError]:
    """Placeholders in another syntax's spelling, which would reach the model unfilled."""
    syntax = definition.content.syntax
    if syntax == "literal" or "foreign-placeholder" in _ignored(definition):
        return []
    warnings = []
    for site in map(definition.site, TEXT_FIELDS):
        first: dict[str, tuple[int, str, str | None]] = {}
        for found, other in _foreign(definition, site.text):
            first.setdefault(found[0], (found.start(), found[found.lastindex or 0], other))
        for written, (offset, name, other) in sorted(first.items(), key=lambda item: item[1][0])[
            :_MOST_OF_A_KIND
        ]:
            ways = [f"write {_SPELLINGS[syntax].format(name)}"] if syntax in _SPELLINGS else []
            ways += [f"set `syntax: {other}`"] if other else []
            reason = (
                f"{written} is plain text in the {syntax} syntax. To fill it, {' or '.join(ways)}."
            )
            warnings.append(site.error(offset, reason))
    return warnings


def _foreign(definition: Definition, text: str) -> Iterator[tuple[re.Match[str], str | None]]:
    syntax = definition.content.syntax
    for other, pattern in _PLACEHOLDERS.items():
        for found in pattern.finditer(text) if other != syntax else ():
            name = found[1]
            # ${HOME} belongs to a shell, and <<SYS>> to a chat format.
            shouted = other != "braces" and name.isupper()
            own = syntax == "command" and (other == "dollar" or found[0] == "{{args}}")
            if read_path(name) and not shouted and not own:
                yield found, other
    # {name} and $name are common in prose and code, so they count only for a declared variable.
    if syntax != "command" and (declared := _field(definition, "variables")):
        for found in _BARE.finditer(text):
            if found[1] in declared or (found[2] in declared and syntax != "dollar"):
                yield found, "dollar" if found[2] else None


def _field(definition: Definition, name: str) -> dict[str, object]:
    try:
        return definition.content.value(name) or {}
    except TemplateError:
        return {}


def _ignored(definition: Definition) -> list[object]:
    rules = _field(definition, "meta").get(IGNORE_KEY, [])
    return rules if isinstance(rules, list) else [rules]
