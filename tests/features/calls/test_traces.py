"""Spans of the real Langfuse and OpenAI SDKs, against a scripted model."""

import asyncio
import json
import threading

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from scenebook import KeepCalls, Registry
from scenebook.llm import Client
from scenebook.otel import PromptSpanProcessor
from tests.support import publish, python

# In a process of its own, since importing langfuse.openai patches the OpenAI SDK for good.
TWO_IN_FLIGHT = """
    import asyncio, json, sys
    from langfuse import Langfuse
    from langfuse.openai import AsyncOpenAI
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    from scenebook import KeepCalls, Registry
    from scenebook.otel import PromptSpanProcessor

    url, model_url = sys.argv[1:]
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(PromptSpanProcessor())
    langfuse = Langfuse(
        public_key="pk", secret_key="sk", base_url=model_url,
        tracer_provider=provider, span_exporter=exporter,
    )
    prompts = Registry(url, keep_calls=KeepCalls())
    renders = [prompts.render("answer", question="Hi"), prompts.render("triage")]

    async def send(client, rendered):
        with rendered.trace():
            await asyncio.sleep(0)  # so that the other task enters its block first
            await client.chat.completions.create(**rendered.to_openai_chat(model="m"))

    async def main():
        async with AsyncOpenAI(base_url=model_url, api_key="none") as client:
            await asyncio.gather(*(send(client, each) for each in renders))
            outside = [{"role": "user", "content": "Outside"}]
            await client.chat.completions.create(model="m", messages=outside)

    asyncio.run(main())
    langfuse.flush()
    print(json.dumps([
        {**span.attributes, "trace": f"{span.context.trace_id:032x}"}
        for span in exporter.get_finished_spans()
    ]))
"""


@pytest.fixture
def prompts(sqlite_url):
    with Registry(sqlite_url, keep_calls=KeepCalls()) as opened:
        publish(opened, "answer", "Old")
        publish(opened, "answer", "Answer <<question>>", allow_breaking=True)
        publish(opened, "triage", "Triage as JSON", output_schema={"type": "object"})
        yield opened


@pytest.fixture
def exporter(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(PromptSpanProcessor())
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    assert provider.force_flush()
    return exporter


def test_langfuses_generations_name_their_own_prompts(prompts, sqlite_url, model_server):
    both_in_flight = threading.Barrier(2, timeout=30)
    model_server.script(*[lambda _: f"Reply {both_in_flight.wait()}"] * 2, "Reply")
    spans = json.loads(python(TWO_IN_FLIGHT, sqlite_url, model_server.url))
    assert [each["langfuse.observation.type"] for each in spans] == ["generation"] * 3
    for text, name, version in (("Answer Hi", "answer", 2), ("Triage as JSON", "triage", 1)):
        (span,) = (each for each in spans if text in each["langfuse.observation.input"])
        assert span["langfuse.observation.prompt.name"] == span["gen_ai.prompt.name"] == name
        assert span["langfuse.observation.prompt.version"] == version
        assert span["gen_ai.prompt.version"] == span["llm.prompt_template.version"] == str(version)
        assert prompts.call(span["scenebook.receipt"]).trace_id == span["trace"]
    assert "Outside" in spans[2]["langfuse.observation.input"]
    assert not [name for name in spans[2] if "prompt" in name or "scenebook" in name]


def test_a_call_made_inside_a_span_has_its_trace_and_a_span_has_no_values(prompts, exporter):
    with trace.get_tracer("app").start_as_current_span("request") as request:
        rendered = prompts.render("answer", question="PRIVATE")
        trace_id = f"{request.get_span_context().trace_id:032x}"
        assert prompts.call(rendered).trace_id == trace_id
        with rendered.trace():
            trace.get_tracer("app").start_span("inner").end()
    inner, outer = exporter.get_finished_spans()
    assert (inner.attributes["prompt.id"], dict(outer.attributes)) == ("answer", {})
    assert "PRIVATE" not in inner.to_json()
    assert prompts.calls(search=trace_id) == [prompts.call(rendered)]


def test_our_client_labels_its_span_and_not_those_of_a_streams_reader(
    prompts, exporter, model_server
):
    model_server.script("{}", "One two", "One two")

    async def read(client):
        async for _ in client.astream(prompts.render("answer", question="Hi")):
            trace.get_tracer("app").start_span("reader").end()
        await client.aclose()

    with Client() as client:
        client.complete(rendered := prompts.render("triage"))
        for _ in client.stream(prompts.render("answer", question="Hi")):
            trace.get_tracer("app").start_span("reader").end()
        asyncio.run(read(client))
    spans = exporter.get_finished_spans()
    assert {len(each.attributes) for each in spans if each.name == "reader"} == {0}
    chats = [each.attributes for each in spans if each.name.startswith("chat")]
    assert [(each["gen_ai.prompt.name"], each["gen_ai.output.type"]) for each in chats] == [
        ("triage", "json"),
        *[("answer", "text")] * 2,
    ]
    assert f":{chats[0]['server.port']}/" in model_server.url
    assert chats[0]["gen_ai.usage.cache_read.input_tokens"] == 0
    assert prompts.call(rendered).trace_id
