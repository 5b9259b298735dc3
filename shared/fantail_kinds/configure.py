"""What a reconciler asks k8s-proxy-config, and what it answers. The configs hold no key."""

import ipaddress

import msgspec

from fantail.objects import Object
from fantail.problems import Problem
from fantail_kinds.options import NODE_ADDRESS, EndpointSource
from fantail_kinds.resources.proxyclass import ProxyClassSpec
from fantail_kinds.resources.proxygroup import ProxyGroupSpec
from fantail_kinds.views import Node

MOST_ENDPOINTS = 2  # Of a replica.

_ADDRESS_TYPES = {"internal-ip": "InternalIP", "node-annotation": NODE_ADDRESS}


class ReplicaState(msgspec.Struct, frozen=True):
    """What a replica has now. Choices are sticky, so that nothing restarts without need."""

    port: int = 0
    node_port: int = 0
    endpoints: list[str] = []
    listens_on: int = 0  # The UDP port that its proxy really uses, where that is not `PORT`.
    balancer: list[str] = []  # The addresses of its load balancer.

    @property
    def addresses(self) -> list[str]:
        return [endpoint.rpartition(":")[0].strip("[]") for endpoint in self.endpoints]


class Configure(msgspec.Struct, frozen=True, kw_only=True):
    name: str  # Of the StatefulSet.
    proxy_class: ProxyClassSpec
    replicas: list[ReplicaState]
    group: ProxyGroupSpec | None = None  # Any other proxy gets only its endpoints.
    login_url: str = ""
    debug: bool = False
    source: EndpointSource = ""
    port: int = 0  # `PORT` in the Pod template that it has.
    nodes: list[Node] = []  # Enough of those that the class selects to choose from.
    taken_ports: list[int] = []  # In the class's ranges, if a replica needs one.


class ReplicaConfig(msgspec.Struct, frozen=True):
    file: str
    config: Object
    node_port: int = 0  # 0 behind a load balancer.
    target_port: int = 0


class Configured(msgspec.Struct, frozen=True):
    replicas: list[ReplicaConfig] = []
    port: int = 0  # `PORT`, if there are static endpoints.
    problem: Problem | None = None


def address_type(source: EndpointSource) -> str:
    """Which of a Node's addresses count."""
    return _ADDRESS_TYPES.get(source, "ExternalIP")


def canonical_address(text: str) -> str:
    """Empty unless it is an IP address."""
    try:
        return str(ipaddress.ip_address(text.strip()))
    except ValueError:
        return ""
