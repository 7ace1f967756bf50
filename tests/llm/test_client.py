import asyncio
import json
import socket
import subprocess
import sys
import traceback

import pytest
from pydantic import BaseModel

from scenebook import ReplyError, ScenebookError
from scenebook.llm import Client, ModelError, Usage
from tests.llm.scenes import VERDICT, rendered
from tests.llm.server import KEY, Cut, Hang, Raw, Status, Text

pytestmark = pytest.mark.usefixtures("model_server")


def _complete(client, prompt, **options):
    with client:
        return client.complete(prompt, **options)


def _stream(client, prompt, **options):
    with client, client.stream(prompt, **options) as stream:
        assert "".join(stream) == stream.reply.text
        return stream.reply


def _acomplete(client, prompt, **options):
    async def go():
        async with client:
            return await client.acomplete(prompt, **options)

    return asyncio.run(go())


def _astream(client, prompt, **options):
    async def go():
        async with client, client.astream(prompt, **options) as stream:
            assert "".join([piece async for piece in stream]) == stream.reply.text
            return stream.reply

    return asyncio.run(go())


whole = pytest.mark.parametrize("send", [_complete, _acomplete])
streamed = pytest.mark.parametrize("send", [_stream, _astream])
every_way = pytest.mark.parametrize("send", [_complete, _acomplete, _stream, _astream])


@every_way
def test_a_reply_carries_its_text_cost_and_origin(model_server, send):
    model_server.script("你好, world")
    prompt = rendered("<<#system>>\nBe kind.\n<<#user>>\nHi <<name>>", name="Ann")
    later = [{"role": "assistant", "content": "Hello"}, {"role": "user", "content": "Again"}]
    reply = send(Client(), prompt, messages=later)
    assert (reply.text, reply.data, reply.usage) == ("你好, world", None, Usage(10, 5))
    assert (reply.scene, reply.digest, reply.finish_reason) == ("greet", prompt.digest, "stop")
    assert model_server.requests[0]["messages"] == prompt.messages + later
    assert model_server.headers[0]["authorization"] == f"Bearer {KEY}"


@every_way
def test_usage_that_the_endpoint_left_out_is_marked_as_an_estimate(model_server, send):
    model_server.script(Text("12345678", usage=False))
    assert send(Client(), rendered("1234")).usage == Usage(5, 2, estimated=True)


def test_counting_sends_nothing(model_server):
    usage = Client().count_tokens(rendered("12345678北京"))
    assert (str(usage), model_server.requests) == ("about 8 tokens in, 0 out", [])


def test_the_call_beats_the_client_which_beats_the_scene(model_server):
    model_server.default = "ok"
    scene = rendered("---\nmodel: {name: own, temperature: 1, seed: 1, top_p: 1, n: 9}\n---\nHi")
    Client().complete(rendered())
    Client().complete(scene)
    Client("mine", settings={"seed": 2, "top_p": 0.5}).complete(scene, seed=3, min_p=0.1)
    assert [request["model"] for request in model_server.requests] == ["test-model", "own", "mine"]
    last = model_server.requests[-1]
    del last["messages"]
    assert last == {"model": "mine", "temperature": 1, "seed": 3, "top_p": 0.5, "min_p": 0.1}


def test_a_stored_prompt_chooses_no_endpoint_key_or_header(model_server):
    stored = {
        "base_url": f"{model_server.url}/elsewhere",
        "api_key": "theirs",
        "extra_headers": {"Authorization": "Bearer theirs"},
        "extra_body": {"user": "theirs"},
    }
    model_server.script("ok")
    Client().complete(rendered(f"---\nmodel: {json.dumps(stored)}\n---\nHi"))
    assert model_server.requests[0].keys() == {"model", "messages"}
    assert model_server.headers[0]["authorization"] == f"Bearer {KEY}"


@whole
def test_a_reply_that_does_not_fit_is_sent_back_with_feedback(model_server, send):
    model_server.script({"ok": "yes"}, 'Sorry: {"ok": true}')
    reply = send(Client(), rendered(VERDICT))
    assert (reply.data, reply.attempts, reply.usage) == ({"ok": True}, 2, Usage(20, 10))
    _, said, feedback = model_server.requests[1]["messages"]
    assert said == {"role": "assistant", "content": '{"ok": "yes"}'}
    assert "$.ok" in feedback["content"]


