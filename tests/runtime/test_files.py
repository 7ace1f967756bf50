"""`Registry.from_files` and `PromptManager`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from scenebook import (
    PromptManager,
    Registry,
    ScenebookError,
    SceneNotFoundError,
    TemplateError,
    configure_prompt_manager,
    get_prompt_manager,
    init_database,
    reset_prompt_manager,
)
from tests.support import write_files


def test_without_reload_the_files_are_read_once(tmp_path):
    write_files(tmp_path, {"team/s.md": "---\naliases: [a]\n---\none", "bad.md": "---\n[\n---\n"})
    registry = Registry.from_files(tmp_path)
    write_files(tmp_path, {"team/s.md": "two"})
    rendered = registry.render("a@latest")
    assert (rendered.user, rendered.ref, rendered.version, rendered.source) == (
        "one",
        "team/s",
        None,
        "files",
    )
    with pytest.raises(TemplateError, match=r"bad\.md:"):
        registry.render("bad")
    with pytest.raises(ScenebookError, match="needs a database"), registry.edit():
        pass
    with pytest.raises(ScenebookError, match="does not exist"):
        Registry.from_files(tmp_path / "nowhere")


async def test_reload_follows_added_changed_and_removed_files(tmp_path):
    write_files(tmp_path, {"s.md": "<<#include rules>>", "rules.md": "one"})
    with Registry.from_files(tmp_path, reload=True, max_staleness=0) as registry:
        assert registry.render("s").user == "one"
        write_files(tmp_path, {"rules.md": "two", "new.md": "new"})
        assert [(await registry.arender(ref)).user for ref in ("s", "new")] == ["two", "new"]
        (tmp_path / "new.md").unlink()
        with pytest.raises(SceneNotFoundError):
            registry.render("new")


@pytest.mark.parametrize("half_saved", ["", "---\naliases: [a", "<<#if x>>", "你好".encode()[:4]])
def test_a_broken_file_keeps_its_last_good_version(tmp_path, caplog, half_saved):
    header = "---\naliases: [a]\n---\n"
    write_files(tmp_path, {"s.md": header + "good"})
    with Registry.from_files(tmp_path, reload=True, max_staleness=0) as registry:
        write_files(tmp_path, {"s.md": half_saved})
        assert [registry.render("s").user for _ in range(3)] == ["good"] * 3
        assert (len(caplog.records), list(registry.health().broken)) == (1, ["s"])
        write_files(tmp_path, {"s.md": header + "mended"})
        assert (registry.render("a").user, registry.health().ok) == ("mended", True)


FILES = {
    "chat/greet.md": '---\nname: greet\nversion: "1.0"\nok: no\ndescription: d\n---\n'
    "\n  Hi $name, ${n}$$ \n",
    "angle.md": "---\nsyntax: angle\n---\n<<#system>>\nS\n<<#user>>\n<<x>> $y",
}


@pytest.fixture(params=["folder", "database"])
def manager(request, tmp_path, sqlite_url):
    folder = write_files(tmp_path / "prompts", FILES)
    if request.param == "folder":
        yield PromptManager(folder)
    else:
        init_database(sqlite_url, folder, syntax="dollar")
        with Registry(sqlite_url) as registry:
            yield PromptManager(registry)


def test_the_manager_answers_alike_from_files_and_from_a_database(manager):
    manager.load_all()
    assert manager.list_templates() == ["angle", "chat/greet"]
    assert manager.render("chat/greet", name=" a ", n=1) == "Hi  a , 1$"
    assert manager.render("angle", x=1) == "S\n\n1 $y"
    assert manager.render_safe("chat/greet", name="$n") == "Hi $n, ${n}$"
    assert manager.get_raw("chat/greet") == "Hi $name, ${n}$$"
    assert manager.get_metadata("chat/greet") == {
        "name": "greet",
        "version": "1.0",
        "ok": "no",
        "description": "d",
    }
    assert manager.get_metadata("nope") == {}
    for name in ("nope", "chat/greet"):
        with pytest.raises(KeyError):
            manager.render(name)


def test_a_missing_folder_warns_and_is_empty_until_loaded_again(tmp_path, caplog):
    manager = PromptManager(tmp_path / "later")
    assert (manager.list_templates(), manager.get_metadata("s")) == ([], {})
    assert "does not exist" in caplog.text
    with pytest.raises(KeyError):
        manager.get_raw("s")
    write_files(tmp_path / "later", {"s.md": "x"})
    manager.load_all()
    assert manager.render("s") == "x"


def test_the_shared_manager(tmp_path):
    reset_prompt_manager()
    with ThreadPoolExecutor(8) as threads:
        (shared,) = set(threads.map(lambda _: get_prompt_manager(), range(8)))
    assert "你好" in shared.render("decision/local_llm", text="你好")
    configure_prompt_manager(write_files(tmp_path, {"own.md": "x"}))
    assert get_prompt_manager().list_templates() == ["own"]
    reset_prompt_manager()
    assert get_prompt_manager().list_templates() == shared.list_templates()
