"""Spans and the call counter."""

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode
from prometheus_client import REGISTRY

from fantail.tailnet import transport
from fantail.tailnet.client import TailnetClient
from fantail.tailnet.errors import Refused
from tailnet.standin import DEVICE, SECRET, StandIn, refusal


@pytest.fixture
def spans(monkeypatch: pytest.MonkeyPatch) -> InMemorySpanExporter:
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # The global provider can be set only once in a process.
    monkeypatch.setattr(transport, "_tracer", provider.get_tracer("fantail"))
    return exporter


def count(operation: str, code: str) -> float:
    return REGISTRY.get_sample_value("fantail_tailscale_calls_total", {"operation": operation, "code": code}) or 0


async def test_each_call_is_a_client_span(tailnet: TailnetClient, server: StandIn, spans: InMemorySpanExporter) -> None:
    server.on("DELETE", DEVICE, refusal(404, "not found"))
    await tailnet.delete_device("n1")

    token, delete = spans.get_finished_spans()
    assert (token.name, delete.name) == ("POST /api/v2/oauth/token", "DELETE /api/v2/device/{id}")
    assert (delete.kind, delete.status.status_code) == (SpanKind.CLIENT, StatusCode.UNSET)
    assert delete.attributes == {
        "http.request.method": "DELETE",
        "http.response.status_code": 404,
        "url.full": server.url + DEVICE,
        "url.template": "/api/v2/device/{id}",
        "server.address": "127.0.0.1",
        "server.port": int(server.url.rpartition(":")[2]),
    }


async def test_a_failed_span_holds_only_our_text(
    tailnet: TailnetClient, server: StandIn, spans: InMemorySpanExporter
) -> None:
    server.on("DELETE", DEVICE, refusal(403, f"first-token from {SECRET}"))
    with pytest.raises(Refused) as raised:
        await tailnet.delete_device("n1")

    failed = spans.get_finished_spans()[-1]
    assert (failed.status.description, failed.attributes["error.type"], failed.events) == (str(raised.value), "403", ())
    exported = "".join(span.to_json() for span in spans.get_finished_spans())
    assert "horse" not in exported
    assert "first-token" not in exported


async def test_calls_are_counted_by_operation_and_code(tailnet: TailnetClient, server: StandIn) -> None:
    labels = [("get_token", "200"), ("delete_device", "401"), ("delete_device", "404")]
    before = [count(*label) for label in labels]
    server.on("DELETE", DEVICE, refusal(401, "expired"), refusal(404, "not found"))

    await tailnet.delete_device("n1")

    assert [count(*label) - was for label, was in zip(labels, before, strict=True)] == [2, 1, 1]
