"""Two editors, with drafts, requests, deploys and rollbacks: no line goes without being shown."""

import random
import re
from collections import Counter
from dataclasses import dataclass, field

import pytest

from scenebook import Review, ScenebookError, User, init_database
from scenebook.features.git.pull import pull_scenes
from scenebook.features.git.status import compare_folder
from scenebook.store.changes import planned
from tests.migrate.host import Host
from tests.server.pages import Visitor
from tests.support import publish, sql, write_files

TEXT = "user_prompt_template"


def lines_in(*texts):
    return set(re.findall(r"line\d+", " ".join(texts)))


def warned_of(page):
    """The lines that a warning says will go or come back."""
    return lines_in(*re.findall(r'<p class="text lost".*?</p>', page.html))


@dataclass
class Tab:
    """An open editor. `meant` holds the lines that were typed or deleted by hand in its text."""

    fields: dict
    meant: set = field(default_factory=set)


class Team:
    """Each action returns the lines that the person who took it knew to be changing."""

    def __init__(self, server, folder, chance, by_migration):
        self.server, self.chance, self.url = server, chance, server.database_url
        self.people = [Visitor(server), Visitor(server, server.tokens.create("bea", "editor"))]
        self.host = Host(folder, self.url) if by_migration else None
        self.folder = write_files(folder / "prompts", {"s.md": "line1\nline2\nline3\nline4"})
        self.numbers = iter(range(5, 10_000))
        self.tabs, self.pages, self.file_meant = {}, [], set()
        self.meant_in, self.served, self.met = {}, set(), Counter()
        self.is_protected = False
        self.ship()

    def live(self):
        ((version, text),) = sql(self.url, f"SELECT version, {TEXT} FROM active_prompts")
        self.served.add(version)
        return lines_in(text)

    def any_version(self):
        numbers = sql(self.url, "SELECT version FROM prompt_templates ORDER BY 1 DESC LIMIT 4")
        return self.chance.choice(numbers)[0]

    def edited(self, text, meant):
        lines = text.split()
        at = self.chance.randrange(len(lines))
        if len(lines) > 3 and self.chance.random() < 0.5:
            meant.add(lines.pop(at))
        if self.chance.random() < 0.7:
            lines.insert(at, new := f"line{next(self.numbers)}")
            meant.add(new)
        return "\n".join(lines)

    def open(self, who):
        number = self.any_version()
        meant = set() if number in self.served else self.meant_in.get(("v", number), set())
        self.tabs[who] = Tab(who.open("s", v=number), {*meant})
        if "replace" in who.get("/edit", name="s", v=number).html and self.chance.random() < 0.3:
            self.tabs[who].fields["replace"] = "on"

    def revise(self, who):
        for request in Review(self.server.registry).requests()[:1]:
            fields = who.get("/request/edit", number=request.number).fields
            if "base" in fields:
                self.tabs[who] = Tab(fields, {*self.meant_in["request", request.number]})

    def save(self, who):
        if who not in self.tabs:
            self.tabs[who] = Tab(who.open("s"))
        tab = self.tabs[who]
        for conflict in re.finditer(r"<{7}.*?\n(.*?)={7}(.*?)>{7} \S+ \w+", tab.fields[TEXT], re.S):
            tab.fields[TEXT] = tab.fields[TEXT].replace(
                conflict[0], conflict[self.chance.choice([1, 2])]
            )
            tab.meant |= lines_in(conflict[0])
            self.met["conflict"] += 1
        if "fingerprint" not in tab.fields:
            tab.fields[TEXT] = self.edited(tab.fields[TEXT], tab.meant)
        page = who.save(tab.fields, self.chance.choice(["activate", "activate", "draft"]))
        assert page.status in (200, 409), page.text
        if page.status == 409:
            tab.fields = page.fields
            tab.meant |= warned_of(page)
            self.met["merge"] += "brought in" in page.text
            self.met["warning"] += bool(warned_of(page))
            return set()
        self.remember(page, tab.meant)
        if self.chance.random() < 0.7:  # or else they press Back, and go on in the same form
            del self.tabs[who]
        return tab.meant

    def remember(self, page, meant):
        if found := re.search(r"Request (\d+), asked", page.text):
            self.meant_in["request", int(found[1])] = {*meant}
        elif found := re.search(r"created v(\d+)", page.text):
            self.meant_in["v", int(found[1])] = {*meant}

    def ask(self, who):
        """Open a confirmation, which is answered later."""
        number = self.any_version()
        action = self.chance.choice(["activate", "activate", "rollback"])
        page = who.get("/confirm", action=action, name="s", v=number)
        if action == "rollback" or number in self.served:
            knows = lines_in(*page.marked("del"), *page.marked("ins"))
        else:
            knows = warned_of(page) | self.meant_in.get(("v", number), set())
            self.met["warning"] += bool(warned_of(page))
        self.pages.append((who, page, knows))

    def confirm(self, _):
        if not self.pages:
            return set()
        who, page, knows = self.pages.pop()
        self.remember(who.confirm(page), knows)
        return knows

    def approve(self, _):
        for request in Review(self.server.registry).requests()[:1]:
            for who in self.people:
                who.post(f"/request?number={request.number}", action="approve")
            return self.meant_in["request", request.number]
        return set()

    def protect(self, _):
        review = Review(self.server.registry)
        self.is_protected = not self.is_protected
        (review.protect if self.is_protected else review.unprotect)("s")

    def deploy(self, _):
        path = self.folder / "s.md"
        if self.chance.random() < 0.6:
            pull_scenes(compare_folder(self.url, self.folder).scenes, self.folder)
        text = "\n".join(re.findall(r"line\d+", path.read_text()))  # a conflict keeps both sides
        path.write_text(self.edited(text, self.file_meant))
        self.ship()
        # A file may bring back a line that it never gave up.
        return self.file_meant | lines_in(path.read_text())

    def ship(self):
        if self.host:
            text = (self.folder / "s.md").read_text()
            up = f"publish_prompt('s', revision=revision, {TEXT}={text!r})"
            self.host.revision(f"r{next(self.numbers)}", up)
            self.host.upgrade()
        else:
            init_database(self.url, self.folder)
        ((number, held),) = sql(
            self.url, "SELECT version, held FROM prompt_seeds WHERE scene = 's'"
        )
        self.meant_in["v", number] = self.file_meant | lines_in((self.folder / "s.md").read_text())
        self.met["held"] += held


