"""A request carries its trace to the service that answers, on a real nats-server."""

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from fantail import bus, telemetry
from fantail.messages import REPORT
from fantail_sandbox.waiting import background, until
from workqueue.rig import open_rig

# The example in the W3C's Trace Context recommendation.
TRACE_ID = "0af7651916cd43dd8448eb211c80319c"
HEADERS = {"traceparent": f"00-{TRACE_ID}-b7ad6b7169203331-01", "tracestate": "congo=t61rcWkgMzE"}


async def test_the_answering_service_continues_the_trace_with_its_state(tmp_path, monkeypatch):
    # The global provider can be set only once in a process.
    monkeypatch.setattr(bus, "tracer", TracerProvider().get_tracer("fantail"))

    async def describe_trace(_request):
        return telemetry.trace_id(), telemetry.trace_context().get("tracestate")

    async with open_rig(tmp_path) as rig:
        await until("NATS is up", lambda: rig.dispatcher)
        async with (
            bus.connect(rig.settings, "status") as answering,
            bus.connect(rig.settings, "reconciler") as asking,
            background() as tasks,
        ):
            await tasks.start(answering.respond, REPORT, str, describe_trace)
            await answering.client.flush()
            with trace.use_span(trace.get_current_span(telemetry.continuing(HEADERS))):
                answer = await asking.ask(REPORT, "", list)

    assert answer == [TRACE_ID, HEADERS["tracestate"]]
