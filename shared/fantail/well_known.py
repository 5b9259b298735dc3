"""The labels, annotations and finalizers that tie objects together.

Those under `tailscale.com/` are the official operator's. Those under `fantail/` are stored in
clusters, so later releases must go on reading them.
"""

from typing import TypeVar

import msgspec

from fantail.objects import Key, Object, annotations_of, digest, labels_of

FINALIZER = "tailscale.com/finalizer"
GROUP_INGRESS_FINALIZER = "tailscale.com/ingress-pg-finalizer"
GROUP_SERVICE_FINALIZER = "tailscale.com/service-pg-finalizer"
API_SERVER_FINALIZER = "tailscale.com/kube-apiserver-finalizer"
DNS_FINALIZER = "tailscale.com/dns-records-reconciler"

EGRESS_GATE = "tailscale.com/egress-services"
INGRESS_GATE = "fantail/advertising"

MANAGED = "tailscale.com/managed"
PARENT_NAME = "tailscale.com/parent-resource"
PARENT_NAMESPACE = "tailscale.com/parent-resource-ns"
PARENT_TYPE = "tailscale.com/parent-resource-type"
PROXY_CLASS = "tailscale.com/proxy-class"
PROXY_GROUP = "tailscale.com/proxy-group"
SECRET_TYPE = "tailscale.com/secret-type"
METRICS_TARGET = "tailscale.com/metrics-target"
DOMAIN = "tailscale.com/domain"
SERVICE_NAME = "kubernetes.io/service-name"
SLICE_MANAGER = "endpointslice.kubernetes.io/managed-by"

APPLIED = "fantail/applied"  # On a member: the name that it holds in a tailnet.
ENDPOINTS = "fantail/endpoints"  # On a k8s-proxy StatefulSet: the static endpoints that its Pods started with.
CONFIGURED = "fantail/configured"  # On a group's StatefulSet: a digest of the spec and class that it was made from.
ROUTES_CLEARED = "fantail/routes-cleared"  # On a Connector's Secret: when its last route was withdrawn.
DEVICES = "fantail/devices"  # The devices of a StatefulSet, in case its Secrets go first.
FULL_PARENT_NAME = "fantail/parent"  # On a child whose parent's name does not fit in a label.
KEY = "fantail/key"  # On a config Secret: the ID and age of its auth key.
MADE_FOR = "fantail/made-for"  # The parent of a child whose official labels name none.
NODE_PORTS = "fantail/node-ports"  # On a ProxyClass: the cluster's NodePort range when the class was last edited.
OPERATOR_IDS = "fantail/operator-ids"  # On the identity ConfigMap: every ID that is ours, the current one first.
OWNED = "fantail/owned"  # The label and annotation keys that we set, and may remove.
REFUSED = "fantail/refused"  # On a group's ConfigMap: members that do not fit.
ROLLOUT = "fantail/rollout"  # On a StatefulSet: its place in a rollout.
TAGS = "fantail/tags"  # On a config Secret: the tags last given to its device.
TAILNET = "fantail/tailnet"  # On a config Secret: the Tailnet of its device, if not the default.
TEMPLATE = "fantail/template"  # On a workload: hash of the wanted Pod template, and the generation that has it.

# Keys that stand for no single object.
INSTALLATION = Key("Installation", "", "fantail")
DNS_RECORDS = Key("DNSRecords", "", "dnsrecords")


def audit_key(tailnet: str) -> Key:
    return Key("Audit", "", tailnet)


def policy_key(namespace: str) -> Key:
    return Key("Policies", "", namespace)


class Turn(msgspec.Struct, frozen=True, omit_defaults=True):
    """The `fantail/rollout` annotation."""

    proxy_class: str
    batch: int
    granted: int = 0  # When.
    trouble: str = ""


PARENT_TYPES = {
    "Service": "svc",
    "Ingress": "ingress",
    "Connector": "connector",
    "ProxyGroup": "proxygroup",
    "DNSConfig": "nameserver",
    "PeerRelay": "peerrelay",
    "Installation": "installation",
}
_PARENT_KINDS = {label: kind for kind, label in PARENT_TYPES.items()}
_METRICS_PARENT_KINDS = {
    "ingress_service": "Service",
    "egress_service": "Service",
    "ingress_resource": "Ingress",
    "connector": "Connector",
    "proxygroup": "ProxyGroup",
}
_Record = TypeVar("_Record")


def read_record(obj: Object | None, annotation: str, kind: type[_Record]) -> _Record | None:
    """A JSON annotation of ours. Anyone can edit annotations, so a damaged one counts as absent."""
    text = annotations_of(obj).get(annotation)
    try:
        return msgspec.json.decode(text, type=kind) if text else None
    except (msgspec.DecodeError, RecursionError):
        return None


def label_value(text: str) -> str:
    """Shorten a text only if it is over the 63 characters that a label can hold."""
    return text if len(text) <= 63 else f"{text[:54]}-{digest(text)[:8]}"


def child_labels(parent: Key) -> dict[str, str]:
    if parent.kind == "Recorder":
        return {
            "app.kubernetes.io/name": "recorder",
            "app.kubernetes.io/instance": label_value(parent.name),
            "app.kubernetes.io/managed-by": "tailscale-operator",
        }
    labels = {MANAGED: "true", PARENT_NAME: label_value(parent.name), PARENT_TYPE: PARENT_TYPES[parent.kind]}
    if parent.kind in ("Service", "Ingress", "Connector"):
        labels[PARENT_NAMESPACE] = parent.namespace
    return labels


def child_metadata(parent: Key, labels: dict[str, str] | None = None) -> Object:
    """What lets a child be traced to its parent."""
    annotations = {FULL_PARENT_NAME: parent.name} if len(parent.name) > 63 else {}
    return {"labels": child_labels(parent) | (labels or {}), "annotations": annotations}


def parent_of(child: Object) -> Key | None:
    """The parent that a child's labels name. A Pod's long parent name stays shortened."""
    labels = labels_of(child)
    if labels.get(MANAGED) == "true" and PARENT_TYPE not in labels and METRICS_TARGET not in labels:
        return read_record(child, MADE_FOR, Key)
    if labels.get(MANAGED) == "true" and METRICS_TARGET in labels:
        kind = _METRICS_PARENT_KINDS.get(labels.get("ts_proxy_type", ""))
        namespace, name = labels.get("ts_proxy_parent_namespace", ""), labels.get("ts_proxy_parent_name")
    elif labels.get(MANAGED) == "true":
        kind = _PARENT_KINDS.get(labels.get(PARENT_TYPE, ""))
        namespace, name = labels.get(PARENT_NAMESPACE, ""), labels.get(PARENT_NAME)
    elif labels.get("app.kubernetes.io/managed-by") == "tailscale-operator":
        kind = "Recorder" if labels.get("app.kubernetes.io/name") == "recorder" else None
        namespace, name = "", labels.get("app.kubernetes.io/instance")
    else:
        return None
    if not kind or not name:
        return None
    name = annotations_of(child).get(FULL_PARENT_NAME, name)
    return Key(kind, namespace if kind in ("Service", "Ingress") else "", name)
