"""`fantail uninstall`, run as an administrator would."""

import anyio
import pytest

from deploy import everything
from fantail import well_known
from fantail_sandbox.manifests import balancer
from fantail_sandbox.objects import is_child
from fantail_sandbox.runner import FANTAIL
from fantail_sandbox.world import World

pytestmark = pytest.mark.journeys


async def uninstall(world: World, *flags: str) -> tuple[int, str]:
    environment = world.operator.environment()
    done = await anyio.run_process([*FANTAIL, "uninstall", *flags], env=environment, check=False)
    return done.returncode, (done.stdout + done.stderr).decode()


def finalizers(world: World) -> list[str]:
    return [name for obj in world.mirror.everything() for name in obj["metadata"].get("finalizers", [])]


async def test_it_lists_first_and_then_removes_every_trace(world: World) -> None:
    await everything.apply(world)
    await everything.served(world)
    world.operator.kill()
    await world.delete("Lease", "tailscale/fantail-watcher")
    devices, before = [*world.tailnet.devices, *world.api.tailnets["second"].devices], len(world.writes())

    status, said = await uninstall(world)
    assert status == 0, said
    assert [device for device in devices if f"delete device {device}" not in said] == []
    assert "svc:checkout" in said
    assert world.writes()[before:] == []

    status, said = await uninstall(world, "--yes", "--timeout", "60")
    assert status == 0, said
    await world.until(
        "no finalizer or child is left",
        lambda: not finalizers(world) and not any(map(is_child, world.mirror.everything())),
    )
    for tailnet in world.api.tailnets.values():
        assert (tailnet.devices, tailnet.services, tailnet.unused_keys) == ({}, {}, {})
    assert await everything.admission_policies(world) == []
    await world.until("its identity has gone", lambda: not world.get("ConfigMap", "tailscale/fantail-identity"))
    assert [where for where in world.applied if not world.get(*where)] == []
    assert [where for where in everything.ADDRESSED if world.address(*where)] == []
    assert [where for where, ready in everything.READY.items() if world.holds(*where, ready)] == []
    await world.leaves_nothing()  # With no operator, nothing holds up a deletion.


async def test_it_refuses_what_would_do_harm_and_can_keep_the_proxies(world: World) -> None:
    await world.apply(balancer("till"))
    await world.until("it has an address", lambda: world.address("Service", "shop/till"))
    await world.edit("Service", "shop/till", {"metadata": {"finalizers": [well_known.FINALIZER, "example.com/other"]}})
    [pod] = world.pods("till")

    status, said = await uninstall(world, "--yes")
    assert (status, "an operator still runs" in said) == (1, True), said
    world.operator.kill()
    await world.delete("Lease", "tailscale/fantail-watcher")
    status, said = await uninstall(world, "--yes", "--namespace", "shop")
    assert (status, "check --namespace" in said) == (1, True), said
    world.sandbox.write_credentials("mistyped")
    status, said = await uninstall(world, "--yes")
    assert (status, "Traceback" in said) == (1, False), said
    assert well_known.FINALIZER in finalizers(world)

    status, said = await uninstall(world, "--yes", "--keep-proxies")
    assert status == 0, said
    await world.until("only the other finalizer is left", lambda: finalizers(world) == ["example.com/other"])
    assert (world.pods("till"), world.device_names()) == ([pod], ["shop-till"])
    await world.edit("Service", "shop/till", {"metadata": {"finalizers": None}})
