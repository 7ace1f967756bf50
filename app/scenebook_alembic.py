"""Keeps scenebook's tables out of a host application's `alembic revision --autogenerate`.

Alembic loads this plugin while it is itself being imported, in every process that uses it. So it
stands outside the package, and imports scenebook only when there is a comparison to correct.
"""

from collections.abc import Iterator
from types import ModuleType
from typing import Any


class _PluginModule(ModuleType):
    """The entry point: a module to Alembic 1.20.1 and later, and a list of modules before that."""

    def __iter__(self) -> Iterator[ModuleType]:
        yield self

    def setup(self, plugin: Any) -> None:
        from alembic.util import DispatchPriority

        plugin.add_autogenerate_comparator(_compare, "autogenerate", priority=DispatchPriority.LAST)


plugin_module = _PluginModule(__name__)


def _compare(context: Any, upgrade_ops: Any) -> Any:
    from alembic.util import PriorityDispatchResult

    from scenebook.migrate import autogenerate

    autogenerate.leave_out_own_tables(context, upgrade_ops)
    return PriorityDispatchResult.CONTINUE
