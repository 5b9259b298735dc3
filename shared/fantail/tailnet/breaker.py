"""Keeps every caller away from a server that asked for a pause."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

import anyio

from fantail.tailnet.errors import RateLimited, TailnetError


class _Pause(NamedTuple):
    until: float
    status: int | None
    reason: str


class RetryAfterBreaker:
    """Open, then shut for the length of a pause, then open to one probe whose outcome decides."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._pause: _Pause | None = None
        self._probe: anyio.Event | None = None

    def shut(self, *, seconds: float, status: int | None, reason: str) -> None:
        until = self._clock() + seconds
        if self._pause is None or until > self._pause.until:
            self._pause = _Pause(until, status, reason)

    def refuse_if_shut(self, subject: str) -> None:
        """The error names the caller's own action, so an object's message is the same whoever met the limit."""
        if self._pause and (left := self._pause.until - self._clock()) > 0:
            raise RateLimited(f"{subject}: {self._pause.reason}", status=self._pause.status, retry_after=left) from None

    @asynccontextmanager
    async def admit(self, subject: str) -> AsyncIterator[None]:
        self.refuse_if_shut(subject)
        while self._probe:
            await self._probe.wait()
            self.refuse_if_shut(subject)
        probing = self._pause
        if probing:
            self._probe = anyio.Event()
        try:
            yield
        except TailnetError as error:
            self._reopen(probing)
            if isinstance(error, RateLimited):
                self.refuse_if_shut(subject)
            raise
        else:
            self._reopen(probing)
        finally:
            # A cancelled probe has learnt nothing, so the next in line takes its place.
            if probing and self._probe:
                self._probe.set()
                self._probe = None

    def _reopen(self, probed: _Pause | None) -> None:
        if self._pause is probed:
            self._pause = None
