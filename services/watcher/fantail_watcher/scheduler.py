"""Decides which key runs when. It does no I/O, and its clock is passed in."""

import heapq
import itertools
import math
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import get_args

from fantail.messages import Done, Lane, Outcome
from fantail.objects import Key, version_number
from fantail.telemetry import TraceContext
from fantail_kinds.watching import lane_of
from fantail_watcher.cache import Cache
from fantail_watcher.causes import MOST_LINKS, Cause
from fantail_watcher.contests import Contests

CATCH_UP_SECONDS = 5.0  # A write that the cache never shows must not hold its key for ever.
ACK_SECONDS = 0.002  # A worker reports before it acks, and until then the stream refuses the key.
STARVED_SECONDS = 10.0

# The first delay and the longest. A key that kills its worker costs others their runs, so it waits longer.
BACKOFF = {"stale": (0.005, 30.0), "failed": (0.1, 60.0), "abandoned": (0.25, 300.0)}


class Priority(IntEnum):
    URGENT = 0  # Traffic is being lost.
    EDIT = 1  # The object itself changed.
    CHANGE = 2  # Something that it reads changed.
    TIMER = 3  # A retry, or the echo of its own writes.
    RESYNC = 4


@dataclass(slots=True)
class State:
    wanted: Priority | None = None
    since: float = 0.0
    causes: list[Cause] = field(default_factory=list)
    ticket: str = ""  # While it has a message.
    looked: bool = False  # Whether that run has begun to read.
    wakes_during_run: dict[Key | None, tuple[Priority, Cause | None]] = field(default_factory=dict)  # During that run.
    wrote: dict[Key, str] = field(default_factory=dict)  # By the last run.
    ignores_echoes: bool = False  # Of those writes.
    behind_until: float = 0.0  # Set while the cache has not seen all of that.
    not_before: float = 0.0
    timer: float = math.inf
    alarm: float = math.inf
    failures: dict[Outcome, int] = field(default_factory=dict)  # Since it last ended well.
    failing_since: float = 0.0
    refusals: int = 0
    terms: set[str] = field(default_factory=set)
    edit_trace: TraceContext = field(default_factory=dict)
    edited_at: float | None = None
    ready: bool | None = None
    is_suspended: bool = False


