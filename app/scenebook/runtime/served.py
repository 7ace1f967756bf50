"""The prompts of one state of the registry, each linked on first use."""

import collections
import logging
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from scenebook.errors import ScenebookError, SceneNotFoundError, TemplateError
from scenebook.prompts.counting import UsageCounter
from scenebook.prompts.definition import Definition
from scenebook.prompts.injection import Injections
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.linker import BY_CHOICE, Ancestry, Chain, Choice, Linker, choice_of
from scenebook.prompts.prompt import Prompt, linked_of, render_function
from scenebook.prompts.read_scope import ReadScope, VisibleSource
from scenebook.prompts.references import Reference, parse_reference, split_variant
from scenebook.prompts.rendered import RenderFunction
from scenebook.prompts.source import Source, Version, resolve
from scenebook.prompts.variants import Variants, Where, entries_of
from scenebook.runtime.chosen import ChosenPrompts
from scenebook.runtime.layers import Layers

if TYPE_CHECKING:
    from scenebook.runtime.buffer.recorder import Recorder

logger = logging.getLogger("scenebook")

_MOST_REFS = 50_000
_MOST_SCOPES = 1024


class LastGood:
    """The last version of each scene or label that compiled, handed from one state to the next.

    It is served if a later version does not compile. `counters` are the Registry's, which renders
    add to.
    """

    def __init__(self, counters: collections.Counter[str] | None = None) -> None:
        self.counters = counters
        self.prompts: dict[Reference, LinkedVersion] = {}
        self.reported: dict[Reference, str] = {}

    def holding(self, versions: Collection[Version]) -> dict[Reference, set[Version]]:
        """Map each reference whose last good prompt uses any of these versions to those it uses."""
        return {
            key: held
            for key, linked in self.prompts.copy().items()
            if (held := {each for each in _versions_in(linked) if each in versions})
        }

    def forget(self, keys: Iterable[Reference]) -> None:
        for key in keys:
            self.prompts.pop(key, None)
            self.reported.pop(key, None)


def _versions_in(linked: LinkedVersion) -> set[Version]:
    return {(each.definition.scene, each.definition.version) for each in linked.parts()}


class _LastGoodLinker(Linker):
    """Serves the last good prompt in place of one that no longer compiles."""

    def __init__(
        self,
        source: Source,
        injections: Injections | None,
        last_good: LastGood,
        counter: UsageCounter | None,
        choice: Choice | None = None,
        *,
        keeps_last_good: bool = False,
    ) -> None:
        super().__init__(source, injections, choice, counter)
        self.last_good = last_good
        self.keeps_last_good = keeps_last_good

    def prompt(self, linked: LinkedVersion) -> Prompt:
        if self.last_good.counters is not None:
            linked.counters = self.last_good.counters
        return super().prompt(linked)

    def serve(
        self,
        reference: Reference,
        definition: Definition,
        includers: Chain = (),
        ancestry: Ancestry = BY_CHOICE,
    ) -> LinkedVersion:
        """Link a version, or return the reference's last good one if it does not compile.

        A version named by number has no stand-in, so its error is raised.
        """
        if isinstance(reference.selector, int):
            return self.link(definition, includers, ancestry)
        key, last_good = Reference(definition.scene, reference.selector), self.last_good
        try:
            prompt = self.link(definition, includers, ancestry)
        except TemplateError as error:
            self.problems[key] = str(error)
            if (earlier := last_good.prompts.get(key)) is None:
                raise
            if last_good.reported.get(key) != str(error):
                last_good.reported[key] = str(error)
                logger.error("Still serving the last good %r. %s", earlier.ref, error)
            if self.choice:
                with suppress(TemplateError):
                    return self.link(earlier.own, includers, ancestry)
            if self._was_chosen_for_another(earlier):
                raise
            return earlier
        if self.keeps_last_good:
            last_good.prompts[key] = prompt
            last_good.reported.pop(key, None)
        return prompt

    def _was_chosen_for_another(self, linked: LinkedVersion) -> bool:
        """Return whether a prompt includes a variant that this call's `where` does not fit.

        That happens when the Registry's own `where` chose the variant.
        """
        where = self.choice.where if self.choice else {}
        return any(
            value not in where.get(key, ())
            for part in linked.parts()
            for ref, included in part.includes.items()
            if "[" not in ref
            for key, value in split_variant(included.definition.scene)[1].items()
        )


