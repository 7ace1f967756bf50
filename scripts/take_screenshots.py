"""Makes the manual's pictures of the console again, from a small made-up registry.

It needs the `server` and `browser` extras. Run it from the top of the repository.
"""

import os
import random
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import Page, sync_playwright

from scenebook import Registry, Review, User, init_database
from scenebook.agents.navigator.chromium import find_chromium

IMAGES = Path("docs/images")

FILES = {
    "shared/tone": """---
description: How we speak to customers
---
Be warm and direct. Use short sentences.
Never promise a date that you cannot check.""",
    "support/answer": """---
description: Answers a customer's question
aliases: [faq]
model: {name: gpt-4.1-mini, temperature: 0.3}
---
<<#system>>
You answer questions for the customers of <<shop>>.
<<#include shared/tone>>
<<#user>>
<<question>>""",
    "support/answer[locale=de]": """---
description: The same, in German
meta: {extends: true}
---
<<#system>>
<<#include support/answer>>
Antworte auf Deutsch.""",
    "support/refund": """---
description: Explains a refund decision
---
<<#include shared/tone>>
Tell <<name>> that we have refunded <<amount>>.""",
    "tickets/summary": """---
description: Sums up a ticket for the next agent
---
Sum up this ticket in three lines.
Start with what the customer wants.
<<ticket>>""",
}


def deploy(prompts: Registry, folder: Path, files: dict[str, str], note: str) -> None:
    for name, text in files.items():
        path = folder / "prompts" / f"{name}.md"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    with prompts.edit(actor="deploy", note=note) as repo:
        repo.seed(folder / "prompts")


def edit(prompts: Registry, scene: str, old: str, new: str, note: str, *, activate: bool) -> None:
    with prompts.edit(actor="product", note=note) as repo:
        row = next(each for each in repo.versions(scene) if each.enabled)
        field = "system_prompt" if old in row.system_prompt else "user_prompt_template"
        repo.publish(scene, activate=activate, **{field: getattr(row, field).replace(old, new)})


def build_registry(folder: Path) -> str:
    """Return the URL of a registry that has a hold, a draft, a rollout and a change request."""
    init_database(url := f"sqlite:///{folder / 'scenebook.db'}")
    with Registry(url, max_staleness=0, usage=True) as prompts:
        deploy(prompts, folder, FILES, "First prompts")
        edit(prompts, "tickets/summary", "three", "two", "Agents asked for less", activate=True)
        summary = FILES["tickets/summary"].replace("wants.", "wants, and by when.")
        deploy(prompts, folder, {"tickets/summary": summary}, "Add deadlines")
        unsure = "<<shop>>. If you are not sure, say so and offer to ask a colleague."
        edit(prompts, "support/answer", "<<shop>>.", unsure, "Admit doubt", activate=True)
        edit(
            prompts,
            "shared/tone",
            "short",
            "plain words and short",
            "Plainer words",
            activate=False,
        )
        arrives = "<<amount>>, and when it will arrive."
        edit(prompts, "support/refund", "<<amount>>.", arrives, "Say when", activate=False)
        with prompts.edit(actor="product", note="Try it on a fifth of the users") as repo:
            repo.set_rollout("support/refund@2", 20, guard={"thumbs": "higher"})
        chance = random.Random(1)
        for user in range(2000):
            prompt = prompts.get("support/refund", rollout_key=user)
            is_new = prompt.version == 2
            prompts.record(
                prompt.render(name="Ada", amount="€20"),
                thumbs=chance.random() < (0.82 if is_new else 0.7),
                seconds=chance.gauss(1.6, 0.4),
            )
        review = Review(prompts)
        review.protect("support/*")
        tone = "Be warm and direct. Use short sentences.\nSay sorry once, and never promise a date."
        change = {
            "op": "publish",
            "scene": "shared/tone",
            "content": {"user_prompt_template": tone},
        }
        review.change(User("pat", "author"), [change], note="We apologise far too often.")
    return url


@contextmanager
def serving(url: str) -> Iterator[str]:
    """Run the server, and give the link that signs a browser in."""
    command = [sys.executable, "-m", "scenebook", "serve", "--port", "0", "--db", url]
    environment = {**os.environ, "SCENEBOOK_ACTOR": "robin"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            assert server.stderr
            yield next(line.strip() for line in server.stderr if "/sign-in/link" in line)
        finally:
            server.terminate()


def take_pictures(page: Page, link: str) -> None:
    origin = re.sub("/sign-in.*", "", link)

    def save(name: str, most_height: int) -> None:
        page.wait_for_load_state("networkidle")
        bottom = page.evaluate("document.querySelector('main').getBoundingClientRect().bottom")
        page.set_viewport_size({"width": 1200, "height": min(round(bottom), most_height)})
        page.screenshot(path=IMAGES / f"console-{name}.png", caret="hide")

    page.goto(link)
    save("scenes", 900)
    page.goto(f"{origin}/scene?name=support/answer&v=2&against=1")
    save("changes", 800)
    page.goto(f"{origin}/confirm?action=activate&name=shared/tone&v=2")
    save("confirm", 1000)
    page.goto(f"{origin}/request?number=1")
    save("request", 1000)
    page.goto(f"{origin}/scene?name=support/refund")
    page.locator("#arms").screenshot(path=IMAGES / "console-rollout.png")
    page.goto(f"{origin}/edit?name=support/answer")
    page.locator("[name='sample:shop']").fill("Acme Bikes")
    page.locator("[name='sample:question']").fill("Do you ship to Norway?")
    page.locator("#messages").get_by_text("Norway").wait_for()
    page.evaluate("document.activeElement.blur(); scrollTo(0, 0)")
    save("editor", 1100)
    page.emulate_media(color_scheme="dark")
    page.goto(f"{origin}/releases")
    save("releases", 720)


def main() -> None:
    with (
        TemporaryDirectory() as folder,
        serving(build_registry(Path(folder))) as link,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(
            executable_path=find_chromium(), args=["--disable-background-networking"]
        )
        take_pictures(browser.new_page(viewport={"width": 1200, "height": 720}), link)


if __name__ == "__main__":
    main()
