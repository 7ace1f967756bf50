"""The public surface is frozen: every line of surface.txt must stay true.

After adding to it, rewrite the file with `python -m tests.released.test_surface`. The copy in each
release's folder is never rewritten, so what was released cannot be dropped that way.
"""

import dataclasses
import inspect
import re
from importlib import import_module
from pathlib import Path

from scenebook import Registry
from scenebook.server import create_app
from scripts.write_api_reference import is_made_by_library
from scripts.write_command_reference import commands, usage
from tests.server.test_access import every_route

PINNED = Path(__file__).with_name("surface.txt")
MODULES = ("", ".llm", ".agents", ".migrate", ".testing", ".server", ".otel")


def signature(function):
    """Without annotations, whose spelling differs between Python versions."""
    found = inspect.signature(function)
    parameters = [
        each.replace(annotation=each.empty, default=shown(each.default))
        for each in found.parameters.values()
        if not each.name.startswith("_") or each.kind is each.VAR_POSITIONAL
    ]
    return found.replace(parameters=parameters, return_annotation=found.empty)


def shown(default):
    plain = (
        default is inspect.Parameter.empty
        or isinstance(default, str | int | float | None)
        or default == ()
    )
    return default if plain else ...


def describe(name, value):
    if inspect.isfunction(value):
        yield f"{'async ' * inspect.iscoroutinefunction(value)}{name}{signature(value)}"
    elif inspect.isclass(value):
        bases = [base.__name__ for base in value.__mro__ if issubclass(base, Exception)][1:-1]
        yield f"class {name}" + (f"({', '.join(bases)})" if bases else "")
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        members = {field.name: None for field in fields}
        for owner in reversed(value.__mro__):
            if owner.__module__.startswith("scenebook") and not owner.__name__.startswith("_"):
                members |= {key: getattr(value, key, None) for key in vars(owner)}
        for key, member in sorted(members.items()):
            made_by_users = key == "__init__" and not is_made_by_library(value)
            if made_by_users or not key.startswith("_"):
                yield from describe(f"{name}.{key}", getattr(member, "__func__", member))
    else:
        yield name


def surface():
    for suffix in MODULES:
        module = import_module(f"scenebook{suffix}")
        for name in sorted(module.__all__):
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for name, command in sorted(commands(), key=lambda each: each[0]):
        yield f"command {usage(name, command)}"
        options = (each for each in command.params if each.param_type_name == "option")
        yield from (f"command {name} {flag}" for option in options for flag in option.opts)
    with Registry("sqlite://") as registry:
        yield from sorted(
            f"route {method} {path}" for method, path in every_route(create_app(registry).routes)
        )


def test_the_surface_is_as_pinned():
    assert list(surface()) == PINNED.read_text("utf-8").splitlines()


def promises(lines):
    """Each name, flag and route; and each parameter or base, as a promise of its own."""
    for line in lines:
        name, _, inside = re.sub(r"^(command .*?) (\[|[A-Z{]).*", r"\1", line).partition("(")
        yield name
        yield from (f"{name}({word})" for word in re.findall(r"(?:^|, )\**(\w+)", inside))


def test_nothing_that_was_released_is_gone():
    now = {*promises(surface())}
    files = PINNED.parent.glob("*/surface.txt")
    released = {each for file in files for each in promises(file.read_text("utf-8").splitlines())}
    assert len(released) > 500
    assert released - now == set()


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()), "utf-8")