@whole
@pytest.mark.parametrize("reasks", [0, 2])
def test_reasking_is_bounded(model_server, send, reasks):
    model_server.default = Text('{"ok": tr', finish_reason="length")
    with pytest.raises(ReplyError, match="Raise max_tokens") as caught:
        send(Client(reasks=reasks), rendered(VERDICT))
    assert (caught.value.reply, len(model_server.requests)) == ('{"ok": tr', reasks + 1)


@streamed
def test_a_stream_is_checked_but_not_reasked(model_server, send):
    model_server.default = "prose"
    with pytest.raises(ReplyError, match="holds no JSON"):
        send(Client(), rendered(VERDICT))
    assert len(model_server.requests) == 1


@every_way
def test_into_gives_a_model(model_server, send):
    class Verdict(BaseModel):
        ok: bool

    model_server.script({"ok": True})
    assert send(Client(), rendered(), into=Verdict).data == Verdict(ok=True)


@every_way
def test_the_sdk_retries_what_may_pass(model_server, send):
    model_server.script(Status(429), Status(503), "at last")
    assert send(Client(), rendered()).text == "at last"


@every_way
@pytest.mark.parametrize(
    ("step", "status", "words"),
    [
        (Status(429, "slow down"), 429, "answered 429: slow down. Send fewer"),
        (Status(401, f"bad key {KEY}"), 401, "bad key ***. Set OPENAI_API_KEY."),
        (Status(404, "no such model"), 404, "Check the model's name"),
        (Cut(), None, "hung up"),
        (Hang(), None, "did not answer in time"),
    ],
)
def test_a_failure_names_the_scene_the_endpoint_and_the_way_out(
    model_server, send, step, status, words
):
    model_server.default = step
    with pytest.raises(ModelError) as caught:
        send(Client(retries=0, timeout=0.05 if isinstance(step, Hang) else 30), rendered())
    assert str(caught.value).startswith(f"Scene 'greet': {model_server.url} ")
    assert words in str(caught.value)
    assert caught.value.status == status
    assert KEY not in "".join(traceback.format_exception(caught.value))


@streamed
def test_a_stream_that_ends_politely_but_early_is_not_a_reply(model_server, send):
    model_server.script(Cut(clean=True))
    with pytest.raises(ModelError, match="stopped before the reply was complete"):
        send(Client(), rendered())


@pytest.mark.parametrize(
    "step",
    [Raw("<html>"), *(Raw(text, "application/json") for text in ("{}", '{"choices": []}', "{"))],
)
def test_another_kind_of_server_is_named_as_such(model_server, step):
    model_server.script(step)
    with pytest.raises(ModelError, match="not a reply of OpenAI's API"):
        _complete(Client(), rendered())


def test_an_endpoint_that_is_down_is_shown_without_its_password():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unheard.getsockname()[1]}/v1"
        client = Client(base_url=f"http://me:hunter2@{place}", retries=0)
        with pytest.raises(ModelError, match=f"http://{place} cannot be reached") as caught:
            client.complete(rendered())
    assert "hunter2" not in f"{caught.value} {client!r}"


