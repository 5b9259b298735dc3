"""Losing a service. How long each takes is the benchmark's to say."""

import time

import pytest

from fantail_sandbox.manifests import balancer

pytestmark = pytest.mark.faults


def images(world):
    return {found["spec"]["template"]["spec"]["containers"][0]["image"] for found in world.children("StatefulSet")}


async def with_standby(world, **settings):
    await world.operator.split()
    return world.operator.add("watcher", **settings)


@pytest.mark.parametrize("fault", ["freeze", "stop"])
async def test_a_standby_watcher_takes_over(world, fault):
    await with_standby(world)
    if ending := getattr(world.operator["watcher"], fault)():
        assert await ending == 0
    await world.apply(balancer())
    await world.until("a new edit is served", lambda: world.address("Service", "shop/till"))


async def test_mixed_settings_never_take_turns_on_a_template(world):
    new = {"PROXY_IMAGE": "tailscale/tailscale:next"}
    await with_standby(world, **new)
    world.operator.add("reconciler", **new)
    await world.until("the new reconciler stands by", lambda: "taking no work" in world.operator.output())
    await world.apply(*(balancer(f"app{n}") for n in range(10)))
    await world.until("all are served", lambda: len(world.device_names()) == 10)
    assert images(world) == {"tailscale/tailscale:v1.102.3"}

    await world.operator["watcher"].stop()
    await world.until("all have the new image", lambda: images(world) == {new["PROXY_IMAGE"]})
    await world.quiet()
    assert {found["metadata"]["generation"] for found in world.children("StatefulSet")} == {2}


async def test_a_status_outage_stops_neither_provisioning_nor_deletion(world):
    await world.operator.split()
    world.operator["status"].kill()
    await world.apply(balancer(), balancer("brief"))
    await world.until("both have joined", lambda: len(world.device_names()) == 2)
    await world.delete("Service", "shop/brief")
    await world.until("one has gone", lambda: not world.get("Service", "shop/brief"))
    world.operator["status"].start()
    await world.until("the other has its address", lambda: world.address("Service", "shop/till"))


async def test_reconcilers_share_one_budget_of_tailscale_calls(world):
    times = []

    async def note(call):
        times.append(time.monotonic())

    await world.operator.up("--reconcilers", "3", FANTAIL_TAILSCALE_RATE="12")
    await world.quiet(1)  # Each has heard of the others.
    world.api.hook = note
    await world.apply(*(balancer(f"app{n}") for n in range(40)))
    await world.until("all are served", lambda: len(world.device_names()) == 40)
    # A full bucket holds one second's worth, and a call may be held up on its way here.
    assert len(times) <= 12 * (times[-1] - times[0] + 1.5)
