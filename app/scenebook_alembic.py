"""Keeps scenebook's tables out of a host application's `alembic revision --autogenerate`.

Alembic loads this plugin while it is itself being imported, in every process that uses it. So it
stands outside the package, and imports scenebook only when there is a comparison to correct.
"""

import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any


class _IterableModule(ModuleType):
    """Alembic 1.18.0 to 1.20.0 iterate over an entry point, and later versions want a module."""

    def __iter__(self) -> Iterator[ModuleType]:
        yield self


sys.modules[__name__].__class__ = _IterableModule


def setup(plugin: Any) -> None:
    from alembic.util import DispatchPriority

    # An env.py that lists its own `autogenerate_plugins` leaves ours out, and would then drop the
    # registry. Alembic matches the list by name, so a twin answers to the one that all lists need.
    twin = type(plugin)(f"{plugin.name}_twin")
    twin.name = "alembic.autogenerate.schemas"
    for each in (plugin, twin):
        each.add_autogenerate_comparator(_compare, "autogenerate", priority=DispatchPriority.LAST)


def _compare(context: Any, upgrade_ops: Any) -> Any:
    from alembic.util import PriorityDispatchResult

    from scenebook.migrate import autogenerate

    autogenerate.leave_out_own_tables(context, upgrade_ops)
    return PriorityDispatchResult.CONTINUE
