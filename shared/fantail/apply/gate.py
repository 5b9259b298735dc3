"""The one place where a device, a Tailscale Service or a Secret is destroyed.

Nothing passes on the word of the watcher's cache. The gate reads live that the evidence holds and that the
thing is ours, asks the ledger unless a user's action explains it, and records why.
"""

from collections import defaultdict
from typing import Protocol, assert_never

from prometheus_client import Counter

from fantail import proxy_secrets
from fantail.apply import ledger
from fantail.apply.writer import Writer
from fantail.conditions import Event
from fantail.evidence import (
    Abandoned,
    Deleted,
    Edited,
    Evicted,
    Evidence,
    Explained,
    KeyExpired,
    Orphaned,
    Removed,
    StateLost,
    Unclaimed,
    Uninstalled,
    Unwanted,
    described,
    subject_of,
)
from fantail.index import named
from fantail.kube.errors import Conflict
from fantail.objects import Key, Object, is_deleting, key_of, uid_of
from fantail.problems import first_few
from fantail.steps import DeleteDevice, DeleteSecret, DeleteService, Destroy, LogOut
from fantail.tailnet.client import TailnetClient
from fantail.tailnet.model import Device
from fantail.telemetry import log
from fantail.view import View

MOST_NAMED = 6  # In one Event. The log has them all.

DESTRUCTIONS = Counter("fantail_destructions", "What was destroyed, and on what evidence", ["what", "evidence"])
STOPPED = Counter("fantail_destructions_stopped", "Attempts that were held for a go-ahead")


class Outside(Protocol):
    """What applying needs besides Kubernetes, and what the gate must know of kinds."""

    async def tailnet(self, name: str) -> TailnetClient: ...

    async def holders_of(self, node_id: str) -> list[Key]:
        """The proxies' Secrets that may hold a device."""

    async def is_asked_for(self, hostname: str) -> bool:
        """Whether a live list shows any object that names it."""


