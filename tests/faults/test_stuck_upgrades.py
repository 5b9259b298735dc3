"""Half of an upgrade. A Deployment replaces its old Pods only with ones that are ready."""

import aiohttp
import pytest

from fantail_sandbox.manifests import balancer

pytestmark = pytest.mark.faults

NEW = {"PROXY_FIREWALL_MODE": "nftables"}


@pytest.fixture
def start(bare_world, free_tcp_port_factory):
    """Starts a service with the new settings. Gives a function that waits until a path of its says something."""

    def started(service):
        port = free_tcp_port_factory()
        bare_world.operator.add(service, FANTAIL_HEALTH_PORT=str(port), **NEW)

        async def says(path, text):
            async def found():
                try:
                    async with aiohttp.request("GET", f"http://127.0.0.1:{port}{path}") as reply:
                        return text in "\n" + await reply.text()
                except aiohttp.ClientConnectionError:
                    return False

            await bare_world.until(f"the new {service}'s {path} says {text}", found)

        return says

    return started


async def served_with(world, name):
    """The firewall mode of a new proxy, which tells the set that made it."""
    await world.apply(balancer(name))
    await world.until("it is served", lambda: world.address("Service", f"shop/{name}"))
    [workload] = [one for one in world.children("StatefulSet") if one["metadata"]["name"].startswith(f"ts-{name}-")]
    variables = workload["spec"]["template"]["spec"]["containers"][0]["env"]
    return next(one["value"] for one in variables if one["name"] == "TS_DEBUG_FIREWALL_MODE")


async def test_a_new_reconciler_is_not_ready_before_its_watcher_is_active(bare_world, start):
    world = bare_world
    await world.operator.split()
    reconciler = start("reconciler")
    await world.until("it has met the old watcher", lambda: "taking no work" in world.operator.output())
    await reconciler("/readyz", "waits for an active watcher with its release and settings")
    assert await served_with(world, "before") == "auto"

    watcher = start("watcher")
    await watcher("/readyz", "\nok")
    await reconciler("/readyz", "waits for an active watcher")
    await world.operator.processes.pop("watcher").stop()
    await reconciler("/readyz", "\nok")
    assert await served_with(world, "after") == "nftables"


async def test_a_new_watcher_without_reconcilers_is_not_ready_and_gives_the_lease_back(bare_world, start):
    world = bare_world
    await world.operator.split()
    watcher = start("watcher")
    await watcher("/readyz", "waits for a reconciler with its release and settings")

    await world.operator.processes.pop("watcher").stop()
    await watcher("/metrics", "\nfantail_watcher_active 1")
    await watcher("/readyz", "waits for a reconciler with its release and settings")
    world.operator.add("watcher")
    assert await served_with(world, "till") == "auto"
    await watcher("/metrics", "\nfantail_watcher_active 0")
