"""Two versions, the same values, one model: the replies side by side."""

import asyncio
import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from scenebook.errors import MissingVariableError, ReplyError, ScenebookError, StoreError
from scenebook.features.browsing import Records, reading
from scenebook.prompts.prompt import Prompt
from scenebook.prompts.providers.settings import without_none
from scenebook.prompts.rendered import Rendered
from scenebook.prompts.setting_names import model_name
from scenebook.prompts.variables import Variable
from scenebook.runtime.registry import Registry
from scenebook.server.console.frame import Form, Number, Posted, page
from scenebook.server.console.preview import SAMPLE, sample_values, shown_messages
from scenebook.server.dependencies import Prompts, Writer
from scenebook.server.problems import Problem, problem_of

if TYPE_CHECKING:
    from scenebook.llm import Client, Reply

router = APIRouter()

_SETTINGS = ("model", "temperature", "top_p", "max_tokens", "max_completion_tokens")


@dataclass
class Side:
    """`overruled` has each setting of the version's that the server's replaces: name, own, sent."""

    number: int
    prompt: Prompt | None = None
    messages: list[tuple[str, str]] = field(default_factory=list)
    overruled: list[tuple[str, Any, Any]] = field(default_factory=list)
    reply: "Reply | None" = None
    text: str = ""
    fault: str | None = None


@router.get("/try")
def choose(
    request: Request, prompts: Prompts, _: Writer, name: str, a: Number = None, b: Number = None
) -> Response:
    _client_of(request)
    context = _context(prompts, Posted(name=name, a=str(a or 0), b=str(b or 0)))
    return page(request, "trial", **context, missing=[], has_run=False)


@router.post("/try")
async def run(request: Request, prompts: Prompts, _: Writer, form: Form) -> Response:
    """On the event loop, so that a call can be dropped when its visitor cancels."""
    client = _client_of(request)
    context = await run_in_threadpool(_context, prompts, form)
    missing = [v.name for v in context["variables"] if v.required and not form[SAMPLE + v.name]]
    if not missing:
        asking = asyncio.gather(*(_ask(client, form, side) for side in context["sides"]))
        watching = asyncio.ensure_future(request.receive())  # all that is left is a disconnect
        either: list[asyncio.Future[Any]] = [asking, watching]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        watching.cancel()
        if asking.cancel():
            await asyncio.gather(asking, return_exceptions=True)
            return Response(status_code=499)
        asking.result()
    context |= {"missing": missing, "has_run": not missing}
    return await run_in_threadpool(lambda: page(request, "trial", **context))


def _client_of(request: Request) -> "Client":
    client: Client | None = request.app.state.model_client
    if client is None:
        raise Problem(404, "no_model", "Start the server with a model to run versions here.")
    return client


def _context(prompts: Registry, form: Posted) -> dict[str, Any]:
    with reading(prompts) as records:
        scene = records.scene_of(form["name"])
        active = records.active(scene)
        first = form.number("a") or active or records.newest(scene)
        numbers = records.numbers_near(scene, first, form.number("b"))
        second = form.number("b") or next((each for each in numbers if each != first), first)
        sides = [_side(records, scene, number) for number in (first, second)]
    return {
        "name": scene,
        "active": active,
        "numbers": numbers,
        "sides": sides,
        "variables": _variables_of(side.prompt for side in sides if side.prompt),
        "form": form,
    }


def _side(records: Records, scene: str, number: int) -> Side:
    """One side's failure must not hide the other."""
    try:
        return Side(number, records.prompt(scene, number))
    except StoreError:
        raise
    except ScenebookError as error:
        return Side(number, fault=str(error))


def _variables_of(prompts: Iterable[Prompt]) -> list[Variable]:
    variables: dict[str, Variable] = {}
    for name, variable in (item for prompt in prompts for item in prompt.variables.items()):
        known = variables.get(name, variable)
        variables[name] = replace(
            known,
            required=known.required or variable.required,
            description=known.description or variable.description,
        )
    return list(variables.values())


async def _ask(client: "Client", form: Posted, side: Side) -> None:
    from scenebook.llm.client import transport_of

    if (prompt := side.prompt) is None:
        return
    seconds = transport_of(client).timeout
    try:
        rendered = await run_in_threadpool(lambda: prompt.render(**sample_values(prompt, form)))
        side.messages, side.overruled = shown_messages(rendered), _overruled(client, rendered)
        async with asyncio.timeout(seconds):  # for all attempts together: someone is waiting
            side.reply = await client.acomplete(rendered)
    except TimeoutError:
        side.fault = f"The model did not answer within {seconds:g} s. Try again."
    except ReplyError as error:
        side.text, side.fault = error.reply, str(error)
    except MissingVariableError as error:
        side.fault = f"The sample values do not hold {', '.join(error.names)}."
    except ScenebookError as error:
        side.fault = problem_of(error).detail
    else:
        data = side.reply.data or side.reply.tool_calls
        side.text = (
            json.dumps(data, ensure_ascii=False, indent=2, default=str) if data else side.reply.text
        )
        if not side.text.strip():
            side.fault = "The model sent an empty reply."


def _overruled(client: "Client", rendered: Rendered) -> list[tuple[str, Any, Any]]:
    from scenebook.llm.client import prepare_call

    # Not fitted to the scene's model, which may refuse what the client's model takes.
    own = without_none({**rendered.to_openai_chat(model=None), "model": model_name(rendered.model)})
    sent = prepare_call(client, rendered).body
    both = (key for key in _SETTINGS if key in own and key in sent)
    return [(key, own[key], sent[key]) for key in both if own[key] != sent[key]]
