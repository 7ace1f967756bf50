"""The promise itself: a change that the guard accepts stops no running code from rendering."""

import tempfile
from contextlib import suppress
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from sqlalchemy import create_engine, text

from scenebook import Registry, ScenebookError, SceneNotFoundError, init_database
from scenebook.features.promote import promote
from tests.support import write_files

# Each piece of text, with the least that code written for it passes.
PIECES = {
    "-": {},
    "<<q>>": {"q": "text"},
    "<<#if q>><<q>><<#end>>": {},
    "<<#if tone>><<tone>><<#end>>": {},
    "<<tone>>": {"tone": "text"},
    "<<q.a>>": {"q": {"a": "text"}},
    "<<q.b>>": {"q": {"b": "text"}},
    "<<#for t in rows>><<t.a>><<#end>>": {"rows": [{"a": "text"}]},
    "<<#for t in rows>><<t.b>><<#end>>": {"rows": [{"b": "text"}]},
    "<<rows>>": {"rows": "text"},
}
INCLUDES = {"top": ["mid", "leaf", "other"], "mid": ["leaf"], "leaf": [], "spare": []}
SELECTORS = ["", "", "@1", "@x", "@latest"]

scenes = st.sampled_from(list(INCLUDES))
picks = st.integers(0, 20)


@st.composite
def versions(draw):
    scene = draw(scenes)
    pieces = draw(st.lists(st.sampled_from(list(PIECES)), min_size=1, max_size=2))
    if INCLUDES[scene] and draw(st.integers(0, 3)):
        name, selector = (draw(st.sampled_from(each)) for each in (INCLUDES[scene], SELECTORS))
        pieces.append(f"<<#include {name}{selector}>>")
    return scene, " ".join(pieces)


def merged(one, other):
    if isinstance(one, dict) and isinstance(other, dict):
        return {**one, **other} | {key: merged(one[key], other[key]) for key in one.keys() & other}
    if isinstance(one, list) and isinstance(other, list):
        return [merged(one[0], other[0])]
    return other if isinstance(one, str) else one


def needs(snapshot, prompt):
    values = {}
    for piece in (each for each in PIECES if f" {each} " in f" {prompt.user_prompt_template} "):
        values = merged(values, PIECES[piece])
    if "#include" in prompt.user_prompt_template:
        included = prompt.user_prompt_template.rpartition("#include ")[2].removesuffix(">>")
        values = merged(values, needs(snapshot, snapshot.get(included)))
    return values


def served(snapshot):
    """Each reference's prompt. A rollout's candidate stands under (name, "rollout")."""
    found = {}
    for info in snapshot.scenes():
        for label in info.labels:
            found[f"{info.scene}@{label}", None] = snapshot.get(f"{info.scene}@{label}")
        for name in (info.scene, *info.aliases) if info.enabled else ():
            found[name, None] = snapshot.get(name)
            if info.rollout_version:
                found[name, "rollout"] = snapshot.get(f"{name}@{info.rollout_version}")
    return found