class Gate:
    def __init__(self, writer: Writer, view: View, outside: Outside) -> None:
        self._writer, self._kube, self._view, self._outside = writer, writer.kube, view, outside
        self._confirmed: list[Evidence] = []
        self._admitted: list[Evidence] = []
        self._destroyed: dict[str, list[str]] = defaultdict(list)  # By why.
        self._kept: list[str] = []

    def events(self) -> list[Event]:
        destroyed = [
            Event("Destroyed", f"deleted {_some(things)}, because {why}", warning=False)
            for why, things in self._destroyed.items()
        ]
        return destroyed + [Event("DeviceKept", message) for message in self._kept]

    async def admit(self, evidence: Evidence) -> None:
        """Returns only if this evidence allows destroying now."""
        if evidence in self._admitted:
            return
        await self._confirm(evidence)
        if not isinstance(evidence, Explained):
            await self._enter_in_ledger(evidence)
        self._admitted.append(evidence)

    async def destroy(self, step: Destroy) -> None:
        action, evidence = step.action, step.evidence
        await self._confirm(evidence)
        match action:
            case DeleteDevice(tailnet, node_id):
                await self._delete_device(tailnet, node_id, evidence)
            case LogOut(tailnet, state):
                live = await self._kube.get(key_of(state))
                if live is None or uid_of(live) != uid_of(state):  # The next run finds its device in the record.
                    raise Conflict(f"{key_of(state)} has gone")
                if node_id := _device_in(live):
                    await self._delete_device(tailnet, node_id, evidence, holder=key_of(state))
            case DeleteService():
                await self._delete_service(action, evidence)
            case DeleteSecret(secret):
                await self.admit(evidence)
                await self._writer.delete(secret, if_unchanged=True)
                self._record("secret", str(key_of(secret)), evidence)
            case _:
                assert_never(action)

    async def _confirm(self, evidence: Evidence) -> None:
        if evidence in self._confirmed:
            return
        if not await self._holds(evidence):
            raise Conflict(f"a live read does not confirm that {described(evidence)}")
        self._confirmed.append(evidence)

    async def _holds(self, evidence: Evidence) -> bool:
        match evidence:
            case Deleted(parent):
                live = await self._kube.get(key_of(parent))
                return is_deleting(parent) and (live is None or (uid_of(live) == uid_of(parent) and is_deleting(live)))
            case Edited(parent) | Evicted(parent) | Unwanted(parent):
                await self._writer.assert_unchanged(key_of(parent), parent)
                return True
            case Removed(key, uid):
                return await self._is_gone(key, uid)
            case Orphaned(key, since, uid):
                return self._has_waited(since) and await self._is_gone(key, uid)
            case Unclaimed(hostname, since):
                return self._has_waited(since) and not await self._outside.is_asked_for(hostname)
            case Uninstalled() | StateLost() | KeyExpired() | Abandoned():
                return True  # The last three speak of one device, and are checked with it.
            case _:
                assert_never(evidence)

    async def _is_gone(self, key: Key, uid: str) -> bool:
        live = await self._kube.get(key)
        return live is None or (bool(uid) and uid_of(live) != uid)

    def _has_waited(self, since: float) -> bool:
        return self._view.now >= since + self._view.settings.orphan_grace_seconds

    async def _enter_in_ledger(self, evidence: Evidence) -> None:
        settings = self._view.settings
        stored = ledger.record(self._kube, settings)
        try:
            await ledger.admit(stored, subject_of(evidence), settings.destruction_limit, self._view.now)
        except ledger.Stopped as error:
            STOPPED.inc()
            await self._view.find(named(stored.key))  # So that the go-ahead wakes this key.
            raise ledger.Stopped(f"{described(evidence)}, but destroying has stopped: {error}") from None

    async def _delete_device(self, tailnet: str, node_id: str, evidence: Evidence, holder: Key | None = None) -> None:
        client = await self._outside.tailnet(tailnet)
        device = await client.get_device(node_id)
        if device is None:
            return
        if not await self._holds_for(device, evidence):
            raise Conflict(f"a live read does not confirm that {described(evidence)}")
        if doubt := await self._doubt_about(device, holder):
            log.warning("kept a device", device=node_id, though=described(evidence), because=doubt)
            self._kept.append(f"device {node_id} is kept though {described(evidence)}: {doubt}")
            return
        await self.admit(evidence)
        await client.delete_device(node_id)
        self._record("device", f"device {node_id} ({device.name})", evidence)

    async def _holds_for(self, device: Device, evidence: Evidence) -> bool:
        match evidence:
            case StateLost(_, state):
                return _device_in(await self._kube.get(state)) != device.node_id
            case KeyExpired():
                return device.is_expired
            case Abandoned(_, tag):
                return device.is_abandoned(tag)
            case _:
                return True

    async def _doubt_about(self, device: Device, holder: Key | None) -> str:
        """Why a device may not be ours to delete."""
        if not device.tags:
            return "it has no tags, so it is a person's"
        if device.is_expired:  # No Secret that holds it can use it.
            return ""
        for other in await self._outside.holders_of(device.node_id):
            if other != holder and _device_in(await self._kube.get(other)) == device.node_id:
                return "another proxy's Secret holds it too"
        return ""

    async def _delete_service(self, action: DeleteService, evidence: Evidence) -> None:
        client, name = await self._outside.tailnet(action.tailnet), action.service.name
        await self.admit(evidence)
        live = await client.get_service(name)
        if live is None or live.annotations != action.service.annotations:
            raise Conflict(f"the Tailscale Service {name} has changed")
        if action.remainder:
            await client.put_service(action.remainder)
            self._record("owner reference", f"this cluster's share of Tailscale Service {name}", evidence)
        else:
            await client.delete_service(name)
            self._record("service", f"Tailscale Service {name}", evidence)

    def _record(self, what: str, thing: str, evidence: Evidence) -> None:
        log.info("destroyed", what=thing, because=described(evidence))
        DESTRUCTIONS.labels(what, type(evidence).__name__).inc()
        self._destroyed[described(evidence)].append(thing)


def _device_in(secret: Object | None) -> str:
    return proxy_secrets.node_id(proxy_secrets.decoded(secret))


def _some(things: list[str]) -> str:
    return first_few(things, MOST_NAMED)
