"""Stops each request of a browser that is not allowed, before it is sent."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from playwright.async_api import BrowserContext, CDPSession, Error, WebSocketRoute

from scenebook.agents.navigator.origins import Origins, origin_of


async def filter_requests(
    devtools: CDPSession,
    context: BrowserContext,
    origins: Origins,
    report: Callable[[str], None],
    may_send: Callable[[str, str], bool],
) -> None:
    """Make the browser block requests to other origins, and tell `report` of each one.

    `devtools` is attached to the whole browser, and so sees a new tab's very first request.

    `may_send` is asked about each request to an allowed origin, with its method and URL.
    Playwright's own routes will not do: they are not asked about the later hops of a redirect.
    """

    def blocked(url: str) -> None:
        report(f"Blocked: {origin_of(url) or 'that address'} is not an allowed origin.")

    async def decide(event: dict[str, Any]) -> None:
        """Let a paused request go on, or abort it."""
        request, url = {"requestId": event["requestId"]}, event["request"]["url"]
        with suppress(Error):  # the tab may have closed meanwhile
            if not origins.allow(url):
                blocked(url)
            elif may_send(event["request"]["method"], url):
                await devtools.send("Fetch.continueRequest", request)
                return
            # "Aborted" leaves the tab on its page, where other reasons show an error page.
            await devtools.send("Fetch.failRequest", request | {"errorReason": "Aborted"})
            if event["resourceType"] == "Document":
                await close_if_blank_popup(event["frameId"])

    async def close_if_blank_popup(frame: str) -> None:
        target = {"targetId": frame}  # a tab has the id of its main frame
        tab = (await devtools.send("Target.getTargetInfo", target))["targetInfo"]
        if tab["type"] == "page" and tab.get("openerId") and not origins.allow(tab["url"]):
            await devtools.send("Target.closeTarget", target)

    async def refuse_socket(socket: WebSocketRoute) -> None:
        blocked(socket.url)
        await socket.close()

    devtools.on("Fetch.requestPaused", decide)
    await devtools.send("Fetch.enable", {"patterns": [{"urlPattern": "http*"}]})
    if not origins.any:
        await context.route_web_socket(lambda url: not origins.allow(url), refuse_socket)
