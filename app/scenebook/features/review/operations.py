"""Operations as JSON, to be sent to the server, stored in a request and made later."""

from dataclasses import asdict
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from scenebook.errors import ScenebookError
from scenebook.store.changes import operations

JsonOperation = Annotated[
    operations.Publish
    | operations.Activate
    | operations.Rollback
    | operations.Disable
    | operations.SetAlias
    | operations.RemoveAlias
    | operations.SetLabel
    | operations.RemoveLabel
    | operations.SetRollout
    | operations.RemoveRollout
    | operations.Undo
    | operations.UndoTo,
    Field(discriminator="op"),
]
JsonOperations = Annotated[
    list[JsonOperation], Field(min_length=1, max_length=operations.MOST_OPERATIONS)
]

_OPERATIONS: TypeAdapter[list[JsonOperation]] = TypeAdapter(JsonOperations)


def read_operations(given: Any) -> list[JsonOperation]:
    """Return the operations in a list of mappings such as `{"op": "activate", "ref": "a@2"}`.

    Operation objects are accepted too. Raises ScenebookError for an invalid one.
    """
    try:
        found = _OPERATIONS.validate_python(given)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, ("operations", *first["loc"])))
        raise ScenebookError(f"{place}: {first['msg']}.") from None
    # An undo is worked out from history, which does not hold the operations before it yet.
    if len(found) > 1 and any(
        isinstance(each, operations.Undo | operations.UndoTo) for each in found
    ):
        raise ScenebookError("An undo is a release of its own. Send the other operations apart.")
    return found


def stored_form(operation: JsonOperation) -> dict[str, Any]:
    """Return an operation as a request stores it. There, the fingerprint stands in for `expect`."""
    fields = asdict(operation).items()
    return {name: value for name, value in fields if value is not None and name != "expect"}
