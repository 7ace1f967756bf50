"""What a front end's switches, such as `web_search=true`, mean for one run."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias

Mode: TypeAlias = Literal["normal", "agent"]

_FOR_AGENT_MODE = ("agent_mode", "deep_thinking")


class Switches:
    """The settings, on or off, that a front end wrote into a question.

    They come from the user's text, so they choose among a run's tools and never add one.
    """

    def __init__(self, positions: Mapping[str, bool]) -> None:
        self._positions = positions

    @property
    def mode(self) -> Mode:
        return "agent" if any(map(self._positions.get, _FOR_AGENT_MODE)) else "normal"

    def allowed(self, tools: Iterable[str]) -> list[str]:
        """Return the names of the tools that no switch turns off."""
        off = [name for name, on in self._positions.items() if not on]
        if "enable_tools" in off:
            return []
        return [tool for tool in tools if not any(_is_for(name, tool) for name in off)]

    def notes(self, tools: Iterable[str]) -> list[str]:
        """Return sentences that tell the model of the switches.

        Only the model can tell that a tool of another name searches the web.
        """
        tools, notes = list(tools), []
        for name, on in self._positions.items():
            if name == "web_search" or any(_is_for(name, tool) for tool in tools):
                effect = "on: use it if a tool offers it" if on else "off: use no tool for it"
                notes.append(f"The user has turned {' '.join(_words(name))} {effect}.")
        return notes


def _is_for(switch: str, tool: str) -> bool:
    """Return whether a tool's name holds every word of a switch's name.

    `web_search` is the switch of `web_search`, `search_the_web` and `webSearch`.
    """
    words = _words(switch)
    return bool(words) and {*words} <= {*_words(tool)}


def _words(name: str) -> list[str]:
    """Split a snake_case or camelCase name into lower-case words."""
    return re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
