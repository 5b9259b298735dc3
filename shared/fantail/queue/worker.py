"""The worker's end of the queue: pull one key per free slot, run it under a lease, report, ack."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
import msgspec
import nats.errors
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from fantail.bus import Bus, NoAnswer
from fantail.messages import DONE, HELLO, Done, Empty, Hello, Lane, Welcome, Work
from fantail.queue.stream import Timing, pull_subject
from fantail.telemetry import log

LONGEST_RUN = 600.0  # Heartbeats would otherwise keep a hung run's key for ever.
DRAIN_SECONDS = 10.0

Run = Callable[[Work], Awaitable[Done]]


class Worker:
    def __init__(self, bus: Bus, lane: Lane, run: Run, *, slots: int, fingerprint: str, timing: Timing) -> None:
        self._bus, self._lane, self._run, self._timing = bus, lane, run, timing
        self._hello = Hello(secrets.token_hex(8), lane, slots, fingerprint)
        self._welcome = anyio.Event()  # Set while the watcher has our release and settings.
        self._leaving = False
        self.on_peers: Callable[[int], None] = lambda _count: None

    async def work(self) -> None:
        """When cancelled on a live connection, it finishes the runs that it has."""
        async with anyio.create_task_group() as tasks:
            slots = [anyio.CancelScope(shield=True) for _ in range(self._hello.slots)]
            for scope in slots:
                tasks.start_soon(self._slot, scope)
            try:
                await self._greet()
            finally:
                self._leaving = True
                self._welcome.set()
                for scope in slots:
                    scope.deadline = anyio.current_time() + (DRAIN_SECONDS if self._bus.client.is_connected else 0)
                with anyio.CancelScope(shield=True), suppress(NoAnswer):
                    await self._bus.ask(HELLO, msgspec.structs.replace(self._hello, slots=0), Welcome, timeout=0.5)

    async def _greet(self) -> None:
        warned = False
        while True:
            try:
                welcome = await self._bus.ask(HELLO, self._hello, Welcome, timeout=2)
            except NoAnswer:
                await anyio.sleep(self._timing.hello / 5)
                continue
            agreed = welcome.fingerprint == self._hello.fingerprint
            if agreed:
                self._welcome.set()
                self.on_peers(welcome.workers)
            elif not warned:
                log.warning("taking no work: the active watcher has another release or other settings")
                self._welcome = anyio.Event() if self._welcome.is_set() else self._welcome
            warned = not agreed
            await anyio.sleep(self._timing.hello)

    async def _slot(self, scope: anyio.CancelScope) -> None:
        with scope, suppress(nats.errors.ConnectionClosedError):
            while not self._leaving:
                inbox = await self._bus.client.subscribe(self._bus.client.new_inbox())
                await self._pull_until_unanswered(inbox)
                await inbox.unsubscribe()  # A late answer to that pull must not pass for the next one's.

    async def _pull_until_unanswered(self, inbox: Subscription) -> None:
        request = msgspec.json.encode({"batch": 1, "expires": int(self._timing.pull * 1e9)})
        while True:
            await self._welcome.wait()
            if self._leaving:
                return
            asked_at = anyio.current_time()
            await self._bus.client.publish(pull_subject(self._lane), request, reply=inbox.subject)
            try:
                message = await inbox.next_msg(timeout=self._timing.pull + 1)
            except nats.errors.TimeoutError:
                return
            if message.data:
                await self._handle(message, asked_at)
            elif anyio.current_time() - asked_at < self._timing.pull / 2:  # The consumer is not there yet.
                await anyio.sleep(self._timing.hello / 2)

    async def _handle(self, message: Msg, asked_at: float) -> None:
        try:
            work = msgspec.json.decode(message.data, type=Work)
        except msgspec.DecodeError as error:
            log.error("dropping work that this release cannot read", cause=str(error))
            await message.ack()
            return
        with anyio.CancelScope(deadline=asked_at + self._timing.lease) as lease:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._renew, message, lease)
                done = await self._outcome(work, message.metadata.num_delivered)
                await self._finish(done)
                await message.ack()
                tasks.cancel_scope.cancel()
        if lease.cancelled_caught:
            log.warning("lost the lease on a key, which will run again", key=str(work.key))

    async def _outcome(self, work: Work, deliveries: int) -> Done:
        if deliveries > 1:  # The server accepts stale acks, so two runs must never share a message.
            return Done(work.key, work.ticket, "abandoned")
        if work.fingerprint != self._hello.fingerprint or self._leaving:
            return Done(work.key, work.ticket, "stale")
        try:
            with anyio.fail_after(LONGEST_RUN):
                return await self._run(work)
        except Exception:  # One key's fault must not stop the others.
            log.exception("a run crashed", key=str(work.key))
            return Done(work.key, work.ticket, "failed")

    async def _finish(self, done: Done) -> None:
        """No answer, no ack: the watcher holds the timers, and must know."""
        while True:
            try:
                await self._bus.ask(DONE, done, Empty, timeout=2)
                return
            except NoAnswer:
                await anyio.sleep(self._timing.hello / 2)

    async def _renew(self, message: Msg, lease: anyio.CancelScope) -> None:
        while True:
            await anyio.sleep(self._timing.heartbeat)
            sent_at = anyio.current_time()
            # Only a confirmed heartbeat may move the deadline, and `in_progress()` is not confirmed.
            with suppress(nats.errors.Error):
                await self._bus.client.request(message.reply, b"+WPI", timeout=self._timing.heartbeat)
                if anyio.current_time() < lease.deadline:
                    lease.deadline = sent_at + self._timing.lease
