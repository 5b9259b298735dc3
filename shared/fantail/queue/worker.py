"""The worker's end of the queue: pull one key per free slot, run it under a lease, report, ack."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
import msgspec
import nats.errors
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from fantail import agreement
from fantail.agreement import Variables
from fantail.bus import Bus, NoAnswer
from fantail.deadline import CLEANUP_SECONDS
from fantail.messages import DONE, HELLO, Done, Empty, Hello, Lane, Welcome, Work
from fantail.queue.leases import Leases
from fantail.queue.stream import Timing, pull_subject
from fantail.telemetry import POD, log

LONGEST_RUN = 600.0  # Heartbeats would otherwise keep a hung run's key for ever.
LAST_TRIES = 8  # To reach a watcher, while leaving. They outlast a planned handover.

Run = Callable[[Work], Awaitable[Done]]


class Worker:
    def __init__(
        self, bus: Bus, lane: Lane, run: Run, *, slots: int, settings: Variables, drain_seconds: float, timing: Timing
    ) -> None:
        self._bus, self._lane, self._run, self._timing = bus, lane, run, timing
        self._hello = Hello(secrets.token_hex(8), lane, slots, agreement.fingerprint(settings), POD, settings)
        self._welcome = anyio.Event()  # Set while the watcher has our release and settings.
        self._drain_seconds = drain_seconds
        self._leases = Leases(bus, timing)
        self._runs: set[anyio.CancelScope] = set()
        self._abandoned = 0
        self.is_leaving = False
        self.on_peers: Callable[[int], None] = lambda _count: None

    async def work(self) -> None:
        """When cancelled on a live connection, it finishes the runs that it has."""
        renewing = anyio.CancelScope(shield=True)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._renew_leases, renewing)
            try:
                await self._run_slots()
            finally:
                renewing.cancel()

    async def _renew_leases(self, scope: anyio.CancelScope) -> None:
        with scope:
            await self._leases.keep_renewing()

    async def _run_slots(self) -> None:
        draining = 0
        try:
            async with anyio.create_task_group() as tasks:
                slots = [anyio.CancelScope(shield=True) for _ in range(self._hello.slots)]
                for scope in slots:
                    tasks.start_soon(self._slot, scope)
                try:
                    await self._greet()
                finally:
                    draining = self._leave(slots)
                    with anyio.CancelScope(shield=True), suppress(NoAnswer):
                        goodbye = msgspec.structs.replace(self._hello, slots=0)
                        await self._bus.ask(HELLO, goodbye, Welcome, timeout=0.5)
        finally:
            if draining:
                log.info("drained", finished=draining - self._abandoned, abandoned=self._abandoned)

    def _leave(self, slots: list[anyio.CancelScope]) -> int:
        """Gives how many runs it waits for."""
        self.is_leaving = True
        self._welcome.set()
        if not self._bus.client.is_connected:
            for scope in slots:
                scope.cancel()
            return 0
        deadline = anyio.current_time() + self._drain_seconds
        for scope in self._runs:
            scope.deadline = deadline
        for scope in slots:
            scope.deadline = deadline + CLEANUP_SECONDS + 1
        if self._runs:
            log.info("draining", runs=len(self._runs), seconds=self._drain_seconds)
        return len(self._runs)

    async def _greet(self) -> None:
        complaint: dict[str, Variables] = {}
        while True:
            try:
                welcome = await self._bus.ask(HELLO, self._hello, Welcome, timeout=2)
            except NoAnswer:
                await anyio.sleep(self._timing.hello / 5)
                continue
            differing = self._differences(welcome)
            if not differing:
                self._welcome.set()
                self.on_peers(welcome.workers)
            elif differing != complaint:
                log.warning("taking no work: the active watcher has another release or other settings", **differing)
                self._welcome = anyio.Event() if self._welcome.is_set() else self._welcome
            complaint = differing
            await anyio.sleep(self._timing.hello)

    def _differences(self, welcome: Welcome) -> dict[str, Variables]:
        if welcome.fingerprint == self._hello.fingerprint:
            return {}
        ours, theirs = self._hello.settings, welcome.settings
        names = agreement.differences(ours, theirs)
        return {name: {"here": ours.get(name, ""), "watcher": theirs.get(name, "")} for name in names}

    async def _slot(self, scope: anyio.CancelScope) -> None:
        with scope, suppress(nats.errors.ConnectionClosedError):
            while not self.is_leaving:
                inbox = await self._bus.client.subscribe(self._bus.client.new_inbox())
                await self._pull_until_unanswered(inbox)
                await inbox.unsubscribe()  # A late answer to that pull must not pass for the next one's.

    async def _pull_until_unanswered(self, inbox: Subscription) -> None:
        request = msgspec.json.encode({"batch": 1, "expires": int(self._timing.pull * 1e9)})
        while True:
            await self._welcome.wait()
            if self.is_leaving:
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
        with self._leases.hold(message.reply, since=asked_at) as lease:
            done = await self._outcome(work, message.metadata.num_delivered)
            if await self._finish(done):
                await message.ack()
        if lease.cancelled_caught:
            log.warning("lost the lease on a key, which will run again", key=str(work.key))

    async def _outcome(self, work: Work, deliveries: int) -> Done:
        if deliveries > 1:  # The server accepts stale acks, so two runs must never share a message.
            return Done(work.key, work.ticket, "abandoned")
        if work.fingerprint != self._hello.fingerprint or self.is_leaving:
            return Done(work.key, work.ticket, "stale")
        drain = anyio.CancelScope()
        self._runs.add(drain)
        try:
            with drain, anyio.fail_after(LONGEST_RUN):
                return await self._run(work)
        except Exception:  # One key's fault must not stop the others.
            log.exception("a run crashed", key=str(work.key))
            return Done(work.key, work.ticket, "failed")
        finally:
            self._runs.remove(drain)
        self._abandoned += 1
        log.warning("abandoned a run that outlasted FANTAIL_DRAIN_SECONDS; it will run again", key=str(work.key))
        return Done(work.key, work.ticket, "abandoned")

    async def _finish(self, done: Done) -> bool:
        """No answer, no ack: the watcher holds the timers, and must know."""
        tries_left = LAST_TRIES
        while tries_left:
            try:
                await self._bus.ask(DONE, done, Empty, timeout=2)
                return True
            except NoAnswer:
                tries_left -= self.is_leaving
                await anyio.sleep(self._timing.hello / 2)
        return False
