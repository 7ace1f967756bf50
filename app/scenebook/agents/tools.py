"""Plain typed functions, described to a model and called with what it sends."""

import asyncio
import contextvars
import inspect
import json
import os
import re
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from time import perf_counter
from typing import Annotated, Any, NamedTuple

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from scenebook import ScenebookError

MOST_CHARACTERS = 50_000

_CREDENTIALS = re.compile(
    r"(?<=://)[^\s/]+(?=@)"  # a URL's user and password
    r"|(?<=[\w/]\?)[\w%.-]+=[^\s'\"]*"  # its query
    r"|(?<=Bearer )[\w.~+/=-]+"
)
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
_SHORTEST_SECRET = 8


class ToolError(Exception):
    """A failure whose message is written for the model."""


class AlreadyCut(str):
    """A result that its tool has cut to length, and that says how to get the rest."""

    __slots__ = ()


class ToolResult(NamedTuple):
    """The output of one call to a tool, or its error message for the model."""

    output: Any = None
    error: str | None = None
    seconds: float = 0.0


class Toolbox:
    """The tools that a model may call. `listing` describes them for a prompt."""

    def __init__(
        self, functions: Iterable["Callable[..., Any] | _Tool"], timeout: float | None
    ) -> None:
        self._timeout = timeout
        self._tools: dict[str, _Tool] = {}
        for tool in (each if isinstance(each, _Tool) else _Tool(each) for each in functions):
            if self._tools.setdefault(tool.name, tool) is not tool:
                raise ScenebookError(f"Two tools are named {tool.name!r}. Rename one.")
        self.names = list(self._tools)
        self.listing = [tool.listing for tool in self._tools.values()]

    def select(self, tools: Iterable[Callable[..., Any] | str]) -> "Toolbox":
        """Return a new Toolbox of `tools`: functions, or names of tools in this one."""
        if isinstance(tools, str) or callable(tools):
            raise ScenebookError("`tools` is a list. Put a single one in a list.")
        tools = list(tools)
        for tool in tools:
            if isinstance(tool, str) and tool not in self._tools:
                raise ScenebookError(self._unknown(tool))
        found = (self._tools[each] if isinstance(each, str) else each for each in tools)
        return Toolbox(found, self._timeout)

    def usage(self, name: str) -> str | None:
        """Return one line on how to call a tool, or None if there is no such tool."""
        return self._tools[name].usage if name in self._tools else None

    async def call(self, name: str, payload: object) -> ToolResult:
        """Call a tool with the model's arguments. A failure is returned, for the model to read."""
        if name not in self._tools:
            return ToolResult(error=self._unknown(name))
        started, limit = perf_counter(), asyncio.timeout(self._timeout)
        try:
            async with limit:
                output = await self._tools[name].call(payload)
            return ToolResult(_as_data(output), None, perf_counter() - started)
        except Exception as error:
            why = (
                f"No result within {self._timeout:g} seconds."
                if limit.expired()
                else _error_message(error)
            )
            return ToolResult(None, _sendable(why), perf_counter() - started)

    def _unknown(self, name: str) -> str:
        return f"There is no tool {name!r}. The tools are: {', '.join(self._tools) or 'none'}."


