CREATE FUNCTION prompt_add_to_totals() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
  INSERT INTO prompt_render_totals AS t (scene, renders, errors)
  VALUES (NEW.scene, NEW.renders - coalesce(OLD.renders, 0), NEW.errors - coalesce(OLD.errors, 0))
  ON CONFLICT (scene) DO UPDATE SET renders = t.renders + excluded.renders, errors = t.errors + excluded.errors;
  RETURN NULL;
END $$;

-- It runs with its owner's rights, so that a role which counts needs no new grant.
DO $$
BEGIN
  EXECUTE 'ALTER FUNCTION prompt_add_to_totals SET search_path = ' || quote_ident(current_schema()) || ', pg_temp';
  EXECUTE 'ALTER FUNCTION prompt_add_to_totals OWNER TO '
    || (SELECT CAST(relowner AS regrole) FROM pg_class WHERE oid = to_regclass('prompt_templates'));
  REVOKE ALL ON FUNCTION prompt_add_to_totals FROM PUBLIC;
END $$;

CREATE TRIGGER prompt_render_counts_added AFTER INSERT OR UPDATE OF renders, errors ON prompt_render_counts
FOR EACH ROW EXECUTE FUNCTION prompt_add_to_totals();

-- Compressing them would be a third of the work of writing a call.
ALTER TABLE prompt_calls ALTER COLUMN kept_values SET STORAGE EXTERNAL;
