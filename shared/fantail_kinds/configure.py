"""What a reconciler asks k8s-proxy-config, and what it answers. The configs hold no key."""

import msgspec

from fantail.objects import Object
from fantail.problems import Problem
from fantail_kinds.options import EndpointSource
from fantail_kinds.resources.proxyclass import ProxyClassSpec
from fantail_kinds.resources.proxygroup import ProxyGroupSpec
from fantail_kinds.views import Node


class ReplicaState(msgspec.Struct, frozen=True):
    """What a replica has now. Choices are sticky, so that nothing restarts without need."""

    port: int = 0
    node_port: int = 0
    endpoints: list[str] = []
    listens_on: int = 0  # The UDP port that its proxy really uses, where that is not `PORT`.
    balancer: list[str] = []  # The addresses of its load balancer.


class Configure(msgspec.Struct, frozen=True, kw_only=True):
    name: str  # Of the StatefulSet.
    proxy_class: ProxyClassSpec
    replicas: list[ReplicaState]
    group: ProxyGroupSpec | None = None  # Any other proxy gets only its endpoints.
    login_url: str = ""
    debug: bool = False
    source: EndpointSource = ""
    port: int = 0  # `PORT` in the Pod template that it has.
    nodes: list[Node] = []  # Those that the class selects.
    taken_ports: list[int] = []  # By every Service but these replicas'.


class ReplicaConfig(msgspec.Struct, frozen=True):
    file: str
    config: Object
    node_port: int = 0  # 0 behind a load balancer.
    target_port: int = 0


class Configured(msgspec.Struct, frozen=True):
    replicas: list[ReplicaConfig] = []
    port: int = 0  # `PORT`, if there are static endpoints.
    problem: Problem | None = None