def test_function_calls_are_put_together_from_their_pieces(model_server):
    deltas = [
        {"index": 0, "id": "c1", "function": {"name": "add", "arguments": '{"a"'}},
        {"index": 0, "function": {"arguments": ": 1}"}},
    ]
    choices = [*({"delta": {"tool_calls": [d]}} for d in deltas), {"finish_reason": "tool_calls"}]
    events = "".join(f"data: {json.dumps({'choices': [each]})}\n\n" for each in choices)
    model_server.script(Raw(events, "text/event-stream"))
    assert _stream(Client(), rendered(VERDICT)).tool_calls == (
        {"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}},
    )


def test_a_stream_left_early_has_no_reply(model_server):
    model_server.script("a long reply")
    with Client().stream(rendered()) as stream:
        assert next(stream) == "a lo"
    with pytest.raises(ScenebookError, match="has not ended"):
        _ = stream.reply


def test_one_client_serves_one_event_loop_after_another(model_server):
    model_server.script("one", "two")
    client = Client(retries=0)
    assert [asyncio.run(client.acomplete(rendered())).text for _ in "12"] == ["one", "two"]


@pytest.mark.parametrize(
    ("provider", "key", "form", "length"),
    [
        (None, KEY, "json_schema", "max_tokens"),
        ("openai", KEY, "json_schema", "max_completion_tokens"),
        ("DashScope", "from-dashscope", "json_object", "max_tokens"),
        ("deepseek", "from-deepseek", "json_object", "max_tokens"),
        ("ollama", "none", "json_schema", "max_tokens"),
        ("llama.cpp", "none", "json_schema", "max_tokens"),
    ],
)
def test_each_provider_gets_its_own_key_and_dialect(
    model_server, monkeypatch, provider, key, form, length
):
    monkeypatch.setenv("DASHSCOPE_API_KEY", "from-dashscope")
    monkeypatch.setenv("DEEPSEEK_API_KEY", "from-deepseek\n")
    monkeypatch.delenv("LLAMA_API_KEY", raising=False)
    model_server.script({"ok": True})
    Client(provider=provider, base_url=model_server.url).complete(rendered(VERDICT), max_tokens=9)
    [request] = model_server.requests
    assert model_server.headers[0]["authorization"] == f"Bearer {key}"
    assert (request["response_format"]["type"], request[length]) == (form, 9)
    assert request["messages"] == rendered(VERDICT).messages


@pytest.mark.parametrize(
    ("mode", "text"), [("off", VERDICT), ("object", VERDICT.replace("in JSON", "briefly"))]
)
def test_without_a_response_format_the_reply_is_still_checked(model_server, mode, text):
    model_server.script({"ok": False})
    assert Client(json_mode=mode).complete(rendered(text)).data == {"ok": False}
    assert "response_format" not in model_server.requests[0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"provider": "olama"}, "Did you mean 'ollama'"),
        ({"provider": "deepseek"}, "no API key for https://api.deepseek.com. Set DEEPSEEK_API_KEY"),
        ({"base_url": "localhost:8000"}, "base URL is malformed"),
        ({"api_key": "sk-…"}, "a character no key has"),
        ({"json_mode": "yes"}, "no JSON mode 'yes'"),
        ({"timeout": 0}, "must be above 0"),
    ],
)
def test_bad_options_are_refused_before_any_request(monkeypatch, options, words):
    monkeypatch.delenv("DEEPSEEK_API_KEY", raising=False)
    with pytest.raises(ScenebookError, match=words):
        Client(**options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"stop": {"a"}}, "cannot be sent as JSON"),
        ({"messages": [{"role": "user", "content": "\ud83d"}]}, "cannot be sent as JSON"),
        ({"messages": "Hi"}, "must be a list of messages"),
        ({"stream": True}, "Call stream"),
        ({"extra_body": "top_k=5"}, "`extra_body` must be a mapping"),
        ({"extra_headers": ["a"]}, "`extra_headers` must be a mapping"),
        ({"timeout": "30s"}, "number of seconds"),
    ],
)
def test_a_bad_call_is_not_blamed_on_the_endpoint(model_server, options, words):
    with pytest.raises(ScenebookError, match=words):
        Client().complete(rendered(), **options)
    assert model_server.requests == []


def test_a_missing_model_name_is_explained(model_server, monkeypatch):
    monkeypatch.delenv("SCENEBOOK_MODEL")
    with pytest.raises(ScenebookError, match="has no model to run on"):
        Client(provider="ollama", base_url=model_server.url).complete(rendered())
    model_server.script(Status(404))
    with pytest.raises(ModelError, match="No model was named"):
        Client().complete(rendered())


async def test_embeddings_keep_their_order_across_batches(model_server):
    texts = ["x" * length for length in range(1, 24)]
    expected = [[len(text), 1] for text in texts]
    async with Client(provider="dashscope", base_url=model_server.url) as client:
        assert client.embed(texts, model="e") == await client.aembed(texts, model="e") == expected
        with pytest.raises(ScenebookError, match="list of texts"):
            client.embed("one", model="e")
    assert [len(request["input"]) for request in model_server.requests] == [10, 10, 3] * 2


@every_way
def test_a_span_names_the_prompt_and_holds_none_of_its_text(model_server, monkeypatch, send):
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    from scenebook.prompts.prompt import Prompt

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    monkeypatch.setattr(Prompt, "version", 7)
    model_server.script("private", Status(400, "private"))
    prompt = rendered("private")
    send(Client(), prompt)
    with pytest.raises(ModelError):
        send(Client(), prompt)
    good, bad = (s for s in exporter.get_finished_spans() if s.name == "chat test-model")
    named = [good.attributes[f"scenebook.{key}"] for key in ("scene", "version", "digest")]
    assert named == ["greet", 7, prompt.digest]
    assert good.attributes["gen_ai.usage.output_tokens"] == 5
    assert (bad.status.is_ok, bad.attributes["error.type"]) == (False, "ModelError")
    assert "private" not in good.to_json() + bad.to_json()


def test_without_the_extra_the_error_names_it():
    code = "import sys; sys.modules['openai'] = None; import scenebook.llm as m; m.Client()"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "Calling a model needs the 'llm' extra" in result.stderr
