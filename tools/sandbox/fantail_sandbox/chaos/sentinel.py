"""Notices each deletion of a device, certificate or Tailscale Service that its object never stopped wanting."""

from typing import NamedTuple

from fantail_sandbox.model import GROUPS, Shape, Slot, hostname
from fantail_sandbox.objects import Object, ref
from fantail_sandbox.tailnet_api import Call
from fantail_sandbox.world import World


class Need(NamedTuple):
    what: str
    name: str  # A device's is its object's, since it is kept through a change of hostname.


class Thing(NamedTuple):
    need: Need
    identity: str = ""


class Sentinel:
    def __init__(self, world: World) -> None:
        self._world = world
        self._needs: dict[str, set[Need]] = {group: {Need("device", group)} for group in GROUPS}
        self._excused: set[Thing] = set()  # Each was unwanted for a while, so its deletion may be under way.
        self.deletions = 0
        self.losses: list[str] = []
        world.api.hook = self._see_call
        world.mirror.listeners.append(self._see_object)

    def expect_edit(self, slot: Slot, shape: Shape | None) -> None:
        """Until the edit is known to be stored, only what both shapes need is protected."""
        self._needs[slot.name] = self._needs.get(slot.name, set()) & _needs_of(slot, shape)
        needed = self._needed()
        self._excused |= {thing for thing in self._things() if thing.need not in needed}

    def edited(self, slot: Slot, shape: Shape | None) -> None:
        self._needs[slot.name] = _needs_of(slot, shape)

    def excuse(self, secret: Object) -> None:
        """A fault is about to delete it."""
        self._excused.add(_certificate(secret))

    def _needed(self) -> set[Need]:
        return {need for needs in self._needs.values() for need in needs}

    def _things(self) -> list[Thing]:
        tailnet = self._world.tailnet
        secrets = filter(_is_certificate, self._world.mirror.objects["Secret"].values())
        return [*map(_device, tailnet.devices.values()), *map(_service, tailnet.services), *map(_certificate, secrets)]

    async def _see_call(self, call: Call) -> None:
        tailnet, name = self._world.tailnet, call.path.rpartition("/")[2]
        if call.method == "DELETE" and name in tailnet.devices:
            self._judge(_device(tailnet.devices[name]))
        elif call.method == "DELETE" and name in tailnet.services:
            self._judge(_service(name))
        elif call.method == "PUT" and name not in tailnet.services:
            self._excused.discard(_service(name))  # That was an earlier one of this name.

    def _see_object(self, obj: Object) -> None:
        if _is_certificate(obj) and not self._world.get("Secret", ref(obj)):
            self._judge(_certificate(obj))

    def _judge(self, deleted: Thing) -> None:
        self.deletions += 1
        if deleted.need in self._needed() and deleted not in self._excused:
            self.losses.append(f"the {deleted.need.what} of {deleted.need.name} {deleted.identity}".strip())


def _needs_of(slot: Slot, shape: Shape | None) -> set[Need]:
    if shape is None or (shape.group and slot.sort == "egress"):
        return set()
    if not shape.group:
        return {Need("device", slot.name)}
    things = ["Tailscale Service", "certificate"] if slot.sort == "ingress" else ["Tailscale Service"]
    return {Need(what, hostname(slot, shape)) for what in things}


def _is_certificate(obj: Object) -> bool:
    return obj["kind"] == "Secret" and obj.get("type") == "kubernetes.io/tls"


def _device(device: Object) -> Thing:
    return Thing(Need("device", device["hostname"].partition("-")[0]), device["nodeId"])


def _service(name: str) -> Thing:
    return Thing(Need("Tailscale Service", name.removeprefix("svc:")))


def _certificate(secret: Object) -> Thing:
    return Thing(Need("certificate", secret["metadata"]["name"].partition(".")[0]), secret["metadata"]["uid"])
