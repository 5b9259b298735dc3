"""What a Service or Ingress asks for in its annotations, and the rules that the two kinds share."""

from typing import NamedTuple

from fantail import validation, well_known
from fantail.objects import Key, Object, annotations_of, labels_of
from fantail.problems import Field, Problem, annotation_field, invalid, warning
from fantail.settings import ProxySettings
from fantail_kinds import uses
from fantail_kinds.uses import Asked, Use, What

EXPOSE = "tailscale.com/expose"
HOSTNAME = "tailscale.com/hostname"
TAGS = "tailscale.com/tags"
TARGET_IP = "tailscale.com/tailnet-ip"
LEGACY_TARGET_IP = "tailscale.com/ts-tailnet-target-ip"
TARGET_NAME = "tailscale.com/tailnet-fqdn"
FUNNEL = "tailscale.com/funnel"
HTTP_ENDPOINT = "tailscale.com/http-endpoint"
HTTP_REDIRECT = "tailscale.com/http-redirect"
FORWARD_CLUSTER_TRAFFIC = "tailscale.com/experimental-forward-cluster-traffic-via-ingress"

ON_BOTH = (TAGS, well_known.PROXY_CLASS, well_known.PROXY_GROUP)
ON_SERVICES = (EXPOSE, HOSTNAME, TARGET_IP, LEGACY_TARGET_IP, TARGET_NAME)
ON_INGRESSES = (FORWARD_CLUSTER_TRAFFIC, FUNNEL, HTTP_ENDPOINT, HTTP_REDIRECT)
ANNOTATIONS = (*ON_SERVICES, *ON_BOTH, *ON_INGRESSES)
SWITCHES = (EXPOSE, FORWARD_CLUSTER_TRAFFIC, FUNNEL, HTTP_REDIRECT)
GROUP_FIELD = annotation_field(well_known.PROXY_GROUP)


class Exposed(NamedTuple):
    """It is to be reached from the tailnet."""

    group: str  # Empty for a proxy of its own.
    hostname: str


class Egress(NamedTuple):
    """It leads into the tailnet."""

    group: str
    hostname: str


Intent = Exposed | Egress | None


def is_on(obj: Object | None, annotation: str) -> bool:
    return annotations_of(obj).get(annotation) == "true"


def group_of(obj: Object | None) -> str:
    return annotations_of(obj).get(well_known.PROXY_GROUP, "")


def class_of(obj: Object, settings: ProxySettings) -> str:
    """Presence decides, so an empty value opts out of the default."""
    annotated = annotations_of(obj).get(well_known.PROXY_CLASS, settings.default_class)
    return labels_of(obj).get(well_known.PROXY_CLASS, annotated)


def class_field(obj: Object) -> Field:
    place = "labels" if well_known.PROXY_CLASS in labels_of(obj) else "annotations"
    return ("metadata", place, well_known.PROXY_CLASS)


def references(obj: Object, settings: ProxySettings) -> list[Key]:
    if group := group_of(obj):
        return [Key("ProxyGroup", "", group)]
    proxy_class = class_of(obj, settings)
    return [Key("ProxyClass", "", proxy_class)] if proxy_class else []


def tags_of(obj: Object, settings: ProxySettings) -> list[str]:
    """A TenantPolicy may give it other default tags."""
    return named_tags(obj) or list(settings.proxy_tags)


def named_tags(obj: Object) -> list[str]:
    text = annotations_of(obj).get(TAGS, "")
    return list(dict.fromkeys(tag.strip() for tag in text.split(","))) if text.strip() else []


def named_uses(obj: Object, asked: Exposed | Egress, hostname_field: Field, settings: ProxySettings) -> Asked:
    """Those of an object that gets a name of its own, as a device or as a Tailscale Service."""
    found: Asked = {uses.hostname(asked.hostname): hostname_field}
    found |= dict.fromkeys(uses.tags(named_tags(obj)), annotation_field(TAGS))
    if isinstance(asked, Exposed):
        found[uses.INBOUND] = ("spec",)
    if asked.group:
        return found | {Use(What.GROUP, asked.group): GROUP_FIELD}
    if (proxy_class := class_of(obj, settings)) != settings.default_class:
        found[Use(What.CLASS, proxy_class)] = class_field(obj)
    return found | {uses.PROXY: ("metadata", "name")}


def tag_problems(obj: Object, settings: ProxySettings) -> list[Problem]:
    return [
        invalid(f"{TAGS} has the invalid tag {validation.quote(tag)}; tags look like tag:name", annotation_field(TAGS))
        for tag in tags_of(obj, settings)
        if not validation.is_tag(tag)
    ]


def hostname_problems(hostname: str, field: Field, described_field: str) -> list[Problem]:
    if validation.is_dns_label(hostname):
        return []
    rule = "must be 1 to 63 letters, digits or inner hyphens"
    return [invalid(f"the hostname {validation.quote(hostname)} {rule}; set it in {described_field}", field)]


def class_problems(obj: Object, group: str) -> list[Problem]:
    """Why a class that it names is not the one that applies."""
    annotated, labelled = (given.get(well_known.PROXY_CLASS) for given in (annotations_of(obj), labels_of(obj)))
    if group and (annotated or labelled):
        message = f"its own class is ignored: ProxyGroup {group} has one for all"
        return [warning(message, class_field(obj), reason="ProxyClassIgnored")]
    if annotated and labelled not in (None, annotated):
        message = f"the annotation {well_known.PROXY_CLASS} is ignored, since the label outranks it"
        return [warning(message, annotation_field(well_known.PROXY_CLASS), reason="ProxyClassIgnored")]
    return []
