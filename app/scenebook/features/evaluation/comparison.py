"""Chooses the cases that a change reaches, each as its caller would get it on both sides."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from scenebook.errors import ScenebookError, quoted
from scenebook.features.evaluation.cases import Case, values
from scenebook.features.evaluation.differences import SceneDifference, States, parts_of, served
from scenebook.features.evaluation.plan import Column
from scenebook.prompts.prompt import Prompt
from scenebook.prompts.references import split_variant

# A base with a thousand variants that extend it must not multiply the bill by a thousand.
_MOST_INHERITING_VARIANTS = 20


class ChangeComparison:
    """Chooses the `cases` to run on two states of a registry, and the `columns` to run them in.

    `only` limits the run to those scenes, which also get the cases that name none. With
    `whole_scenes`, a changed scene runs even its cases that are the same on both sides.
    """

    def __init__(
        self,
        states: States,
        cases: Sequence[Case],
        only: Sequence[str] = (),
        *,
        whole_scenes: bool = False,
    ) -> None:
        self.differences = {each.scene: each for each in states.differences()}
        self.cases: list[Case] = []
        self.notices: list[str] = []
        self._states = states
        self._reached: dict[int, set[str]] = {}  # the names that each changed case tests
        self._numbers: dict[str, set[int]] = {}  # of the cases that are run, by reference
        given = self._with_scenes_resolved(cases, only)
        unchanged = [case for case in given if not self._add_if_changed(case)]
        self._add_for_variants(given)
        self._add_or_report_unchanged(unchanged, whole_scenes)
        self._add_for_labels(given)
        self.columns = [column for ref in self._numbers for column in self._columns_of(ref)]

    @property
    def tested(self) -> set[str]:
        """The names that the cases reach. Read it after rendering, which may drop some cases."""
        ran = {number for column in self.columns for number in column.trials}
        return set[str]().union(*(names for each, names in self._reached.items() if each in ran))

    @property
    def untested(self) -> tuple[str, ...]:
        """The changed names that no case reaches."""
        return untested_among(list(self.differences.values()), self.tested)

    def _with_scenes_resolved(self, cases: Sequence[Case], only: Sequence[str]) -> list[Case]:
        """Return the cases to consider, each with its scene's own name in place of an alias.

        An alias that has moved to another scene keeps its cases, and is compared itself.
        """
        snapshot = self._states.new
        infos = snapshot.scenes()
        scenes = {alias: info.scene for info in infos for alias in info.aliases}
        # Under a misspelt name, a scene's cases would never run.
        known = {None, *scenes, *(info.scene for info in infos)}
        unknown = {str(case.scene) for case in cases if case.scene not in known}
        if unknown and self._states.names is None:
            raise ScenebookError(
                f"There are cases for {quoted(sorted(unknown))}, which the folder does not have. "
                "Correct their `scene`, or remove them."
            )
        if unknown:
            self.notices.append(
                f"There are cases for {quoted(sorted(unknown))}, but no such scene."
            )
        moved = {alias: scenes.pop(alias) for alias in sorted(self.differences.keys() & scenes)}
        cases = [replace(c, scene=scenes[c.scene]) if c.scene in scenes else c for c in cases]
        if only:
            wanted = list(dict.fromkeys(snapshot.get(ref).scene for ref in only))
            wanted += [alias for alias, scene in moved.items() if scene in wanted]
            return [
                replace(case, scene=scene)
                for scene in wanted
                for case in cases
                if case.scene in (None, scene)
            ]
        for case in cases:
            if case.scene is None:
                raise ScenebookError(
                    f"Case {case.name!r} names no scene. Give it a `scene`, or name one on the "
                    "command line."
                )
        return cases

    def _prompts(self, ref: str, case: Case) -> tuple[Prompt | None, Prompt | None]:
        """Return the old and the new prompt for a case's `where`. A side with none gives None."""
        old = served(self._states.old, self._old_name(ref), case.where)
        return old, served(self._states.new, ref, case.where)

    def _old_name(self, ref: str) -> str:
        """Return the reference on the old side, where a renamed scene had another."""
        difference = self.differences.get(ref)
        return difference.old.scene if difference and difference.old else ref

    def _add_if_changed(self, case: Case, ref: str | None = None) -> bool:
        """Add a case to the run if its two prompts differ, and return whether it was added."""
        ref = ref or str(case.scene)
        old, new = self._prompts(ref, case)
        if new is None:
            return False
        given: dict[str, Any] = {}
        if self._states.has_own_files:
            with suppress(ScenebookError):  # reported when the case is rendered
                given = values(case, new)
        if not (causes := self._states.causes(old, new, given)):
            return False
        self._reached[len(self.cases)] = {ref, *causes, *parts_of(new), *parts_of(old)}
        self._add(case, ref)
        if ref not in self.differences:  # it differs only for this `where`, or these values
            plain = (served(each, ref) for each in (self._states.old, self._states.new))
            self.differences[ref] = SceneDifference(ref, "changed", causes, *plain)
        return True

    def _add(self, case: Case, ref: str) -> None:
        self._numbers.setdefault(ref, set()).add(len(self.cases))
        self.cases.append(case)

    def _add_for_variants(self, cases: list[Case]) -> None:
        """Run the base's cases under the selector of each changed variant that no case chooses."""
        chosen = set[str]().union(*self._reached.values())
        variants = [d for d in self.differences.values() if d.is_variant and d.scene not in chosen]
        own = [each for each in variants if each.scene in each.causes]
        inheriting = [each for each in variants if each.scene not in each.causes]
        added = set()
        for variant in (each.scene for each in own + inheriting[:_MOST_INHERITING_VARIANTS]):
            selector = split_variant(variant)[1]
            for number, case in enumerate(cases):
                if selector.keys() & case.where.keys():  # it is about other callers
                    continue
                name = f"{case.name} {variant[variant.index('[') :]}"
                moved = replace(case, name=name, where={**selector, **case.where})
                used = set[str]().union(*map(parts_of, self._prompts(str(case.scene), moved)))
                if variant in used and (number, name) not in added:
                    added.add((number, name))
                    self._add_if_changed(moved)

    def _add_or_report_unchanged(self, unchanged: list[Case], whole_scenes: bool) -> None:
        """Run the unchanged cases of the changed scenes, or say that they are left out."""
        changed_scenes = {scene for scene, each in self.differences.items() if each.new}
        cases = [case for case in unchanged if case.scene in changed_scenes]
        if whole_scenes:
            for case in cases:
                self._add(case, str(case.scene))
            return
        for scene, count in Counter(case.scene for case in cases).items():
            self.notices.append(
                f"Left out {count} of the cases of {scene}, whose callers get the same prompt on "
                "both sides."
            )

    def _add_for_labels(self, cases: list[Case]) -> None:
        """Add a scene's cases for each of its labels that the change moves."""
        for ref in self._states.labelled:
            for case in cases:
                if case.scene == ref.partition("@")[0]:
                    self._add_if_changed(case, ref)

    def _columns_of(self, ref: str) -> Iterator[Column]:
        """Yield a reference's old column, if the old side serves it, and then its new column."""
        states, numbers, old_name = self._states, self._numbers[ref], self._old_name(ref)
        sample = self.cases[min(numbers)]
        old, new = self._prompts(ref, sample)
        old, new = served(states.old, old_name) or old, served(states.new, ref) or new
        assert new  # or its cases would not have been added
        scene = str(sample.scene)
        column = Column(new, ref, scene, partial(states.new.get, ref), numbers, ref)
        if old:
            name, choose = f"{old_name} ({states.name})", partial(states.old.get, old_name)
            outgoing = Column(
                old, name, scene, choose, numbers, old_name, outgoing=True, counterpart=column
            )
            column.counterpart = outgoing
            yield outgoing
        yield column


def untested_among(differences: Sequence[SceneDifference], tested: set[str]) -> tuple[str, ...]:
    """Return the changed names that are still served, and that no case reaches."""
    return tuple(each.scene for each in differences if each.new and each.scene not in tested)
