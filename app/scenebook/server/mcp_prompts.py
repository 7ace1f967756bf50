"""The active scenes as MCP prompts, over standard input and output."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import anyio
from anyio.to_thread import run_sync
from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, PromptsListChanged

from scenebook.errors import InjectionError, ScenebookError, StoreError, TemplateError
from scenebook.prompts.prompt import Prompt, linked_of
from scenebook.prompts.text_values import text_forms, values_from_text
from scenebook.runtime.registry import Registry
from scenebook.runtime.snapshot import Snapshot

_POLL_SECONDS = 0.5
_VERSIONS_WITHOUT_LINKS = ("2024-11-05", "2025-03-26")  # their clients refuse `resource_link`
_HINTS = {"json": "(as JSON)", "boolean": "(true or false)"}

Context = ServerRequestContext[Any, Any]


class PromptServer:
    """Serves a registry's active scenes to one MCP client."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._snapshot = registry.snapshot()
        self._listed = _listing(self._snapshot)
        # Newer clients subscribe to changes. Older ones shake hands, and are then told unasked.
        self._subscribers = InMemorySubscriptionBus()
        self._greeted: ServerSession | None = None
        self._server = Server(
            "scenebook",
            version=version("scenebook"),
            on_list_prompts=self._list,
            on_get_prompt=self._get,
            on_subscriptions_listen=ListenHandler(self._subscribers),
        )
        self._server.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self._greet
        )

    async def run(self) -> None:
        """Serve until the client closes standard input."""
        announced = NotificationOptions(prompts_changed=True)
        options = self._server.create_initialization_options(announced)
        async with stdio_server() as (incoming, outgoing), anyio.create_task_group() as tasks:
            tasks.start_soon(self._watch)
            await self._server.run(incoming, outgoing, options)
            tasks.cancel_scope.cancel()

    async def _greet(self, context: Context, _: types.NotificationParams) -> None:
        """Remember an older client's session, to tell it of changes."""
        self._greeted = context.session

    async def _watch(self) -> None:
        """Poll the registry, and tell the client whenever the list of prompts changes."""
        while True:
            await anyio.sleep(_POLL_SECONDS)
            snapshot = await self._registry.asnapshot()
            if snapshot is self._snapshot:
                continue
            self._snapshot, before = snapshot, self._listed
            self._listed = await run_sync(_listing, snapshot)
            if self._listed != before:
                await self._subscribers.publish(PromptsListChanged())
                if self._greeted:
                    await self._greeted.send_prompt_list_changed()

    async def _list(self, *_: object) -> types.ListPromptsResult:
        """Answer `prompts/list`."""
        snapshot = await self._registry.asnapshot()
        return types.ListPromptsResult(prompts=await run_sync(_listing, snapshot))

    async def _get(
        self, context: Context, asked: types.GetPromptRequestParams
    ) -> types.GetPromptResult:
        """Answer `prompts/get` with a scene's rendered messages."""
        try:
            prompt = await self._registry.aget(asked.name)
            rendered = prompt.render(**_values(prompt, asked.arguments or {}))
        except InjectionError:
            raise MCPError(
                types.INVALID_PARAMS,
                f"{asked.name!r} asks for a file or a command, and the server never reads or runs "
                "one. Use `scenebook render --workspace DIR`.",
            ) from None
        except ScenebookError as error:
            code = types.INTERNAL_ERROR if isinstance(error, StoreError) else types.INVALID_PARAMS
            raise MCPError(code, str(error)) from None
        takes_links = context.protocol_version not in _VERSIONS_WITHOUT_LINKS
        messages = [each for turn in rendered.messages for each in _messages(turn, takes_links)]
        return types.GetPromptResult(description=prompt.description, messages=messages)


def _listing(snapshot: Snapshot) -> list[types.Prompt]:
    """Return each active scene that compiles as an MCP prompt, with its arguments."""
    listed = []
    for scene in (info.scene for info in snapshot.scenes() if info.enabled):
        with suppress(TemplateError, StoreError):  # it troubles only its own scene
            prompt = snapshot.get(scene)
            forms, arguments = text_forms(linked_of(prompt)), []
            for name, variable in prompt.variables.items():
                hints = [variable.description, _HINTS.get(forms[name])]
                hint = " ".join(filter(None, hints)) or None
                arguments.append(
                    types.PromptArgument(name=name, description=hint, required=variable.required)
                )
            listed.append(
                types.Prompt(name=scene, description=prompt.description, arguments=arguments)
            )
    return listed


def _values(prompt: Prompt, arguments: Mapping[str, str]) -> dict[str, Any]:
    """Return a client's arguments as values, less the optional ones that were left blank."""
    optional = {name for name, each in prompt.variables.items() if not each.required}
    texts = {name: text for name, text in arguments.items() if text or name not in optional}
    return values_from_text(linked_of(prompt), texts)


def _messages(message: Mapping[str, Any], takes_links: bool) -> Iterator[types.PromptMessage]:
    """Convert a chat message to MCP's, which have no system role and only one part each."""
    role: types.Role = "assistant" if message["role"] == "assistant" else "user"
    parts = message.get("content")
    for part in parts if isinstance(parts, list) else [{"type": "text", "text": parts}]:
        content: types.ContentBlock
        match part:
            case {"type": "text", "text": str(text)}:
                content = types.TextContent(text=text)
            case {"image_url": {"url": str(url)}} if url.startswith("data:") and ";base64," in url:
                media_type, _, data = url.removeprefix("data:").partition(";base64,")
                content = types.ImageContent(data=data, mime_type=media_type)
            case {"image_url": {"url": str(url)}} if takes_links:
                content = types.ResourceLink(name="image", uri=url)
            case {"image_url": {"url": str(url)}}:
                content = types.TextContent(text=url)
            case _:
                raise MCPError(
                    types.INVALID_PARAMS, "MCP carries messages of text and images only."
                )
        yield types.PromptMessage(role=role, content=content)
