"""The faults. Each lasts a few seconds and then undoes itself."""

import contextlib
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

import anyio

from fantail_sandbox.chaos import backups
from fantail_sandbox.chaos.relay import Relay
from fantail_sandbox.chaos.users import Users
from fantail_sandbox.door import Door
from fantail_sandbox.processes import Process
from fantail_sandbox.runner import SERVICES
from fantail_sandbox.tailnet_api import Outage
from fantail_sandbox.world import World

OUTAGES: tuple[Outage, ...] = (401, 429, 500, "html", "hang")
WATCHED = ("ingresses", "services", "connectors", "proxygroups", "secrets", "configmaps", "statefulsets", "pods")


class Faults:
    def __init__(self, world: World, users: Users, relay: Relay, doors: dict[str, Door], chance: random.Random) -> None:
        """`doors` has each watcher's way to the API server. The other services share the first."""
        self._world, self._users, self._relay, self._doors, self._chance = world, users, relay, doors, chance
        self.freezes: list[tuple[float, float]] = []
        self.kills: dict[str, Callable[[], Awaitable[None]]] = {
            **{f"kill {service}": partial(self._kill, service) for service in (*SERVICES, "nats")},
            "hand over to a watcher with a stalled watch": self._hand_over,
        }
        self.others: dict[str, Callable[[], Awaitable[None]]] = {
            **{f"freeze {service}": partial(self._freeze, service) for service in (*SERVICES, "nats")},
            **{f"Tailscale API answers {outage}": partial(self._outage, outage) for outage in OUTAGES},
            "cut a reconciler off from NATS": self._cut,
            "restart the API server": world.control_plane.restart_apiserver,
            "expire the watches": self._expire,
            "stall a watch": self._stall,
            "slow the API server": self._slow,
            "stop serving a CRD": self._unserve,
            "copy Secrets and claims": self._copy,
            "restore an object, its Secrets first": self._restore,
        }

    async def _linger(self, longest: float) -> None:
        await anyio.sleep(self._chance.uniform(0.5, longest))

    def _one(self, service: str) -> str:
        return self._chance.choice([name for name in self._world.operator.processes if name.startswith(service)])

    async def _kill(self, service: str) -> None:
        """NATS keeps its stream in memory, so killing it wipes it too."""
        process = self._world.operator[self._one(service)]
        process.kill()
        await self._linger(3)
        process.start()

    def _all(self, service: str) -> list[Process]:
        return [process for name, process in self._world.operator.processes.items() if name.startswith(service)]

    @contextlib.contextmanager
    def _frozen(self, *processes: Process) -> Iterator[None]:
        began = time.time()
        for process in processes:
            process.freeze()
        yield
        for process in processes:
            process.thaw()
        if processes[0].name.startswith("reconciler"):
            self.freezes.append((began, time.time()))

    async def _freeze(self, service: str) -> None:
        with self._frozen(self._world.operator[self._one(service)]):
            await self._linger(25 if service == "watcher" else 11)  # Beyond its Lease, or that of a run.

    async def _outage(self, outage: Outage) -> None:
        self._world.api.outage = outage
        await self._linger(6)
        self._world.api.outage = None

    async def _cut(self) -> None:
        self._relay.is_cut = True
        await self._linger(11)
        self._relay.is_cut = False

    async def _expire(self) -> None:
        """An API server that has just started answers 410 to a watch that missed its predecessor's last changes."""
        with self._frozen(*self._all("watcher")):
            await self._linger(1)
            await self._world.control_plane.restart_apiserver()

    async def _stall(self) -> None:
        door = self._chance.choice(list(self._doors.values()))
        door.stalled.add(self._chance.choice(WATCHED))
        await self._linger(25)  # Beyond the time at which its watcher finds out.
        door.stalled.clear()

    async def _hand_over(self) -> None:
        deaf, other = self._chance.sample(sorted(self._doors), 2)
        self._doors[deaf].stalled.add(self._chance.choice(WATCHED[:3]))
        await anyio.sleep(5)  # It misses some edits, and does not know yet.
        await self._world.operator[other].stop()
        await self._linger(6)
        self._world.operator[other].start()
        self._doors[deaf].stalled.clear()

    async def _slow(self) -> None:
        latency = self._chance.uniform(0.5, 3)
        for door in self._doors.values():
            door.latency = latency
        await self._linger(15)
        for door in self._doors.values():
            door.latency = 0

    async def _unserve(self) -> None:
        # A user's deletion would get a 404 too, and look as if it had worked.
        async with self._users.leaving_alone(slot for slot in self._users.slots if slot.kind == "Connector"):
            await self._world.set_served("Connector", False)
            await self._linger(8)
            await self._world.set_served("Connector", True)

    async def _copy(self) -> None:
        copies = await backups.make_copies(self._world, self._chance)
        await self._linger(5)
        await backups.remove_copies(self._world, copies)

    async def _restore(self) -> None:
        users = self._users
        await self._world.until("some object is settled", users.settled, 120)
        slot = self._chance.choice(users.settled())
        async with users.leaving_alone([slot]):
            with self._frozen(*self._all("reconciler")):
                await backups.restore_all_but_parent(self._world, users, slot)
                await anyio.sleep(2)  # A watcher that saw only the deletions would be right to act on them.
            await self._linger(8)
            await users.set(slot, users.model.wanted[slot])
