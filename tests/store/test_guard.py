"""The impact of a change, and what the guard makes of it."""

import pytest
from sqlalchemy import Engine, event

from scenebook import (
    BreakingChangeError,
    ConflictError,
    Registry,
    TemplateError,
    init_database,
)
from scenebook.features.clients import record_client
from scenebook.runtime.registry import database_of
from tests.support import history, insert, publish, sql, write_files


def change(registry, method, *arguments, **options):
    """One call as a release of its own. Gives its impact."""
    with registry.edit() as repo:
        getattr(repo, method)(*arguments, **options)
    return repo.impact


def content(written):
    text, variables = written if isinstance(written, tuple) else (written, None)
    return {"user_prompt_template": text, "variables": variables}


def x(**declared):
    return {"x": declared}


LOOP = "<<#for t in x>>%s<<#end>>"
ASKS_MORE = [
    ("<<x>>", "<<x>><<y>>", "'y'"),
    ("<<x>>", "<<x.text>>", "'x.text'"),
    ("<<x.name>>", "<<x.email>>", "'x.email'"),
    ("Hi", "<<x|json>>", "'x'"),
    ("<<x.name>>", "<<x>>", "'x' (as text or JSON)"),
    ("<<x>>", LOOP % "<<t>>", "'x' (as a list)"),
    (LOOP % "<<t.a>>", LOOP % "<<t.b>>", "'x[].b'"),
    (LOOP % "<<t>>", LOOP % "<<#for u in t>><<u>><<#end>>", "'x[]' (as a list)"),
    ("<<x>>", "<<x|transcript>>", "'x' (as a transcript)"),
    ("<<x|transcript>>", "<<#messages x>>", "'x' (as a list of messages)"),
    ("<<x>>", "<<#image x>>", "'x' (as an image)"),
    ("Hi", "<<#file a.md>>", "a workspace for #file"),
    ("<<#file a.md>>", "<<#shell ls>>", "a workspace for #shell"),
    ("<<x>>", ("<<x>>", x(required=True)), "'x' (never None)"),
    ("<<x>>", ("<<x>>", x(type="integer")), "'x' (type integer)"),
    (("<<x>>", x(type="number")), ("<<x>>", x(type="integer")), "'x' (type integer)"),
    (("<<x>>", x(default="a")), "<<x>>", "'x'"),
    (("<<x>>", x(enum=[1, 2])), ("<<x>>", x(enum=[1])), "'x' (one of [1])"),
    (("<<x>>", x(type="array")), ("<<x>>", x(items="string")), "'x[]' (never None, type string)"),
    (LOOP % "-", "<<#for key, t in x>>-<<#end>>", "'x' (as a mapping)"),
    ("<<x>>", '<<x|format:".2f">>', "'x' (formatted as a number)"),
    ("<<#if x>><<x>><<#end>>", "<<x>>", "'x'"),
    ("<<#if x>><<x.a>><<#end>>", "<<#if x>><<x.b>><<#end>>", "'x.b'"),
    ("<<x.a>><<#if x.b>><<x.b>><<#end>>", "<<x.a>><<x.b>>", "'x.b'"),
    ("<<#if x.a>><<x.b>><<#end>>", "<<#if x>><<x.b>><<#end>>", "'x.b'"),
    ("<<x>>", "<<#if x.a>>-<<#else>><<x.a>><<#end>>", "'x.a'"),
    ("<<x>>", f"<<#if x>>{LOOP % '-'}<<#end>>", "'x' (as a list)"),
    ("Hi", (LOOP % "-", x(default="text")), "'x' (as a list)"),
    ("<<#if x>><<x.a>><<#end>>", "<<#if x is defined>><<x.a>><<#end>>", "'x' (never None)"),
    ("<<x.a>><<#if y>><<x.b>><<#end>>", "<<x.a>><<x.b>>", "'x.b'"),
    ("<<#if y>><<x.b>><<#end>>", "<<#if not y>><<x.b>><<#end>>", "'x.b'"),
    ("<<x>>", "<<x|length>>", "'x' (fit for |length)"),
    ("Hi", ("<<#image x>>", x(default="logo.png")), "'x' (as an image)"),
    ("Hi", ("<<x.b>>", x(default={"a": 1})), "'x.b'"),
]
ASKS_NO_MORE = [
    ("<<x>><<y>>", "<<x>>"),
    ("<<x>>", "<<x|json>> <<x|truncate:9>> <<x|untrusted>>"),
    ("Hi", "<<#if x>>-<<#end>>"),
    ("Hi", "<<#if x>><<x>><<#end>>"),
    ("<<#if x>>-<<#end>>", "<<#if x>><<x>><<#end>>"),
    ("Hi", "<<#if x>><<x.a>><<#end>>"),
    ("Hi", "<<#if not x>>-<<#else>><<x.a>><<#end>>"),
    ("Hi", f"<<#if x>>{LOOP % '<<t.a>>'}<<#end>>"),
    ("Hi", "<<#if x>><<#messages x>><<#end>>"),
    ("Hi", ("<<x>>", x(default=1, type="integer"))),
    ("Hi", (LOOP % "<<t.a>>", x(default=[{"a": 1}]))),
    ("<<x.a>>", "<<x.a>><<#if x.b>><<x.b>><<#end>>"),
    ("<<x.a>>", ("<<x.a>>", x(required=True))),
    (LOOP % "<<t.a>>", "<<#for u in x>><<loop.index>><<u.a>><<#if u.b>><<u.b>><<#end>><<#end>>"),
    (LOOP % "<<t>>", "<<x>>"),
    ("<<#messages x>>", "<<x|transcript>>"),
    (("<<x>>", x(type="integer")), ("<<x>>", x(type="number"))),
    (("<<x>>", x(type="array")), LOOP % "<<t>>"),
    ("<<#file a.md>>", "<<#file b.md>>"),
    ("<<#if y>><<x.a>><<#else>>-<<x.a>><<#end>>", "<<x.a>>"),
    ("<<#if y>><<x.a>><<#end>>", "<<#if not y>>-<<#else>><<#if z>><<x.a>><<#end>><<#end>>"),
    (("<<x>>", x(enum=["a"])), ("<<x>>", x(type="string"))),
    (("<<x>>", x(enum=[1])), ("<<x>>", x(enum=[1, 2]))),
    ('<<x|format:".2f">>', '<<x|format:",.1f">> <<x|str>>'),
]


