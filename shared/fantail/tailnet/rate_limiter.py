"""Paces the calls of one process."""

import math
import time
from collections.abc import Awaitable, Callable

import anyio

_ROUNDING = 1e-9


class RateLimiter:
    """A token bucket that holds one second's worth of calls, and serves its callers in order."""

    def __init__(
        self,
        calls_per_second: float,
        *,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], Awaitable[None]] = anyio.sleep,
    ) -> None:
        self.calls_per_second = calls_per_second
        self._clock = clock
        self._sleep = sleep
        self._queue = anyio.Lock()
        self._saved = math.inf
        self._counted_at = clock()

    @property
    def calls_per_second(self) -> float:
        return self._rate

    @calls_per_second.setter
    def calls_per_second(self, rate: float) -> None:
        if not 0 < rate < math.inf:
            raise ValueError(f"the rate must be a positive number of calls per second, not {rate}")
        self._rate = rate

    async def take(self) -> None:
        """Wait until one more call fits. A caller cancelled while waiting spends nothing."""
        async with self._queue:
            while (missing := 1 - self._refill()) > _ROUNDING:
                # Short naps let a change of rate reach a caller who is already waiting.
                await self._sleep(min(missing / self._rate, 1))
            self._saved -= 1

    def _refill(self) -> float:
        now = self._clock()
        self._saved = min(self._saved + (now - self._counted_at) * self._rate, max(self._rate, 1))
        self._counted_at = now
        return self._saved
