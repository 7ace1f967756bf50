"""Compiles a linked version to the one function that checks its values and renders it.

The function takes a dict of values, which it does not change. It returns a `Rendered`, or, if the
template can inject, the `Output` whose requests are still to be answered. It stops at the first
missing or unfit value. Then `_explain` renders again to find every problem, so a good render pays
for none of that.
"""

import sys
from collections.abc import Callable, Mapping
from typing import Any

from scenebook.errors import TemplateError
from scenebook.prompts.checks import (
    check_declared,
    check_values,
    missing,
    notice_extras,
    refuses_none,
    too_large,
)
from scenebook.prompts.counting import VersionCounter, counting
from scenebook.prompts.linked import LinkedVersion
from scenebook.prompts.log_once import log_once
from scenebook.prompts.rendered import Conversation, Rendered, conversation
from scenebook.prompts.variables import misfit
from scenebook.template import limits
from scenebook.template.codegen import FunctionSource
from scenebook.template.compiler import GLOBALS, Compiler, Scope
from scenebook.template.messages import text_of
from scenebook.template.output import Output, check_bytes
from scenebook.template.splitting import Splitter
from scenebook.template.uses import GapError, Gaps
from scenebook.template.values import MISSING, is_absent

_MOST_INLINE_CHECKS = 100
_MOST_COUNTED_BY_SIZE = 5
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}


def function_of(linked: LinkedVersion) -> Callable[..., Any]:
    """Return a version's render function, compiling it on first use."""
    if linked.function is None:
        linked.function = _compile(linked)
    function: Callable[..., Any] = linked.function
    return function


def counting_function_of(
    linked: LinkedVersion, version_counter: VersionCounter
) -> Callable[..., Any]:
    """Return a render function that also counts its calls, for a template that injects nothing.

    The counting is compiled in, since a wrapper's call would add a fifth to a warm render.
    """
    return _compile(linked, version_counter)


class _Incomplete(dict[str, Any]):
    """Values in which a name that is left out reads as MISSING."""

    def __missing__(self, name: str) -> Any:
        return MISSING


def run_keeping_gaps(linked: LinkedVersion, values: dict[str, Any]) -> Rendered | Output:
    """Run the render function, leaving each placeholder that has no value as it was written."""
    check_declared(linked, values)
    gaps = Gaps(keep=True)
    result = function_of(linked)(_Incomplete(values), gaps)
    return _with_unreadable_tests(linked, result, gaps)


def _explain(linked: LinkedVersion, values: dict[str, Any]) -> Any:
    """Render again after the quick way failed, and raise an error that names every gap.

    Returns the result if the only trouble was a test that could not be read.
    """
    check_values(linked, values)
    gaps = Gaps(keep=False)
    result = function_of(linked)(values, gaps)
    if gaps.paths:
        raise missing(linked, list(gaps.paths), values)
    return _with_unreadable_tests(linked, result, gaps)


def _with_unreadable_tests(
    linked: LinkedVersion, result: Rendered | Output, gaps: Gaps
) -> Rendered | Output:
    """Report each test that was taken as false: on the result, in the log and to `health()`."""
    for notice in gaps.unreadable_tests:
        log_once(notice)
        if linked.counters is not None:
            linked.counters["unreadable_tests"] += 1
        if isinstance(result, Output):
            result.notices += (notice,)
        else:
            result._notices = (*result.notices, notice)
    return result


def _explain_counted(
    linked: LinkedVersion, values: dict[str, Any], version_counter: VersionCounter
) -> Any:
    """Run `_explain`, and count it as one render."""
    with counting(version_counter, values):
        return _explain(linked, values)


def _compile(
    linked: LinkedVersion, version_counter: VersionCounter | None = None
) -> Callable[..., Any]:
    """Build the render function. A version with no variables is rendered once, here."""
    if linked.variables or linked.template.injects:
        return _compile_template(linked, version_counter)
    source = FunctionSource("values, gaps, linked")
    _write_extras_check(linked, source)
    result = _compile_template(linked, None)({})  # it is the same every time
    if version_counter:
        _write_count(linked, source, version_counter)
    source.line(f"return {source.constant(result)}")
    return source.build(_GLOBALS, None, linked)


