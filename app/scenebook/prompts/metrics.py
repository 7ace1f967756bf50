"""Checks the metrics that callers record, and the guard metrics of a rollout."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from scenebook.errors import ScenebookError, a_kind

Direction: TypeAlias = Literal["higher", "lower"]
GuardMetrics: TypeAlias = dict[str, Direction]  # which way each metric is better

# The metric under which a key's failed renders are stored. No user's metric starts with a space.
FAILED_RENDERS = " failed renders"

_LONGEST_NAME = 100
# Between these, squares can be summed. Postgres refuses a product that underflows.
_LARGEST, _SMALLEST = 1e30, 1e-30


def checked_metrics(metrics: Mapping[str, Any]) -> list[tuple[str, float]]:
    """Return each metric as a name and a float. A None is not known, and is left out."""
    checked = []
    for name, value in metrics.items():
        _check_name(name)
        if value is not None:
            number = _as_number(value)
            if number is None or not abs(number) <= _LARGEST:
                what = a_kind(value) if number is None else number
                raise ScenebookError(
                    f"The metric {name!r} must be a boolean or a number within ±{_LARGEST:g}, "
                    f"not {what}. Nothing was recorded."
                )
            checked.append((name, number if abs(number) >= _SMALLEST else 0.0))
    return checked


def checked_guard_metrics(guard: object) -> GuardMetrics:
    """Return guard metrics such as `{"thumbs": "higher"}` as a dict, or raise if malformed."""
    if not isinstance(guard, Mapping):
        raise ScenebookError(
            f'Guard metrics are a mapping like {{"thumbs": "higher"}}, not {a_kind(guard)}.'
        )
    for name, direction in guard.items():
        _check_name(name)
        if direction not in ("higher", "lower"):
            raise ScenebookError(
                f"Say which way {name!r} is better: 'higher' or 'lower', not {direction!r}."
            )
    return dict(guard)


def _as_number(value: Any) -> float | None:
    """Return a value as a float, or None if it is text or no number."""
    try:
        return None if isinstance(value, str | bytes) else float(value)
    except OverflowError:
        return float("inf")
    except (TypeError, ValueError):
        return None


def _check_name(name: object) -> None:
    """Raise ScenebookError unless a metric's name is short, printable text."""
    is_text = isinstance(name, str) and name.isprintable() and name == name.strip()
    if not (is_text and 0 < len(str(name)) <= _LONGEST_NAME):
        raise ScenebookError(
            f"A metric's name is 1 to {_LONGEST_NAME} printable characters with no space around "
            f"them, which {str(name)[:200]!r} is not."
        )
