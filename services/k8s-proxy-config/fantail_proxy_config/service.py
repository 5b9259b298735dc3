"""The k8s-proxy-config service: answers reconcilers and, if asked to, works Konnectivity's lane."""

import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import NoReturn

import anyio

from fantail import __version__, agreement, readiness, roster
from fantail.apply.applier import Applier
from fantail.apply.run import run
from fantail.bus import Bus, stay_connected
from fantail.kube import client
from fantail.messages import CONFIGURE, Done, Welcome, Work
from fantail.plan import Controller
from fantail.queue.stream import Timing
from fantail.queue.views import from_watcher
from fantail.queue.worker import Worker
from fantail.service import Health
from fantail.settings import Settings
from fantail.view import View
from fantail_kinds.configure import Configure
from fantail_kinds.registry import RESOURCES
from fantail_proxy_config import konnectivity
from fantail_proxy_config.offers import Offers

KONNECTIVITY_SLOTS = 8


async def serve(settings: Settings, health: Health) -> None:
    async with AsyncExitStack() as stack:
        # Without Konnectivity it needs no access to Kubernetes at all.
        kube = None
        if settings.proxies.konnectivity:
            kube = await stack.enter_async_context(client.connect(RESOURCES, settings.kube_concurrency))

        async def session(bus: Bus) -> None:
            async with (
                readiness.beside_the_watcher(bus, settings, health, _agreement_needed(settings)),
                anyio.create_task_group() as tasks,
            ):
                tasks.start_soon(bus.respond, CONFIGURE, Configure, Offers().answer)
                tasks.start_soon(roster.announce, bus, "k8s-proxy-config")
                if kube:
                    await _work(bus, kube, settings)

        await stay_connected(settings, "k8s-proxy-config", health, session)


def _agreement_needed(settings: Settings) -> Callable[[Welcome], bool]:
    """Only Konnectivity's lane depends on this service's own settings."""
    if settings.proxies.konnectivity:
        return readiness.has_settings(agreement.variables_of(settings.proxies))
    return lambda welcome: welcome.settings.get(agreement.RELEASE) == __version__


async def _work(bus: Bus, kube: client.Kube, settings: Settings) -> None:
    controller = Controller[View](partial(konnectivity.observe, kube.get), konnectivity.plan)

    async def reconcile(work: Work) -> Done:
        view = View(from_watcher(bus, work), settings.proxies, time.time())
        return await run(controller, work, view, Applier(kube, view, _NoTailnet(), work), bus)

    worker = Worker(
        bus,
        "konnectivity",
        reconcile,
        slots=KONNECTIVITY_SLOTS,
        settings=agreement.variables_of(settings.proxies),
        drain_seconds=settings.drain_seconds,
        timing=Timing(),
    )
    await worker.work()


class _NoTailnet:
    """This service has no credentials, and destroys nothing."""

    async def tailnet(self, name: str) -> NoReturn:
        raise RuntimeError("k8s-proxy-config has no credentials for any tailnet")

    async def holders_of(self, node_id: str) -> NoReturn:
        raise RuntimeError("k8s-proxy-config deletes no devices")

    async def is_asked_for(self, hostname: str) -> NoReturn:
        raise RuntimeError("k8s-proxy-config releases no names")
