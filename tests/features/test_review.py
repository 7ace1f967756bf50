"""Protection, scopes and change requests, through the library."""

from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from threading import Barrier

import pytest

from scenebook import (
    BreakingChangeError,
    ConflictError,
    ForbiddenError,
    Registry,
    Review,
    ScenebookError,
    User,
)
from scenebook.features.backup.dump import dump, restore
from scenebook.features.tokens.tokens import Tokens
from scenebook.store.db.database import Database
from tests.support import insert, publish, sql, write_files

ANN, BOB, PAT = User("ann", "editor"), User("bob", "editor"), User("pat", "author")


def op(name, **fields):
    return {"op": name, **fields}


def write(scene, text, **options):
    return op("publish", scene=scene, content={"user_prompt_template": text}, **options)


def last_release(registry):
    return registry.snapshot().release


def served(registry):
    """All that the protected scene's callers can be given, whoever they are."""
    return {
        (ref, tenant, key): registry.get(ref, where={"tenant": tenant}, rollout_key=key)
        .render()
        .user
        for ref in ("pay/ask", "pay/ask@staging", "checkout")
        for tenant in ("acme", "other")
        for key in range(8)
    }


@pytest.fixture
def review(registry):
    """`pay/ask` is protected. It includes `tone` by an alias, `foot@latest` and `sign@live`."""
    with registry.edit() as repo:
        for scene in ("tone", "foot", "sign", "open"):
            repo.publish(scene, user_prompt_template=f"{scene} 1")
        repo.publish("tone", user_prompt_template="tone draft", activate=False)
        repo.publish("sign", user_prompt_template="sign draft", activate=False)
        repo.publish("twin", user_prompt_template="tone 1")
        repo.publish("twin[tenant=acme]", user_prompt_template="unseen")
        repo.set_alias("voice", "tone")
        repo.set_label("sign@1", "live")
        includes = "<<#include voice>> <<#include foot@latest>> <<#include sign@live>>"
        repo.publish("pay/ask", user_prompt_template=f"Pay. {includes}")
        repo.publish("pay/ask", user_prompt_template="Draft", activate=False)
        repo.set_label("pay/ask@1", "staging")
        repo.set_alias("checkout", "pay/ask")
    opened = Review(registry)
    opened.protect("pay/*")
    return opened


WAYS_IN = {
    "a version": [write("pay/ask", "new")],
    "a draft": [op("activate", ref="pay/ask@2")],
    "a name for it": [write("checkout", "new")],
    "a fragment": [write("tone", "new")],
    "the alias of a fragment": [op("set_alias", alias="voice", target="open")],
    "an alias to equal text with variants": [op("set_alias", alias="voice", target="twin")],
    "its alias": [op("set_alias", alias="checkout", target="open")],
    "its label": [op("set_label", ref="pay/ask@2", label="staging")],
    "a fragment's label": [op("set_label", ref="sign@2", label="live")],
    "a label on a draft": [write("sign", "new", activate=False, labels=["live"])],
    "a variant": [write("pay/ask[tenant=acme]", "new")],
    "a fragment's variant": [write("tone[tenant=acme]", "new")],
    "a draft under @latest": [write("foot", "new", activate=False)],
    "a rollout": [op("set_rollout", ref="pay/ask@2", percent=100)],
    "a fragment's rollout": [op("set_rollout", ref="tone@2", percent=100)],
    "one step of several": [write("open", "new"), write("tone", "new")],
}


@pytest.mark.parametrize("operations", WAYS_IN.values(), ids=WAYS_IN)
def test_nobody_changes_what_a_protected_scene_serves_alone(registry, review, operations):
    before = served(registry)
    outcome = review.change(ANN, operations)
    assert (outcome.needs_review, outcome.release, last_release(registry)) == (True, None, 1)
    for herself in (ANN, User("ANN", "editor"), User("ａｎｎ", "editor")):
        with pytest.raises(ForbiddenError, match="another editor"):
            review.approve(herself, outcome.request.number)
    assert served(registry) == before
    assert review.approve(BOB, outcome.request.number).release == last_release(registry) == 2
    assert served(registry) != before


