"""The in-memory cluster under the watcher's real scheduler, so that only what is woken runs. It counts the work."""

import math
from collections import Counter
from dataclasses import dataclass, field

import anyio
import msgspec
from anyio.lowlevel import checkpoint

from fantail.apply.applier import Applier
from fantail.apply.run import run
from fantail.kube.errors import KubeError
from fantail.messages import Done, Work
from fantail.objects import key_of
from fantail_kinds.tasks import AUDIT, PERMANENT
from fantail_reconciler.context import RunContext
from fantail_reconciler.controllers import CONTROLLERS
from fantail_watcher.scheduler import Priority, Scheduler
from planners.memory import Memory

SLOTS = 128
SOON_SECONDS = 1.0  # A timer within that is part of settling.


@dataclass
class Cost:
    runs: int = 0
    view_bytes: int = 0
    refused_writes: int = 0
    calls: Counter = field(default_factory=Counter)  # To the tailnet.


class Scheduled(Memory):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.now = float(int(self.now))  # Records round it, which must not decide what falls into a rest.
        self.cost, self.pods_run, self.audits = Cost(), True, False
        self.scheduler = Scheduler(self.cache, lambda: self.now, PERMANENT)
        self.scheduler.resync()
        self.server.admit = self._refuse_taken_port
        self._wake_on_changes()
        self._count_calls()
        self._yield_before_creating()

    def _wake_on_changes(self):
        put = self.cache.put

        def waking(key, version, projection):
            delta = put(key, version, projection)
            for woken in self.scheduler.readers(delta.terms) | delta.wakes:
                self.scheduler.wake(woken, Priority.CHANGE)
            return delta

        self.cache.put = waking

    def _count_calls(self):
        list_devices = self.client.list_devices

        async def listing():
            self.cost.calls["listings"] += 1
            return await list_devices()

        async def reading(node_id, endpoints=False):
            self.cost.calls["reads"] += 1
            return next((device for device in await list_devices() if device.node_id == node_id), None)

        self.client.list_devices, self.client.get_device = listing, reading

    def _yield_before_creating(self):
        """As a request does, so that the runs of a batch have all planned before any has made anything."""
        create = self.server.create

        async def yielding(obj, dryRun=""):
            await checkpoint()
            return await create(obj, dryRun)

        self.server.create = yielding

    def _refuse_taken_port(self, obj):
        if wanted := _node_ports(obj):
            others = (other for key, other in self.server.objects.items() if key != key_of(obj))
            if any(wanted & _node_ports(other) for other in others):
                self.cost.refused_writes += 1
                raise KubeError("spec.ports[0].nodePort: Invalid value: provided port is already allocated", 422)

    async def rest(self, seconds=SOON_SECONDS):
        """Run what is woken, and what is due in that time. Gives the cost since the last call."""
        until = self.now + seconds
        while True:
            writes, due = len(self.server.writes), self.scheduler.fire_timers()
            batch = list(iter(lambda: self.scheduler.take("reconcile", SLOTS), None))
            async with anyio.create_task_group() as tasks:
                for key, state in batch:
                    tasks.start_soon(self._run, Work(key, state.ticket, "", is_retry=bool(state.failures)))
            if self.pods_run and not batch:
                await self.node.run()
            if batch or writes != len(self.server.writes):
                continue
            if due > until:
                self.now, cost, self.cost = until, self.cost, Cost()
                return cost
            self.now = max(due, math.nextafter(self.now, math.inf))

    async def _run(self, work):
        async def read(terms, subscribe):
            self.scheduler.read(work.key, work.ticket, terms if subscribe else [])
            answers = await self.cache.read(terms, subscribe)
            self.cost.view_bytes += sum(len(body) for answer in answers for _, body in answer)
            return answers

        if work.key.kind == AUDIT and not self.audits:
            self.scheduler.finish(Done(work.key, work.ticket, "ok"))
            return
        self.cost.runs += 1
        context = RunContext(read, self.settings, self.now, self.clients)
        applier = Applier(self.server, context, context, work)
        done = await run(CONTROLLERS[work.key.kind], work, context, applier, self)
        self.scheduler.finish(msgspec.structs.replace(done, wrote=[]))  # This cache never lags.


def _node_ports(obj):
    ports = obj["spec"].get("ports", []) if obj["kind"] == "Service" else []
    return {port["nodePort"] for port in ports if port.get("nodePort")}
