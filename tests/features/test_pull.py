"""`status` and `pull`, and the seed that follows."""

import random
import re

import pytest

from scenebook import Registry, init_database
from tests.support import history, insert, publish, sql, write_files

FILE = "---\n# why\nmodel: {temperature: 0}  # low\n---\none\n\ntwo\n\nthree\n"


class Project:
    def __init__(self, folder, url, cli, registry):
        self.folder, self.url, self.cli, self.registry = folder, url, cli, registry
        self.file = folder / "s.md"

    def run(self, command, *options):
        return self.cli(command, self.folder, *options, "--db", self.url)

    def seed(self, **options):
        plan = init_database(self.url, self.folder, **options)
        return {each.scene: each.result for each in plan}

    def status(self, *options):
        return {
            each["scene"]: each["status"] for each in self.run("status", "--json", *options).json
        }

    def pull(self, *options):
        return {each["scene"]: each["result"] for each in self.run("pull", "--json", *options).json}

    @property
    def text(self):
        return self.file.read_bytes().decode()

    @property
    def active(self):
        return self.registry.get("s").user_prompt_template

    def edit_file(self, old, new):
        assert old in self.text
        self.file.write_bytes(self.text.replace(old, new).encode())

    def edit_database(self, old, new):
        assert old in self.active
        with self.registry.edit(actor="support", note=f"say {new}") as repo:
            repo.publish("s", user_prompt_template=self.active.replace(old, new))


@pytest.fixture
def project(url, registry, cli, tmp_path):
    project = Project(write_files(tmp_path / "prompts", {"s.md": FILE}), url, cli, registry)
    project.seed()
    return project


def test_status_names_each_state(project, registry):
    names = ("ahead", "behind", "both", "deleted", "off")
    write_files(project.folder, {f"{name}.md": "A" for name in names})
    project.seed()
    assert project.run("status", "--exit-code").code == 0
    init_database(project.url, "pack:conversation")
    write_files(project.folder, {"ahead.md": "F", "both.md": "F", "new.md": "F"})
    (project.folder / "deleted.md").unlink()
    for name in ("behind", "both", "made"):
        publish(registry, name, "D")
    project.cli("disable", "off", "--db", project.url)
    assert project.status() == {
        "ahead": "file ahead",
        "behind": "database ahead",
        "both": "both",
        "deleted": "database only",
        "made": "database only",
        "new": "file only",
        "off": "database ahead",
        "s": "same",
    }
    shown = project.run("status")
    assert (shown.code, project.run("status", "--exit-code").code) == (0, 1)
    assert "its file was deleted" in shown.out and "from 'pack:conversation'" in shown.err
    expected = {"behind": "updated", "both": "conflict", "made": "created", "off": "skipped"}
    assert project.pull() == expected


@pytest.mark.parametrize("holds", [0, 1, 2, "without a note"])
def test_a_clean_edit_on_each_side_keeps_both(project, holds):
    project.edit_database("three", "THREE")
    project.edit_file("one", "1")
    for text in ("1", "11")[: 1 if isinstance(holds, str) else holds]:
        project.edit_file("1", text)
        assert project.seed() == {"s": "held"}
    if isinstance(holds, str):
        sql(project.url, "DELETE FROM prompt_seeds WHERE scene LIKE '@%'")
    before, past = project.text, history(project.url)
    planned = project.run("pull", "--dry-run")
    assert ("-three\n+THREE" in planned.out, project.text) == (True, before)
    pulled = project.run("pull")
    assert (pulled.code, "by support: say THREE" in pulled.out) == (0, True)
    assert (project.text, history(project.url)) == (before.replace("three", "THREE"), past)
    assert (project.status(), project.pull()) == ({"s": "file ahead"}, {})
    assert (project.seed(), project.status()) == ({"s": "updated"}, {"s": "same"})