@pytest.mark.parametrize(
    "operation",
    [
        op("disable", scene="pay/ask"),
        op("remove_alias", alias="checkout"),
        op("remove_label", scene="pay/ask", label="staging"),
        op("undo", release=1),
        op("undo_to", release=0),
        write("pay/new", "A scene that the pattern covers"),
    ],
    ids=lambda operation: operation["op"],
)
def test_taking_away_and_adding_need_review_too(registry, review, operation):
    assert review.change(ANN, [operation]).request.is_open
    assert last_release(registry) == 1


def test_an_alias_cannot_be_walked_off_a_protected_scene_through_a_copy(registry, review):
    publish(registry, "copy", registry.get("pay/ask").user_prompt_template)
    assert review.change(ANN, [op("set_alias", alias="checkout", target="copy")]).needs_review


def test_a_protected_alias_covers_the_variants_of_its_scene(registry, review):
    with registry.edit() as repo:
        repo.set_alias("pay/other", "open")
    assert review.change(ANN, [write("open[tenant=acme]", "new")]).needs_review


def test_what_reaches_nothing_protected_is_applied_and_an_author_applies_only_drafts(review):
    assert review.change(ANN, [write("open", "new")]).release == 2
    assert review.change(PAT, [write("pay/ask", "new", activate=False)]).version.version == 3
    assert review.change(PAT, [write("open", "newer")]).request.asked_by == "pat"
    with pytest.raises(ForbiddenError, match="may read but not change"):
        review.change(User("rita", "reader"), [write("open", "x", activate=False)])


def test_an_approval_is_one_release_credited_to_both(registry, review):
    asked = review.change(PAT, [write("pay/ask", "new"), write("open", "new")], note="Why").request
    assert (asked.scenes, review.requests()) == (("open", "pay/ask"), [asked])
    with pytest.raises(ForbiddenError, match="takes an editor"):
        review.approve(User("sam", "author"), asked.number)
    done = review.approve(BOB, asked.number, "Fine")
    with registry.edit() as repo:
        made = {(c.release, c.actor, c.note, c.unreviewed) for c in repo.history(limit=1)}
    assert made == {(2, "pat, approved by bob", "Why", False)}
    assert (done.state, done.decided_by, done.reason) == ("approved", "bob", "Fine")
    assert (review.requests(), review.requests(closed=True)) == ([], [done])


def test_two_approvals_at_once_make_one_release(url, registry, review):
    number = review.change(PAT, [write("pay/ask", "new")]).request.number
    together = Barrier(4)

    def approve(name):
        with Registry(url) as own:
            together.wait()
            try:
                return Review(own).approve(User(name, "editor"), number).decided_by
            except ConflictError as error:
                assert "already approved" in str(error)

    with ThreadPoolExecutor(4) as threads:
        (winner,) = filter(None, threads.map(approve, "abcd"))
    assert sql(url, "SELECT DISTINCT release, actor FROM prompt_changes WHERE release > 1") == [
        (2, f"pat, approved by {winner}")
    ]


def test_a_request_whose_impact_has_changed_must_be_asked_for_again(registry, review):
    number = review.change(PAT, [write("pay/ask", "new", expect=1)]).request.number
    publish(registry, "pay/ask", "a draft changes nothing", activate=False)
    publish(registry, "open", "nor does another scene")
    assert review.approve(BOB, number).release
    number = review.change(PAT, [write("pay/ask", "newer")]).request.number
    publish(registry, "pay/ask", "someone else's")
    with pytest.raises(ConflictError, match=r"out of date.*'pat' must ask for it again"):
        review.approve(BOB, number)
    assert registry.render("pay/ask").user == "someone else's"
    assert [review.change(PAT, [write("pay/ask", "newer")]).request] == review.requests()


@pytest.mark.parametrize(
    "asked",
    [write("pay/ask", "<<#include open>>"), op("set_alias", alias="checkout", target="open")],
)
def test_a_variant_slipped_in_behind_a_request_makes_it_out_of_date(review, asked):
    number = review.change(ANN, [asked]).request.number
    assert review.change(ANN, [write("open[tenant=acme]", "unseen")]).release
    with pytest.raises(ConflictError, match="out of date"):
        review.approve(BOB, number)


