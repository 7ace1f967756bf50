"""The repository's changes as data, so that they can be sent, stored and made later."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from scenebook.errors import ScenebookError
from scenebook.prompts.content import Content
from scenebook.prompts.metrics import Guard
from scenebook.store.changes.pointers import scene_of
from scenebook.store.changes.publish import check_expected
from scenebook.store.repository import PromptRepository, pending_state
from scenebook.store.schema.models import PromptTemplate

MOST_OPERATIONS = 100


class _Operation(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    def apply(self, repo: PromptRepository, allow_breaking: bool) -> PromptTemplate | None:
        """The version that it stores or activates, if any."""
        raise NotImplementedError

    @property
    def summary(self) -> str:
        raise NotImplementedError

    def unconditional(self) -> Self:
        """As a request stores it: there, the impact's fingerprint does the work of `expect`."""
        return self.model_copy(update={"expect": None}) if hasattr(self, "expect") else self


Expect = Annotated[int | None, Field(description="Refuse unless this version is active; 0: none.")]


class Publish(_Operation):
    """Store a new version, unless it equals the active one."""

    op: Literal["publish"] = "publish"
    scene: str
    content: dict[str, Any] = Field(
        description="`system_prompt` and so on. What is left out carries over; null clears it."
    )
    activate: bool = Field(default=True, description="False stores a draft.")
    labels: list[str] = Field(
        default=[], max_length=MOST_OPERATIONS, description="To set on the version."
    )
    expect: Expect = None

    def apply(self, repo: PromptRepository, allow_breaking: bool) -> PromptTemplate:
        for unknown in self.content.keys() - Content._fields:
            raise ScenebookError(
                f"Content has no field {unknown[:100]!r}. It has {', '.join(Content._fields)}."
            )
        row = repo.publish(
            self.scene,
            activate=self.activate,
            expect=self.expect,
            allow_breaking=allow_breaking,
            **self.content,
        )
        for label in self.labels:
            repo.set_label(row.ref, label, allow_breaking=allow_breaking)
        return row

    @property
    def summary(self) -> str:
        labelled = f", labelled {', '.join(self.labels)}" if self.labels else ""
        kind = "activate a new version" if self.activate else "save a draft"
        return f"{kind} of {self.scene}{labelled}"


class Activate(_Operation):
    op: Literal["activate"] = "activate"
    ref: str
    expect: Expect = None

    def apply(self, repo: PromptRepository, allow_breaking: bool) -> PromptTemplate:
        _check_expected(repo, self.ref, self.expect)
        return repo.activate(self.ref, allow_breaking=allow_breaking)

    @property
    def summary(self) -> str:
        return f"activate {self.ref}"


class Rollback(_Operation):
    op: Literal["rollback"] = "rollback"
    scene: str
    expect: Expect = None

    def apply(self, repo: PromptRepository, allow_breaking: bool) -> PromptTemplate:
        _check_expected(repo, self.scene, self.expect)
        return repo.rollback(self.scene, allow_breaking=allow_breaking)

    @property
    def summary(self) -> str:
        return f"roll back {self.scene}"


class Disable(_Operation):
    op: Literal["disable"] = "disable"
    scene: str

    def apply(self, repo: PromptRepository, allow_breaking: bool) -> None:
        repo.disable(self.scene)

    @property
    def summary(self) -> str:
        return f"disable {self.scene}"


class SetAlias(_Operation):
    op: Literal["set_alias"] = "set_alias"
    alias: str
    target: str

    def apply(self, repo: PromptRepository, allow_breaking: bool) -> None:
        repo.set_alias(self.alias, self.target, allow_breaking=allow_breaking)

    @property
    def summary(self) -> str:
        return f"point the alias {self.alias} at {self.target}"


class RemoveAlias(_Operation):
    op: Literal["remove_alias"] = "remove_alias"
    alias: str

    def apply(self, repo: PromptRepository, allow_breaking: bool) -> None:
        repo.remove_alias(self.alias)

    @property
    def summary(self) -> str:
        return f"remove the alias {self.alias}"


