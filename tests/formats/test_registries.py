"""Langfuse and MLflow, which bring versions and labels."""

import gzip
import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from scenebook import Registry

SCHEMA = {"type": "object", "properties": {"ok": {"type": "boolean"}}}


def record(version, prompt, *labels, name="greet", **more):
    return {"name": name, "version": version, "prompt": prompt, "labels": list(labels), **more}


def as_file(data):
    return {"export.json": json.dumps(data)}


def test_versions_and_labels(imports_on_each_engine):
    imports = imports_on_each_engine
    records = [
        record("7", "Yo {{name}}", "staging", "latest"),
        record(2, "Hi {{ name }}", "production", updatedAt="1"),
        record(1, "Hello"),
    ]
    imports(as_file([*records, records[1]]))
    assert "The import has 3 versions" in imports.outcome.err  # the table has only the live one
    assert imports.said("greet", name="Ann") == [("user", "Hi Ann")]
    assert imports.get("greet").user_prompt_template == "Hi {{ name }}"
    assert imports.scenes()["greet"].labels == {"production": 2, "staging": 3}
    assert [imports.get(f"greet@{each}").meta["version"] for each in (1, 2, 3)] == [1, 2, 7]

    records[1]["updatedAt"] = "2"
    assert imports(as_file(records), "--json").outcome.json["scenes"][0]["result"] == "unchanged"
    assert imports.get("greet@latest").version == 3


@pytest.mark.parametrize("text", ["Text {n}", "Only the settings change"])
def test_importing_a_long_history_twice_takes_linear_steps(imports, text):
    def steps(count):
        numbers, name = range(1, count + 1), f"s{count}"
        files = as_file(
            [record(n, text.format(n=n), name=name, config={"seed": n}) for n in numbers]
        )
        calls = []
        sys.setprofile(lambda *_: calls.append(None))
        try:
            for _ in range(2):
                imports(files, "--live", "latest")
        finally:
            sys.setprofile(None)
        assert "unchanged" in imports.outcome.out
        return len(calls)

    _, few, more, most = map(steps, (1, 50, 100, 200))  # the first loads the modules
    assert most - more < 2.2 * (more - few)


def test_a_label_that_moved_back_is_reported(imports):
    imports(as_file([record(1, "a"), record(2, "b", "staging")]))
    moved = as_file([record(1, "a", "staging"), record(2, "b")])
    assert "To move it: scenebook label greet@1 staging" in imports(moved).outcome.err
    assert imports.cli("label", "greet@1", "staging", "--db", imports.url).code == 0
    assert "To move it" not in imports(moved).outcome.err


@pytest.mark.parametrize(
    ("first", "second", "options", "live"),
    [
        (["prod"], ["latest"], [], "old"),
        (["Production"], ["staging"], [], "old"),
        (["champion"], ["challenger"], [], "old"),
        (["production"], ["live"], [], "old"),
        (["dev"], [], [], "new"),
        ([], ["blue"], [], "new"),
        (["blue"], ["production"], ["--live", "absent", "--live", "blue"], "old"),
        (["blue"], [], ["--live", "latest"], "new"),
    ],
)
def test_the_version_that_is_marked_live_is_active(imports, first, second, options, live):
    imports(as_file([record(1, "old", *first), record(2, "new", *second)]), *options)
    assert imports.said("greet") == [("user", live)]


@pytest.mark.parametrize(("first", "second"), [(["blue"], []), (["prod"], ["live"])])
def test_a_doubtful_mark_is_asked_about(imports, first, second):
    files = as_file([record(1, "old", *first), record(2, "new", *second)])
    assert "Say which with --live LABEL" in imports.refusal(files)


@pytest.mark.parametrize("label", ["production", "prod"])
def test_an_edit_of_a_fragment_reaches_its_includers(imports, label):
    text = f"@@@langfusePrompt:name=rules|label={label}@@@!"
    imports(as_file([record(1, text, label), record(1, "Old", label, name="rules")]))
    with Registry(imports.url) as registry, registry.edit() as repo:
        repo.publish("rules", user_prompt_template="New")
    assert imports.said("greet") == [("user", "New!")]


def test_a_placeholder_is_filled_or_reported(imports):
    imports(as_file(record(1, 'Hi {{नाम}} {{2nd}} {{a b}} {{"a": 1}}')))
    assert imports.said("greet", नाम="Ann") == [("user", 'Hi Ann {{2nd}} {{a b}} {{"a": 1}}')]
    assert re.findall(r"(\S+ ?\S*) stays as text", imports.outcome.err) == ["1: {{2nd}}", "{{a b}}"]


