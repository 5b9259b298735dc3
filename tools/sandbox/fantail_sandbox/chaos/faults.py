"""The faults. Each lasts a few seconds and then undoes itself."""

import random
import time
from collections.abc import Awaitable, Callable
from functools import partial

import anyio

from fantail_sandbox.chaos.relay import Relay
from fantail_sandbox.runner import SERVICES
from fantail_sandbox.tailnet_api import Outage
from fantail_sandbox.world import World

OUTAGES: tuple[Outage, ...] = (401, 429, 500, "html", "hang")


class Faults:
    def __init__(self, world: World, relay: Relay, chance: random.Random) -> None:
        self._world, self._relay, self._chance = world, relay, chance
        self.freezes: list[tuple[float, float]] = []
        self.kills: dict[str, Callable[[], Awaitable[None]]] = {
            f"kill {service}": partial(self._kill, service) for service in (*SERVICES, "nats")
        }
        self.others: dict[str, Callable[[], Awaitable[None]]] = {
            **{f"freeze {service}": partial(self._freeze, service) for service in (*SERVICES, "nats")},
            **{f"Tailscale API answers {outage}": partial(self._outage, outage) for outage in OUTAGES},
            "cut a reconciler off from NATS": self._cut,
            "restart the API server": world.control_plane.restart_apiserver,
            "expire the watches": self._expire,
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

    async def _freeze(self, service: str) -> None:
        process, began = self._world.operator[self._one(service)], time.time()
        process.freeze()
        await self._linger(11)  # Beyond both a run's lease and the watcher's.
        process.thaw()
        if service == "reconciler":
            self.freezes.append((began, time.time()))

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
        watchers = [process for name, process in self._world.operator.processes.items() if name.startswith("watcher")]
        for watcher in watchers:
            watcher.freeze()
        await self._linger(1)
        await self._world.control_plane.restart_apiserver()
        for watcher in watchers:
            watcher.thaw()