def test_declining_takes_a_reason_and_withdrawing_the_one_who_asked(registry, review):
    first, second = (review.change(PAT, [write("open", text)]).request.number for text in "ab")
    assert review.change(PAT, [write("open", "a")]).request.number == first
    with pytest.raises(ScenebookError, match="Give a reason"):
        review.decline(BOB, first, " ")
    with pytest.raises(ForbiddenError, match="belongs to 'pat'"):
        review.withdraw(BOB, second)
    assert review.decline(BOB, first, "No").state == "declined"
    assert review.withdraw(PAT, second).state == "withdrawn"
    for number in (first, second):
        with pytest.raises(ConflictError, match="was already"):
            review.approve(ANN, number)
    with pytest.raises(ScenebookError, match="no request 9"):
        review.approve(ANN, 9)
    assert last_release(registry) == 1


def test_a_breaking_change_is_refused_before_anyone_is_asked(review):
    with pytest.raises(BreakingChangeError, match="newly require"):
        review.change(PAT, [write("open", "<<more>>")])
    asked = review.change(PAT, [write("open", "<<more>>")], allow_breaking=True).request
    assert review.approve(BOB, asked.number).release == 2


@pytest.mark.parametrize(
    "back",
    [op("rollback", scene="pay/ask"), op("activate", ref="pay/ask@2"), op("undo", release=3)],
    ids=lambda operation: operation["op"],
)
def test_in_an_emergency_an_editor_alone_goes_back_one_version(registry, review, back):
    for operation in (op("activate", ref="pay/ask@2"), write("pay/ask", "bad")):
        review.approve(BOB, review.change(ANN, [operation]).request.number)
    assert review.change(PAT, [back], dry_run=True).needs_review
    outcome = review.change(ANN, [back])
    assert (outcome.release, registry.render("pay/ask").user) == (4, "Draft")
    assert review.change(ANN, [op("activate", ref="pay/ask@1")]).needs_review


def test_in_an_emergency_an_editor_alone_ends_a_rollout_but_cannot_bring_it_back(registry, review):
    with registry.edit() as repo:
        repo.set_rollout("pay/ask@2", 50)
        repo.set_rollout("tone@2", 50)
    for scene in ("pay/ask", "tone"):
        ended = review.change(ANN, [op("remove_rollout", scene=scene)]).release
        assert review.change(ANN, [op("undo", release=ended)]).needs_review


@pytest.mark.parametrize("changed", [None, "aside", "aside[tenant=acme]"])
def test_going_back_brings_no_text_that_the_scene_never_served(registry, review, changed):
    publish(registry, "aside", "seen")
    publish(registry, "pay/old", "<<#include aside>>")
    publish(registry, "pay/old", "plain")
    if changed:
        assert review.change(ANN, [write(changed, "unseen")]).release
    assert review.change(ANN, [op("rollback", scene="pay/old")]).needs_review == bool(changed)


def test_a_fragment_cannot_go_back_to_before_it_was_included(registry, review):
    publish(registry, "aside", "unseen")
    publish(registry, "aside", "seen")
    publish(registry, "pay/new", "<<#include aside>>")
    assert review.change(ANN, [op("rollback", scene="aside")]).needs_review


def test_a_version_active_only_inside_a_release_is_no_way_back(review):
    steps = [write("pay/ask", "unseen"), write("pay/ask", "seen")]
    review.approve(BOB, review.change(ANN, steps).request.number)
    assert review.change(ANN, [op("activate", ref="pay/ask@3")]).needs_review