@pytest.mark.parametrize("through_an_include", [False, True])
def test_what_asks_more_of_callers_is_refused_and_nothing_else(registry, through_an_include):
    asked = {}
    with registry.edit() as repo:
        for number, (old, new, *_) in enumerate([*ASKS_MORE, *ASKS_NO_MORE]):
            repo.publish(f"s{number}", **content(old))
            if through_an_include:
                repo.publish(f"top{number}", user_prompt_template=f"<<#include s{number}>>")
            try:
                repo.publish(f"s{number}", **content(new))
            except BreakingChangeError as error:
                asked[number] = error.impact.effects[-1].newly_asks
                assert len(error.impact.effects) == 1 + through_an_include
    assert asked == {number: (case[2],) for number, case in enumerate(ASKS_MORE)}


def test_the_way_out_of_a_new_injection_is_a_workspace(registry):
    publish(registry, "greet", "Hi")
    with pytest.raises(BreakingChangeError, match="Registry with workspace=") as refused:
        publish(registry, "greet", "Hi <<#file README.md>>")
    assert "variable" not in str(refused.value)


def test_a_draft_under_latest_is_guarded(registry):
    publish(registry, "rules", "Be kind.")
    publish(registry, "greet", "<<#include rules@latest>>")
    with pytest.raises(BreakingChangeError, match="'greet' would newly require 'tone'"):
        publish(registry, "rules", "<<tone>>", activate=False)


