"""`PromptManager`: prompts as plain strings, as a thin layer over a Registry."""

import logging
import threading
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, Never

from scenebook.errors import SceneNotFoundError, StoreError, values_by_position
from scenebook.files.folders import Location, is_pack
from scenebook.prompts.prompt import Prompt, linked_of, render_keeping_gaps
from scenebook.prompts.rendered import Rendered
from scenebook.prompts.source import Entries, list_scenes
from scenebook.runtime.folder import FileDefinition
from scenebook.runtime.layers import Layer, Layers, Local, read_layer
from scenebook.runtime.registry import Registry, poller_of
from scenebook.runtime.served import ServedPrompts
from scenebook.template.messages import text_of

logger = logging.getLogger("scenebook")

_SYNTAX = "dollar"


class PromptManager:
    """Renders prompts as plain strings, from a folder of Markdown files or a Registry.

    Files are in `dollar` syntax unless they say otherwise. Every method takes the template's name
    first, or as `template_name=`.

    Args:
        templates_dir: A folder, `pack:NAME`, or a Registry to answer from the database. The default
            is `pack:vtuber`.
        overrides: Templates that come before those, as a mapping of name to text or a folder.
        fallback: Templates for the names that those lack, in the same form.
        stringify: Have a `dollar` template write values with `str()`, as `string.Template` does.
    """

    def __init__(
        self,
        templates_dir: Location | Registry | None = None,
        *,
        overrides: Local | None = None,
        fallback: Local | None = None,
        stringify: bool = False,
    ) -> None:
        self._where = "pack:vtuber" if templates_dir is None else templates_dir
        if not (isinstance(self._where, Registry) or is_pack(str(self._where))):
            self._where = Path(self._where).absolute()
        self._overrides = read_layer(overrides, "override", None, _SYNTAX)
        self._fallback = read_layer(fallback, "fallback", None, _SYNTAX)
        self._stringify = stringify
        self._unchecked_overrides = self._overrides
        self._layered: tuple[ServedPrompts, ServedPrompts] | None = None
        self._no_folder = ServedPrompts(Layers({}, Entries({}), {}, StoreError), None)
        self._registry = templates_dir if isinstance(templates_dir, Registry) else None
        if self._registry is None:
            self.load_all()
        else:
            poller = poller_of(self._registry)
            poller.has_overrides |= bool(self._overrides)
            poller.has_fallback |= bool(self._fallback)

    def load_all(self) -> None:
        """Read every template again. The other methods work without this."""
        where = self._where
        if isinstance(where, Registry):
            where.refresh()
        elif is_pack(str(where)) or Path(where).exists():
            self._registry = Registry.from_files(where, syntax=_SYNTAX)
        else:
            logger.warning("The folder %s does not exist, so there are no templates.", where)
            self._registry = None

    def render(self, name: str | None = None, /, *misplaced: Never, **values: Any) -> str:
        """Fill a template, and return its messages as one string.

        Args:
            name: The template's name.
            **values: The value of each variable.

        Raises:
            SceneNotFoundError: There is no such template. This is a `KeyError`.
            MissingVariableError: A variable has no value. This is a `KeyError` too.
        """
        if misplaced:
            raise values_by_position(misplaced)
        prompt = self._prompt(name or values.pop("template_name", name))
        return _as_text(prompt.render(**self._written(prompt, values)))

    def render_safe(self, name: str | None = None, /, *misplaced: Never, **values: Any) -> str:
        """Fill a template as `render` does, but leave a placeholder with no value as written."""
        if misplaced:
            raise values_by_position(misplaced)
        prompt = self._prompt(name or values.pop("template_name", name))
        return _as_text(render_keeping_gaps(prompt, self._written(prompt, values)))

    def get_raw(self, name: str | None = None, *, template_name: str | None = None) -> str:
        """Return a template's text, unfilled and without its front matter.

        Raises:
            SceneNotFoundError: There is no such template.
        """
        prompt = self._prompt(template_name or name)
        return "\n\n".join(filter(None, (prompt.system_prompt, prompt.user_prompt_template)))

    def get_metadata(
        self, name: str | None = None, *, template_name: str | None = None
    ) -> dict[str, Any]:
        """Return a template's front matter, or {} for an unknown name.

        From a database, it is `meta` together with the description, variables, output schema and
        model.
        """
        try:
            definition = linked_of(self._prompt(template_name or name)).definition
        except SceneNotFoundError:
            return {}
        if isinstance(definition, FileDefinition):
            return deepcopy(dict(definition.front_matter))
        kept = definition.content.values()
        fields = ("description", "variables", "output_schema", "model")
        return (kept["meta"] or {}) | {key: kept[key] for key in fields if kept[key] is not None}

    def list_templates(self) -> list[str]:
        """Return the names of the templates that can be rendered, in order."""
        source = self._served().source
        source.require_scenes()
        return [info.scene for info in list_scenes(source) if info.enabled]

    def _prompt(self, name: str | None) -> Prompt:
        """Return the prompt of this name. If the folder is missing, the error says so."""
        if name is None:
            raise TypeError("Give the template's name, first or as template_name=.")
        try:
            return self._served().get(name)
        except SceneNotFoundError:
            if self._registry is not None:
                raise
            raise SceneNotFoundError(
                f"There is no template {name!r}: the folder {self._where} does not exist."
            ) from None

    def _served(self) -> ServedPrompts:
        """Return the Registry's present prompts, between this manager's overrides and fallback."""
        base = poller_of(self._registry).current() if self._registry else self._no_folder
        layered = self._layered
        if layered is None or layered[0] is not base:
            layers = replace(
                base.source,
                overrides={**_in_dollar_syntax(base.source.overrides), **self._overrides},
                fallback={**self._fallback, **_in_dollar_syntax(base.source.fallback)},
            )
            if layers.main is not None:
                layers.warn_of_unknown(self._unchecked_overrides)
                self._unchecked_overrides = {}
            own = layers.overrides or layers.fallback
            layered = self._layered = base, base.with_source(layers) if own else base
        return layered[1]

    def _written(self, prompt: Prompt, values: dict[str, Any]) -> dict[str, Any]:
        """Return the values, with those that the template uses as strings under `stringify`."""
        if not (self._stringify and prompt.syntax == _SYNTAX):
            return values
        used = linked_of(prompt).variables
        return {name: str(value) if name in used else value for name, value in values.items()}


def _in_dollar_syntax(layer: Layer) -> Layer:
    return {name: scene.read_as(_SYNTAX) for name, scene in layer.items()}


def _as_text(rendered: Rendered) -> str:
    return "\n\n".join(map(text_of, rendered.messages))


_lock = threading.Lock()
_shared: PromptManager | None = None


def get_prompt_manager() -> PromptManager:
    """Return the process's shared `PromptManager`, making it on first use."""
    global _shared
    with _lock:
        if _shared is None:
            _shared = PromptManager()
        return _shared


def configure_prompt_manager(
    folder_or_registry: Location | Registry,
    *,
    overrides: Local | None = None,
    fallback: Local | None = None,
    stringify: bool = False,
) -> None:
    """Make `get_prompt_manager` return a manager of your own prompts.

    Args:
        folder_or_registry: A folder of templates, `pack:NAME`, or a Registry.
        overrides, fallback, stringify: As for `PromptManager`.
    """
    global _shared
    manager = PromptManager(
        folder_or_registry, overrides=overrides, fallback=fallback, stringify=stringify
    )
    with _lock:
        _shared = manager


def reset_prompt_manager() -> None:
    """Forget the shared manager and its configuration, as between tests."""
    global _shared
    with _lock:
        _shared = None
