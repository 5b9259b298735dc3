"""How a group's replicas are reached from outside: `PORT`, NodePorts and static endpoints."""

import ipaddress

from fantail.api.proxyclass import NodePort
from fantail.configure import Configure, Node, Replica
from fantail.objects import digest, host_port

MOST_ENDPOINTS = 2
_LISTEN_PORTS = range(11_000, 30_000)  # Above an egress group's forwarded ports, and below ephemeral ones.


class Impossible(Exception):
    """The message goes into the group's condition."""


def listen_port(request: Configure) -> int:
    """The same even after every Service has been lost, since a new `PORT` restarts every Pod."""
    in_use = [replica.port for replica in request.replicas if replica.port]
    return in_use[-1] if in_use else request.port or _LISTEN_PORTS[int(digest(request.group), 16) % len(_LISTEN_PORTS)]


def node_ports(request: Configure, wanted: NodePort) -> list[int]:
    ranges = [range(entry.port, (entry.end_port or entry.port) + 1) for entry in wanted.ports]
    kept = [
        replica.node_port if any(replica.node_port in ports for ports in ranges) else 0 for replica in request.replicas
    ]
    taken = {*request.taken_ports, *kept}
    free = (port for ports in ranges for port in ports if port not in taken)
    chosen = [port or next(free, 0) for port in kept]
    if not all(chosen):
        raise Impossible(
            f"too few ports: {len(chosen)} replicas need a NodePort each, "
            f"but the class's ranges have only {sum(map(bool, chosen))} that other Services do not hold"
        )
    return chosen


def addresses(nodes: list[Node], wanted: NodePort) -> list[str]:
    """Those of Ready Nodes, if there are any."""
    selector = ",".join(f"{name}={value}" for name, value in sorted(wanted.selector.items()))
    if not nodes:
        raise Impossible(f"no Node matches the class's selector {selector}" if selector else "the cluster has no Node")
    for candidates in ([node for node in nodes if node.ready], nodes):
        texts = (text for node in sorted(candidates, key=lambda node: node.name) for text in node.addresses)
        if found := list(dict.fromkeys(filter(None, map(_parsed, texts)))):
            return found
    raise Impossible(f"none of the {len(nodes)} Nodes that the class selects has an ExternalIP address")


def endpoints(replica: Replica, candidates: list[str], node_port: int) -> list[str]:
    """The addresses that it has come first, in their order."""
    current = [endpoint.rpartition(":")[0].strip("[]") for endpoint in replica.endpoints]
    chosen = dict.fromkeys([*(address for address in current if address in candidates), *candidates])
    return [host_port(address, node_port) for address in list(chosen)[:MOST_ENDPOINTS]]


def _parsed(text: str) -> str:
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        return ""