@pytest.mark.parametrize(
    ("scope", "operation", "outside"),
    [
        ("pay/*", write("pay/ask", "x"), None),  # its alias follows it, and does not count
        ("pay/*", write("pay/ask[tenant=acme]", "x"), None),
        ("pay/*", write("open", "x", activate=False), "open"),
        ("pay/*", op("set_alias", alias="mine", target="pay/ask"), "mine"),
        ("check*", write("checkout", "x", activate=False), "pay/ask"),
        ("check*", op("set_alias", alias="checkout", target="open"), "pay/ask"),
        ("tone", write("tone", "<<breaking>>"), "pay/ask"),
        ("Pay/*", write("pay/ask", "x"), "pay/ask"),
        ("*[tenant=acme]", write("tone[tenant=acme]", "x"), None),
        ("*[tenant=acme]", write("tone[tenant=acme,locale=de]", "x"), None),
        ("*[tenant=acme]", write("tone[tenant=other]", "x"), "tenant=other"),
        ("*[tenant=acme]", write("open", "x"), "open"),
    ],
)
def test_a_scope_covers_all_that_a_change_writes_and_reaches(review, scope, operation, outside):
    user = User("sam", "editor", [scope])
    if outside:
        with pytest.raises(ForbiddenError, match=f"may change only .* reaches .*{outside}"):
            review.change(user, [operation])
    else:
        assert review.change(user, [operation]).request


def test_a_reviewer_needs_the_scope_too(review):
    number = review.change(PAT, [write("tone", "new")]).request.number
    with pytest.raises(ForbiddenError, match="reaches 'pay/ask'"):
        review.approve(User("sam", "editor", ["tone"]), number)


def test_a_pattern_with_a_selector_protects_only_those_variants(review):
    review.unprotect("pay/*")
    review.protect("pay/*[tenant=acme]")
    assert review.change(ANN, [write("tone[tenant=acme]", "x")]).needs_review
    assert review.change(ANN, [write("tone[tenant=other]", "x")]).release


@pytest.mark.parametrize(
    ("protected", "new", "caller"),
    [
        ("tenant=acme", "locale=de", {"locale": "de", "tenant": "acme"}),
        ("locale=de", "locale=de-at", {"locale": "de-AT"}),
        ("locale=de-at", "locale=de,tenant=acme", {"tenant": "acme", "locale": "de-AT"}),
        ("tenant=acme", "tenant=other", None),
        ("locale=de-at", "locale=de", None),
        ("locale=de,tenant=acme", "locale=de", None),
    ],
)
def test_a_new_variant_takes_no_callers_from_a_protected_one(
    registry, review, protected, new, caller
):
    publish(registry, f"open[{protected}]", "seen")
    review.protect(f"open[{protected}]")
    outcome = review.change(ANN, [write(f"open[{new}]", "unseen")])
    assert outcome.needs_review == bool(caller)
    if caller:
        assert registry.get("open", where=caller).render().user == "seen"
        review.approve(BOB, outcome.request.number)
        assert registry.get("open", where=caller).render().user == "unseen"


@pytest.mark.parametrize("pattern", ["", "a?", "a@1", "*[tenant=*]", "*[tenant]", "[a-z]*"])
def test_a_malformed_pattern_is_refused(pattern):
    with pytest.raises(ScenebookError, match="is not a pattern"):
        User("sam", "editor", [pattern])


@pytest.mark.parametrize(
    ("operations", "said"),
    [
        ([], "at least 1"),
        ([op("purge", ref="open@1")], "does not match any"),
        ([op("activate")], "ref: Field required"),
        ([op("publish", scene="open", content={"activate": True})], "no field 'activate'"),
        ([write("open", "x"), op("undo", release=1)], "a release of its own"),
    ],
)
def test_malformed_operations_are_refused(sqlite_url, operations, said):
    with Registry(sqlite_url) as registry, pytest.raises(ScenebookError, match=said):
        Review(registry).change(ANN, operations)


