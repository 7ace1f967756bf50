"""A compiled, immutable version of a scene."""

from collections.abc import Mapping
from copy import deepcopy
from types import MappingProxyType
from typing import Any, Never

from scenebook.errors import InjectionError, values_by_position
from scenebook.prompts.checks import check_declared, too_large
from scenebook.prompts.compiled import counting_function_of, function_of, run_keeping_gaps
from scenebook.prompts.counting import VersionCounter, counting
from scenebook.prompts.injection import Fetched, Injections
from scenebook.prompts.linked import NOTHING, LinkedVersion
from scenebook.prompts.receipts import Arms, assignments_of
from scenebook.prompts.rendered import Rendered, RenderFunction, assign, conversation
from scenebook.prompts.variables import Variable
from scenebook.template.limits import TooLargeError
from scenebook.template.output import Injected, Output


class Prompt:
    """One version with its includes attached. It needs no database to render."""

    __slots__ = ("_bound", "_function", "_injections", "_linked", "_version_counter")

    def __init__(
        self,
        linked: LinkedVersion,
        injections: Injections | None = None,
        bound: Mapping[str, Any] = NOTHING,
        version_counter: VersionCounter | None = None,
    ) -> None:
        self._linked = linked
        self._injections = injections
        self._bound = bound
        self._version_counter = version_counter
        self._function: RenderFunction | None = None

    @property
    def scene(self) -> str:
        return self._linked.definition.scene

    @property
    def version(self) -> int | None:
        """None outside a database."""
        return self._linked.definition.version

    @property
    def ref(self) -> str:
        return self._linked.definition.ref

    @property
    def parts(self) -> tuple[str, ...]:
        """The version of every text that is used, its own first."""
        return self._linked.part_refs

    @property
    def source(self) -> str:
        """`database`, `files`, `override` or `fallback`."""
        return self._linked.source

    @property
    def digest(self) -> str:
        """A SHA-256 of the content and of everything it includes."""
        return self._linked.digest

    @property
    def variables(self) -> Mapping[str, Variable]:
        """What the text and its includes use, in order, less what `partial` has filled."""
        left = {
            name: each for name, each in self._linked.variables.items() if name not in self._bound
        }
        return MappingProxyType(deepcopy(left))

    @property
    def system_prompt(self) -> str:
        return self._linked.definition.content.system_prompt

    @property
    def user_prompt_template(self) -> str:
        return self._linked.definition.content.user_prompt_template

    @property
    def syntax(self) -> str:
        return self._linked.definition.content.syntax

    @property
    def description(self) -> str | None:
        return self._linked.definition.content.description

    @property
    def output_schema(self) -> dict[str, Any] | None:
        schema: dict[str, Any] | None = self._linked.definition.content.value("output_schema")
        return schema

    @property
    def model(self) -> dict[str, Any]:
        return self._linked.definition.content.value("model") or {}

    @property
    def meta(self) -> dict[str, Any]:
        return self._linked.definition.content.value("meta") or {}

    def partial(self, /, **values: Any) -> "Prompt":
        """A copy with these values filled in. A value given to `render` still wins."""
        check_declared(self._linked, values)
        return Prompt(
            self._linked, self._injections, {**self._bound, **values}, self._version_counter
        )

    def render(self, /, *misplaced: Never, **variables: Any) -> Rendered:
        """Raises MissingVariableError for gaps, and TemplateError for an unusable value."""
        if misplaced:
            raise values_by_position(misplaced)
        return (self._function or self._render_function())(variables)

    def render_system(self, /, *misplaced: Never, **variables: Any) -> str:
        """The system prompt alone, which needs only its own variables."""
        if misplaced:
            raise values_by_position(misplaced)
        values = {**self._bound, **variables}
        with counting(self._version_counter, values):
            return Prompt(self._linked.system_only(), self._injections).render(**values).system

    async def arender(self, /, *misplaced: Never, **variables: Any) -> Rendered:
        if misplaced:
            raise values_by_position(misplaced)
        if not self._linked.template.injects:
            return self._render_function()(variables)
        values = {**self._bound, **variables}
        with counting(self._version_counter, values):
            output: Output = function_of(self._linked)(values)
            if not output.requests:
                return self._finish(output)
            return self._finish(output, await self._allowed(output).answer_async(output.requests))

    def __repr__(self) -> str:
        return f"<Prompt {self.ref!r}>"

    def __deepcopy__(self, _: object) -> "Prompt":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """No workspace is carried along, nor counting: another process must grant its own."""
        return Prompt, (self._linked, None, dict(self._bound))

    def _render_function(self) -> RenderFunction:
        if self._function is None:
            linked = self._linked
            plain = not (self._bound or linked.template.injects)
            if self._version_counter is None:
                self._function = function_of(linked) if plain else self._render
            elif plain and self is linked.prompt:
                self._function = counting_function_of(linked, self._version_counter)
            else:
                self._function = self._render_counted
        return self._function

    def _render_counted(self, variables: dict[str, Any]) -> Rendered:
        values = {**self._bound, **variables}
        if not self._linked.template.injects:
            return render_function(self._linked.prompt)(values)
        with counting(self._version_counter, values):
            return self._render(values)

    def _render(self, variables: dict[str, Any]) -> Rendered:
        return self._answered(function_of(self._linked)({**self._bound, **variables}))

    def _render_keeping_gaps(self, variables: dict[str, Any]) -> Rendered:
        values = {**self._bound, **variables}
        with counting(self._version_counter, values):
            return self._answered(run_keeping_gaps(self._linked, values))

    def _answered(self, result: Rendered | Output) -> Rendered:
        if isinstance(result, Rendered):
            return result
        if not result.requests:
            return self._finish(result)
        return self._finish(result, self._allowed(result).answer(result.requests))

    def _finish(self, output: Output, fetched: Fetched | None = None) -> Rendered:
        results, notices = fetched or ((), ())
        try:
            return conversation(self._linked, output, results, notices)
        except TooLargeError:
            raise too_large(self._linked) from None

    def _allowed(self, output: Output) -> Injections:
        if self._injections is None:
            tag = output.requests[0].tag
            reason = (
                f"{tag.written} asks for outside content, which is off by default. Allow it with "
                "Registry(..., workspace=Workspace(root, allow=[...])), or `--workspace DIR`."
            )
            raise InjectionError(str(tag.error(reason)))
        return self._injections