class Scheduler:
    def __init__(self, cache: Cache, clock: Callable[[], float], permanent: frozenset[Key] = frozenset()) -> None:
        self._cache, self._clock, self._permanent = cache, clock, permanent
        self._readers: dict[str, set[Key]] = {}
        cache.summaries.has_readers = self._readers.__contains__
        self._writers: dict[Key, set[Key]] = {}  # By object, the keys that wait for the cache to see it.
        self._alarms: list[tuple[float, Key]] = []
        self._tickets = (f"{term}-{n}" for term in [secrets.token_hex(4)] for n in itertools.count())
        self._turn = False
        self._urgent: set[Key] = set()  # Of those that run.
        self.contests = Contests()
        self.states: dict[Key, State] = {}
        self.queues: dict[Lane, list[dict[Key, None]]] = {lane: [{} for _ in Priority] for lane in get_args(Lane)}
        self.running: dict[Lane, dict[Key, float]] = {lane: {} for lane in get_args(Lane)}

    def resync(self) -> None:
        for key in (*self._permanent, *self._cache.woken):
            self.wake(key, Priority.RESYNC)

    def readers(self, terms: set[str]) -> set[Key]:
        return {key for term in terms for key in self._readers.get(term, ())}

    def wake(self, key: Key, priority: Priority, cause: Cause | None = None) -> None:
        state = self.states.get(key) or self.states.setdefault(key, State())
        if state.ticket:
            origin = cause.key if cause else None
            state.wakes_during_run[origin] = (min(priority, state.wakes_during_run.get(origin, (priority,))[0]), cause)
            return
        if cause and _is_echo(cause, state):
            # After a failure its timer stands, or an error that is worded anew each time would defeat backoff.
            if state.failures or state.ignores_echoes:
                return
            priority, cause = Priority.TIMER, None
        self._want(key, state, priority)
        if cause and len(state.causes) < MOST_LINKS:
            state.causes.append(cause)
        if cause and cause.key == key and state.edited_at is None:
            state.edited_at = self._clock()
        self._place(key, state)

    def saw(self, obj: Key) -> None:
        """The cache has news of an object."""
        for key in self._writers.pop(obj, ()):
            if (state := self.states.get(key)) and state.behind_until:
                self._await_writes(key, state)
                self._place(key, state)

    def read(self, key: Key, ticket: str, terms: list[str]) -> None:
        """A run's first read sees all that has happened so far, and replaces what earlier runs subscribed to."""
        state = self.states.get(key) or self.states.setdefault(key, State())
        if ticket == state.ticket and not state.looked:
            state.looked = True
            state.wakes_during_run.clear()
            self._unsubscribe(key, state, state.terms)
        state.terms.update(terms)
        for term in terms:
            self._readers.setdefault(term, set()).add(key)

    def take(self, lane: Lane, slots: int) -> tuple[Key, State] | None:
        """The next key to publish. Few more are out than workers can run, so a new edit never queues behind many."""
        queues, out = self.queues[lane], len(self.running[lane])
        share = max(slots // 4, 1)
        for_timers = share if self._urgent else slots  # They would slow the runs that stop a loss of traffic.
        limits = (4 * slots, slots + share, slots + share, for_timers, share)
        heads = [next(iter(queue)) for queue, limit in zip(queues, limits, strict=True) if queue and out < limit]
        if not slots or not heads:
            return None
        key, now = heads[0], self._clock()
        self._turn = not self._turn
        if self._turn and not queues[Priority.URGENT]:
            waiting = (next(iter(queue)) for queue in reversed(queues) if queue)
            key = next((head for head in waiting if now - self.states[head].since > STARVED_SECONDS), key)
        state = self.states[key]
        for queue in queues:
            queue.pop(key, None)
        state.ticket, state.looked, state.timer = next(self._tickets), False, math.inf
        self.running[lane][key] = now
        if state.wanted is Priority.URGENT:
            self._urgent.add(key)
        return key, state

    def refused(self, key: Key, ticket: str) -> None:
        """The stream did not take the key, because an earlier message for it is still out."""
        state = self.states.get(key)
        if state and state.ticket == ticket:
            state.not_before = self._clock() + min(ACK_SECONDS * 2 ** min(state.refusals, 10), 1.0)
            state.refusals += 1
            self._release(key, state)

    def finish(self, done: Done) -> None:
        key, now = done.key, self._clock()
        for other in done.wakes:
            self.wake(other, Priority.TIMER)
        state = self.states.get(key) or self.states.setdefault(key, State())
        if done.ticket != state.ticket:  # An earlier watcher's message: what that run read is unknown.
            state.not_before = now + ACK_SECONDS
            self.wake(key, Priority.TIMER)
            return
        state.wanted, state.refusals, state.wrote = None, 0, dict(done.wrote)
        self._unsubscribe(key, state, state.terms.intersection(done.unread))
        state.ignores_echoes = done.needs_no_echo
        state.causes.clear()
        state.not_before = now + max(done.rest, ACK_SECONDS)
        state.failing_since = state.failing_since if state.failures else now
        if done.outcome == "ok":
            state.failures.clear()
        else:
            state.failures[done.outcome] = state.failures.get(done.outcome, 0) + 1
        state.timer = now + _delay(done, state.failures.get(done.outcome, 0))
        self.contests.note(key, done.writes, now)
        state.behind_until = now + CATCH_UP_SECONDS
        self._await_writes(key, state)
        self._release(key, state)
        if state.wanted is None and done.outcome == "ok" and done.again != 0:
            self._forget_if_unused(key, state)

    def fire_timers(self) -> float:
        """Act on the timers that are due. Gives the time of the next."""
        now = self._clock()
        while self._alarms and self._alarms[0][0] <= now:
            due, key = heapq.heappop(self._alarms)
            state = self.states.get(key)
            if state is None or state.alarm != due:
                continue
            state.alarm = math.inf
            if state.behind_until <= now:
                state.behind_until = 0.0
            if state.timer <= now:
                state.timer = math.inf
                self._want(key, state, Priority.TIMER)
            self._place(key, state)
        return self._alarms[0][0] if self._alarms else math.inf

    def _want(self, key: Key, state: State, priority: Priority) -> None:
        if state.wanted is None:
            state.wanted, state.since = priority, self._clock()
        elif priority < state.wanted:
            self.queues[lane_of(key)][state.wanted].pop(key, None)
            state.wanted = priority

    def _release(self, key: Key, state: State) -> None:
        state.ticket = ""
        del self.running[lane_of(key)][key]
        self._urgent.discard(key)
        wakes_during_run, state.wakes_during_run = state.wakes_during_run, {}
        for priority, cause in wakes_during_run.values():
            self.wake(key, priority, cause)
        self._place(key, state)

    def _place(self, key: Key, state: State) -> None:
        """Queue a key if it may run now, else set an alarm for when that can change."""
        if state.ticket:
            return
        due = state.timer if state.wanted is None else state.behind_until or state.not_before
        if state.wanted is not None and not state.behind_until and due <= self._clock():
            self.queues[lane_of(key)][state.wanted][key] = None
        elif due < state.alarm:
            state.alarm = due
            heapq.heappush(self._alarms, (due, key))
            if len(self._alarms) > 2 * len(self.states) + 100:  # Superseded alarms would pile up.
                self._alarms = sorted((s.alarm, k) for k, s in self.states.items() if s.alarm < math.inf)

    def _await_writes(self, key: Key, state: State) -> None:
        unseen = [obj for obj, version in state.wrote.items() if not self._cache.has_seen(obj, version)]
        for obj in unseen:
            self._writers.setdefault(obj, set()).add(key)
        if not unseen:
            state.behind_until = 0.0

    def _forget_if_unused(self, key: Key, state: State) -> None:
        if key not in self._cache.woken and key not in self._permanent:
            self._unsubscribe(key, state, state.terms)
            del self.states[key]

    def _unsubscribe(self, key: Key, state: State, terms: set[str]) -> None:
        for term in terms:
            self._readers[term].discard(key)
            if not self._readers[term]:
                del self._readers[term]
        state.terms = state.terms - terms


def _is_echo(cause: Cause, state: State) -> bool:
    """A run can write an object more than once, and each write is conditional on the one before."""
    return cause.key in state.wrote and version_number(cause.version) <= version_number(state.wrote[cause.key])


def _delay(done: Done, failures: int) -> float:
    """Seconds until the key runs again by itself."""
    if done.outcome == "ok":
        return math.inf if done.again is None else done.again
    first, longest = BACKOFF[done.outcome]
    growth = 8 if done.outcome == "abandoned" else 2
    return float(max(min(first * growth ** min(failures - 1, 20), longest), done.pause))
