"""The bodies that the JSON API takes and gives. These classes are its OpenAPI schemas."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, create_model

from scenebook.errors import ScenebookError
from scenebook.features.candidates import Candidate, OpenRequest
from scenebook.features.review import changes
from scenebook.features.review.operations import JsonOperations, read_operations
from scenebook.features.review.requests import ChangeRequest
from scenebook.prompts.content import Fields
from scenebook.prompts.prompt import Prompt, linked_of
from scenebook.prompts.variables import Variable

Note = Annotated[
    str, Field(max_length=10_000, pattern=r"^[^\x00]*$", description="Why, for the history.")
]


_WhereValue = str | bool | int | float | None


class _RequestBody(BaseModel):
    """A request's body, in which an unknown key or a value of another type is refused."""

    model_config = ConfigDict(extra="forbid", strict=True)


class _ResponseBody(BaseModel):
    """A response's body, which is filled from the attributes of one of the library's objects."""

    model_config = ConfigDict(from_attributes=True)


class RenderRequest(_RequestBody):
    """The values to render a prompt with, and how to choose its version."""

    variables: dict[str, Any] = {}
    where: dict[str, _WhereValue | list[_WhereValue]] | None = Field(
        None, description="Chooses variants. The first key counts most."
    )
    rollout_key: str | int | None = None
    format: Literal["openai_chat", "openai_responses", "anthropic", "ai_sdk"] | None = Field(
        None, description="Also give `request`: this API's body, or the AI SDK's options."
    )
    model: str | None = Field(None, description="The model of `request`; by default the scene's.")


class WriteRequest(_RequestBody):
    """The options of any change."""

    note: Note | None = None
    allow_breaking: bool = Field(False, description="Allow it to ask more of running code.")
    trust_usage: bool = Field(False, description="Allow a name that every counted call passes.")
    dry_run: bool = Field(False, description="Answer with the impact, and write nothing.")
    fingerprint: str | None = Field(None, description="Refuse unless the impact is this one.")


class ChangesRequest(WriteRequest):
    """Operations to apply as one release."""

    operations: JsonOperations


def candidate_of(operations: JsonOperations | None, request: int | None) -> Candidate:
    """Return the change that a body names: by its operations, or by an open request's number."""
    if (operations is None) == (request is None):
        raise ScenebookError("Give either `operations` or `request`.")
    return read_operations(operations) if request is None else OpenRequest(request)


class Decision(_RequestBody):
    """The reason for closing a change request."""

    reason: Note | None = Field(None, description="Needed to decline.")


_ContentRequest: Any = create_model(
    "_ContentRequest",
    __base__=WriteRequest,
    **{name: (kind, None) for name, kind in Fields.__annotations__.items()},  # type: ignore[call-overload]
)


class PublishRequest(_ContentRequest):  # type: ignore[misc]
    """Content that is left out carries over from the active version; null clears it."""

    activate: bool = Field(True, description="False stores a draft.")
    expect: int | None = Field(None, description="Refuse unless this version is active; 0: none.")


class Scene(_ResponseBody):
    """A scene, with the versions that it serves."""

    scene: str
    enabled: bool
    version: int | None = Field(description="The active version.")
    description: str | None
    aliases: list[str]
    labels: dict[str, int]
    rollout_version: int | None
    rollout_percent: float | None
    model: str | None = Field(description="The name of the active version's model.")


class Version(_ResponseBody):
    """One stored version, without its text."""

    scene: str
    version: int
    ref: str
    enabled: bool
    created_by: str | None
    created_at: datetime


class Effect(_ResponseBody):
    """How a change alters one reference that callers ask for."""

    ref: str
    kind: str
    summary: str
    before: str | None
    after: str | None
    percent_before: float | None
    percent_after: float | None
    asked_before: list[str]
    asks_after: list[str]
    newly_asks: list[str]
    breaking: bool
    where: list[str]