class AssignedPrompt(Prompt):
    """A shared prompt as one rollout key got it. Its renders remember the key, for receipts."""

    __slots__ = ("_assigned",)

    def __init__(self, shared: Prompt, assigned: tuple[Arms, object]) -> None:
        self._linked, self._injections = shared._linked, shared._injections
        self._bound, self._version_counter = shared._bound, shared._version_counter
        self._function = shared._function or shared._render_function()
        self._assigned = assigned

    def partial(self, /, **values: Any) -> Prompt:
        return AssignedPrompt(super().partial(**values), self._assigned)

    def render(self, /, *misplaced: Never, **variables: Any) -> Rendered:
        if misplaced:
            raise values_by_position(misplaced)
        try:
            return assign((self._function or self._render_function())(variables), self._assigned)
        except Exception:
            self._count_failure()
            raise

    def render_system(self, /, *misplaced: Never, **variables: Any) -> str:
        if misplaced:
            raise values_by_position(misplaced)
        try:
            return super().render_system(**variables)
        except Exception:
            self._count_failure()
            raise

    async def arender(self, /, *misplaced: Never, **variables: Any) -> Rendered:
        if misplaced:
            raise values_by_position(misplaced)
        try:
            return assign(await super().arender(**variables), self._assigned)
        except Exception:
            self._count_failure()
            raise

    def _count_failure(self) -> None:
        if self._version_counter:
            self._version_counter.counter.count_failure(
                assignments_of(*self._assigned, failed=True)
            )


def uncounted(prompt: Prompt) -> Prompt:
    """For trials, which say nothing of what running code uses or passes."""
    return Prompt(prompt._linked, prompt._injections, prompt._bound)


def linked_of(prompt: Prompt) -> LinkedVersion:
    """The package's own way into a prompt, whose attributes are a promise to users."""
    return prompt._linked


def render_function(prompt: Prompt) -> RenderFunction:
    """`render` less its keyword call, for callers that already hold a dict."""
    return prompt._render_function()


def files_read_by(prompt: Prompt, values: Mapping[str, Any]) -> list[Injected]:
    """Return what each `#file` that these values reach would bring. No command is run."""
    result = run_keeping_gaps(prompt._linked, {**prompt._bound, **values})
    if isinstance(result, Rendered):
        return []
    files = [request for request in result.requests if request.tag.kind == "file"]
    return list(prompt._allowed(result).answer(files).results) if files else []


def render_keeping_gaps(prompt: Prompt, values: dict[str, Any]) -> Rendered:
    """Each placeholder that has no value is left as it was written."""
    return prompt._render_keeping_gaps(values)
