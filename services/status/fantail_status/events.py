"""Events. Their names follow from their content, so saying the same thing again writes nothing."""

import time

from fantail.conditions import Notice
from fantail.kube.client import Kube
from fantail.kube.errors import Conflict, KubeError
from fantail.objects import Key, Object, digest, present
from fantail.redaction import presentable
from fantail.resources import RESOURCES, manifest
from fantail.telemetry import log, trace_id

REMEMBER_SECONDS = 600.0
MOST_REMEMBERED = 10_000
TRACE_ID = "fantail/trace-id"


class Events:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._known: dict[Key, float] = {}  # When each was last seen to exist, the oldest first.

    async def raise_once(self, about: Key, uid: str, notice: Notice, now: str) -> None:
        name = f"{about.name[:200].rstrip('.-')}.{digest(f'{uid} {notice.reason} {notice.message}')[:16]}"
        key = Key("Event", about.namespace or "default", name)
        if key in self._known and time.monotonic() - self._known[key] < REMEMBER_SECONDS:
            return
        try:
            if not await self._kube.get(key):
                await self._kube.create(_event(key, about, uid, notice, now))
        except Conflict:
            pass  # Another instance was quicker.
        except KubeError as error:
            if error.status not in (403, 404):
                raise
            # A namespace that is being deleted takes no Events, and that must not hold up its cleanup.
            log.warning("cannot raise an Event", key=str(about), message=notice.message, cause=str(error))
        self._known.pop(key, None)
        self._known[key] = time.monotonic()
        if len(self._known) > MOST_REMEMBERED:
            del self._known[next(iter(self._known))]


def _event(key: Key, about: Key, uid: str, notice: Notice, now: str) -> Object:
    involved = present(apiVersion=RESOURCES[about.kind].api_version, uid=uid, **about._asdict())
    return manifest(
        *key,
        {"annotations": present(**{TRACE_ID: trace_id()})},
        involvedObject=involved,
        type="Warning" if notice.warning else "Normal",
        reason=notice.reason,
        message=presentable(notice.message),
        source={"component": "tailscale-operator"},
        reportingComponent="tailscale-operator",
        firstTimestamp=now,
        lastTimestamp=now,
        count=1,
    )
