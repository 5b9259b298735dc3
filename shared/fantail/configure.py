"""What a reconciler asks k8s-proxy-config, and what it answers. The configs hold no key."""

import msgspec

from fantail.api.proxyclass import ProxyClassSpec
from fantail.api.proxygroup import ProxyGroupSpec
from fantail.objects import Object


class Node(msgspec.Struct, frozen=True):
    name: str
    ready: bool
    addresses: list[str]


class Replica(msgspec.Struct, frozen=True):
    """What a replica has now. Choices are sticky, so that nothing restarts without need."""

    port: int = 0
    node_port: int = 0
    endpoints: list[str] = []
    listens_on: int = 0  # The UDP port that its proxy really uses, where that is not `PORT`.


class Configure(msgspec.Struct, frozen=True, kw_only=True):
    group: str
    spec: ProxyGroupSpec
    proxy_class: ProxyClassSpec
    login_url: str
    debug: bool
    replicas: list[Replica]
    port: int = 0  # `PORT` in the Pod template that it has.
    nodes: list[Node] = []  # Those that the class selects.
    taken_ports: list[int] = []  # By every Service but these replicas'.


class ReplicaConfig(msgspec.Struct, frozen=True):
    file: str
    config: Object
    node_port: int = 0
    target_port: int = 0


class Configured(msgspec.Struct, frozen=True):
    replicas: list[ReplicaConfig] = []
    port: int = 0  # `PORT`, if the group has static endpoints.
    problem: str = ""
