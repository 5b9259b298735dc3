"""A watcher among services that are rolled out apart: it is ready only beside those of its release and settings."""

from collections.abc import Callable
from typing import NoReturn

import anyio

from fantail import __version__
from fantail.bus import Bus
from fantail.messages import PRESENT, Present
from fantail.roster import ANNOUNCE_SECONDS
from fantail.service import Health
from fantail.telemetry import POD
from fantail_watcher.workers import PARTNERS, Workers

CHECK_SECONDS = 0.25


def report_health(workers: Workers, health: Health) -> None:
    for partner in PARTNERS:
        health.set(f"a {partner} with its release and settings", not workers.awaits(partner))


async def follow(workers: Workers, health: Health, on_check: Callable[[], None]) -> NoReturn:
    """A partner's silence is no event, so this looks again and again."""
    while True:
        await anyio.sleep(CHECK_SECONDS)
        report_health(workers, health)
        on_check()


async def announce(bus: Bus, workers: Workers, is_fit: Callable[[], bool]) -> NoReturn:
    """Tell the other watchers, for as long as this one could work."""
    while True:
        if is_fit() and workers.are_complete():
            await bus.tell(PRESENT, Present("watcher", POD, __version__, workers.fingerprint))
        await anyio.sleep(ANNOUNCE_SECONDS)
