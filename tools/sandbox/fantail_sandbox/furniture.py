"""What a cluster holds before the operator starts: CRDs, namespaces, accounts and simulated Nodes."""

import functools

from fantail_kinds.crds import definitions
from fantail_sandbox.cluster import Cluster
from fantail_sandbox.objects import NAMESPACE, SIMULATED, Object
from fantail_sandbox.waiting import until

SERVICE_MONITORS: Object = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
    "spec": {
        "group": "monitoring.coreos.com",
        "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
        "scope": "Namespaced",
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}


def _core(kind: str, **metadata: object) -> Object:
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata}


def _node(number: int, zone: str) -> Object:
    addresses = [
        {"type": "ExternalIP", "address": f"203.0.113.{10 + number}"},
        {"type": "InternalIP", "address": f"192.0.2.{10 + number}"},
    ]
    node = _core("Node", name=f"node-{number}", labels={"zone": zone, "kubernetes.io/os": "linux"} | SIMULATED)
    return node | {"status": {"addresses": addresses, "conditions": [{"type": "Ready", "status": "True"}]}}


BASICS: list[Object] = [
    _core("Namespace", name=NAMESPACE),
    _core("Namespace", name="shop"),
    _core("ServiceAccount", name="proxies", namespace=NAMESPACE),
    _core("ServiceAccount", name="kube-apiserver-auth-proxy", namespace=NAMESPACE),
    {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "IngressClass",
        "metadata": {"name": "tailscale"},
        "spec": {"controller": "tailscale.com/ts-ingress"},
    },
    _node(0, "a"),
    _node(1, "a"),
    _node(2, "b"),
]


def furniture() -> list[Object]:
    return [*definitions(), SERVICE_MONITORS, *BASICS]


async def furnish(cluster: Cluster, objects: list[Object]) -> None:
    """Create the objects, and wait until the CRDs among them are served."""
    for obj in objects:
        await cluster.create(obj)
    for spec in (obj["spec"] for obj in objects if obj["kind"] == "CustomResourceDefinition"):
        api_version, kind = f"{spec['group']}/{spec['versions'][0]['name']}", spec["names"]["kind"]
        await until(f"the API server serves {kind}", functools.partial(cluster.discover, api_version, kind))
