"""Keeps every caller away from a server that asked for a pause, or has stopped answering."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

import anyio

from fantail.tailnet.errors import RateLimited, TailnetError, TimedOut, Unavailable

SILENT_PAUSE = 5.0


class _Pause(NamedTuple):
    until: float
    status: int | None
    reason: str

    def error(self, subject: str, left: float) -> TailnetError:
        kind = RateLimited if self.status else Unavailable
        return kind(f"{subject}: {self.reason}", status=self.status, retry_after=left)


class Breaker:
    """Open, then shut for the length of a pause, then open to one probe whose outcome decides."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._pause: _Pause | None = None
        self._probe: anyio.Event | None = None
        self._answers = 0

    def shut(self, *, seconds: float, status: int | None, reason: str) -> None:
        """Without a status, the server has not answered at all."""
        until = self._clock() + seconds
        if self._pause is None or until > self._pause.until:
            self._pause = _Pause(until, status, reason)

    def refuse_if_shut(self, subject: str) -> None:
        """The error names the caller's own action, so an object's message is the same whoever met the limit."""
        if self._pause and (left := self._pause.until - self._clock()) > 0:
            raise self._pause.error(subject, left) from None

    @asynccontextmanager
    async def admit(self, subject: str) -> AsyncIterator[None]:
        self.refuse_if_shut(subject)
        while self._probe:
            if self._pause and not self._pause.status:  # The probe may hang too.
                raise self._pause.error(subject, SILENT_PAUSE)
            await self._probe.wait()
            self.refuse_if_shut(subject)
        probing, answers_before = self._pause, self._answers
        if probing:
            self._probe = anyio.Event()
        try:
            yield
        except TimedOut:
            if self._answers == answers_before:  # One lost call among answered ones is no outage.
                self.shut(seconds=SILENT_PAUSE, status=None, reason="it has stopped answering")
            raise
        except TailnetError as error:
            self._answers += error.status is not None
            self._reopen(probing)
            if isinstance(error, RateLimited):
                self.refuse_if_shut(subject)
            raise
        else:
            self._answers += 1
            self._reopen(probing)
        finally:
            # A cancelled probe has learnt nothing, so the next in line takes its place.
            if probing and self._probe:
                self._probe.set()
                self._probe = None

    def _reopen(self, probed: _Pause | None) -> None:
        if self._pause is probed:
            self._pause = None
