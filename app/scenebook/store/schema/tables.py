"""The tables that the store itself uses. A feature's own are in `features/NAME/tables.py`.

`metadata.create_all` gives what the migrations give, triggers included. The migrations spell each
table out again, and a released one never changes.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Date,
    Double,
    Index,
    Integer,
    PrimaryKeyConstraint,
    String,
    Table,
    Text,
    false,
    func,
    text,
)

from scenebook.prompts.content import INHERIT, JSON_FIELDS, Content
from scenebook.store.schema.columns import ReadableJson, UtcTime
from scenebook.store.schema.revised_metadata import RevisedMetaData

# Queries must repeat these exactly for the indexes on them to be used.
HAS_INCLUDES = text(
    "replace(system_prompt || user_prompt_template, '<<#include', '')"
    " <> system_prompt || user_prompt_template"
)
# A tenant's variant mostly includes only its base. The rtrim leaves its name as far as the "[".
_LESS_OWN_BASE = (
    "replace(system_prompt || user_prompt_template,"
    " '<<#include ' || replace(rtrim(scene, replace(scene, '[', '')), '[', '') || '>>', '')"
)
INCLUDES_OTHERS = text(f"replace({_LESS_OWN_BASE}, '<<#include', '') <> {_LESS_OWN_BASE}")
USES_SETTINGS = text("""replace(CAST(model AS text), '"use"', '') <> CAST(model AS text)""")

metadata = RevisedMetaData()


def _content_columns(*, inherited: bool) -> list[Column[Any]]:
    """Return a column for each content field.

    With `inherited`, each defaults to the mark that makes a trigger copy an earlier version's
    value.
    """
    plain, quoted = (INHERIT, f'"{INHERIT}"') if inherited else (None, None)
    text_type = Text().evaluates_none()  # only leaving a column out inherits
    return [
        Column(name, ReadableJson, server_default=quoted)
        if name in JSON_FIELDS
        else Column(name, text_type, nullable=default is None, server_default=plain)
        for name, default in Content._field_defaults.items()
    ]


def _name_check(table: str, column: str) -> CheckConstraint:
    """Return a constraint for the part of the naming rule that both engines can express."""
    return CheckConstraint(
        f"length({column}) BETWEEN 1 AND 200 AND {column} = trim({column})"
        f" AND {column} = replace({column}, '@', '')",
        name=f"{table}_name_has_no_at_sign_or_outer_space",
    )


_system, _user, *_rest = _content_columns(inherited=True)

# No unique index backs "one enabled version": it would refuse a plain enable, and let SQLite's
# OR REPLACE delete the active row unrecorded. Triggers under one lock keep that rule.
templates = Table(
    "prompt_templates",
    metadata,
    Column("scene", Text, primary_key=True),
    Column("version", Integer, primary_key=True, autoincrement=False),
    _system,
    _user,
    Column("enabled", Boolean, nullable=False, server_default=false()),
    *_rest,
    Column("created_by", Text),
    Column("created_at", UtcTime, nullable=False, server_default=func.current_timestamp()),
    _name_check("prompt_templates", "scene"),
    CheckConstraint("version BETWEEN 1 AND 2147483647", name="prompt_templates_version_from_1"),
    CheckConstraint("enabled IN (true, false)", name="prompt_templates_enabled_is_true_or_false"),
    Index("prompt_templates_active", "enabled", "scene"),
    Index(
        "prompt_templates_includers",
        "scene",
        sqlite_where=HAS_INCLUDES,
        postgresql_where=HAS_INCLUDES,
    ),
)

aliases = Table(
    "prompt_aliases",
    metadata,
    Column("alias", Text, primary_key=True),
    Column("target", Text, nullable=False),
    _name_check("prompt_aliases", "alias"),
)

labels = Table(
    "prompt_labels",
    metadata,
    Column("scene", Text, primary_key=True),
    Column("label", Text, primary_key=True),
    Column("version", Integer, nullable=False),
    _name_check("prompt_labels", "label"),
    CheckConstraint(
        "label <> 'latest' AND ltrim(label, '0123456789') <> ''",
        name="prompt_labels_label_is_not_a_number_or_latest",
    ),
)

rollouts = Table(
    "prompt_rollouts",
    metadata,
    Column("scene", Text, primary_key=True),
    Column("version", Integer, nullable=False),
    Column("percent", Double, nullable=False),
    CheckConstraint("percent BETWEEN 0 AND 100", name="prompt_rollouts_percent_from_0_to_100"),
)

# History, written by triggers alone. The last row's id is the revision that readers poll, and its
# random token tells a restored backup from the original. `action` is create, delete, activate
# (of no version, a disabling), alias, label or rollout.
changes = Table(
    "prompt_changes",
    metadata,
    Column(
        "id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False
    ),
    Column("token", Text, nullable=False),
    Column("release", BigInteger, nullable=False),
    Column("changed_at", UtcTime, nullable=False),
    Column("actor", Text),
    Column("note", Text),
    Column("cause", Text),
    Column("scene", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("label", Text),
    Column("version", Integer),
    Column("target", Text),
    Column("percent", Double),
    Column("previous_version", Integer),
    Column("previous_target", Text),
    Column("previous_percent", Double),
    Index("prompt_changes_scene", "action", "scene", "id"),
    Index("prompt_changes_release", "release"),
)

# What a DELETE removed, so that it can be undone and past snapshots stay whole.
deleted = Table(
    "prompt_deleted",
    metadata,
    Column("change_id", BigInteger, primary_key=True, autoincrement=False),
    Column("scene", Text, nullable=False),
    Column("version", Integer, nullable=False),
    *_content_columns(inherited=False),
    Column("created_by", Text),
    Column("created_at", UtcTime, nullable=False),
)

# What was last seeded under each name: a scene's version, or an alias's target.
seeds = Table(
    "prompt_seeds",
    metadata,
    Column("scene", Text, primary_key=True),
    Column("version", Integer),
    Column("target", Text),
    Column("held", Boolean, nullable=False, server_default=false()),
    Column("source", Text),
)

# What each applied Alembic revision did under a name, and what it found there and in
# prompt_seeds, so that its downgrade can put both back.
migrations = Table(
    "prompt_migrations",
    metadata,
    Column("revision", Text, primary_key=True),
    Column("scene", Text, primary_key=True),
    Column("version", Integer),
    Column("target", Text),
    Column("previous_version", Integer),
    Column("previous_target", Text),
    Column("seeded_version", Integer),
    Column("seeded_target", Text),
    Column("seeded_held", Boolean, nullable=False),
)

# One row, which writers lock. On SQLite it also tells the triggers who is writing, and why.
writer = Table(
    "prompt_writer",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("release", BigInteger),
    Column("changed_at", UtcTime),
    Column("actor", Text),
    Column("note", Text),
    Column("cause", Text),
    CheckConstraint("id = 1", name="prompt_writer_has_one_row"),
)

schema_version = Table(
    "prompt_schema_version",
    metadata,
    Column("version_num", String(32), nullable=False),
    PrimaryKeyConstraint("version_num", name="prompt_schema_version_pkc"),
)

# Revision 0002

# Without it, each insert of a version on SQLite reads all the earlier ones of its scene.
Index("prompt_changes_version", *changes.c["action", "scene", "version", "id"])

# One row: the oldest revision whose code can work on these tables. Code that finds the tables at
# a revision that it does not know goes on if it knows this one.
compatibility = metadata.add_table(
    "0002",
    "prompt_schema_compatibility",
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("oldest_revision", String(32), nullable=False),
    CheckConstraint("id = 1", name="prompt_schema_compatibility_has_one_row"),
    rights_of=schema_version,
    dumped=False,
)

protections = metadata.add_table(
    "0002",
    "prompt_protections",
    Column("pattern", Text, primary_key=True),
    Column("after_release", BigInteger, nullable=False),
    rights_of=templates,
    dumped=True,
)

# `state` is open, approved, declined or withdrawn. `impact` is as it was when the request was made.
requests = metadata.add_table(
    "0002",
    "prompt_requests",
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("state", Text, nullable=False),
    Column("summary", Text, nullable=False),
    Column("scenes", ReadableJson, nullable=False),
    Column("note", Text),
    Column("operations", ReadableJson, nullable=False),
    Column("impact", ReadableJson, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("asked_by", Text, nullable=False),
    Column("asked_at", UtcTime, nullable=False),
    Column("decided_by", Text),
    Column("decided_at", UtcTime),
    Column("reason", Text),
    Column("release", BigInteger),
    Index("prompt_requests_state", "state", "number"),
    Index("prompt_requests_release", "release"),
    rights_of=templates,
    dumped=True,
)

# Each state that a request has entered, in the order of commits, for webhooks to follow.
request_events = metadata.add_table(
    "0002",
    "prompt_request_events",
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("request", Integer, nullable=False),
    Column("state", Text, nullable=False),
    rights_of=templates,
    dumped=True,
)

# Which way each metric of a rollout is better. `rollout` is the id of the change that started it.
guards = metadata.add_table(
    "0002",
    "prompt_guards",
    Column("rollout", BigInteger, primary_key=True),
    Column("metric", Text, primary_key=True),
    Column("better", Text, nullable=False),
    CheckConstraint("better IN ('higher', 'lower')", name="prompt_guards_higher_or_lower"),
    rights_of=templates,
    dumped=True,
)

# `names` are those that the callers passed, as a sorted JSON list. Days are in UTC.
render_counts = metadata.add_table(
    "0002",
    "prompt_render_counts",
    Column("scene", Text, primary_key=True),
    Column("day", Date, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("names", Text, primary_key=True),
    Column("renders", BigInteger, nullable=False),
    Column("errors", BigInteger, nullable=False),
    rights_of=templates,
    dumped=False,
)

outcomes = metadata.add_table(
    "0002",
    "prompt_outcomes",
    Column("scene", Text, primary_key=True),
    Column("day", Date, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("metric", Text, primary_key=True),
    Column("outcomes", BigInteger, nullable=False),
    Column("total", Double, nullable=False),
    rights_of=templates,
    dumped=False,
)

# The outcomes of one key in one rollout, at the last percentage that had any: `split` is the change
# that set it. `unbounded` is 1 once a value was neither 0 nor 1, and `day` is that of the last.
key_outcomes = metadata.add_table(
    "0002",
    "prompt_key_outcomes",
    Column("rollout", BigInteger, primary_key=True),
    Column("metric", Text, primary_key=True),
    Column("pseudonym", BigInteger, primary_key=True),
    Column("split", BigInteger, nullable=False),
    Column("is_candidate", Integer, nullable=False),
    Column("outcomes", BigInteger, nullable=False),
    Column("total", Double, nullable=False),
    Column("unbounded", Integer, nullable=False),
    Column("day", Date, nullable=False),
    rights_of=templates,
    dumped=False,
    sqlite_with_rowid=False,  # so that a report reads its rows in the order that they lie
)

# The last batch of counts that each process wrote.
flushes = metadata.add_table(
    "0002",
    "prompt_flushes",
    Column("writer", Text, primary_key=True),
    Column("number", BigInteger, nullable=False),
    Column("day", Date, nullable=False),
    rights_of=templates,
    dumped=False,
)

# Revision 0003

Index(
    "prompt_templates_settings_users",
    templates.c.scene,
    sqlite_where=USES_SETTINGS,
    postgresql_where=USES_SETTINGS,
)

Index(
    "prompt_templates_other_includers",
    templates.c.scene,
    sqlite_where=INCLUDES_OTHERS,
    postgresql_where=INCLUDES_OTHERS,
)
# Finds a base's variants on Postgres, whose primary key is ordered by language and not by bytes.
Index("prompt_templates_names", templates.c.scene, postgresql_ops={"scene": "text_pattern_ops"})

# The version that a text was written from. A new variant's is a version of another scene.
bases = metadata.add_table(
    "0003",
    "prompt_bases",
    Column("scene", Text, primary_key=True),
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("base_scene", Text, nullable=False),
    Column("base_version", Integer),
    rights_of=templates,
    dumped=True,
)

# Whether a release changed a protected prompt without a review, as judged when it was made.
release_marks = metadata.add_table(
    "0003",
    "prompt_release_marks",
    Column("release", BigInteger, primary_key=True, autoincrement=False),
    Column("unreviewed", Boolean, nullable=False),
    rights_of=templates,
    dumped=True,
)

# These hold nothing of the user's.
BOOKKEEPING = (writer, schema_version, compatibility)

# The kinds of client that have fetched prompts from a server, such as `langfuse`.
clients = metadata.add_table(
    "0003",
    "prompt_clients",
    Column("kind", Text, primary_key=True),
    rights_of=templates,
    dumped=True,
)
