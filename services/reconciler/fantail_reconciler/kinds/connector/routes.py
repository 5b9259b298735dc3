"""The routes that a Connector advertises."""

from ipaddress import IPv4Network, IPv6Network, ip_network

from fantail import validation
from fantail_kinds.resources.connector import ConnectorSpec

_DEFAULTS = {ip_network("0.0.0.0/0"), ip_network("::/0")}
_VIA = IPv6Network("fd7a:115c:a1e0:b1a::/64")  # Maps a site's IPv4 range into IPv6.


def problems(spec: ConnectorSpec) -> list[str]:
    if not (spec.subnet_router or spec.exit_node or spec.app_connector):
        return ["it must be a subnet router, an exit node or an app connector"]
    if spec.app_connector and (spec.subnet_router or spec.exit_node):
        return ["an app connector cannot also be a subnet router or an exit node"]
    if found := [problem for text in _listed(spec) if (problem := _problem(text))]:
        return found
    if len(_DEFAULTS & _networks(spec)) == 1:
        return ["a default route needs its counterpart: advertise both 0.0.0.0/0 and ::/0, or set exitNode"]
    return []


def advertised(spec: ConnectorSpec) -> list[str]:
    ordered = sorted(_networks(spec), key=lambda route: (route.prefixlen, route.version, int(route.network_address)))
    return [str(route) for route in ordered]


def _listed(spec: ConnectorSpec) -> list[str]:
    if spec.subnet_router:
        return spec.subnet_router.advertise_routes
    return spec.app_connector.routes if spec.app_connector else []


def _networks(spec: ConnectorSpec) -> set[IPv4Network | IPv6Network]:
    return {ip_network(text) for text in _listed(spec)} | (_DEFAULTS if spec.exit_node else set())


def _problem(text: str) -> str:
    try:
        route = ip_network(text, strict=False)
    except ValueError:
        route = None
    if route is None or not text.partition("/")[2].isdecimal() or "%" in text:
        return f"route {validation.quote(text)} is not a CIDR range"
    if ip_network(text.partition("/")[0]).network_address != route.network_address:
        return f"route {text} has host bits set; did you mean {route}?"
    if isinstance(route, IPv6Network) and route.subnet_of(_VIA):
        site = int(route.network_address) >> 32 & 0xFFFF_FFFF
        if route.prefixlen < 96 or site > 0xFFFF:
            return f"4via6 route {text} must be /96 or longer, with a site ID of at most 65535"
    return ""
