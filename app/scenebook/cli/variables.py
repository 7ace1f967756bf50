"""Reads the values that `-v` and `--vars` give a prompt, and renders the prompt with them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from scenebook.cli import output
from scenebook.errors import TemplateError
from scenebook.template import limits

if TYPE_CHECKING:
    from scenebook import Prompt, Rendered

VarOption = Annotated[
    list[str] | None,
    typer.Option("--var", "-v", metavar="NAME=TEXT", help="One variable. Repeatable."),
]
VarsFileOption = Annotated[
    list[Path] | None,
    typer.Option("--vars", metavar="FILE", help="A JSON or YAML mapping of variables. Repeatable."),
]


def render_with_values(
    prompt: "Prompt", pairs: list[str] | None, files: list[Path] | None
) -> "Rendered":
    """Render a prompt with the values of `-v` and `--vars`, and warn of each notice."""
    rendered = prompt.render(**_read_variables(prompt, pairs, files))
    for notice in rendered.notices:
        output.warn(notice)
    return rendered


def _read_variables(
    prompt: "Prompt", pairs: list[str] | None, files: list[Path] | None
) -> dict[str, Any]:
    """Return the values of the `--vars` files, overridden by those of `-v`."""
    from scenebook.prompts.prompt import linked_of
    from scenebook.prompts.text_values import is_yaml_switch, values_from_text, with_switches

    variables: dict[str, Any] = {}
    for file in files or ():
        variables |= _read_variables_file(file)
    texts = {name: value for name, value in variables.items() if is_yaml_switch(value)}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not (name and equals):
            raise typer.BadParameter(f"write it as NAME=TEXT, not {pair!r}.", param_hint="-v")
        texts[name] = text
    linked = linked_of(prompt)
    return with_switches(linked, variables) | values_from_text(linked, texts)


def _read_variables_file(file: Path) -> dict[str, Any]:
    """Return the mapping in a JSON or YAML file."""
    from scenebook.files.json_data import load_json
    from scenebook.files.text import read_text
    from scenebook.files.yaml_data import load_yaml

    text = read_text(file, limits.RENDERED_BYTES)
    if file.suffix.lower() in (".yaml", ".yml"):
        value = load_yaml(text, str(file), limit=limits.RENDERED_BYTES, as_written=True).value
    else:
        value = load_json(text, str(file), as_written=True)
    if not isinstance(value, dict):
        raise TemplateError(
            'This must map variable names to values, as in {"tools": [...]}.', file=str(file)
        )
    return value
