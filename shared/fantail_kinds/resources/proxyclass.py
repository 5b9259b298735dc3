"""ProxyClass: reusable customisation of the proxies that name it."""

import itertools
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Struct, UnsetType, field

from fantail import well_known
from fantail.objects import Object
from fantail.problems import Field, Problem, dotted, invalid
from fantail_kinds import options, pod_security
from fantail_kinds.checks import image_problems, metadata_problems
from fantail_kinds.declaration import (
    AGE,
    WATCH_EVERYWHERE,
    Crd,
    ReadyCondition,
    Resource,
)
from fantail_kinds.fields import (
    Affinity,
    Annotations,
    Conditions,
    Env,
    Image,
    ImagePullPolicy,
    ImagePullSecrets,
    NodeSelector,
    PodSecurityContext,
    Resources,
    SecurityContext,
    Tolerations,
    doc,
    embedded,
    rules,
    schema,
)
from fantail_kinds.indexing import index_custom

READY = ReadyCondition("ProxyClassReady")

MONITOR_FIELD = ("spec", "metrics", "serviceMonitor")
PORTS_FIELD = ("spec", "staticEndpoints", "nodePort", "ports")
_POD_FIELD = ("spec", "statefulSet", "pod")
_AMOUNT = schema(format="int32", minimum=0)

LabelValue = Annotated[str, schema(maxLength=63, pattern="^(([a-zA-Z0-9][-._a-zA-Z0-9]*)?[a-zA-Z0-9])?$")]
Labels = Annotated[dict[str, LabelValue], doc("Labels to add. Those that the operator relies on are kept.")]

METRICS_RULES = rules(
    (
        "!(has(self.serviceMonitor) && self.serviceMonitor.enable  && !self.enable)",
        "ServiceMonitor can only be enabled if metrics are enabled",
    )
)


class Debug(Struct, frozen=True, kw_only=True):
    enable: Annotated[bool, doc("Serve tailscaled's debug endpoints on port 9001 of the Pod's address.")] = False


class Container(Struct, frozen=True, kw_only=True, rename="camel"):
    image: Image = ""
    image_pull_policy: ImagePullPolicy = ""
    env: Env = []
    resources: Resources = {}
    security_context: SecurityContext = None
    debug: Annotated[Debug | None, doc("The proxy container's debug port. If unset, it follows metrics.")] = None


class Probe(Struct, frozen=True, kw_only=True, rename="camel"):
    enable: Annotated[bool, doc("Whether to probe. If unset, it is on.")] = True
    initial_delay_seconds: Annotated[int, doc("How long to wait before the first probe."), _AMOUNT] = 0
    period_seconds: Annotated[int, doc("How often to probe."), _AMOUNT] = 0
    timeout_seconds: Annotated[int, doc("How long a probe may take."), _AMOUNT] = 0
    failure_threshold: Annotated[int, doc("How many must fail in a row."), _AMOUNT] = 0


class ProxyContainer(Container, frozen=True, kw_only=True, rename="camel"):
    # Unlike None, UNSET stays out of the digests that groups have stored of their classes.
    liveness_probe: Annotated[
        Probe | UnsetType, doc("Restart a ProxyGroup's replica whose /livez fails. It needs the image of v1.106.")
    ] = UNSET
    readiness_probe: Annotated[
        Probe | UnsetType, doc("A ProxyGroup's replica is ready once /readyz passes. It needs the image of v1.106.")
    ] = UNSET

    @property
    def probes(self) -> dict[str, Probe]:
        """Those that are on, by their field."""
        given = {"livenessProbe": self.liveness_probe, "readinessProbe": self.readiness_probe}
        return {name: probe for name, probe in given.items() if probe is not UNSET and probe.enable}