def test_a_field_is_kept_or_reported(imports):
    parts = [
        {"type": "text", "text": "See", "cache_control": {"type": "ephemeral"}},
        {"type": "image_url", "image_url": {"url": "{{photo}}", "detail": "low"}},
    ]
    form = {"type": "json_schema", "json_schema": {"strict": True, "schema": SCHEMA}}
    config = {"model": "googleai/gemini-2.5-flash", "response_format": form}
    imports(
        as_file(
            record(1, [{"role": "user", "content": parts}], config=config, resolutionGraph={"a": 1})
        )
    )
    assert "resolve=false" in imports.outcome.err
    for words in ("'cache_control' is not", "'detail' is not", "strict mode", "will not know"):
        assert words in imports.outcome.err


def test_credentials_stay_behind(imports):
    config = {
        "connection": {"key": "k1", "endpoint": "https://example.com/v1?key=k2&version=3"},
        **{"openai_key": "k3", "hf_token": "k4", "output_key": "answer"},
    }
    prompt = imports(as_file(record(1, "x", config=config, token="k5"))).get("greet")
    kept = {"connection": {"endpoint": "https://example.com/v1?version=3"}, "output_key": "answer"}
    assert prompt.meta == {"config": kept, "version": 1}
    assert imports.outcome.err.count("is not imported") == 5


def test_a_chat_of_one_message_stays_a_chat(imports):
    chat = record(1, [{"role": "user", "content": "Hi"}], type="chat")
    imports(as_file([chat, record(1, "Hi", name="plain", type="text")]))
    assert [imports.get(each).meta.get("type") for each in ("greet", "plain")] == ["chat", None]


@pytest.mark.parametrize(
    "files",
    [
        as_file({"data": [record(1, "a"), record(2, "b")], "meta": {"page": 1}}),
        as_file(
            {"greet": {"old": {"version": 1, "prompt": "a"}, "new": {"Version": 2, "Prompt": "b"}}}
        ),
        {"2.json": json.dumps(record(1, "a")), "1.json": json.dumps(record(2, "b"))},
        {"all.jsonl": f"\ufeff{json.dumps(record(1, 'a'))}\r\n\r\n{json.dumps(record(2, 'b'))}"},
        {"all.json.gz": gzip.compress(json.dumps([record(1, "a"), record(2, "b")]).encode())},
    ],
)
def test_shapes_of_export(imports, files):
    imports(files)
    assert (imports.said("greet@1"), imports.said("greet")) == ([("user", "a")], [("user", "b")])


def test_chat_with_placeholder_and_config(imports):
    messages = [
        {"role": "system", "content": ' <<x>> {"a": {}} {{{rules}}}\n'},
        {"type": "placeholder", "name": "past"},
        {"type": "chatmessage", "role": "human", "content": "{{user-name}} {literal}"},
    ]
    config = {
        **{"model": "gpt-4o", "temperature": 0, "team": "a", "api_key": "sk-secret"},
        "response_format": {"type": "json_schema", "json_schema": {"name": "r", "schema": SCHEMA}},
    }
    prompt = imports(as_file(record(1, messages, config=config, tags=["t"]))).get("greet")
    past = [{"role": "assistant", "content": "{{rules}}"}]
    assert imports.said("greet", rules="R", past=past, user_name="Ann") == [
        ("system", ' <<x>> {"a": {}} R\n'),
        ("assistant", "{{rules}}"),
        ("user", "Ann {literal}"),
    ]
    assert (prompt.model, prompt.output_schema) == ({"name": "gpt-4o", "temperature": 0}, SCHEMA)
    assert (prompt.meta["tags"], prompt.meta["config"]["team"]) == (["t"], "a")
    assert "sk-secret" not in json.dumps(prompt.meta)


def test_single_braces_are_text_until_asked_for(imports):
    files = as_file([{"role": "human", "content": "{input}"}])
    assert imports(files).said("export", input="x") == [("user", "{input}")]
    assert "add --single-braces" in imports.outcome.err
    imports(files, "--single-braces", "--allow-breaking")
    assert imports.said("export", input="x") == [("user", "x")]


def test_references_become_includes(imports):
    text = "@@@langfusePrompt:name=rules|version=5@@@ @@@langfusePrompt:name=rules|label=beta@@@"
    rules = [record(5, "five {{x}}", name="rules"), record(6, "six", "beta", name="rules")]
    imports(as_file([record(1, text), *rules]))
    assert imports.said("greet", x="!") == [("user", "five ! six")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"prompt": "a",\n"prompt": "b"}', "The key 'prompt' is repeated"),
        ('{"prompt": "a",\nx}', "export.json:2: This is not JSON"),
        ('{"data": [{"name": "a", "versions": [1]}]}', "lists prompts without their texts"),
        ('{"dependencies": {}}', "holds no Langfuse prompt"),
        ("[" * 100_000, "nests too deep"),
        (json.dumps([record(1, "a"), record(1, "b")]), "Version 1 of 'greet' is given twice"),
        (json.dumps(record(1, "a", "2")), "In the prompt 'greet', '2' cannot be a label"),
        (json.dumps(record(3, [{"role": "tool", "content": "x"}])), "'greet' version 3: The role"),
        (
            '[{"role": "user", "content": "x", "name": "ann"}]',
            "A message's 'name' has no equivalent",
        ),
    ],
    ids=range(9),
)
def test_refusals(imports, text, message):
    assert message in imports.refusal({"export.json": text})


