"""Connector: a subnet router, exit node or app connector."""

from typing import Annotated

from msgspec import Struct, field

from fantail_kinds.fields import (
    REPLICA_COUNT,
    Conditions,
    DeviceHostname,
    HostnamePrefix,
    ProxyClassName,
    Tags,
    TailnetIPs,
    TailnetName,
    doc,
    immutable,
    rules,
    schema,
)

Routes = Annotated[list[Annotated[str, schema(format="cidr")]], schema(minItems=1)]

SPEC_RULES = rules(
    (
        "has(self.subnetRouter) || (has(self.exitNode) && self.exitNode == true) || has(self.appConnector)",
        "A Connector needs to have at least one of exit node, subnet router or app connector configured.",
    ),
    (
        "!((has(self.subnetRouter) || (has(self.exitNode)  && self.exitNode == true)) && has(self.appConnector))",
        "The appConnector field is mutually exclusive with exitNode and subnetRouter fields.",
    ),
    (
        "!(has(self.hostname) && has(self.replicas) && self.replicas > 1)",
        "The hostname field cannot be specified when replicas is greater than 1.",
    ),
    (
        "!(has(self.hostname) && has(self.hostnamePrefix))",
        "The hostname and hostnamePrefix fields are mutually exclusive.",
    ),
)


class SubnetRouter(Struct, frozen=True, kw_only=True, rename="camel"):
    advertise_routes: Annotated[Routes, doc("The CIDR ranges to offer to the tailnet.")]


class AppConnector(Struct, frozen=True, kw_only=True):
    routes: Annotated[Routes, doc("CIDR ranges to offer from the start, besides those learned through DNS.")] = []


class ConnectorSpec(Struct, frozen=True, kw_only=True, rename="camel"):
    subnet_router: Annotated[SubnetRouter | None, doc("Route tailnet traffic to address ranges.")] = None
    exit_node: Annotated[bool, doc("Offer the devices as exit nodes.")] = False
    app_connector: Annotated[AppConnector | None, doc("Be an app connector, which excludes the other roles.")] = None
    hostname: Annotated[
        str,
        doc(
            "The hostname of a single replica; <name>-connector if unset.", pattern="^[a-z0-9][a-z0-9-]{0,61}[a-z0-9]$"
        ),
    ] = ""
    hostname_prefix: HostnamePrefix = ""
    replicas: Annotated[int | None, doc("How many devices to run; one if unset."), REPLICA_COUNT] = None
    proxy_class: ProxyClassName = ""
    tags: Tags = []
    tailnet: Annotated[TailnetName, immutable("Connector tailnet")] = ""


class ConnectorDevice(Struct, frozen=True, kw_only=True):
    hostname: DeviceHostname = ""
    tailnet_ips: TailnetIPs = field(default_factory=list, name="tailnetIPs")


class ConnectorStatus(Struct, frozen=True, kw_only=True, rename="camel"):
    conditions: Conditions = []
    devices: Annotated[list[ConnectorDevice], doc("The replicas that have joined the tailnet.")] = []
    hostname: Annotated[str, doc("The first device's MagicDNS name.")] = ""
    tailnet_ips: Annotated[list[str], doc("The first device's addresses.")] = field(
        default_factory=list, name="tailnetIPs"
    )
    subnet_routes: Annotated[str, doc("The advertised routes, separated by commas.")] = ""
    is_exit_node: Annotated[bool, doc("Whether the devices are offered as exit nodes.")] = False
    is_app_connector: Annotated[bool, doc("Whether the devices are app connectors.")] = False
