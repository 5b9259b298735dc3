"""What a CRD says about each kind, besides the fields of its spec and status."""

from typing import Annotated, Any

from msgspec import Struct

from fantail_kinds.resources import (
    connector,
    dnsconfig,
    peerrelay,
    proxyclass,
    proxygroup,
    proxygrouppolicy,
    recorder,
    tailnet,
)


class Column(Struct, frozen=True, rename="camel"):
    """A column of `kubectl get`."""

    name: str
    json_path: str
    type: str = "string"


class Kind(Struct, frozen=True, kw_only=True):
    name: str
    plural: str
    description: str
    spec: Any  # A struct type, annotated with any rules that span its fields.
    status: type[Struct]
    columns: tuple[Column, ...]
    short_name: str = ""
    namespaced: bool = False
    requires_metadata: bool = False


AGE = Column("Age", ".metadata.creationTimestamp", "date")


def _reason(condition: str) -> Column:
    return Column("Status", f'.status.conditions[?(@.type == "{condition}")].reason')


KINDS = (
    Kind(
        name="Connector",
        plural="connectors",
        short_name="cn",
        description="A subnet router, exit node or app connector that runs in the cluster.",
        spec=Annotated[connector.ConnectorSpec, connector.SPEC_RULES],
        status=connector.ConnectorStatus,
        columns=(
            Column("SubnetRoutes", ".status.subnetRoutes"),
            Column("IsExitNode", ".status.isExitNode"),
            Column("IsAppConnector", ".status.isAppConnector"),
            _reason("ConnectorReady"),
            AGE,
        ),
    ),
    Kind(
        name="DNSConfig",
        plural="dnsconfigs",
        short_name="dc",
        description="A nameserver that lets Pods resolve the MagicDNS names of proxies. A cluster has at most one.",
        spec=dnsconfig.DNSConfigSpec,
        status=dnsconfig.DNSConfigStatus,
        columns=(Column("NameserverIP", ".status.nameserver.ip"), AGE),
    ),
    Kind(
        name="PeerRelay",
        plural="peerrelays",
        short_name="pr",
        description="Devices that relay traffic between peers that cannot connect directly.",
        spec=Annotated[peerrelay.PeerRelaySpec, peerrelay.SPEC_RULES],
        status=peerrelay.PeerRelayStatus,
        columns=(AGE, _reason("PeerRelayReady"), Column("Endpoints", ".status.endpoints[*].address")),
        requires_metadata=True,
    ),
    Kind(
        name="ProxyClass",
        plural="proxyclasses",
        description="Reusable customisation of the proxies that name it.",
        spec=proxyclass.ProxyClassSpec,
        status=proxyclass.ProxyClassStatus,
        columns=(_reason("ProxyClassReady"), AGE),
    ),
    Kind(
        name="ProxyGroupPolicy",
        plural="proxygrouppolicies",
        short_name="pgp",
        description="Limits which ProxyGroups the Services and Ingresses of a namespace may use.",
        spec=proxygrouppolicy.ProxyGroupPolicySpec,
        status=proxygrouppolicy.ProxyGroupPolicyStatus,
        columns=(AGE,),
        namespaced=True,
        requires_metadata=True,
    ),
    Kind(
        name="ProxyGroup",
        plural="proxygroups",
        short_name="pg",
        description="Replicated proxies that many Services and Ingresses share, or that front the Kubernetes API.",
        spec=proxygroup.ProxyGroupSpec,
        status=proxygroup.ProxyGroupStatus,
        columns=(_reason("ProxyGroupReady"), Column("URL", ".status.url"), Column("Type", ".spec.type"), AGE),
    ),
    Kind(
        name="Recorder",
        plural="recorders",
        short_name="rec",
        description="Devices that store recordings of SSH and kubectl sessions.",
        spec=Annotated[recorder.RecorderSpec, recorder.SPEC_RULES],
        status=recorder.RecorderStatus,
        columns=(_reason("RecorderReady"), Column("URL", '.status.devices[?(@.url != "")].url'), AGE),
    ),
    Kind(
        name="Tailnet",
        plural="tailnets",
        short_name="tn",
        description="Access to a tailnet other than the operator's own.",
        spec=tailnet.TailnetSpec,
        status=tailnet.TailnetStatus,
        columns=(AGE, _reason("TailnetReady")),
        requires_metadata=True,
    ),
)