class Pod(Struct, frozen=True, kw_only=True, rename="camel"):
    labels: Labels = {}
    annotations: Annotations = {}
    tailscale_container: Annotated[ProxyContainer, doc("The container that runs the proxy.")] = field(
        default_factory=ProxyContainer
    )
    tailscale_init_container: Annotated[Container | None, doc("The init container that turns on forwarding.")] = None
    security_context: PodSecurityContext = {}
    image_pull_secrets: ImagePullSecrets = []
    node_name: Annotated[str, doc("The node to run on, bypassing the scheduler.")] = ""
    node_selector: NodeSelector = {}
    affinity: Affinity = {}
    tolerations: Tolerations = []
    topology_spread_constraints: Annotated[
        list[Annotated[dict[str, Any], embedded("TopologySpreadConstraint")]],
        doc("How to spread the Pods over nodes or zones."),
    ] = []
    priority_class_name: Annotated[str, doc("The Pods' PriorityClass.")] = ""
    dns_policy: Annotated[
        str, doc("How the Pods resolve names.", enum=["ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"])
    ] = ""
    dns_config: Annotated[dict[str, Any], embedded("PodDNSConfig"), doc("Additions to the Pods' resolv.conf.")] = {}


class StatefulSet(Struct, frozen=True, kw_only=True):
    labels: Labels = {}
    annotations: Annotations = {}
    pod: Annotated[Pod, doc("Customises the Pod template.")] = field(default_factory=Pod)


class ServiceMonitor(Struct, frozen=True, kw_only=True):
    enable: Annotated[bool, doc("Create the ServiceMonitor. Its CRD must be installed, and metrics enabled.")]
    labels: Labels = {}


class Metrics(Struct, frozen=True, kw_only=True, rename="camel"):
    enable: Annotated[bool, doc("Serve /metrics on port 9002 of the Pod's address, behind a Service.")]
    service_monitor: Annotated[ServiceMonitor | None, doc("Has the Prometheus operator scrape the metrics.")] = None


class PortRange(Struct, frozen=True, kw_only=True, rename="camel"):
    port: Annotated[int, doc("The first port.")]
    end_port: Annotated[int, doc("The last port, inclusive. If unset, the range is one port.")] = 0

    @property
    def last(self) -> int:
        return self.end_port or self.port

    def overlaps(self, other: "PortRange") -> bool:
        return self.port <= other.last and other.port <= self.last

    def __str__(self) -> str:
        return str(self.port) if self.port == self.last else f"{self.port}-{self.last}"


class NodePort(Struct, frozen=True, kw_only=True):
    ports: Annotated[list[PortRange], doc("The ranges from which each replica gets a port.", minItems=1)]
    selector: Annotated[dict[str, str], doc("Labels of the nodes whose external addresses are advertised.")] = {}

    def allows(self, port: int) -> bool:
        return any(entry.port <= port <= entry.last for entry in self.ports)


class StaticEndpoints(Struct, frozen=True, kw_only=True, rename="camel"):
    node_port: Annotated[NodePort, doc("Reach each replica through a NodePort Service.")]


class Tailscale(Struct, frozen=True, kw_only=True, rename="camel"):
    accept_routes: Annotated[bool, doc("Use the routes that subnet routers advertise.")] = False


class ProxyClassSpec(Struct, frozen=True, kw_only=True, rename="camel"):
    stateful_set: Annotated[StatefulSet, doc("Customises a proxy's StatefulSet.")] = field(default_factory=StatefulSet)
    metrics: Annotated[
        Metrics | None,
        doc("Prometheus metrics. Enabling them also opens the debug port, unless the proxy container's debug is set."),
        METRICS_RULES,
    ] = None
    tailscale: Annotated[Tailscale | None, doc("Settings of the Tailscale client in the proxy.")] = None
    static_endpoints: Annotated[
        StaticEndpoints | None, doc("Fixed addresses at which peers reach a ProxyGroup's replicas directly.")
    ] = None
    use_lets_encrypt_staging_environment: Annotated[
        bool, doc("Get certificates from Let's Encrypt's staging service, which has higher limits but is not trusted.")
    ] = False


class ProxyClassStatus(Struct, frozen=True, kw_only=True):
    conditions: Conditions = []


class NodePortRange(Struct, frozen=True):
    """The `fantail/node-ports` annotation. Finding the range out takes a write, which a restart must not repeat."""

    generation: int = 0
    low: int = 1
    high: int = 65535

    @classmethod
    def read(cls, proxy_class: Object) -> "NodePortRange":
        return well_known.read_record(proxy_class, well_known.NODE_PORTS, cls) or cls()


