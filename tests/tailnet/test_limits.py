"""Our own pacing, and the server's."""

from functools import partial

import anyio
import pytest

from fantail.tailnet import bulkhead
from fantail.tailnet.breaker import SILENT_PAUSE, Breaker
from fantail.tailnet.client import TailnetClient
from fantail.tailnet.errors import RateLimited, TimedOut, Unavailable
from fantail.tailnet.rate_limiter import RateLimiter
from tailnet.standin import (
    DEVICE,
    DEVICES,
    NO_DEVICES,
    TOKEN,
    Clock,
    Connect,
    Held,
    StandIn,
    grant,
    page,
    refusal,
    text,
    together,
)

SLOW_DOWN = refusal(429, "slow down", retry_after="30")


async def limited(call) -> RateLimited:
    with pytest.raises(RateLimited) as raised:
        await call()
    return raised.value


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("where", ["token", "api"])
async def test_nothing_is_sent_during_a_pause(
    tailnet: TailnetClient, server: StandIn, clock: Clock, where, status
) -> None:
    pause = refusal(status, "slow down", retry_after="30")
    server.on("POST", TOKEN, *([pause] if where == "token" else []), grant("token"))
    server.on("GET", DEVICES, *([pause] if where == "api" else []), NO_DEVICES)

    first = await limited(tailnet.list_devices)
    sent = len(server.seen)
    clock.now += 10
    second = await limited(tailnet.list_devices)

    assert str(first) == str(second) == f"Tailscale API: listing devices: {status} slow down"
    assert (first.retry_after, second.retry_after, second.status) == (30, 20, status)
    assert len(server.seen) == sent
    clock.now += 20
    assert await tailnet.list_devices() == []


async def test_a_pause_reads_the_same_whoever_met_it(tailnet: TailnetClient, server: StandIn, clock: Clock) -> None:
    server.on("GET", DEVICES, SLOW_DOWN)
    server.on("DELETE", DEVICE, SLOW_DOWN)
    delete = partial(tailnet.delete_device, "n1")

    met_it = await limited(delete)
    clock.now += 30
    await limited(tailnet.list_devices)

    assert str(await limited(delete)) == str(met_it)


@pytest.mark.parametrize(
    ("answer", "seconds"),
    [
        (refusal(429, "", retry_after="86400"), 300),
        (refusal(429, "", retry_after="0"), 1),
        (refusal(429, "", retry_after="nan"), 5),
        (page(429), 5),
        (
            text(
                "",
                429,
                headers={"Date": "Thu, 01 Jan 2026 00:00:00 GMT", "Retry-After": "Thu, 01 Jan 2026 00:00:42 GMT"},
            ),
            42,
        ),
    ],
)
async def test_the_length_of_a_pause(tailnet: TailnetClient, server: StandIn, answer, seconds: int) -> None:
    server.on("GET", DEVICES, answer)
    assert (await limited(tailnet.list_devices)).retry_after == seconds


async def test_a_refused_probe_answers_for_everyone(tailnet: TailnetClient, server: StandIn, clock: Clock) -> None:
    server.on("GET", DEVICES, SLOW_DOWN)
    await limited(tailnet.list_devices)
    clock.now += 30

    errors = await together(32, tailnet.list_devices)

    assert {type(error) for error in errors} == {RateLimited}
    assert len(server.calls_to(DEVICES)) == 2


@pytest.mark.parametrize(("outcome", "failures"), [(NO_DEVICES, 0), (refusal(500, "oops"), 1)])
async def test_any_other_outcome_of_the_probe_lets_everyone_in(
    tailnet: TailnetClient, server: StandIn, clock: Clock, outcome, failures: int
) -> None:
    server.on("GET", DEVICES, SLOW_DOWN, outcome, NO_DEVICES)
    await limited(tailnet.list_devices)
    clock.now += 30

    outcomes = await together(32, tailnet.list_devices)

    assert sum(isinstance(outcome, Unavailable) for outcome in outcomes) == failures
    assert outcomes.count([]) == 32 - failures