class SetLabel(_Operation):
    op: Literal["set_label"] = "set_label"
    ref: str
    label: str

    def apply(self, repo: PromptRepository, allow_breaking: bool) -> None:
        repo.set_label(self.ref, self.label, allow_breaking=allow_breaking)

    @property
    def summary(self) -> str:
        return f"label {self.ref} as {self.label}"


class RemoveLabel(_Operation):
    op: Literal["remove_label"] = "remove_label"
    scene: str
    label: str

    def apply(self, repo: PromptRepository, allow_breaking: bool) -> None:
        repo.remove_label(self.scene, self.label)

    @property
    def summary(self) -> str:
        return f"remove the label {self.label} from {self.scene}"


class SetRollout(_Operation):
    op: Literal["set_rollout"] = "set_rollout"
    ref: str
    percent: float
    guard: Guard | None = Field(
        default=None, description="Which way each metric is better. Left out, it stays as it is."
    )
    expect: Expect = None

    def apply(self, repo: PromptRepository, allow_breaking: bool) -> None:
        _check_expected(repo, self.ref, self.expect)
        repo.set_rollout(self.ref, self.percent, guard=self.guard, allow_breaking=allow_breaking)

    @property
    def summary(self) -> str:
        ways = ", ".join(f"{metric} {better}" for metric, better in (self.guard or {}).items())
        guarded = "" if self.guard is None else f", guarding {ways or 'nothing'}"
        return f"roll out {self.ref} to {self.percent:g}%{guarded}"


class RemoveRollout(_Operation):
    op: Literal["remove_rollout"] = "remove_rollout"
    scene: str

    def apply(self, repo: PromptRepository, allow_breaking: bool) -> None:
        repo.remove_rollout(self.scene)

    @property
    def summary(self) -> str:
        return f"end the rollout of {self.scene}"


class Undo(_Operation):
    """Reverse one release. It cannot be combined with other operations."""

    op: Literal["undo"] = "undo"
    release: int

    def apply(self, repo: PromptRepository, allow_breaking: bool) -> None:
        repo.undo(self.release)

    @property
    def summary(self) -> str:
        return f"undo release {self.release}"


class UndoTo(_Operation):
    """Make everything as it was after a release. It cannot be combined with other operations."""

    op: Literal["undo_to"] = "undo_to"
    release: int

    def apply(self, repo: PromptRepository, allow_breaking: bool) -> None:
        repo.undo_to(self.release)

    @property
    def summary(self) -> str:
        return f"undo everything since release {self.release}"


Operation = Annotated[
    Publish
    | Activate
    | Rollback
    | Disable
    | SetAlias
    | RemoveAlias
    | SetLabel
    | RemoveLabel
    | SetRollout
    | RemoveRollout
    | Undo
    | UndoTo,
    Field(discriminator="op"),
]
Operations = Annotated[list[Operation], Field(min_length=1, max_length=MOST_OPERATIONS)]

_OPERATIONS: TypeAdapter[list[Operation]] = TypeAdapter(Operations)


def read_operations(given: Any) -> list[Operation]:
    """From a list of operations, or of mappings such as `{"op": "activate", "ref": "a@2"}`."""
    try:
        operations = _OPERATIONS.validate_python(given)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, ("operations", *fault["loc"])))
        raise ScenebookError(f"{place}: {fault['msg']}.") from None
    # An undo is worked out from history, which does not hold the operations before it yet.
    if len(operations) > 1 and any(isinstance(each, Undo | UndoTo) for each in operations):
        raise ScenebookError("An undo is a release of its own. Send the other operations apart.")
    return operations


def apply_all(
    operations: Iterable[Operation], repo: PromptRepository, allow_breaking: bool
) -> PromptTemplate | None:
    """The last version that one of them stored or activated."""
    rows = [operation.apply(repo, allow_breaking) for operation in operations]
    return next(filter(None, reversed(rows)), None)


def _check_expected(repo: PromptRepository, ref: str, expect: int | None) -> None:
    if expect is not None:
        state = pending_state(repo)
        check_expected(state, scene_of(state, ref.partition("@")[0]), expect)
