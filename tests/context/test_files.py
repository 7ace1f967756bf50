import os
import re
from base64 import b64encode

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from scenebook import InjectionError, Workspace
from scenebook.context import disk, files
from tests.context.scenes import counters, git, scene, write

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
PDF = b"%PDF-1.7\n"


def read(root, path, **options):
    return scene("<<#file <<path>>>>", Workspace(root, **options)).render(path=str(path))


def headings(rendered):
    return re.findall(r"^--- (.*) ---$", rendered.user, re.MULTILINE)


@pytest.mark.parametrize("data", ["é\nb\n", "\ufeffé\nb\n", "é\r\nb\r\n"])
@pytest.mark.parametrize("path", ["docs/a b.md", "./docs/../docs/a b.md", "link", "{}/link"])
def test_a_file_gives_its_text(root, path, data):
    write(root, {"docs/a b.md": data})
    (root / "link").symlink_to("docs/a b.md")
    rendered = read(root, path.format(root))
    assert (rendered.user, rendered.notices) == ("é\nb\n", ())


@pytest.mark.parametrize(
    "path",
    ["../secret", "../missing", "../workspace2/a", "link", "up/secret", "{}", "loop/../link"],
)
def test_a_path_outside_the_root_always_raises(root, path):
    write(root.parent, {"secret": "key", "workspace2/a": "key"})
    for name, target in {"link": "../secret", "up": "..", "loop": "loop"}.items():
        (root / name).symlink_to(target)
    with pytest.raises(InjectionError, match=r"line 1, column 1: .* leads outside the workspace"):
        read(root, path.format(root.parent / "secret"))


def test_a_folder_swapped_for_a_link_after_the_check_is_not_followed(root, monkeypatch):
    write(root.parent, {"outside/a": "key", "workspace/docs/a": "text"})

    def swap(_):
        (root / "docs").rename(root / "old")
        (root / "docs").symlink_to("../outside")

    monkeypatch.setattr(disk, "_await_next_tick", swap)
    assert read(root, "docs/a").user == "<<#file <<path>>>>"


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("missing", "there is no such file"),
        ("big/a", "there is no such file"),
        ("", "the path is empty"),
        ("loop", "it cannot be read"),
        ("a" * 300, "it cannot be read"),
        ("pipe", "it is not a regular file"),
        ("big", "it is over the limit of 10 bytes"),
        ("binary", "it is not UTF-8 text"),
        ("latin", "it is not UTF-8 text"),
    ],
    ids=lambda each: each[:12],
)
def test_an_unreadable_file_leaves_its_tag_and_a_notice(root, path, cause):
    write(root, {"big": "a" * 11, "binary": b"a\0", "latin": b"caf\xe9"})
    os.mkfifo(root / "pipe")
    (root / "loop").symlink_to("loop")
    rendered = read(root, path, max_file_bytes=10)
    assert rendered.user == "<<#file <<path>>>>"
    assert rendered.notices[0].startswith(f"{path!r} was left out: {cause}")
    with pytest.raises(InjectionError, match=cause):
        read(root, path, max_file_bytes=10, strict=True)


def test_images_and_pdfs_become_content_parts(root):
    write(root, {"a.png": PNG, "b.pdf": PDF, "c.txt": "GIF89a is a format"})
    prompt = scene("See @{a.png}@{b.pdf}@{c.txt}", Workspace(root), "command")
    image = f"data:image/png;base64,{b64encode(PNG).decode()}"
    pdf = f"data:application/pdf;base64,{b64encode(PDF).decode()}"
    assert prompt.render().messages[0]["content"] == [
        {"type": "text", "text": "See "},
        {"type": "image_url", "image_url": {"url": image}},
        {"type": "file", "file": {"filename": "b.pdf", "file_data": pdf}},
        {"type": "text", "text": "GIF89a is a format"},
    ]


def test_a_folder_gives_each_file_under_its_name(root):
    write(root, {"d/b": "two\n", "d/a/z": "one", "d/c\n": "", "e": "other"})
    assert read(root, "d").user == "--- d/a/z ---\none\n\n--- d/b ---\ntwo\n\n--- d/c\\n ---\n"