@pytest.mark.parametrize("served_as", ["candidate", "label", "pinned include"])
def test_every_served_includer_of_a_label_is_guarded(registry, served_as):
    publish(registry, "rules", "Be kind.")
    publish(registry, "rules", "<<tone>>", activate=False)
    change(registry, "set_label", "rules@1", "stable")
    publish(registry, "greet", "Hi")
    publish(registry, "greet", "<<#include rules@stable>>", activate=False)
    assert not any(each.breaking for each in move_label(registry, dry_run=True).effects)
    if served_as == "candidate":
        change(registry, "set_rollout", "greet@2", 50)
    elif served_as == "label":
        change(registry, "set_label", "greet@2", "next")
    else:
        publish(registry, "top", "<<#include greet@2>>")
    with pytest.raises(BreakingChangeError, match="'tone' through an include"):
        move_label(registry)


def move_label(registry, **options):
    with registry.edit(**options) as repo:
        repo.set_label("rules@2", "stable")
    return repo.impact


@pytest.mark.parametrize("spelling", ["règles", "re\u0300gles", ' "règles" ', "policy"])
def test_includers_that_sql_made_are_found(url, registry, spelling):
    publish(registry, "règles", "Be kind.")
    change(registry, "set_alias", "policy", "règles")
    insert(url, "greet", 1, f"<<#include {spelling}>>")
    with pytest.raises(BreakingChangeError, match="'greet'"):
        publish(registry, "règles", "<<tone>>")


def test_an_alias_move_is_checked_by_every_route(url, registry, cli, tmp_path):
    publish(registry, "old", "Hi")
    change(registry, "set_alias", "hello", "old")
    file = write_files(tmp_path, {"new.md": "---\naliases: [hello]\n---\n<<tone>>"}) / "new.md"
    assert (
        "'hello' would newly require 'tone'. The alias 'hello' would move from 'old' to 'new'."
        in cli("publish", file, "--db", url).err
    )
    publish(registry, "new", "Hello")
    publish(registry, "new", "<<tone>>", activate=False)
    change(registry, "set_rollout", "new@2", 5, allow_breaking=True)
    with pytest.raises(BreakingChangeError, match="'tone' in its rollout"):
        change(registry, "set_alias", "hello", "new")


def test_a_scene_that_returns_is_compared_with_its_last_active_version(registry):
    publish(registry, "s", "<<a>>")
    change(registry, "disable", "s")
    with pytest.raises(BreakingChangeError, match="require 'b'"):
        publish(registry, "s", "<<a>><<b>>")
    publish(registry, "s", "<<a>>!")


def test_having_been_a_candidate_is_not_having_been_served(registry):
    publish(registry, "s", "Hi")
    publish(registry, "s", "<<a>>", activate=False)
    change(registry, "set_rollout", "s@2", 0, allow_breaking=True)
    with pytest.raises(BreakingChangeError):
        change(registry, "set_rollout", "s@2", 50)
    change(registry, "undo")
    with pytest.raises(BreakingChangeError):
        change(registry, "activate", "s@2")
    change(registry, "set_rollout", "s@2", 5, allow_breaking=True)
    change(registry, "set_rollout", "s@2", 50)


def test_a_version_that_no_release_ended_on_is_not_gone_back_to(registry):
    with registry.edit() as repo:
        repo.publish("s", user_prompt_template="<<a>>")
        repo.publish("s", user_prompt_template="Hi")
    with pytest.raises(BreakingChangeError):
        change(registry, "rollback", "s")
    change(registry, "rollback", "s", allow_breaking=True)


@pytest.mark.parametrize(
    "route", [("rollback", "s"), ("undo",), ("undo_to", 2), ("activate", "s@1")]
)
def test_going_back_only_warns(registry, route):
    publish(registry, "s", "<<a>>")
    publish(registry, "top", "<<#include s>>")
    publish(registry, "s", "Hi")
    assert "'s', 'top': callers must now pass 'a', or fail." in change(registry, *route).warnings


def test_an_alias_that_goes_back_only_warns(registry):
    publish(registry, "old", "<<a>>")
    publish(registry, "new", "Hi")
    for target in ("old", "new"):
        change(registry, "set_alias", "hello", target)
    assert "must now pass 'a'" in change(registry, "set_alias", "hello", "old").warnings[0]


