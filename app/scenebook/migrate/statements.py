"""The SQL of the migration operations. It makes each decision itself, as `--sql` cannot read.

Each operation first notes in prompt_migrations what it finds, and a downgrade puts that back. It
then writes the name's record in prompt_seeds, which says whether the change is held.
"""

from scenebook.prompts.content import JSON_FIELDS, Content
from scenebook.store.read.seeds import DECLINED, base_key, hold_key, prune_key

_ACTIVE = "(SELECT version FROM prompt_templates WHERE scene = :scene AND enabled = true)"
_TARGET = "(SELECT target FROM prompt_aliases WHERE alias = :scene)"
_NEXT_VERSION = (
    "(SELECT max(version) + 1 FROM prompt_changes WHERE action = 'create' AND scene = :scene)"
)
_MINE = "m.revision = :revision AND m.scene = :scene"

# Versions that nothing ever seeded count as held: a later seed must not overwrite them.
NOTE_BEFORE = f"""INSERT INTO prompt_migrations (revision, scene, previous_version, previous_target,
    seeded_version, seeded_target, seeded_held)
SELECT :revision, :scene, {_ACTIVE},
  {_TARGET}, s.version, s.target,
  coalesce(s.held, EXISTS (SELECT 1 FROM prompt_templates WHERE scene = :scene))
FROM (SELECT 1) AS one LEFT JOIN prompt_seeds s ON s.scene = :scene
WHERE true ON CONFLICT DO NOTHING"""

NOTE_AFTER = f"""UPDATE prompt_migrations AS m SET version = s.version, target = s.target
FROM prompt_seeds s WHERE {_MINE} AND s.scene = m.scene"""

IS_HELD = "EXISTS (SELECT 1 FROM prompt_seeds WHERE scene = :scene AND held)"

_RECORD = "INSERT INTO prompt_seeds (scene, version, target, held)"
_REPLACING = """ON CONFLICT (scene) DO UPDATE
SET version = excluded.version, target = excluded.target, held = excluded.held"""

# What the revision's text started from: the version last seeded or, behind a hold, the one before.
_BASE = f"""(SELECT CASE WHEN s.held AND s.version <> coalesce({_ACTIVE}, 0)
      AND s.version NOT IN (SELECT version FROM prompt_labels
        WHERE scene = :scene AND label = '{DECLINED}')
    THEN (SELECT version FROM prompt_seeds WHERE scene = '{base_key("")}' || :scene)
    ELSE s.version END FROM prompt_seeds s WHERE s.scene = :scene)"""

# The version that `publish` has just stored, if it did not activate it.
_HELD_VERSION = f"""(SELECT version FROM prompt_changes
  WHERE id = (SELECT max(id) FROM prompt_changes) AND action = 'create' AND scene = :scene
    AND cause = 'upgrade ' || :revision AND version <> coalesce({_ACTIVE}, 0))"""

_LAST_RELEASE = "(SELECT max(release) FROM prompt_changes)"

RECORD_VERSION = (
    f"""{_RECORD}
SELECT '{base_key("")}' || :scene, {_BASE}, NULL, false
WHERE {_HELD_VERSION} IS NOT NULL
{_REPLACING}""",
    f"""{_RECORD}
SELECT :scene, coalesce(held, {_ACTIVE}), NULL, held IS NOT NULL
FROM (SELECT {_HELD_VERSION} AS held) AS h
WHERE true {_REPLACING}""",
)

# :removed is the alias itself, if its removal is what is held.
NOTE_HOLD = f"""{_RECORD}
SELECT '{hold_key("")}' || :scene, {_LAST_RELEASE}, :removed, false
WHERE {IS_HELD}
{_REPLACING}"""

# For `publish`, where n.equal is the stored version that has the new text.
_ROLLING_OUT = "SELECT 1 FROM prompt_rollouts r WHERE r.scene = :scene AND r.version"
ENDS_ROLLOUT = f"EXISTS ({_ROLLING_OUT} <> coalesce(n.equal, 0))"

