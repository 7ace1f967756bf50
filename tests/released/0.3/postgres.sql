--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: prompt_add_to_totals(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.prompt_add_to_totals() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'public', 'pg_temp'
    AS $$
BEGIN
  INSERT INTO prompt_render_totals AS t (scene, renders, errors)
  VALUES (NEW.scene, NEW.renders - coalesce(OLD.renders, 0), NEW.errors - coalesce(OLD.errors, 0))
  ON CONFLICT (scene) DO UPDATE SET renders = t.renders + excluded.renders, errors = t.errors + excluded.errors;
  RETURN NULL;
END $$;


--
-- Name: prompt_before_write(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.prompt_before_write() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'public', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
BEGIN
  IF TG_OP = 'TRUNCATE' THEN
    RAISE integrity_constraint_violation USING MESSAGE = 'TRUNCATE leaves no history; use DELETE instead';
  ELSIF TG_LEVEL = 'ROW' THEN
    RAISE integrity_constraint_violation USING MESSAGE = 'a version never changes; insert a new version instead';
  END IF;
  PERFORM prompt_lock();
  RETURN NULL;
END $$;


--
-- Name: prompt_inherit(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.prompt_inherit() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'public', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
  p prompt_templates;
BEGIN
  IF EXISTS (SELECT FROM prompt_aliases WHERE alias = NEW.scene) THEN
    RAISE integrity_constraint_violation USING MESSAGE = 'that name is an alias; use its target, or delete the alias first';
  END IF;
  NEW.created_by := coalesce(NEW.created_by, nullif(current_setting('scenebook.actor', true), ''), session_user);
  IF '<<#inherit>>' IN (NEW.system_prompt, NEW.user_prompt_template, NEW.syntax, NEW.description)
      OR '"<<#inherit>>"' IN (NEW.variables::text, NEW.output_schema::text, NEW.model::text, NEW.meta::text) THEN
    SELECT t.* INTO p FROM prompt_changes c JOIN prompt_templates t USING (scene, version)
    WHERE c.action = 'activate' AND c.scene = NEW.scene ORDER BY c.id DESC LIMIT 1;
    IF NEW.system_prompt = '<<#inherit>>' THEN NEW.system_prompt := coalesce(p.system_prompt, ''); END IF;
    IF NEW.user_prompt_template = '<<#inherit>>' THEN NEW.user_prompt_template := coalesce(p.user_prompt_template, ''); END IF;
    IF NEW.syntax = '<<#inherit>>' THEN NEW.syntax := coalesce(p.syntax, 'angle'); END IF;
    IF NEW.description = '<<#inherit>>' THEN NEW.description := p.description; END IF;
    IF NEW.variables::text = '"<<#inherit>>"' THEN NEW.variables := p.variables; END IF;
    IF NEW.output_schema::text = '"<<#inherit>>"' THEN NEW.output_schema := p.output_schema; END IF;
    IF NEW.model::text = '"<<#inherit>>"' THEN NEW.model := p.model; END IF;
    IF NEW.meta::text = '"<<#inherit>>"' THEN NEW.meta := p.meta; END IF;
  END IF;
  RETURN NEW;
END $$;


--
-- Name: prompt_lock(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.prompt_lock() RETURNS bigint
    LANGUAGE plpgsql
    SET search_path TO 'public', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
  setting text := 'scenebook.release_' || CAST(CAST('prompt_writer' AS regclass) AS oid);
  current text := current_setting(setting, true);
BEGIN
  IF coalesce(current, '') = '' THEN
    UPDATE prompt_writer SET release = NULL;
    SELECT coalesce((SELECT release FROM prompt_changes ORDER BY id DESC LIMIT 1), 0) + 1 INTO current;
    PERFORM set_config(setting, current, true);
  END IF;
  RETURN current;
END $$;


--
-- Name: prompt_pointer_changed(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.prompt_pointer_changed() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'public', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
  fault text;
BEGIN
  IF TG_ARGV[0] = 'alias' THEN
    IF OLD.alias IS DISTINCT FROM NEW.alias AND TG_OP <> 'INSERT' THEN
      PERFORM prompt_record(OLD.alias, 'alias');
    END IF;
    IF TG_OP = 'DELETE' THEN
      RETURN NULL;
    ELSIF EXISTS (SELECT FROM prompt_templates WHERE scene = NEW.alias) THEN
      fault := 'that name is already a scene; choose another name for the alias';
    ELSIF NOT EXISTS (SELECT FROM prompt_templates WHERE scene = NEW.target)
        AND NOT EXISTS (SELECT FROM prompt_aliases WHERE alias = NEW.target) THEN
      fault := 'the target is neither a scene nor an alias; insert it first';
    ELSIF NEW.alias IN (
        WITH RECURSIVE path (step) AS (
          SELECT NEW.target UNION SELECT target FROM prompt_aliases JOIN path ON alias = step)
        SELECT step FROM path) THEN
      fault := 'the aliases would form a cycle; point this one at a scene';
    END IF;
    PERFORM prompt_record(NEW.alias, 'alias', points_at => NEW.target);
  ELSIF TG_OP <> 'DELETE'
      AND NOT EXISTS (SELECT FROM prompt_templates WHERE scene = NEW.scene AND version = NEW.version) THEN
    fault := 'that version does not exist; insert it first';
  ELSIF TG_ARGV[0] = 'label' THEN
    IF (OLD.scene, OLD.label) IS DISTINCT FROM (NEW.scene, NEW.label) AND TG_OP <> 'INSERT' THEN
      PERFORM prompt_record(OLD.scene, 'label', tag => OLD.label);
    END IF;
    IF TG_OP <> 'DELETE' THEN
      PERFORM prompt_record(NEW.scene, 'label', NEW.version, NEW.label);
    END IF;
  ELSE
    IF OLD.scene IS DISTINCT FROM NEW.scene AND TG_OP <> 'INSERT' THEN
      PERFORM prompt_record(OLD.scene, 'rollout');
    END IF;
    IF TG_OP = 'DELETE' THEN
      RETURN NULL;
    ELSIF NOT EXISTS (SELECT FROM prompt_templates WHERE enabled = true AND scene = NEW.scene AND version <> NEW.version) THEN
      fault := 'a rollout needs another version to be active; activate one first';
    END IF;
    PERFORM prompt_record(NEW.scene, 'rollout', NEW.version, share => NEW.percent);
  END IF;
  IF fault IS NOT NULL THEN
    RAISE integrity_constraint_violation USING MESSAGE = fault;
  END IF;
  RETURN NULL;
END $$;


--
-- Name: prompt_record(text, text, integer, text, text, double precision); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.prompt_record(name text, verb text, number integer DEFAULT NULL::integer, tag text DEFAULT NULL::text, points_at text DEFAULT NULL::text, share double precision DEFAULT NULL::double precision) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
  previous prompt_changes;
  this_release bigint := prompt_lock();
  this_id bigint;
BEGIN
  IF verb NOT IN ('create', 'delete') THEN
    SELECT * INTO previous FROM prompt_changes
    WHERE action = verb AND scene = name AND label IS NOT DISTINCT FROM tag ORDER BY id DESC LIMIT 1;
    IF (number, points_at, share) IS NOT DISTINCT FROM (previous.version, previous.target, previous.percent) THEN
      RETURN NULL;
    END IF;
  END IF;
  this_id := coalesce((SELECT id FROM prompt_changes ORDER BY id DESC LIMIT 1), 0) + 1;
  INSERT INTO prompt_changes (id, token, release, changed_at, actor, note, cause, scene, action, label,
      version, target, percent, previous_version, previous_target, previous_percent)
  VALUES (this_id, replace(CAST(gen_random_uuid() AS text), '-', ''), this_release, clock_timestamp(),
      coalesce(nullif(current_setting('scenebook.actor', true), ''), session_user),
      nullif(current_setting('scenebook.note', true), ''), nullif(current_setting('scenebook.cause', true), ''),
      name, verb, tag, number, points_at, share, previous.version, previous.target, previous.percent);
  RETURN this_id;
END $$;


--
-- Name: prompt_versions_changed(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.prompt_versions_changed() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'public', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
  name text;
  touched integer[];
  live integer[];
BEGIN
  IF TG_OP = 'INSERT' THEN
    PERFORM prompt_record(scene, 'create', version) FROM changed;
  ELSIF TG_OP = 'DELETE' THEN
    INSERT INTO prompt_deleted (change_id, scene, version, system_prompt, user_prompt_template, syntax,
        description, variables, output_schema, model, meta, created_by, created_at)
    SELECT prompt_record(scene, 'delete', version), scene, version, system_prompt, user_prompt_template, syntax,
        description, variables, output_schema, model, meta, created_by, created_at FROM changed;
    DELETE FROM prompt_labels WHERE (scene, version) IN (SELECT scene, version FROM changed);
    DELETE FROM prompt_rollouts WHERE (scene, version) IN (SELECT scene, version FROM changed);
  END IF;
  FOR name, touched IN SELECT scene, array_agg(version) FROM changed GROUP BY scene LOOP
    live := ARRAY(SELECT version FROM prompt_templates WHERE enabled = true AND scene = name
                  ORDER BY version = ANY (touched) DESC, version DESC);
    IF cardinality(live) > 1 THEN
      UPDATE prompt_templates SET enabled = false WHERE scene = name AND version = ANY (live) AND version <> live[1];
    END IF;
    IF prompt_record(name, 'activate', live[1]) IS NOT NULL THEN
      IF EXISTS (SELECT FROM prompt_rollouts WHERE scene = name) THEN
        DELETE FROM prompt_rollouts WHERE scene = name;
      END IF;
    END IF;
  END LOOP;
  RETURN NULL;
END $$;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: prompt_aliases; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_aliases (
    alias text NOT NULL,
    target text NOT NULL,
    CONSTRAINT prompt_aliases_name_has_no_at_sign_or_outer_space CHECK ((((length(alias) >= 1) AND (length(alias) <= 200)) AND (alias = TRIM(BOTH FROM alias)) AND (alias = replace(alias, '@'::text, ''::text))))
);


--
-- Name: prompt_changes; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_changes (
    id bigint NOT NULL,
    token text NOT NULL,
    release bigint NOT NULL,
    changed_at timestamp with time zone NOT NULL,
    actor text,
    note text,
    cause text,
    scene text NOT NULL,
    action text NOT NULL,
    label text,
    version integer,
    target text,
    percent double precision,
    previous_version integer,
    previous_target text,
    previous_percent double precision
);


--
-- Name: prompt_rollouts; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_rollouts (
    scene text NOT NULL,
    version integer NOT NULL,
    percent double precision NOT NULL,
    CONSTRAINT prompt_rollouts_percent_from_0_to_100 CHECK (((percent >= (0)::double precision) AND (percent <= (100)::double precision)))
);


--
-- Name: prompt_templates; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_templates (
    scene text NOT NULL,
    version integer NOT NULL,
    system_prompt text DEFAULT '<<#inherit>>'::text NOT NULL,
    user_prompt_template text DEFAULT '<<#inherit>>'::text NOT NULL,
    enabled boolean DEFAULT false NOT NULL,
    syntax text DEFAULT '<<#inherit>>'::text NOT NULL,
    description text DEFAULT '<<#inherit>>'::text,
    variables json DEFAULT '"<<#inherit>>"'::json,
    output_schema json DEFAULT '"<<#inherit>>"'::json,
    model json DEFAULT '"<<#inherit>>"'::json,
    meta json DEFAULT '"<<#inherit>>"'::json,
    created_by text,
    created_at timestamp with time zone DEFAULT CURRENT_TIMESTAMP NOT NULL,
    CONSTRAINT prompt_templates_enabled_is_true_or_false CHECK ((enabled = ANY (ARRAY[true, false]))),
    CONSTRAINT prompt_templates_name_has_no_at_sign_or_outer_space CHECK ((((length(scene) >= 1) AND (length(scene) <= 200)) AND (scene = TRIM(BOTH FROM scene)) AND (scene = replace(scene, '@'::text, ''::text)))),
    CONSTRAINT prompt_templates_version_from_1 CHECK (((version >= 1) AND (version <= 2147483647)))
);


--
-- Name: active_prompts; Type: VIEW; Schema: public; Owner: -
--

CREATE VIEW public.active_prompts AS
 WITH RECURSIVE names(scene, resolves_to) AS (
         SELECT prompt_templates.scene,
            prompt_templates.scene
           FROM public.prompt_templates
          WHERE (prompt_templates.enabled = true)
        UNION
         SELECT a.alias,
            n_1.resolves_to
           FROM (public.prompt_aliases a
             JOIN names n_1 ON ((a.target = n_1.scene)))
        )
 SELECT n.scene,
    n.resolves_to,
    t.version,
    ( SELECT p.version
           FROM public.prompt_changes p
          WHERE ((p.action = 'activate'::text) AND (p.scene = t.scene) AND (p.version <> t.version))
          ORDER BY p.id DESC
         LIMIT 1) AS previous_version,
    t.system_prompt,
    t.user_prompt_template,
    r.version AS rollout_version,
    r.percent AS rollout_percent,
    c.changed_at AS activated_at,
    c.actor AS activated_by
   FROM (((names n
     JOIN public.prompt_templates t ON (((t.scene = n.resolves_to) AND (t.enabled = true))))
     LEFT JOIN public.prompt_rollouts r ON ((r.scene = t.scene)))
     LEFT JOIN public.prompt_changes c ON ((c.id = ( SELECT max(prompt_changes.id) AS max
           FROM public.prompt_changes
          WHERE ((prompt_changes.action = 'activate'::text) AND (prompt_changes.scene = t.scene))))));


--
-- Name: prompt_bases; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_bases (
    scene text NOT NULL,
    version integer NOT NULL,
    base_scene text NOT NULL,
    base_version integer
);


--
-- Name: prompt_call_cases; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_call_cases (
    id text NOT NULL,
    scene text NOT NULL,
    name text NOT NULL,
    saved_by text,
    saved_at timestamp with time zone NOT NULL,
    call text NOT NULL,
    user_key text,
    padding bytea,
    record text NOT NULL
);


--
-- Name: prompt_calls; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_calls (
    id text NOT NULL,
    made_at timestamp with time zone NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    size integer NOT NULL,
    scene text,
    variant text,
    version integer,
    asked text,
    release bigint,
    user_key text,
    trace_id text,
    messages_hash text,
    outcomes text,
    parts text,
    reads text,
    padding bytea,
    where_keys text,
    names text,
    error text,
    kept_values text,
    reply text
);
ALTER TABLE ONLY public.prompt_calls ALTER COLUMN kept_values SET STORAGE EXTERNAL;


--
-- Name: prompt_cases; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_cases (
    id text NOT NULL,
    scene text NOT NULL,
    name text NOT NULL,
    saved_by text,
    saved_at timestamp with time zone NOT NULL,
    record text NOT NULL
);


--
-- Name: prompt_clients; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_clients (
    kind text NOT NULL
);


--
-- Name: prompt_deleted; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_deleted (
    change_id bigint NOT NULL,
    scene text NOT NULL,
    version integer NOT NULL,
    system_prompt text NOT NULL,
    user_prompt_template text NOT NULL,
    syntax text NOT NULL,
    description text,
    variables json,
    output_schema json,
    model json,
    meta json,
    created_by text,
    created_at timestamp with time zone NOT NULL
);


--
-- Name: prompt_flushes; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_flushes (
    writer text NOT NULL,
    number bigint NOT NULL,
    day date NOT NULL
);


--
-- Name: prompt_forgotten; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_forgotten (
    subject text NOT NULL,
    forgotten_at timestamp with time zone NOT NULL,
    expires_at timestamp with time zone NOT NULL
);


--
-- Name: prompt_guards; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_guards (
    rollout bigint NOT NULL,
    metric text NOT NULL,
    better text NOT NULL,
    CONSTRAINT prompt_guards_higher_or_lower CHECK ((better = ANY (ARRAY['higher'::text, 'lower'::text])))
);


--
-- Name: prompt_history; Type: VIEW; Schema: public; Owner: -
--

CREATE VIEW public.prompt_history AS
 SELECT prompt_changes.id,
    prompt_changes.release,
    prompt_changes.changed_at,
    prompt_changes.actor,
    prompt_changes.note,
    prompt_changes.cause,
    prompt_changes.scene,
        CASE
            WHEN ((prompt_changes.action = 'activate'::text) AND (prompt_changes.version IS NULL)) THEN 'disable'::text
            ELSE prompt_changes.action
        END AS action,
    prompt_changes.label,
    COALESCE(prompt_changes.previous_target, (
        CASE prompt_changes.action
            WHEN 'delete'::text THEN prompt_changes.version
            ELSE prompt_changes.previous_version
        END)::text) AS old_value,
    COALESCE(prompt_changes.target, (
        CASE prompt_changes.action
            WHEN 'delete'::text THEN NULL::integer
            ELSE prompt_changes.version
        END)::text) AS new_value,
    prompt_changes.previous_percent AS old_percent,
    prompt_changes.percent AS new_percent
   FROM public.prompt_changes;


--
-- Name: prompt_key_outcomes; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_key_outcomes (
    rollout bigint NOT NULL,
    metric text NOT NULL,
    pseudonym bigint NOT NULL,
    split bigint NOT NULL,
    is_candidate integer NOT NULL,
    outcomes bigint NOT NULL,
    total double precision NOT NULL,
    unbounded integer NOT NULL,
    day date NOT NULL
);


--
-- Name: prompt_labels; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_labels (
    scene text NOT NULL,
    label text NOT NULL,
    version integer NOT NULL,
    CONSTRAINT prompt_labels_label_is_not_a_number_or_latest CHECK (((label <> 'latest'::text) AND (ltrim(label, '0123456789'::text) <> ''::text))),
    CONSTRAINT prompt_labels_name_has_no_at_sign_or_outer_space CHECK ((((length(label) >= 1) AND (length(label) <= 200)) AND (label = TRIM(BOTH FROM label)) AND (label = replace(label, '@'::text, ''::text))))
);


--
-- Name: prompt_migrations; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_migrations (
    revision text NOT NULL,
    scene text NOT NULL,
    version integer,
    target text,
    previous_version integer,
    previous_target text,
    seeded_version integer,
    seeded_target text,
    seeded_held boolean NOT NULL
);


--
-- Name: prompt_outcomes; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_outcomes (
    scene text NOT NULL,
    day date NOT NULL,
    version integer NOT NULL,
    metric text NOT NULL,
    outcomes bigint NOT NULL,
    total double precision NOT NULL
);


--
-- Name: prompt_protections; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_protections (
    pattern text NOT NULL,
    after_release bigint NOT NULL
);


--
-- Name: prompt_release_marks; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_release_marks (
    release bigint NOT NULL,
    unreviewed boolean NOT NULL
);


--
-- Name: prompt_render_counts; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_render_counts (
    scene text NOT NULL,
    day date NOT NULL,
    version integer NOT NULL,
    names text NOT NULL,
    renders bigint NOT NULL,
    errors bigint NOT NULL
);


--
-- Name: prompt_render_totals; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_render_totals (
    scene text NOT NULL,
    renders bigint NOT NULL,
    errors bigint NOT NULL
);


--
-- Name: prompt_request_events; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_request_events (
    number integer NOT NULL,
    request integer NOT NULL,
    state text NOT NULL
);


--
-- Name: prompt_request_evidence; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_request_evidence (
    request integer NOT NULL,
    summary text NOT NULL,
    run text
);


--
-- Name: prompt_request_links; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_request_links (
    request integer NOT NULL,
    replaces integer NOT NULL
);


--
-- Name: prompt_requests; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_requests (
    number integer NOT NULL,
    state text NOT NULL,
    summary text NOT NULL,
    scenes json NOT NULL,
    note text,
    operations json NOT NULL,
    impact json NOT NULL,
    fingerprint text NOT NULL,
    asked_by text NOT NULL,
    asked_at timestamp with time zone NOT NULL,
    decided_by text,
    decided_at timestamp with time zone,
    reason text,
    release bigint
);


--
-- Name: prompt_run_cases; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_run_cases (
    run text NOT NULL,
    "position" integer NOT NULL,
    case_id text NOT NULL,
    is_from_call boolean NOT NULL,
    scene text NOT NULL,
    verdict text,
    winner text,
    picked_by text,
    replies_hash text,
    padding bytea,
    served text NOT NULL,
    record text NOT NULL,
    outcomes text
);


--
-- Name: prompt_run_replies; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_run_replies (
    run text NOT NULL,
    request text NOT NULL,
    case_id text NOT NULL,
    usage text NOT NULL,
    received_at timestamp with time zone NOT NULL,
    padding bytea,
    answer text NOT NULL
);


--
-- Name: prompt_runs; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_runs (
    id text NOT NULL,
    state text NOT NULL,
    title text NOT NULL,
    scenes text NOT NULL,
    tested text NOT NULL,
    untested text NOT NULL,
    requests text NOT NULL,
    change text,
    models text,
    started_by text,
    started_at timestamp with time zone NOT NULL,
    alive_at timestamp with time zone NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    calls_done integer NOT NULL,
    calls_total integer NOT NULL,
    padding bytea,
    notices text NOT NULL,
    error text
);


--
-- Name: prompt_schema_compatibility; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_schema_compatibility (
    id integer NOT NULL,
    oldest_revision character varying(32) NOT NULL,
    CONSTRAINT prompt_schema_compatibility_has_one_row CHECK ((id = 1))
);


--
-- Name: prompt_schema_version; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_schema_version (
    version_num character varying(32) NOT NULL
);


--
-- Name: prompt_seeds; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_seeds (
    scene text NOT NULL,
    version integer,
    target text,
    held boolean DEFAULT false NOT NULL,
    source text
);


--
-- Name: prompt_sessions; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_sessions (
    digest text NOT NULL,
    client text NOT NULL,
    name text NOT NULL,
    member_of json NOT NULL,
    expires_at timestamp with time zone NOT NULL
);


--
-- Name: prompt_token_limits; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_token_limits (
    digest text NOT NULL,
    expires_at timestamp with time zone,
    reader_scopes json NOT NULL
);


--
-- Name: prompt_token_rights; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_token_rights (
    digest text NOT NULL,
    role text NOT NULL,
    scopes json NOT NULL,
    CONSTRAINT prompt_token_rights_role_writes CHECK ((role = ANY (ARRAY['author'::text, 'editor'::text])))
);


--
-- Name: prompt_tokens; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_tokens (
    digest text NOT NULL,
    name text NOT NULL,
    role text NOT NULL,
    created_at timestamp with time zone DEFAULT CURRENT_TIMESTAMP NOT NULL,
    revoked_at timestamp with time zone,
    CONSTRAINT prompt_tokens_role_is_reader_or_editor CHECK ((role = ANY (ARRAY['reader'::text, 'editor'::text])))
);


--
-- Name: prompt_usage; Type: VIEW; Schema: public; Owner: -
--

CREATE VIEW public.prompt_usage AS
 SELECT prompt_render_counts.scene,
    prompt_render_counts.version,
    prompt_render_counts.day,
    (sum(prompt_render_counts.renders))::bigint AS renders,
    (sum(prompt_render_counts.errors))::bigint AS errors
   FROM public.prompt_render_counts
  GROUP BY prompt_render_counts.scene, prompt_render_counts.version, prompt_render_counts.day;


--
-- Name: prompt_webhooks; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_webhooks (
    number integer NOT NULL,
    url text NOT NULL,
    secret text NOT NULL,
    format text NOT NULL,
    link text,
    last_change bigint NOT NULL,
    last_event integer NOT NULL,
    claim text NOT NULL,
    due_at timestamp with time zone NOT NULL,
    failures integer NOT NULL,
    last_error text
);


--
-- Name: prompt_writer; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.prompt_writer (
    id integer NOT NULL,
    release bigint,
    changed_at timestamp with time zone,
    actor text,
    note text,
    cause text,
    CONSTRAINT prompt_writer_has_one_row CHECK ((id = 1))
);


--
-- Data for Name: prompt_aliases; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_aliases (alias, target) FROM stdin;
hello	greet
\.


--
-- Data for Name: prompt_bases; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_bases (scene, version, base_scene, base_version) FROM stdin;
ask	2	ask	1
\.


--
-- Data for Name: prompt_call_cases; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_call_cases (id, scene, name, saved_by, saved_at, call, user_key, padding, record) FROM stdin;
\.


--
-- Data for Name: prompt_calls; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_calls (id, made_at, expires_at, size, scene, variant, version, asked, release, user_key, trace_id, messages_hash, outcomes, parts, reads, padding, where_keys, names, error, kept_values, reply) FROM stdin;
1354c0c41c134f8a1ca52e0f0e9c706b	2027-01-01 11:25:49.769848+00	2028-01-01 11:25:49.769848+00	1056	ask	ask[tenant=a]	1	ask	9	96987b71a8168a29f2654b3bca47bf30	\N	b9229ac523a881b9514c37de9a7d9af3	{"thumbs":1.0}	["ask[tenant=a]@1","ask@1","fast@1"]	{"q":{"=":"json"}}	\N	{"tenant":"a"}	[["q"],[],[],"render"]	\N	{"q":"Why?"}	Because.
\.


--
-- Data for Name: prompt_cases; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_cases (id, scene, name, saved_by, saved_at, record) FROM stdin;
d07640409f510000	ask	plain	release	2027-01-01 11:25:46.514448+00	- name: plain\n  variables:\n    q: Why\n  expect:\n    contains: Because\n
\.


--
-- Data for Name: prompt_changes; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_changes (id, token, release, changed_at, actor, note, cause, scene, action, label, version, target, percent, previous_version, previous_target, previous_percent) FROM stdin;
1	32e0d3cd9e1eaf9cdbf56ef223651a0d	1	2026-12-25 22:13:37.289174+00	ci	\N	seed	greet	create	\N	1	\N	\N	\N	\N	\N
2	19ac882281828186a248c5f55fb5a3b9	1	2026-12-25 22:13:37.289174+00	ci	\N	seed	greet	activate	\N	1	\N	\N	\N	\N	\N
3	6b6b873e9f3ba73c9c6869e9cc9faffc	1	2026-12-25 22:13:37.289174+00	ci	\N	seed	hello	alias	\N	\N	greet	\N	\N	\N	\N
4	03b85a29148f27773801ed511ac3e80d	2	2026-12-25 22:13:37.67+00	alembic	Change a	upgrade a	greet	create	\N	2	\N	\N	\N	\N	\N
5	b58007cc9d3272b8b9345b7aa56a899c	2	2026-12-25 22:13:37.67+00	alembic	Change a	upgrade a	greet	activate	\N	2	\N	\N	1	\N	\N
6	3779bb01e73c227b87018d462495d4e4	3	2026-12-25 22:13:37.747555+00	\N	试验	\N	greet	create	\N	3	\N	\N	\N	\N	\N
7	0df6aa345a16e03de7d3082f81cfd63e	3	2026-12-25 22:13:37.747555+00	\N	试验	\N	greet	activate	\N	3	\N	\N	2	\N	\N
8	e60e0f60f815563dcf26293187d26961	3	2026-12-25 22:13:38.393141+00	\N	试验	\N	greet	label	old	1	\N	\N	\N	\N	\N
9	b80d3c8c4c77e0183c7f9cfcee4ceae2	3	2026-12-25 22:13:38.412808+00	\N	试验	\N	greet	rollout	\N	2	\N	12.3	\N	\N	\N
10	028215b0591ad511704afd2bb87e6d97	4	2026-12-25 22:13:38.485+00	\N	\N	\N	raw	create	\N	7	\N	\N	\N	\N	\N
11	5632bf845ee5920e9586e5f3f097a090	5	2026-12-25 22:13:38.485+00	\N	\N	\N	gone	create	\N	1	\N	\N	\N	\N	\N
12	c7b69a01d8db1680768edf2f01286bdf	6	2026-12-25 22:13:38.486+00	\N	\N	\N	gone	delete	\N	1	\N	\N	\N	\N	\N
13	f4d0171a9e0dc4ea47099831ba39db00	7	2027-01-01 11:25:45.174395+00	\N	\N	\N	price	create	\N	1	\N	\N	\N	\N	\N
14	950524f5e359ed151fc7fe14fb55ad25	7	2027-01-01 11:25:45.174395+00	\N	\N	\N	price	activate	\N	1	\N	\N	\N	\N	\N
15	776826d1340fe4f7b99aee119c4d245b	7	2027-01-01 11:25:45.186602+00	\N	\N	\N	price[locale=de]	create	\N	1	\N	\N	\N	\N	\N
16	afdeb2fbd4b8e663b720de19d027d2d9	7	2027-01-01 11:25:45.186602+00	\N	\N	\N	price[locale=de]	activate	\N	1	\N	\N	\N	\N	\N
17	235943bf78af897251b18d301617a3da	7	2027-01-01 11:25:45.189558+00	\N	\N	\N	price	create	\N	2	\N	\N	\N	\N	\N
18	2f7b6c403aea1960d989f94af78434dc	7	2027-01-01 11:25:45.19301+00	\N	\N	\N	price	rollout	\N	2	\N	50	\N	\N	\N
19	648b228cb5c6ae0d3a167663fbc50d70	8	2027-01-01 11:25:45.225035+00	\N	\N	\N	fast	create	\N	1	\N	\N	\N	\N	\N
20	a65c2195e7529483d18bd51b8ca9368d	8	2027-01-01 11:25:45.225035+00	\N	\N	\N	fast	activate	\N	1	\N	\N	\N	\N	\N
21	c0d10667d8ba3b31928000c74726e143	8	2027-01-01 11:25:45.227394+00	\N	\N	\N	ask	create	\N	1	\N	\N	\N	\N	\N
22	40f5aeed6470fb6fb4dd3bbd96fd31a8	8	2027-01-01 11:25:45.227394+00	\N	\N	\N	ask	activate	\N	1	\N	\N	\N	\N	\N
23	63540066889128ad53f99511c6648745	8	2027-01-01 11:25:45.229532+00	\N	\N	\N	ask[tenant=a]	create	\N	1	\N	\N	\N	\N	\N
24	cea0300077955e3544fd4b85756f66ca	8	2027-01-01 11:25:45.229532+00	\N	\N	\N	ask[tenant=a]	activate	\N	1	\N	\N	\N	\N	\N
25	bf6467d91d54cb3fcd76f7393e718ba7	9	2027-01-01 11:25:45.233322+00	\N	\N	\N	ask	create	\N	2	\N	\N	\N	\N	\N
26	07eb804c4e4de4e00783ba9881746dc3	9	2027-01-01 11:25:45.236043+00	\N	\N	\N	price	label	first	1	\N	\N	\N	\N	\N
\.


--
-- Data for Name: prompt_clients; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_clients (kind) FROM stdin;
\.


--
-- Data for Name: prompt_deleted; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_deleted (change_id, scene, version, system_prompt, user_prompt_template, syntax, description, variables, output_schema, model, meta, created_by, created_at) FROM stdin;
12	gone	1			angle	\N	\N	\N	\N	null	\N	2026-12-25 22:13:38+00
\.


--
-- Data for Name: prompt_flushes; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_flushes (writer, number, day) FROM stdin;
c381d39dc3cdff47692c8c33f370be27	1	2027-01-01
1494bc0d154395932641e8c4fb173696	1	2027-01-01
\.


--
-- Data for Name: prompt_forgotten; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_forgotten (subject, forgotten_at, expires_at) FROM stdin;
\.


--
-- Data for Name: prompt_guards; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_guards (rollout, metric, better) FROM stdin;
18	thumbs	higher
\.


--
-- Data for Name: prompt_key_outcomes; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_key_outcomes (rollout, metric, pseudonym, split, is_candidate, outcomes, total, unbounded, day) FROM stdin;
18	thumbs	67635083231273796	18	1	1	0	0	2027-01-01
18	thumbs	3974074552887771982	18	1	1	1	0	2027-01-01
18	thumbs	4762173678362018403	18	0	1	1	0	2027-01-01
18	thumbs	7770810166649938644	18	1	1	1	0	2027-01-01
\.


--
-- Data for Name: prompt_labels; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_labels (scene, label, version) FROM stdin;
greet	old	1
price	first	1
\.


--
-- Data for Name: prompt_migrations; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_migrations (revision, scene, version, target, previous_version, previous_target, seeded_version, seeded_target, seeded_held) FROM stdin;
a	greet	2	\N	1	\N	1	\N	f
\.


--
-- Data for Name: prompt_outcomes; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_outcomes (scene, day, version, metric, outcomes, total) FROM stdin;
price	2027-01-01	1	thumbs	1	1
price	2027-01-01	2	thumbs	3	2
ask[tenant=a]	2027-01-01	1	thumbs	1	1
\.


--
-- Data for Name: prompt_protections; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_protections (pattern, after_release) FROM stdin;
price	7
\.


--
-- Data for Name: prompt_release_marks; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_release_marks (release, unreviewed) FROM stdin;
8	f
9	t
\.


--
-- Data for Name: prompt_render_counts; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_render_counts (scene, day, version, names, renders, errors) FROM stdin;
price	2027-01-01	1	["tone","total"]	1	0
price	2027-01-01	2	["tone","total"]	3	0
ask	2027-01-01	1	["q"]	1	0
ask[tenant=a]	2027-01-01	1	["q"]	1	0
fast	2027-01-01	1	["q"]	1	0
\.


--
-- Data for Name: prompt_render_totals; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_render_totals (scene, renders, errors) FROM stdin;
price	4	0
ask	1	0
ask[tenant=a]	1	0
fast	1	0
\.


--
-- Data for Name: prompt_request_events; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_request_events (number, request, state) FROM stdin;
1	1	open
2	1	declined
3	2	open
\.


--
-- Data for Name: prompt_request_evidence; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_request_evidence (request, summary, run) FROM stdin;
1	Not tested.	\N
\.


--
-- Data for Name: prompt_request_links; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_request_links (request, replaces) FROM stdin;
\.


--
-- Data for Name: prompt_requests; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_requests (number, state, summary, scenes, note, operations, impact, fingerprint, asked_by, asked_at, decided_by, decided_at, reason, release) FROM stdin;
1	declined	Disable price	["price", "price[locale=de]"]	\N	[{"op": "disable", "scene": "price"}]	{"effects": [{"ref": "price", "kind": "scene", "summary": "no longer served (was price@1)", "before": "price@1", "after": null, "percent_before": null, "percent_after": null, "asked_before": ["'tone' (one of [\\"warm\\", \\"dry\\"])", "'total' (formatted as a number)"], "asks_after": [], "newly_asks": [], "breaking": false, "where": []}, {"ref": "price", "kind": "rollout", "summary": "no longer served (was price@2 to 50%)", "before": "price@2", "after": null, "percent_before": 50.0, "percent_after": null, "asked_before": ["'tone' (one of [\\"warm\\", \\"dry\\"])", "'total' (formatted as a number)"], "asks_after": [], "newly_asks": [], "breaking": false, "where": []}, {"ref": "price[locale=de]", "kind": "variant", "summary": "no longer served (was price[locale=de]@1)", "before": "price[locale=de]@1", "after": null, "percent_before": null, "percent_after": null, "asked_before": ["'total'"], "asks_after": [], "newly_asks": [], "breaking": false, "where": []}], "warnings": ["This ends the rollout of 'price@2'."], "fingerprint": "9f7a3b56f15eb89f439b668f1cdcc906", "after_release": 7}	9f7a3b56f15eb89f439b668f1cdcc906	author	2027-01-01 11:25:45.206389+00	editor	2027-01-01 11:25:45.211869+00	Still in use	\N
2	open	Activate price@2	["price"]	\N	[{"op": "activate", "ref": "price@2"}]	{"effects": [{"ref": "price", "kind": "scene", "summary": "price@2 (was price@1)", "before": "price@1", "after": "price@2", "percent_before": null, "percent_after": null, "asked_before": ["'tone' (one of [\\"warm\\", \\"dry\\"])", "'total' (formatted as a number)"], "asks_after": ["'tone' (one of [\\"warm\\", \\"dry\\"])", "'total' (formatted as a number)"], "newly_asks": [], "breaking": false, "where": []}, {"ref": "price", "kind": "rollout", "summary": "no longer served (was price@2 to 50%)", "before": "price@2", "after": null, "percent_before": 50.0, "percent_after": null, "asked_before": ["'tone' (one of [\\"warm\\", \\"dry\\"])", "'total' (formatted as a number)"], "asks_after": [], "newly_asks": [], "breaking": false, "where": []}], "warnings": ["'price[locale=de]': the variant keeps its old text, though 'price' changes."], "fingerprint": "8bfd303697f20cfe3cab9151aa881f0b", "after_release": 7}	8bfd303697f20cfe3cab9151aa881f0b	author	2027-01-01 11:25:45.223146+00	\N	\N	\N	\N
\.


--
-- Data for Name: prompt_rollouts; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_rollouts (scene, version, percent) FROM stdin;
greet	2	12.3
price	2	50
\.


--
-- Data for Name: prompt_run_cases; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_run_cases (run, "position", case_id, is_from_call, scene, verdict, winner, picked_by, replies_hash, padding, served, record, outcomes) FROM stdin;
\.


--
-- Data for Name: prompt_run_replies; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_run_replies (run, request, case_id, usage, received_at, padding, answer) FROM stdin;
\.


--
-- Data for Name: prompt_runs; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_runs (id, state, title, scenes, tested, untested, requests, change, models, started_by, started_at, alive_at, expires_at, calls_done, calls_total, padding, notices, error) FROM stdin;
\.


--
-- Data for Name: prompt_schema_compatibility; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_schema_compatibility (id, oldest_revision) FROM stdin;
1	0001
\.


--
-- Data for Name: prompt_schema_version; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_schema_version (version_num) FROM stdin;
0003
\.


--
-- Data for Name: prompt_seeds; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_seeds (scene, version, target, held, source) FROM stdin;
greet	2	\N	f	prompts
hello	\N	greet	f	prompts
\.


--
-- Data for Name: prompt_sessions; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_sessions (digest, client, name, member_of, expires_at) FROM stdin;
\.


--
-- Data for Name: prompt_templates; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_templates (scene, version, system_prompt, user_prompt_template, enabled, syntax, description, variables, output_schema, model, meta, created_by, created_at) FROM stdin;
ask	1	Be brief.<<#cache>>	<<q>>	t	angle	\N	\N	\N	{"use": "fast"}	\N	\N	2027-01-01 11:25:45+00
ask	2	Be brief.<<#cache>>	Q: <<q>>	f	angle	\N	\N	\N	{"use": "fast"}	\N	\N	2027-01-01 11:25:45+00
ask[tenant=a]	1		<<#include ask>> For A.	t	angle	\N	\N	\N	\N	{"extends": true}	\N	2027-01-01 11:25:45+00
fast	1			t	angle	\N	\N	\N	{"name": "gpt-5.5"}	\N	\N	2027-01-01 11:25:45+00
greet	1		Hi <<name>>	f	angle	\N	\N	\N	\N	\N	ci	2026-12-25 22:13:37+00
greet	2		Hello <<name>>	f	angle	\N	\N	\N	\N	\N	alembic	2026-12-25 22:13:37+00
greet	3	It's "quoted", C:\\new\\table \\' 100% %s %(x)s :name :scene $$ $scenebook$ ?; -- /* ${x}\n\ttab\r\n\n.quit\n\\q\ngo\n/\n北京今天天气？ 🙂  """ '''  trailing \n	Hello <<name>>	t	angle	\N	\N	{"type": "object", "a": 1e-07}	\N	\N	\N	2026-12-25 22:13:38+00
price	1		{tone} {total:.2f}	t	format	\N	{"tone": {"enum": ["warm", "dry"], "default": "warm"}}	\N	\N	\N	\N	2027-01-01 11:25:45+00
price	2		{tone}: {total:.1f}	f	format	\N	{"tone": {"enum": ["warm", "dry"], "default": "warm"}}	\N	\N	\N	\N	2027-01-01 11:25:45+00
price[locale=de]	1		<<total|str>> Euro	t	angle	\N	\N	\N	\N	\N	\N	2027-01-01 11:25:45+00
raw	7			f	angle	\N	\N	\N	\N	{"b" : 1.50,  "a": 2}	\N	2026-12-25 22:13:38+00
\.


--
-- Data for Name: prompt_token_limits; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_token_limits (digest, expires_at, reader_scopes) FROM stdin;
37a095aa508d7d6fa38173ea33e82aff9a1030b81c0554e9a0c645aa83634f2a	2999-01-01 00:00:00+00	["*[tenant=a]"]
\.


--
-- Data for Name: prompt_token_rights; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_token_rights (digest, role, scopes) FROM stdin;
bfd3ac30a53467431c504b5ed2027e238b05fbe708191ddb95701244e32de44b	author	["price"]
\.


--
-- Data for Name: prompt_tokens; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_tokens (digest, name, role, created_at, revoked_at) FROM stdin;
00	web	reader	2026-12-25 22:13:38+00	\N
37a095aa508d7d6fa38173ea33e82aff9a1030b81c0554e9a0c645aa83634f2a	tenant	reader	2027-01-01 11:25:46.008355+00	\N
bfd3ac30a53467431c504b5ed2027e238b05fbe708191ddb95701244e32de44b	author	reader	2027-01-01 11:25:45.608597+00	\N
\.


--
-- Data for Name: prompt_webhooks; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_webhooks (number, url, secret, format, link, last_change, last_event, claim, due_at, failures, last_error) FROM stdin;
1	https://receiver.invalid/hook	whsec_U0pCkZ19k6uLUQ6KIfaaeCk9lMH0IDxwMszw0ARfyHA=	json	\N	26	3	1063c8b94ddbb576	2027-01-01 11:25:49.48398+00	0	\N
\.


--
-- Data for Name: prompt_writer; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.prompt_writer (id, release, changed_at, actor, note, cause) FROM stdin;
1	\N	\N	\N	\N	\N
\.


--
-- Name: prompt_aliases prompt_aliases_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_aliases
    ADD CONSTRAINT prompt_aliases_pkey PRIMARY KEY (alias);


--
-- Name: prompt_bases prompt_bases_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_bases
    ADD CONSTRAINT prompt_bases_pkey PRIMARY KEY (scene, version);


--
-- Name: prompt_call_cases prompt_call_cases_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_call_cases
    ADD CONSTRAINT prompt_call_cases_pkey PRIMARY KEY (id);


--
-- Name: prompt_calls prompt_calls_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_calls
    ADD CONSTRAINT prompt_calls_pkey PRIMARY KEY (id);


--
-- Name: prompt_cases prompt_cases_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_cases
    ADD CONSTRAINT prompt_cases_pkey PRIMARY KEY (id);


--
-- Name: prompt_changes prompt_changes_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_changes
    ADD CONSTRAINT prompt_changes_pkey PRIMARY KEY (id);


--
-- Name: prompt_clients prompt_clients_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_clients
    ADD CONSTRAINT prompt_clients_pkey PRIMARY KEY (kind);


--
-- Name: prompt_deleted prompt_deleted_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_deleted
    ADD CONSTRAINT prompt_deleted_pkey PRIMARY KEY (change_id);


--
-- Name: prompt_flushes prompt_flushes_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_flushes
    ADD CONSTRAINT prompt_flushes_pkey PRIMARY KEY (writer);


--
-- Name: prompt_forgotten prompt_forgotten_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_forgotten
    ADD CONSTRAINT prompt_forgotten_pkey PRIMARY KEY (subject);


--
-- Name: prompt_guards prompt_guards_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_guards
    ADD CONSTRAINT prompt_guards_pkey PRIMARY KEY (rollout, metric);


--
-- Name: prompt_key_outcomes prompt_key_outcomes_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_key_outcomes
    ADD CONSTRAINT prompt_key_outcomes_pkey PRIMARY KEY (rollout, metric, pseudonym);


--
-- Name: prompt_labels prompt_labels_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_labels
    ADD CONSTRAINT prompt_labels_pkey PRIMARY KEY (scene, label);


--
-- Name: prompt_migrations prompt_migrations_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_migrations
    ADD CONSTRAINT prompt_migrations_pkey PRIMARY KEY (revision, scene);


--
-- Name: prompt_outcomes prompt_outcomes_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_outcomes
    ADD CONSTRAINT prompt_outcomes_pkey PRIMARY KEY (scene, day, version, metric);


--
-- Name: prompt_protections prompt_protections_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_protections
    ADD CONSTRAINT prompt_protections_pkey PRIMARY KEY (pattern);


--
-- Name: prompt_release_marks prompt_release_marks_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_release_marks
    ADD CONSTRAINT prompt_release_marks_pkey PRIMARY KEY (release);


--
-- Name: prompt_render_counts prompt_render_counts_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_render_counts
    ADD CONSTRAINT prompt_render_counts_pkey PRIMARY KEY (scene, day, version, names);


--
-- Name: prompt_render_totals prompt_render_totals_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_render_totals
    ADD CONSTRAINT prompt_render_totals_pkey PRIMARY KEY (scene);


--
-- Name: prompt_request_events prompt_request_events_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_request_events
    ADD CONSTRAINT prompt_request_events_pkey PRIMARY KEY (number);


--
-- Name: prompt_request_evidence prompt_request_evidence_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_request_evidence
    ADD CONSTRAINT prompt_request_evidence_pkey PRIMARY KEY (request);


--
-- Name: prompt_request_links prompt_request_links_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_request_links
    ADD CONSTRAINT prompt_request_links_pkey PRIMARY KEY (request);


--
-- Name: prompt_requests prompt_requests_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_requests
    ADD CONSTRAINT prompt_requests_pkey PRIMARY KEY (number);


--
-- Name: prompt_rollouts prompt_rollouts_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_rollouts
    ADD CONSTRAINT prompt_rollouts_pkey PRIMARY KEY (scene);


--
-- Name: prompt_run_cases prompt_run_cases_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_run_cases
    ADD CONSTRAINT prompt_run_cases_pkey PRIMARY KEY (run, "position");


--
-- Name: prompt_run_replies prompt_run_replies_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_run_replies
    ADD CONSTRAINT prompt_run_replies_pkey PRIMARY KEY (run, request);


--
-- Name: prompt_runs prompt_runs_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_runs
    ADD CONSTRAINT prompt_runs_pkey PRIMARY KEY (id);


--
-- Name: prompt_schema_compatibility prompt_schema_compatibility_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_schema_compatibility
    ADD CONSTRAINT prompt_schema_compatibility_pkey PRIMARY KEY (id);


--
-- Name: prompt_schema_version prompt_schema_version_pkc; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_schema_version
    ADD CONSTRAINT prompt_schema_version_pkc PRIMARY KEY (version_num);


--
-- Name: prompt_seeds prompt_seeds_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_seeds
    ADD CONSTRAINT prompt_seeds_pkey PRIMARY KEY (scene);


--
-- Name: prompt_sessions prompt_sessions_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_sessions
    ADD CONSTRAINT prompt_sessions_pkey PRIMARY KEY (digest);


--
-- Name: prompt_templates prompt_templates_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_templates
    ADD CONSTRAINT prompt_templates_pkey PRIMARY KEY (scene, version);


--
-- Name: prompt_token_limits prompt_token_limits_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_token_limits
    ADD CONSTRAINT prompt_token_limits_pkey PRIMARY KEY (digest);


--
-- Name: prompt_token_rights prompt_token_rights_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_token_rights
    ADD CONSTRAINT prompt_token_rights_pkey PRIMARY KEY (digest);


--
-- Name: prompt_tokens prompt_tokens_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_tokens
    ADD CONSTRAINT prompt_tokens_pkey PRIMARY KEY (digest);


--
-- Name: prompt_webhooks prompt_webhooks_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_webhooks
    ADD CONSTRAINT prompt_webhooks_pkey PRIMARY KEY (number);


--
-- Name: prompt_writer prompt_writer_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.prompt_writer
    ADD CONSTRAINT prompt_writer_pkey PRIMARY KEY (id);


--
-- Name: prompt_call_cases_by_scene; Type: INDEX; Schema: public; Owner: -
--

CREATE UNIQUE INDEX prompt_call_cases_by_scene ON public.prompt_call_cases USING btree (scene, name);


--
-- Name: prompt_calls_by_expiry; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX prompt_calls_by_expiry ON public.prompt_calls USING btree (expires_at);


--
-- Name: prompt_calls_by_scene; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX prompt_calls_by_scene ON public.prompt_calls USING btree (scene, made_at, id);


--
-- Name: prompt_calls_by_time; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX prompt_calls_by_time ON public.prompt_calls USING btree (made_at, id);


--
-- Name: prompt_calls_by_user; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX prompt_calls_by_user ON public.prompt_calls USING btree (user_key, made_at, id);


--
-- Name: prompt_calls_with_outcomes; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX prompt_calls_with_outcomes ON public.prompt_calls USING btree (scene, made_at, id) WHERE (outcomes IS NOT NULL);


--
-- Name: prompt_cases_by_scene; Type: INDEX; Schema: public; Owner: -
--

CREATE UNIQUE INDEX prompt_cases_by_scene ON public.prompt_cases USING btree (scene, name);


--
-- Name: prompt_changes_release; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX prompt_changes_release ON public.prompt_changes USING btree (release);


--
-- Name: prompt_changes_scene; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX prompt_changes_scene ON public.prompt_changes USING btree (action, scene, id);


--
-- Name: prompt_changes_version; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX prompt_changes_version ON public.prompt_changes USING btree (action, scene, version, id);


--
-- Name: prompt_requests_release; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX prompt_requests_release ON public.prompt_requests USING btree (release);


--
-- Name: prompt_requests_state; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX prompt_requests_state ON public.prompt_requests USING btree (state, number);


--
-- Name: prompt_run_cases_by_case; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX prompt_run_cases_by_case ON public.prompt_run_cases USING btree (case_id);


--
-- Name: prompt_run_replies_by_case; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX prompt_run_replies_by_case ON public.prompt_run_replies USING btree (case_id);


--
-- Name: prompt_runs_by_time; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX prompt_runs_by_time ON public.prompt_runs USING btree (started_at);


--
-- Name: prompt_templates_active; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX prompt_templates_active ON public.prompt_templates USING btree (enabled, scene);


--
-- Name: prompt_templates_includers; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX prompt_templates_includers ON public.prompt_templates USING btree (scene) WHERE (replace((system_prompt || user_prompt_template), '<<#include'::text, ''::text) <> (system_prompt || user_prompt_template));


--
-- Name: prompt_templates_names; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX prompt_templates_names ON public.prompt_templates USING btree (scene text_pattern_ops);


--
-- Name: prompt_templates_other_includers; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX prompt_templates_other_includers ON public.prompt_templates USING btree (scene) WHERE (replace(replace((system_prompt || user_prompt_template), (('<<#include '::text || replace(rtrim(scene, replace(scene, '['::text, ''::text)), '['::text, ''::text)) || '>>'::text), ''::text), '<<#include'::text, ''::text) <> replace((system_prompt || user_prompt_template), (('<<#include '::text || replace(rtrim(scene, replace(scene, '['::text, ''::text)), '['::text, ''::text)) || '>>'::text), ''::text));


--
-- Name: prompt_templates_settings_users; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX prompt_templates_settings_users ON public.prompt_templates USING btree (scene) WHERE (replace((model)::text, '"use"'::text, ''::text) <> (model)::text);


--
-- Name: prompt_aliases prompt_aliases_changed; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER prompt_aliases_changed AFTER INSERT OR DELETE OR UPDATE ON public.prompt_aliases FOR EACH ROW EXECUTE FUNCTION public.prompt_pointer_changed('alias');


--
-- Name: prompt_aliases prompt_aliases_lock; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER prompt_aliases_lock BEFORE INSERT OR DELETE OR UPDATE OR TRUNCATE ON public.prompt_aliases FOR EACH STATEMENT EXECUTE FUNCTION public.prompt_before_write();


--
-- Name: prompt_labels prompt_labels_changed; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER prompt_labels_changed AFTER INSERT OR DELETE OR UPDATE ON public.prompt_labels FOR EACH ROW EXECUTE FUNCTION public.prompt_pointer_changed('label');


--
-- Name: prompt_labels prompt_labels_lock; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER prompt_labels_lock BEFORE INSERT OR DELETE OR UPDATE OR TRUNCATE ON public.prompt_labels FOR EACH STATEMENT EXECUTE FUNCTION public.prompt_before_write();


--
-- Name: prompt_render_counts prompt_render_counts_added; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER prompt_render_counts_added AFTER INSERT OR UPDATE OF renders, errors ON public.prompt_render_counts FOR EACH ROW EXECUTE FUNCTION public.prompt_add_to_totals();


--
-- Name: prompt_rollouts prompt_rollouts_changed; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER prompt_rollouts_changed AFTER INSERT OR DELETE OR UPDATE ON public.prompt_rollouts FOR EACH ROW EXECUTE FUNCTION public.prompt_pointer_changed('rollout');


--
-- Name: prompt_rollouts prompt_rollouts_lock; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER prompt_rollouts_lock BEFORE INSERT OR DELETE OR UPDATE OR TRUNCATE ON public.prompt_rollouts FOR EACH STATEMENT EXECUTE FUNCTION public.prompt_before_write();


--
-- Name: prompt_templates prompt_templates_deleted; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER prompt_templates_deleted AFTER DELETE ON public.prompt_templates REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION public.prompt_versions_changed();


--
-- Name: prompt_templates prompt_templates_frozen; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER prompt_templates_frozen BEFORE UPDATE ON public.prompt_templates FOR EACH ROW WHEN (((((((((((old.scene IS DISTINCT FROM new.scene) OR (old.version IS DISTINCT FROM new.version)) OR (old.system_prompt IS DISTINCT FROM new.system_prompt)) OR (old.user_prompt_template IS DISTINCT FROM new.user_prompt_template)) OR (old.syntax IS DISTINCT FROM new.syntax)) OR (old.description IS DISTINCT FROM new.description)) OR ((old.variables)::text IS DISTINCT FROM (new.variables)::text)) OR ((old.output_schema)::text IS DISTINCT FROM (new.output_schema)::text)) OR ((old.model)::text IS DISTINCT FROM (new.model)::text)) OR ((old.meta)::text IS DISTINCT FROM (new.meta)::text))) EXECUTE FUNCTION public.prompt_before_write();


--
-- Name: prompt_templates prompt_templates_inherit; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER prompt_templates_inherit BEFORE INSERT ON public.prompt_templates FOR EACH ROW EXECUTE FUNCTION public.prompt_inherit();


--
-- Name: prompt_templates prompt_templates_inserted; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER prompt_templates_inserted AFTER INSERT ON public.prompt_templates REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION public.prompt_versions_changed();


--
-- Name: prompt_templates prompt_templates_lock; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER prompt_templates_lock BEFORE INSERT OR DELETE OR UPDATE OR TRUNCATE ON public.prompt_templates FOR EACH STATEMENT EXECUTE FUNCTION public.prompt_before_write();


--
-- Name: prompt_templates prompt_templates_switched; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER prompt_templates_switched AFTER UPDATE ON public.prompt_templates REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION public.prompt_versions_changed();


--
-- Name: prompt_call_cases; Type: ROW SECURITY; Schema: public; Owner: -
--

ALTER TABLE public.prompt_call_cases ENABLE ROW LEVEL SECURITY;

--
-- Name: prompt_call_cases prompt_call_cases_for_writers; Type: POLICY; Schema: public; Owner: -
--

CREATE POLICY prompt_call_cases_for_writers ON public.prompt_call_cases USING (has_table_privilege(('public.prompt_call_cases'::regclass)::oid, 'INSERT'::text));


--
-- Name: prompt_calls; Type: ROW SECURITY; Schema: public; Owner: -
--

ALTER TABLE public.prompt_calls ENABLE ROW LEVEL SECURITY;

--
-- Name: prompt_calls prompt_calls_for_writers; Type: POLICY; Schema: public; Owner: -
--

CREATE POLICY prompt_calls_for_writers ON public.prompt_calls USING (has_table_privilege(('public.prompt_calls'::regclass)::oid, 'INSERT'::text));


--
-- Name: prompt_forgotten; Type: ROW SECURITY; Schema: public; Owner: -
--

ALTER TABLE public.prompt_forgotten ENABLE ROW LEVEL SECURITY;

--
-- Name: prompt_forgotten prompt_forgotten_for_writers; Type: POLICY; Schema: public; Owner: -
--

CREATE POLICY prompt_forgotten_for_writers ON public.prompt_forgotten USING (has_table_privilege(('public.prompt_forgotten'::regclass)::oid, 'INSERT'::text));


--
-- Name: prompt_run_cases; Type: ROW SECURITY; Schema: public; Owner: -
--

ALTER TABLE public.prompt_run_cases ENABLE ROW LEVEL SECURITY;

--
-- Name: prompt_run_cases prompt_run_cases_for_writers; Type: POLICY; Schema: public; Owner: -
--

CREATE POLICY prompt_run_cases_for_writers ON public.prompt_run_cases USING (has_table_privilege(('public.prompt_run_cases'::regclass)::oid, 'INSERT'::text));


--
-- Name: prompt_run_replies; Type: ROW SECURITY; Schema: public; Owner: -
--

ALTER TABLE public.prompt_run_replies ENABLE ROW LEVEL SECURITY;

--
-- Name: prompt_run_replies prompt_run_replies_for_writers; Type: POLICY; Schema: public; Owner: -
--

CREATE POLICY prompt_run_replies_for_writers ON public.prompt_run_replies USING (has_table_privilege(('public.prompt_run_replies'::regclass)::oid, 'INSERT'::text));


--
-- Name: prompt_runs; Type: ROW SECURITY; Schema: public; Owner: -
--

ALTER TABLE public.prompt_runs ENABLE ROW LEVEL SECURITY;

--
-- Name: prompt_runs prompt_runs_for_writers; Type: POLICY; Schema: public; Owner: -
--

CREATE POLICY prompt_runs_for_writers ON public.prompt_runs USING (has_table_privilege(('public.prompt_runs'::regclass)::oid, 'INSERT'::text));


--
-- Name: prompt_sessions; Type: ROW SECURITY; Schema: public; Owner: -
--

ALTER TABLE public.prompt_sessions ENABLE ROW LEVEL SECURITY;

--
-- Name: prompt_sessions prompt_sessions_for_writers; Type: POLICY; Schema: public; Owner: -
--

CREATE POLICY prompt_sessions_for_writers ON public.prompt_sessions USING (has_table_privilege(('public.prompt_sessions'::regclass)::oid, 'INSERT'::text));


--
-- Name: prompt_webhooks; Type: ROW SECURITY; Schema: public; Owner: -
--

ALTER TABLE public.prompt_webhooks ENABLE ROW LEVEL SECURITY;

--
-- Name: prompt_webhooks prompt_webhooks_for_writers; Type: POLICY; Schema: public; Owner: -
--

CREATE POLICY prompt_webhooks_for_writers ON public.prompt_webhooks USING (has_table_privilege(('public.prompt_webhooks'::regclass)::oid, 'INSERT'::text));


--
-- Name: FUNCTION prompt_add_to_totals(); Type: ACL; Schema: public; Owner: -
--

REVOKE ALL ON FUNCTION public.prompt_add_to_totals() FROM PUBLIC;


--
-- Name: FUNCTION prompt_before_write(); Type: ACL; Schema: public; Owner: -
--

REVOKE ALL ON FUNCTION public.prompt_before_write() FROM PUBLIC;


--
-- Name: FUNCTION prompt_inherit(); Type: ACL; Schema: public; Owner: -
--

REVOKE ALL ON FUNCTION public.prompt_inherit() FROM PUBLIC;


--
-- Name: FUNCTION prompt_pointer_changed(); Type: ACL; Schema: public; Owner: -
--

REVOKE ALL ON FUNCTION public.prompt_pointer_changed() FROM PUBLIC;


--
-- Name: FUNCTION prompt_versions_changed(); Type: ACL; Schema: public; Owner: -
--

REVOKE ALL ON FUNCTION public.prompt_versions_changed() FROM PUBLIC;


--
-- PostgreSQL database dump complete
--


