"""A changed config reaches a running Pod, on kubelets that would take a day to refresh its volumes by themselves."""

import json
import time

import pytest

from fantail_sandbox.manifests import ingress, resource
from fantail_sandbox.real_nodes.node import Node
from node.release import TIMEOUT, open_release
from node.scenery import CART, CART_SERVICE, FROM_CART, answer_of, containers, proxies

pytestmark = [pytest.mark.node, pytest.mark.usefixtures("installed")]

LOCKED = '{kind: ProxyClass, metadata: {name: locked, annotations: {fantail/restricted: "true"}}, spec: {}}'


def restart_kubelet(node: Node, config: str) -> None:
    node.kubelet.kill()
    (node.folder / "kubelet.json").write_text(config)
    node.kubelet.start()


@pytest.fixture(scope="module")
async def installed(world, builds):
    usual = {node: (node.folder / "kubelet.json").read_text() for node in world.nodes}
    for node, config in usual.items():
        restart_kubelet(node, json.dumps(json.loads(config) | {"syncFrequency": "24h"}))
    try:
        async with open_release(world, builds.current) as release:
            await release.install("proxyConfig.defaultProxyClass=locked")
            await world.apply(LOCKED)
            yield release
    finally:
        for node, config in usual.items():
            restart_kubelet(node, config)


async def test_a_running_group_serves_a_new_ingress(world):
    await world.apply(resource("ProxyGroup", "doors", "{type: ingress, replicas: 1}"))
    await world.kubectl("wait", "proxygroup/doors", "--for=condition=ProxyGroupReady", TIMEOUT)
    # A kubelet also refreshes volumes while a Pod starts, and that is over once a first member is served.
    await world.apply(ingress("first", proxy_group="doors"))
    assert await answer_of(world, "first") == FROM_CART
    running, began = containers(proxies(world)), time.monotonic()

    await world.apply(ingress("second", proxy_group="doors"))
    assert await answer_of(world, "second") == FROM_CART
    print(f"served after {time.monotonic() - began:.1f} s")
    assert containers(proxies(world)) == running


async def test_a_standalone_ingress_leads_to_another_backend(world):
    await world.apply(ingress("alone"))
    assert await answer_of(world, "alone") == FROM_CART
    [address] = world.get("Ingress", "shop/alone")["status"]["loadBalancer"]["ingress"]
    await world.apply(CART.replace("cart", "till"), CART_SERVICE.replace("cart", "till"))
    await world.kubectl("rollout", "status", "deployment/till", "--namespace=shop", TIMEOUT)
    running, began = containers(proxies(world)), time.monotonic()

    async def leads_to_till() -> bool:
        return await world.laptop.reaches(f"https://{address['hostname']}") == FROM_CART.replace("cart", "till")

    await world.apply(ingress("alone").replace("cart", "till"))
    await world.until("the laptop gets the new backend", leads_to_till)
    print(f"served after {time.monotonic() - began:.1f} s")
    assert containers(proxies(world)) == running
