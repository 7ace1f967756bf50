"""GitHub Models' `.prompt.yml` files."""

from collections.abc import Iterator

from scenebook.files.yaml_data import load_yaml
from scenebook.formats.core.chat import read_prompt
from scenebook.formats.core.fields import SourceFields, read_json
from scenebook.formats.core.history import Found
from scenebook.formats.core.settings import output_schema, read_settings
from scenebook.formats.core.source import ImportSource


def read(source: ImportSource) -> Iterator[Found]:
    """Yield the scene of one file, with its model settings and output schema."""
    fields = SourceFields(source, load_yaml(source.text(), source.place))
    messages = fields.take("messages", list)
    if not messages:
        raise source.error(
            "This is not a GitHub Models prompt: it has no 'messages'. For a table of your own "
            "texts, add --from format or --from jinja."
        )
    parameters = fields.take("modelParameters", dict)
    settings, rest = read_settings(source, fields.take("model", str), parameters)
    fields.keep("modelParameters", rest)
    form = fields.take("responseFormat", str)
    if form == "json_schema":
        place = source.at(fields.line("jsonSchema"), "jsonSchema")
        written = fields.take_any("jsonSchema")
        written = read_json(place, written) if isinstance(written, str) else written
        if not isinstance(written, dict):
            raise place.error("responseFormat is json_schema, so this must be a JSON object.")
        settings["output_schema"] = output_schema(place, written)
        if "schema" in written:
            fields.keep("jsonSchema", {key: written[key] for key in written if key != "schema"})
    elif form == "json_object":
        settings["output_schema"] = {}
    else:
        fields.keep("responseFormat", form)
    yield source.scene(
        **read_prompt(source.at(fields.line("messages")), messages),
        **settings,
        description=fields.take("description", str),
        meta=fields.rest,
    )
