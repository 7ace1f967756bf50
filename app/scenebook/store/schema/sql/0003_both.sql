INSERT INTO prompt_render_totals (scene, renders, errors)
SELECT scene, sum(renders), sum(errors) FROM prompt_render_counts GROUP BY scene;
