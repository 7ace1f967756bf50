"""`PromptManager`."""

from concurrent.futures import ThreadPoolExecutor
from string import Template

import pytest

from scenebook import (
    PromptManager,
    Registry,
    configure_prompt_manager,
    get_prompt_manager,
    init_database,
    reset_prompt_manager,
)
from tests.postgres import free_port
from tests.support import publish, write_files

FILES = {
    "chat/greet.md": '---\nname: greet\nversion: "1.0"\nok: no\ndescription: d\n---\n'
    "\n  Hi $name, ${n}$$ \n",
    "angle.md": "---\nsyntax: angle\n---\n<<#system>>\nS\n<<#user>>\n<<x>> $y",
}


@pytest.fixture(params=["folder", "database"])
def where(request, tmp_path, sqlite_url):
    folder = write_files(tmp_path / "prompts", FILES)
    if request.param == "folder":
        yield folder
    else:
        init_database(sqlite_url, folder, syntax="dollar")
        with Registry(sqlite_url) as registry:
            yield registry


def test_the_manager_answers_alike_from_files_and_from_a_database(where):
    manager = PromptManager(where)
    manager.load_all()
    assert manager.list_templates() == ["angle", "chat/greet"]
    assert manager.render("chat/greet", name=" a ", n=1) == "  Hi  a , 1$ "
    assert manager.render("angle", x=1) == "S\n\n1 $y"
    assert manager.render_safe("chat/greet", name="$n") == "  Hi $n, ${n}$ "
    assert manager.get_raw("chat/greet") == "  Hi $name, ${n}$$ "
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


@pytest.mark.parametrize("blank", ["", " \n", None])
def test_override_then_template_then_fallback(where, blank):
    manager = PromptManager(
        where,
        overrides={"chat/greet": "over $x", "angle": blank},
        fallback=dict.fromkeys(("chat/greet", "angle", "new"), "under $x"),
    )
    assert {name: manager.render(name, x=1) for name in manager.list_templates()} == {
        "angle": "S\n\n1 $y",
        "chat/greet": "over 1",
        "new": "under 1",
    }
    assert PromptManager(where, overrides={"angle": "<<x>>"}).render("angle", x=1) == "1"
    assert PromptManager(where).get_raw("chat/greet") != "over $x"


def test_the_levels_work_with_no_folder_and_with_the_database_down(tmp_path):
    with Registry(f"postgresql://app@127.0.0.1:{free_port()}/app") as down:
        for where in (tmp_path / "nowhere", down):
            manager = PromptManager(where, overrides={"a": "over $x"}, fallback={"b": "under $x"})
            assert [manager.render(name, x=1) for name in "ab"] == ["over 1", "under 1"]


def test_a_registrys_own_override_and_fallback_are_filled(sqlite_url):
    with Registry(sqlite_url, overrides={"a": "over $x"}, fallback={"b": "under $x"}) as registry:
        publish(registry, "a", "stored")
        manager = PromptManager(registry)
        assert [manager.render(name, x=1) for name in "ab"] == ["over 1", "under 1"]
        publish(registry, "b", "stored $x", syntax="dollar")
        assert manager.render("b", x=1) == "stored 1"


def test_a_stored_text_keeps_its_edges(sqlite_url):
    with Registry(sqlite_url) as registry:
        publish(registry, "s", "\nObs: $x\n", syntax="dollar")
        manager = PromptManager(registry)
        assert manager.render("s", x=1) == manager.render_safe("s", x=1) == "\nObs: 1\n"
        assert manager.get_raw("s") == "\nObs: $x\n"


def test_the_name_may_be_a_keyword(tmp_path):
    files = {"s.md": "---\nowner: me\n---\n$name", "t.md": "$template_name"}
    manager = PromptManager(write_files(tmp_path, files))
    assert manager.render(template_name="s", name="x") == "x"
    assert manager.render_safe(template_name="s") == manager.get_raw(template_name="s") == "$name"
    assert manager.get_metadata(template_name="s") == {"owner": "me"}
    assert manager.render("t", template_name="x") == "x"
    with pytest.raises(TypeError, match="template_name"):
        manager.render(name="s")


def test_stringify_writes_values_as_string_template_does(tmp_path):
    text = "$a $b $c ${d}"
    values = {"a": None, "b": True, "c": ["x", {"y": 1.0}], "d": object()}
    files = {"s.md": text, "angle.md": "---\nsyntax: angle\n---\n<<#if a>>yes<<#else>>no<<#end>>"}
    manager = PromptManager(write_files(tmp_path, files), stringify=True)
    assert manager.render("s", **values) == Template(text).substitute(values)
    assert manager.render_safe("s", a=None) == Template(text).safe_substitute(a=None)
    assert manager.render("angle", a=False) == "no"


def test_values_in_a_dict_get_the_way_out(tmp_path):
    manager = PromptManager(tmp_path, fallback={"greet": "Hi $name"})
    for render in (manager.render, manager.render_safe):
        with pytest.raises(TypeError, match=r"put \*\* before a dict"):
            render("greet", {"name": "A"})
