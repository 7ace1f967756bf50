"""Says which version each part of a prompt resolved to, and why."""

from collections.abc import Iterator
from dataclasses import dataclass

from scenebook.prompts.definition import Definition
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.linker import is_chosen
from scenebook.prompts.references import parse_reference, split_variant
from scenebook.prompts.source import Entry, Source, follow_aliases
from scenebook.prompts.variants import Variants


@dataclass(frozen=True, slots=True)
class Part:
    """One version that a prompt uses, and why it was chosen.

    Attributes:
        depth: The number of includes between it and the prompt, which itself has 0.
        asked: The reference as it was written.
        ref: The version that the reference resolved to.
        why: The reasons, in words.
    """

    depth: int
    asked: str
    ref: str
    why: str


def explain(ref: str, linked: LinkedVersion, source: Source, variants: Variants) -> list[Part]:
    """Return the prompt that `ref` resolved to and then each of its includes, with reasons."""
    seen = set()

    def visit(asked: str, part: LinkedVersion, includers: tuple[Definition, ...]) -> Iterator[Part]:
        why = _why(asked, part.definition, includers[-1] if includers else None, source, variants)
        yield Part(len(includers), asked, part.ref, why)
        if part not in seen:
            seen.add(part)
            for written, included in part.includes.items():
                yield from visit(written, included, (*includers, part.own))

    return list(visit(ref, linked, ()))


def _why(
    asked: str, chosen: Definition, includer: Definition | None, source: Source, variants: Variants
) -> str:
    """Return the reasons why a reference led to a version, such as "no variant fits"."""
    reference = parse_reference(asked)
    scene, _ = follow_aliases(source, reference.scene)
    reasons = [f"an alias of {scene}"] if (source.entry(reference.scene) or Entry()).target else []
    parsed = includer.parsed() if includer else None
    if parsed and asked == parsed.settings:
        reasons.append("shared model settings")
    if parsed and scene == parsed.base and reference.selector is None:
        reasons.append("the parent that it extends")
    elif chosen.scene != scene:
        reasons.append("the variant that fits best")
    elif reference.selector is not None or split_variant(scene)[1]:
        reasons.append("named exactly")
    elif not is_chosen(reference, scene, includer):
        reasons.append("a variant's own base")
    else:
        reasons.append("no variant fits" if variants.of(scene) else "the active version")
    rollout = (source.entry(chosen.scene) or Entry()).rollout
    if rollout and reference.selector is None:
        side = "inside" if rollout.candidate.version == chosen.version else "outside"
        reasons.append(f"{side} its rollout to {rollout.percent:g}%")
    return "; ".join(reasons)
