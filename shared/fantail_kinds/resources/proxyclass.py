"""ProxyClass: reusable customisation of the proxies that name it."""

from typing import Annotated, Any

from msgspec import Struct, field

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


class Pod(Struct, frozen=True, kw_only=True, rename="camel"):
    labels: Labels = {}
    annotations: Annotations = {}
    tailscale_container: Annotated[Container, doc("The container that runs the proxy.")] = field(
        default_factory=Container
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


class NodePort(Struct, frozen=True, kw_only=True):
    ports: Annotated[list[PortRange], doc("The ranges from which each replica gets a port.", minItems=1)]
    selector: Annotated[dict[str, str], doc("Labels of the nodes whose external addresses are advertised.")] = {}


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
