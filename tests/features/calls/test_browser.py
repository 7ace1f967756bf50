"""From a receipt to a fix, in a real browser."""

import pytest
from playwright.sync_api import expect

from scenebook import KeepCalls, Registry
from tests.features.calls.asking import ask
from tests.server.browser import chromium, page, press  # noqa: F401
from tests.support import publish


@pytest.fixture
def server(serve, sqlite_url):
    with Registry(sqlite_url, max_staleness=0, keep_calls=KeepCalls()) as prompts:
        publish(prompts, "tone", "Be kind.")
        publish(prompts, "tone[tenant=acme]", "Be brief.")
        publish(prompts, "answer", "<<#include tone>> <<user.name>> asks: <<question>>")
        yield serve(sqlite_url, registry=prompts)


def test_a_pasted_receipt_leads_to_an_editor_that_steps_through_calls(page, server):  # noqa: F811
    receipt = ask(server.registry, "The complaint", tenant="acme").receipt
    ask(server.registry, "Older")
    ask(server.registry, "Newest")
    page.get_by_role("searchbox").fill(receipt)
    press(page, "Edit with these values")
    messages = page.locator("#messages")
    expect(messages).to_contain_text("Be brief. Ann asks: The complaint")
    for button, question in (("Newest call", "Newest"), ("Older call", "Older")):
        press(page, button)
        expect(messages).to_contain_text(f"Be kind. Ann asks: {question}")
    press(page, "Older call")
    expect(page.locator("#older-call")).to_be_disabled()
    assert "Ann" not in page.evaluate("JSON.stringify(localStorage)")

    page.goto(f"{server.url}/edit?name=answer")
    expect(messages).to_contain_text("Ann asks: Newest")
    assert len(server.registry.calls()) == 3  # a preview is no call
