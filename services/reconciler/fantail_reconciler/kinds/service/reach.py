"""What keeps an egress Service's traffic from its target, though the proxies are up."""

from ipaddress import ip_address, ip_network

from fantail import validation
from fantail.objects import Object
from fantail.problems import Problem, annotation_field, missing, warning
from fantail.view import View
from fantail_kinds import intent, queries
from fantail_kinds.resources import service as declared
from fantail_kinds.resources.connector import VIA_RANGE, is_via_name
from fantail_kinds.resources.dnsconfig import is_in_zone
from fantail_kinds.views import EgressTarget
from fantail_reconciler.members import groups
from fantail_reconciler.proxies import classes

_TAILNET_RANGES = (ip_network("100.64.0.0/10"), ip_network("fd7a:115c:a1e0::/48"))


async def lack_of_routes(view: View, service: Object, group: str) -> Problem | None:
    """A proxy ignores subnet routes unless its class accepts them."""
    target = declared.target_of(service)
    if not _is_behind_router(target):
        return None
    class_name = intent.class_of(service, view.settings)
    if group:
        spec = await groups.spec_of(view, group)
        if spec is None:
            return None
        class_name = spec.proxy_class or view.settings.default_class
    chosen = await classes.choose(view, class_name)
    if chosen.problem or chosen.accepts_routes:
        return None
    whose = f"ProxyGroup {group}" if group else "its proxy"
    cause = f"only a subnet router leads to {target.ip or target.fqdn}, and {whose} does not accept routes"
    fix = f"give {whose} a ProxyClass with spec.tailscale.acceptRoutes: true"
    return missing(f"{cause}; {fix}", declared.target_field(service), reason="RoutesNotAccepted", fix=fix)


async def lack_of_record(view: View, service: Object) -> list[Problem]:
    name = declared.target_of(service).fqdn
    if not name or is_in_zone(name) or not await view.find(queries.every("DNSConfig")):
        return []
    message = f"the nameserver answers only for ts.net, so Pods cannot look up {validation.quote(name)}"
    fix = "use the Service's own name, or give the control server a base domain that ends in .ts.net"
    return [warning(message, annotation_field(intent.TARGET_NAME), reason="NameNotServed", fix=fix)]


def _is_behind_router(target: EgressTarget) -> bool:
    if not validation.is_ip_address(target.ip):
        return is_via_name(target.fqdn)
    address = ip_address(target.ip)
    return address in VIA_RANGE or not any(address in one for one in _TAILNET_RANGES)
