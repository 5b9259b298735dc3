"""A worker's leases on its keys. One task renews them all, since most runs end long before their first heartbeat."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import anyio
import nats.errors

from fantail.bus import Bus
from fantail.queue.stream import Timing


class Leases:
    def __init__(self, bus: Bus, timing: Timing) -> None:
        self._bus, self._timing = bus, timing
        self._held: dict[str, anyio.CancelScope] = {}  # By the subject of each message's acks.

    @contextmanager
    def hold(self, subject: str, since: float) -> Iterator[anyio.CancelScope]:
        """The block is cancelled when the lease runs out."""
        with anyio.CancelScope(deadline=since + self._timing.lease) as lease:
            self._held[subject] = lease
            try:
                yield lease
            finally:
                del self._held[subject]

    async def keep_renewing(self) -> None:
        async with anyio.create_task_group() as tasks:
            while True:
                await anyio.sleep(self._timing.heartbeat)
                for subject, lease in self._held.items():
                    tasks.start_soon(self._renew, subject, lease)

    async def _renew(self, subject: str, lease: anyio.CancelScope) -> None:
        sent_at = anyio.current_time()
        if subject not in self._held or sent_at >= lease.deadline:  # A heartbeat would only delay its next run.
            return
        # Only a confirmed heartbeat may move the deadline, and `in_progress()` is not confirmed.
        with suppress(nats.errors.Error):
            await self._bus.client.request(subject, b"+WPI", timeout=self._timing.heartbeat)
            if anyio.current_time() < lease.deadline:
                lease.deadline = sent_at + self._timing.lease
