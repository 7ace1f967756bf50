"""Labels the OpenTelemetry spans of other libraries with the prompt being used."""

from scenebook.errors import needs_extra
from scenebook.prompts.rendered import note_trace
from scenebook.prompts.tracing import prompt_attributes, traced

with needs_extra("otel", "Labelling spans"):
    from opentelemetry.context import Context
    from opentelemetry.sdk.trace import Span, SpanProcessor

__all__ = ["PromptSpanProcessor"]


class PromptSpanProcessor(SpanProcessor):
    """Gives each span that starts inside `with rendered.trace():` the prompt's name and version.

    Add it once, with `provider.add_span_processor`. A span also gets the receipt, and no values.
    """

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        """Label a new span, and note its trace id on the kept call. OpenTelemetry calls this."""
        if (rendered := traced.get()) is not None:
            span.set_attributes(prompt_attributes(rendered))
            note_trace(rendered, span.get_span_context().trace_id)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        """Return True, since a provider stops flushing at the first processor that does not."""
        return True