class Impact(_ResponseBody):
    """What a change does to running code."""

    effects: list[Effect] = Field(description="Each served reference that the change reaches.")
    warnings: list[str]
    fingerprint: str


class Written(Version):
    """The version that a change stored or activated, with the change's impact."""

    impact: Impact

    @classmethod
    def of(cls, row: object, impact: object) -> Self:
        """Return the body for a version's row and an impact."""
        return cls(**dict(Version.model_validate(row)), impact=Impact.model_validate(impact))


@dataclass(frozen=True)
class WholeRequest(ChangeRequest):
    """A change request, with what it would do."""

    operations: Annotated[list[dict[str, Any]], Field(description="Empty once approved or purged.")]
    impact: Impact
    out_of_date: Annotated[str | None, Field(description="Why it can no longer be approved.")]
    evidence: Annotated[str | None, Field(description="How it did in its test, in one line.")]
    warnings: Annotated[list[str], Field(description="For a version whose rollout is worse.")]


class Outcome(_ResponseBody):
    """The result of a change: a release, or a request for review."""

    needs_review: bool = Field(description="If so, nothing was applied.")
    protected: list[str] = Field(description="The protected names that it reaches.")
    impact: Impact
    version: Version | None = Field(description="The last that it stored or activated.")
    release: int | None
    request: ChangeRequest | None

    @classmethod
    def of(cls, outcome: changes.Outcome) -> Self:
        """Return the body for an outcome. One that needs review has stored no version yet."""
        unstored = {"version": None} if outcome.needs_review else {}
        return cls.model_validate(outcome).model_copy(update=unstored)


class Template(_ResponseBody):
    """One version as it was written, before any value is filled in."""

    scene: str
    version: int
    ref: str
    digest: str = Field(description="A hash of the content and of all that it includes.")
    system_prompt: str
    user_prompt_template: str
    syntax: str
    description: str | None
    variables: dict[str, Variable] = Field(description="All that the text and its includes use.")
    output_schema: dict[str, Any] | None
    model: dict[str, Any]
    meta: dict[str, Any]
    parts: list[str] = Field(description="The version of every text that is used, its own first.")
    includes: dict[str, str] = Field(description="The version that each include stands for.")

    @classmethod
    def of(cls, prompt: Prompt) -> Self:
        """Return the body for a prompt."""
        fields = {name: getattr(prompt, name) for name in cls.model_fields if name != "includes"}
        includes = {
            written: included.ref for written, included in linked_of(prompt).includes.items()
        }
        return cls(**fields, includes=includes)


class Rendering(_ResponseBody):
    """A prompt with its values filled in."""

    scene: str
    version: int
    ref: str
    digest: str
    parts: list[str]
    system: str
    user: str
    messages: list[dict[str, Any]]
    model: dict[str, Any]
    output_schema: dict[str, Any] | None
    receipt: str | None = Field(None, description="For /outcomes. Only if the server counts.")
    request: dict[str, Any] | None = Field(None, description="Only if `format` was given.")


class Change(_ResponseBody):
    """One line of the history."""

    release: int
    changed_at: datetime
    actor: str | None
    note: str | None
    cause: str | None
    scene: str
    action: str
    summary: str
    label: str | None
    version: int | None
    previous_version: int | None
    target: str | None
    previous_target: str | None
    percent: float | None
    previous_percent: float | None
    unreviewed: bool = Field(description="It reached a protected scene without a review.")


class WholeSnapshot(_ResponseBody):
    """All that is live at one release."""

    release: int | None
    scenes: list[Scene]
    prompts: dict[str, Template] = Field(
        description="By `scene@version`: each that is active, labelled, rolled out or included."
    )
    broken: dict[str, str] = Field(description="Why each of those left out does not compile.")


class ProblemDetails(BaseModel):
    """An error, as in RFC 9457. Some add `names`, `near`, or `field`, `line` and `column`."""

    type: str
    title: str
    status: int
    detail: str
    code: str
