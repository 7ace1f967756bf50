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


def test_the_preview_of_a_calls_values_is_what_was_sent(page, server):  # noqa: F811
    text = "<<#include tone>> <<#if n>>n=<<n>><<#end>>[<<empty>>] <<tags|json>> <<question>>"
    publish(server.registry, "answer[locale=de]", text, allow_breaking=True)
    prompt = server.registry.get("answer", where={"locale": "de", "tenant": "acme"})
    sent = prompt.render(n=0, empty="", tags=["a"], question="Why?")
    page.get_by_role("searchbox").fill(sent.receipt)
    press(page, "Edit with these values")
    expect(page.locator("#messages .message p")).to_have_text(sent.user)

    page.locator("[name='sample:question']").fill("Why? Really?")
    expect(page.locator("#messages .message p")).to_have_text(f"{sent.user} Really?")
    assert "Why?" not in page.evaluate("JSON.stringify(localStorage)")


def test_a_fragment_is_edited_from_a_call_which_fills_new_placeholders(page, server):  # noqa: F811
    receipt = ask(server.registry, "The complaint", tenant="acme").receipt
    ask(server.registry, "Newer")
    page.get_by_role("searchbox").fill(receipt)
    page.get_by_label("Edit tone[tenant=acme] with these values").click()
    expect(page.locator("#from-call")).to_contain_text("From a call")
    page.locator("[name=user_prompt_template]").fill("Answer <<question>> briefly.")
    expect(page.locator("#messages")).to_contain_text("Answer The complaint briefly.")
