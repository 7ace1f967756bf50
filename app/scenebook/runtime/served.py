"""The prompts of one state of the registry, each linked on first use."""

import collections
import logging
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property

from scenebook.errors import ScenebookError, TemplateError
from scenebook.prompts.counting import Counter
from scenebook.prompts.definition import Definition
from scenebook.prompts.injection import Injections
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.linker import Chain, Choice, Linker
from scenebook.prompts.prompt import Prompt, render_function
from scenebook.prompts.references import Reference, parse_reference
from scenebook.prompts.rendered import RenderFunction
from scenebook.prompts.source import Source, Version
from scenebook.prompts.variants import Variants, Where
from scenebook.runtime.chosen import ChosenPrompts
from scenebook.runtime.layers import Layers

logger = logging.getLogger("scenebook")

_MOST_REFS = 50_000


class LastGood:
    """What each scene or label last compiled to, handed from one state to the next.

    `counters` are the Registry's, which renders add to.
    """

    def __init__(self, counters: collections.Counter[str] | None = None) -> None:
        self.counters = counters
        self.prompts: dict[Reference, LinkedVersion] = {}
        self.reported: dict[Reference, str] = {}

    def holding(self, versions: Collection[Version]) -> dict[Reference, set[Version]]:
        """The references whose last good prompt has the text of some of these, and which."""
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
        counter: Counter | None,
        choice: Choice | None = None,
    ) -> None:
        super().__init__(source, injections, choice, counter)
        self.last_good = last_good
        self.keeps_last_good = choice is None  # or one tenant's text could stand in for another's

    def prompt(self, linked: LinkedVersion) -> Prompt:
        if self.last_good.counters is not None:
            linked.counters = self.last_good.counters
        return super().prompt(linked)

    def serve(
        self, reference: Reference, definition: Definition, includers: Chain = ()
    ) -> LinkedVersion:
        if isinstance(reference.selector, int):
            return self.link(definition, includers)
        key, last_good = Reference(definition.scene, reference.selector), self.last_good
        try:
            prompt = self.link(definition, includers)
        except TemplateError as error:
            self.faults[key] = str(error)
            if (earlier := last_good.prompts.get(key)) is None:
                raise
            if last_good.reported.get(key) != str(error):
                last_good.reported[key] = str(error)
                logger.error("Still serving the last good %r. %s", earlier.ref, error)
            if self.choice:
                with suppress(TemplateError):
                    return self.link(earlier.definition, includers)
            return earlier
        if self.keeps_last_good:
            last_good.prompts[key] = prompt
            last_good.reported.pop(key, None)
        return prompt


class ServedPrompts:
    """What a Registry and its snapshots read. `renderers` is the warm path, by reference."""

    def __init__(
        self,
        source: Layers,
        injections: Injections | None,
        release: int | None = None,
        last_good: LastGood | None = None,
        counter: Counter | None = None,
    ) -> None:
        self.source = source
        self.release = release
        self.renderers: dict[str, RenderFunction] = {}
        self._injections = injections
        self._counter = counter
        self._linker = _LastGoodLinker(source, injections, last_good or LastGood(), counter)
        self._prompts: dict[str, Prompt] = {}
        self._surveyed = False

    def get(self, ref: str, rollout_key: object = None, where: Where | None = None) -> Prompt:
        if where is not None or rollout_key is not None:
            return self._choices.get(ref, where, rollout_key)
        prompt = self._prompts.get(ref)
        if prompt is None:
            if len(self._prompts) >= _MOST_REFS:
                self._prompts, self.renderers = {}, {}
            prompt = self._prompts[ref] = self._linker.get(ref)
        return prompt

    async def aget(
        self, ref: str, rollout_key: object = None, where: Where | None = None
    ) -> Prompt:
        if ref not in self._prompts and parse_reference(ref).selector is not None:
            from asyncio import to_thread

            await to_thread(self.get, ref)  # a version that is not live must be fetched
        return self.get(ref, rollout_key, where)

    def renderer(self, ref: str) -> RenderFunction:
        function = self.renderers[ref] = render_function(self.get(ref))
        return function

    def with_source(self, source: Layers) -> "ServedPrompts":
        """The same state under other layers. It uses the last good prompts, and adds none."""
        last_good = self._linker.last_good
        served = ServedPrompts(source, self._injections, self.release, last_good, self._counter)
        served.stop_keeping_last_good()
        return served

    def stop_keeping_last_good(self) -> None:
        self._linker.keeps_last_good = False

    def take_over(self, earlier: "ServedPrompts", changed: Iterable[str]) -> None:
        """Find now what no longer compiles, while `earlier` still has its last good version."""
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
                with suppress(ScenebookError):
                    earlier.get(name)  # it may never have been asked for
                if key not in linker.last_good.prompts:
                    logger.error("%s", error)
                with suppress(TemplateError):
                    linker.serve(key, entry.active)

    def broken(self) -> dict[str, str]:
        """Why each reference does not compile. The first call tries every scene."""
        linker = self._linker
        if not self._surveyed:
            for name in self.source.names():
                with suppress(ScenebookError):
                    if (entry := self.source.entry(name)) and entry.active:
                        linker.serve(Reference(name), entry.active)
            self._surveyed = True
        return {str(key): fault for key, fault in linker.faults.copy().items()}

    @cached_property
    def _choices(self) -> ChosenPrompts:
        # Not through self: a cycle would keep an old state alive until the next collection.
        source, injections, counter = self.source, self._injections, self._counter
        last_good, faults = self._linker.last_good, self._linker.faults

        def link(ref: str, choice: Choice) -> Prompt:
            linker = _LastGoodLinker(source, injections, last_good, counter, choice)
            linker.faults = faults
            return linker.get(ref)

        return ChosenPrompts(Variants(source), link)
