"""The active watcher's side of the queue: publishes work, answers views, and hears how runs ended."""

import secrets
import time
from typing import get_args

import anyio
import msgspec
from anyio.abc import TaskGroup

from fantail.bus import Bus, BusLost, NoAnswer
from fantail.messages import DONE, HELLO, VIEW, Done, Empty, Hello, Lane, ViewReply, ViewRequest, Welcome, Work
from fantail.objects import Key
from fantail.queue.stream import Stream, publish
from fantail.telemetry import TraceContext, is_tracing
from fantail_watcher import metrics
from fantail_watcher.cache import Cache, Delta
from fantail_watcher.causes import Cause, queue_span
from fantail_watcher.scheduler import Priority, Scheduler, State

PAGE_BYTES = 512 << 10  # Half of NATS's default limit.
PAGE_SECONDS = 30.0
WORKER_SILENCE = 3.0
OVERDUE_SECONDS = 10.0
STUCK_SECONDS = 15.0

_Items = list[tuple[int, str, msgspec.Raw]]


class Dispatcher:
    """Lasts for one connection and one hold of the Lease, and starts with a resync."""

    def __init__(self, bus: Bus, stream: Stream, cache: Cache, fingerprint: str, permanent: frozenset[Key]) -> None:
        self._bus, self._stream, self._cache, self._fingerprint = bus, stream, cache, fingerprint
        self._workers: dict[str, tuple[Hello, float]] = {}
        self._pages: dict[str, tuple[_Items, float]] = {}
        self._news = anyio.Event()
        self.scheduler = Scheduler(cache, time.monotonic, permanent)
        self.scheduler.resync()

    def changed(self, key: Key, version: str, delta: Delta) -> None:
        cause = Cause(key, version)
        for woken in self.scheduler.readers(delta.terms) | delta.wakes:
            priority = Priority.URGENT if delta.urgent else Priority.EDIT if woken == key else Priority.CHANGE
            self.scheduler.wake(woken, priority, cause)
        self.scheduler.saw(key)
        self._news.set()

    async def run(self) -> None:
        await self._stream.prepare(self._bus)
        async with anyio.create_task_group() as tasks:
            # No queue group: a predecessor that froze is still subscribed, and would swallow its share.
            await tasks.start(self._bus.respond, VIEW, ViewRequest, self._view, "")
            await tasks.start(self._bus.respond, DONE, Done, self._done, "")
            await tasks.start(self._bus.respond, HELLO, Hello, self._hello, "")
            tasks.start_soon(self._repeat_overdue)
            while True:
                self._news = anyio.Event()
                due = self.scheduler.fire_timers()
                for lane in get_args(Lane):
                    self._dispatch(lane, tasks)
                with anyio.move_on_after(max(due - time.monotonic(), 0.001)):
                    await self._news.wait()

    def slots(self, lane: Lane) -> list[int]:
        """Those of each worker that agrees with us and was heard from lately."""
        recent = time.monotonic() - WORKER_SILENCE
        return [hello.slots for hello, at in self._workers.values() if hello.lane == lane and at > recent]

    def _dispatch(self, lane: Lane, tasks: TaskGroup) -> None:
        slots = sum(self.slots(lane))
        while taken := self.scheduler.take(lane, slots):
            key, state = taken
            now = time.monotonic()
            edited = None if state.edited_at is None else now - state.edited_at
            work = Work(
                key,
                state.ticket,
                self._fingerprint,
                _trace(key, state),
                edited,
                stuck=bool(state.failures) and now - state.failing_since > STUCK_SECONDS,
                is_retry=bool(state.failures),
                contested=self.scheduler.contests.pauses(key, now),
            )
            tasks.start_soon(self._publish, lane, work)

    async def _publish(self, lane: Lane, work: Work) -> None:
        if not await self._send(lane, work):
            self.scheduler.refused(work.key, work.ticket)
            self._news.set()

    async def _send(self, lane: Lane, work: Work) -> bool:
        try:
            return await publish(self._bus, lane, work)
        except NoAnswer as error:  # Nobody knows what the stream holds now, so start afresh.
            raise BusLost(str(error)) from None

    async def _repeat_overdue(self) -> None:
        """A purged stream loses messages without a word. One that is still there refuses its twin."""
        while True:
            await anyio.sleep(OVERDUE_SECONDS / 2)
            for lane, running in self.scheduler.running.items():
                overdue = [key for key, since in running.items() if time.monotonic() - since > OVERDUE_SECONDS]
                if overdue:
                    await self._stream.prepare(self._bus)
                for key in overdue:
                    if key in running:
                        await self._send(lane, Work(key, self.scheduler.states[key].ticket, self._fingerprint))

    async def _hello(self, hello: Hello) -> Welcome:
        now = time.monotonic()
        self._workers = {name: entry for name, entry in self._workers.items() if now - entry[1] < WORKER_SILENCE}
        self._workers.pop(hello.worker, None)
        if hello.slots and hello.fingerprint == self._fingerprint:
            self._workers[hello.worker] = (hello, now)
        self._news.set()
        return Welcome(self._fingerprint, len(self.slots(hello.lane)))

    async def _done(self, done: Done) -> Empty:
        state = self.scheduler.states.get(done.key)
        if state and done.outcome != "stale":
            metrics.record_readiness(done, state)
        self.scheduler.finish(done)
        self._news.set()
        return Empty()

    async def _view(self, request: ViewRequest) -> ViewReply:
        if request.page:
            if request.page not in self._pages:
                raise NoAnswer("the watcher no longer has the rest of this view")
            return self._page(self._pages.pop(request.page)[0])
        self.scheduler.read(request.key, request.ticket, request.terms if request.subscribe else [])
        return self._page(
            [
                (index, version, msgspec.Raw(body))
                for index, term in enumerate(request.terms)
                for version, body in self._cache.answer(term)
            ]
        )

    def _page(self, items: _Items) -> ViewReply:
        size = 0
        for count, (_, _, body) in enumerate(items):
            size += len(body) + 32
            if size > PAGE_BYTES and count:
                now, token = time.monotonic(), secrets.token_hex(8)
                self._pages = {name: page for name, page in self._pages.items() if now - page[1] < PAGE_SECONDS}
                self._pages[token] = (items[count:], now)
                return ViewReply(items[:count], token)
        return ViewReply(items)


def _trace(key: Key, state: State) -> TraceContext:
    waited = time.monotonic() - state.since
    metrics.QUEUE_WAIT.labels(Priority(state.wanted or 0).name.lower()).observe(waited)
    if not is_tracing():
        return {}
    edited = any(cause.key == key for cause in state.causes)
    trace = queue_span(key, state.causes, {} if edited else state.edit_trace, waited)
    if edited:
        state.edit_trace = trace
    return trace
