"""Builds the SQL that sets who may use the tables on Postgres.

Each statement looks up the roles itself, so that it also works when printed by `--sql`.
"""

from collections.abc import Iterable

# Supabase grants these every new table in `public`, and lets anyone on the web act as them.
# Where one of them owns the tables or is connected, it is the application's own role.
WEB_ROLES = """SELECT rolname FROM pg_roles WHERE rolname IN ('anon', 'authenticated')
    AND rolname <> current_user
    AND oid <> (SELECT relowner FROM pg_class WHERE oid = to_regclass('prompt_templates'))"""


def close_to_web_roles(relations: Iterable[str], functions: Iterable[str]) -> str:
    """Return SQL that revokes the web roles' rights to these tables, views and functions.

    prompt_lock stays public, for every writer. It runs with its caller's rights.
    """
    return f"""DO $$
DECLARE
  who text;
BEGIN
  FOR who IN {WEB_ROLES}
  LOOP
    EXECUTE 'REVOKE ALL ON {", ".join(relations)} FROM ' || who;
    EXECUTE 'REVOKE ALL ON FUNCTION {", ".join(functions)} FROM ' || who;
    REVOKE ALL ON FUNCTION prompt_record FROM PUBLIC;
  END LOOP;
END $$"""


def copy_rights(name: str, model: str, *, is_view: bool = False, serial: str | None = None) -> str:
    """Return SQL that gives table `name` the owner, readers and writers of table `model`.

    `serial` names a numbered column, whose sequence the writers need too.
    """
    writing = "SELECT" if is_view else "SELECT, INSERT, UPDATE, DELETE"
    counting = (
        f"\n      EXECUTE 'GRANT USAGE ON ' || pg_get_serial_sequence('{name}', '{serial}')"
        " || ' TO ' || who;"
    )
    return f"""DO $$
DECLARE
  who text := (SELECT CAST(relowner AS regrole) FROM pg_class WHERE oid = to_regclass('{model}'));
  what text;
BEGIN
  EXECUTE 'ALTER TABLE {name} OWNER TO ' || who;
  FOR who, what IN
    SELECT coalesce(CAST(CAST(nullif(grantee, 0) AS regrole) AS text), 'PUBLIC'), privilege_type
    FROM pg_class, aclexplode(relacl) WHERE oid = to_regclass('{model}')
  LOOP
    IF what = 'SELECT' THEN
      EXECUTE 'GRANT SELECT ON {name} TO ' || who;
    ELSIF what = 'INSERT' THEN
      EXECUTE 'GRANT {writing} ON {name} TO ' || who;{counting if serial else ""}
    END IF;
  END LOOP;
END $$"""


def give_function_to_owner(name: str) -> str:
    """Return SQL that gives a function to the tables' owner, with whose rights it must run."""
    return f"""DO $$ BEGIN
  EXECUTE 'ALTER FUNCTION {name} OWNER TO ' || (
    SELECT CAST(relowner AS regrole) FROM pg_class WHERE oid = to_regclass('prompt_templates'));
END $$"""


def policy_name(table: str) -> str:
    return f"{table}_for_writers"


def hide_from_readers(name: str) -> list[str]:
    """Return SQL that shows a table's rows only to roles that may insert into it.

    It is a policy, since a later GRANT SELECT ON ALL TABLES would undo a REVOKE.
    """
    return [
        f"ALTER TABLE {name} ENABLE ROW LEVEL SECURITY",
        f"CREATE POLICY {policy_name(name)} ON {name}"
        f" USING (has_table_privilege(CAST('{name}' AS regclass), 'INSERT'))",
    ]