def test_going_back_in_one_scene_excuses_no_other(url, tmp_path):
    def seed(a, b):
        top = "<<#include a>><<#include b>>"
        return init_database(url, write_files(tmp_path, {"a.md": a, "b.md": b, "top.md": top}))

    seed("<<x>>", "B")
    seed("A", "B")
    with pytest.raises(BreakingChangeError) as refused:
        seed("<<x>>", "<<y>>")
    assert refused.value.names == ["y"]


def test_moving_a_label_only_warns_its_direct_callers(registry):
    publish(registry, "rules", "Hi")
    publish(registry, "rules", "<<tone>>", activate=False)
    change(registry, "set_label", "rules@1", "stable")
    assert move_label(registry).warnings == (
        "'rules@stable': callers must now pass 'tone', or fail.",
    )


def test_the_impact_warns_of_what_may_not_be_meant(registry):
    def schema(*required, kind="string"):
        step = {"required": ["tool"], "properties": {"tool": {"type": kind}}}
        properties = {"steps": {"items": {"$ref": "#/$defs/step"}}}
        return {"required": list(required), "properties": properties, "$defs": {"step": step}}

    publish(registry, "rules", "<<tone>>", output_schema=schema("steps", "why"))
    publish(registry, "greet", "<<#include rules>>")
    publish(registry, "rules", "<<tone>>!", activate=False)
    change(registry, "set_rollout", "rules@2", 5)
    record_client(database_of(registry, "A test"), "langfuse")
    text, loosened = "<<#if x>>-<<#end>>", schema("steps", kind=["string", "null"])
    impact = change(registry, "publish", "rules", user_prompt_template=text, output_schema=loosened)
    unused, langfuse, reply, rollout = impact.warnings
    assert unused.startswith("'greet', 'rules': the text no longer uses 'tone'")
    assert langfuse.startswith("'greet', 'rules': Langfuse's SDKs can no longer be given this")
    assert "no longer guarantees 'steps[].tool', 'why'" in reply
    assert rollout == "This ends the rollout of 'rules@2'."


@pytest.mark.parametrize("name", ["a/", "a//b", "../x", "Normal"])
def test_a_name_that_cannot_be_a_file_works_with_a_warning(registry, name):
    publish(registry, "normal", "Hi")
    impact = change(registry, "publish", name, user_prompt_template="Odd")
    assert "`export` will pass over it" in impact.warnings[0]
    assert registry.render(name).user == "Odd"


def test_nesting_past_the_limit_is_refused(registry):
    meta = {}
    for _ in range(31):
        meta = {"a": meta}
    publish(registry, "s", "Hi", meta=meta)
    with pytest.raises(TemplateError, match="meta: This nests more than 32 deep"):
        publish(registry, "s", "Hi", meta={"a": meta})


def test_a_dry_run_has_the_impact_of_the_real_run_and_writes_nothing(url, registry):
    def edit(**options):
        with registry.edit(**options) as repo:
            row = repo.publish("rules", user_prompt_template="Be brief.")
            assert (row.ref, row.enabled) == ("rules@2", True)
            repo.publish("new", user_prompt_template="<<#include rules>>")
            repo.set_alias("hello", "new")
            repo.publish("rules", user_prompt_template="Be curt.")
            assert repo.rollback("rules").version == 2
            assert repo.get("hello").render().user == "Be brief."
        return repo.impact

    publish(registry, "rules", "Be kind.")
    publish(registry, "greet", "<<name>> <<#include rules>>")
    before = history(url)
    planned = edit(dry_run=True)
    assert history(url) == before
    assert [(each.ref, each.kind, each.summary) for each in planned.effects] == [
        ("greet", "scene", "still greet@1, with an include changed"),
        ("hello", "alias", "new@1 (new)"),
        ("new", "scene", "new@1 (new)"),
        ("rules", "scene", "rules@2 (was rules@1)"),
    ]
    assert planned.effects[0].asked_before == planned.effects[0].asks_after == ("'name'",)
    assert edit(fingerprint=planned.fingerprint) == planned


def test_a_dry_run_takes_no_lock(url, registry):
    publish(registry, "s", "1")
    with Registry(url) as other, other.edit() as holder:
        holder.publish("t", user_prompt_template="x")
        with registry.edit(dry_run=True) as repo:
            repo.undo()
    assert [each.summary for each in repo.impact.effects] == ["no longer served (was s@1)"]