def test_a_refused_version_never_lets_another_go_live(imports):
    bad = record(2, [{"role": "tool", "content": "x"}], "production")
    imports(as_file([record(1, "old"), bad, record(1, "x", name="other")]), "--skip-errors")
    assert list(imports.scenes()) == ["other"]


@pytest.mark.filterwarnings("ignore")
def test_mlflow(imports, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")  # its SQL store takes seconds to create
    monkeypatch.chdir(tmp_path)
    from mlflow import MlflowClient

    uri = (tmp_path / "mlflow").as_uri()
    client = MlflowClient(uri, uri)
    chat = [
        {"role": "system", "content": "{% if terse %}Be brief.{% else %}Talk.{% endif %}"},
        {"role": "user", "content": "{{ name }}"},
    ]
    config = {"model_name": "gpt-4o", "provider": "openai", "stop_sequences": ["END"]}
    first = client.register_prompt(
        "greet", "Hi {{ name }}", commit_message="first", tags={"a": "b"}
    )
    second = client.register_prompt("greet", chat, response_format=SCHEMA, model_config=config)
    client.set_prompt_alias("greet", "production", 1)
    client.set_prompt_alias("greet", "beta", 2)

    def run():
        outcome = imports.cli("import", uri, "--from", "mlflow", "--db", imports.url, "--json")
        return [each["result"] for each in outcome.json["scenes"]]

    assert (run(), run()) == (["created"], ["unchanged"])
    live, beta = imports.get("greet"), imports.get("greet@beta")
    assert live.render(name="Ann").user == first.format(name="Ann")
    assert (live.meta["commit_message"], live.meta["tags"]) == ("first", {"a": "b"})
    assert beta.render(name="Ann", terse=True).messages == second.format(name="Ann", terse=True)
    assert (beta.model, beta.output_schema) == ({"name": "gpt-4o", "stop": ["END"]}, SCHEMA)

    outcome = imports.cli("import", "unknown://ann:hunter2@registry/db", "--from", "mlflow")
    assert (outcome.code, "hunter2" in outcome.err) == (1, False)
    assert "MLflow cannot read unknown://registry/db" in outcome.err


def test_a_mistyped_mlflow_file_is_not_created(cli, tmp_path):
    outcome = cli("import", f"sqlite:///{tmp_path}/typo.db", "--from", "mlflow")
    assert "There is no such database file" in outcome.err
    assert list(tmp_path.iterdir()) == []


class UnityCatalog(BaseHTTPRequestHandler):
    """One prompt in main.prompts, whose first version has the alias `prod`."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.endswith("/versions/search"):
            self.answer({"prompt_versions": [self.version("1"), self.version("2")]})
        elif request["catalog_schema"] == {"catalog_name": "main", "schema_name": "prompts"}:
            self.answer({"prompts": [{"name": "main.prompts.greet"}]})
        else:
            self.answer({})

    def do_GET(self):
        found = re.search(r"/versions/(\d)", self.path)
        self.answer(self.version(found[1]) if found else {})

    def version(self, number):
        aliases = [{"alias": "prod", "version": "1"}] if number == "1" else []
        template = json.dumps(f"Text {number}")
        return {
            "name": "main.prompts.greet",
            "version": number,
            "template": template,
            "aliases": aliases,
        }

    def answer(self, data):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(data).encode())

    def log_message(self, *_):
        pass


@pytest.mark.filterwarnings("ignore")
def test_unity_catalog(imports, monkeypatch):
    command = ["import", "databricks-uc", "--from", "mlflow", "--db", imports.url]
    with HTTPServer(("127.0.0.1", 0), UnityCatalog) as server:
        monkeypatch.setenv("DATABRICKS_HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("DATABRICKS_TOKEN", "test")
        monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            assert "--catalog main.prompts" in imports.cli(*command).err
            outcome = imports.cli(*command, "--catalog", "main.prompts")
        finally:
            server.shutdown()
    assert outcome.code == 0, outcome.err
    assert imports.said("main.prompts.greet") == [("user", "Text 1")]
