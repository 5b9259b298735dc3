"""Events. Their names follow from their content, so saying the same thing again writes nothing."""

import time

import anyio

from fantail import well_known
from fantail.conditions import Event
from fantail.kube.client import Kube
from fantail.kube.errors import Conflict, KubeError
from fantail.objects import Key, Object, digest, non_empty
from fantail.redaction import redact
from fantail.telemetry import log, sampled_trace_id
from fantail_kinds.registry import RESOURCES, manifest

REMEMBER_SECONDS = 600.0
MOST_REMEMBERED = 10_000
PATIENCE_SECONDS = 7.0  # For all the Events of one report, whose run waits.


class Events:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._known: dict[Key, float] = {}  # When each was last seen to exist, the oldest first.
        self._paused_until = 0.0

    async def raise_all(self, about: Key, uid: str, events: list[Event], now: str) -> bool:
        """Best effort, since API servers limit Events apart from all else. Gives whether they are all there."""
        with anyio.move_on_after(PATIENCE_SECONDS):
            try:
                for event in events:
                    await self._raise_once(about, uid, event, now)
                return True
            except (KubeError, TimeoutError) as error:
                log.warning("cannot raise an Event", key=str(about), message=event.message, cause=str(error))
        return False

    async def _raise_once(self, about: Key, uid: str, event: Event, now: str) -> None:
        name = f"{about.name[:200].rstrip('.-')}.{digest(f'{uid} {event.reason} {event.message}')[:16]}"
        key = Key("Event", about.namespace or "default", name)
        if key in self._known and time.monotonic() - self._known[key] < REMEMBER_SECONDS:
            return
        if time.monotonic() < self._paused_until:
            raise KubeError("the API server has asked for a pause")
        try:
            if event.is_new or not await self._kube.get(key):
                await self._kube.create(_event(key, about, uid, event, now))
        except Conflict:
            pass  # Another instance was quicker.
        except KubeError as error:
            self._paused_until = time.monotonic() + (error.retry_after or 0)
            if error.status not in (403, 404):
                raise
            # A namespace that is being deleted takes no Events, and that must not hold up its cleanup.
            log.warning("cannot raise an Event", key=str(about), message=event.message, cause=str(error))
        self._known.pop(key, None)
        self._known[key] = time.monotonic()
        if len(self._known) > MOST_REMEMBERED:
            del self._known[next(iter(self._known))]


def _event(key: Key, about: Key, uid: str, event: Event, now: str) -> Object:
    involved = non_empty(apiVersion=RESOURCES[about.kind].api_version, uid=uid, **about._asdict())
    return manifest(
        *key,
        {"annotations": non_empty(**{well_known.TRACE_ID: sampled_trace_id(), well_known.FIX: event.fix})},
        involvedObject=involved,
        type="Warning" if event.warning else "Normal",
        reason=event.reason,
        message=redact(event.message),
        source={"component": "tailscale-operator"},
        reportingComponent="tailscale-operator",
        firstTimestamp=now,
        lastTimestamp=now,
        count=1,
    )
