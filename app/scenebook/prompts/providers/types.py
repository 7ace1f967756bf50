"""The types of request arguments, so that a type checker can tell a whole reply from a stream.

The SDKs are optional, so their own types are not used. Each key is one that a scene can set: to
pass it beside the `**` would fail on the day that the scene does.
"""

from typing import Any, Required, TypedDict


class _Request(TypedDict, total=False):
    model: Required[Any]
    tools: Any
    tool_choice: Any


class _OpenAIRequest(_Request, total=False):
    temperature: Any
    top_p: Any
    top_logprobs: Any
    parallel_tool_calls: Any
    prompt_cache_key: Any


class OpenAIChatRequest(_OpenAIRequest, total=False):
    """The keyword arguments that `Rendered.to_openai_chat` returns."""

    messages: Required[list[Any]]
    max_tokens: Any
    max_completion_tokens: Any
    stop: Any
    reasoning_effort: Any
    frequency_penalty: Any
    presence_penalty: Any
    seed: Any
    n: Any
    logit_bias: Any
    logprobs: Any
    verbosity: Any
    response_format: Any


class OpenAIResponsesRequest(_OpenAIRequest, total=False):
    """The keyword arguments that `Rendered.to_openai_responses` returns."""

    input: Required[list[Any]]
    max_output_tokens: Any
    reasoning: Any
    text: Any


class AnthropicRequest(_Request, total=False):
    """The keyword arguments that `Rendered.to_anthropic` returns."""

    messages: Required[list[Any]]
    max_tokens: Required[Any]
    system: Any
    stop_sequences: Any
    thinking: Any
    cache_control: Any
    output_config: Any
    extra_body: Any
    timeout: Any
