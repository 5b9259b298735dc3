"""Records what a release stores. Run it with that release's own Python:

    OLD_VENV/bin/python tests/upgrade/record.py >tests/upgrade/format-1.json

The keys and credentials in the result are the sandbox's, and open nothing.
"""

import json
import time

import anyio

from fantail_sandbox.manifests import DOORS, EXITS, backend, balancer, egress, ingress, resource, second_tailnet
from fantail_sandbox.world import open_world

SETTINGS = {"APISERVER_PROXY": "noauth"}
DIRECT = "{metrics: {enable: true}, staticEndpoints: {nodePort: {ports: [{port: 30001, endPort: 30009}]}}}"
STAGED = """{kind: ProxyClass, spec: {statefulSet: {pod: {labels: {edition: %s}}}},
  metadata: {name: staged, annotations: {fantail/rollout-batch: "1", fantail/safe-rollouts: "true"}}}"""
LONG_NAME = "a-name-that-is-too-long-for-a-label-" + "x" * 40
OBJECTS = [
    backend(),
    DOORS,
    EXITS,
    resource("ProxyClass", "direct", DIRECT),
    STAGED % "one",
    resource("ProxyGroup", "api", "{type: kube-apiserver, replicas: 1, proxyClass: direct}"),
    resource("ProxyGroup", "far", "{type: ingress, replicas: 1, tailnet: second}"),
    resource("Connector", "office", "{subnetRouter: {advertiseRoutes: [10.40.0.0/14]}, tailnet: second}"),
    resource("Recorder", "tapes", "{enableUI: true}"),
    resource("PeerRelay", "hub", "{replicas: 1}"),
    resource("DNSConfig", "names", "{nameserver: {}}"),
    resource("ProxyGroupPolicy", "rules", "{ingress: [doors, far, typo], egress: [exits]}"),
    balancer("own", proxy_class="staged"),
    balancer("other", proxy_class="staged"),
    ingress(LONG_NAME).replace(f"[{LONG_NAME}]", "[long]"),
    egress("ledger"),
    egress("printer", proxy_group="exits", tailnet_fqdn="printer.otter-owl.ts.net."),
    ingress("front", proxy_group="doors"),
    ingress("plain", proxy_group="doors", http_endpoint="enabled", tags="tag:web"),
    balancer("till", proxy_group="doors"),
    backend("kiosk", expose="true", proxy_group="doors", hostname="Pay"),
    balancer("remote", proxy_group="far"),
    balancer("spoilt", proxy_group="doors"),
    ingress("lost", proxy_group="doors"),
    ingress("elder", proxy_group="doors"),
]
ADDRESSED = [("Service", name) for name in ("own", "other", "till", "remote", "spoilt")]
ADDRESSED += [("Ingress", name) for name in (LONG_NAME, "front", "plain", "lost", "elder")]
POLICIES = {
    "ValidatingAdmissionPolicy": "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies",
    "ValidatingAdmissionPolicyBinding": "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings",
}


async def play(world):
    await world.operator.up(**SETTINGS)
    await world.apply(second_tailnet(world.api.url), *OBJECTS)
    await world.until("all are served", lambda: all(world.address(kind, f"shop/{name}") for kind, name in ADDRESSED))
    await world.quiet(4)
    # Members that hold something else than they ask for.
    await world.annotate("Service", "shop/spoilt", "hostname", "a_typo")
    await world.annotate("Ingress", "shop/lost", "proxy-group", "typo")
    await world.edit("Ingress", "shop/elder", "{spec: {tls: [{hosts: [front]}]}}")
    await world.edit("Connector", "office", "{spec: {subnetRouter: null, appConnector: {}}}")
    await world.quiet(4)
    # A rollout that is under way: one proxy has its turn, and one waits.
    world.nodes.running = False
    await world.apply(STAGED % "two")
    await world.quiet(5)


async def record():
    async with open_world() as world:
        await play(world)
        objects = [obj for obj in world.mirror.everything() if obj["kind"] not in ("Event", "Lease", "Namespace")]
        for kind, path in POLICIES.items():
            objects += [item | {"kind": kind} for item in (await world.cluster.request("GET", path))["items"]]
        for obj in objects:
            obj["metadata"].pop("managedFields", None)
        settings = world.sandbox.operator_settings() | SETTINGS
        return {
            "now": int(time.time()),
            "settings": {name: value for name, value in settings.items() if not value.startswith("/")},
            "services": {name: tailnet.services for name, tailnet in world.api.tailnets.items()},
            "devices": {name: tailnet.devices for name, tailnet in world.api.tailnets.items()},
        }, [obj for obj in objects if obj["kind"] != "CustomResourceDefinition"]


if __name__ == "__main__":
    header, objects = anyio.run(record)
    print("[" + ",\n".join(json.dumps(value, separators=(",", ":")) for value in [header, *objects]) + "]")
