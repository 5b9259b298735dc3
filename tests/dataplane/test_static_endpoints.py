"""The firewall lets the laptop reach Pods only through NodePorts, so any other path is relayed."""

import pytest

from dataplane.scenery import FROM_CART, exposed, group, proxy_class, published, replicas_ready
from fantail_sandbox.dataplane.clients import PATIENCE
from fantail_sandbox.dataplane.world import RealWorld
from fantail_sandbox.manifests import resource
from fantail_sandbox.objects import Object

EXTERNAL_IP, INTERNAL_IP = "203.0.113.12", "192.0.2.12"  # Of the one Node in zone b.


def static_class(name: str, port: int, **options: str) -> Object:
    spec = {"staticEndpoints": {"nodePort": {"ports": [{"port": port}], "selector": {"zone": "b"}}}}
    return proxy_class(name, spec, **options)


async def goes_direct(world: RealWorld, hostname: str, endpoint: str) -> None:
    async def direct() -> bool:
        return await world.laptop.path_to(hostname) == endpoint

    await world.until(f"{hostname} answers at {endpoint}", direct, PATIENCE)


@pytest.mark.parametrize(("kind", "port"), [("ingress", 31000), ("kube-apiserver", 31001)])
async def test_a_replica_is_reached_through_its_node_port(world: RealWorld, kind: str, port: int) -> None:
    name = f"direct-{kind}"
    await world.apply(static_class(name, port), group(name, kind, name, replicas=1))
    await goes_direct(world, f"{name}-0", f"{EXTERNAL_IP}:{port}")

    # k8s-proxy comes back on another port.
    first = world.running(f"{name}-0")
    await world.delete("Pod", f"tailscale/{name}-0", gracePeriodSeconds=0)
    await world.until("it is dead", lambda: first.ended)
    await replicas_ready(world, name, 1)
    await goes_direct(world, f"{name}-0", f"{EXTERNAL_IP}:{port}")


async def test_a_connector_is_reached_through_a_nodes_internal_address(world: RealWorld) -> None:
    address = world.get("Service", "shop/cart")["spec"]["clusterIP"]
    spec = f"{{proxyClass: branch, subnetRouter: {{advertiseRoutes: [{address}/32]}}}}"
    await world.apply(
        static_class("branch", 31002, endpoint_source="internal-ip"), resource("Connector", "branch", spec)
    )

    await goes_direct(world, "branch-connector", f"{INTERNAL_IP}:31002")
    assert await world.laptop.reaches(f"http://{address}") == FROM_CART


async def test_an_exposed_service_is_relayed_until_its_class_names_a_source(world: RealWorld) -> None:
    await world.apply(static_class("stall", 31003), exposed("stall", proxy_class="stall"))
    name = await published(world, "Service", "stall")
    assert await world.laptop.reaches(f"http://{name}") == FROM_CART
    assert await world.laptop.path_to("shop-stall") == ""

    await world.apply(static_class("stall", 31003, endpoint_source="internal-ip"))
    await goes_direct(world, "shop-stall", f"{INTERNAL_IP}:31003")
    assert await world.laptop.reaches(f"http://{name}") == FROM_CART
