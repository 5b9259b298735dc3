"""Keeps a server that hangs from taking every slot of a reconciler, which other tailnets need too."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from fantail.tailnet.errors import Unavailable

SILENCE_SECONDS = 2.0


class Bulkhead:
    """So many calls at once. Further callers wait only as long as those keep ending."""

    def __init__(self, most_calls: int) -> None:
        self._places = anyio.Semaphore(most_calls, fast_acquire=True)
        self._out = 0
        self._moved_at = 0.0  # When a call last ended, or began with none before it.

    @asynccontextmanager
    async def admit(self, subject: str) -> AsyncIterator[None]:
        await self._take_place(subject)
        if not self._out:
            self._moved_at = anyio.current_time()
        self._out += 1
        try:
            yield
        finally:
            self._out -= 1
            self._moved_at = anyio.current_time()
            self._places.release()

    async def _take_place(self, subject: str) -> None:
        while not self._places.value:
            patience = self._moved_at + SILENCE_SECONDS - anyio.current_time()
            if patience <= 0:
                raise Unavailable(f"{subject}: no answer to the calls before this one", retry_after=SILENCE_SECONDS)
            with anyio.move_on_after(patience):
                await self._places.acquire()
                return
        self._places.acquire_nowait()
