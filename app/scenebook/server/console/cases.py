"""A scene's stored cases: their list, the form of one, and adding them from files and calls."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Request, UploadFile
from starlette.responses import Response

from scenebook.errors import ScenebookError, StoreError
from scenebook.features.browsing import reading
from scenebook.features.calls.calls import read_call
from scenebook.features.calls.cases import cases_from_calls, recent_calls_for_cases
from scenebook.features.evaluation import stored_cases
from scenebook.features.evaluation.case_files import parse_cases
from scenebook.features.evaluation.cases import (
    Case,
    Cell,
    describe_values,
    listed,
    value_text,
    where_text,
)
from scenebook.features.evaluation.differences import served
from scenebook.features.evaluation.runs import recent_runs
from scenebook.features.evaluation.stored_cases import SavedCase
from scenebook.features.review.users import User
from scenebook.files.text import decode_text, unify_line_ends
from scenebook.prompts.prompt import linked_of
from scenebook.prompts.references import split_variant
from scenebook.prompts.text_values import text_forms
from scenebook.prompts.variables import Variable
from scenebook.prompts.variants import parse_where, split_where
from scenebook.runtime.registry import Registry
from scenebook.server.console.frame import Form, Number, Posted, page, see_other
from scenebook.server.dependencies import Prompts, Reader, Writer
from scenebook.server.problems import problem_of

router = APIRouter()

_RECENT_CALLS = 30
_HINTS = {"json": 'JSON, such as {"name": "Ann"} or ["a", "b"]', "boolean": "true or false"}

VALUE = "value:"  # before a variable's name, in a case's form
CHECKS = {
    "contains": ("Contains", "One text a line. Letter case counts."),
    "not_contains": ("Does not contain", "One text a line."),
    "judge": ("A model judges that", "One statement a line, such as: It promises no refund."),
    "equals": ("Is exactly", "Any one of these lines."),
    "fields": ("Has these JSON fields", "One a line, such as: team = billing"),
    "regex": ("Matches", "One regular expression a line."),
}
CASE_WORDS = {
    "describe_values": describe_values,
    "value_text": value_text,
    "where_text": where_text,
}


@router.get("/cases")
def list_cases(
    request: Request,
    prompts: Prompts,
    user: Reader,
    name: str,
    added: Number = None,
    replaced: Number = None,
) -> Response:
    """Show a scene's cases. `added` and `replaced` count what the last click did."""
    return _list_page(request, prompts, user, name, added=added, replaced=replaced)


@router.post("/cases/import")
def import_file(
    request: Request, prompts: Prompts, user: Writer, name: str, file: UploadFile
) -> Response:
    """Store the cases in an uploaded file."""

    def store() -> list[SavedCase]:
        """Read the file's cases, and save them."""
        filename = (file.filename or "").replace("\\", "/").rpartition("/")[2][-200:]
        cases = parse_cases(decode_text(file.file.read(), filename), filename, name)
        return stored_cases.save_cases(prompts, cases, user)

    return _store_and_list(request, prompts, user, name, store)


@router.post("/cases/from-calls")
def add_calls(request: Request, prompts: Prompts, user: Writer, name: str, form: Form) -> Response:
    """Make a case of the one `call` and open it, or else make cases of recent calls."""
    if form["call"]:
        [saved] = cases_from_calls(prompts, [read_call(prompts, form["call"], user)], user)
        return see_other(request, "/case", id=saved.id)

    def store() -> list[SavedCase]:
        """Save recent calls as cases."""
        calls = recent_calls_for_cases(prompts, name, _RECENT_CALLS, user)
        return cases_from_calls(prompts, calls, user)

    return _store_and_list(request, prompts, user, name, store)


def _store_and_list(
    request: Request, prompts: Registry, user: User, name: str, store: Callable[[], list[SavedCase]]
) -> Response:
    """Call `store`, and show the list with the counts of its cases, or with its refusal."""
    try:
        results = [each.result for each in store()]
    except StoreError:  # not a mistake in the form, so it gets the error page
        raise
    except ScenebookError as error:
        return _list_page(request, prompts, user, name, refusal=error)
    counts = {each: results.count(each) for each in ("added", "replaced")}
    return see_other(request, "/cases", name=name, **counts)


def _list_page(
    request: Request,
    prompts: Registry,
    user: User,
    name: str,
    refusal: ScenebookError | None = None,
    **counts: int | None,
) -> Response:
    """Return the page of a scene's cases and recent runs."""
    with reading(prompts) as records:
        scene = records.scene_of(name)
    return page(
        request,
        "cases",
        problem_of(refusal).status_code if refusal else 200,
        **CASE_WORDS,
        name=scene,
        base=split_variant(scene)[0],
        cases=stored_cases.read_cases(prompts, [scene], user),
        runs=recent_runs(prompts, scene, user),
        counts=counts,
        refusal=str(refusal) if refusal else None,
    )


@router.get("/case")
def open_case(
    request: Request, prompts: Prompts, user: Writer, name: str = "", id: str = ""
) -> Response:
    """Show the form of a stored case or, with no `id`, of a new case of the scene."""
    case = _case(prompts, user, name, id)
    return _case_page(request, prompts, case, id, Posted(_fields_of(case)))