def test_a_confirmation_does_what_it_showed_or_nothing(url, registry):
    for text in "12":
        publish(registry, "s", text)
    with registry.edit(dry_run=True) as shown:
        shown.rollback("s")
    publish(registry, "s", "3")
    before = history(url)
    with (
        pytest.raises(ConflictError, match="Look at it again"),
        registry.edit(fingerprint=shown.impact.fingerprint) as repo,
    ):
        repo.rollback("s")
    assert history(url) == before


def test_the_work_follows_what_a_change_reaches(url, registry):
    def statements():
        count = []

        def note(*_):
            count.append(1)

        event.listen(Engine, "before_cursor_execute", note)
        impact = change(registry, "publish", "lone", user_prompt_template=str(len(history(url))))
        event.remove(Engine, "before_cursor_execute", note)
        assert [each.ref for each in impact.effects] == ["lone"]
        return len(count)

    publish(registry, "rules", "Be kind.")
    publish(registry, "lone", "Hi")
    alone = statements()
    rows = ", ".join(f"('s{n}', 1, 'All alone: <<#include rules>>', true)" for n in range(20))
    sql(url, f"INSERT INTO prompt_templates (scene, version, system_prompt, enabled) VALUES {rows}")
    assert statements() == alone


def test_an_alias_cannot_be_moved_past_the_guard(registry):
    for scene in ("old", "varied"):
        publish(registry, scene, "Hi")
    publish(registry, "varied[t=a]", "<<n>>", allow_breaking=True)
    publish(registry, "draft", "Hi", activate=False)
    change(registry, "set_alias", "hello", "old")
    for target, said in [("varied", "require 'n'"), ("draft", "no active version")]:
        with pytest.raises(BreakingChangeError, match=said):
            change(registry, "set_alias", "hello", target)
    with pytest.raises(BreakingChangeError, match="'hello'"), registry.edit() as repo:
        repo.remove_alias("hello")
        repo.publish("hello", user_prompt_template="<<n>>")
    change(registry, "set_alias", "hello", "varied", allow_breaking=True)
    change(registry, "set_label", "varied", "prod")
    (lost,) = change(registry, "set_alias", "hello", "old").warnings
    assert lost.startswith("'hello@prod', 'hello[t=a]': no longer served")


def test_what_changes_around_a_disabled_scene_is_still_guarded(registry):
    publish(registry, "part", "Hi")
    publish(registry, "s", "<<#include part@latest>>")
    change(registry, "disable", "s")
    with pytest.raises(BreakingChangeError):
        publish(registry, "s[t=a]", "<<n>>")
    publish(registry, "part", "<<n>>", activate=False)
    with pytest.raises(BreakingChangeError):
        publish(registry, "s", "<<n>>")
    assert "must now pass 'n'" in change(registry, "rollback", "s").warnings[0]


def test_rolling_out_a_version_that_was_active_only_warns(registry):
    publish(registry, "s", "<<a>> <<b>>")
    publish(registry, "s", "<<a>>")
    (effect,) = change(registry, "set_rollout", "s@1", 10).effects
    assert (effect.newly_asks, effect.breaking) == (("'b'",), False)


def test_undo_does_not_remove_a_draft_that_has_been_labelled_since(registry):
    publish(registry, "rules", "One")
    publish(registry, "greet", "<<#include rules@latest>>")
    publish(registry, "rules", "Two", activate=False)
    change(registry, "set_label", "rules@2", "next")
    with pytest.raises(ConflictError, match="'rules@2' is in use: it is labelled 'next'"):
        change(registry, "undo", 3)
    assert registry.render("rules@next").text == "Two"


def test_undo_does_not_restore_a_version_under_a_name_that_is_an_alias_now(registry, url):
    publish(registry, "old", "One", activate=False)
    publish(registry, "new", "Two")
    sql(url, "DELETE FROM prompt_templates WHERE scene = 'old'")
    change(registry, "set_alias", "old", "new")
    with pytest.raises(ConflictError, match="'old' is an alias"):
        change(registry, "undo", 3)
