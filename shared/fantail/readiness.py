"""Services that only work together are only ready together, so that a rollout never replaces a set that works."""

import math
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import NoReturn

import anyio

from fantail import agreement
from fantail.bus import Bus, NoAnswer
from fantail.messages import HELLO, Hello, Welcome
from fantail.service import Health
from fantail.settings import Settings

ASK_SECONDS = 0.5
SILENCE_SECONDS = 3.0
PATIENCE_SECONDS = 30.0  # Outlasts a restart of NATS and a watcher's failover.
A_WATCHER = "an active watcher with its release and settings"


class Counterpart:
    """What has been heard, on one connection, from the instances of another service."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._agreed_at = -math.inf
        self._doubted_at = clock()

    def hear(self, agrees: bool) -> None:
        if agrees:
            self._agreed_at, self._doubted_at = self._clock(), -math.inf
        elif not self.is_present:
            self._doubted_at = self._clock()

    @property
    def is_present(self) -> bool:
        return self._clock() - self._agreed_at < SILENCE_SECONDS

    @property
    def is_awaited(self) -> bool:
        """Where no instance at all is heard for long, there is no working set to protect."""
        return self._clock() - self._doubted_at < PATIENCE_SECONDS


def has_settings(variables: agreement.Variables) -> Callable[[Welcome], bool]:
    fingerprint = agreement.fingerprint(variables)
    return lambda welcome: welcome.fingerprint == fingerprint


@asynccontextmanager
async def beside_the_watcher(
    bus: Bus, settings: Settings, health: Health, agrees: Callable[[Welcome], bool]
) -> AsyncIterator[None]:
    async with anyio.create_task_group() as tasks:
        if not settings.nats_is_private:  # Otherwise all the services were started together.
            health.set(A_WATCHER, False)
            tasks.start_soon(_follow, bus, health, agrees)
        yield
        tasks.cancel_scope.cancel()


async def _follow(bus: Bus, health: Health, agrees: Callable[[Welcome], bool]) -> NoReturn:
    watcher = Counterpart()
    question = Hello(secrets.token_hex(8), "reconcile", slots=0, fingerprint="")  # Watchers of any release answer it.
    while True:
        with suppress(NoAnswer):
            watcher.hear(agrees(await bus.ask(HELLO, question, Welcome, timeout=2)))
        health.set(A_WATCHER, not watcher.is_awaited)
        await anyio.sleep(ASK_SECONDS)
