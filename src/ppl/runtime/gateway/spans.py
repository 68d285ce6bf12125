"""Sends a span for each call, and one for each vertex in it, to an OTLP collector.

This is imported only where a collector is set. OpenTelemetry's SDK reads its own `OTEL_` variables, and
exports from a thread. A span holds no value, no URL and no error's text, any of which can be private.
"""

from collections import Counter
from typing import TYPE_CHECKING

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ppl import __version__
from ppl.errors import STATUS_CODES, Code, PplError
from ppl.runtime.engine.stage import Deliver, Outcome, Row, Stage
from ppl.runtime.reports import Failure

if TYPE_CHECKING:
    from ppl.runtime.gateway.call import Call

# A vertex runs once for each value of a stream, which may have no end.
_SPANS_PER_VERTEX = 100
_PROPAGATOR = TraceContextTextMapPropagator()


class _CallIds(RandomIdGenerator):
    """Gives a new trace the id of its call."""

    next_id = 0

    def generate_trace_id(self) -> int:
        return self.next_id


class Spans:
    def __init__(self) -> None:
        self._ids = _CallIds()
        defaults = Resource.create({SERVICE_NAME: "ppl", SERVICE_VERSION: __version__})
        resource = defaults.merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("ppl", __version__)

    def begin(self, call: "Call") -> "CallSpan | None":
        """None if the call is not sampled."""
        headers = call.headers or {}
        carrier = {name: headers.get(name.encode(), b"").decode("latin-1") for name in _PROPAGATOR.fields}
        self._ids.next_id = int(call.id, 16)
        name = call.endpoint.name if call.endpoint else call.deployment.id
        attributes = {"ppl.deployment.id": call.deployment.id}
        span = self._tracer.start_span(name, _PROPAGATOR.extract(carrier), SpanKind.SERVER, attributes)
        return CallSpan(self._tracer, span) if span.is_recording() else None

    def flush(self) -> None:
        self._provider.force_flush()


class CallSpan:
    def __init__(self, tracer: Tracer, span: Span) -> None:
        self._tracer, self._span = tracer, span
        self._context = set_span_in_context(span)
        self._open: set[Span] = set()
        self._counts: Counter[str] = Counter()

    def watch(self, stage: Stage, inputs: Row, deliver: Deliver) -> Deliver:
        self._counts[stage.name] += 1
        if self._counts[stage.name] > _SPANS_PER_VERTEX:
            return deliver
        span = self._tracer.start_span(stage.name, self._context, attributes={"ppl.vertex": stage.name})
        self._open.add(span)

        def note(outcome: Outcome) -> None:
            is_last = not stage.yields or outcome is None or isinstance(outcome, PplError)
            if is_last and span in self._open:
                self._open.remove(span)
                _end(span, outcome.code if isinstance(outcome, PplError) else None)
            deliver(outcome)

        return note

    def end(self, status: int, failure: Failure | None) -> None:
        """Also ends the spans of the vertices that the call no longer waits for."""
        while self._open:
            self._open.pop().end()
        self._span.set_attribute("ppl.status_code", status)
        _end(self._span, failure.code if failure else None)


def _end(span: Span, error_code: Code | None) -> None:
    if error_code:
        span.set_attribute("error.type", error_code)
        # As in OpenTelemetry's conventions for HTTP, a caller's mistake is no error of the server's.
        if STATUS_CODES[error_code] >= 500:
            span.set_status(StatusCode.ERROR)
    span.end()
