"""What a member must be like for a group to serve it, and the limits of a group."""

from fantail.objects import Key, Object, annotations_of, dig
from fantail.settings import ProxySettings
from fantail_kinds import intent
from fantail_reconciler import checks

POD_PORTS = range(10_000, 11_000)
MOST_PORTS = 99  # Of one member: an EndpointSlice holds 100, and the health check takes one.
LARGEST_CONFIG = 900 << 10  # A replica's state Secret holds a copy, and needs room for the rest.
HEALTH_PORT_NAME = "tailscale-health-check"

LIMITS = {
    "ports": f"it does not fit: a ProxyGroup has {len(POD_PORTS):,} ports, and they are in use",
    "size": f"it does not fit: a ProxyGroup's config is limited to {LARGEST_CONFIG >> 10} KiB, of a ConfigMap's 1 MiB",
}


def egress_problems(service: Object, settings: ProxySettings) -> list[str]:
    spec, found = service["spec"], checks.target_problems(service, settings) + checks.tag_problems(service, settings)
    ports = spec.get("ports") or []
    if spec.get("type") != "ExternalName":
        found.append("an egress Service on a ProxyGroup must have type ExternalName")
    if not ports:
        found.append("an egress Service on a ProxyGroup must list its ports")
    if len(ports) > MOST_PORTS:
        found.append(f"an egress Service on a ProxyGroup can have at most {MOST_PORTS} ports")
    if any(port.get("protocol") == "SCTP" for port in ports):
        found.append("a ProxyGroup forwards TCP and UDP, but not SCTP")
    if any(port.get("name") == HEALTH_PORT_NAME for port in ports):
        found.append(f"the port name {HEALTH_PORT_NAME} is reserved")
    return found


def exposure_problems(obj: Object, settings: ProxySettings) -> list[str]:
    found = checks.hostname_problems(obj) + checks.tag_problems(obj, settings)
    if obj["kind"] == "Ingress":
        entries = dig(obj, "spec", "tls") or []
        if len(entries) > 1 or any(len(entry.get("hosts") or []) > 1 for entry in entries):
            found.append("an Ingress on a ProxyGroup can have only one TLS entry, with one host")
    elif obj["spec"].get("type") == "ExternalName":
        found.append("a ProxyGroup cannot expose an ExternalName Service; without the group it gets its own proxy")
    elif obj["spec"].get("clusterIP") == "None":
        found.append("a headless Service has no cluster IP to forward to")
    return found


def egress_target(service: Object) -> Object:
    return {"ip": intent.target_ip(service), "fqdn": annotations_of(service).get(intent.TARGET_NAME, "")}


def entry_names(service: Key) -> tuple[str, str]:
    """The official name of its entry, and the one for when that is taken: a-b/c and a/b-c join alike."""
    return f"{service.namespace}-{service.name}", f"{service.namespace}.{service.name}"


def route_of(entry: Object) -> str:
    """The ClusterIP Service that an egress entry was made for."""
    return str(entry.get("healthCheckEndpoint", "")).removeprefix("http://").partition(".")[0]


def port_map(entry: Object) -> dict[tuple[str, int], int]:
    """An egress entry's Pod port for each protocol and port. Others can edit it, so nonsense is left out."""
    listed = entry.get("ports")
    ports = [port for port in listed if isinstance(port, dict)] if isinstance(listed, list) else []
    return {
        (str(port.get("protocol")), port["targetPort"]): port["matchPort"]
        for port in ports
        if isinstance(port.get("targetPort"), int) and isinstance(port.get("matchPort"), int)
    }


def health_port(service: Object) -> int:
    used = {port["port"] for port in service["spec"]["ports"]}
    return next(port for port in range(9002, 9003 + len(used)) if port not in used)