def test_a_folder_reports_each_omission(root):
    write(root.parent, {"secret": "key"})
    write(root, {".gitignore": "build/\n.env", ".env": "key", ".git/config": "key"})
    write(root, {"build/a": "", "binary": b"\0", "huge": "a" * 99, "m": "a" * 30, "n": "a" * 30})
    for name, target in {"out": "../secret", "env": ".env", "self": "."}.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe")
    rendered = read(root, ".", max_file_bytes=50)
    assert headings(rendered) == [".gitignore", "m"]
    assert [notice.replace(" was left out", "") for notice in rendered.notices] == [
        "'.env': it is ignored by .gitignore.",
        "'.git': it is ignored by default.",
        "'binary': it is not UTF-8 text, a PDF, or a PNG, JPEG, GIF or WebP image.",
        "'build': it is ignored by .gitignore.",
        "'env': it is ignored by .gitignore.",
        "'huge': it is over the limit of 50 bytes (max_file_bytes).",
        "'n': it would take the folder over the limit of 50 bytes (max_file_bytes).",
        "'out': it is a link that leads outside the workspace.",
        "'pipe': it is not a regular file.",
        "'self': links to folders are not followed.",
    ]


def test_a_folder_with_too_many_entries_is_left_out(root, monkeypatch):
    monkeypatch.setattr(files, "FOLDER_ENTRIES", 2)
    write(root, {"a": "", "b": ""})
    assert headings(read(root, ".")) == ["a", "b"]
    write(root, {"c": ""})
    assert "more than 2 entries" in read(root, ".").notices[0]


@pytest.mark.parametrize("name", [".gitignore", ".scenebookignore", ".qwenignore", ".geminiignore"])
@pytest.mark.parametrize("path", ["d/.env", "d/../d/.env", "link"])
def test_an_ignored_file_is_left_out_with_a_notice_even_when_strict(root, name, path):
    write(root, {f"d/{name}": "\ufeff.env\r\n", "d/.env": "key"})
    (root / "link").symlink_to("d/.env")
    rendered = read(root, path, strict=True)
    assert rendered.user == ""
    assert rendered.notices == (f"{path!r} was left out: it is ignored by d/{name}.",)


def test_one_kind_of_ignore_file_cannot_undo_another(root):
    write(root, {".scenebookignore": "a", "d/.gitignore": "!a", "d/a": "key"})
    assert read(root, "d/a").user == ""


def test_ignore_rules_fold_case_where_the_file_system_does(root):
    write(root, {".gitignore": ".env", ".ENV": "text"})
    assert read(root, ".ENV").user == "text"
    (root / ".GITIGNORE").hardlink_to(root / ".gitignore")
    assert read(root, ".ENV").user == ""


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.write_text(".env", "utf-16")])
def test_an_unusable_ignore_file_hides_what_it_governs(root, make):
    write(root, {".env": "key"})
    make(root / ".gitignore")
    assert read(root, ".env").notices == (
        "'.env' was left out: .gitignore is not a UTF-8 file inside the workspace.",
    )


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    names = ("x.py", "y.log", "c")
    write(folder, {f"{d}{n}": "" for d in ("", "a/", "a/a/", "a/b/", "b/a/b/") for n in names})
    git(folder, "init")
    return folder


STEPS = st.lists(
    st.sampled_from(["a", "b", "c", "*", "**", "*.log", "[xy].*"]), min_size=1, max_size=3
)
LINE = st.tuples(
    st.sampled_from(["", "", "!", "/", "!/"]), STEPS.map("/".join), st.sampled_from(["", "/", " "])
)
IGNORE_FILE = st.lists(LINE.map("".join), max_size=4).map("\n".join)


@given(IGNORE_FILE, IGNORE_FILE)
@example("*.log", "!b")
@example("a/**/", "")
@example("c", "!**/a/*")
def test_nested_ignore_files_leave_what_git_leaves(repository, outer, inner):
    write(repository, {".gitignore": outer, "a/.gitignore": inner})
    expected = git(repository, "ls-files", "--others", "--exclude-standard").split()
    assert sorted(headings(read(repository, "."))) == sorted(expected)


def test_a_file_is_cached_until_it_changes(root):
    workspace = Workspace(root)
    prompt = scene("<<#file a>>", workspace)
    for hits, text in enumerate(["one", "two", "six"], 1):
        write(root, {"a": text})
        os.utime(root / "a", (0, 0))
        assert [prompt.render().user, prompt.render().user] == [text, text]
        assert counters(workspace)["injection_cache_hits"] == hits
    write(root, {".gitignore": "a"})
    assert prompt.render().user == ""


def test_the_cache_drops_the_least_recently_used_file(root, monkeypatch):
    monkeypatch.setattr(disk, "CACHE_SIZE", 25_000)
    write(root, {name: name * 10_000 for name in "abc"})
    workspace = Workspace(root)
    hits = []
    for name in "abacab":
        scene(f"<<#file {name}>>", workspace).render()
        hits.append(counters(workspace)["injection_cache_hits"])
    assert hits == [0, 0, 1, 1, 2, 2]
