"""With kubelets that refresh volumes too seldom for any test to see it."""

import pytest

from fantail_sandbox.manifests import DOORS, EXITS, backend, balancer, egress, ingress, resource
from fantail_sandbox.objects import NAMESPACE, annotations, encoded

pytestmark = pytest.mark.journeys

AN_HOUR = 3600


async def test_new_members_are_served_and_then_it_rests(world):
    world.nodes.volume_seconds = AN_HOUR
    await world.apply(DOORS, EXITS, backend())
    for group in ("doors", "exits"):
        await world.until(f"{group} is ready", lambda name=group: world.holds("ProxyGroup", name, "ProxyGroupReady"))
    started = world.nodes.pods_started

    await world.apply(egress(proxy_group="exits"), balancer(proxy_group="doors"), ingress(proxy_group="doors"))
    await world.until("ledger is routed", lambda: world.holds("Service", "shop/ledger", "TailscaleEgressSvcReady"))
    await world.until("till has an address", lambda: world.address("Service", "shop/till"))
    await world.until("front has an address", lambda: world.address("Ingress", "shop/front"))
    assert world.nodes.pods_started == started
    await world.rests()


async def test_a_change_that_nobody_announces_waits_for_the_period(world):
    world.nodes.volume_seconds = AN_HOUR
    await world.apply(resource("ProxyGroup", "exits", "{type: egress, replicas: 1}"))
    await world.until("it is ready", lambda: world.holds("ProxyGroup", "exits", "ProxyGroupReady"))
    await world.cluster.patch("ProxyGroup", "exits", {"metadata": {"annotations": {"fantail/suspend": "true"}}})
    await world.quiet()

    await world.cluster.patch(
        "Secret", f"{NAMESPACE}/exits-0-config", encoded({"cap-999.hujson": '{"Hostname":"new"}'})
    )
    await world.quiet()
    assert world.device_names() == ["exits-0"]

    world.nodes.volume_seconds = 3
    await world.until("the proxy has read it", lambda: world.device_names() == ["new"])
    assert "fantail/remount" not in annotations(world.get("Pod", f"{NAMESPACE}/exits-0"))