@pytest.mark.parametrize(("seed", "by_migration"), [(1, False), (2, True)])
def test_no_line_goes_or_comes_back_unless_it_was_shown(serve, url, tmp_path, seed, by_migration):
    chance = random.Random(seed)
    team = Team(serve(url), tmp_path, chance, by_migration)
    weights = {"save": 10, "open": 3, "ask": 3, "confirm": 3, "deploy": 2, "approve": 2}
    weights |= {"revise": 1, "protect": 1}
    for step, action in enumerate(chance.choices([*weights], [*weights.values()], k=150)):
        before = team.live()
        known = getattr(team, action)(chance.choice(team.people)) or set()
        changed = before ^ team.live()
        assert changed <= known, f"step {step}: {action}"
        team.met[action] += bool(changed)
    assert {"save", "confirm", "merge", "warning", "held"} <= {*+team.met}


@pytest.fixture
def ed(server):
    publish(server.registry, "s", "One\nTwo")
    return Visitor(server)


def served(server, scene="s"):
    return server.registry.render(scene).user


def typed(page):
    return page.fields[TEXT].replace("\r\n", "\n")


def test_a_version_opened_from_a_stale_page_is_merged(server, ed):
    publish(server.registry, "s", "One\nTwo\nTheirs")
    page = ed.save(ed.open("s", v=1), **{TEXT: "One\nTwo\nMine"})
    assert (served(server), typed(page)) == ("One\nTwo\nTheirs", "One\nTwo\nTheirs\nMine")
    assert "Done" in ed.save(page.fields).text
    assert sql(server.database_url, "SELECT * FROM prompt_bases") == [("s", 3, "s", 2)]


def test_a_line_that_was_merged_in_and_then_rolled_back_stays_out(server, ed):
    fields = ed.open("s")
    publish(server.registry, "s", "One\nTwo\nTheirs")
    page = ed.save(fields, **{TEXT: "Mine\nTwo"})
    ed.do(action="rollback", name="s")
    page = ed.save(page.fields)
    assert (page.marked("del"), typed(page)) == (["Theirs"], "Mine\nTwo")


def test_leaving_their_change_out_shows_its_lines_on_every_draft(server, ed, cli):
    publish(server.registry, "s", "One\nTwo\nTheirs")
    ed.save(ed.open("s", v=1), "draft", replace="on", **{TEXT: "Mine\nTwo"})
    ed.save(ed.open("s", v=3), "draft", replace="on", **{TEXT: "Mine, again\nTwo"})
    page = ed.get("/confirm", action="activate", name="s", v=4)
    assert "Missing Theirs" in page.text
    assert "/edit?name=s&v=4&merge=1" in page.addresses
    assert typed(ed.get("/edit", name="s", v=4, merge=1)) == "Mine, again\nTwo\nTheirs"
    assert "changed.\n  - Theirs" in cli("activate", "s@4", "--db", server.database_url).err


def test_different_settings_merge_and_a_conflict_leaves_the_rest_merged(server, ed):
    publish(server.registry, "s", "One\nTwo\nThree", model={"name": "a", "temperature": 0})
    fields = ed.open("s")
    publish(server.registry, "s", "Eins\nZwei\nThree", model={"name": "b", "temperature": 0})
    page = ed.save(fields, **{TEXT: "One\nDos\nTres", "model:temperature": "1"})
    marked = "<<<<<<< scenebook: yours\nDos\n=======\nZwei\n>>>>>>> scenebook: theirs"
    assert typed(page) == f"Eins\n{marked}\nTres"
    assert "There is a mistake to fix first" in ed.save(page.fields).text
    ed.save(page.fields, **{TEXT: "Eins\nDos\nTres"})
    assert server.registry.get("s").model == {"name": "b", "temperature": 1}


