"""The watcher service. Every instance keeps a warm cache; the one with the Lease serves it."""

from functools import partial

import anyio
from prometheus_client import REGISTRY

from fantail import agreement
from fantail.bus import Bus, stay_connected
from fantail.index import Projection
from fantail.kube import client
from fantail.messages import HELLO, PRESENT, Hello, Present, Welcome
from fantail.objects import Key
from fantail.queue.stream import Stream, Timing
from fantail.roster import Roster
from fantail.service import Health
from fantail.settings import Settings
from fantail.telemetry import log
from fantail_kinds import queries
from fantail_kinds.registry import RESOURCES
from fantail_kinds.tasks import PERMANENT
from fantail_kinds.watching import list_watches
from fantail_watcher import partners
from fantail_watcher.cache import Cache
from fantail_watcher.dispatcher import Dispatcher
from fantail_watcher.lease import Lease
from fantail_watcher.metrics import Gauges
from fantail_watcher.reflector import Reflector
from fantail_watcher.workers import Workers

CHECK_SECONDS = 0.25
MOST_MISMATCHES = 32  # On the Lease.


async def serve(settings: Settings, health: Health) -> None:
    async with client.connect(RESOURCES, settings.kube_concurrency) as kube, anyio.create_task_group() as tasks:
        watcher = _Watcher(settings, kube)
        REGISTRY.register(Gauges(lambda: watcher.dispatcher, watcher.reflectors))
        tasks.start_soon(watcher.follow_freshness, health)
        for reflector in watcher.reflectors:
            tasks.start_soon(reflector.run)
        for reflector in watcher.reflectors:
            await reflector.synced.wait()
        watcher.find_stale_watches()
        await stay_connected(settings, "watcher", health, partial(watcher.session, health))


class _Watcher:
    def __init__(self, settings: Settings, kube: client.Kube) -> None:
        self._settings, self._variables = settings, agreement.variables_of(settings.proxies)
        self._nats_is_shared = not settings.nats_is_private
        self._lease = Lease(kube, settings.proxies.namespace, settings.lease_seconds, self._relist, self._roster)
        self._cache, self._stream = Cache(), Stream(Timing())
        self._workers = Workers(self._variables)
        self._stale: list[str] = []
        self._fitness_changed = anyio.Event()
        self.dispatcher: Dispatcher | None = None
        self.reflectors = [
            Reflector(kube, source, settings.proxies, self._store, settings.watch_seconds)
            for source in list_watches(settings.proxies)
        ]

    def _store(self, key: Key, version: str, projection: Projection | None) -> None:
        delta = self._cache.put(key, version, projection)
        if queries.OFFICIAL_PODS.term in delta.terms:
            self._fitness_changed.set()
        if self.dispatcher:
            self.dispatcher.changed(key, version, delta)

    def _roster(self) -> Roster:
        variables = self._variables | {"FANTAIL_TRACE_URL": self._settings.trace_url}
        if self.dispatcher is None:
            return Roster(settings=variables)
        workers = self._workers
        return Roster(settings=variables, services=workers.working(), mismatches=workers.mismatches()[:MOST_MISMATCHES])

    def _relist(self) -> None:
        """A watch from a version that etcd has not reached again stays open, and silent."""
        log.warning("the Lease's resourceVersion went back, as after a restore of etcd; listing everything again")
        for reflector in self.reflectors:
            reflector.relist()

    async def follow_freshness(self, health: Health) -> None:
        while True:
            for reflector in self.reflectors:
                health.set(f"the list of {reflector.source.kind}", reflector.synced.is_set())
                health.set(f"a current watch of {reflector.source.kind}", not reflector.is_stale)
            self.find_stale_watches()
            await anyio.sleep(CHECK_SECONDS)

    def find_stale_watches(self) -> None:
        stale = [reflector.source.kind for reflector in self.reflectors if reflector.is_stale]
        if stale != self._stale:
            self._stale = stale
            self._fitness_changed.set()

    async def session(self, health: Health, bus: Bus) -> None:
        self._workers = Workers(self._variables)
        async with anyio.create_task_group() as tasks:
            if self._nats_is_shared:  # Otherwise all the services were started together.
                partners.report_health(self._workers, health)
                tasks.start_soon(partners.follow, self._workers, health, self._judge_fitness_again)
                tasks.start_soon(partners.announce, bus, self._workers, self._is_fit)
            await tasks.start(bus.respond_in_turn, HELLO, Hello, self._hello)
            await tasks.start(bus.respond_in_turn, PRESENT, Present, self._present)
            await self._take_turns(bus)

    async def _hello(self, hello: Hello) -> Welcome | None:
        """Where there may be several watchers, only the active one answers."""
        if self.dispatcher:
            return await self.dispatcher.greet(hello)
        welcome = self._workers.greet(hello)
        return None if self._nats_is_shared else welcome

    async def _present(self, present: Present) -> None:
        self._workers.note(present)

    async def _take_turns(self, bus: Bus) -> None:
        while True:
            await self._until_fit()
            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._cancel_when_unfit, tasks.cancel_scope)
                    await self._lead(bus)
                    tasks.cancel_scope.cancel()
                if self.dispatcher:
                    log.warning("no longer active")
            finally:  # Also when NATS is lost: a standby may still reach it.
                self.dispatcher = None
                await self._lease.release()

    async def _lead(self, bus: Bus) -> None:
        await self._lease.acquire()
        # A predecessor's workers may still run, unless they ended with its private NATS.
        self._stream.existed |= self._lease.had_predecessor and self._nats_is_shared
        for reflector in self.reflectors:  # One may have gone silent too lately for that to show.
            reflector.reconnect()
        log.info("active")
        overdue_seconds = self._settings.overdue_seconds
        self.dispatcher = Dispatcher(bus, self._stream, self._cache, self._workers, PERMANENT, overdue_seconds)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.dispatcher.run)
            await self._lease.hold()
            tasks.cancel_scope.cancel()

    def _is_fit(self) -> bool:
        return not (self._stale or self._workers.suit_another_watcher() or self._cache.find(queries.OFFICIAL_PODS))

    async def _until_fit(self) -> None:
        if official := self._cache.find(queries.OFFICIAL_PODS):
            log.warning("waiting for the official operator to exit", pod=official[0])
        if self._stale:
            log.warning("waiting for its watches to be current again", kinds=self._stale)
        if self._workers.suit_another_watcher():
            log.warning("leaving the Lease to a watcher that has the other services' release and settings")
        while not self._is_fit():
            await self._next_change()

    async def _cancel_when_unfit(self, scope: anyio.CancelScope) -> None:
        while self._is_fit():
            await self._next_change()
        scope.cancel()

    def _judge_fitness_again(self) -> None:
        self._fitness_changed.set()

    async def _next_change(self) -> None:
        self._fitness_changed = anyio.Event()
        await self._fitness_changed.wait()
