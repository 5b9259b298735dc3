"""What a Service or Ingress asks of us. The watcher indexes by it, and the planners act on it."""

from typing import Literal, NamedTuple

import msgspec

from fantail import well_known
from fantail.objects import Object, annotations_of, dig, labels_of, name_of, namespace_of, uid_of
from fantail.settings import ProxySettings

EXPOSE = "tailscale.com/expose"
HOSTNAME = "tailscale.com/hostname"
TAGS = "tailscale.com/tags"
TARGET_IP = "tailscale.com/tailnet-ip"
LEGACY_TARGET_IP = "tailscale.com/ts-tailnet-target-ip"
TARGET_NAME = "tailscale.com/tailnet-fqdn"

Role = Literal["", "exposed", "egress"]


class Intent(NamedTuple):
    role: Role = ""
    group: str = ""  # Empty for a proxy of its own.
    hostname: str = ""


class Holding(msgspec.Struct, frozen=True, omit_defaults=True):
    """The `fantail/applied` annotation: a Tailscale Service's name, recorded before it is claimed."""

    uid: str
    group: str
    tailnet: str
    hostname: str
    addrs: list[str] = []  # Known once the claim has succeeded.
    claim: str = ""  # A digest of what the Tailscale Service was last seen to have.


def intent_of(obj: Object, settings: ProxySettings) -> Intent:
    group = annotations_of(obj).get(well_known.PROXY_GROUP, "")
    if obj["kind"] == "Ingress":
        ours = dig(obj, "spec", "ingressClassName") == settings.ingress_class
        return Intent("exposed", group, hostname_of(obj)) if ours else Intent()
    role = _role_of_service(obj, settings)
    return Intent(role, group, hostname_of(obj)) if role else Intent()


def hostname_of(obj: Object) -> str:
    joined = f"{namespace_of(obj)}-{name_of(obj)}"
    if obj["kind"] == "Ingress":
        return tls_host(obj).partition(".")[0] or f"{joined}-ingress"
    return annotations_of(obj).get(HOSTNAME, joined)


def tls_host(ingress: Object) -> str:
    entries = dig(ingress, "spec", "tls") or [{}]
    return str((entries[0].get("hosts") or [""])[0])


def target_ip(service: Object) -> str:
    annotations = annotations_of(service)
    return annotations.get(TARGET_IP) or annotations.get(LEGACY_TARGET_IP, "")


def is_our_load_balancer(service: Object, settings: ProxySettings) -> bool:
    chosen = dig(service, "spec", "loadBalancerClass")
    claimed = chosen == "tailscale" or (chosen is None and settings.default_load_balancer)
    return claimed and dig(service, "spec", "type") == "LoadBalancer"


def holding_of(obj: Object | None) -> Holding | None:
    """A record that came along with a copied manifest names another UID, and holds nothing."""
    record = well_known.read_record(obj, well_known.APPLIED, Holding)
    return record if obj and record and record.uid == uid_of(obj) else None


def _role_of_service(service: Object, settings: ProxySettings) -> Role:
    annotations = annotations_of(service)
    if labels_of(service).get(well_known.MANAGED) == "true":
        return ""
    if annotations.get(EXPOSE) == "true" or is_our_load_balancer(service, settings):
        return "exposed"
    return "egress" if target_ip(service) or annotations.get(TARGET_NAME) else ""
