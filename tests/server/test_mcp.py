import asyncio
import os
import sys
from contextlib import AsyncExitStack

import pytest
from mcp import Client, MCPError, StdioServerParameters, types

from scenebook import Registry


@pytest.fixture
def prompts(sqlite_url):
    with Registry(sqlite_url) as registry:
        with registry.edit() as repo:
            repo.publish(
                "代码/review",
                description="Review a change",
                system_prompt="Be <<tone>>.",
                user_prompt_template="<<#for f in files>><<f>>;<<#end>> <<diff>>",
                variables={"tone": {"default": "kind"}, "diff": {"description": "The patch"}},
            )
            repo.publish("look", user_prompt_template="See<<#image photo>><<#assistant>>Well")
            repo.publish("reads", user_prompt_template="<<#file pyproject.toml>>")
            repo.publish("switch", user_prompt_template="<<#if verbose>>Long<<#else>>Short<<#end>>")
            repo.publish("draft", user_prompt_template="Not yet", activate=False)
        yield registry


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_real_client_lists_gets_and_hears_of_changes(prompts, sqlite_url, mode):
    changed = asyncio.Event()

    async def hear(message):
        if isinstance(message, types.PromptListChangedNotification):
            changed.set()

    arguments = ["-m", "scenebook", "mcp", "--db", sqlite_url]
    command = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client(command, mode=mode, message_handler=hear))
        assert client.server_capabilities.prompts.list_changed
        look, reads, switch, review = (await client.list_prompts()).prompts
        assert switch.arguments[0].description == "(true or false)"
        got = await client.get_prompt("switch", {"verbose": "false"})
        assert got.messages[0].content.text == "Short"
        assert (look.name, reads.name, review.name) == ("look", "reads", "代码/review")
        assert [(each.name, each.required, each.description) for each in review.arguments] == [
            ("tone", False, None),
            ("files", True, "(as JSON)"),
            ("diff", True, "The patch"),
        ]

        got = await client.get_prompt(
            review.name, {"files": '["a", "b"]', "diff": "[1]", "tone": ""}
        )
        assert got.description == review.description == "Review a change"
        said = [(message.role, message.content.text) for message in got.messages]
        assert said == [("user", "Be kind."), ("user", "a;b; [1]")]
        got = await client.get_prompt("look", {"photo": "data:image/png;base64,AAAA"})
        kinds = [(message.role, message.content.type) for message in got.messages]
        assert kinds == [("user", "text"), ("user", "image"), ("assistant", "text")]

        for name, values, said in [
            (review.name, {"files": "[]"}, "is missing 'diff'"),
            (review.name, {"files": "a, b", "diff": "x"}, "Write 'files' as JSON"),
            ("draft", {}, "is disabled"),
            ("reads", {}, "never reads or runs"),
        ]:
            with pytest.raises(MCPError, match=said):
                await client.get_prompt(name, values)

        notice = changed.wait
        if mode == "auto":
            events = await stack.enter_async_context(client.listen(prompts_list_changed=True))
            notice = aiter(events).__anext__
        with prompts.edit() as repo:
            repo.activate("draft@1")
        await asyncio.wait_for(notice(), 60)
        assert (await client.list_prompts()).prompts[0].name == "draft"


@pytest.mark.parametrize(
    ("version", "kind", "field"),
    [("2025-03-26", "text", "text"), ("2025-06-18", "resource_link", "uri")],
)
async def test_an_images_url_comes_in_a_form_that_the_client_knows(
    prompts, sqlite_url, monkeypatch, version, kind, field
):
    monkeypatch.setattr("mcp.client.session.LATEST_HANDSHAKE_VERSION", version)
    arguments = ["-m", "scenebook", "mcp", "--db", sqlite_url]
    command = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    async with Client(command, mode="legacy") as client:
        assert client.protocol_version == version
        got = await client.get_prompt("look", {"photo": "https://example.com/a.png"})
    image = got.messages[1].content
    assert (image.type, getattr(image, field)) == (kind, "https://example.com/a.png")