def test_a_request_to_activate_a_draft_offers_a_merge_after_a_deploy(server, ed):
    publish(server.registry, "s", "Mine\nTwo", activate=False)
    Review(server.registry).protect("s")
    ed.do(action="activate", name="s", v=2)
    publish(server.registry, "s", "One\nTwo\nDeployed")
    assert "Missing Deployed" in Visitor(server, server.reader_token).get("/request", number=1).text
    assert "Merge with the active version" in ed.get("/request", number=1).text
    assert typed(ed.get("/request/edit", number=1)) == "Mine\nTwo\nDeployed"


def test_a_request_for_a_scene_that_a_deploy_has_since_created_is_merged(server, ed):
    write = {"op": "publish", "scene": "new", "content": {TEXT: "Mine"}}
    Review(server.registry).change(User("pat", "author"), [write])
    publish(server.registry, "new", "Deployed", system_prompt="Rules")
    page = ed.get("/request/edit", number=1)
    assert (page.marked("ins"), page.fields["system_prompt"]) == (["Rules", "Deployed"], "Rules")
    assert "Mine\n=======\nDeployed" in typed(page)


@pytest.mark.parametrize("in_console", [True, False])
def test_a_requested_variant_is_known_to_lack_what_its_base_gained(server, ed, in_console):
    review, bob = Review(server.registry), User("bob", "editor")
    review.protect("s")
    if in_console:
        asked = ed.save(ed.open("s", variant="tenant=acme"), **{TEXT: "Acme\nTwo"})
        ed.save(asked.fields)
    else:
        write = {"op": "publish", "scene": "s[tenant=acme]", "content": {TEXT: "Acme\nTwo"}}
        review.change(User("ed", "editor"), [write])
    publish(server.registry, "s", "One\nTwo\nDeployed")
    page = ed.get("/request", number=1)
    assert "lacks what that version changed. Missing Deployed" in page.text
    assert typed(ed.get("/request/edit", number=1)) == "Acme\nTwo\nDeployed"
    with pytest.raises(ScenebookError, match="out of date"):
        review.approve(bob, 1)
    ed.post("/request?number=1", action="ask-again", fingerprint=page.fields["fingerprint"])
    review.approve(bob, 2)
    assert "Deployed" in ed.get("/scene", name="s[tenant=acme]").marked("ins")
    assert "Deployed" not in str(sql(server.database_url, "SELECT impact FROM prompt_requests"))


def test_a_held_version_says_what_it_would_undo(server, ed, tmp_path):
    init_database(server.database_url, write_files(tmp_path / "p", {"f.md": "One\nTwo"}))
    publish(server.registry, "f", "One\nTwo\nEdit")
    init_database(server.database_url, write_files(tmp_path / "p", {"f.md": "Eins\nTwo"}))
    assert "Missing Edit" in ed.get("/confirm", action="activate", name="f", v=3).text
    ed.save(ed.get("/edit", name="f", v=3, merge=1).fields)
    assert served(server, "f") == "Eins\nTwo\nEdit"
    assert "being held" not in ed.get("/scene", name="f").text


def test_a_change_in_the_order_of_settings_alone_is_a_warning(server, ed):
    publish(server.registry, "s", "One\nTwo", meta={"a": 1, "b": 2})
    publish(server.registry, "s", "Mine\nTwo", activate=False)
    publish(server.registry, "s", "One\nTwo", meta={"b": 2, "a": 1})
    assert "would undo" in ed.get("/confirm", action="activate", name="s", v=3).text


@pytest.mark.parametrize("revision", ["0001", "0003"])
def test_python_can_name_a_base_on_any_schema(url, registry, cli, revision):
    assert cli("init", "--to", revision, "--db", url).code == 0
    for text in ("One", "One\nTwo"):
        publish(registry, "s", text)
    with registry.edit() as repo:
        repo.publish("s", base="s@1", user_prompt_template="Eins")
        assert repo.impact.warnings[0].endswith("changed.\n  - Two")
        for wrong in ("s", "s@9", "other@1"):
            with pytest.raises(ScenebookError, match="cannot be the base"):
                repo.publish("s", base=wrong, user_prompt_template="Uno")


def test_a_save_plans_once(ed, monkeypatch):
    plans, assess = [], planned.assess
    monkeypatch.setattr(planned, "assess", lambda proposal: plans.append(1) or assess(proposal))
    assert "created v2" in ed.save(ed.open("s"), **{TEXT: "Three"}).text
    assert len(plans) == 1
