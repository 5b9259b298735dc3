"""How replicas are reached from outside: `PORT`, NodePorts and static endpoints."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from fantail.objects import digest, host_port
from fantail_kinds.configure import MOST_ENDPOINTS, Configure, ReplicaState, address_type, canonical_address
from fantail_kinds.resources.proxyclass import NodePort

_LISTEN_PORTS = range(11_000, 30_000)  # Above an egress group's first 1,000 ports, and below ephemeral ones.


class Impossible(Exception):
    """The message goes into the parent's condition."""


class Reach(NamedTuple):
    node_port: int
    endpoints: list[str]


def listen_port(request: Configure) -> int:
    """The same even after every Service has been lost, since a new `PORT` restarts every Pod."""
    in_use = [replica.port for replica in request.replicas if replica.port]
    return in_use[-1] if in_use else request.port or _LISTEN_PORTS[int(digest(request.name), 16) % len(_LISTEN_PORTS)]


def reach(request: Configure, port: int, last_offered: Mapping[int, int]) -> list[Reach]:
    static = request.proxy_class.static_endpoints
    if static is None or request.source == "load-balancer":
        return [Reach(0, _endpoints(replica, _parsed(replica.balancer), port)) for replica in request.replicas]
    chosen = _node_ports(request, static.node_port, last_offered)
    addresses = _addresses(request, static.node_port)
    return [
        Reach(own, _endpoints(replica, addresses, own)) for replica, own in zip(request.replicas, chosen, strict=True)
    ]


def _node_ports(request: Configure, wanted: NodePort, last_offered: Mapping[int, int]) -> list[int]:
    kept = [replica.node_port if wanted.allows(replica.node_port) else 0 for replica in request.replicas]
    taken = {*request.taken_ports, *kept}
    for ordinal, former in enumerate(map(_former_port, request.replicas)):
        if not kept[ordinal] and wanted.allows(former) and former not in taken:
            kept[ordinal] = former
            taken.add(former)
    free = (port for port in _preferred(request.name, wanted, taken - set(kept), last_offered) if port not in taken)
    chosen = [port or next(free, 0) for port in kept]
    if not all(chosen):
        raise Impossible(
            f"too few ports: {len(chosen)} replicas need a NodePort each, "
            f"but the class's ranges have only {sum(map(bool, chosen))} that other Services do not hold"
        )
    return chosen


def _former_port(replica: ReplicaState) -> int:
    """Its peers still know that one, if only its Service has been lost."""
    number = replica.endpoints[0].rpartition(":")[2] if replica.endpoints else ""
    return int(number) if number.isdecimal() else 0


def _preferred(name: str, wanted: NodePort, of_others: set[int], last_offered: Mapping[int, int]) -> Iterator[int]:
    """In a range that is shared, each proxy starts at a place of its own, and recent offers come last. So few race."""
    ports = [port for entry in wanted.ports for port in range(entry.port, entry.last + 1)]
    is_shared = any(port in of_others or port in last_offered for port in ports)
    start = int(digest(name), 16) % len(ports) if is_shared else 0
    yield from sorted(ports[start:] + ports[:start], key=lambda port: last_offered.get(port, 0))


def _addresses(request: Configure, wanted: NodePort) -> list[str]:
    """Those of Ready Nodes, if there are any."""
    nodes = sorted(request.nodes, key=lambda node: node.name)
    selector = ",".join(f"{name}={value}" for name, value in sorted(wanted.selector.items()))
    if not nodes:
        raise Impossible(f"no Node matches the class's selector {selector}" if selector else "the cluster has no Node")
    kind = address_type(request.source)
    for candidates in ([node for node in nodes if node.is_ready], nodes):
        if found := _parsed(text for node in candidates for its_kind, text in node.addresses if its_kind == kind):
            return found
    raise Impossible(f"none of the Nodes that the class selects has an address of the kind {kind}")


def _endpoints(replica: ReplicaState, candidates: list[str], port: int) -> list[str]:
    """The addresses that it has come first, in their order."""
    chosen = dict.fromkeys([*(address for address in replica.addresses if address in candidates), *candidates])
    return [host_port(address, port) for address in list(chosen)[:MOST_ENDPOINTS]]


def _parsed(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(canonical_address, texts))))
