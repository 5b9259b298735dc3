"""The reconciler service: takes keys from the queue, and runs their controllers."""

import time
from contextlib import suppress
from functools import partial

import msgspec

from fantail import agreement, readiness
from fantail.apply.applier import Applier
from fantail.apply.run import run
from fantail.bus import Bus, NoAnswer, stay_connected
from fantail.kube import client
from fantail.messages import CONFIGURE, Done, Work
from fantail.queue.read_ahead import ReadAhead
from fantail.queue.stream import Timing
from fantail.queue.views import from_watcher
from fantail.queue.worker import Worker
from fantail.service import Health
from fantail.settings import Settings
from fantail.tailnet.transport import open_http
from fantail_kinds.configure import Configure, Configured
from fantail_kinds.registry import RESOURCES
from fantail_reconciler.clients import LiveClients
from fantail_reconciler.context import RunContext
from fantail_reconciler.controllers import CONTROLLERS
from fantail_reconciler.tailnets import TailnetClients


async def serve(settings: Settings, health: Health) -> None:
    variables = agreement.variables_of(settings.proxies)
    async with (
        client.connect(RESOURCES, settings.kube_concurrency) as kube,
        open_http() as http,
    ):
        tailnets = TailnetClients(http, kube, settings)

        async def session(bus: Bus) -> None:
            clients = LiveClients(kube, settings.proxies, tailnets, partial(_configure, bus))

            async def reconcile(work: Work) -> Done:
                proxies = agreement.following(settings.proxies, work.followed)
                reader = ReadAhead(from_watcher(bus, work), work.likely_reads)
                context = RunContext(reader, proxies, time.time(), clients)
                applier = Applier(kube, context, context, work)
                applier.is_draining = lambda: worker.is_leaving
                done = await run(CONTROLLERS[work.key.kind], work, context, applier, bus)
                return msgspec.structs.replace(done, unread=reader.unread)

            worker = Worker(
                bus,
                "reconcile",
                reconcile,
                slots=settings.slots,
                settings=variables,
                drain_seconds=settings.drain_seconds,
                timing=Timing(),
            )
            worker.on_peers = tailnets.share_rate_limit
            async with readiness.beside_the_watcher(bus, settings, health, readiness.has_settings(variables)):
                await worker.work()

        await stay_connected(settings, "reconciler", health, session)


async def _configure(bus: Bus, request: Configure) -> Configured | None:
    with suppress(NoAnswer):
        return await bus.ask(CONFIGURE, request, Configured, timeout=3)
    return None
