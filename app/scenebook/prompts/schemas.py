"""Output schemas."""

from functools import lru_cache
from json import loads

from scenebook.errors import TemplateError


@lru_cache(maxsize=256)
def check_schema(schema_json: str) -> None:
    """Raise TemplateError unless the text is a usable JSON Schema."""
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(loads(schema_json))
    except SchemaError as error:
        raise TemplateError(
            f"This is not a JSON Schema: at {error.json_path}, {error.message}.",
            field="output_schema",
        ) from None
