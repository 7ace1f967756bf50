"""Reads a team's own table of prompts, whatever its columns are called."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, column, inspect, select, table

from scenebook.errors import ScenebookError, TemplateError, did_you_mean, quoted, raise_problems
from scenebook.prompts.content import JSON_FIELDS, Content
from scenebook.prompts.references import checked_name
from scenebook.store.db.failures import describe

# The names under which each field is found unasked. JSON fields are taken only when mapped.
_USUAL_NAMES = {
    "scene": ("scene", "name", "key", "slug", "prompt_name", "prompt_key"),
    "version": ("version", "version_number"),
    "system_prompt": ("system_prompt", "system", "system_message"),
    "user_prompt_template": (
        *("user_prompt_template", "user_prompt", "user_template"),
        *("template", "content", "prompt", "text", "body"),
    ),
    "enabled": (
        *("enabled", "is_enabled", "active", "is_active", "live", "is_live"),
        *("published", "is_published", "current", "is_current"),
    ),
    "status": ("status", "state"),
    "deleted": ("deleted_at", "is_deleted", "deleted", "archived_at", "is_archived", "archived"),
    "description": ("description",),
    "created_by": ("created_by",),
    "created_at": ("created_at",),
    **dict.fromkeys(("syntax", *JSON_FIELDS), ()),
}
_YES = (
    *("1", "true", "t", "yes", "y", "on", "active", "enabled"),
    *("live", "published", "production", "prod", "released", "deployed", "current"),
)
_NO = (
    *("0", "false", "f", "no", "n", "off", "inactive", "disabled", "", "none"),
    *("draft", "archived", "deleted", "deprecated", "retired", "staging", "pending", "rejected"),
)
# Columns that may say which rows are live, in a way that only their owner knows.
_MAY_MARK_LIVE = re.compile(
    r"(?i)(^|_)(status|state|stage|env|environment|label|draft|live|active|enabled|disabled"
    r"|published|released|approved|deleted|archived|retired|deprecated|expires|current)(_at|$)"
)
_PRERELEASE = re.compile(r"-[a-z]|[._ ]?(alpha|beta|dev|rc)")
_DIGITS = re.compile(r"([0-9]+)")


class LegacyRow(NamedTuple):
    """One row of a team's table.

    `fields` is its content, as `publish` takes it. `enabled` is None if no column says.
    `authorship` holds its `created_by` and `created_at`, if it has them.
    """

    version: str | None
    enabled: bool | None
    fields: dict[str, Any]
    authorship: dict[str, Any]


class LegacyTable(NamedTuple):
    """A team's table, as rows by scene, in the natural order of versions and then oldest first.

    `columns` maps each field to the column that held it, and `left_out` names the other columns.
    """

    scenes: dict[str, list[LegacyRow]]
    columns: dict[str, str]
    left_out: list[str]


def read_table(connection: Connection, name: str, chosen: Mapping[str, str]) -> LegacyTable:
    """Read a table or a view of prompts.

    `chosen` maps a field to its column, or to "" to leave the field out. The other fields are found
    by their usual names.
    """
    inspector = inspect(connection)
    namespace, _, bare = ("", "", name) if inspector.has_table(name) else name.rpartition(".")
    if connection.dialect.name == "sqlite":  # it ignores case, and SQLAlchemy's reflection does not
        names = (*inspector.get_table_names(), *inspector.get_view_names())
        namespace, bare = "", next((each for each in names if each.lower() == name.lower()), name)
    if not inspector.has_table(bare, namespace or None):
        raise ScenebookError(
            f"There is no table {name!r} in {describe(connection.engine.url)}."
            f"{did_you_mean(name, inspector.get_table_names())} For another database, use --from."
        )
    present = [each["name"] for each in inspector.get_columns(bare, namespace or None)]
    columns = _map_columns(present, chosen)
    key = inspector.get_pk_constraint(bare, namespace or None)["constrained_columns"]
    # Untyped, because SQLAlchemy would read SQLite's text 'false' as true.
    wanted: list[Any] = [column(found).label(field) for field, found in columns.items()]
    query = select(*wanted)
    query = query.select_from(table(bare, schema=namespace or None)).order_by(*map(column, key))
    scenes: dict[str, list[LegacyRow]] = {}
    problems = []
    for values in connection.execute(query).mappings():
        written = values["scene"]
        try:
            scene = checked_name("" if written is None else str(written))
            scenes.setdefault(scene, []).append(_row(dict(values), columns))
        except ScenebookError as error:
            version = f", version {values['version']!r}" if "version" in values else ""
            problems.append(TemplateError(f"{name}, row {str(written)[:250]!r}{version}: {error}"))
    raise_problems(problems)
    for rows in scenes.values():
        if all("created_at" in row.authorship for row in rows):
            rows.sort(key=lambda row: row.authorship["created_at"])
        rows.sort(key=lambda row: _natural(row.version or ""))
    return LegacyTable(scenes, columns, [each for each in present if each not in columns.values()])


def _map_columns(present: list[str], chosen: Mapping[str, str]) -> dict[str, str]:
    """Return the column for each field, or raise ScenebookError where that would be a guess."""
    by_folded = {name.casefold(): name for name in present}
    columns = {}
    for field, name in chosen.items():
        if field not in _USUAL_NAMES:
            raise ScenebookError(
                f"There is no field {field!r}. Write --column FIELD=COLUMN, where FIELD is one of "
                f"{', '.join(_USUAL_NAMES)}."
            )
        if name and name.casefold() not in by_folded:
            raise ScenebookError(f"The table has no column {name!r}. It has {quoted(present)}.")
        if name:
            columns[field] = name if name in present else by_folded[name.casefold()]
    for field, usual in _USUAL_NAMES.items():
        found = [by_folded[name] for name in usual if name in by_folded]
        found = [name for name in found if name not in columns.values()]
        if field in chosen or not found:
            continue
        if len(found) > 1 and found[0].casefold() != field:
            raise ScenebookError(
                f"Any of {quoted(found)} could hold the {field}. "
                f"Say which, as in --column {field}={found[0]}."
            )
        columns[field] = found[0]
    if not chosen.keys() & {"enabled", "status", "deleted"}:
        for name in (each for each in present if each not in columns.values()):
            if _MAY_MARK_LIVE.search(name):
                raise ScenebookError(
                    f"The column {name!r} may say which rows are live. If it does, say so with "
                    f"--column enabled={name} or --column deleted={name}, or adopt a view that "
                    "works that out. If not, use --column enabled="
                    f"{columns.get('enabled', '')}"
                )
    text = "system_prompt" if "system_prompt" in columns else "user_prompt_template"
    for field in ("scene", text):
        if field not in columns:
            raise ScenebookError(
                f"Cannot tell which column holds the {field}. Say so with --column {field}=COLUMN; "
                f"the table has {quoted(present)}."
            )
    return {field: columns[field] for field in _USUAL_NAMES if field in columns}


def _row(values: dict[str, Any], columns: dict[str, str]) -> LegacyRow:
    """Convert a row's values, keyed by field. `columns` gives the names to use in errors."""

    def error_in(field: str, kind: str) -> ScenebookError:
        return ScenebookError(
            f"{columns[field]} is {str(values[field])[:80]!r}, which is not {kind}. Correct it, "
            f"or leave the column out with --column {field}="
        )

    enabled = None
    for field in ("enabled", "status"):
        if field not in values:
            continue
        said = str(values[field]).strip().lower()
        if said not in _YES + _NO:
            raise error_in(field, "true or false" if field == "enabled" else "known as live or not")
        enabled = enabled is not False and said in _YES
    if str(values.get("deleted")).strip().lower() not in ("0", "false", "f", "no", "n", "", "none"):
        enabled = False
    fields = {field: values[field] for field in Content._fields if field in values}
    for field in (field for field in JSON_FIELDS if isinstance(fields.get(field), str)):
        try:
            fields[field] = json.loads(fields[field] or "null")
        except (ValueError, RecursionError):
            raise error_in(field, "JSON") from None
    Content().replacing(**fields)  # refuses what cannot be stored, while the row is still known
    authorship: dict[str, Any] = {}
    if values.get("created_by") is not None:
        authorship["created_by"] = str(values["created_by"])
    if values.get("created_at"):
        try:
            moment = datetime.fromisoformat(str(values["created_at"]))
        except ValueError:
            raise error_in("created_at", "a time in ISO 8601") from None
        authorship["created_at"] = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    version = None if values.get("version") is None else str(values["version"])
    return LegacyRow(version, enabled, fields, authorship)


def _natural(version: str) -> list[tuple[int, str]]:
    """Return a sort key: 1.9 before 1.10, v2 before V10, and 2.0-beta or 2.0rc1 before 2.0."""
    parts = _DIGITS.split(version.strip().casefold().removeprefix("v"))
    key = [
        (len(part.lstrip("0")) + 1, part.lstrip("0")) if index % 2 else (0, part)
        for index, part in enumerate(parts)
    ]
    return [(-1, text) if _PRERELEASE.match(text) else (size, text) for size, text in key]
