import asyncio
import json
import socket
import subprocess
import sys
import traceback

import genai_prices
import pytest
from pydantic import BaseModel

from scenebook import ReplyError, ScenebookError
from scenebook.llm import Client, ModelError, Usage
from tests.llm.scenes import VERDICT, rendered
from tests.llm.server import KEY, Cut, Hang, ModelServer, Raw, Status, Text
from tests.template.scenes import compile_scene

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
        ("openai", KEY, "json_schema", "max_tokens"),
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
        ({"base_url": "https://api.deepseek.com"}, "Set DEEPSEEK_API_KEY"),
        ({"base_url": "http://api.openai.com/v1"}, "key unencrypted"),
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

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    model_server.script("private", Status(400, "private"))
    prompt = compile_scene("private").render()
    send(Client(), prompt)
    with pytest.raises(ModelError):
        send(Client(), prompt)
    good, bad = (s for s in exporter.get_finished_spans() if s.name == "chat test-model")
    named = [good.attributes[f"scenebook.{key}"] for key in ("scene", "version", "digest")]
    assert named == ["main", 1, prompt.digest]
    assert good.attributes["gen_ai.usage.output_tokens"] == 5
    assert (bad.status.is_ok, bad.attributes["error.type"]) == (False, "ModelError")
    assert "private" not in good.to_json() + bad.to_json()


def test_without_the_extra_the_error_names_it():
    code = "import sys; sys.modules['openai'] = None; import scenebook.llm as m; m.Client()"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "Calling a model needs the 'llm' extra" in result.stderr


@pytest.fixture
def openai_account(monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-private")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private\nauthorization: Bearer private")


@whole
@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({}, "none"),
        ({"provider": "openai"}, "none"),
        ({"provider": "ollama"}, "none"),
        ({"api_key": "its-own"}, "its-own"),
    ],
)
def test_another_endpoint_gets_nothing_of_the_openai_account(openai_account, send, options, key):
    with ModelServer() as other:
        send(Client(base_url=other.script("ok").url, **options), rendered())
    assert other.headers[0]["authorization"] == f"Bearer {key}"
    assert "private" not in repr(other.headers)


def test_the_configured_endpoint_gets_the_whole_account(model_server, openai_account):
    _complete(Client(base_url=f"{model_server.script('ok').url}/"), rendered())
    sent = [model_server.headers[0][name] for name in ("openai-organization", "x-team")]
    assert sent == ["org-private", "private"]


def test_an_endpoint_that_wants_a_key_says_how_to_give_one(model_server):
    model_server.script(Status(401))
    with pytest.raises(ModelError, match="set OPENAI_BASE_URL to this endpoint"):
        _complete(Client(base_url=f"{model_server.url}/other"), rendered())


@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
def test_an_unlisted_host_gets_the_length_limit_as_it_was_written(model_server, name):
    model_server.script("ok")
    _complete(Client(), rendered("---\nmodel: {max_tokens: 5}\n---\nHi"), **{name: 9})
    assert {k: v for k, v in model_server.requests[0].items() if "max" in k} == {name: 9}


def test_stream_options_can_be_left_out_and_never_go_with_a_whole_reply(model_server):
    model_server.default = lambda body: (
        Status(422, "stream_options is not permitted") if "stream_options" in body else "ok"
    )
    with pytest.raises(ModelError, match="stream_options=None"):
        _stream(Client(), rendered())
    assert _stream(Client(settings={"stream_options": None}), rendered()).text == "ok"
    assert _complete(Client(), rendered(), stream_options={"include_usage": True}).text == "ok"


@pytest.mark.parametrize(("size", "sent"), [(None, [32, 8]), (25, [25, 15])])
def test_the_batch_size_is_modest_and_can_be_set(model_server, size, sent):
    with Client() as client:
        assert len(client.embed(["x"] * 40, model="e", batch_size=size)) == 40
    assert [len(request["input"]) for request in model_server.requests] == sent


def body(message=None, finish_reason="stop", **more):
    choice = {"message": message, "finish_reason": finish_reason}
    return Raw(json.dumps({"choices": [choice], **more}), "application/json")


def chunks(*deltas):
    choices = [*({"delta": delta} for delta in deltas), {"finish_reason": "stop"}]
    events = "".join(f"data: {json.dumps({'choices': [each]})}\n\n" for each in choices)
    return Raw(events, "text/event-stream")


def piece(name=None, arguments=None, **keys):
    return {"tool_calls": [{**keys, "function": {"name": name, "arguments": arguments}}]}


@pytest.mark.parametrize(
    "deltas",
    [
        [piece("weather", '{"a": 1}', id="a"), piece("time", "{}", id="b")],
        [piece("weather", '{"a": 1}', id="a", index=0), piece("time", "{}", id="b", index=0)],
        [piece("weather", '{"a": 1}'), piece("time", "")],
        [piece("weather", {"a": 1}, id="a"), piece("time", None, id="a")],
        [piece("weather", '{"a"', id="a"), piece("time", "{}", id="b"), piece("", ": 1}", id="a")],
        [
            piece("weather", '{"a"', id="a", index=0),
            piece("time", "{}", id="b", index=1),
            piece("weather", ": 1}", index=0),
        ],
    ],
)
def test_streamed_calls_stay_apart_however_they_are_numbered(model_server, deltas):
    model_server.script(chunks(*deltas))
    calls = _stream(Client(), rendered()).tool_calls
    assert [tuple(call["function"].values()) for call in calls] == [
        ("weather", '{"a": 1}'),
        ("time", "{}"),
    ]
    assert len({call["id"] for call in calls} - {None}) == 2


