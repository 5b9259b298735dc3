"""The watcher service. Every instance keeps a warm cache; the one with the Lease serves it."""

import anyio
from prometheus_client import REGISTRY

from fantail.bus import Bus, stay_connected
from fantail.index import Projection
from fantail.kube import client
from fantail.objects import Key
from fantail.queue.stream import Stream, Timing
from fantail.service import Health
from fantail.settings import Settings
from fantail.telemetry import log
from fantail_kinds import queries
from fantail_kinds.registry import RESOURCES
from fantail_kinds.tasks import PERMANENT
from fantail_kinds.watching import list_watches
from fantail_watcher.cache import Cache
from fantail_watcher.dispatcher import Dispatcher
from fantail_watcher.lease import Lease
from fantail_watcher.metrics import Gauges
from fantail_watcher.reflector import Reflector


async def serve(settings: Settings, health: Health) -> None:
    async with client.connect(RESOURCES, settings.kube_concurrency) as kube, anyio.create_task_group() as tasks:
        watcher = _Watcher(settings, Lease(kube, settings.proxies.namespace))
        REGISTRY.register(Gauges(lambda: watcher.dispatcher))
        sources = list_watches(settings.proxies)
        reflectors = [Reflector(kube, source, settings.proxies, watcher.store) for source in sources]
        for reflector in reflectors:
            health.set(f"the list of {reflector.source.kind}", False)
            tasks.start_soon(reflector.run)
        for reflector in reflectors:
            await reflector.synced.wait()
            health.set(f"the list of {reflector.source.kind}", True)
        await stay_connected(settings, "watcher", health, watcher.take_turns)


class _Watcher:
    def __init__(self, settings: Settings, lease: Lease) -> None:
        self._fingerprint = settings.proxies.fingerprint()
        self._nats_is_shared = not settings.nats_is_private
        self._lease, self._cache, self._stream = lease, Cache(), Stream(Timing())
        self._official_changed = anyio.Event()
        self.dispatcher: Dispatcher | None = None

    def store(self, key: Key, version: str, projection: Projection | None) -> None:
        delta = self._cache.put(key, version, projection)
        if queries.OFFICIAL_PODS.term in delta.terms:
            self._official_changed.set()
        if self.dispatcher:
            self.dispatcher.changed(key, version, delta)

    async def take_turns(self, bus: Bus) -> None:
        while True:
            if official := self._cache.find(queries.OFFICIAL_PODS):
                log.warning("waiting for the official operator to exit", pod=official[0])
            await self._until_official(runs=False)
            try:
                await self._lease.acquire()
                # A predecessor's workers may still run, unless they ended with its private NATS.
                self._stream.existed |= self._lease.had_predecessor and self._nats_is_shared
                await self._lead(bus)
            finally:  # Also when NATS is lost: a standby may still reach it.
                self.dispatcher = None
                await self._lease.release()

    async def _lead(self, bus: Bus) -> None:
        async def make_way() -> None:
            await self._until_official(runs=True)
            tasks.cancel_scope.cancel()

        log.info("active")
        self.dispatcher = Dispatcher(bus, self._stream, self._cache, self._fingerprint, PERMANENT)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(make_way)
            tasks.start_soon(self.dispatcher.run)
            await self._lease.hold()
            tasks.cancel_scope.cancel()
        log.warning("no longer active")

    async def _until_official(self, runs: bool) -> None:
        while bool(self._cache.find(queries.OFFICIAL_PODS)) != runs:
            self._official_changed = anyio.Event()
            await self._official_changed.wait()
