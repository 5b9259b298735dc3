"""Where each kind lives in the Kubernetes API."""

from typing import NamedTuple
from urllib.parse import quote

from fantail.objects import Key, Object, non_empty


class Resource(NamedTuple):
    api_version: str
    plural: str
    namespaced: bool = True


_TAILSCALE = "tailscale.com/v1alpha1"
_RBAC = "rbac.authorization.k8s.io/v1"
_ADMISSION = "admissionregistration.k8s.io/v1"

RESOURCES = {
    "ConfigMap": Resource("v1", "configmaps"),
    "Event": Resource("v1", "events"),
    "Namespace": Resource("v1", "namespaces", namespaced=False),
    "Node": Resource("v1", "nodes", namespaced=False),
    "Pod": Resource("v1", "pods"),
    "Secret": Resource("v1", "secrets"),
    "Service": Resource("v1", "services"),
    "ServiceAccount": Resource("v1", "serviceaccounts"),
    "Deployment": Resource("apps/v1", "deployments"),
    "StatefulSet": Resource("apps/v1", "statefulsets"),
    "EndpointSlice": Resource("discovery.k8s.io/v1", "endpointslices"),
    "Ingress": Resource("networking.k8s.io/v1", "ingresses"),
    "Lease": Resource("coordination.k8s.io/v1", "leases"),
    "PodDisruptionBudget": Resource("policy/v1", "poddisruptionbudgets"),
    "Role": Resource(_RBAC, "roles"),
    "RoleBinding": Resource(_RBAC, "rolebindings"),
    "ValidatingAdmissionPolicy": Resource(_ADMISSION, "validatingadmissionpolicies", namespaced=False),
    "ValidatingAdmissionPolicyBinding": Resource(_ADMISSION, "validatingadmissionpolicybindings", namespaced=False),
    "ServiceMonitor": Resource("monitoring.coreos.com/v1", "servicemonitors"),
    "TenantControlPlane": Resource("kamaji.clastix.io/v1alpha1", "tenantcontrolplanes"),
    "Connector": Resource(_TAILSCALE, "connectors", namespaced=False),
    "DNSConfig": Resource(_TAILSCALE, "dnsconfigs", namespaced=False),
    "PeerRelay": Resource(_TAILSCALE, "peerrelays", namespaced=False),
    "ProxyClass": Resource(_TAILSCALE, "proxyclasses", namespaced=False),
    "ProxyGroup": Resource(_TAILSCALE, "proxygroups", namespaced=False),
    "ProxyGroupPolicy": Resource(_TAILSCALE, "proxygrouppolicies"),
    "Recorder": Resource(_TAILSCALE, "recorders", namespaced=False),
    "Tailnet": Resource(_TAILSCALE, "tailnets", namespaced=False),
}


def path_of(key: Key) -> str:
    """An object's URL path. Without a name it is the collection, and without a namespace it spans them all."""
    api_version, plural, _ = RESOURCES[key.kind]
    path = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
    if key.namespace:
        path += f"/namespaces/{quote(key.namespace, safe='')}"
    return f"{path}/{plural}/{quote(key.name, safe='')}" if key.name else f"{path}/{plural}"


def manifest(kind: str, namespace: str, name: str, metadata: Object | None = None, **body: object) -> Object:
    """A new object. Its metadata is a copy, so several manifests can start from the same one."""
    meta = non_empty(name=name, namespace=namespace) | (metadata or {})
    return {"apiVersion": RESOURCES[kind].api_version, "kind": kind, "metadata": meta, **body}


def owned_by(owner: Object) -> list[Object]:
    """The `ownerReferences` that make `owner` an object's controller."""
    kind, meta = owner["kind"], owner["metadata"]
    reference = {"apiVersion": RESOURCES[kind].api_version, "kind": kind, "name": meta["name"], "uid": meta["uid"]}
    return [reference | {"controller": True, "blockOwnerDeletion": True}]