class _Brief(GenerateJsonSchema):
    """Writes JSON Schema without titles and null defaults, which tell a model nothing."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> dict[str, Any]:
        inner = schema["schema"]
        if inner["type"] == "nullable" and schema.get("default", ...) is None:
            return self.generate_inner(inner["schema"])
        return super().default_schema(schema)


class _Tool:
    """One function, with the schema that describes and checks its arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        named = function.func if isinstance(function, partial) else function
        self.name: str = getattr(named, "__name__", "")
        if not (callable(function) and self.name.isidentifier()):
            raise ScenebookError("A tool is a function with a name. Write it with `def`.")
        self._function = function
        try:
            self._parameters = self._read_parameters()
            fields: dict[str, Any] = {key: _field(each) for key, each in self._parameters.items()}
            self._arguments = create_model(
                self.name, __config__=ConfigDict(extra="forbid"), **fields
            )
            schema = self._arguments.model_json_schema(schema_generator=_Brief)
        except (NameError, ValueError, PydanticUserError) as error:
            raise ScenebookError(
                f"Tool {self.name!r} has a parameter whose type cannot be written as JSON Schema. "
                "Use plain types or Pydantic models, or bind it with functools.partial."
            ) from error
        del schema["title"]
        description = inspect.getdoc(named) or ""
        self.listing = {"name": self.name, "description": description, "schema": schema}
        needed = schema.get("required", ())
        names = [name if name in needed else f"{name} (optional)" for name in schema["properties"]]
        takes = f"an object with {', '.join(names)}" if names else "{}"
        self.usage = f"{self.name} takes {takes}. {' '.join(description.split())}".rstrip()

    def _read_parameters(self) -> dict[str, inspect.Parameter]:
        """Return the parameters that the model fills in.

        The keys are made up, since Pydantic keeps names such as `schema` for itself.
        """
        # What partial has bound, such as a key or a user's id, is not the model's to see or set.
        bound = self._function.keywords if isinstance(self._function, partial) else {}
        found = inspect.signature(self._function, eval_str=True).parameters.values()
        parameters = [each for each in found if each.name not in bound]
        for each in parameters:
            by_name = each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
            if not by_name or each.annotation is each.empty:
                raise ScenebookError(
                    f"Tool {self.name!r}: {each.name!r} must be one named parameter with a type, "
                    f"as in `{each.name}: str`."
                )
        return {f"parameter {number}": each for number, each in enumerate(parameters)}

    async def call(self, payload: object) -> Any:
        """Check the model's arguments against the schema, and call the function with them."""
        try:
            checked = self._arguments.model_validate_json(
                json.dumps(payload, default=float), strict=True
            )
        except ValidationError as error:
            problems = "; ".join(
                f"{'.'.join(map(str, problem['loc'])) or 'arguments'}: {problem['msg']}"
                for problem in error.errors()
            )
            raise ToolError(f"The arguments do not fit the tool's schema. {problems}.") from None
        arguments = {each.name: getattr(checked, key) for key, each in self._parameters.items()}
        call = partial(self._function, **arguments)
        result = call() if inspect.iscoroutinefunction(call) else await _in_thread(call)
        return await result if inspect.isawaitable(result) else result


def _field(parameter: inspect.Parameter) -> tuple[Any, Any]:
    """Return the type and default that declare a parameter as a Pydantic field."""
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[parameter.annotation, Field(alias=parameter.name)], default


async def _in_thread(call: Callable[[], Any]) -> Any:
    """Run a function in a daemon thread, and return its result.

    Not `to_thread`: a tool that hangs would hold one of its few workers, and then the exit.
    """
    future: Future[Any] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except Exception as error:  # wrapped, since a future cannot carry StopIteration
                future.set_exception(ToolError(_error_message(error)))
            except SystemExit as error:
                future.set_exception(ToolError(f"The tool exited with status {error.code}."))

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return await asyncio.wrap_future(future)


def _error_message(error: Exception) -> str:
    """Return an error's message for the model, with credentials masked."""
    if isinstance(error, ToolError):
        return str(error)
    # Libraries quote the address or the header that failed, with the key in it.
    message = _CREDENTIALS.sub("***", str(error))
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name):
            message = message.replace(value, "***")
    return f"{type(error).__name__}: {message}"


def _as_data(output: object) -> Any:
    """Return a tool's output as JSON data, or as cut text if it is too long."""
    if isinstance(output, str):
        return _sendable(output)
    text = to_json(output, inf_nan_mode="null").decode()
    return json.loads(text) if len(text) <= MOST_CHARACTERS else _sendable(text)


def _sendable(text: str) -> str:
    """Cut text to fit a prompt, and escape the lone surrogates that a file name can hold."""
    if len(text) > MOST_CHARACTERS and not isinstance(text, AlreadyCut):
        text = f"{text[:MOST_CHARACTERS]}… [cut after {MOST_CHARACTERS:,} characters]"
    return text.encode(errors="backslashreplace").decode()
