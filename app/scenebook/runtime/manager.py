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
    """Reads a folder of Markdown files, in `dollar` syntax unless a file says otherwise.

    Given a Registry in place of the folder, it answers the same calls from the database.
    `overrides` come before either and `fallback` after, each a mapping of name to text or a folder.
    With `stringify`, a `dollar` template writes values with `str()`, as `string.Template` does.
    Every method takes the template's name first, or as `template_name=`.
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
        """Read everything again. The other methods work without this."""
        where = self._where
        if isinstance(where, Registry):
            where.refresh()
        elif is_pack(str(where)) or Path(where).exists():
            self._registry = Registry.from_files(where, syntax=_SYNTAX)
        else:
            logger.warning("The folder %s does not exist, so there are no templates.", where)
            self._registry = None

    def render(self, name: str | None = None, /, *misplaced: Never, **values: Any) -> str:
        """Raises KeyError for a missing template or variable."""
        if misplaced:
            raise values_by_position(misplaced)
        prompt = self._prompt(name or values.pop("template_name", name))
        return _as_text(prompt.render(**self._written(prompt, values)))

    def render_safe(self, name: str | None = None, /, *misplaced: Never, **values: Any) -> str:
        """Leaves each placeholder that has no value as it was written."""
        if misplaced:
            raise values_by_position(misplaced)
        prompt = self._prompt(name or values.pop("template_name", name))
        return _as_text(render_keeping_gaps(prompt, self._written(prompt, values)))

    def get_raw(self, name: str | None = None, *, template_name: str | None = None) -> str:
        prompt = self._prompt(template_name or name)
        return "\n\n".join(filter(None, (prompt.system_prompt, prompt.user_prompt_template)))

    def get_metadata(
        self, name: str | None = None, *, template_name: str | None = None
    ) -> dict[str, Any]:
        """The front matter as written, or what a database keeps of it; {} for an unknown name."""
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
        source = self._served().source
        source.require_scenes()
        return [info.scene for info in list_scenes(source) if info.enabled]

    def _prompt(self, name: str | None) -> Prompt:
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
        """The Registry's present prompts, between this manager's own layers."""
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
    """The process's one manager, made on first use."""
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
    """Point `get_prompt_manager` at your own prompts. The options are `PromptManager`'s."""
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
