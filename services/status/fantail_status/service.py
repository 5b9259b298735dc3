"""The status service: every `/status` write and every Event. It keeps nothing that it could not lose."""

from datetime import UTC, datetime

from fantail.bus import Bus, NoAnswer, stay_connected
from fantail.conditions import status_patch
from fantail.kube import client
from fantail.kube.errors import Conflict, KubeError, NotFound
from fantail.messages import REPORT, Report, Reported
from fantail.service import Health
from fantail.settings import Settings
from fantail_kinds.registry import RESOURCES
from fantail_status.events import Events


async def serve(settings: Settings, health: Health) -> None:
    async with client.connect(RESOURCES, settings.kube_concurrency) as kube:
        writer = Writer(kube)

        async def session(bus: Bus) -> None:
            await bus.respond(REPORT, Report, writer.write)

        await stay_connected(settings, "status", health, session)


class Writer:
    def __init__(self, kube: client.Kube) -> None:
        self._kube, self._events = kube, Events(kube.apart())

    async def write(self, report: Report) -> Reported:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        try:
            written = await self._write_status(report, now)
        except KubeError as error:
            await self._events.raise_all(report.key, report.uid, report.events, now)
            raise NoAnswer(str(error)) from None
        has_events = await self._events.raise_all(report.key, report.uid, report.events, now)
        return Reported(written.version, written.stale, lacks_events=not has_events)

    async def _write_status(self, report: Report, now: str) -> Reported:
        change = status_patch(report.current, report.status, now) if report.status else {}
        if not change:
            return Reported()
        preconditions = {"uid": report.uid, "resourceVersion": report.version}
        try:
            written = await self._kube.patch(report.key, {"metadata": preconditions, "status": change}, "/status")
        except (Conflict, NotFound):
            return Reported(stale=True)
        return Reported(written["metadata"]["resourceVersion"])