def spec_of(proxy_class: Object) -> ProxyClassSpec:
    return msgspec.convert(proxy_class.get("spec") or {}, ProxyClassSpec)


def port_ranges(spec: ProxyClassSpec) -> list[PortRange]:
    return spec.static_endpoints.node_port.ports if spec.static_endpoints else []


def validate(proxy_class: Object) -> list[Problem]:
    """What is wrong with it by itself, worded as the API server would."""
    spec = spec_of(proxy_class)
    pod = spec.stateful_set.pod
    monitor = spec.metrics and spec.metrics.service_monitor
    found = [
        *metadata_problems(("spec", "statefulSet"), spec.stateful_set.labels, spec.stateful_set.annotations),
        *metadata_problems(_POD_FIELD, pod.labels, pod.annotations),
        *_container_problems((*_POD_FIELD, "tailscaleContainer"), pod.tailscale_container),
        *_container_problems((*_POD_FIELD, "tailscaleInitContainer"), pod.tailscale_init_container or Container()),
        *metadata_problems(MONITOR_FIELD, monitor.labels if monitor else {}, {}),
        *options.class_option_problems(proxy_class),
    ]
    if options.class_options(proxy_class).restricted:
        found += _conflicts_with_restricted(pod)
    if pod.tailscale_init_container and pod.tailscale_init_container.debug:
        where = (*_POD_FIELD, "tailscaleInitContainer", "debug")
        found.append(problem_at(where, "Forbidden: only the main container can be debugged"))
    if error := next(_port_errors(port_ranges(spec), NodePortRange.read(proxy_class)), None):
        found.append(problem_at(PORTS_FIELD, error))
    return found


def problem_at(where: Field, cause: str) -> Problem:
    return invalid(f"{dotted(where)}: {cause}", where)


def _container_problems(where: Field, container: Container) -> Iterator[Problem]:
    yield from image_problems((*where, "image"), container.image)
    if container.resources.get("claims"):
        yield problem_at((*where, "resources", "claims"), "Forbidden: a class cannot declare the Pod's resourceClaims")


def _conflicts_with_restricted(pod: Pod) -> Iterator[Problem]:
    main = pod.tailscale_container
    contexts = {
        ("securityContext",): pod.security_context,
        ("tailscaleContainer", "securityContext"): main.security_context or {},
    }
    conflicts = [
        ((*place, *where), cause)
        for place, context in contexts.items()
        for where, cause in pod_security.conflicts(context)
    ]
    for index, variable in enumerate(main.env):
        if variable.name == "TS_USERSPACE" and variable.value != "true":
            conflicts.append((("tailscaleContainer", "env", index), "kernel mode needs privilege"))
    for where, cause in conflicts:
        full = (*_POD_FIELD, *where)
        message = f"{dotted(full)}: Forbidden with {well_known.RESTRICTED}: {cause}"
        yield invalid(message, full, fix=f"remove the field, or the annotation {well_known.RESTRICTED}")


def _port_errors(ranges: list[PortRange], allowed: NodePortRange) -> Iterator[str]:
    for ports in ranges:
        if ports.last < ports.port:
            yield f"endPort {ports.last} is below port {ports.port}"
    for ports in ranges:
        if ports.port < allowed.low or ports.last > allowed.high:
            yield f"{ports} is outside the cluster's NodePort range {allowed.low}-{allowed.high}"
    for one, other in itertools.pairwise(sorted(ranges, key=lambda ports: (ports.port, ports.last))):
        if one.overlaps(other):
            yield f"{one} overlaps {other}"


RESOURCE = Resource(
    kind="ProxyClass",
    plural="proxyclasses",
    namespaced=False,
    crd=Crd(
        description="Reusable customisation of the proxies that name it.",
        spec=ProxyClassSpec,
        status=ProxyClassStatus,
        columns=(READY.column, AGE),
    ),
    watches=(WATCH_EVERYWHERE,),
    index=index_custom,
    lane="reconcile",
    annotations=options.CLASS_OPTIONS,
    ready=READY,
    finalizers=(well_known.FINALIZER,),
)
