"""The checks that a new variant must pass, so that it drops no part of its base by accident."""

from scenebook.errors import TemplateError, quoted
from scenebook.prompts.content import EXTENDS
from scenebook.prompts.definition import Definition
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.linker import Linker
from scenebook.prompts.setting_names import laid_over
from scenebook.prompts.source import base_of
from scenebook.template.nodes import Include
from scenebook.template.tree import walk


def linked_base(linker: Linker, variant: Definition) -> LinkedVersion | None:
    """Return the active version of a variant's base, or None if it has none that compiles."""
    base = base_of(linker.source, variant.scene)
    try:
        return linker.link(base.active) if base and base.active else None
    except TemplateError:
        return None


def check_new_variant(linker: Linker, definition: Definition) -> None:
    """Raise TemplateError for a variant that may not be stored. Any other scene passes."""
    if definition.extends:
        _check_declarations_are_used(linker.link(definition))
    else:
        check_extends_is_stated(linker, definition)


def _check_declarations_are_used(variant: LinkedVersion) -> None:
    """Raise TemplateError if a variant that extends constrains a variable that it never uses.

    The guard cannot judge such a declaration, yet it would apply to another parent's text.
    """
    for name, declared in variant.own.parsed().declarations.items():
        is_lenient = name in variant.template.defaults and not declared.keys() & {"type", "enum"}
        if name not in variant.variables and not is_lenient:
            reason = f"The variant declares {name!r} and never uses it. Declare it in the base."
            raise variant.own.locate(TemplateError(reason, field="variables"))


def check_extends_is_stated(linker: Linker, variant: Definition) -> None:
    """Raise TemplateError if a variant loses part of its base, and has no `extends` to say why."""
    stated = variant.content.meta_value(EXTENDS)
    if isinstance(stated, bool) or (base := linked_base(linker, variant)) is None:
        return
    if stated is not None:
        reason = f"`{EXTENDS}` takes true or false, not {str(stated)[:50]!r}."
    elif losses := _losses(linker.link(variant), base):
        reason = (
            f"The variant {' and '.join(losses)}. Add `{EXTENDS}: true` to its front matter or "
            f"metadata to build on the base, or `{EXTENDS}: false` to keep it as it is."
        )
    else:
        return
    raise variant.locate(TemplateError(reason))


def _losses(variant: LinkedVersion, base: LinkedVersion) -> list[str]:
    """Return a phrase for each part of its base that a variant which does not extend would lose."""
    own, theirs = variant.definition.content, base.definition.content
    losses = []
    if theirs.system_prompt and _includes_in_user_text(variant, base.definition.scene):
        losses.append("moves its base's system text into the user's message")
    elif theirs.system_prompt and not own.system_prompt:
        losses.append("is sent without its base's system text")
    elif theirs.user_prompt_template and not any(own.texts):
        losses.append("is sent without its base's text")
    given = (own.value("model") or {}) | (variant.own.content.value("model") or {})
    if lost := [key for key in laid_over(theirs.value("model") or {}, given) if key not in given]:
        losses.append(f"lacks its base's model settings {quoted(lost)}")
    return losses


def _includes_in_user_text(variant: LinkedVersion, scene: str) -> bool:
    """Return whether a variant's user template includes the scene directly."""
    nodes = (node for node in walk(variant.template.user) if isinstance(node, Include))
    return any(variant.inlined[node.ref].definition.scene == scene for node in nodes)
