"""`fantail/restricted` against the API server's own Pod Security admission. The proxies are simulated."""

from pathlib import Path

import pytest

from fantail_sandbox.manifests import backend, balancer, ingress, resource

EXAMPLE = Path(__file__).parents[2] / "examples/options/restricted.yaml"
ENFORCE = "pod-security.kubernetes.io/enforce"


@pytest.fixture
async def strict_world(world):
    await world.edit("Namespace", "tailscale", {"metadata": {"labels": {ENFORCE: "restricted"}}})
    yield world
    await world.edit("Namespace", "tailscale", {"metadata": {"labels": {ENFORCE: None}}})


def fixes(world, kind, where):
    return " ".join(
        event["metadata"].get("annotations", {}).get("fantail/fix", "") for event in world.events(kind, where)
    )


@pytest.mark.journeys
async def test_refused_pods_name_the_option_and_are_admitted_with_it(strict_world):
    world = strict_world
    await world.apply(
        EXAMPLE.read_text().replace('"true"', '"false"'),
        backend(),
        ingress(proxy_class="restricted"),
        ingress("back", proxy_group="web"),
        resource("PeerRelay", "hub", "{proxyClass: restricted}"),
    )
    parents = [("Ingress", "shop/front"), ("ProxyGroup", "web"), ("ProxyGroup", "api"), ("DNSConfig", "names")]
    for parent in [*parents, ("PeerRelay", "hub")]:
        await world.explains(*parent, "violates PodSecurity")
        await world.until("it names the option", lambda parent=parent: "fantail/restricted" in fixes(world, *parent))

    await world.apply(EXAMPLE.read_text())
    await world.until(
        "everything is served",
        lambda: (
            world.address("Ingress", "shop/front")
            and world.address("Ingress", "shop/back")
            and world.holds("ProxyGroup", "api", "ProxyGroupReady")
            and world.holds("DNSConfig", "names", "NameserverReady")
            and world.holds("PeerRelay", "hub", "PeerRelayReady")
        ),
    )
    await world.apply(balancer(proxy_group="web"), balancer("own", proxy_class="restricted"))
    await world.explains("Service", "shop/till", "serves only Ingresses")
    await world.explains("Service", "shop/own", "needs a privileged Pod")
