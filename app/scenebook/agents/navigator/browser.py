"""Looks at a browser's tabs and acts on them, through Playwright."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from urllib.parse import urlsplit

from playwright.async_api import (
    BrowserContext,
    CDPSession,
    Dialog,
    ElementHandle,
    Error,
    Page,
    Request,
)
from pydantic import BaseModel

from scenebook import ScenebookError
from scenebook.agents.navigator import actions
from scenebook.agents.navigator.commitments import caption_commits, request_commits
from scenebook.agents.navigator.origins import Origins, origin_of
from scenebook.agents.navigator.page_view import InputEffect, PageView
from scenebook.agents.tools import ToolError

_ACTION_SECONDS = 10
_PAGE_SECONDS = 30
_SETTLE_SECONDS = 5
_MOST_NOTES = 10
_SCROLL = """sign => {
  const scrolls = (node) => node.scrollHeight > node.clientHeight &&
    /auto|scroll/.test(getComputedStyle(node).overflowY);
  const panes = document.elementsFromPoint(innerWidth / 2, innerHeight / 2).filter(scrolls);
  return [...panes, document.scrollingElement].some((pane) => {
    const before = pane.scrollTop, screen = Math.min(pane.clientHeight, innerHeight);
    pane.scrollBy({top: sign * screen * 0.9, behavior: "instant"});
    return pane.scrollTop !== before;
  });
}"""


class Browser:
    """A running Chromium. Call `look` to read the current tab, then `act` on what it showed.

    With a visible `window`, the user can act in it between runs.
    """

    _view: PageView

    def __init__(
        self, context: BrowserContext, devtools: CDPSession, origins: Origins, window: bool
    ) -> None:
        self._context = context
        self._devtools = devtools
        self._origins = origins
        self._tabs: dict[Page, int] = {}
        self._page: Page | None = None
        self._views: dict[Page, PageView] = {}
        self._tabs_seen: list[Page] = []
        self._notes: dict[str, None] = {}
        self._loading: set[Request] = set()
        self._window = self._users_turn = window
        self._stopped: dict[str, None] = {}
        self._approved: str | None = None
        context.set_default_timeout(_ACTION_SECONDS * 1000)
        context.set_default_navigation_timeout(_PAGE_SECONDS * 1000)
        context.on("dialog", self._dismiss)
        context.on("request", self._started)
        context.on("requestfinished", lambda request: self._loading.discard(request))
        context.on("requestfailed", lambda request: self._loading.discard(request))

    def note(self, text: str) -> None:
        """Keep a sentence about something that was blocked or dismissed, for the model."""
        if len(self._notes) < _MOST_NOTES:
            self._notes[text] = None

    def take_notes(self) -> list[str]:
        """Return the notes made since the last call."""
        for request in self._stopped:
            self.note(f"Stopped the request {request}, which needs the user's approval.")
        notes, self._notes, self._stopped = self._notes, {}, {}
        return list(notes)

    async def look(self) -> tuple[list[str], list[str]]:
        """Return lines that describe the tabs, and lines that describe the page in view."""
        with required_for_run():
            async with asyncio.timeout(_PAGE_SECONDS):
                try:
                    return await self._look()
                except Error:  # the page moved on while it was being read
                    await self._settle()
                    return await self._look(forgiving=True)

    async def screenshot(self) -> bytes | None:
        """Return a JPEG of the page, or None if its secret fields cannot be covered."""
        with suppress(Error, TimeoutError):
            async with asyncio.timeout(_PAGE_SECONDS), self._view.marked():
                if self._view.surveys:
                    return await self._view.page.screenshot(type="jpeg", quality=70)
        return None

    @contextmanager
    def driving(self) -> Iterator[None]:
        """Mark the block as the agent's turn, in which a request that pays needs approval."""
        self._users_turn = False
        try:
            yield
        finally:
            self._users_turn, self._approved = self._window, None

    def may_send(self, method: str, url: str) -> bool:
        """Return whether the page may send a request now, and remember one that is stopped."""
        if self._users_turn or self._approved or not request_commits(method, url):
            return True
        if len(self._stopped) < _MOST_NOTES:
            self._stopped[f"{method} {_place(url)}"] = None
        return False

    async def act(self, action: BaseModel, approved: str | None = None) -> str:
        """Perform an action and describe it, or raise ToolError, HandBack or NeedsApproval.

        `approved` is the message of a NeedsApproval that the user has agreed to. It holds until the
        next action, since a page may send its request a little later.
        """
        self._loading.clear()  # a long poll from before is not worth waiting for
        self._stopped, self._approved = {}, approved
        try:
            async with asyncio.timeout(_PAGE_SECONDS + 2 * _SETTLE_SECONDS):
                try:
                    report = await self._perform(action)
                finally:
                    await self._settle()
        except Error as error:
            raise ToolError(brief(error)) from None
        except TimeoutError:
            raise ToolError("The page does not respond.") from None
        if self._stopped and isinstance(action, actions.ClickElement | actions.PressKey):
            requests, self._stopped = " and ".join(self._stopped), {}
            raise actions.NeedsApproval(f"let the page send {requests}")
        return report

    async def has_changed(self) -> bool:
        """Return whether the tabs or the page's controls have changed since `look`."""
        if self._context.pages != self._tabs_seen:
            return True
        try:
            async with asyncio.timeout(_ACTION_SECONDS):
                now = await PageView.take(self._view.page, self._view)
                await now.release()
        except (Error, TimeoutError):
            return True
        return now.changed

    async def _look(self, *, forgiving: bool = False) -> tuple[list[str], list[str]]:
        """Close forbidden tabs, and return lines that describe the tabs and the current page.

        With `forgiving`, a page that cannot be read is reported in a line and not raised.
        """
        for page in self._context.pages:
            # Behind the gate, in case a tab got there without a request.
            if origin_of(page.url) and not self._origins.allow(page.url):
                self.note(f"Closed a tab: {origin_of(page.url)} is not an allowed origin.")
                await page.close()
        pages = self._context.pages or [await self._context.new_page()]
        current = self._page = self._page if self._page in pages else pages[-1]
        earlier = self._views.get(current)
        try:
            self._view = await PageView.take(current, earlier)
        except Error:
            if not forgiving:
                raise
            self._view = PageView(current)  # so that the model can still leave
            self._view.lines.append("(This page cannot be read.)")
        if earlier:
            await earlier.release()
        self._views = {page: view for page, view in self._views.items() if page in pages}
        self._views[current], self._tabs_seen = self._view, pages
        tabs = [f"Current tab: {await self._describe(current)}"]
        tabs += [f"Other tab: {await self._describe(p)}" for p in pages if p is not current]
        return tabs, self._view.lines

    async def _describe(self, page: Page) -> str:
        """Return a tab's number, address and title."""
        number = self._tabs.setdefault(page, len(self._tabs) + 1)
        return f"{number}, {page.url[:500]}, {(await page.title())[:200] or 'No title'}"

    async def _perform(self, action: BaseModel) -> str:
        """Carry out one action, and return a sentence about it for the model."""
        page = self._view.page
        match action:
            case actions.GoToUrl(url=url):
                if not self._origins.allow(url):
                    what = origin_of(url) or "An address without http:// or https://"
                    raise ToolError(f"{what} is not an allowed origin.")
                response = await page.goto(url, wait_until="domcontentloaded")
                failed = f", with status {response.status}" if response and not response.ok else ""
                return f"Opened {page.url[:500]}{failed}."
            case actions.ClickElement(index=index):
                element = await self._view.element(index)
                await element.scroll_into_view_if_needed()
                self._require_approval(await self._view.effect_of_click(index))
                await element.click()
                return f"Clicked element {index}."
            case actions.PressKey(key=key):
                effect = await self._view.effect_of_key(key)
                if effect.in_secret and key not in ("Enter", "Tab", "Escape"):
                    raise self._hand_back()
                if key in ("Enter", "Space"):
                    self._require_approval(effect)
                await page.keyboard.press(key)
                return f"Pressed {key}."
            case actions.Wait(seconds=seconds):
                await asyncio.sleep(seconds)
                return f"Waited {seconds:g} s."
            case actions.InputText(index=index, text=text):
                await (await self._field(index, text)).fill(text)
                return f"Typed into element {index}."
            case actions.SelectOption(index=index, text=text):
                field = await self._field(index, text)
                labels = await field.evaluate("e => [...(e.options ?? [])].map(o => o.label)")
                if text not in labels:
                    raise ToolError(f"Element {index} has no option {text!r}.")
                await field.select_option(label=text)
                return f"Chose {text!r} in element {index}."
            case actions.Scroll(direction=direction):
                moved = await page.evaluate(_SCROLL, 1 if direction == "down" else -1)
                return f"Scrolled {direction}." if moved else f"Cannot scroll further {direction}."
            case actions.GoBack():
                await page.go_back(wait_until="domcontentloaded")
                return f"Now at {page.url[:500]}."
            case actions.SwitchTab(tab_id=number):
                for tab in self._context.pages:
                    if self._tabs.get(tab) == number:
                        await tab.bring_to_front()
                        self._page = tab
                        return f"Switched to tab {number}."
                raise ToolError(f"There is no tab {number}.")
        raise AssertionError(action)

    async def _field(self, index: int, text: str) -> ElementHandle:
        """Focus and return the field for `text`, or raise HandBack if either one is secret."""
        field = await self._view.element(index)
        # Playwright would type into the field behind a label, which has not been checked.
        if not await self._view.is_field(index):
            raise ToolError(f"Element {index} is not a field.")
        await field.focus()  # some fields only turn into passwords now
        if await self._view.is_secret(index) or actions.holds_card_number(text):
            raise self._hand_back()
        if not await field.evaluate("e => e.getRootNode().activeElement === e"):
            raise ToolError(f"Element {index} does not take the focus.")
        return field

    def _hand_back(self) -> actions.HandBack:
        return actions.HandBack(
            "I do not type passwords, card details or identity numbers. Please fill in that "
            f"field yourself at {origin_of(self._view.url) or 'this page'}, then tell me to go on."
        )

    def _require_approval(self, effect: InputEffect) -> None:
        """Raise NeedsApproval if a click or key may pay, order or delete without consent."""
        steps = [f"press {text!r}" for text, link in effect.captions if caption_commits(text, link)]
        if effect.sends_card:
            steps.append("send the form with card details")
        if not steps:
            return
        step = f"{steps[0]} at {_place(self._view.url)}"
        if step != self._approved:
            self._approved = None
            raise actions.NeedsApproval(step)

    async def _settle(self) -> None:
        """Wait a limited time for the requests and tabs that an action set off."""
        deadline, calm = monotonic() + _SETTLE_SECONDS, 0
        while calm < 2 and monotonic() < deadline:
            await asyncio.sleep(0.04)
            targets = (await self._devtools.send("Target.getTargets"))["targetInfos"]
            opening = sum(each["type"] == "page" for each in targets) != len(self._context.pages)
            calm = 0 if self._loading or opening else calm + 1
        for page in self._context.pages:
            with suppress(Error):
                left = max(deadline - monotonic(), 0.01)
                await page.wait_for_load_state("domcontentloaded", timeout=left * 1000)

    def _started(self, request: Request) -> None:
        if request.resource_type in ("document", "script", "fetch", "xhr"):
            self._loading.add(request)

    async def _dismiss(self, dialog: Dialog) -> None:
        """Dismiss a page's dialog: "Are you sure?" never gets a yes on the user's behalf."""
        self.note(f"Dismissed a dialog ({dialog.type}): {dialog.message[:300]!r}")
        with suppress(Error):
            await dialog.dismiss()


def _place(url: str) -> str:
    """Return a URL's origin and path, without the query."""
    return f"{origin_of(url) or ''}{urlsplit(url).path[:200]}"


@contextmanager
def required_for_run() -> Iterator[None]:
    """Turn a browser error or a timeout in the block into a ScenebookError that ends the run."""
    try:
        yield
    except (Error, TimeoutError) as error:
        why = brief(error) if isinstance(error, Error) else "The page does not respond."
        raise ScenebookError(f"The browser failed. {why} Start it again.") from error


def brief(error: Error) -> str:
    """Return the first line of a Playwright error, as a sentence."""
    return error.message.partition("\n")[0].rstrip(". ") + "."
