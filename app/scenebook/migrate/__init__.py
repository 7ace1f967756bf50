"""Operations for a host application's Alembic revisions."""

from scenebook.migrate.adoption import adopt_prompts, rename_prompt_table
from scenebook.migrate.autogenerate import include_name
from scenebook.migrate.operations import (
    publish_prompt,
    remove_prompt_alias,
    rollback_prompt,
    set_prompt_alias,
)
from scenebook.migrate.schema import downgrade_prompt_schema, upgrade_prompt_schema

__all__ = [
    "adopt_prompts",
    "downgrade_prompt_schema",
    "include_name",
    "publish_prompt",
    "remove_prompt_alias",
    "rename_prompt_table",
    "rollback_prompt",
    "set_prompt_alias",
    "upgrade_prompt_schema",
]