# Under `--sql` these conditions decide on a hold. They cannot merge or compile, so any edit counts.
# A scene with no active version is not edited if a downgrade or a pruning seed left it so.
SCENE_IS_EDITED = f"""(EXISTS (SELECT 1 FROM prompt_templates WHERE scene = :scene)
    AND coalesce({_ACTIVE}, 0) <> coalesce({_BASE}, -1)
    AND NOT EXISTS (SELECT 1 FROM prompt_seeds WHERE {_ACTIVE} IS NULL AND NOT held
      AND (scene = '{prune_key("")}' || :scene OR (scene = :scene AND version IS NULL))))"""

ALIAS_IS_EDITED = f"""(coalesce({_TARGET}, '') <> coalesce(:target, '')
    AND (SELECT coalesce(max(CASE WHEN held THEN '@' ELSE coalesce(target, '') END),
        CASE WHEN :target IS NULL THEN {_TARGET} ELSE '' END)
      FROM prompt_seeds WHERE scene = :scene) <> coalesce({_TARGET}, ''))"""

# :needs lists names, each between two @, which no name can hold.
NEEDS_WHAT_IS_HELD = """EXISTS (SELECT 1 FROM prompt_seeds s
    WHERE s.held AND replace(:needs, '@' || s.scene || '@', '') <> :needs
      AND s.scene NOT IN (SELECT scene FROM active_prompts))"""

# SQL cannot tell whether a variant's variables rely on the text that this revision gave its base.
BASE_IS_HELD = """EXISTS (SELECT 1 FROM prompt_seeds s JOIN prompt_migrations m ON m.scene = s.scene
    WHERE s.held AND s.scene = :base AND m.revision = :revision)"""

_TEXT = "(t.system_prompt || t.user_prompt_template)"
_MENTIONS = " OR ".join(
    f"replace({_TEXT}, 'include ' || :scene || '{end}', '') <> {_TEXT}" for end in "> @"
)
AN_EDIT_USES_THE_ALIAS = f"""(EXISTS (SELECT 1 FROM prompt_templates t
    WHERE t.enabled AND ({_MENTIONS})
      AND NOT EXISTS (SELECT 1 FROM prompt_seeds s
        WHERE s.scene = t.scene AND s.version = t.version))
  OR EXISTS (SELECT 1 FROM prompt_aliases a JOIN prompt_seeds s ON s.scene = a.alias
    WHERE a.target = :scene AND s.held))"""

IS_FOLLOWED_AS_LATEST = f"""EXISTS (SELECT 1 FROM prompt_templates t
    WHERE replace({_TEXT}, :scene || '@latest', '') <> {_TEXT})"""

DISPLACED_AN_EDIT = f"""NOT {IS_HELD} AND EXISTS (SELECT 1 FROM prompt_migrations m
  WHERE {_MINE} AND coalesce(m.previous_version, 0) <> m.version
    AND (m.seeded_held OR coalesce(m.previous_version, 0) <> coalesce(m.seeded_version, 0)))"""


def publish(dialect: str, hold: str) -> str:
    """Return the statement that stores a text, and activates it unless the condition `hold` is met.

    It is one statement, so that the text is printed once. A held text always gets a new number,
    by which RECORD_VERSION finds it.
    """
    stored, same = [], []
    for name in Content._fields:
        is_json = name in JSON_FIELDS
        stored.append(f"CAST(n.{name} AS json)" if is_json and dialect != "sqlite" else f"n.{name}")
        if is_json:
            same.append(f"coalesce(CAST(t.{name} AS text), 'null') = coalesce(n.{name}, 'null')")
        else:
            same.append(f"coalesce(t.{name}, '') = coalesce(n.{name}, '')")
    given = ",\n    ".join(f":{name} AS {name}" for name in Content._fields)
    is_same = "\n     AND ".join(same)
    return f"""INSERT INTO prompt_templates (scene, version, enabled, created_by,
  {", ".join(Content._fields)})
SELECT :scene, coalesce(CASE WHEN NOT n.held THEN n.equal END, {_NEXT_VERSION}, 1),
  NOT n.held, 'alembic', {", ".join(stored[:4])},
  {", ".join(stored[4:])}
FROM (SELECT n.*, coalesce(n.equal, 0) <> coalesce({_ACTIVE}, -1)
    AND ({hold}) AS held
  FROM (SELECT n.*, (SELECT coalesce(max(CASE WHEN t.enabled THEN t.version END),
        max(CASE WHEN EXISTS ({_ROLLING_OUT} = t.version) THEN t.version END), max(t.version))
      FROM prompt_templates t WHERE t.scene = :scene
     AND {is_same}) AS equal
  FROM (SELECT
    {given}) AS n) AS n) AS n
WHERE true ON CONFLICT (scene, version) DO UPDATE SET enabled = true"""