class ServedPrompts:
    """The prompts of one state, as a Registry and its snapshots read them.

    `renderers` caches each reference's render function, for the fastest path. `where` has the
    Registry's own keys, which hold for every read.
    """

    def __init__(
        self,
        source: Layers,
        injections: Injections | None,
        release: int | None = None,
        last_good: LastGood | None = None,
        counter: "Recorder | None" = None,
        where: Where | None = None,
        variants: Variants | None = None,
    ) -> None:
        self.source = source
        self.release = release
        self.renderers: dict[str, RenderFunction] = {}
        self._injections = injections
        self._counter = counter
        self._keeper = counter.keeper if counter else None
        self._where = where
        self._variants = variants or Variants(source)
        self._by_scope: dict[ReadScope, ServedPrompts] = {}
        # Only what every caller gets is kept, or one tenant's text could stand in for another's.
        self._linker = _LastGoodLinker(
            source,
            injections,
            last_good or LastGood(),
            counter,
            choice_of(self._variants, where, None),
            keeps_last_good=True,
        )
        self._prompts: dict[str, Prompt] = {}
        self._surveyed = False

    def get(self, ref: str, rollout_key: object = None, where: Where | None = None) -> Prompt:
        """Return the prompt that a caller gets, linking it on first use."""
        if where is not None or rollout_key is not None:
            if self._where:
                where = self._with_own_keys(where)
            chosen = self._choices.get(ref, where, rollout_key)
            if self._keeper is None:
                return chosen
            return self._keeper.keeping(chosen, ref, where, rollout_key, self.release)
        prompt = self._prompts.get(ref)
        if prompt is None:
            if len(self._prompts) >= _MOST_REFS:
                self._prompts, self.renderers = {}, {}
            if self._where:
                self._choices.notice_near_misses(self._where)
            prompt = self._linker.get(ref)
            if self._keeper:
                prompt = self._keeper.keeping(prompt, ref, self._where, None, self.release)
            self._prompts[ref] = prompt
        return prompt

    async def aget(
        self, ref: str, rollout_key: object = None, where: Where | None = None
    ) -> Prompt:
        await self.fetch(ref)
        return self.get(ref, rollout_key, where)

    async def fetch(self, ref: str) -> None:
        """Load a version that may not be in memory, without blocking the event loop."""
        if ref in self._prompts:
            return
        if (reference := parse_reference(ref)).is_exact or reference.printed_version:
            from asyncio import to_thread

            await to_thread(self.get, ref)

    def take_options(self, ref: str, variables: dict[str, Any]) -> tuple[object, Where | None]:
        """Remove `rollout_key` and `where` from a render's variables, and return them.

        Each stays if the scene has a variable of that name. So does a `where` that is no mapping,
        or an edit that drops `<<where>>` from the text would make its callers fail.
        """
        if "where" not in variables and "rollout_key" not in variables:
            return None, None
        try:
            own: Collection[str] = linked_of(self.get(ref)).variables
        except SceneNotFoundError:  # a variant may have a label that its base lacks
            own = ()
        rollout_key = None if "rollout_key" in own else variables.pop("rollout_key", None)
        where = variables.get("where")
        if "where" in own or not (where is None or isinstance(where, (dict, Mapping))):
            return rollout_key, None
        return rollout_key, variables.pop("where", None)

    def renderer(self, ref: str) -> RenderFunction:
        """Return a reference's render function, and cache it in `renderers`."""
        function = self.renderers[ref] = render_function(self.get(ref))
        return function

    def with_source(self, source: Layers) -> "ServedPrompts":
        """Return the same state under other layers.

        It uses the last good prompts, and adds none.
        """
        served = ServedPrompts(
            source,
            self._injections,
            self.release,
            self._linker.last_good,
            self._counter,
            self._where,
        )
        served.stop_keeping_last_good()
        return served

    def within(self, scope: ReadScope) -> "ServedPrompts":
        """Return the same state less the variants that the scope hides."""
        if (served := self._by_scope.get(scope)) is None:
            main = self.source.main and VisibleSource(self.source.main, scope)
            source, last_good = replace(self.source, main=main), self._linker.last_good
            served = ServedPrompts(
                source,
                self._injections,
                self.release,
                LastGood(last_good.counters),  # the others may hold a hidden text
                self._counter,
                self._where,
                self._variants.within(source),
            )
            if len(self._by_scope) >= _MOST_SCOPES:
                self._by_scope = {}
            self._by_scope[scope] = served
        return served

    def _with_own_keys(self, where: Where | None) -> Where:
        """Return the call's keys, and after them those of the Registry that it does not give."""
        merged = dict(entries_of(where or {}))
        for key, value in entries_of(self._where or {}):
            merged.setdefault(key, value)
        return merged

    def stop_keeping_last_good(self) -> None:
        self._linker.keeps_last_good = False

    def take_over(self, earlier: "ServedPrompts", changed: Iterable[str]) -> None:
        """Compile the changed scenes now, while `earlier` still has their last good versions."""
        linker = self._linker
        for name in changed:
            entry, key = self.source.entry(name), Reference(name)
            if not (entry and entry.active):
                linker.last_good.forget([key])
                continue
            try:
                if entry.active.may_include():
                    linker.link(entry.active)
                else:
                    entry.active.parsed()
            except TemplateError as error:
                with suppress(ScenebookError):  # it may never have been asked for
                    earlier._linker.serve(key, resolve(earlier.source, key))
                if key not in linker.last_good.prompts:
                    logger.error("%s", error)
                with suppress(TemplateError):
                    linker.serve(key, entry.active)

    def broken(self) -> dict[str, str]:
        """Return the error of each reference that does not compile.

        The first call tries them all.
        """
        linker = self._linker
        if not self._surveyed:
            for name in self.source.names():
                with suppress(ScenebookError):
                    if (entry := self.source.entry(name)) and entry.active:
                        linker.serve(Reference(name), entry.active)
            self._surveyed = True
        return {str(key): problem for key, problem in linker.problems.copy().items()}

    @cached_property
    def _choices(self) -> ChosenPrompts:
        """The cache of prompts for callers who give a `where` or a rollout key."""
        # Not through self: a cycle would keep an old state alive until the next collection.
        source, injections, counter = self.source, self._injections, self._counter
        last_good, problems = self._linker.last_good, self._linker.problems

        def link(ref: str, choice: Choice) -> Prompt:
            linker = _LastGoodLinker(source, injections, last_good, counter, choice)
            linker.problems = problems
            return linker.get(ref)

        return ChosenPrompts(self._variants, link, last_good.counters or collections.Counter())
