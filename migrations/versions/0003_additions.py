"""Add tables and indexes. Nothing older changes, so the code of 0001 and 0002 keeps working."""

import sqlalchemy as sa
from alembic import op

from scenebook.store.schema.additions import Additions, key, optional, required

revision = "0003"
down_revision = "0002"

added = Additions(revision)

uses_settings = sa.text("""replace(CAST(model AS text), '"use"', '') <> CAST(model AS text)""")
added.index(
    "prompt_templates_settings_users",
    "prompt_templates",
    "scene",
    sqlite_where=uses_settings,
    postgresql_where=uses_settings,
)
less_own_base = (
    "replace(system_prompt || user_prompt_template,"
    " '<<#include ' || replace(rtrim(scene, replace(scene, '[', '')), '[', '') || '>>', '')"
)
includes_others = sa.text(f"replace({less_own_base}, '<<#include', '') <> {less_own_base}")
added.index(
    "prompt_templates_other_includers",
    "prompt_templates",
    "scene",
    sqlite_where=includes_others,
    postgresql_where=includes_others,
)
added.index(
    "prompt_templates_names",
    "prompt_templates",
    "scene",
    postgresql_ops={"scene": "text_pattern_ops"},
)
added.table(
    "prompt_bases",
    key("scene"),
    key("version", sa.Integer),
    required("base_scene"),
    optional("base_version", sa.Integer),
    rights_of="prompt_templates",
)
added.table(
    "prompt_release_marks",
    key("release", sa.BigInteger),
    required("unreviewed", sa.Boolean),
    rights_of="prompt_templates",
)
added.table(
    "prompt_render_totals",
    key("scene"),
    required("renders", sa.BigInteger),
    required("errors", sa.BigInteger),
    rights_of="prompt_templates",
)
has_outcomes = sa.text("outcomes IS NOT NULL")
added.table(
    "prompt_calls",
    key("id"),
    required("made_at", sa.DateTime(timezone=True)),
    required("expires_at", sa.DateTime(timezone=True)),
    required("size", sa.Integer),
    optional("scene"),
    optional("variant"),
    optional("version", sa.Integer),
    optional("asked"),
    optional("release", sa.BigInteger),
    *map(optional, ("user_key", "trace_id", "messages_hash", "outcomes", "parts", "reads")),
    optional("padding", sa.LargeBinary),
    *map(optional, ("where_keys", "names", "error", "kept_values", "reply")),
    sa.Index("prompt_calls_by_time", "made_at", "id"),
    sa.Index("prompt_calls_by_scene", "scene", "made_at", "id"),
    sa.Index("prompt_calls_by_user", "user_key", "made_at", "id"),
    sa.Index("prompt_calls_by_expiry", "expires_at"),
    sa.Index(
        "prompt_calls_with_outcomes",
        *("scene", "made_at", "id"),
        sqlite_where=has_outcomes,
        postgresql_where=has_outcomes,
    ),
    rights_of="prompt_templates",
    secret=True,
)
added.table(
    "prompt_forgotten",
    key("subject"),
    required("forgotten_at", sa.DateTime(timezone=True)),
    required("expires_at", sa.DateTime(timezone=True)),
    rights_of="prompt_templates",
    secret=True,
)
added.table(
    "prompt_token_limits",
    key("digest"),
    optional("expires_at", sa.DateTime(timezone=True)),
    required("reader_scopes", sa.JSON),
    rights_of="prompt_tokens",
)
added.table(
    "prompt_sessions",
    key("digest"),
    required("client"),
    required("name"),
    required("member_of", sa.JSON),
    required("expires_at", sa.DateTime(timezone=True)),
    rights_of="prompt_tokens",
    secret=True,
)
added.table(
    "prompt_request_links",
    key("request", sa.Integer),
    required("replaces", sa.Integer),
    rights_of="prompt_templates",
)
added.table(
    "prompt_request_evidence",
    key("request", sa.Integer),
    required("summary"),
    optional("run"),
    rights_of="prompt_templates",
)
added.table("prompt_clients", key("kind"), rights_of="prompt_templates")
added.table(
    "prompt_cases",
    key("id"),
    required("scene"),
    required("name"),
    optional("saved_by"),
    required("saved_at", sa.DateTime(timezone=True)),
    required("record"),
    sa.Index("prompt_cases_by_scene", "scene", "name", unique=True),
    rights_of="prompt_templates",
)
added.table(
    "prompt_call_cases",
    key("id"),
    required("scene"),
    required("name"),
    optional("saved_by"),
    required("saved_at", sa.DateTime(timezone=True)),
    required("call"),
    optional("user_key"),
    optional("padding", sa.LargeBinary),
    required("record"),
    sa.Index("prompt_call_cases_by_scene", "scene", "name", unique=True),
    rights_of="prompt_templates",
    secret=True,
)
added.table(
    "prompt_runs",
    key("id"),
    *map(required, ("state", "title", "scenes", "tested", "untested", "requests")),
    optional("change"),
    optional("models"),
    optional("started_by"),
    required("started_at", sa.DateTime(timezone=True)),
    required("alive_at", sa.DateTime(timezone=True)),
    required("expires_at", sa.DateTime(timezone=True)),
    required("calls_done", sa.Integer),
    required("calls_total", sa.Integer),
    optional("padding", sa.LargeBinary),
    required("notices"),
    optional("error"),
    sa.Index("prompt_runs_by_time", "started_at"),
    rights_of="prompt_templates",
    secret=True,
)
added.table(
    "prompt_run_cases",
    key("run"),
    key("position", sa.Integer),
    required("case_id"),
    required("is_from_call", sa.Boolean),
    required("scene"),
    *map(optional, ("verdict", "winner", "picked_by", "replies_hash")),
    optional("padding", sa.LargeBinary),
    required("served"),
    required("record"),
    optional("outcomes"),
    sa.Index("prompt_run_cases_by_case", "case_id"),
    rights_of="prompt_templates",
    secret=True,
)
added.table(
    "prompt_run_replies",
    key("run"),
    key("request"),
    *map(required, ("case_id", "usage")),
    required("received_at", sa.DateTime(timezone=True)),
    optional("padding", sa.LargeBinary),
    required("answer"),
    sa.Index("prompt_run_replies_by_case", "case_id"),
    rights_of="prompt_templates",
    secret=True,
)


def upgrade() -> None:
    added.create(op.get_context())


def downgrade() -> None:
    added.drop(op.get_context())
