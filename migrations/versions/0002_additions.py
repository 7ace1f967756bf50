"""Add tables, views and indexes. Nothing of 0001 changes, so its code keeps serving."""

import sqlalchemy as sa
from alembic import op

from scenebook.store.schema.additions import Additions, key, optional, required
from scenebook.store.schema.rules import FIRST_TABLES

revision = "0002"
down_revision = "0001"

TIME = sa.DateTime(timezone=True)

added = Additions(revision, also_close=FIRST_TABLES)

added.index("prompt_changes_version", "prompt_changes", "action", "scene", "version", "id")

added.table(
    "prompt_schema_compatibility",
    key("id", sa.Integer),
    required("oldest_revision", sa.String(32)),
    sa.CheckConstraint("id = 1", "prompt_schema_compatibility_has_one_row"),
    rights_of="prompt_schema_version",
)
added.table(
    "prompt_token_rights",
    key("digest"),
    required("role"),
    required("scopes", sa.JSON),
    sa.CheckConstraint("role IN ('author', 'editor')", "prompt_token_rights_role_writes"),
    rights_of="prompt_tokens",
)
added.table(
    "prompt_protections",
    key("pattern"),
    required("after_release", sa.BigInteger),
    rights_of="prompt_templates",
)
added.table(
    "prompt_requests",
    key("number", sa.Integer),
    required("state"),
    required("summary"),
    required("scenes", sa.JSON),
    optional("note"),
    required("operations", sa.JSON),
    required("impact", sa.JSON),
    required("fingerprint"),
    required("asked_by"),
    required("asked_at", TIME),
    optional("decided_by"),
    optional("decided_at", TIME),
    optional("reason"),
    optional("release", sa.BigInteger),
    sa.Index("prompt_requests_state", "state", "number"),
    sa.Index("prompt_requests_release", "release"),
    rights_of="prompt_templates",
)
added.table(
    "prompt_request_events",
    key("number", sa.Integer),
    required("request", sa.Integer),
    required("state"),
    rights_of="prompt_templates",
)
added.table(
    "prompt_webhooks",
    key("number", sa.Integer),
    required("url"),
    required("secret"),
    required("format"),
    optional("link"),
    required("last_change", sa.BigInteger),
    required("last_event", sa.Integer),
    required("claim"),
    required("due_at", TIME),
    required("failures", sa.Integer),
    optional("last_error"),
    rights_of="prompt_templates",
    secret=True,
)
added.table(
    "prompt_guards",
    key("rollout", sa.BigInteger),
    key("metric"),
    required("better"),
    sa.CheckConstraint("better IN ('higher', 'lower')", "prompt_guards_higher_or_lower"),
    rights_of="prompt_templates",
)
added.table(
    "prompt_render_counts",
    key("scene"),
    key("day", sa.Date),
    key("version", sa.Integer),
    key("names"),
    required("renders", sa.BigInteger),
    required("errors", sa.BigInteger),
    rights_of="prompt_templates",
)
added.table(
    "prompt_outcomes",
    key("scene"),
    key("day", sa.Date),
    key("version", sa.Integer),
    key("metric"),
    required("outcomes", sa.BigInteger),
    required("total", sa.Double),
    rights_of="prompt_templates",
)
added.table(
    "prompt_key_outcomes",
    key("rollout", sa.BigInteger),
    key("metric"),
    key("pseudonym", sa.BigInteger),
    required("split", sa.BigInteger),
    required("is_candidate", sa.Integer),
    required("outcomes", sa.BigInteger),
    required("total", sa.Double),
    required("unbounded", sa.Integer),
    required("day", sa.Date),
    rights_of="prompt_templates",
    sqlite_with_rowid=False,
)
added.table(
    "prompt_flushes",
    key("writer"),
    required("number", sa.BigInteger),
    required("day", sa.Date),
    rights_of="prompt_templates",
)


def upgrade() -> None:
    added.create(op.get_context())


def downgrade() -> None:
    added.drop(op.get_context())
