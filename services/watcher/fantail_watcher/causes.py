"""Why a key is to run, and the spans that tell of it."""

import time

from opentelemetry.context import Context
from opentelemetry.trace import SpanKind

from fantail.objects import Key
from fantail.telemetry import continuing, describing, link_to, traceparent, tracer

MOST_LINKS = 16
_SENDING = {"messaging.system": "nats", "messaging.operation.type": "send", "messaging.operation.name": "publish"}


class Cause:
    """A watch event. Its span is made when first needed, since most events only echo our own writes."""

    __slots__ = ("_at", "_header", "key", "version")

    def __init__(self, key: Key, version: str) -> None:
        self.key, self.version = key, version
        self._at = time.time_ns()
        self._header: str | None = None

    def header(self) -> str:
        if self._header is None:
            name, about = f"watch {self.key.kind}", {**describing(self.key), "fantail.resource_version": self.version}
            span = tracer.start_span(name, Context(), attributes=about, start_time=self._at)
            span.end(self._at)
            self._header = traceparent(span)
        return self._header


def queue_span(key: Key, causes: list[Cause], follows: str, waited: float) -> str:
    """Record the wait in the queue, under the first cause and linked to the others. Gives the run's parent."""
    headers = [cause.header() for cause in causes]
    links = [link_to(header) for header in [*headers[1:], follows] if header]
    parent = continuing(headers[0]) if headers else Context()
    attributes = {**describing(key), **_SENDING}
    began = time.time_ns() - int(waited * 1e9)
    span = tracer.start_span(f"queue {key.kind}", parent, SpanKind.PRODUCER, attributes, links, began)
    span.end()
    return traceparent(span)
