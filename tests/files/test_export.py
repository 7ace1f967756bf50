import os

import pytest

from scenebook import Registry
from scenebook.files.export import export_scenes
from scenebook.files.scene_file import SceneFile
from scenebook.prompts.content import Content
from tests.support import write_files

AWKWARD = {
    "blanks": {"system_prompt": "\n  a \n", "user_prompt_template": "\n\n b\r\n"},
    "fence": {"user_prompt_template": "---\na: b\n---\nc"},
    "a/tags": {"system_prompt": "s\n<<#user>>\nu", "user_prompt_template": "<<#system>>\nx"},
    "a/b c/問題": {"user_prompt_template": "<<#user>> $x", "syntax": "dollar"},
    "empty": {"user_prompt_template": "", "meta": {"check_ignore": ["empty-scene"]}},
    "fields": {
        "user_prompt_template": "<<x>>",
        "description": "no",
        "variables": {"x": {"default": "1"}},
        "output_schema": {},
        "model": {"name": "m", "temperature": 0.0},
        "meta": {"z": 1, "model": "2024-01-01"},
    },
}


def publish(url, scenes):
    with Registry(url) as registry, registry.edit() as repo:
        for scene, fields in scenes.items():
            repo.publish(scene, **fields)


def listing(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def test_files_seed_back_to_identical_content(cli, url, sqlite_url, tmp_path):
    publish(url, AWKWARD)
    assert cli("alias", "other", "fence", "--db", url).code == 0
    assert cli("export", tmp_path / "out", "--db", url).code == 0
    assert cli("seed", tmp_path / "out", "--db", sqlite_url).code == 0
    with Registry(url) as old, Registry(sqlite_url) as new:
        for scene in [*AWKWARD, "other"]:
            assert new.get(scene).digest == old.get(scene).digest


def test_only_what_differs_is_written(cli, sqlite_url, tmp_path):
    files = {"same.md": "<!-- why -->\n---\n---\nSame\n", "old.md": "Old", "notes.txt": "mine"}
    write_files(tmp_path, files)
    publish(sqlite_url, {"old": {"user_prompt_template": "Old"}})
    texts = {"same": "Same", "old": "New", "new": "x", "off": "x"}
    publish(sqlite_url, {scene: {"user_prompt_template": text} for scene, text in texts.items()})
    cli("disable", "off", "--db", sqlite_url)
    outcome = cli("export", tmp_path, "--db", sqlite_url, "--json")
    results = {each["scene"]: each["result"] for each in outcome.json}
    assert results == {"new": "created", "old": "updated", "same": "unchanged"}
    assert "'off' is disabled" in outcome.err
    assert listing(tmp_path) == ["new.md", "notes.txt", "old.md", "same.md"]
    assert (tmp_path / "same.md").read_text() == files["same.md"]
    assert (tmp_path / "old.md").read_text() == "New"


@pytest.mark.parametrize(
    ("scenes", "message"),
    [
        (["../up"], "'..' starts with a dot"),
        ([".hidden"], "starts with a dot"),
        (["/root"], "an empty part"),
        (["a//b"], "an empty part"),
        (["a/"], "an empty part"),
        (["a./b"], "Windows drops the last character of 'a.'"),
        (["con"], "Windows reserves the name 'con.md'"),
        (["LPT1.x/a"], "Windows reserves the name 'LPT1.x'"),
        (["問" * 100], "at most 255 bytes"),
        (["Greet", "greet"], "'Greet.md' collides with 'greet.md'"),
        (["A/x", "a/y"], "'A/' collides with 'a/'"),
        (["a.md/b", "a"], "'a.md/' collides with 'a.md'"),
    ],
)
def test_a_name_that_cannot_be_a_file_is_skipped(cli, sqlite_url, tmp_path, scenes, message):
    publish(sqlite_url, {scene: {"user_prompt_template": "x"} for scene in ["fine", *scenes]})
    outcome = cli("export", tmp_path / "out", "--db", sqlite_url)
    assert outcome.code == 0
    assert f"Skipped {scenes[0]!r}" in outcome.err
    assert message in outcome.err
    written = [each for each in listing(tmp_path) if each.endswith(".md")]
    assert written == sorted(f"out/{scene}.md" for scene in ["fine", *scenes[1:]])
    assert cli("export", tmp_path / "out", "--scene", scenes[0], "--db", sqlite_url).code == 1


@pytest.mark.parametrize("depth", [100, 400])
def test_data_nested_too_deep_is_skipped(tmp_path, depth):
    deep = Content(user_prompt_template="x", meta='{"a": ' + "[" * depth + "]" * depth + "}")
    files = [SceneFile("deep", deep), SceneFile("fine", Content(user_prompt_template="x"))]
    skipped, _ = export_scenes(files, tmp_path, lambda *_: False)
    assert (skipped.result, "nests" in skipped.reason) == ("skipped", True)
    assert listing(tmp_path) == ["fine.md"]


@pytest.mark.parametrize("edit", ["Not seeded yet", "---\nhalf an edit"])
def test_an_edit_that_was_never_seeded_is_kept_until_forced(cli, url, tmp_path, edit):
    folder = write_files(tmp_path / "out", {"a.md": edit})
    publish(url, {scene: {"user_prompt_template": "x"} for scene in "ab"})
    outcome = cli("export", folder, "--db", url)
    assert (outcome.code, listing(folder)) == (1, ["a.md", "b.md"])
    assert "overwrite it with --force" in outcome.err
    assert cli("export", folder, "--force", "--dry-run", "--db", url).code == 0
    assert (folder / "a.md").read_text() == edit
    assert cli("export", folder, "--force", "--db", url).code == 0
    assert (folder / "a.md").read_text().strip() == "x"


@pytest.mark.skipif(os.name != "posix", reason="file modes")
def test_a_private_file_stays_private(cli, sqlite_url, tmp_path):
    path = write_files(tmp_path, {"a.md": "old"}) / "a.md"
    path.chmod(0o600)
    for text in ("old", "new"):
        publish(sqlite_url, {"a": {"user_prompt_template": text}})
    assert cli("export", tmp_path, "--db", sqlite_url).code == 0
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize(("link", "target"), [("a", ""), ("a/b.md", "b.md")])
def test_a_link_does_not_lead_outside(cli, sqlite_url, tmp_path, link, target):
    outside = write_files(tmp_path / "outside", {"b.md": "theirs"})
    (tmp_path / "out" / link).parent.mkdir(parents=True)
    (tmp_path / "out" / link).symlink_to(outside / target)
    publish(sqlite_url, {"a/b": {"user_prompt_template": "x"}})
    assert "out of the folder" in cli("export", tmp_path / "out", "--db", sqlite_url).err
    assert (outside / "b.md").read_text() == "theirs"


def test_a_file_of_another_case_is_not_overwritten(cli, sqlite_url, tmp_path):
    write_files(tmp_path, {"README.md": "mine"})
    publish(sqlite_url, {"readme": {"user_prompt_template": "x"}})
    assert "collides with 'README.md'" in cli("export", tmp_path, "--db", sqlite_url).err


def test_an_include_of_a_version_is_reported(cli, sqlite_url, tmp_path):
    scenes = {"a": {"user_prompt_template": "x"}, "b": {"user_prompt_template": "<<#include a@1>>"}}
    publish(sqlite_url, scenes)
    assert "'b' includes 'a@1'" in cli("export", tmp_path, "--db", sqlite_url).err


def test_a_replaced_file_keeps_its_comments_and_an_alias_is_an_edit_too(cli, sqlite_url, tmp_path):
    text = "---\r\n# why\r\nmodel: small  # cheap\r\n---\r\nOld\r\n"
    write_files(tmp_path, {"s.md": text})
    cli("seed", tmp_path, "--db", sqlite_url)
    publish(sqlite_url, {"s": {"user_prompt_template": "New", "model": {"name": "large"}}})
    write_files(tmp_path, {"s.md": text.replace("# why", "aliases: [mine]\r\n# why")})
    assert cli("export", tmp_path, "--db", sqlite_url).code == 1
    assert cli("export", tmp_path, "--force", "--db", sqlite_url).code == 0
    expected = text.replace("Old", "New").replace("small", "large")
    assert (tmp_path / "s.md").read_bytes() == expected.encode()


def test_a_variant_keeps_its_file_however_that_is_spelt(cli, sqlite_url, tmp_path):
    write_files(tmp_path, {"s.md": "S", "s[tenant=a,locale=DE].md": "Old"})
    cli("seed", tmp_path, "--db", sqlite_url)
    publish(sqlite_url, {"s[locale=de,tenant=a]": {"user_prompt_template": "New"}})
    assert cli("export", tmp_path, "--db", sqlite_url).code == 0
    assert [path.read_text() for path in sorted(tmp_path.iterdir())] == ["S", "New"]
