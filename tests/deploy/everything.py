"""A cluster that uses every kind, and so every right."""

from deploy.rig import ROOT
from fantail_sandbox.manifests import balancer, resource, second_tailnet
from fantail_sandbox.objects import annotations
from fantail_sandbox.world import World

READY = {
    ("Connector", "office"): "ConnectorReady",
    ("Connector", "branch"): "ConnectorReady",
    ("DNSConfig", "names"): "NameserverReady",
    ("PeerRelay", "relay"): "PeerRelayReady",
    ("ProxyGroup", "api"): "ProxyGroupReady",
    ("ProxyGroup", "doors"): "ProxyGroupReady",
    ("ProxyGroup", "exits"): "ProxyGroupReady",
    ("ProxyGroup", "gated"): "ProxyGroupReady",
    ("Recorder", "tapes"): "RecorderReady",
    ("Service", "shop/ledger"): "TailscaleProxyReady",
    ("Service", "shop/printer"): "TailscaleEgressSvcReady",
    ("Tailnet", "second"): "TailnetReady",
}
ADDRESSED = [
    ("Service", "shop/till"),
    ("Service", "shop/kiosk"),
    ("Ingress", "shop/front"),
    ("Ingress", "shop/checkout"),
]


async def apply(world: World) -> None:
    await world.apply(
        *(path.read_text() for path in sorted((ROOT / "examples").glob("0[1-7]-*.yaml"))),
        second_tailnet(world.api.url),
        resource("ProxyClass", "watched", "{metrics: {enable: true, serviceMonitor: {enable: true}}}"),
        resource("Connector", "branch", "{exitNode: true, tailnet: second, proxyClass: watched}"),
        resource("DNSConfig", "names", "{nameserver: {}}"),
        resource("PeerRelay", "relay"),
        resource("ProxyGroup", "api", "{type: kube-apiserver, replicas: 1}"),
        "{kind: ProxyClass, metadata: {name: gentle, annotations: {fantail/safe-rollouts: 'true'}}, spec: {}}",
        resource("ProxyGroup", "gated", "{type: ingress, replicas: 1, proxyClass: gentle}"),
        resource("ProxyGroupPolicy", "groups", "{ingress: [doors, gated], egress: [exits]}"),
        resource("Recorder", "tapes", "{enableUI: true}"),
        balancer("kiosk", proxy_group="gated"),
    )


async def served(world: World) -> None:
    for (kind, where), condition in READY.items():
        await world.until(f"{kind} {where} is ready", lambda k=kind, w=where, c=condition: world.holds(k, w, c))
    for kind, where in ADDRESSED:
        await world.until(f"{kind} {where} has an address", lambda k=kind, w=where: world.address(k, w))
    await world.until(
        "DNS has records", lambda: "ledger" in world.data("ConfigMap", "dnsrecords").get("records.json", "")
    )
    await world.until(
        "a changed config has been hurried into a Pod",
        lambda: "fantail/remount" in annotations(world.get("Pod", "tailscale/gated-0")),
    )


async def admission_policies(world: World) -> list[str]:
    found = await world.cluster.request("GET", "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies")
    return [policy["metadata"]["name"] for policy in found["items"]]
