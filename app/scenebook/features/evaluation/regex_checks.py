"""Runs `regex` checks within limits of time and memory, since a server runs what users typed."""

import re

_SECONDS = 1.0
_MOST_REPEATS = 20_000
_TOKENS = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]|\{(\d+)(?:,\d*)?\}|.", re.DOTALL)


def check_pattern(pattern: str) -> None:
    """Raise ValueError unless the pattern is a regular expression of a usable size."""
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}.") from None
    if _written_out_size(pattern) > len(pattern) + _MOST_REPEATS:
        raise ValueError(f"{pattern!r} repeats more than {_MOST_REPEATS:,} times. Use + or *.")


def regex_failure(pattern: str, reply: str) -> str | None:
    """Return why the reply fails the check, or None if the pattern is found in it."""
    import regex  # Python's own engine cannot be stopped

    try:
        if regex.search(pattern, reply, timeout=_SECONDS, concurrent=True):
            return None
    except TimeoutError:
        return f"{pattern} took over {_SECONDS:g} s on this reply. Avoid a repeat inside a repeat"
    except (regex.error, RecursionError) as error:
        return f"{pattern} cannot be used: {error}"
    return f"does not match {pattern}"


def _written_out_size(pattern: str) -> int:
    """Return about how long the pattern is with `x{3}` as `xxx`, which is how `regex` holds it."""
    groups, last = [0], 0  # the size so far of each open group, and that of the last item
    for token in _TOKENS.finditer(pattern):
        if token[1]:
            more = last * max(int(token[1]) - 1, 0)
            groups[-1], last = groups[-1] + more, last + more
        elif token[0] == "(":
            groups.append(0)
        elif not token[0].isspace():
            last = groups.pop() if token[0] == ")" and len(groups) > 1 else 1
            groups[-1] += last
    return sum(groups)
