"""Tells a prompt from the other texts in a program, such as queries, messages and labels."""

import re
from enum import IntEnum

PROMPT_NAME = re.compile(
    r"prompt|instruction|backstory|(?<![a-z])(?:personas?(?![a-z])|(?:system|human)_(?:message|msg))"
    r"|^(?:system|user|human)$"
)
PROSE_WORDS = 8

_OTHER_NAME = re.compile(
    r"(?<![a-z])(?:err|errors?|exceptions?|warn|warnings?|fail|failure|help|usage|sql|cypher|regex"
    r"|pattern|log|url|path|html|css|js|licen[cs]e|copyright|repr|key|secret|password|user_agent"
    r"|delimiter|separator|labels?)(?![a-z])"
)
_QUERY_WORDS = (
    "SELECT|INSERT|UPDATE|DELETE|CREATE|ALTER|DROP|WITH|MATCH|MERGE|UNWIND|CALL|OPTIONAL|PREFIX"
)
_OTHER_TEXT = re.compile(
    rf"[\s(]*+(?:(?:{_QUERY_WORDS})\b.*\b(?:FROM|INTO|SET|TABLE|INDEX|RETURN|YIELD|WHERE|EXISTS)\b"
    r"|(?:MATCH|MERGE|CREATE) \(|(?:ORDER|GROUP) BY\b"
    r"|(?i:select\s+(?:\*|[\w.]+(?:,\s*[\w.]+)*)\s+from\s+\w+\s*(?:$|;|where\b|order by\b|limit\b)"
    r"|insert into \w+\s*(?:\(|values)|<!doctype|<html|<script|<div|<style)|\w+://\S+\s*$)",
    re.DOTALL,
)
# Wording that people address to a model, and seldom to another person.
_TO_A_MODEL = re.compile(
    r"(?:^|[.\n])[\s#*-]*+(?:You are (?:an?|the) |You're an? |Act as an? |Your (?:task|job|goal) is"
    r"|(?:Respond|Reply|Answer) (?:only |ONLY )?(?:with|in) |Given the following|你是一)"
    r"|(?i:\b(?:summari[sz]e|analy[sz]e|translate|classify|rewrite|answer) the following\b"
    r"|think step.by.step)"
)
_INSTRUCTION = re.compile(
    r"(?im)(?:^|\. )\W*+(?:you|write|summari[sz]e|analy[sz]e|answer|respond|reply|extract|explain"
    r"|generate|describe|translate|classify|identify|do not|never|always|given)\b"
)
_WORD = re.compile(r"[\u2e80-\u9fff]{1,2}|[^\W\d_]{2,}")
_FIELD = re.compile(r"\{\w*\}|<\|\w+\|>|</\w+>|<(\w+)>(?=\W*</\1>)")
_SAMPLE = 2000


class Likeness(IntEnum):
    """How likely a text is to be a prompt."""

    OTHER = 0  # a query, markup, an error's text, or too few words
    UNLIKELY = 1
    POSSIBLE = 2
    PROMPT = 3


def count_words(prose: str) -> int:
    """Return the number of words near the start of a text, not counting fields and tags."""
    return len(_WORD.findall(_FIELD.sub(" ", prose[:_SAMPLE])))


def likeness(path: tuple[str, ...], prose: str, *, is_sent: bool, is_expected: bool) -> Likeness:
    """Judge a text by its name and its wording.

    `is_sent` says that the code gives it to a model, and `is_expected` that it is in a file of
    prompts.
    """
    words, name, sample = count_words(prose), path[-1], prose[:_SAMPLE]
    own_name = next((step for step in reversed(path) if step != "addition"), name)
    is_named = bool(PROMPT_NAME.search(own_name))
    if not words or _OTHER_TEXT.match(sample) or not re.search(r"[\s\u2e80-\u9fff]", sample):
        return Likeness.OTHER
    if words >= PROSE_WORDS and _TO_A_MODEL.search(sample):
        return Likeness.PROMPT
    if is_named or is_sent:
        is_label = words == 1 and not re.match(r"\s*\w+,? \{", sample)  # such as "Task: {task}"
        return Likeness.POSSIBLE if is_label else Likeness.PROMPT
    if _OTHER_NAME.search("/".join(path[-2:])):
        return Likeness.OTHER
    if is_expected and words >= 3:
        return Likeness.PROMPT
    is_near = is_expected or PROMPT_NAME.search("/".join(path))
    if (is_near and words >= 2) or (words >= 3 and _INSTRUCTION.search(sample)):
        return Likeness.POSSIBLE
    return Likeness.UNLIKELY
