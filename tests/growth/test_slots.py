"""Up to the most slots that the settings allow, each reading a large view at once, on a real nats-server."""

import pytest

from fantail.bus import Bus
from fantail.messages import VIEW
from fantail.queue.stream import Timing
from fantail_sandbox.waiting import until
from workqueue import rig as rigging
from workqueue.rig import key, open_rig

VIEW_BYTES = 400 << 10
SLOW_CONSUMER_BYTES = 64 << 20  # nats-server's default `max_pending`.


class Pages:
    """How many have been asked for and have not arrived."""

    def __init__(self, monkeypatch):
        self.out = self.most = 0
        ask = Bus.ask

        async def counting(bus, subject, *arguments, **options):
            self.out += subject == VIEW
            self.most = max(self.most, self.out)
            try:
                return await ask(bus, subject, *arguments, **options)
            finally:
                self.out -= subject == VIEW

        monkeypatch.setattr(Bus, "ask", counting)


@pytest.mark.journeys
@pytest.mark.parametrize("slots", [64, 512])
async def test_the_bytes_on_their_way_to_a_worker_do_not_grow_with_its_slots(slots, tmp_path, monkeypatch):
    monkeypatch.setattr(rigging, "TIMING", Timing())  # The real lease, which heartbeats must keep up behind the pages.
    pages, runs = Pages(monkeypatch), []

    async def run(which, value):
        runs.append((which, len(value)))

    async with open_rig(tmp_path) as rig:
        rig.worker(run, slots=slots)
        await until("the worker is known", lambda: rig.dispatcher and rig.dispatcher.workers.slots("reconcile"))
        dispatcher = rig.dispatcher
        for number in range(slots):
            rig.set(key(number), "x" * VIEW_BYTES)
        await until("every key has run", lambda: len(set(runs)) == slots)
        assert rig.dispatcher is dispatcher
    assert pages.most * VIEW_BYTES < SLOW_CONSUMER_BYTES / 8
    assert sorted(runs) == sorted((key(number), VIEW_BYTES) for number in range(slots))
    assert "slow consumer" not in (tmp_path / "log").read_text().lower()
