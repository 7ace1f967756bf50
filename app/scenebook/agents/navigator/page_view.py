"""What the model is shown of a tab, and the elements behind its indexes."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.resources import files
from typing import Any, NamedTuple, Self

from playwright.async_api import ElementHandle, Error, Frame, JSHandle, Page

from scenebook.agents.tools import ToolError

_SURVEY = files(__package__).joinpath("survey.js").read_text(encoding="utf-8")
_MOST_CHARACTERS = 30_000
_LIKE_AN_INDEX = re.compile(r"^(\*?\[\d+\])")
_IN_VIEW = """frame => {
  const box = frame.getBoundingClientRect();
  return frame.checkVisibility({visibilityProperty: true}) && box.width > 1 && box.height > 1 &&
    box.bottom > 0 && box.right > 0 && box.top < innerHeight && box.left < innerWidth;
}"""
_EFFECT_OF_KEY = """(survey, key) => {
  const node = survey.focused();
  return node && {...survey.effectOf(node, key), inSecret: survey.isSecret(node)};
}"""


class InputEffect(NamedTuple):
    """The controls that a click or a key press may set off.

    Each of `captions` is a control's text and whether it is a link. `sends_card` says that a form
    with card details would be sent, and `in_secret` that the focus is in a secret field.
    """

    captions: list[tuple[str, bool]]
    sends_card: bool
    in_secret: bool


class PageView:
    """The visible part of a tab as `lines` of text, in which each control has an index.

    `changed` says whether the address or any control differs from the earlier view's. `surveys`
    holds the result of running survey.js in each frame.
    """

    def __init__(self, page: Page) -> None:
        self.page = page
        self.url = page.url
        self.changed = False
        self.lines: list[str] = []
        self._room = _MOST_CHARACTERS
        self.surveys: dict[Frame, JSHandle] = {}
        self._places: list[tuple[JSHandle, int]] = []

    @classmethod
    async def take(cls, page: Page, earlier: "PageView | None") -> Self:
        """Read a tab as it is now, and compare it with the `earlier` view."""
        view = cls(page)
        known = earlier.surveys if earlier else {}
        await view._add(page.main_frame, known)
        view.changed |= (
            not earlier or earlier.url != view.url or known.keys() != view.surveys.keys()
        )
        if view._room < 0:
            view.lines.append("(The rest of what is in view is too long to show.)")
        return view

    async def element(self, index: int) -> ElementHandle:
        survey, place = self._place(index)
        element = (await survey.evaluate_handle("(s, n) => s.elements[n]", place)).as_element()
        if element is None:
            raise ToolError(f"Element {index} is gone.")
        return element

    async def is_field(self, index: int) -> bool:
        survey, place = self._place(index)
        return bool(await survey.evaluate("(s, n) => s.isField(s.elements[n])", place))

    async def is_secret(self, index: int) -> bool:
        """Return whether an element is a secret field now, whatever it was when shown."""
        survey, place = self._place(index)
        return bool(await survey.evaluate("(s, n) => s.isSecret(s.elements[n])", place))

    async def effect_of_click(self, index: int) -> InputEffect:
        survey, place = self._place(index)
        found = await survey.evaluate("(s, n) => s.effectOf(s.elements[n])", place)
        return InputEffect(found["captions"], found["sendsCard"], in_secret=False)

    async def effect_of_key(self, key: str) -> InputEffect:
        """Return the effect of a key on the focused element, even in a frame out of view."""
        for frame in self.page.frames:
            if frame.url and not frame.is_detached():
                survey = await _survey(frame, self.surveys.get(frame))
                found = await survey.evaluate(_EFFECT_OF_KEY, key)
                await survey.dispose()
                if found:
                    return InputEffect(found["captions"], found["sendsCard"], found["inSecret"])
        return InputEffect([], sends_card=False, in_secret=False)

    @asynccontextmanager
    async def marked(self) -> AsyncIterator[None]:
        """Draw each control's index on the page, and cover secret fields, during the block."""
        try:
            for survey in self.surveys.values():
                own = [n for n, (each, _) in enumerate(self._places, 1) if each is survey]
                await survey.evaluate("(s, a) => s.mark(...a)", [min(own, default=0), len(own)])
            yield
        finally:
            for survey in self.surveys.values():
                with suppress(Error):
                    await survey.evaluate("s => s.unmark()")

    async def release(self) -> None:
        """Free the objects that this view holds in the browser."""
        for survey in self.surveys.values():
            with suppress(Error):
                await survey.dispose()

    def _place(self, index: int) -> tuple[JSHandle, int]:
        """Return the survey that holds the element with this index, and its position there."""
        if not 1 <= index <= len(self._places):
            raise ToolError(f"There is no element {index}. Use an index from the current state.")
        return self._places[index - 1]

    async def _add(self, frame: Frame, known: dict[Frame, JSHandle]) -> None:
        """Add the lines of a frame, and of its frames that are in view."""
        survey = self.surveys[frame] = await _survey(frame, known.get(frame))
        report = await survey.evaluate("s => s.report")
        self.changed |= report["changed"]
        if report["above"] > 0:
            self.lines.append(f"({report['above']} pixels above)")
        for row in report["rows"]:
            self._room -= len(row["text"]) + 1
            if self._room >= 0:
                self.lines.append("\t" * row["depth"] + self._line(survey, row))
        if report["below"] > 0:
            self.lines.append(f"({report['below']} pixels below)")
        for child in frame.child_frames:
            with suppress(Error):  # frames come and go, and one that was blocked has no address
                if child.url and await (await child.frame_element()).evaluate(_IN_VIEW):
                    await self._add(child, known)

    def _line(self, survey: JSHandle, row: dict[str, Any]) -> str:
        """Return one row of a survey as a line, and give it an index if it is a control."""
        if "place" not in row:
            return _LIKE_AN_INDEX.sub(r"\\\1", row["text"])  # text must not pose as a control
        self._places.append((survey, row["place"]))
        star = "*" if row["isNew"] else ""
        return f"{star}[{len(self._places)}]{star}{row['text']}"


async def _survey(frame: Frame, earlier: JSHandle | None) -> JSHandle:
    """Run survey.js in a frame, passing it the earlier survey so that it can tell changes."""
    if earlier:
        with suppress(Error):  # the earlier one went with its document
            return await earlier.evaluate_handle(_SURVEY)
    return await frame.evaluate_handle(_SURVEY, None)
