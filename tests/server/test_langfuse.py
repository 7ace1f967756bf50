import json
import os
import re

import httpx
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from langfuse import Langfuse
from langfuse.api import NotFoundError
from langfuse.api.core import ApiError
from langfuse.api.prompts.client import PromptsClient

from scenebook import Registry
from scenebook.prompts.content import Content
from scenebook.prompts.definition import Definition
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.prompt import Prompt
from scenebook.server.langfuse.form import from_langfuse, to_langfuse
from tests.support import example_in_docs, python, unavailable

PROMPTS = "/api/public/v2/prompts"


@pytest.fixture
def sdk():
    """The unmodified SDK. It keeps one client for each public key, so each gets its own."""
    with httpx.Client(trust_env=False, timeout=60) as transport:
        yield lambda server: Langfuse(
            public_key=f"pk-{server.editor_token[-8:]}",
            secret_key=server.editor_token,
            base_url=server.url,
            tracing_enabled=False,
            timeout=60,
            httpx_client=transport,
        )


def fetch(langfuse, name, **options):
    return langfuse.get_prompt(name, cache_ttl_seconds=0, max_retries=0, **options)


def publish(server, scene, text, **fields):
    with server.registry.edit() as repo:
        repo.publish(scene, user_prompt_template=text, **fields)


def test_the_sdk_creates_fetches_compiles_labels_and_lists_text_prompts(serve, url, sdk):
    server, name = serve(url, prefix="/p"), "客服/movie critic"
    langfuse = sdk(server)
    config = {"model": "small", "temperature": 0.2, "languages": ["en"]}
    created = langfuse.create_prompt(
        name=name,
        prompt="Rate {{ movie }} <<as is>>",
        labels=["production"],
        tags=["films"],
        config=config,
        commit_message="first",
    )
    fetched = fetch(langfuse, name)
    assert fetched == created
    with pytest.raises(Exception, match="no label 'v1'"):
        fetch(langfuse, name, label="v1")
    assert (fetched.prompt, fetched.config) == ("Rate {{ movie }} <<as is>>", config)
    assert (fetched.labels, fetched.commit_message) == (["production", "latest"], "first")
    native = server.registry.render(name, movie="沙丘")
    assert fetched.compile(movie="沙丘") == native.user == "Rate 沙丘 <<as is>>"
    assert native.model == {"name": "small", "temperature": 0.2}

    draft = langfuse.create_prompt(name=name, prompt="Judge {{movie}}", labels=["staging"])
    assert (draft.version, draft.tags, draft.config) == (2, ["films"], {})
    asked = [{}, {"version": 1}, {"label": "staging"}, {"label": "latest"}]
    assert [fetch(langfuse, name, **each).version for each in asked] == [1, 1, 2, 2]
    updated = langfuse.update_prompt(name=name, version=2, new_labels=["production"])
    assert updated.labels == ["production", "staging", "latest"]
    assert server.registry.get(name).version == 2

    publish(server, "plain", "Hi", system_prompt="Be kind")
    with pytest.raises(ApiError, match="`filter` is not supported"):
        langfuse.api.prompts.list(filter='[{"type": "number", "column": "version"}]')
    listed = langfuse.api.prompts.list(limit=1, page=2)
    assert (listed.meta.total_items, listed.meta.total_pages) == (2, 2)
    assert [(each.name, each.versions, each.type) for each in listed.data] == [
        (name, [1, 2], "text")
    ]
    for query, expected in [
        ("tag=films", {name: [1, 2]}),
        ("version=2", {name: [2]}),
        ("label=production", {"plain": [1], name: [2]}),
        ("name=plain&fromUpdatedAt=2020-01-01T00:00:00Z", {"plain": [1]}),
        ("toUpdatedAt=2020-01-01T00:00:00", {}),
    ]:
        found = server.reader.get(f"{PROMPTS}?{query}").json()["data"]
        assert {each["name"]: each["versions"] for each in found} == expected


@pytest.fixture
def needs_list_v3():
    if not hasattr(PromptsClient, "list_v3"):
        unavailable("Langfuse's SDK is older than 5.4")


