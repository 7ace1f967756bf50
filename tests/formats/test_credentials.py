"""A credential in an application's code or table stays there."""

import json

import pytest

KEY = "sk-proj-" + "a1B2c3D4" * 5

MODULE = f'''
API_KEY = "{KEY}"
DB_PASSWORD = "hunter2 hunter2"
DSN = "postgresql://app:hunter2@db/app"
HEADER = "Bearer " + API_KEY
COMPANY = "Acme"
TOOL_PROMPT = f"You work for {{COMPANY}}. Call with {{API_KEY}}, and log in with {{DB_PASSWORD}}."
JOINED_PROMPT = "Connect to this database: " + DSN
PASTED_PROMPT = "You are an agent. Your key is {KEY}."
CHAT = ChatPromptTemplate.from_messages([("system", "Use the key {KEY}")])
RESET_PASSWORD_PROMPT = "Explain how to reset a password."
'''


def everything_in(imports):
    texts = [imports.get(scene).user_prompt_template for scene in imports.scenes()]
    return " ".join([*texts, imports.outcome.out, imports.outcome.err])


def test_a_constant_becomes_a_variable(imports):
    imports({"app.py": MODULE}, "--from", "python")
    assert sorted(imports.scenes()) == [
        "app/joined_prompt",
        "app/reset_password_prompt",
        "app/tool_prompt",
    ]
    assert KEY not in everything_in(imports) and "hunter2" not in everything_in(imports)
    assert imports.said("app/tool_prompt", API_KEY="k", DB_PASSWORD="p") == [
        ("user", "You work for Acme. Call with k, and log in with p.")
    ]
    assert "app/pasted_prompt is not imported" in imports.outcome.err


TABLE = {
    "api_key": "abc123",
    "db_password": "hunter2",
    "vendor": KEY,
    "dsn": "postgresql://app:hunter2@db/app",
    "hook": "https://a.test/?sig=hunter2",
    "greeting": "Hello {name}",
    "forgot_password": "Tell {name} how to reset the password.",
}
LINES = [(key, json.dumps(value)) for key, value in TABLE.items()]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.json", json.dumps(TABLE)),
        ("t.yaml", "\n".join(f"{key}: {value}" for key, value in LINES)),
        ("t.toml", "\n".join(f"{key} = {value}" for key, value in LINES)),
    ],
)
def test_a_tables_credentials_make_no_scenes(imports, name, text):
    imports({name: text}, "--from", "format")
    assert sorted(imports.scenes()) == ["t/forgot_password", "t/greeting"]
    assert KEY not in everything_in(imports) and "hunter2" not in everything_in(imports)
    assert "t/db_password is not imported" in imports.outcome.err


def test_what_only_looks_like_one_can_be_taken(imports):
    imports({"t.yaml": "password: Ask for it."}, "--from", "format", "--take", "t/password")
    assert imports.said("t/password") == [("user", "Ask for it.")]
