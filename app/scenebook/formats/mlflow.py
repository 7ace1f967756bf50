"""An MLflow prompt registry, read through MLflow's own client."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from scenebook.errors import ScenebookError, TemplateError, needs_extra
from scenebook.formats.core.chat import placeholders, read_prompt
from scenebook.formats.core.history import Found, ImportedVersion
from scenebook.formats.core.settings import output_schema, read_settings, without_schema
from scenebook.formats.core.source import ImportSource

_CREDENTIALS = re.compile(r"(?<=://)[^/]*?:(.*)@|\?(.*)")


def read(source: ImportSource) -> Iterator[Found]:
    """Yield every version of every prompt in the registry at the source's URI."""
    uri = source.place
    source = replace(source, place=_CREDENTIALS.sub("", uri))
    if "://" not in uri and not uri.startswith("databricks"):
        raise source.error("Give the registry's URI, such as sqlite:///mlflow.db.")
    file = source.place.removeprefix("sqlite:///")
    if file != source.place and not Path(file).is_file():  # the client would create it
        raise source.error("There is no such database file. Check the path.")
    for prompt, version, aliases in _fetch(source, uri):
        place = source.at(None, f"{prompt.name!r} version {version.version}")
        try:
            yield _version(place, prompt, version, aliases)
        except TemplateError as error:
            yield ImportedVersion(source.scene_name(prompt.name), error)


def _fetch(source: ImportSource, uri: str) -> list[tuple[Any, Any, list[str]]]:
    """Return each prompt, version and its aliases. An error's text has no credentials."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # its own 7 take minutes
    with needs_extra("formats", "Importing from MLflow"):
        from mlflow import MlflowClient
    found = []
    search_filter = _search_filter(source)
    try:
        # The client refuses Unity Catalog's URI for tracking.
        client = MlflowClient(re.sub("^databricks-uc", "databricks", uri), registry_uri=uri)
        for prompt in _pages(partial(client.search_prompts, search_filter, max_results=100)):
            for listed in _pages(partial(client.search_prompt_versions, prompt.name)):
                # A search leaves out a version's aliases and, on Databricks, its text.
                version: Any = client.get_prompt_version(prompt.name, listed.version)
                found.append((prompt, version, list(version.aliases)))
    except Exception as error:  # the client passes on the errors of whichever store it uses
        cause = str(error).strip().partition("\n")[0]
        for secret in filter(None, (part for each in _CREDENTIALS.findall(uri) for part in each)):
            cause = cause.replace(secret, "***").replace(unquote(secret), "***")
        raise ScenebookError(
            f"MLflow cannot read {source.place}: {cause[:400]} Check the URI and your access."
        ) from None
    if not found:
        raise source.error("This registry holds no prompts.")
    return found


def _search_filter(source: ImportSource) -> str | None:
    """Return the filter for `--catalog`, since Unity Catalog lists one schema at a time."""
    names = re.fullmatch(r"([^.'\"\s]+)\.([^.'\"\s]+)", source.options.catalog or "")
    if names:
        return f"catalog = '{names[1]}' AND schema = '{names[2]}'"
    if source.options.catalog or source.place.startswith("databricks-uc"):
        raise source.error("Name the prompts' catalog and schema, as in --catalog main.prompts.")
    return None


def _pages(search: Callable[..., Any]) -> Iterator[Any]:
    """Yield the results of a search, from all of its pages."""
    page = search(page_token=None)
    yield from page
    while page.token:
        page = search(page_token=page.token)
        yield from page


def _version(
    source: ImportSource, prompt: Any, version: Any, aliases: list[str]
) -> ImportedVersion:
    """Return one MLflow prompt version as a version here, with its aliases as labels."""
    template = version.template
    texts = [template] if isinstance(template, str) else [each.get("content") for each in template]
    split = placeholders
    # MLflow's own test for Jinja.
    if any(isinstance(text, str) and "{%" in text and "%}" in text for text in texts):
        from scenebook.formats.core.jinja.translator import translate as split
    config = getattr(version, "model_config", None)
    settings, rest = read_settings(source, None, config)
    if form := version.response_format:
        settings["output_schema"] = output_schema(source, form)
    created = version.creation_timestamp  # Unity Catalog gives a protobuf Timestamp
    meta = {
        "version": version.version,
        "commit_message": version.commit_message,
        "created": created if isinstance(created, int | None) else created.ToMilliseconds(),
        "user": version.user_id,
        "tags": _own_tags(version.tags),
        "prompt_tags": _own_tags(prompt.tags),
        "model_config": rest,
        "response_format": without_schema(form) if form != settings["output_schema"] else None,
    }
    file = source.scene(
        prompt.name,
        **read_prompt(source, template, split),
        **settings,
        description=prompt.description,
        meta={key: value for key, value in meta.items() if value},
    )
    return ImportedVersion(file.scene, file, version.version, tuple(aliases))


def _own_tags(tags: dict[str, str]) -> dict[str, str]:
    """Return the user's tags. MLflow's own change whenever a run uses the prompt."""
    return {key: tags[key] for key in sorted(tags) if not key.startswith(("mlflow.", "_mlflow"))}
