"""Library calls and raw SQL, mixed, against a model that is a few dicts."""

from contextlib import suppress
from copy import deepcopy

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from sqlalchemy import create_engine, text

from scenebook import ConflictError, Registry

scenes = st.sampled_from("ab")
picks = st.integers(0, 20)


def described(snapshot):
    """The model's form of a snapshot."""
    state = {}
    for info in snapshot.scenes():
        if info.enabled:
            state["active", info.scene] = (info.version, snapshot.render(info.scene).user)
        if info.rollout_version:
            state["rollout", info.scene] = info.rollout_version
        if info.labels:
            state["label", info.scene] = info.labels["x"]
    return state


class Machine(RuleBasedStateMachine):
    engine = None

    def __init__(self):
        super().__init__()
        for table in ("templates", "changes", "deleted"):
            self.sql(f"DELETE FROM prompt_{table}")
        self.registry = Registry(self.engine, max_staleness=0)
        self.texts = {"a": {}, "b": {}}
        self.highest = {"a": 0, "b": 0}
        self.state = {}
        self.past = {0: ({}, deepcopy(self.texts))}

    def sql(self, statement, **parameters):
        with self.engine.begin() as connection:
            result = connection.execute(text(statement), parameters)
            return result.all() if result.returns_rows else None

    def change(self, raw, statement, call, **parameters):
        if raw:
            self.sql(statement, **parameters)
        else:
            with self.registry.edit() as repo:
                call(repo)

    def pick(self, scene, pick):
        numbers = sorted(self.texts[scene])
        return numbers[pick % len(numbers)] if numbers else None

    def active(self, scene):
        return self.state.get(("active", scene), (None,))[0]

    def make_active(self, scene, number):
        if self.active(scene) != number:
            self.state.pop(("rollout", scene), None)
            self.state.pop(("active", scene), None)
            if number:
                self.state["active", scene] = (number, self.texts[scene][number])

    @rule(scene=scenes, enabled=st.booleans(), raw=st.booleans())
    def add(self, scene, enabled, raw):
        number = self.highest[scene] = self.highest[scene] + 1
        body = self.texts[scene][number] = f"{scene} {number}"
        self.change(
            raw,
            "INSERT INTO prompt_templates (scene, version, user_prompt_template, enabled)"
            " VALUES (:scene, :number, :body, :enabled)",
            lambda repo: repo.publish(scene, user_prompt_template=body, activate=enabled),
            scene=scene,
            number=number,
            body=body,
            enabled=enabled,
        )
        if enabled:
            self.make_active(scene, number)

    @rule(scene=scenes, pick=picks, raw=st.booleans())
    def activate(self, scene, pick, raw):
        if number := self.pick(scene, pick):
            where = f"scene = '{scene}' AND version = {number}"
            statement = f"UPDATE prompt_templates SET enabled = true WHERE {where}"
            self.change(raw, statement, lambda repo: repo.activate(f"{scene}@{number}"))
            self.make_active(scene, number)

    @rule(scene=scenes, raw=st.booleans())
    def disable(self, scene, raw):
        if self.texts[scene]:
            statement = f"UPDATE prompt_templates SET enabled = false WHERE scene = '{scene}'"
            self.change(raw, statement, lambda repo: repo.disable(scene))
            self.make_active(scene, None)

    @rule(scene=scenes, pick=picks, raw=st.booleans())
    def label(self, scene, pick, raw):
        if number := self.pick(scene, pick):
            statement = (
                f"INSERT INTO prompt_labels VALUES ('{scene}', 'x', {number})"
                f" ON CONFLICT (scene, label) DO UPDATE SET version = {number}"
            )
            self.change(raw, statement, lambda repo: repo.set_label(f"{scene}@{number}", "x"))
            self.state["label", scene] = number

    @rule(scene=scenes, pick=picks, raw=st.booleans())
    def roll_out(self, scene, pick, raw):
        if self.active(scene) not in (None, number := self.pick(scene, pick)):
            statement = (
                f"INSERT INTO prompt_rollouts VALUES ('{scene}', {number}, 5)"
                f" ON CONFLICT (scene) DO UPDATE SET version = {number}"
            )
            self.change(raw, statement, lambda repo: repo.set_rollout(f"{scene}@{number}", 5))
            self.state["rollout", scene] = number

    @rule(scene=scenes, pick=picks)
    def delete(self, scene, pick):
        if number := self.pick(scene, pick):
            self.sql(f"DELETE FROM prompt_templates WHERE scene = '{scene}' AND version = {number}")
            del self.texts[scene][number]
            if self.active(scene) == number:
                self.make_active(scene, None)
            for key in (("label", scene), ("rollout", scene)):
                if self.state.get(key) == number:
                    del self.state[key]

    @rule()
    def undo(self):
        if last := max(self.past):
            state, texts = deepcopy(self.past[last - 1])
            with suppress(ConflictError), self.registry.edit() as repo:
                repo.undo()
            # Created versions stay, and deleted ones return.
            self.state = state
            self.texts = {scene: texts[scene] | self.texts[scene] for scene in texts}

    @invariant()
    def everything_agrees(self):
        snapshot = self.registry.snapshot()
        assert described(snapshot) == self.state
        rows = self.sql("SELECT scene, version, enabled FROM prompt_templates")
        assert {row[:2] for row in rows} == {(s, n) for s in self.texts for n in self.texts[s]}
        enabled = sorted((scene, number) for scene, number, enabled in rows if enabled)
        assert enabled == [(scene, self.active(scene)) for scene in "ab" if self.active(scene)]
        replayed = {}
        query = (
            "SELECT scene, new_value FROM prompt_history WHERE action IN ('activate', 'disable')"
        )
        replayed.update(map(tuple, self.sql(f"{query} ORDER BY id")))
        assert sorted((scene, int(n)) for scene, n in replayed.items() if n) == enabled
        self.past[snapshot.release] = deepcopy((self.state, self.texts))

    def teardown(self):
        with self.registry:
            for release, (state, _) in self.past.items():
                assert described(self.registry.snapshot(at=release)) == state


def test_the_store_behaves_as_the_model(url):
    Machine.engine = create_engine(url)
    examples = settings().max_examples // 4
    run_state_machine_as_test(
        Machine, settings=settings(max_examples=examples, stateful_step_count=25)
    )
    Machine.engine.dispose()