@pytest.mark.parametrize(("send", "step"), [(_complete, body), (_stream, chunks)])
def test_a_signature_goes_back_with_its_call(model_server, send, step):
    signed = {"google": {"thought_signature": "abc"}}
    model_server.script(step(piece("time", "{}", id="a", extra_content=signed)), "ok")
    said = {"role": "assistant", "tool_calls": send(Client(), rendered()).tool_calls}
    send(Client(), rendered(), messages=[said])
    assert model_server.requests[1]["messages"][-1]["tool_calls"][0]["extra_content"] == signed


@pytest.mark.parametrize("send", [_complete, _stream])
@pytest.mark.parametrize(
    ("step", "words"),
    [
        (Text(None, "content_filter"), "filtered the reply"),
        (Text("It beg", "SAFETY"), "filtered the reply"),
        (Text("It beg", "insufficient_system_resource"), "broke the reply off"),
        (Text("", "malformed_function_call"), "'malformed_function_call'"),
        (Text("", "length"), "Raise max_tokens"),
    ],
)
def test_a_reply_that_was_withheld_is_not_an_answer(model_server, send, step, words):
    model_server.script(step)
    with pytest.raises(ModelError, match=words):
        send(Client(), rendered())


@pytest.mark.parametrize(
    "sent",
    [
        {"error": {"code": 502, "message": f"no credit for {KEY}"}},
        {"choices": [{"message": {}, "error": {"code": 502, "message": f"no credit for {KEY}"}}]},
    ],
)
def test_an_error_inside_a_200_is_an_error(model_server, sent):
    model_server.script(Raw(json.dumps(sent), "application/json"))
    with pytest.raises(ModelError, match=r"answered 502: no credit for \*\*\*"):
        _complete(Client(), rendered())


@pytest.mark.parametrize("odd", ["\ud83d", " \n", None])
def test_nothing_odd_in_a_reply_stops_the_next_request(model_server, odd):
    model_server.script(body({"content": odd}, usage={"prompt_tokens": "many"}), {"ok": True})
    assert _complete(Client(), rendered(VERDICT)).data == {"ok": True}
    assert model_server.requests[1]["messages"][1]["content"].strip()


def test_an_emoji_split_between_chunks_is_whole(model_server):
    model_server.script(chunks({"content": "a\ud83d"}, {"content": "\ude00"}))
    assert _stream(Client(), rendered()).text == "a😀"


COUNTS = {
    "prompt_tokens": 1000,
    "completion_tokens": 100,
    "prompt_tokens_details": {"cached_tokens": 500},
}


def test_cost_counts_what_was_written_to_the_cache(model_server):
    counts = COUNTS | {"prompt_tokens_details": {"cached_tokens": 200, "cache_write_tokens": 700}}
    model_server.script(body({"content": "ok"}, usage=counts))
    usage = _complete(Client("gpt-5.6-sol", provider="openai"), rendered()).usage
    reply = {"model": "gpt-5.6-sol", "usage": counts}
    theirs = genai_prices.extract_usage(reply, provider_id="openai", api_flavor="chat")
    assert usage.cache_write_tokens == 700
    assert usage.cost == pytest.approx(float(theirs.calc_price().total_price))


@pytest.mark.parametrize("provider", [None, "openai"])
def test_the_client_sends_what_the_users_own_call_would(model_server, monkeypatch, provider):
    monkeypatch.setenv("SCENEBOOK_MODEL", "gpt-6-luna")
    prompt = compile_scene("Hi", model={"temperature": 0, "max_tokens": 9, "stop": "x"}).render()
    model_server.script("ok")
    _complete(Client(provider=provider), prompt)
    assert model_server.requests == [prompt.to_openai_chat(model="gpt-6-luna")]
    assert model_server.requests[0].keys() == {"model", "messages", "max_completion_tokens"}


def test_counting_includes_the_tools():
    tools = [{"name": "search", "description": "Finds a page. " * 30}]
    prompt = compile_scene("Hi", model={"name": "gpt-6-astra", "tools": tools}).render()
    assert 110 < Client().count_tokens(prompt).input_tokens < 140


def test_metrics_cover_every_attempt_at_the_list_price(model_server):
    model_server.script(*(body({"content": t}, usage=COUNTS) for t in ("prose", '{"ok": true}')))
    reply = _complete(Client("gpt-4.1-mini", provider="openai"), rendered(VERDICT))
    assert reply.metrics == {
        "seconds": reply.seconds,
        "schema_failures": 1,
        "input_tokens": 2000,
        "cached_tokens": 1000,
        "output_tokens": 200,
        "cost": pytest.approx((1000 * 0.40 + 1000 * 0.10 + 200 * 1.60) / 1e6),
    }
    assert str(reply.usage) == "2,000 tokens in (1,000 cached), 200 out, $0.00082"


@pytest.mark.parametrize(
    ("model", "provider"), [("unheard-of", "openai"), ("gpt-4.1-mini", None), ("gpt-4o", "ollama")]
)
def test_an_unknown_price_is_no_cost_and_not_zero(model_server, model, provider):
    model_server.script("ok")
    reply = _complete(Client(model, provider=provider, base_url=model_server.url), rendered())
    assert (reply.usage.cost, "cost" in reply.metrics) == (None, False)
    assert (Usage(1, 1, cost=0.5) + reply.usage).cost is None
    assert (Usage(1, 1, cost=0.5) + Usage()).cost == 0.5


def test_a_reply_that_never_fits_still_has_its_metrics(model_server):
    model_server.default = "prose"
    with pytest.raises(ReplyError) as caught:
        _complete(Client(), rendered(VERDICT))
    assert [caught.value.metrics[name] for name in ("schema_failures", "input_tokens")] == [2, 20]
