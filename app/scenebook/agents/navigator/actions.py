"""The browser actions that a model can ask for, and the shape of its reply."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

_CARD = re.compile(r"(?<![\d+])[2-6]\d{3}(?:[ -]?\d){10,15}(?!\d)")


class GoToUrl(BaseModel):
    url: str


class ClickElement(BaseModel):
    index: int


class InputText(BaseModel):
    index: int
    text: str


class SelectOption(BaseModel):
    index: int
    text: str


class Scroll(BaseModel):
    direction: Literal["up", "down"]


class PressKey(BaseModel):
    """No key that types a character, so that `input_text` stays the only way into a field."""

    key: Literal[
        "Enter", "Space", "Tab", "Escape", "Backspace", "Delete", "Home", "End",
        "ArrowUp", "ArrowDown", "ArrowLeft", "ArrowRight", "PageUp", "PageDown",
    ]  # fmt: skip


class Wait(BaseModel):
    seconds: float = Field(gt=0, le=10)


class GoBack(BaseModel):
    pass


class SwitchTab(BaseModel):
    tab_id: int


class Done(BaseModel):
    text: str
    success: bool


ACTIONS: dict[str, type[BaseModel]] = {
    "go_to_url": GoToUrl,
    "click_element": ClickElement,
    "input_text": InputText,
    "select_option": SelectOption,
    "scroll": Scroll,
    "press_key": PressKey,
    "wait": Wait,
    "go_back": GoBack,
    "switch_tab": SwitchTab,
    "done": Done,
}


class Thoughts(BaseModel):
    evaluation_previous_goal: str = ""
    memory: str = ""
    next_goal: str = ""


class Decision(BaseModel):
    current_state: Thoughts
    action: list[Annotated[dict[str, dict[str, Any]], Field(min_length=1, max_length=1)]]


class HandBack(Exception):
    """A step that is the user's to take. The message is for the user."""


class NeedsApproval(Exception):
    """A step that may pay, order or delete. The message completes "May I ...?"."""


def holds_card_number(text: str) -> bool:
    return any(_passes_luhn(re.sub(r"\D", "", found)) for found in _CARD.findall(text))


def _passes_luhn(digits: str) -> bool:
    """Return whether digits have the checksum that payment card numbers have."""
    weighted = (int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(digits)))
    return sum(sum(divmod(number, 10)) for number in weighted) % 10 == 0