def _compile_template(
    linked: LinkedVersion, version_counter: VersionCounter | None
) -> Callable[..., Any]:
    """Build the function that checks the values, renders the template and makes the result."""
    source = FunctionSource("values, gaps, linked")
    _write_extras_check(linked, source)
    source.open("try:")
    compiler = Compiler(source, Splitter(linked.template).split)
    bad_value_tests = _write_reads(linked, compiler)
    checks = source.line("")
    compiler.write_template(linked.template)
    scope = Scope(linked.template, {}, {})
    for local in (compiler.variable(name, scope) for name in compiler.unchecked_for_none):
        bad_value_tests.append(f"type({local}) is not str and is_absent({local})")
    if bad_value_tests:
        source.complete(checks, f"if ({' or '.join(bad_value_tests)}) and not gaps: raise GapError")
    if compiler.needs_steps:
        compiler.read_first(f"steps = [{limits.LOOP_STEPS}]")
    _write_result(linked, compiler)
    if version_counter:
        _write_count(linked, source, version_counter)
    source.line("return result")
    source.close()
    if version_counter:
        held = source.constant(version_counter)
        source.line(f"except Exception: check_counted(linked, values, {held})")
        source.line(f"return explain_counted(linked, values, {held})")
    else:
        source.line("except RENDER_ERRORS: check_error(linked, gaps)")
        source.line("return explain(linked, values)")
    return source.build(_GLOBALS, None, linked)


def _write_count(
    linked: LinkedVersion, source: FunctionSource, version_counter: VersionCounter
) -> None:
    """Write the code that counts a successful render by the names that were passed.

    Every required name is there by now, so the usual calls are told apart by their size.
    """
    optional = [name for name in linked.variables if name not in version_counter.required]
    usual = f"(names := len(values)) == {len(version_counter.required)}"
    if 0 < len(optional) <= _MOST_COUNTED_BY_SIZE:
        given = "".join(f" and {source.constant(name)} in values" for name in optional)
        usual += f" or names == {len(linked.variables)}{given}"
    source.line(f"if not ({usual}): names = (*values,)")
    source.line(f"try: next({source.constant(version_counter.ticks)}[names])")
    source.line(f"except KeyError: {source.constant(version_counter)}.add(names, values)")


def _check_counted(
    linked: LinkedVersion, values: dict[str, Any], version_counter: VersionCounter
) -> None:
    """Run `_check_error`, and count a failed render if it raises."""
    try:
        _check_error(linked, None)
    except Exception:
        version_counter.fail(values)
        raise


def _check_error(linked: LinkedVersion, gaps: Gaps | None) -> None:
    """Re-raise the exception being handled, unless `_explain` should look for its cause.

    A missing variable is the first thing to report, even if another error came up earlier.
    """
    error = sys.exception()  # `except ... as` in each function would slow every first render
    if not gaps and isinstance(error, KeyError | GapError | TemplateError):
        return
    if isinstance(error, limits.TooLargeError | MemoryError):
        raise too_large(linked) from None
    raise


def _write_extras_check(linked: LinkedVersion, source: FunctionSource) -> None:
    """Write the code that calls `notice_extras` when a new, unused name is passed."""
    known = source.constant(set(linked.variables))
    test = f"not {known}.issuperset(values)"
    optional = [name for name, variable in linked.variables.items() if not variable.required]
    if not linked.variables:
        test = f"values and {test}"
    elif len(optional) < 2:  # then counting is quicker
        given = "".join(f" + ({source.constant(name)} in values)" for name in optional)
        test = f"len(values) > {len(linked.variables) - len(optional)}{given} and {test}"
    source.line(f"if {test}: notice_extras(linked, values, {known})")


