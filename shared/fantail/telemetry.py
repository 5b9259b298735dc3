"""Logs and traces. Both are set up once per process."""

import logging
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import structlog
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from structlog.typing import EventDict, FilteringBoundLogger

from fantail import __version__
from fantail.objects import Key

log: FilteringBoundLogger = structlog.get_logger()
tracer = trace.get_tracer("fantail")

_W3C = TraceContextTextMapPropagator()
_service: ContextVar[str] = ContextVar("service", default="fantail")


def configure_logging(mode: str) -> None:
    renderer = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
    endings: list[Any] = (
        [renderer] if mode == "dev" else [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    )
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), _add_origin, *endings],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO if mode == "info" else logging.DEBUG),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )


def _add_origin(_logger: object, _method: str, entry: EventDict) -> EventDict:
    entry["service"] = _service.get()
    if found := trace_id():
        entry["trace_id"] = found
    return entry


def name_service(name: str) -> None:
    """Name the service that the current task, and those that it starts, log as."""
    _service.set(name)


@contextmanager
def tracing(service: str) -> Iterator[None]:
    """Export spans over OTLP if the standard variables name a collector. Otherwise spans cost nothing."""
    endpoint = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    if not endpoint or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        yield
        return
    # The exporter takes memory that most installations need not pay for.
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    name = os.environ.get("OTEL_SERVICE_NAME") or f"fantail-{service}"
    provider = TracerProvider(resource=Resource.create({"service.name": name, "service.version": __version__}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    try:
        yield
    finally:
        provider.shutdown()


def is_tracing() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def traceparent(span: trace.Span | None = None) -> str:
    """The W3C header for a span, by default the current one. It is empty while tracing is off."""
    span = span or trace.get_current_span()
    if not span.get_span_context().is_valid:
        return ""
    carrier: dict[str, str] = {}
    _W3C.inject(carrier, trace.set_span_in_context(span))
    return carrier["traceparent"]


def continuing(header: str) -> Context:
    return _W3C.extract({"traceparent": header}, Context()) if header else Context()


def link_to(header: str) -> trace.Link:
    return trace.Link(trace.get_current_span(continuing(header)).get_span_context())


def trace_id() -> str:
    context = trace.get_current_span().get_span_context()
    return format(context.trace_id, "032x") if context.is_valid else ""


def describing(key: Key) -> Mapping[str, str]:
    return {"fantail.kind": key.kind, "k8s.namespace.name": key.namespace, "fantail.name": key.name}
