"""Opens an OpenTelemetry span for each call, if that package is installed. Spans hold no text."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any


@cache
def _trace() -> Any:
    """Return OpenTelemetry's `trace` module, or None if it is not installed."""
    try:
        from opentelemetry import trace
    except ImportError:
        return None
    return trace


@contextmanager
def span(
    name: str, attributes: dict[str, Any], *, current: bool = True
) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Open a span for the length of the block, and yield a function that adds attributes to it.

    A generator must not make its span `current`: it would stay so in the caller between items.
    """
    trace = _trace()
    if trace is None:
        yield lambda _: None
        return
    opened = trace.get_tracer("scenebook").start_span(name, kind=trace.SpanKind.CLIENT)

    def add(more: dict[str, Any]) -> None:
        opened.set_attributes({key: value for key, value in more.items() if value is not None})

    add(attributes)
    # An error's message may quote the reply, so only its type is recorded.
    quiet = {"record_exception": False, "set_status_on_exception": False}
    try:
        with trace.use_span(opened, **quiet) if current else nullcontext():
            yield add
    except Exception as error:
        add({"error.type": type(error).__name__})
        opened.set_status(trace.StatusCode.ERROR)
        raise
    finally:
        opened.end()
