"""The active watcher's side of the queue: publishes work, answers views, and hears how runs ended."""

import secrets
import time
from typing import get_args

import anyio
import msgspec
from anyio.abc import TaskGroup

from fantail import agreement
from fantail.bus import Bus, BusLost, NoAnswer
from fantail.messages import (
    DONE,
    VIEW,
    Done,
    Empty,
    Hello,
    Lane,
    ViewReply,
    ViewRequest,
    Welcome,
    Work,
)
from fantail.objects import Key
from fantail.queue.stream import Stream, publish
from fantail.telemetry import TraceContext, exemplar, is_tracing
from fantail_watcher import metrics
from fantail_watcher.cache import Cache, Delta
from fantail_watcher.causes import Cause, queue_span
from fantail_watcher.drift import Drift
from fantail_watcher.edits import Edit, Edits
from fantail_watcher.scheduler import Priority, Scheduler, State
from fantail_watcher.workers import Workers

PAGE_BYTES = 512 << 10  # Half of NATS's default limit.
PAGE_SECONDS = 30.0
OVERDUE_SECONDS = 10.0
STUCK_SECONDS = 15.0
MOST_LIKELY_READS = 40

_Items = list[tuple[int, str, msgspec.Raw]]


class Dispatcher:
    """Lasts for one connection and one hold of the Lease, and starts with a resync."""

    def __init__(
        self,
        bus: Bus,
        stream: Stream,
        cache: Cache,
        workers: Workers,
        permanent: frozenset[Key],
        overdue_seconds: float,
    ) -> None:
        self._bus, self._stream, self._cache = bus, stream, cache
        self._fingerprint, self._followed = workers.fingerprint, agreement.to_follow(workers.settings)
        self._pages: dict[str, tuple[_Items, float]] = {}
        self._news = anyio.Event()
        self._edits, self._drift = Edits(overdue_seconds), Drift()
        self.workers = workers
        self.scheduler = Scheduler(cache, time.monotonic, permanent)
        self.scheduler.resync()

    def changed(self, key: Key, version: str, delta: Delta) -> None:
        cause = Cause(key, version)
        if delta.edit and is_tracing():
            self._edits.begin(cause, delta.edit)
        elif delta.is_withdrawn:
            self._edits.end(key, "deleted")
        if delta.bodies and key not in delta.wakes:
            self._drift.note(delta.wakes, key, version, *delta.bodies)
        for woken in self.scheduler.readers(delta.terms) | delta.wakes:
            priority = Priority.URGENT if delta.urgent else Priority.EDIT if woken == key else Priority.CHANGE
            self.scheduler.wake(woken, priority, cause)
        self.scheduler.saw(key)
        self._news.set()

    async def run(self) -> None:
        try:
            await self._stream.prepare(self._bus)
            await self._serve()
        finally:
            self._edits.interrupt()

    async def _serve(self) -> None:
        async with anyio.create_task_group() as tasks:
            await tasks.start(self._bus.respond_in_turn, VIEW, ViewRequest, self._view)
            await tasks.start(self._bus.respond_in_turn, DONE, Done, self._done)
            tasks.start_soon(self._repeat_overdue)
            while True:
                self._news = anyio.Event()
                due = min(self.scheduler.fire_timers(), self._edits.end_overdue())
                for lane in get_args(Lane):
                    self._dispatch(lane, tasks)
                with anyio.move_on_after(max(due - time.monotonic(), 0.001)):
                    await self._news.wait()

    def _dispatch(self, lane: Lane, tasks: TaskGroup) -> None:
        slots = sum(self.workers.slots(lane))
        while taken := self.scheduler.take(lane, slots):
            tasks.start_soon(self._publish, lane, self._work(*taken))

    def _work(self, key: Key, state: State) -> Work:
        now, edit = time.monotonic(), self._edits.open.get(key)
        if edit:
            edit.ticket = state.ticket
        waited = now - state.since
        trace = _trace(key, state, edit, waited) if is_tracing() else {}
        metrics.QUEUE_WAIT.labels(Priority(state.wanted or 0).name.lower()).observe(waited, exemplar(trace))
        return Work(
            key,
            state.ticket,
            self._fingerprint,
            trace,
            edited=None if state.edited_at is None else now - state.edited_at,
            stuck=bool(state.failures) and now - state.failing_since > STUCK_SECONDS,
            is_retry=bool(state.failures),
            contested=self.scheduler.contests.pauses(key, now),
            followed=self._followed,
            edited_children=self._drift.edited_children(key, state.wrote),
            is_new_edit=edit is not None and not edit.has_run,
            likely_reads=list(state.terms) if len(state.terms) <= MOST_LIKELY_READS else [],
        )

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
                        ticket = self.scheduler.states[key].ticket
                        await self._send(lane, Work(key, ticket, self._fingerprint, followed=self._followed))

    async def greet(self, hello: Hello) -> Welcome:
        self._news.set()
        return self.workers.greet(hello)

    async def _done(self, done: Done) -> Empty:
        state = self.scheduler.states.get(done.key)
        if state and done.outcome != "stale":
            metrics.record_readiness(done, state)
        if done.outcome == "abandoned":
            metrics.ABANDONED.inc()
        if done.had_subject and done.wrote:
            self._cache.note_writes(done.key, [version for _, version in done.wrote])
        self._drift.finish(done)
        self.scheduler.finish(done)
        if (edit := self._edits.open.get(done.key)) and edit.ticket != done.ticket:
            # That run may have read the edit, but is in another trace. The edit gets a run in its own.
            self.scheduler.wake(done.key, Priority.EDIT)
        elif edit:
            self._edits.note(edit, done)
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


def _trace(key: Key, state: State, edit: Edit | None, waited: float) -> TraceContext:
    """Until an edit has taken effect, all its key's runs are in its trace. Later ones link to it."""
    traces = [cause.trace() for cause in state.causes if not (edit and cause is edit.cause)]
    if edit:
        state.edit_trace = edit.trace
        return queue_span(key, [edit.trace, *traces], {}, waited)
    return queue_span(key, traces, state.edit_trace, waited)
