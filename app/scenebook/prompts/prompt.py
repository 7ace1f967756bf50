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
    """One version of a scene with its includes attached, ready to render.

    `Registry.get` returns one. It never changes, and needs no database to render.
    """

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
        """The name of the scene, or of the variant that was chosen."""
        return self._linked.definition.scene

    @property
    def version(self) -> int | None:
        """The version's number, or None if it did not come from a database."""
        return self._linked.definition.version

    @property
    def ref(self) -> str:
        """The version's reference, such as `greet@2`."""
        return self._linked.definition.ref

    @property
    def parts(self) -> tuple[str, ...]:
        """The reference of this version, and then of each version that it includes."""
        return self._linked.part_refs

    @property
    def source(self) -> str:
        """Where the text came from: `database`, `files`, `override` or `fallback`."""
        return self._linked.source

    @property
    def digest(self) -> str:
        """A SHA-256 of the content and of everything it includes."""
        return self._linked.digest

    @property
    def variables(self) -> Mapping[str, Variable]:
        """The variables of the text and its includes, in order, less those `partial` filled."""
        left = {
            name: each for name, each in self._linked.variables.items() if name not in self._bound
        }
        return MappingProxyType(deepcopy(left))

    @property
    def system_prompt(self) -> str:
        """The template of the system message, not rendered."""
        return self._linked.definition.content.system_prompt

    @property
    def user_prompt_template(self) -> str:
        """The template of the user message, not rendered."""
        return self._linked.definition.content.user_prompt_template

    @property
    def syntax(self) -> str:
        """The syntax of the two templates, such as `angle` or `braces`."""
        return self._linked.definition.content.syntax

    @property
    def description(self) -> str | None:
        """The version's description, or None."""
        return self._linked.definition.content.description

    @property
    def output_schema(self) -> dict[str, Any] | None:
        """A copy of the JSON Schema for the model's reply, or None."""
        schema: dict[str, Any] | None = self._linked.definition.content.value("output_schema")
        return schema

    @property
    def model(self) -> dict[str, Any]:
        """A copy of the model settings, such as `name` and `temperature`."""
        return self._linked.definition.content.value("model") or {}

    @property
    def meta(self) -> dict[str, Any]:
        """A copy of the version's metadata."""
        return self._linked.definition.content.value("meta") or {}

    def partial(self, /, **values: Any) -> "Prompt":
        """Return a copy of this prompt with some of its values filled in.

        Args:
            **values: Values by variable name. One given to `render` later still wins.

        Raises:
            TemplateError: A value does not fit its variable's declaration.
        """
        check_declared(self._linked, values)
        return Prompt(
            self._linked, self._injections, {**self._bound, **values}, self._version_counter
        )

    def render(self, /, *misplaced: Never, **variables: Any) -> Rendered:
        """Fill in the variables, and return the messages.

        Args:
            *misplaced: Leave this empty. Values are passed by name only.
            **variables: Values by variable name. Those that the text does not use are ignored.

        Raises:
            MissingVariableError: A required variable, or a field of one, has no value.
            TemplateError: A value cannot be used, or the result is over the size limit.
            InjectionError: The text asks for a file or a command that is not allowed.
        """
        if misplaced:
            raise values_by_position(misplaced)
        return (self._function or self._render_function())(variables)

    def render_system(self, /, *misplaced: Never, **variables: Any) -> str:
        """Render only the system prompt, and return its text.

        It takes the arguments and raises the errors of `render`, but needs no variable that only
        the user template uses.
        """
        if misplaced:
            raise values_by_position(misplaced)
        values = {**self._bound, **variables}
        with counting(self._version_counter, values):
            return Prompt(self._linked.system_only(), self._injections).render(**values).system

    async def arender(self, /, *misplaced: Never, **variables: Any) -> Rendered:
        """The async form of `render`, which does not block on files, commands or injectors."""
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
        """Return the function that renders a dict of values, choosing the quickest once."""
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
        """Render with the values from `partial`, and count the render."""
        values = {**self._bound, **variables}
        if not self._linked.template.injects:
            return render_function(self._linked.prompt)(values)
        with counting(self._version_counter, values):
            return self._render(values)

    def _render(self, variables: dict[str, Any]) -> Rendered:
        """Render with the values from `partial` and with injections, counting nothing."""
        return self._answered(function_of(self._linked)({**self._bound, **variables}))

    def _render_keeping_gaps(self, variables: dict[str, Any]) -> Rendered:
        values = {**self._bound, **variables}
        with counting(self._version_counter, values):
            return self._answered(run_keeping_gaps(self._linked, values))

    def _answered(self, result: Rendered | Output) -> Rendered:
        """Return a finished render, first fetching the content for any injection requests."""
        if isinstance(result, Rendered):
            return result
        if not result.requests:
            return self._finish(result)
        return self._finish(result, self._allowed(result).answer(result.requests))

    def _finish(self, output: Output, fetched: Fetched | None = None) -> Rendered:
        """Return the render of an Output, with the fetched content in place."""
        results, notices = fetched or ((), ())
        try:
            return conversation(self._linked, output, results, notices)
        except TooLargeError:
            raise too_large(self._linked) from None

    def _allowed(self, output: Output) -> Injections:
        """Return the object that fetches injections, or raise InjectionError if there is none."""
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
        """Count a failed render against the key's arm in each rollout that it met."""
        if self._version_counter:
            self._version_counter.counter.count_failure(
                assignments_of(*self._assigned, failed=True)
            )


def uncounted(prompt: Prompt) -> Prompt:
    """Return a copy of a prompt whose renders are not counted as usage, for previews and tests."""
    return Prompt(prompt._linked, prompt._injections, prompt._bound)


def linked_of(prompt: Prompt) -> LinkedVersion:
    """Return a prompt's linked version. It is no attribute, since those are public."""
    return prompt._linked


def render_function(prompt: Prompt) -> RenderFunction:
    """Return a function that renders a dict of values, sparing `render`'s keyword call."""
    return prompt._render_function()


def files_read_by(prompt: Prompt, values: Mapping[str, Any]) -> list[Injected]:
    """Return the content of each `#file` that these values reach. No command is run."""
    result = run_keeping_gaps(prompt._linked, {**prompt._bound, **values})
    if isinstance(result, Rendered):
        return []
    files = [request for request in result.requests if request.tag.kind == "file"]
    return list(prompt._allowed(result).answer(files).results) if files else []


def render_keeping_gaps(prompt: Prompt, values: dict[str, Any]) -> Rendered:
    """Render a prompt, leaving each placeholder that has no value as it was written."""
    return prompt._render_keeping_gaps(values)