def test_changes_that_went_past_review_are_marked(url, registry, review, tmp_path):
    def marked():
        with registry.edit() as repo:
            return {change.scene for change in repo.history(limit=1) if change.unreviewed}

    assert marked() == set()  # made before the protection
    for scene, options, expected in [
        ("open", {}, set()),
        ("tone", {"activate": False}, set()),
        ("sign", {}, set()),  # only its label is included
        ("tone", {}, {"tone"}),
        ("tone[tenant=acme]", {}, {"tone[tenant=acme]"}),
        ("foot", {"activate": False}, {"foot"}),
    ]:
        publish(registry, scene, f"{scene} {options}", **options)
        assert marked() == expected, scene
    insert(url, "pay/ask", 9, "by hand")
    assert marked() == {"pay/ask"}
    assert review.change(ANN, [op("rollback", scene="pay/ask")]).release
    assert marked() == {"pay/ask"}
    with registry.edit() as repo:
        repo.seed(write_files(tmp_path, {"pay/seeded.md": "From git\n"}))
    assert marked() == set()


def test_a_variant_is_reached_by_the_settings_that_it_takes_from_its_base(registry, review):
    publish(registry, "open[tenant=acme]", "Its own text")
    publish(registry, "open[tenant=other]", "Its own model", model={"name": "own"})
    review.protect("*[tenant=acme]")

    def is_marked():
        with registry.edit() as repo:
            return any(change.unreviewed for change in repo.history(limit=1))

    setting = op("publish", scene="open", content={"model": {"name": "large"}})
    outcome = review.change(ANN, [setting], dry_run=True)
    assert outcome.protected == ("open[tenant=acme]",)
    assert outcome.impact.effects[-1].summary.endswith("@1, with its base's settings changed")
    publish(registry, "open", "Other text")
    assert not is_marked()
    publish(registry, "open", model={"name": "large"})
    assert is_marked()
    review.unprotect("*[tenant=acme]")
    review.protect("*[tenant=other]")
    publish(registry, "open", model={"name": "larger"})
    assert not is_marked()
    with registry.edit() as repo:
        repo.disable("open")
    assert is_marked()


def unreviewed_releases(registry):
    with registry.edit() as repo:
        return sorted({change.release for change in repo.history() if change.unreviewed})


def test_a_variant_that_takes_a_protected_variant_s_callers_is_marked(url, registry, cli, tmp_path):
    publish(registry, "s", "Base")
    publish(registry, "s[tenant=acme]", "Acme")
    Review(registry).protect("*[tenant=acme]")
    publish(registry, "s[locale=de]", "German")
    publish(registry, "s[tenant=other]", "Other")
    file = write_files(tmp_path, {"french.md": "French"}) / "french.md"
    said = cli("publish", file, "--scene", "s[locale=fr]", "--db", url).err
    assert "'s[tenant=acme]': protected" in said
    assert unreviewed_releases(registry) == [3, 5]


@pytest.mark.parametrize("maintained", [False, True])
def test_a_mark_is_a_fact_about_its_release(url, registry, maintained):
    review = Review(registry)
    publish(registry, "tone", "Kind")
    publish(registry, "aside", "Aside")
    publish(registry, "pay", "<<#include tone>>")
    review.protect("pay")
    insert(url, "tone", 2, "Rude")
    publish(registry, "aside", "Not included yet")
    if maintained:
        assert registry.maintain().done == ()
    assert unreviewed_releases(registry) == [4]
    review.approve(BOB, review.change(ANN, [write("pay", "<<#include aside>>")]).request.number)
    assert unreviewed_releases(registry) == [4]
    with registry.edit() as repo:
        repo.purge("pay@1")
    assert unreviewed_releases(registry) == [4]
    publish(registry, "aside", "Included now")
    review.unprotect("pay")
    assert unreviewed_releases(registry) == [4, 8]


def test_an_alias_cannot_move_to_a_scene_of_drafts(registry, review):
    publish(registry, "drafts", "Not ready", activate=False)
    with registry.edit() as repo:
        repo.set_alias("name", "open")
    with pytest.raises(BreakingChangeError, match="no active version"):
        review.change(ANN, [op("set_alias", alias="name", target="drafts")])
    assert registry.render("name").user == "open 1"


def test_only_a_version_that_is_meant_to_be_empty_may_be(registry):
    with pytest.raises(ScenebookError, match="Both messages are empty"):
        publish(registry, "slot", " ")
    publish(registry, "slot", "", meta={"check_ignore": ["empty-scene"]})
    publish(registry, "page", "A<<#include slot>>B")
    assert registry.render("page").user == "AB"


