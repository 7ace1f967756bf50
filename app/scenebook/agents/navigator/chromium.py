"""Starts the system's Chromium, with a profile that is thrown away afterwards."""

import json
import os
import shutil
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from playwright.async_api import Error, async_playwright

from scenebook import ScenebookError
from scenebook.agents.navigator.browser import Browser, brief, required_for_run
from scenebook.agents.navigator.gate import filter_requests
from scenebook.agents.navigator.origins import Origins

_PROGRAMS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
_QUIET = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
)
_PREFERENCES = {
    # No preloading: what a page's speculation rules fetch would get past the gate.
    "net": {"network_prediction_options": 2},
    "credentials_enable_service": False,
    "autofill": {"credit_card_enabled": False, "profile_enabled": False},
}


def find_chromium() -> str | None:
    """Return the path in SCENEBOOK_CHROMIUM, or of an installed Chromium or Chrome, or None."""
    found = filter(None, map(shutil.which, _PROGRAMS))
    return os.environ.get("SCENEBOOK_CHROMIUM") or next(found, None)


@asynccontextmanager
async def open_browser(origins: Origins, options: Mapping[str, Any]) -> AsyncIterator[Browser]:
    """Start Chromium and yield a Browser that can reach only `origins`."""
    options = {
        "executable_path": find_chromium(),
        # Playwright turns the sandbox off for everyone. Only root has to do without it.
        "chromium_sandbox": not (hasattr(os, "geteuid") and os.geteuid() == 0),
        "handle_sigint": False,
        **options,
        "args": [*_QUIET, *options.get("args", ())],
        "accept_downloads": False,
        "service_workers": "block",  # one could answer for a page with no request being made
    }
    if not options["executable_path"]:
        raise ScenebookError(
            "Chromium is not on PATH. Install it, or set SCENEBOOK_CHROMIUM to its program."
        )
    with TemporaryDirectory(prefix="scenebook-", ignore_cleanup_errors=True) as profile:
        Path(profile, "Default").mkdir()
        Path(profile, "Default", "Preferences").write_text(json.dumps(_PREFERENCES), "utf-8")
        async with async_playwright() as playwright:
            try:
                context = await playwright.chromium.launch_persistent_context(profile, **options)
            except Error as error:
                raise ScenebookError(
                    f"Chromium did not start: {brief(error)} Check SCENEBOOK_CHROMIUM, that a "
                    "window has a display, and that the system allows Chromium's sandbox."
                ) from error
            try:
                if context.browser is None:
                    raise ScenebookError(
                        "This Playwright is too old for the Navigator. Upgrade it."
                    )
                with required_for_run():
                    devtools = await context.browser.new_browser_cdp_session()
                    browser = Browser(context, devtools, origins, not options.get("headless", True))
                    await filter_requests(
                        devtools, context, origins, browser.note, browser.may_send
                    )
                yield browser
            finally:
                with suppress(Error):
                    await context.close()