def test_the_sdk_lists_by_cursor(serve, url, sdk, needs_list_v3):
    server = serve(url)
    api = sdk(server).api.prompts
    publish(server, "b", "One", meta={"tags": ["old"]})
    publish(server, "b", "Two", system_prompt="Be kind", meta={"tags": ["new"]}, activate=False)
    publish(server, "草稿/c", "Draft", activate=False)
    first = api.list_v3(limit=1)
    publish(server, "a", "Made between two pages")
    second = api.list_v3(limit=1, cursor=first.meta.cursor)
    assert [
        (each.name, each.type, each.tags, each.latest_version, each.production_version)
        for each in first.data + second.data
    ] == [("b", "chat", ["new"], 2, 1), ("草稿/c", "text", [], 1, None)]
    assert first.data[0].production_version_created_at <= first.data[0].latest_version_created_at
    assert (second.meta.cursor, second.data[0].production_version_created_at) == (None, None)
    assert api.list_v3(tag="old", version=1).data == first.data
    assert [each.name for each in api.list_v3(label="production").data] == ["a", "b"]
    for refused in ({"cursor": "nonsense"}, {"filter": '[{"column": "name"}]'}):
        with pytest.raises(ApiError, match=next(iter(refused))):
            api.list_v3(**refused, request_options={"max_retries": 0})


def test_the_manuals_script_saves_every_version(server, cli, tmp_path, needs_list_v3):
    names = [f"客服/critic {number:02}" for number in range(11)]  # two pages
    for name in names:
        publish(server, name, "Hi <<name>>")
    publish(server, names[0], "Deleted", activate=False)
    publish(server, names[0], "Hello <<name>>")
    assert cli("purge", f"{names[0]}@2", "--db", server.database_url).code == 0
    keys = {"LANGFUSE_PUBLIC_KEY": "any", "LANGFUSE_SECRET_KEY": server.reader_token}
    place = {"LANGFUSE_BASE_URL": server.url, "no_proxy": "127.0.0.1"}
    python(example_in_docs("moving-in.md", "list_v3"), cwd=tmp_path, env=os.environ | keys | place)
    saved, copy = tmp_path / "langfuse.jsonl", f"sqlite:///{tmp_path}/copy.db"
    assert len(saved.read_text("utf-8").splitlines()) == 12
    assert cli("import", saved, "--db", copy).code == 0
    with Registry(copy) as prompts:
        texts = [prompts.render(name, name="Ann").text for name in names]
    assert texts == ["Hello Ann", *["Hi Ann"] * 10]


def test_the_sdk_creates_fetches_and_compiles_chat_prompts(server, sdk):
    langfuse = sdk(server)
    messages = [
        {"role": "system", "content": "You are {{persona}}.\n"},
        {"role": "user", "content": "Say <<#end>>"},
        {"role": "assistant", "content": "Done"},
        {"type": "placeholder", "name": "history"},
        {"role": "user", "content": "{{question}}"},
    ]
    langfuse.create_prompt(name="chat", type="chat", prompt=messages, labels=["production"])
    values = {"persona": "kind", "question": "Why?", "history": [{"role": "user", "content": "Hi"}]}
    compiled = fetch(langfuse, "chat", type="chat").compile(**values)
    assert compiled == server.registry.render("chat", **values).messages
    said = ["You are kind.\n", "Say <<#end>>", "Done", "Hi", "Why?"]
    assert [message["content"] for message in compiled] == said
    with pytest.raises(NotFoundError):
        fetch(langfuse, "missing")


def test_a_scene_is_served_with_braces_and_its_includes_expanded(server, sdk):
    publish(server, "rules", 'Reply as {"to": {"name": "$name"}}', syntax="dollar")
    schema = {"type": "object"}
    publish(server, "ask", "<<q>>", system_prompt="<<#include rules>>!", output_schema=schema)
    fetched = fetch(sdk(server), "ask", type="chat")
    assert fetched.prompt[0]["content"] == 'Reply as {"to": {"name": "{{name}}"}}!'
    assert (
        fetched.compile(name="A", q="?") == server.registry.render("ask", name="A", q="?").messages
    )
    assert fetched.config["response_format"]["json_schema"]["schema"] == schema


def test_a_reference_to_another_prompt_becomes_an_include(server):
    publish(server, "rules", "Be brief.")
    body = {"name": "ask", "prompt": "@@@langfusePrompt:name=rules|label=production@@@ {{q}}"}
    assert server.editor.post(PROMPTS, json=body).json()["prompt"] == "Be brief. {{q}}"
    publish(server, "rules", "Be kind.")
    assert server.reader.get(f"{PROMPTS}/ask?version=1").json()["prompt"] == "Be kind. {{q}}"


