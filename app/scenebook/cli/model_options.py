"""The options of every command that calls a model. A key is never one: `ps` would show it."""

import json
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from scenebook import Registry
    from scenebook.llm import Client


class _JsonMode(StrEnum):
    schema = "schema"
    object = "object"
    off = "off"


def _option(name: str, help: str, **more: Any) -> Any:
    """Declare an option that the help lists under "Model"."""
    return typer.Option(name, help=help, rich_help_panel="Model", show_default=False, **more)


Model = Annotated[
    str | None,
    _option("--model", "Default: the scene's own, else $SCENEBOOK_MODEL.", metavar="NAME"),
]
Provider = Annotated[
    str | None,
    _option(
        "--provider",
        "openai, dashscope, deepseek, ollama or llama.cpp. Its key comes from the environment.",
        metavar="NAME",
    ),
]
BaseUrl = Annotated[
    str | None,
    _option(
        "--base-url",
        "Any OpenAI-compatible endpoint. Default: $OPENAI_BASE_URL, which alone gets its key.",
        metavar="URL",
    ),
]
Settings = Annotated[
    list[str] | None,
    _option("--set", "A model setting, such as max_tokens=200. Repeatable.", metavar="NAME=VALUE"),
]
Timeout = Annotated[
    float | None,
    _option("--timeout", "How long to wait for the endpoint. Default: 120.", metavar="SECONDS"),
]
JsonMode = Annotated[
    _JsonMode | None,
    _option("--json-mode", "How much of the output schema to send. Default: the provider's."),
]


def open_client(
    model: str | None,
    provider: str | None,
    base_url: str | None,
    settings: list[str] | None,
    timeout: float | None,
    json_mode: _JsonMode | None,
    record: "Registry | None" = None,
) -> "Client":
    """Return the model client that the options describe.

    With `record`, the client notes the outcomes of its calls in that Registry.
    """
    from scenebook.llm import Client

    given: dict[str, Any] = {} if timeout is None else {"timeout": timeout}
    return Client(
        model,
        provider=provider,
        base_url=base_url,
        json_mode=json_mode.value if json_mode else None,
        settings=dict(map(_setting, settings or ())),
        record=record,
        **given,
    )


def _setting(written: str) -> tuple[str, Any]:
    """Return the name and value of one `--set`. A value that is not JSON is text."""
    name, equals, value = written.partition("=")
    if not (name and equals):
        raise typer.BadParameter("Write it as NAME=VALUE.", param_hint="--set")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value
