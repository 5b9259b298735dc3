import pytest

from fantail.index import WHOLE, Part, Projection
from fantail.messages import Done
from fantail.objects import Key
from fantail.queue.read_ahead import ReadAhead
from fantail_watcher.cache import Cache
from fantail_watcher.causes import Cause
from fantail_watcher.contests import Contests
from fantail_watcher.scheduler import Priority, Scheduler

A, B, SECRET = Key("Connector", "", "a"), Key("Connector", "", "b"), Key("Secret", "tailscale", "s")


class Bench:
    def __init__(self):
        self.now, self.cache = 100.0, Cache()
        self.scheduler = Scheduler(self.cache, lambda: self.now, frozenset([A, B]))

    def take(self, after=0.01, slots=8):
        self.now += after
        self.scheduler.fire_timers()
        taken = self.scheduler.take("reconcile", slots)
        return taken and taken[0]

    def finish(self, key, outcome="ok", **fields):
        self.scheduler.finish(Done(key, self.scheduler.states[key].ticket, outcome, **fields))

    def running(self, key=A):
        self.scheduler.wake(key, Priority.EDIT)
        assert self.take() == key


@pytest.fixture
def bench():
    return Bench()


def test_an_edit_overtakes_a_resync_which_leaves_slots_free(bench):
    for number in range(100):
        bench.scheduler.wake(Key("Service", "", str(number)), Priority.RESYNC)
    assert [bool(bench.take()) for _ in range(3)] == [True, True, False]
    bench.scheduler.wake(A, Priority.EDIT)
    assert bench.take() == A


def test_a_dead_replica_goes_before_edits_and_past_the_window(bench):
    for number in range(100):
        bench.scheduler.wake(Key("Service", "", str(number)), Priority.EDIT)
    while bench.take():
        pass
    bench.scheduler.wake(A, Priority.URGENT)
    assert bench.take() == A


def test_timers_get_few_slots_until_a_dead_replica_is_withdrawn(bench):
    bench.scheduler.wake(A, Priority.URGENT)
    for number in range(100):
        bench.scheduler.wake(Key("Service", "", str(number)), Priority.TIMER)
    assert len(list(iter(bench.take, None))) == 2
    bench.finish(A)
    assert len(list(iter(bench.take, None))) == 7


def test_steady_edits_do_not_starve_the_rest(bench):
    bench.scheduler.wake(B, Priority.RESYNC)
    taken = []
    for _ in range(15):
        bench.scheduler.wake(A, Priority.EDIT)
        taken.append(bench.take(after=1))
        bench.finish(taken[-1])
    assert B in taken


def test_the_next_run_waits_until_the_cache_shows_the_last_ones_writes(bench):
    bench.running()
    bench.finish(A, wrote=[(SECRET, "7")])
    bench.scheduler.wake(A, Priority.EDIT)
    assert bench.take() is None
    bench.cache.put(SECRET, "7", Projection({WHOLE: Part({}, ())}))
    bench.scheduler.saw(SECRET)
    assert bench.take() == A


def test_a_write_that_never_shows_holds_its_key_only_briefly(bench):
    bench.running()
    bench.finish(A, wrote=[(SECRET, "7")], again=0)
    assert (bench.take(after=1), bench.take(after=5)) == (None, A)


def test_the_echo_of_a_write_yields_to_other_changes(bench):
    bench.cache.put(SECRET, "7", Projection({WHOLE: Part({}, ())}))
    bench.running()
    bench.scheduler.wake(A, Priority.CHANGE, Cause(SECRET, "7"))
    bench.finish(A, wrote=[(SECRET, "7")])
    bench.now += 1
    bench.scheduler.fire_timers()
    bench.scheduler.wake(B, Priority.CHANGE)
    assert [bench.take(), bench.take()] == [B, A]


def test_a_run_that_needs_no_echo_is_woken_only_by_news(bench):
    bench.cache.put(SECRET, "7", Projection({WHOLE: Part({}, ())}))
    bench.running()
    bench.scheduler.wake(A, Priority.CHANGE, Cause(SECRET, "7"))
    bench.finish(A, wrote=[(SECRET, "7")], needs_no_echo=True)
    assert bench.take(after=60) is None
    bench.scheduler.wake(A, Priority.CHANGE, Cause(SECRET, "8"))
    assert bench.take() == A


async def test_what_is_read_ahead_takes_one_round_trip_and_wakes_only_if_it_was_needed(bench):
    trips = []

    async def watcher(terms, subscribe):
        trips.append(terms)
        bench.scheduler.read(A, bench.scheduler.states[A].ticket, terms if subscribe else [])
        return [[("", term.encode())] for term in terms]

    bench.running()
    reader = ReadAhead(watcher, ["first", "second", "stale"])
    for terms, subscribe in [(["first"], True), (["second"], False), (["second"], True), (["new"], True)]:
        assert await reader(terms, subscribe) == [[("", terms[0].encode())]]
    assert trips == [["first", "second", "stale"], ["second"], ["new"]]
    bench.finish(A, unread=reader.unread)
    assert [term for term in ("first", "second", "stale", "new") if not bench.scheduler.readers({term})] == ["stale"]


def test_a_run_subscribes_to_what_it_read_and_to_nothing_older(bench):
    old, new = "old", "new"
    for term in (old, new):
        bench.running()
        bench.scheduler.read(A, bench.scheduler.states[A].ticket, [term])
        bench.finish(A)
    assert (bench.scheduler.readers({old}), bench.scheduler.readers({new})) == (set(), {A})


def test_a_key_that_keeps_killing_its_worker_backs_off_to_minutes_but_an_edit_runs_at_once(bench):
    bench.running()
    waits = []
    for _ in range(5):
        bench.finish(A, "abandoned")
        waits.append(bench.scheduler.fire_timers() - bench.now)
        assert bench.take(after=waits[-1]) == A
    assert waits == pytest.approx([0.25, 2, 16, 128, 300])
    bench.finish(A, "abandoned")
    bench.running()


def test_retry_after_outlasts_the_backoff(bench):
    bench.running()
    bench.finish(A, "failed", pause=30)
    assert (bench.take(after=29), bench.take(after=2)) == (None, A)


def test_a_key_that_nothing_wakes_is_forgotten(bench):
    gone = Key("Service", "shop", "gone")
    bench.running(gone)
    bench.finish(gone)
    assert gone not in bench.scheduler.states


def test_the_echo_of_a_failed_runs_write_does_not_shorten_its_backoff(bench):
    bench.running()
    waits = []
    for version in map(str, range(10, 15)):
        bench.cache.put(A, version, Projection({WHOLE: Part({}, ())}))
        bench.finish(A, "failed", wrote=[(A, version)])
        bench.scheduler.wake(A, Priority.EDIT, Cause(A, version))
        began = bench.now
        while not bench.take():
            pass
        waits.append(bench.now - began)
    assert waits == pytest.approx([0.1, 0.2, 0.4, 0.8, 1.6], abs=0.02)


def test_a_write_that_is_undone_again_and_again_waits_longer_each_time():
    contests, now, pauses = Contests(), 0, []
    for _ in range(12):
        contests.note(A, {"StatefulSet a": ["replicas"]}, now)
        pauses.append(contests.pauses(A, now).get("replicas", 0))
        now += pauses[-1]
    assert pauses == [0, 0, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]


def test_edits_back_and_forth_are_no_contest():
    contests = Contests()
    for now, write in enumerate(["up", "down"] * 5):
        contests.note(A, {"StatefulSet a": [write]}, now)
        assert contests.pauses(A, now) == {}