@pytest.mark.parametrize("own_edit", [False, True])
@pytest.mark.parametrize("earlier_pull", [False, True])
def test_a_pulled_edit_that_is_rolled_back_is_not_seeded_again(project, own_edit, earlier_pull):
    if earlier_pull:
        project.edit_database("two", "2")
        project.pull()
        project.seed()
    good, expected = project.active, project.text
    project.edit_database("three", "THREE")
    project.pull()
    if own_edit:
        project.edit_file("one", "1")
        expected = expected.replace("one", "1")
    assert project.cli("rollback", "s", "--db", project.url).code == 0
    assert project.status() == {"s": "both" if own_edit else "database ahead"}
    assert (project.seed(), project.active) == ({"s": "held"}, good)
    assert (project.run("pull").code, project.text) == (0, expected)
    assert (project.seed(), project.status()) == ({"s": "updated"}, {"s": "same"})


def test_a_rolled_back_edit_that_was_never_pulled_holds_nothing(project):
    project.edit_database("three", "THREE")
    assert project.cli("rollback", "s", "--db", project.url).code == 0
    project.edit_file("three", "3")
    assert (project.status(), project.seed()) == ({"s": "file ahead"}, {"s": "updated"})


def test_a_conflict_is_marked_and_refused_until_it_is_settled(project):
    project.edit_database("one", "D")
    project.edit_database("three", "THREE")
    project.edit_file("one", "F")
    assert project.run("pull").code == 1
    marked = "<<<<<<< scenebook: file\nF\n=======\nD\n>>>>>>> scenebook: database"
    assert project.text == FILE.replace("one", marked).replace("three", "THREE")
    for command in ("seed", "pull", "status"):
        refused = project.run(command)
        assert (refused.code, "s.md:5:1: `scenebook pull` left" in refused.err) == (1, True)
    project.edit_file(marked, "F\nD")
    assert project.seed() == {"s": "updated"}


def test_a_prompt_may_hold_other_markers_and_a_version_even_these(project):
    project.edit_file("one", "<<<<<<< SEARCH\na\n=======\nb\n>>>>>>> REPLACE")
    assert project.seed() == {"s": "updated"}
    project.edit_database("SEARCH", "scenebook: file")
    assert (project.pull(), project.status()) == ({"s": "updated"}, {"s": "same"})


def test_an_edit_that_was_pulled_and_then_taken_back_leaves_the_file_too(project):
    project.edit_database("one\n\ntwo\n\nthree", "ONE\n\ntwo\n\nTHREE")
    project.pull()
    project.edit_database("ONE", "one")
    assert project.seed() == {"s": "held"}
    assert (project.pull(), project.text) == ({"s": "updated"}, FILE.replace("three", "THREE"))


def test_a_rollback_is_an_edit(project):
    project.edit_file("one", "ONE")
    project.seed()
    project.cli("rollback", "s", "--db", project.url)
    assert (project.pull(), project.text) == ({"s": "updated"}, FILE)


def test_aliases_are_merged_one_by_one(project, registry):
    project.edit_file("# why\n", "aliases: [a, b, c]\n")
    write_files(project.folder, {"t.md": "T\n"})
    project.seed()
    project.edit_file("a, ", "mine, ")
    with registry.edit() as repo:
        repo.remove_alias("b")
        repo.set_alias("c", "t")
        repo.set_alias("theirs", "s")
    assert project.pull() == {"s": "merged", "t": "updated"}
    assert "aliases: [mine, theirs]\n" in project.text
    project.seed()
    assert project.status() == {"s": "file ahead", "t": "same"}  # only pruning removes `a`


def test_a_deleted_file_comes_back_only_with_an_edit(project):
    project.file.unlink()
    assert project.pull() == {}
    project.edit_database("one", "ONE")
    assert (project.pull(), project.status()) == ({"s": "created"}, {"s": "same"})


def test_another_services_scenes_are_left_alone(project, registry, tmp_path):
    other = write_files(tmp_path / "other", {"a.md": "A", "b.md": "B", "c.md": "C"})
    init_database(project.url, other, source="billing")
    publish(registry, "a", "D")
    write_files(project.folder, {"a.md": "Mine"})
    assert project.pull() == {"a": "skipped"}
    assert sorted(path.name for path in project.folder.iterdir()) == ["a.md", "s.md"]
    project.folder = write_files(tmp_path / "unseeded", {"a.md": "A", "new.md": "N"})
    assert project.pull() == {"a": "skipped"}
    project.folder = other  # its name is found from its files
    assert project.pull() == {"a": "updated"}


