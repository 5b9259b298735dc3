"""What a run can ask the watcher.

A query is an index term. The watcher files each object under its terms, and wakes every key that
asked for a term when the objects under it change.
"""

from typing import NewType

from fantail.objects import Key
from fantail.well_known import label_value

Query = NewType("Query", str)


def named(kind: str, name: str, namespace: str = "") -> Query:
    return Query(f"name {kind} {namespace} {name}")


def every(kind: str, namespace: str = "") -> Query:
    """All Nodes, or the outlines of all objects of a custom kind."""
    return Query(f"every {kind} {namespace}")


def outline(kind: str, name: str) -> Query:
    """A custom object without its status, which is ours and need not wake those who depend on it."""
    return Query(f"outline {kind} {name}")


def children_of(parent: Key) -> Query:
    """Objects of any kind, Pods included, whose labels name this parent."""
    return Query(f"children {parent.kind} {parent.namespace} {label_value(parent.name)}")


def served(kind: str) -> Query:
    """One object while the cluster has this kind's CRD."""
    return Query(f"served {kind}")


def pod_refusals(workload: str) -> Query:
    """Events in which the API server refused a Pod of this StatefulSet."""
    return Query(f"refusals {workload}")


def slices_of(service: str, namespace: str) -> Query:
    return Query(f"slices {namespace} {service}")


def members_of(group: str) -> Query:
    """Services and Ingresses that ask for a group or hold a name on it, without their status."""
    return Query(f"members {group}")


def claimants_of(hostname: str) -> Query:
    """Members of ingress groups that ask for a hostname or hold it."""
    return Query(f"claimants {hostname}")


def backend(service: str, namespace: str) -> Query:
    """A Service's addresses and ports alone, so that its status wakes nobody."""
    return Query(f"backend {namespace} {service}")


def replicas_of(group: str) -> Query:
    """A group's Pods and state Secrets."""
    return Query(f"replicas {group}")


def egress_routes_of(group: str) -> Query:
    """The ClusterIP Services through which a group's members reach it."""
    return Query(f"routes {group}")


def entries_of(group: str) -> Query:
    """Every entry in a group's ConfigMap."""
    return Query(f"entries {group}")


def entry(group: str, name: str) -> Query:
    """One entry in a group's ConfigMap, and what each replica reports about it."""
    return Query(f"entry {group} {name}")


def ingress_reports_of(group: str) -> Query:
    """Every layer 3 entry that a group's replicas report as applied."""
    return Query(f"reports {group}")


def certificates_of(group: str) -> Query:
    """The TLS Secrets that a group fills."""
    return Query(f"certificates {group}")


def turns_in(proxy_class: str) -> Query:
    """The StatefulSets that take part in a class's rollout."""
    return Query(f"turns {proxy_class}")


def device(node_id: str) -> Query:
    """One object while a Secret here holds this device."""
    return Query(f"device {node_id}")


def users_of(tailnet: str) -> Query:
    """Whatever still needs a Tailnet's credentials to clean up."""
    return Query(f"users {tailnet}")


def holdings_in(tailnet: str) -> Query:
    """The Tailscale Services that members hold in a tailnet."""
    return Query(f"holdings {tailnet}")


NODE_PORTS = Query("node-ports")  # Every Service's NodePorts.
DNS_SERVICES = Query("dns-services")  # Proxy Services that can have a DNS record.
DNS_RECORDED = Query("dns-recorded")  # Those of them that carry the finalizer of a record.
DEVICES = Query("devices")  # The Secrets of every proxy.
OFFICIAL_PODS = Query("official-pods")  # The official operator, while it runs.
NAMESERVER_PODS = Query("nameserver-pods")
