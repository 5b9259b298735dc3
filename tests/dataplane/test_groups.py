"""What is on a group is still served after one replica is killed, and by that replica once it is back."""

import contextlib
from collections.abc import AsyncIterator

import pytest

from dataplane.scenery import (
    FROM_CART,
    FROM_LAPTOP,
    endpoint_count,
    exposed,
    group,
    hosts_of,
    in_cluster,
    published,
    to_laptop,
)
from fantail_sandbox.dataplane.clients import PATIENCE
from fantail_sandbox.dataplane.world import RealWorld
from fantail_sandbox.manifests import ingress


@contextlib.asynccontextmanager
async def killed(world: RealWorld, replica: str) -> AsyncIterator[None]:
    """With no time to say goodbye, and with no successor until the block ends."""
    pod = world.running(replica)
    world.kubelet.running = False
    try:
        await world.delete("Pod", f"tailscale/{replica}", gracePeriodSeconds=0)
        await world.until(f"{replica} is dead", lambda: pod.ended)
        yield
    finally:
        world.kubelet.heal()


async def test_an_egress_service_outlives_either_replica(world: RealWorld) -> None:
    await world.apply(group("exits", "egress"), to_laptop("payroll", proxy_group="exits"))
    for replica in ("exits-0", "exits-1"):
        await world.until("both replicas serve it", lambda: endpoint_count(world, "payroll") == 2, PATIENCE)
        await world.until("it is ready", lambda: world.holds("Service", "shop/payroll", "TailscaleEgressSvcReady"))
        assert await world.inside.reaches(in_cluster("payroll")) == FROM_LAPTOP

        async with killed(world, replica):
            await world.until("the dead replica gets no traffic", lambda: endpoint_count(world, "payroll") == 1)
            assert await world.inside.reaches(in_cluster("payroll")) == FROM_LAPTOP
            assert [await world.inside.get(in_cluster("payroll")) for _ in range(4)] == [FROM_LAPTOP] * 4


@pytest.mark.parametrize(("kind", "name", "scheme"), [("Ingress", "gallery", "https"), ("Service", "stock", "http")])
async def test_a_tailscale_service_outlives_either_replica(world: RealWorld, kind: str, name: str, scheme: str) -> None:
    doors, member = f"{name}-doors", ingress if kind == "Ingress" else exposed
    await world.apply(group(doors, "ingress"), member(name, proxy_group=doors))
    domain = await published(world, kind, name)
    url, service, victims = f"{scheme}://{domain}", f"svc:{domain.partition('.')[0]}", set()

    for _ in range(2):
        await world.until("both replicas advertise it", lambda: len(hosts_of(world, service)) == 2, PATIENCE)
        assert await world.laptop.reaches(url) == FROM_CART
        victims.add(in_use := hosts_of(world, service)[0])
        async with killed(world, in_use):
            assert await world.laptop.reaches(url) == FROM_CART

    assert len(victims) == 2
    assert world.acme.issued.count(domain) == (1 if scheme == "https" else 0)
