"""Create the registry's tables, triggers and views."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from scenebook.store import rules

revision = "0001"
down_revision = None

INHERIT = "<<#inherit>>"
JSON_COLUMNS = ("variables", "output_schema", "model", "meta")
HAS_INCLUDES = sa.text(
    "replace(system_prompt || user_prompt_template, '<<#include', '')"
    " <> system_prompt || user_prompt_template"
)
TIME = sa.DateTime(timezone=True)


def required(name: str, type_: Any = sa.Text, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, type_, nullable=False, **options)


def key(name: str, type_: Any = sa.Text) -> sa.Column[Any]:
    return sa.Column(name, type_, primary_key=True, autoincrement=False)


def optional(type_: Any, *names: str, **options: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_, **options) for name in names]


def name_check(table: str, column: str) -> sa.CheckConstraint:
    return sa.CheckConstraint(
        f"length({column}) BETWEEN 1 AND 200 AND {column} = trim({column})"
        f" AND {column} = replace({column}, '@', '')",
        name=f"{table}_name_has_no_at_sign_or_outer_space",
    )


def upgrade() -> None:
    op.create_table(
        "prompt_templates",
        key("scene"),
        key("version", sa.Integer),
        required("system_prompt", server_default=INHERIT),
        required("user_prompt_template", server_default=INHERIT),
        required("enabled", sa.Boolean, server_default=sa.false()),
        required("syntax", server_default=INHERIT),
        *optional(sa.Text, "description", server_default=INHERIT),
        *optional(sa.JSON, *JSON_COLUMNS, server_default=f'"{INHERIT}"'),
        *optional(sa.Text, "created_by"),
        required("created_at", TIME, server_default=sa.func.current_timestamp()),
        name_check("prompt_templates", "scene"),
        sa.CheckConstraint("version BETWEEN 1 AND 2147483647", "prompt_templates_version_from_1"),
        sa.CheckConstraint("enabled IN (true, false)", "prompt_templates_enabled_is_true_or_false"),
    )
    op.create_index("prompt_templates_active", "prompt_templates", ["enabled", "scene"])
    op.create_index(
        "prompt_templates_includers",
        "prompt_templates",
        ["scene"],
        sqlite_where=HAS_INCLUDES,
        postgresql_where=HAS_INCLUDES,
    )
    op.create_table(
        "prompt_aliases", key("alias"), required("target"), name_check("prompt_aliases", "alias")
    )
    op.create_table(
        "prompt_labels",
        key("scene"),
        key("label"),
        required("version", sa.Integer),
        name_check("prompt_labels", "label"),
        sa.CheckConstraint(
            "label <> 'latest' AND ltrim(label, '0123456789') <> ''",
            "prompt_labels_label_is_not_a_number_or_latest",
        ),
    )
    op.create_table(
        "prompt_rollouts",
        key("scene"),
        required("version", sa.Integer),
        required("percent", sa.Double),
        sa.CheckConstraint("percent BETWEEN 0 AND 100", "prompt_rollouts_percent_from_0_to_100"),
    )
    op.create_table(
        "prompt_changes",
        key("id", sa.BigInteger().with_variant(sa.Integer, "sqlite")),
        required("token"),
        required("release", sa.BigInteger),
        required("changed_at", TIME),
        *optional(sa.Text, "actor", "note", "cause"),
        required("scene"),
        required("action"),
        sa.Column("label", sa.Text),
        sa.Column("version", sa.Integer),
        sa.Column("target", sa.Text),
        sa.Column("percent", sa.Double),
        sa.Column("previous_version", sa.Integer),
        sa.Column("previous_target", sa.Text),
        sa.Column("previous_percent", sa.Double),
    )
    op.create_index("prompt_changes_scene", "prompt_changes", ["action", "scene", "id"])
    op.create_index("prompt_changes_release", "prompt_changes", ["release"])
    op.create_table(
        "prompt_deleted",
        key("change_id", sa.BigInteger),
        required("scene"),
        required("version", sa.Integer),
        *map(required, ("system_prompt", "user_prompt_template", "syntax")),
        *optional(sa.Text, "description"),
        *optional(sa.JSON, *JSON_COLUMNS),
        *optional(sa.Text, "created_by"),
        required("created_at", TIME),
    )
    op.create_table(
        "prompt_seeds",
        key("scene"),
        sa.Column("version", sa.Integer),
        sa.Column("target", sa.Text),
        required("held", sa.Boolean, server_default=sa.false()),
        sa.Column("source", sa.Text),
    )
    op.create_table(
        "prompt_migrations",
        key("revision"),
        key("scene"),
        sa.Column("version", sa.Integer),
        sa.Column("target", sa.Text),
        sa.Column("previous_version", sa.Integer),
        sa.Column("previous_target", sa.Text),
        sa.Column("seeded_version", sa.Integer),
        sa.Column("seeded_target", sa.Text),
        required("seeded_held", sa.Boolean),
    )
    op.create_table(
        "prompt_writer",
        key("id", sa.Integer),
        sa.Column("release", sa.BigInteger),
        sa.Column("changed_at", TIME),
        *optional(sa.Text, "actor", "note", "cause"),
        sa.CheckConstraint("id = 1", "prompt_writer_has_one_row"),
    )
    op.create_table(
        "prompt_tokens",
        key("digest"),
        required("name"),
        required("role"),
        required("created_at", TIME, server_default=sa.func.current_timestamp()),
        sa.Column("revoked_at", TIME),
        sa.CheckConstraint(
            "role IN ('reader', 'editor')", "prompt_tokens_role_is_reader_or_editor"
        ),
    )
    for statement in rules.create_statements(op.get_context().dialect.name, revision):
        op.execute(statement)


def downgrade() -> None:
    for statement in rules.drop_statements(op.get_context().dialect.name, revision):
        op.execute(statement)
    for table in ("tokens", "writer", "seeds", "deleted", "changes", "rollouts", "labels"):
        op.drop_table(f"prompt_{table}")
    op.drop_table("prompt_migrations")
    op.drop_table("prompt_aliases")
    op.drop_table("prompt_templates")
