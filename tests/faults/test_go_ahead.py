"""What Fantail stops at, as an administrator meets it."""

import pytest

from cli.shell import against, checks
from fantail_sandbox.manifests import DOORS, backend, balancer, ingress, resource

pytestmark = pytest.mark.faults


async def test_orphans_are_listed_then_held_at_the_limit_and_go_with_a_go_ahead(world):
    names = [f"app{n}" for n in range(4)]
    await world.apply(*map(balancer, names))
    await world.until("all are served", lambda: all(world.address("Service", f"shop/{name}") for name in names))
    world.operator.kill()
    for name in names:
        await world.force_delete("Service", f"shop/{name}")
    await world.operator.restart()
    await world.explains("ConfigMap", "tailscale/fantail-identity", "Service shop/app3 is absent")
    assert "Service shop/app3 is absent; what is left of it is kept for 3" in (await checks(world))["Orphaned children"]

    settings = {"FANTAIL_ORPHAN_GRACE_SECONDS": "0", "FANTAIL_DESTRUCTION_LIMIT": "2"}
    await world.until("their Pods have stopped", lambda: not world.pods() and not world.children("StatefulSet"))
    await world.operator.restart(**settings)
    await world.explains("ConfigMap", "tailscale/fantail-identity", "destroying has stopped")
    assert (await checks(world))["Destructions"].startswith("failed")
    listing = (await against(world, "go-ahead", credentials=True, **settings)).stdout
    assert "because Service shop/app3 did not come back" in listing
    await world.quiet(4)  # Longer than the ledger's notice.
    assert len(world.device_names()) == 4

    assert (await against(world, "go-ahead", "--yes", credentials=True, **settings)).exit_code == 0
    await world.until("they have gone", lambda: not world.device_names())
    await world.leaves_nothing()  # Now, since the closing check runs with the default grace period.


async def test_credentials_for_another_tailnet_change_nothing_in_either_until_a_go_ahead(world):
    await world.apply(DOORS, backend(), ingress(proxy_group="doors"), balancer(), balancer("brief"))
    await world.until(
        "all are served", lambda: len(world.device_names()) == 4 and world.address("Ingress", "shop/front")
    )
    await world.quiet()
    writes, pods = len(world.tailnet_writes()), world.pods("till")
    (world.sandbox.folder / "client_id").write_text("second")
    (world.sandbox.folder / "client_secret").write_text("second-secret")
    await world.operator.restart(FANTAIL_AUDIT_SECONDS="1")
    await world.apply(balancer("new"))
    await world.delete("Service", "shop/brief")
    for name in ("new", "brief"):
        await world.explains("Service", f"shop/{name}", "taken for another tailnet's")
    assert (await checks(world))["Same tailnet"].startswith("failed")
    assert "Nothing was changed" in (await against(world, "go-ahead", "--other-tailnet")).stdout
    assert (len(world.tailnet_writes()), world.pods("till")) == (writes, pods)

    await against(world, "go-ahead", "--other-tailnet", "--yes")
    await world.until("the new one joins the other tailnet", lambda: "shop-new" in world.device_names("second"))
    world.tailnet.clear()  # As `go-ahead` warns, nobody cleans up there.
    await world.leaves_nothing()


@pytest.mark.parametrize("kind", ["ProxyGroup", "Recorder"])
async def test_a_finalizer_removed_by_force_leaks_no_device(world, kind):
    await world.operator.split()
    await world.apply(resource(kind, "pair", "{type: egress}" if kind == "ProxyGroup" else "{enableUI: true}"))
    await world.until("it has joined", world.device_names)
    await world.quiet()
    world.operator["reconciler"].kill()
    await world.force_delete(kind, "pair")
    await world.until("the garbage collector has taken its Secrets", lambda: not world.children("Secret"))
    world.operator["reconciler"].start()
    await world.until("its devices have gone", lambda: not world.device_names())