@router.post("/case")
def save_case(
    request: Request, prompts: Prompts, user: Writer, form: Form, name: str = "", id: str = ""
) -> Response:
    """Add, change or remove the case in the form."""
    old = _case(prompts, user, name, id)
    try:
        if form["action"] == "remove":
            stored_cases.remove_cases(prompts, [id], user)
        elif id:
            stored_cases.edit_case(prompts, id, _edited_case(old, form), user)
        else:
            stored_cases.save_cases(prompts, [_edited_case(old, form)], user, may_replace=False)
    except StoreError:  # not a mistake in the form, so it gets the error page
        raise
    except ScenebookError as error:
        return _case_page(request, prompts, old, id, form, error)
    return see_other(request, "/cases", name=old.scene)


def _case(prompts: Registry, user: User, name: str, case_id: str) -> Case:
    """Return the stored case with this id or, with no id, an empty case of the scene."""
    if case_id:
        return stored_cases.read_case(prompts, case_id, user)
    with reading(prompts) as records:
        scene, selector = split_variant(records.scene_of(name))
    return Case("", scene=scene, where=selector)


def _case_page(
    request: Request,
    prompts: Registry,
    case: Case,
    case_id: str,
    form: Posted,
    refusal: ScenebookError | None = None,
) -> Response:
    """Return a case's form.

    It has a field for each variable of the active version, of the newest, and of the case.
    """
    snapshot, scene = prompts.snapshot(), str(case.scene)
    found = [served(snapshot, scene, case.where), served(snapshot, f"{scene}@latest")]
    variables: dict[str, Variable | None] = {}
    forms: dict[str, str] = {}
    for prompt in filter(None, found):
        forms = text_forms(linked_of(prompt)) | forms
        variables |= {
            name: each for name, each in prompt.variables.items() if name not in variables
        }
    variables |= {name: None for name in case.variables if name not in variables}
    return page(
        request,
        "case",
        problem_of(refusal).status_code if refusal else 200,
        case=case,
        id=case_id,
        form=form,
        variables=variables,
        hints={name: _HINTS.get(each) for name, each in forms.items()},
        has_schema="schema" in case.expect or any(p and p.output_schema is not None for p in found),
        refusal=str(refusal) if refusal else None,
        CHECKS=CHECKS,
        VALUE=VALUE,
    )


def _fields_of(case: Case) -> dict[str, str]:
    """Return the form's fields as a browser holds them after it opens the case."""
    checks = dict(case.expect)
    if isinstance(checks.get("equals"), Mapping):
        paths = checks.pop("equals").items()
        checks["fields"] = [f"{path} = {value_text(value)}" for path, value in paths]
    fields = {
        "title": case.name,
        "where": where_text(case.where),
        "schema": value_text(case.expect["schema"]) if "schema" in case.expect else "",
        **{VALUE + name: value_text(value) for name, value in case.variables.items()},
        **{key: "\n".join(map(str, listed(checks.get(key, [])))) for key in CHECKS},
    }
    return {name: unify_line_ends(text) for name, text in fields.items()}


def _edited_case(old: Case, form: Posted) -> Case:
    """Return the case with the fields that were changed. The others keep their exact values."""
    opened = _fields_of(old)
    typed = {name: unify_line_ends(text) for name, text in form.items()}
    changed = {name: text for name, text in typed.items() if text != opened.get(name, "")}
    variables, expect = dict(old.variables), dict(old.expect)
    for field, text in changed.items():
        if field.startswith(VALUE) and text:
            variables[field.removeprefix(VALUE)] = Cell(text)
        elif field.startswith(VALUE):
            del variables[field.removeprefix(VALUE)]
    if form["equals"].strip() and form["fields"].strip():
        raise ScenebookError("A reply is checked either as exact text or as JSON. Empty one box.")
    changed_checks = [key for key in CHECKS if key in changed]
    for key in changed_checks:  # all go first, since two boxes write `equals`
        expect.pop("equals" if key == "fields" else key, None)
    for key in changed_checks:
        if lines := [line.strip() for line in changed[key].split("\n") if line.strip()]:
            expect |= {"equals": _expected_fields(lines)} if key == "fields" else {key: lines}
    if "schema" in changed:
        expect.pop("schema", None)
        expect |= {"schema": changed["schema"] == "true"} if changed["schema"] else {}
    where = typed_where(changed["where"]) if "where" in changed else old.where
    name = form["title"].strip() or old.name or "case 1"
    return replace(old, name=name, variables=variables, expect=expect, where=where)


def _expected_fields(lines: list[str]) -> dict[str, Cell]:
    """Return the expected value of each JSON field, from lines such as `team = billing`."""
    parts = [line.partition("=") for line in lines]
    for path, equals, _ in parts:
        if not (path.strip() and equals):
            raise ScenebookError("Write each JSON field on a line of its own, as: team = billing")
    return {path.strip(): Cell(value.strip()) for path, _, value in parts}


def typed_where(text: str) -> dict[str, Any]:
    """Return the `where` in a text such as `locale=de, tenant=acme`."""
    with suppress(ScenebookError):
        where = parse_where(split_where(text)) or {}
        return {key: each[0] if len(each) == 1 else each for key, each in where.items()}
    raise ScenebookError("Write `where` as key=value, with commas between: locale=de, tenant=acme.")