def test_a_dump_holds_protection_requests_and_rights(url, review, new_database):
    number = review.change(PAT, [write("pay/ask", "新")]).request.number
    other, stream = new_database("sqlite"), BytesIO()
    with Database(url) as source, Database(other) as target, Registry(other) as registry:
        Tokens(source).create("pat", "author", ["pay/*"])
        dump(url, stream)
        restore(other, BytesIO(stream.getvalue()), "dump")
        (token,) = Tokens(target).in_use().values()
        assert (token.role, token.scopes) == ("author", ("pay/*",))
        assert Review(registry).change(ANN, [write("tone", "x")]).request.number == number + 1
        Review(registry).approve(BOB, number)
        assert registry.render("pay/ask").user == "新"
    # A server that knows only this table gives the token no more than it has.
    assert sql(url, "SELECT role FROM prompt_tokens") == [("reader",)]


def test_on_the_first_schema_editors_work_and_review_names_the_upgrade(cli, sqlite_url):
    assert cli("init", "--to", "0001", "--db", sqlite_url).code == 0
    with Registry(sqlite_url) as registry:
        review = Review(registry)
        assert review.change(ANN, [write("open", "x")]).release == 1
        assert (review.requests(), registry.maintain().failed) == ([], ())
        with pytest.raises(ConflictError, match="scenebook init"):
            review.change(PAT, [write("open", "y")])
    for command in ("protect a", "token create pat --role author", "webhook add http://localhost"):
        refused = cli(*command.split(), "--db", sqlite_url)
        assert (refused.code, "scenebook init" in refused.err) == (1, True)


def test_the_commands(cli, sqlite_url, monkeypatch):
    monkeypatch.setenv("SCENEBOOK_URL", sqlite_url)
    monkeypatch.setenv("SCENEBOOK_ACTOR", "pat")
    with Registry(sqlite_url) as registry:
        publish(registry, "pay/ask", "Pay now")
        publish(registry, "pay/ask", "Pay later", activate=False)
        Review(registry).change(PAT, [write("pay/ask", "a pasted secret")])
    assert "covers no scene" in cli("protect", "Pay/*", "--dry-run").err
    assert "covers 'pay/ask'" in cli("protect", "pay/*").err
    assert cli("protect", "--json").json == {"pay/*": ["pay/ask"]}
    assert cli("request", "create", "pay/ask@2", "-m", "Softer").out == "2\n"
    assert "Activate pay/ask@2" in cli("request", "list").out
    assert "-Pay now\n+Pay later" in cli("request", "show", 2).out
    assert "another editor" in cli("request", "approve", 2).err
    assert "still open" in cli("request", "purge", 1).err
    assert "out of date" not in cli("request", "list").out
    monkeypatch.setenv("SCENEBOOK_ACTOR", "bob")
    assert "as release 3" in cli("request", "approve", 2).err
    assert "out of date" in cli("request", "list").out
    monkeypatch.setenv("SCENEBOOK_ACTOR", "pat")
    assert cli("request", "withdraw", 1).code == cli("request", "purge", 1).code == 0
    assert "secret" not in str(sql(sqlite_url, "SELECT * FROM prompt_requests"))
    assert [each["state"] for each in cli("request", "list", "--closed", "--json").json] == [
        "approved",
        "withdrawn",
    ]
    assert "unreviewed" not in cli("history").out
    assert "'pay/ask': protected" in cli("activate", "pay/ask@1").err
    assert "[unreviewed]" in cli("history").out
    assert "Did you mean 'pay/*'" in cli("protect", "pay*", "--remove").err
    assert cli("protect", "pay/*", "--remove", "--json").json == {}
    assert "a reader changes nothing" in cli("token", "create", "x", "--scope", "a").err
    cli("token", "create", "x", "--role", "author", "--scope", "*[tenant=a,locale=DE]")
    assert cli("token", "list", "--json").json[0]["scopes"] == ["*[locale=de,tenant=a]"]