async def test_a_late_success_does_not_end_a_pause(tailnet: TailnetClient, server: StandIn) -> None:
    server.on("GET", DEVICES, slow := Held(NO_DEVICES), SLOW_DOWN, NO_DEVICES)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(tailnet.list_devices)
        await slow.reached.wait()
        await limited(tailnet.list_devices)
        slow.release.set()
    assert (await limited(tailnet.list_devices)).retry_after == 30


async def test_a_cancelled_probe_is_replaced_by_exactly_one(clock: Clock) -> None:
    breaker = Breaker(clock)
    breaker.shut(seconds=0, status=429, reason="429")
    inside: list[anyio.CancelScope] = []

    async def enter() -> None:
        with anyio.CancelScope() as scope:
            async with breaker.admit("call"):
                inside.append(scope)
                await anyio.sleep_forever()

    async with anyio.create_task_group() as tasks:
        for _ in range(5):
            tasks.start_soon(enter)
        await anyio.wait_all_tasks_blocked()
        assert len(inside) == 1
        inside[0].cancel()
        await anyio.wait_all_tasks_blocked()
        assert len(inside) == 2
        tasks.cancel_scope.cancel()


async def seconds_for(calls: int, limiter: RateLimiter, clock: Clock) -> float:
    start = clock.now
    await together(calls, limiter.take)
    return clock.now - start


@pytest.mark.parametrize(("rate", "calls", "seconds"), [(10, 10, 0), (10, 30, 2), (0.25, 1, 0), (0.25, 3, 8)])
async def test_idleness_saves_up_only_one_second(clock: Clock, rate: float, calls: int, seconds: float) -> None:
    limiter = RateLimiter(rate, clock=clock, sleep=clock.sleep)
    await limiter.take()
    clock.now += 3600
    assert await seconds_for(calls, limiter, clock) == pytest.approx(seconds)


async def test_lowering_the_rate_lowers_the_burst(clock: Clock) -> None:
    limiter = RateLimiter(100, clock=clock, sleep=clock.sleep)
    await limiter.take()
    limiter.calls_per_second = 2
    assert await seconds_for(6, limiter, clock) == pytest.approx(2)


@pytest.mark.parametrize("rate", [0, -1, float("nan"), float("inf")])
def test_a_rate_must_be_positive_and_finite(rate: float) -> None:
    with pytest.raises(ValueError, match="positive number"):
        RateLimiter(rate)


async def test_clients_share_a_budget_for_tokens_too(connect: Connect, server: StandIn, clock: Clock) -> None:
    server.on("GET", DEVICES, NO_DEVICES)
    limiter = RateLimiter(1, clock=clock, sleep=clock.sleep)
    start = clock.now
    for _ in range(2):
        await connect(limiter=limiter).list_devices()
    assert (len(server.seen), clock.now - start) == (4, 3)


async def test_a_server_that_stops_answering_gets_one_probe_at_a_time(clock: Clock) -> None:
    breaker = Breaker(clock)

    async def call(error=None) -> None:
        async with breaker.admit("call"):
            if error:
                raise error

    with pytest.raises(TimedOut):
        await call(TimedOut("no answer"))
    with pytest.raises(Unavailable, match="stopped answering"):
        await call()
    clock.now += SILENT_PAUSE
    async with breaker.admit("probe"):
        with pytest.raises(Unavailable, match="stopped answering"):
            await call()
    await call()


async def test_callers_wait_behind_calls_that_end_but_not_behind_those_that_hang(monkeypatch) -> None:
    places = bulkhead.Bulkhead(1)

    async def call() -> None:
        async with places.admit("call"):
            await anyio.lowlevel.checkpoint()

    assert await together(20, call) == [None] * 20
    monkeypatch.setattr(bulkhead, "SILENCE_SECONDS", 0.01)
    async with places.admit("hanging"):
        with pytest.raises(Unavailable, match="no answer to the calls before"):
            await call()
