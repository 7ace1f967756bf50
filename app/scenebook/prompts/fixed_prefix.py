"""Measures the fixed prefix, which providers can cache: the text before any value or test."""

from collections.abc import Sequence
from typing import NamedTuple

from scenebook.errors import TemplateError
from scenebook.template.nodes import Cache, EndOfLines, If, Include, Node, Role, Tag, Text
from scenebook.template.tokens import estimate_text
from scenebook.template.tree import Template

LEAST_CACHED_TOKENS = 1024  # most providers cache no shorter prefix
_LEAST_CUT_TOKENS = 100


class _FixedTokens(NamedTuple):
    """The tokens of fixed text before and after the first tag that depends on the values."""

    before: int
    first_varying: Tag | None
    after: int


def has_late_text(template: Template) -> bool:
    """Return whether enough fixed text follows a value for `prefix_cut` to have anything to say."""
    return _split(template, {}).after >= _LEAST_CUT_TOKENS


def has_cacheable_prefix(template: Template) -> bool:
    """Return whether a template's fixed prefix is long enough for providers to cache."""
    return template.size >= LEAST_CACHED_TOKENS and (
        _split(template, {}).before >= LEAST_CACHED_TOKENS
    )


def prefix_cut(old: Template, new: Template) -> str | None:
    """Return a warning if a change moves part of a cacheable prefix behind a value."""
    if not has_cacheable_prefix(old):
        return None
    was, now = _split(old, {}), _split(new, {})
    moved = min(was.before - now.before, now.after - was.after)  # deleted text is no loss
    if now.first_varying is None or moved < _LEAST_CUT_TOKENS:
        return None
    return (
        f"{now.first_varying.written[:60]} cuts the fixed prefix, which providers can cache, from "
        f"about {was.before:,} tokens to {now.before:,}. Move it below the fixed text."
    )


def early_variable(template: Template) -> TemplateError | None:
    """Return advice, with its place, if a value stands before a fixed text long enough to cache."""
    _, tag, after = _split(template, {})
    if tag is None or after < LEAST_CACHED_TOKENS:
        return None
    return tag.error(
        f"{tag.written[:60]} stands before about {after:,} tokens of fixed text. Move it below "
        "them, so that providers can cache them."
    )


def _split(template: Template, known: dict[Template, _FixedTokens]) -> _FixedTokens:
    """Count the fixed tokens before and after the first varying tag. `known` is a cache."""
    if template not in known:  # includes may double at every level
        known[template] = _split_nodes([*template.system, *template.user], template, known)
    return known[template]


def _split_nodes(
    nodes: Sequence[Node], template: Template, known: dict[Template, _FixedTokens]
) -> _FixedTokens:
    before, first, after = 0, None, 0
    for node in nodes:
        match node:
            case Role() | Cache() | EndOfLines():
                continue
            case Text():
                part = _FixedTokens(estimate_text(node.text), None, 0)
            case Include():
                part = _split(template.includes[node.ref], known)
            case _:
                part = _FixedTokens(0, node.branches[0] if isinstance(node, If) else node, 0)
        if first is None:
            before, first, after = before + part.before, part.first_varying, part.after
        else:
            after += part.before + part.after
    return _FixedTokens(before, first, after)
