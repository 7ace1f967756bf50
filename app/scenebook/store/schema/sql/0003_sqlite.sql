CREATE TRIGGER prompt_render_counts_inserted AFTER INSERT ON prompt_render_counts BEGIN
  INSERT INTO prompt_render_totals (scene, renders, errors) VALUES (NEW.scene, NEW.renders, NEW.errors)
  ON CONFLICT (scene) DO UPDATE SET renders = renders + excluded.renders, errors = errors + excluded.errors;
END;

CREATE TRIGGER prompt_render_counts_updated AFTER UPDATE OF renders, errors ON prompt_render_counts BEGIN
  INSERT INTO prompt_render_totals (scene, renders, errors)
  VALUES (NEW.scene, NEW.renders - OLD.renders, NEW.errors - OLD.errors)
  ON CONFLICT (scene) DO UPDATE SET renders = renders + excluded.renders, errors = errors + excluded.errors;
END;
