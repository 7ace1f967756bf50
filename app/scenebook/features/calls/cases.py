"""Makes stored cases of kept calls. A case is a copy, so it does not expire with its call."""

from collections.abc import Iterator, Sequence
from itertools import islice

from sqlalchemy import select

from scenebook.errors import ConflictError, ScenebookError, quoted
from scenebook.features.calls.calls import (
    Call,
    CallFilter,
    find_calls,
    lacking_for_user_text,
    read_call,
    user_key_of,
    values_for_case,
)
from scenebook.features.calls.tables import calls as calls_table
from scenebook.features.evaluation.cases import Case
from scenebook.features.evaluation.stored_cases import (
    MOST_CASES,
    CallOrigin,
    SavedCase,
    changing_cases,
    read_cases,
    save_cases_in,
)
from scenebook.features.review.users import User
from scenebook.prompts.references import split_variant
from scenebook.runtime.registry import Registry

_MOST_SEARCHED = 1000  # recent calls, for those that differ from each other


def cases_from_calls(
    registry: Registry,
    calls: Sequence[Call],
    user: User | None = None,
    *,
    actor: str | None = None,
    dry_run: bool = False,
) -> list[SavedCase]:
    """Store a case, with no checks, for each call that is not a case already."""
    for call in calls:
        _check_has_all_values(call)
    origins = [CallOrigin(call.id, user_key_of(call)) for call in calls]
    with changing_cases(registry, user, dry_run=dry_run) as connection:
        # `forget` deletes the calls before their copies, under the lock that is held here.
        ids = {call.id for call in calls}
        kept = select(calls_table.c.id).where(calls_table.c.id.in_(ids))
        if ids - set(connection.scalars(kept)):
            raise ConflictError("A call was erased just now, so nothing was stored. Try again.")
        return save_cases_in(connection, list(map(_case_of, calls)), user, actor, origins)


def call_of_scene(registry: Registry, scene: str, receipt: str) -> Call:
    """Return the call that a receipt or an id names, or raise if it is a call of another scene."""
    call = read_call(registry, receipt)
    if call.scene != split_variant(registry.get(scene).scene)[0]:
        raise ScenebookError(f"That is a call of {call.scene!r}, not of {scene!r}.")
    return call


def recent_calls_for_cases(
    registry: Registry, scene: str, count: int, user: User | None = None
) -> list[Call]:
    """Return a scene's newest calls that rendered, and whose inputs no case or other call has."""
    if not 0 < count <= MOST_CASES:
        raise ScenebookError(f"Take from 1 to {MOST_CASES} calls, not {count}.")
    recent = find_calls(registry, CallFilter(scene), user, limit=_MOST_SEARCHED).calls
    if not recent:
        raise ScenebookError(
            f"No call of {scene!r} is kept. Keep some with Registry(url, keep_calls=KeepCalls())."
        )
    found = list(islice(_new_inputs(recent, read_cases(registry, [scene], user)), count))
    if not found:
        _check_has_all_values(recent[0])  # which may be why there is none
    return found


def _check_has_all_values(call: Call) -> None:
    """Raise for a call to `render_system` that lacks values which the user template requires."""
    if lacking := lacking_for_user_text(call):
        raise ScenebookError(
            f"Call {call.id[:8]} rendered only the system text, so it has no {quoted(lacking)} "
            "for the user template. Write the case by hand, with every value."
        )


def _new_inputs(calls: Sequence[Call], cases: Sequence[Case]) -> Iterator[Call]:
    """Yield the calls that can be run, less those with the inputs of a case or an earlier call."""
    seen = set(map(_inputs_of, cases))
    for call in calls:
        if call.error is None and (inputs := _inputs_of(_case_of(call))) not in seen:
            seen.add(inputs)
            if not lacking_for_user_text(call):
                yield call


def _inputs_of(case: Case) -> str:
    """Return a key that is equal for cases with the same variables and `where`."""
    return repr([sorted(case.variables.items()), case.where])


def _case_of(call: Call) -> Case:
    """Return a case with a call's inputs.

    Its name holds none of the customer's words, since names are shown where values are not.
    """
    scene = call.ref.rpartition("@")[0] if "[" in call.asked else call.scene
    return Case(f"call {call.id[:8]}", values_for_case(call), scene=scene, where=call.where)