def test_what_cannot_be_a_file_is_reported_and_the_rest_is_pulled(project, registry):
    insert(project.url, "../out", 1, "x")
    publish(registry, "plain", "<<x>>")
    assert project.pull("--syntax", "braces") == {"../out": "skipped", "plain": "created"}
    assert project.status("--syntax", "braces")["plain"] == "same"


SLOTS = ("description", "stop", "owner", "first", "second", "question")
LAYOUT = """\
---
# Read by support.
description: {description}   # one line
variables:
    name: {{type: string}}
model: {{name: small, stop: {stop}}}

owner: {owner}
---
<<#system>>
{first}

Be kind.
{second}

<<#user>>
Greet <<name>>.
{question}
"""


def values_in(text):
    return {slot: re.findall(rf"{slot}-\d+", text) for slot in SLOTS}


@pytest.mark.parametrize("seed", range(4))
def test_edits_seeds_and_pulls_in_any_order_lose_nothing(url, registry, cli, tmp_path, seed):
    """Each slot holds a value that is never used twice, so any edit can be followed."""
    chance, line_end = random.Random(seed), "\r\n" if seed % 2 else "\n"
    project = Project(tmp_path / "prompts", url, cli, registry)
    in_file = {slot: f"{slot}-0" for slot in SLOTS}
    agreed = dict(in_file)  # as of the last seed that was not held
    replaced = {slot: set() for slot in SLOTS}  # by someone who saw the value
    written = {slot: {in_file[slot]} for slot in SLOTS}

    def expected():
        return LAYOUT.format(**in_file).replace("\n", line_end)

    def in_database():
        prompt = registry.get("s")
        fields = (prompt.description, prompt.model, prompt.meta, prompt.system_prompt)
        found = values_in(f"{fields} {prompt.user_prompt_template}")
        return {slot: value for slot, (value,) in found.items()}

    def write_file():
        write_files(project.folder, {"s.md": expected()})

    def edit(values, number):
        slot = chance.choice(SLOTS)
        replaced[slot].add(values[slot])
        values[slot] = f"{slot}-{number}"
        written[slot].add(values[slot])
        return values

    def seed_it(**options):
        if project.seed(**options)["s"] in ("created", "updated"):
            agreed.update(in_file)

    def pull():
        theirs, outcome = in_database(), project.run("pull")
        for slot, found in values_in(project.text).items():
            if len(found) == 2:
                assert found == [in_file[slot], theirs[slot]] and agreed[slot] not in found
                in_file[slot] = found.pop(chance.randrange(2))
                replaced[slot].update(found)
            else:
                (in_file[slot],) = found
        assert outcome.code == ("<<<<<<<" in project.text)
        if outcome.code:
            write_file()
            seed_it(force=["s"])
        assert project.text == expected()

    write_file()
    seed_it()
    for number in range(1, 25):
        step = chance.choice(["file", "file", "database", "database", "seed", "pull", "both"])
        if step == "file":
            edit(in_file, number)
            write_file()
        elif step == "database":
            draft = write_files(tmp_path, {"s.md": LAYOUT.format(**edit(in_database(), number))})
            assert cli("publish", draft / "s.md", "--scene", "s", "--db", url).code == 0
        if step in ("pull", "both"):
            pull()
        if step in ("seed", "both"):
            seed_it()
        if step == "both":
            assert (project.status(), in_database()) == ({"s": "same"}, in_file)
        for slot, value in in_database().items():
            assert written[slot] - replaced[slot] <= {in_file[slot], value}


def test_a_folder_or_a_database_that_is_not_there(cli, sqlite_url, tmp_path):
    assert "is not a folder" in cli("pull", tmp_path / "typo", "--db", sqlite_url).err
    assert "scenebook init" in cli("status", tmp_path, "--db", f"sqlite:///{tmp_path}/no.db").err
    assert list(tmp_path.iterdir()) == []
    with Registry(sqlite_url) as registry:
        publish(registry, "a/b", "Hi")
    assert cli("pull", tmp_path, "--db", sqlite_url).code == 0
    assert (tmp_path / "a/b.md").read_text() == "Hi\n"