def test_logic_gets_a_clear_error_and_never_a_wrong_text(server, sdk):
    publish(server, "inner", "a\n<<#if x>>y<<#end>>")
    cases = [
        ("<<#include inner>>", {}, "<<#if x>> (inner@1, user_prompt_template, line 2)"),
        ("<<#for t in tools>><<t>><<#end>>", {}, "<<#for t in tools>>"),
        ("<<page|untrusted>>", {}, "<<page|untrusted>>"),
        ("<<user.name>>", {}, "<<user.name>>"),
        ("<<#image photo>>", {}, "<<#image photo>>"),
        ("<<#file notes.txt>>", {}, "<<#file notes.txt>>"),
        ("Write {{name}} here", {}, "a literal {{"),
        ("{<<name>>}", {}, "a { right before a placeholder"),
        ("<<tone>>", {"variables": {"tone": {"default": "dry"}}}, "optional variable 'tone'"),
    ]
    langfuse = sdk(server)
    for number, (text, fields, said) in enumerate(cases):
        publish(server, f"case{number}", text, **fields)
        with pytest.raises(ApiError) as refused:
            fetch(langfuse, f"case{number}")
        assert refused.value.status_code == 400
        assert said in refused.value.body["message"]


def test_an_edit_made_here_loses_the_clients_leeway_and_commit_message(server):
    body = {"name": "a", "prompt": "{{#x}}y{{/x}}", "labels": ["production"], "commitMessage": "m"}
    assert server.editor.post(PROMPTS, json=body).json()["prompt"] == body["prompt"]
    publish(server, "a", "<<q>> {{literal}}", syntax="angle", allow_breaking=True)
    assert server.reader.get(f"{PROMPTS}/a").json()["code"] == "not_expressible"
    publish(server, "a", "<<q>>")
    assert server.reader.get(f"{PROMPTS}/a").json()["commitMessage"] is None


def test_a_refused_create_stores_nothing(server):
    publish(server, "greet", "Hi")

    def chat(**message):
        return {"type": "chat", "prompt": [message]}

    for body, status, said in [
        ({"prompt": "Hi {{name}}", "labels": ["production"]}, 409, "newly require 'name'"),
        ({"prompt": "Yo", "labels": ["7"]}, 400, "cannot be a label"),
        ({"prompt": "Yo", "type": "chat"}, 400, "a list of messages"),
        ({"prompt": "@@@langfusePrompt:name=none|version=1@@@"}, 422, "Cannot include"),
        (chat(role="tool", content="x"), 400, "the role 'tool'"),
        (chat(role="user", content=" "), 400, "Message 1 is empty"),
        (chat(role="user", content="x", tool_calls=[]), 422, "tool_calls"),
        (chat(type="placeholder", name="a>>b"), 400, "Name placeholder 1"),
    ]:
        refused = server.editor.post(PROMPTS, json={"name": "greet", **body})
        assert (refused.status_code, said in refused.json()["message"]) == (status, True), body
    assert len(server.reader.get("/api/v1/versions/greet").json()) == 1


def test_recorded_prompts_come_back_as_they_were(server, corpus):
    for file in ("text_prompt_response.json", "chat_prompt_response.json"):
        recorded = json.loads((corpus / "langfuse" / file).read_text(encoding="utf-8"))
        served = server.editor.post(PROMPTS, json=recorded).json()
        for key in ("name", "type", "prompt", "config", "tags", "commitMessage"):
            assert served[key] == recorded[key]


FRAGMENTS = [
    "{{a}}",
    "{{b.c}}",
    "{{",
    "}}",
    "{",
    "<<a>>",
    "<<#user>>",
    "<",
    ">",
    "\\",
    "\n",
    "\r",
    " ",
    "字",
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join).filter(str.strip)
MESSAGES = st.one_of(
    st.fixed_dictionaries(
        {"role": st.sampled_from(["system", "user", "assistant"]), "content": TEXTS}
    ),
    st.just({"type": "placeholder", "name": "history"}),
)


def unpadded(prompt):
    """Clients read {{ a }} as {{a}}, and a prompt of several turns comes back that way."""
    return re.sub(r"\{\{ *([^\s{}]+) *\}\}", r"{{\1}}", json.dumps(prompt, sort_keys=True))


@example("{{ a }}")
@example([{"role": "assistant", "content": "{{ a }}"}])
@example([{"role": role, "content": "{{a}}\r"} for role in ("user", "assistant", "user")])
@given(TEXTS | st.lists(MESSAGES, min_size=1, max_size=4))
def test_what_a_client_sends_is_what_it_gets(sent):
    content = Content().replacing(**from_langfuse(sent, None, [], None))
    served = to_langfuse(Prompt(LinkedVersion(Definition("a", 1, content), {})))["prompt"]
    assert unpadded(served) == unpadded(sent)
    assert served == sent or content.syntax == "angle"
