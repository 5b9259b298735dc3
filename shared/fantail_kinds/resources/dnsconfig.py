"""DNSConfig: the nameserver that resolves MagicDNS names inside the cluster."""

from typing import Annotated

from msgspec import Struct, field

from fantail import validation, well_known
from fantail.objects import Key, Object
from fantail.problems import Problem, invalid
from fantail.settings import ProxySettings
from fantail_kinds.declaration import (
    AGE,
    OWN_CHILDREN,
    WATCH_EVERYWHERE,
    Column,
    Crd,
    ParentLabels,
    ReadyCondition,
    Resource,
)
from fantail_kinds.fields import REPLICA_COUNT, Affinity, Conditions, ImagePullSecrets, NodeSelector, Tolerations, doc
from fantail_kinds.indexing import index_custom
from fantail_kinds.intent import class_of

CREATING = "NameserverCreating"
READY = ReadyCondition("NameserverReady", waiting_reasons=(CREATING,))


class NameserverImage(Struct, frozen=True, kw_only=True):
    repo: Annotated[str, doc("The repository, in place of the default.")] = ""
    tag: Annotated[str, doc("The tag, in place of the default.")] = ""


class NameserverPod(Struct, frozen=True, kw_only=True, rename="camel"):
    affinity: Affinity = {}
    image_pull_secrets: ImagePullSecrets = []
    node_selector: NodeSelector = {}
    tolerations: Tolerations = []


class NameserverService(Struct, frozen=True, kw_only=True):
    cluster_ip: Annotated[str, doc("A fixed address for the Service.")] = field(default="", name="clusterIP")


class Nameserver(Struct, frozen=True, kw_only=True):
    image: Annotated[NameserverImage, doc("The image to run.")] = field(default_factory=NameserverImage)
    pod: Annotated[NameserverPod, doc("Where and how the Pods run.")] = field(default_factory=NameserverPod)
    service: Annotated[NameserverService, doc("The Service in front of the Pods.")] = field(
        default_factory=NameserverService
    )
    replicas: Annotated[int | None, doc("How many Pods to run; one if unset."), REPLICA_COUNT] = None


class DNSConfigSpec(Struct, frozen=True, kw_only=True):
    nameserver: Annotated[Nameserver, doc("The nameserver that answers for the proxies' ts.net names.")]


class NameserverStatus(Struct, frozen=True, kw_only=True):
    ip: Annotated[str, doc("The address to which the cluster's DNS should forward ts.net queries.")] = ""


class DNSConfigStatus(Struct, frozen=True, kw_only=True):
    conditions: Conditions = []
    nameserver: Annotated[NameserverStatus | None, doc("Where the nameserver is reached.")] = None


def is_in_zone(name: str) -> bool:
    """k8s-nameserver answers for no other name, whatever records it has."""
    return name.lower().removesuffix(".").endswith(".ts.net")


def validate(spec: DNSConfigSpec) -> list[Problem]:
    address = spec.nameserver.service.cluster_ip
    if not address or validation.is_ip_address(address):
        return []
    message = f"service.clusterIP {validation.quote(address)} is not an IP address"
    return [invalid(message, ("spec", "nameserver", "service", "clusterIP"))]


def references(config: Object, settings: ProxySettings) -> list[Key]:
    name = class_of(config, settings)
    return [Key("ProxyClass", "", name)] if name else []


RESOURCE = Resource(
    kind="DNSConfig",
    plural="dnsconfigs",
    namespaced=False,
    short_name="dc",
    crd=Crd(
        description="A nameserver that lets Pods resolve the MagicDNS names of proxies. A cluster has at most one.",
        spec=DNSConfigSpec,
        status=DNSConfigStatus,
        columns=(Column("NameserverIP", ".status.nameserver.ip"), AGE),
    ),
    watches=(WATCH_EVERYWHERE,),
    index=index_custom,
    rights=(OWN_CHILDREN,),
    lane="reconcile",
    ready=READY,
    annotations=(well_known.PROXY_CLASS,),
    finalizers=(well_known.FINALIZER,),
    child_labels=ParentLabels("nameserver"),
    references=references,
)