class Machine(RuleBasedStateMachine):
    engine = None
    staging = None

    def __init__(self):
        super().__init__()
        for engine in (self.engine, self.staging):
            with engine.begin() as connection:
                for table in ("aliases", "templates", "changes", "deleted", "seeds"):
                    connection.execute(text(f"DELETE FROM prompt_{table}"))
        self.registry = Registry(self.engine, max_staleness=0)
        self.past = {}
        self.was_served = set()
        self.last_calls = {}

    def teardown(self):
        self.registry.close()

    @initialize(selector=st.sampled_from(SELECTORS), other=st.sampled_from(["leaf", "other"]))
    def start(self, selector, other):
        def build(repo):
            for scene in ("leaf", "spare"):
                repo.publish(scene, user_prompt_template="<<q>>")
                repo.set_label(scene, "x")
            repo.set_alias("other", "leaf")
            repo.publish("mid", user_prompt_template=f"- <<#include leaf{selector}>>")
            repo.set_label("mid", "x")
            repo.publish("top", user_prompt_template=f"- <<#include {other}{selector}>>")

        self.edit(build)

    def edit(self, call, **options):
        def run():
            with self.registry.edit() as repo:
                call(repo)

        self.attempt(run, **options)

    def attempt(self, run, moved_label=None, undoing=False):
        before = self.registry.snapshot()
        try:
            run()
        except ScenebookError:
            assert self.registry.snapshot().release == before.release
            return
        after = self.registry.snapshot()
        now = served(after)  # whatever is served still compiles, or this raises
        assert not self.registry.health().broken
        active = {(name, prompt.ref) for (name, kind), prompt in now.items() if kind is None}
        pointers = {(name, ref) for name, ref in active if "@" not in name}
        pointers |= {("other", now["other", None].scene)} if ("other", None) in now else set()
        pointers |= {(p.scene, p.ref, kind) for (_, kind), p in now.items() if kind}
        new = {each[:2] for each in pointers - self.past.get(before.release, (set(),))[0]}
        if not (undoing or new & self.was_served):
            for (name, kind), prompt in now.items():
                if name != moved_label:
                    self.check(name, kind, prompt)
        self.was_served |= {each for each in pointers if len(each) == 2}
        self.past[after.release] = (pointers, {key: each.digest for key, each in now.items()})
        disabled = {info.scene for info in after.scenes() if not info.enabled}
        self.last_calls = {key: each for key, each in self.last_calls.items() if key[0] in disabled}
        self.last_calls = {key: each for key, each in self.last_calls.items() if not key[1]}
        self.last_calls |= {key: self.call_for(after, prompt) for key, prompt in now.items()}

    def call_for(self, snapshot, prompt):
        """None where two pieces want different things of one name, so that no call works."""
        with suppress(ScenebookError):
            prompt.render(**(values := needs(snapshot, prompt)))
            return values
        return None

    def check(self, name, kind, prompt):
        """A candidate may ask what it asked or what the active version did: one code calls both."""
        calls = [
            self.last_calls[key] for key in [(name, kind), (name, None)] if key in self.last_calls
        ]
        if calls and None not in calls:
            prompt.render(**merged(calls[0], calls[-1]))

    def ref(self, scene, pick):
        with suppress(SceneNotFoundError), self.registry.edit() as repo:
            rows = repo.versions(scene)
            return rows[pick % len(rows)].ref
        return f"{scene}@1"

    @rule(version=versions(), activate=st.booleans())
    def publish(self, version, activate):
        scene, body = version
        self.edit(lambda repo: repo.publish(scene, user_prompt_template=body, activate=activate))

    @rule(scene=scenes, pick=picks, verb=st.sampled_from(["activate", "purge"]))
    def use_a_version(self, scene, pick, verb):
        ref = self.ref(scene, pick)
        self.edit(lambda repo: getattr(repo, verb)(ref))

    @rule(scene=scenes, verb=st.sampled_from(["rollback", "disable", "remove_rollout"]))
    def change_a_scene(self, scene, verb):
        self.edit(lambda repo: getattr(repo, verb)(scene))

    @rule(to=scenes)
    def alias(self, to):
        self.edit(lambda repo: repo.set_alias("other", to))

    @rule(scene=scenes, pick=picks)
    def label(self, scene, pick):
        ref = self.ref(scene, pick)
        self.edit(lambda repo: repo.set_label(ref, "x"), moved_label=f"{scene}@x")

    @rule(scene=scenes, pick=picks, percent=st.sampled_from([0, 50]))
    def roll_out(self, scene, pick, percent):
        ref = self.ref(scene, pick)
        self.edit(lambda repo: repo.set_rollout(ref, percent))

    @rule(files=st.lists(versions(), min_size=1, max_size=2), force=st.booleans())
    def seed(self, files, force):
        with tempfile.TemporaryDirectory() as name:
            folder = write_files(Path(name, "prompts"), {f"{s}.md": body for s, body in files})
            forced = [scene for scene, _ in files] * force
            self.attempt(lambda: init_database(self.engine, folder, force=forced))

    @rule(version=versions())
    def promote(self, version):
        scene, body = version
        with suppress(ScenebookError), Registry(self.staging) as source, source.edit() as repo:
            repo.publish(scene, user_prompt_template=body, allow_breaking=True)
        databases = self.staging, self.engine
        self.attempt(lambda: promote(*databases, [scene], force=[scene]))

    @rule()
    def undo(self):
        last = self.registry.snapshot().release
        self.edit(lambda repo: repo.undo(), undoing=True)
        self.check_returned(last, last - 1)

    @rule(pick=picks)
    def undo_to(self, pick):
        last = self.registry.snapshot().release
        self.edit(lambda repo: repo.undo_to(pick % last + 1), undoing=True)
        self.check_returned(last, pick % last + 1)

    def check_returned(self, last, wanted):
        now = self.registry.snapshot().release
        if now != last and wanted in self.past:
            assert self.past[now][1] == self.past[wanted][1]


def test_an_accepted_change_breaks_no_caller_and_can_be_undone(url, new_database):
    Machine.engine = create_engine(url)
    Machine.staging = create_engine(new_database("sqlite"))
    examples = settings().max_examples // 6
    run_state_machine_as_test(
        Machine, settings=settings(max_examples=examples, stateful_step_count=30)
    )
    Machine.engine.dispose()
    Machine.staging.dispose()
