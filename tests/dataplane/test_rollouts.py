"""`fantail/safe-rollouts`, with proxies that really are probed, drained and replaced."""

import functools

import pytest

from dataplane.scenery import (
    FROM_CART,
    FROM_LAPTOP,
    exposed,
    group,
    in_cluster,
    is_ready,
    proxy_class,
    published,
    replicas_ready,
    to_laptop,
)
from fantail_sandbox.dataplane.clients import PATIENCE
from fantail_sandbox.dataplane.world import RealWorld
from fantail_sandbox.manifests import ingress, resource
from fantail_sandbox.objects import annotations
from fantail_sandbox.waiting import background, until

ROLLOUT_SECONDS = 180


async def hand_over_between_requests(world: RealWorld) -> None:
    """A client that moves a route breaks the connections on it, whatever an operator does. So pick the moment.

    Tailscale's control server may take 15 s over it, during which the old replica has to go on serving.
    """

    async def laptop_has(route: str, hostname: str) -> bool:
        return route in ((await world.laptop.peer(hostname)).get("PrimaryRoutes") or [])

    world.coordinator.holding_routes = True
    try:
        while True:
            await until("a replica withdraws a route", world.coordinator.overdue, ROLLOUT_SECONDS)
            async with world.laptop.between_requests():
                for route, hostname in world.coordinator.hand_over().items():
                    await until("the laptop has moved the route", functools.partial(laptop_has, route, hostname))
    finally:
        world.coordinator.holding_routes = False


async def test_a_rolling_restart_of_groups_loses_no_request(world: RealWorld) -> None:
    """Both kinds at once, as each takes over a minute."""
    await world.apply(
        proxy_class("safe", {}, safe_rollouts="true"),
        group("wharf", "egress", "safe"),
        group("porch", "ingress", "safe"),
        to_laptop("freight", proxy_group="wharf"),
        ingress("lobby", proxy_group="porch"),
        exposed("hatch", proxy_group="porch"),
    )
    lobby = f"https://{await published(world, 'Ingress', 'lobby')}"
    hatch = f"http://{await published(world, 'Service', 'hatch')}"
    await replicas_ready(world, "wharf")
    await replicas_ready(world, "porch")
    await world.inside.reaches(in_cluster("freight"))
    await world.laptop.reaches(lobby)
    await world.laptop.reaches(hatch)

    def replaced() -> bool:
        pods = world.pods("wharf") + world.pods("porch")
        return sum(is_ready(pod) and "edition" in annotations(pod) for pod in pods) == 4

    async with (
        background() as tasks,
        world.inside.steadily(in_cluster("freight"), FROM_LAPTOP) as egress,
        world.laptop.steadily(lobby, FROM_CART) as https,
        world.laptop.steadily(hatch, FROM_CART) as forwarded,
    ):
        tasks.start_soon(hand_over_between_requests, world)
        await world.edit("ProxyClass", "safe", "spec: {statefulSet: {pod: {annotations: {edition: second}}}}")
        await world.until("every replica has been replaced", replaced, ROLLOUT_SECONDS)

    assert (egress.lost, https.lost, forwarded.lost) == ([], [], [])
    assert min(egress.answered, https.answered, forwarded.answered) > 100


@pytest.mark.parametrize("metrics", [False, True], ids=["plain", "metered"])
async def test_standalone_proxies_are_ready_only_once_logged_in(world: RealWorld, metrics: bool) -> None:
    """Metrics move the health check from every address to the Pod's own."""
    name = "metered" if metrics else "plain"
    parents = [f"{name}-{kind}" for kind in ("service", "ingress", "forwarder", "egress", "connector")]
    world.coordinator.admitting = False
    try:
        await world.apply(
            proxy_class(name, {"metrics": {"enable": metrics}}, safe_rollouts="true"),
            exposed(parents[0], proxy_class=name),
            ingress(parents[1], proxy_class=name),
            ingress(parents[2], proxy_class=name, experimental_forward_cluster_traffic_via_ingress="true"),
            to_laptop(parents[3], proxy_class=name),
            resource("Connector", parents[4], f"{{proxyClass: {name}, appConnector: {{}}}}"),
        )
        await world.until(
            "each was probed twice", lambda: all(len(probes(world, one)) > 1 for one in parents), PATIENCE
        )
        assert not any(is_ready(pod) for parent in parents for pod in world.pods(parent))
    finally:
        world.coordinator.admitting = True

    for parent in parents:
        await replicas_ready(world, parent, 1)
    assert await world.inside.reaches(in_cluster(parents[3])) == FROM_LAPTOP
    assert await world.laptop.reaches(f"https://{await published(world, 'Ingress', parents[2])}") == FROM_CART
    # Only now is it sure that every proxy's forwarding rules are in place, and they could divert a probe.
    before = {parent: len(probes(world, parent)) for parent in parents}
    # One may be under way already. And one can time out on a busy machine, where a diverted one would never pass.
    await world.until(
        "each passes a new probe", lambda: all(any(probes(world, one)[before[one] + 1 :]) for one in parents)
    )


def probes(world: RealWorld, parent: str) -> list[bool]:
    pods = [world.kubelet.pods.get(pod["metadata"]["uid"]) for pod in world.pods(parent)]
    return next((pod.containers[0].probes for pod in pods if pod), [])
