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


def upgrade() -> None:
    added.create(op.get_context())


def downgrade() -> None:
    added.drop(op.get_context())
