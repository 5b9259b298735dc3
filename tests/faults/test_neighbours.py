"""Other controllers, and other tailnets."""

import anyio
import pytest

from fantail_sandbox.control_plane import Listen
from fantail_sandbox.manifests import balancer, resource, second_tailnet
from fantail_sandbox.objects import ref
from fantail_sandbox.tailnet_api import open_tailnet_api
from fantail_sandbox.waiting import background

pytestmark = pytest.mark.faults

MERGE_PATCH = "application/merge-patch+json"
FAR = "{exitNode: true, tailnet: second}"


async def test_a_field_that_another_controller_keeps_undoing_is_named_with_its_manager(world):
    await world.apply(balancer())
    await world.until("it is served", lambda: world.address("Service", "shop/till"))
    where, reverts = ref(*world.children("StatefulSet")), []

    async def keep_scaling_down():
        path = world.cluster.path("StatefulSet", where) + "?fieldManager=downscaler"
        while True:
            await world.until("it is scaled up", lambda: world.get("StatefulSet", where)["spec"]["replicas"], 600)
            reverts.append(await world.cluster.request("PATCH", path, {"spec": {"replicas": 0}}, MERGE_PATCH))
            await world.mirror.has_seen(reverts[-1])

    async with background() as tasks:
        tasks.start_soon(keep_scaling_down)
        await world.explains("Service", "shop/till", "downscaler keeps undoing spec.replicas of StatefulSet")
        await world.quiet(3)
    assert len(reverts) <= 7
    await world.until("it heals once the other gives up", lambda: world.get("StatefulSet", where)["spec"]["replicas"])


async def test_a_tailnet_that_hangs_leaves_slots_for_the_others(world):
    """Were all slots taken, the healthy Service would wait until some call to the other tailnet had timed out."""
    async with open_tailnet_api(Listen()) as far:
        await world.operator.up(FANTAIL_SLOTS="8")
        world.nodes.running = False
        await world.apply(second_tailnet(far.url), resource("Connector", "first", FAR))
        await world.until("the Tailnet is in use", lambda: far.tailnets["second"].minted)
        hanging, release = [], anyio.Event()

        async def hang(call):
            hanging.append(call)
            await release.wait()

        far.hook = hang
        names = [f"far{n}" for n in range(40)]
        await world.apply(*(resource("Connector", name, FAR) for name in names))
        await world.until("calls hang", lambda: len(hanging) >= 6)
        await world.apply(balancer())
        await world.until("the healthy tailnet's Service has its proxy", lambda: world.children("StatefulSet", "till"))
        assert len(hanging) == 6

        release.set()
        await world.leaves_nothing(60)