def keep_latest(is_followed: str) -> str:
    """Return the statement that copies the version before a held one, for includes of @latest."""
    fields = ", ".join(Content._fields)
    return f"""INSERT INTO prompt_templates (scene, version, enabled, created_by,
  {fields})
SELECT scene, {_NEXT_VERSION}, false, 'alembic',
  {fields}
FROM prompt_templates WHERE scene = :scene AND {IS_HELD}
  AND {is_followed}
ORDER BY version DESC LIMIT 1 OFFSET 1"""


def record_alias(hold: str) -> str:
    """Return the statement that records an alias's target, as held if the condition is met."""
    return f"{_RECORD}\nVALUES (:scene, NULL, :target, {hold})\n{_REPLACING}"


SET_ALIAS = f"""INSERT INTO prompt_aliases (alias, target)
SELECT :scene, :target WHERE NOT {IS_HELD}
ON CONFLICT (alias) DO UPDATE SET target = excluded.target"""

REMOVE_ALIAS = f"DELETE FROM prompt_aliases WHERE alias = :scene AND NOT {IS_HELD}"

# The revision's change still stands, and what it replaced still exists.
REVERSIBLE = f"""EXISTS (SELECT 1 FROM prompt_migrations m WHERE {_MINE}
    AND coalesce(m.version, 0) = coalesce({_ACTIVE}, 0)
    AND coalesce(m.target, '') = coalesce({_TARGET}, '')
    AND (m.previous_version IS NULL
      OR m.previous_version IN (SELECT version FROM prompt_templates WHERE scene = :scene)))"""

# Turns the note into one that changes nothing but the seed record.
LEAVE_ALONE = f"""UPDATE prompt_migrations AS m
SET previous_version = {_ACTIVE},
  previous_target = {_TARGET},
  seeded_held = seeded_held OR (seeded_version IS NULL AND seeded_target IS NULL)
WHERE {_MINE}"""

TAKE_BACK = (
    f"""UPDATE prompt_templates AS t SET enabled = (m.previous_version IS NOT NULL)
FROM prompt_migrations m WHERE {_MINE}
  AND t.scene = m.scene AND t.version = coalesce(m.previous_version, m.version)""",
    f"""DELETE FROM prompt_aliases WHERE alias IN (SELECT scene FROM prompt_migrations m
  WHERE {_MINE} AND m.previous_target IS NULL)""",
    f"""INSERT INTO prompt_aliases (alias, target)
SELECT scene, previous_target FROM prompt_migrations m
WHERE {_MINE} AND m.previous_target <> coalesce({_TARGET}, '')
ON CONFLICT (alias) DO UPDATE SET target = excluded.target""",
    # Unless a later seed has written its own record.
    f"""UPDATE prompt_seeds AS s
SET version = m.seeded_version, target = m.seeded_target, held = m.seeded_held
FROM prompt_migrations m WHERE {_MINE} AND s.scene = m.scene
  AND coalesce(s.version, 0) = coalesce(m.version, 0)
  AND coalesce(s.target, '') = coalesce(m.target, '')""",
)

FORGET = "DELETE FROM prompt_migrations WHERE revision = :revision AND scene = :scene"