def _write_reads(linked: LinkedVersion, compiler: Compiler) -> list[str]:
    """Write the code that reads the required and the typed variables.

    Returns expressions that are each true if one value breaks its declaration.
    """
    source = compiler.source
    if len(linked.variables) > _MOST_INLINE_CHECKS:
        source.line("if not gaps: check_values(linked, values)")
        return []
    scope = Scope(linked.template, linked.template.defaults, {})
    bad_value_tests = []
    for name, variable in linked.variables.items():
        if variable.required:
            compiler.require(name, refuse_none=refuses_none(linked, name))
        if variable.type or variable.enum:
            local, declared = compiler.variable(name, scope), linked.declared[name]
            fits = _surely_fits(local, declared, source)
            if not variable.required:
                fits += f" or {local} is MISSING"
            bad_value_tests.append(f"not ({fits}) and misfit({local}, {source.constant(declared)})")
    return bad_value_tests


def _surely_fits(local: str, declared: Mapping[str, Any], source: FunctionSource) -> str:
    """Return a quick test that most values which fit pass. `misfit` judges the others."""
    kinds, choices = _usual(declared)
    tests = [f"type({local}) in {source.constant(kinds)}"]
    if choices:
        tests.append(f"{local} in {source.constant(choices)}")
    if items := declared.get("items"):
        kinds, choices = _usual(items)
        kinds = frozenset() if items.get("items") else kinds - {float}  # which may be NaN
        tests.append(f"{source.constant(kinds)}.issuperset(map(type, {local}))")
        if choices:
            tests.append(f"{source.constant(choices)}.issuperset({local})")
    return " and ".join(tests)


def _usual(declared: Mapping[str, Any]) -> tuple[frozenset[type], frozenset[Any]]:
    """Return the Python types that surely fit a declaration, and its enum's choices.

    Only choices of one type are returned, since True == 1.
    """
    if choices := declared.get("enum"):
        kind = type(choices[0])
        return frozenset([kind]), frozenset(each for each in choices if type(each) is kind)
    return frozenset(_PYTHON_TYPES[declared["type"]]), frozenset()


def _write_result(linked: LinkedVersion, compiler: Compiler) -> None:
    """Write the code that checks the output's size and puts the render in `result`."""
    line = compiler.source.line
    if linked.template.injects:
        line("result = out")
        return
    if linked.template.annotates:
        line("result = conversation(linked, out)")
        return
    size = " + ".join(compiler.sizes) or "0"
    if compiler.has_output:
        line("messages = out.messages()")
    else:
        texts = "*map(text_of, messages)" if compiler.has_messages else ", ".join(compiler.texts)
        if compiler.sizes or compiler.literal_size > limits.SURELY_FITS:
            room = compiler.source.constant(limits.SURELY_FITS - compiler.literal_size)
            line(f"if {size} > {room}: check_size({size}, {room}, {texts})")
    if compiler.has_messages:
        line("result = Conversation(); result._messages = messages")
    else:
        line("result = Rendered(); result._system = {}; result._user = {}".format(*compiler.texts))
    line("result._linked = linked")


def _check_size(characters: int, room: int, *texts: str) -> None:
    """Raise TooLargeError if the texts pass the limit as UTF-8.

    `characters` leaves out the fixed messages, and `room` is the limit less those messages.
    """
    check_bytes(characters + limits.SURELY_FITS - room, texts)


_GLOBALS = GLOBALS | {
    "RENDER_ERRORS": (KeyError, GapError, TemplateError, limits.TooLargeError, MemoryError),
    "check_error": _check_error,
    "check_size": _check_size,
    "explain": _explain,
    "check_counted": _check_counted,
    "explain_counted": _explain_counted,
    **{
        each.__name__: each
        for each in (
            *(Conversation, GapError, Rendered, conversation),
            *(check_values, is_absent, misfit, notice_extras, text_of),
        )
    },
}
