"""Takes out of a question what a chat front end put in, and reads the switches in it."""

import re
from collections.abc import Iterable

from scenebook import ScenebookError

_FIELDS = ("agent_mode", "deep_thinking", "enable_tools", "web_search")
_SWITCHES = (
    r"(?:web search|agent mode|deep thinking|tools?) (?:is |are )?(?:on|off|enabled|disabled)",
    r"(?:用户)?(?:已|未)(?:开启|启用|关闭)(?:联网搜索|深度思考|智能体模式|工具调用)",
    r"(?:联网搜索|深度思考|智能体模式|工具调用)[:：]?(?:已|未)?(?:开启|启用|关闭)",
)
_BRACKETED = re.compile(r"[\[(（【]([^\[\]()（）【】]{1,200})[\])）】] ?")
_FIELD = re.compile(r"(.+?)\s*[:：=]\s*[\"']?(\w+)[\"']?,?")
_POSITIONS = {
    **dict.fromkeys(("true", "on", "yes", "1", "enabled"), True),
    **dict.fromkeys(("false", "off", "no", "0", "disabled"), False),
}
_NOTICE_OF = {
    "agent_mode": re.compile("agent mode|智能体模式"),
    "deep_thinking": re.compile("deep thinking|深度思考"),
    "web_search": re.compile("web search|联网搜索"),
    "enable_tools": re.compile(r"^tools?\b|工具调用"),
}
_SAYS_ON = re.compile(r"\b(?:on|enabled)$|开启|启用|未关闭")
_SAYS_OFF = re.compile(r"\b(?:off|disabled)$|未开启|未启用|(?<!未)关闭")


class QuestionCleaner:
    """Removes from a question the settings that a chat front end wrote into it.

    Call it with a question to get the cleaned text. A setting is removed only if it fills a line or
    a pair of brackets, and never from fenced code.

    Args:
        fields: The names of settings that come with a value, as in `web_search=true`.
        switches: Regular expressions for notices such as "Web search is on".

    Raises:
        ScenebookError: An argument is a string and not a list, or a switch is not a regular
            expression.
    """

    def __init__(
        self, fields: Iterable[str] = _FIELDS, switches: Iterable[str] = _SWITCHES
    ) -> None:
        if isinstance(fields, str) or isinstance(switches, str):
            raise ScenebookError("`fields` and `switches` are lists. Put a single one in a list.")
        patterns = [*(rf"{re.escape(field)}\s*[:：=]\s*[\w.,\"'-]+" for field in fields), *switches]
        try:
            self._noise = [re.compile(pattern, re.IGNORECASE) for pattern in patterns]
        except re.error as error:
            raise ScenebookError(
                f"The switch {error.pattern!r} is not a regular expression: {error}."
            ) from None

    def __call__(self, question: str) -> str:
        return self._split(question)[0]

    def _split(self, question: str) -> tuple[str, list[str]]:
        """Return the question without its settings (the noise), and each removed piece."""
        noise: list[str] = []
        kept, fenced = [], False
        for line in question.splitlines(keepends=True):
            if line.lstrip().startswith("```"):
                fenced = not fenced
            cleaned = line if fenced else self._clean(line, noise)
            if cleaned == line or cleaned.strip():
                kept.append(cleaned)
        return "".join(kept).strip(), noise

    def _clean(self, line: str, noise: list[str]) -> str:
        """Return a line without its settings, and append each removed piece to `noise`."""

        def unless_noise(found: re.Match[str]) -> str:
            # After a name, brackets are code: search(web_search=true).
            before = line[found.start() - 1 : found.start()]
            in_code = before.isascii() and (before.isalnum() or before == "_")
            if in_code or not self._is_noise(found[1]):
                return found[0]
            noise.append(found[1])
            return ""

        if not self._is_noise(line):
            return _BRACKETED.sub(unless_noise, line)
        noise.append(line)
        return ""

    def _is_noise(self, text: str) -> bool:
        return any(pattern.fullmatch(_bare(text)) for pattern in self._noise)


def switches_in(cleaner: QuestionCleaner, question: str) -> dict[str, bool]:
    """Return the settings that a question turns on or off. The last mention of each counts."""
    return dict(filter(None, map(_switch, cleaner._split(question)[1])))


def _bare(text: str) -> str:
    return text.strip().rstrip(".。")


def _switch(noise: str) -> tuple[str, bool] | None:
    """Return the name of the setting in a removed piece and whether it is on, or None."""
    text = _bare(noise).lower()
    if (field := _FIELD.fullmatch(text)) and field[2] in _POSITIONS:
        return field[1], _POSITIONS[field[2]]
    name = next((name for name, words in _NOTICE_OF.items() if words.search(text)), None)
    off = _SAYS_OFF.search(text)
    return (name, not off) if name and (off or _SAYS_ON.search(text)) else None
