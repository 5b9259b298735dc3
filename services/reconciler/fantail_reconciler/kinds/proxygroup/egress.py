"""An egress group's config: an entry for each member, with the Pod ports that are its alone."""

from typing import NamedTuple

from fantail import queries, well_known
from fantail.objects import Key, Object, age_order, digest, finalizers_of, is_deleting, key_of
from fantail.settings import ProxySettings
from fantail.view import View
from fantail_kinds.intent import intent_of
from fantail_reconciler.kinds.proxygroup.shared import Shared, entries_in, rendered
from fantail_reconciler.members import rules
from fantail_reconciler.proxies.standalone import child_name

FILE = "egress-services"

Ports = dict[tuple[str, int], int]  # The Pod port for each protocol and port.


class Members(NamedTuple):
    members: list[Object]
    routes: list[Object]
    entries: dict[str, Object]


async def observe(view: View, group: str) -> Members:
    members, routes, entries = await view.gather(
        queries.members_of(group), queries.egress_routes_of(group), queries.entries_of(group)
    )
    return Members(members, routes, entries_in(entries, FILE))


def configure(seen: Members, group: str, settings: ProxySettings, config_map: Object | None) -> Shared:
    """An entry lasts as long as its ClusterIP Service, so a member that is invalid or moving keeps working."""
    routes = {route["name"]: route for route in seen.routes}
    names = {Key(*route["parent"]): name for name, route in sorted(routes.items(), reverse=True)}
    asking = sorted((member for member in seen.members if _asks(member, group, settings)), key=age_order)
    served = {names.get(key_of(member)) or child_name(key_of(member), group): member for member in asking}
    lasting = routes.keys() | served.keys()
    entries = {name: entry for name, entry in seen.entries.items() if rules.route_of(entry) in lasting}
    entry_names = {rules.route_of(entry): name for name, entry in entries.items()}
    current = {name: _ports_of(route) for name, route in routes.items()}
    current |= {route: rules.port_map(entries[name]) for route, name in entry_names.items()}
    holders = {port: route for route, ports in sorted(current.items()) for port in ports.values()}
    refused = {}
    for route, member in served.items():
        official, fallback = rules.entry_names(key_of(member))
        if (ports := _allocate(route, member, current.get(route, {}), holders)) is None:
            refused[fallback] = "ports"
            continue
        name = entry_names.get(route) or (fallback if official in entries else official)
        entries[name] = _entry(member, f"{route}.{settings.namespace}.svc.{settings.cluster_domain}", ports)
    return Shared({FILE: rendered(entries, FILE, config_map)}, refused)


def _asks(member: Object, group: str, settings: ProxySettings) -> bool:
    if intent_of(member, settings)[:2] != ("egress", group) or is_deleting(member):
        return False
    return well_known.FINALIZER in finalizers_of(member) and not rules.egress_problems(member, settings)


def _ports_of(route: Object) -> Ports:
    return {(port["protocol"], port["port"]): port.get("targetPort") for port in route["ports"]}


def _allocate(route: str, member: Object, current: Ports, holders: dict[int, str]) -> Ports | None:
    """All of a member's ports, or none. Those that it has stay."""
    wanted = [(port["protocol"], port["port"]) for port in member["spec"]["ports"]]
    usable = {port: name for name, port in current.items() if port in rules.POD_PORTS and holders[port] == route}
    ports = {name: port for port, name in usable.items() if name in wanted}
    if missing := [name for name in wanted if name not in ports]:
        # Starting from a hash keeps a port that has just been freed from going straight to another member.
        start, kept = int(digest(route), 16) % len(rules.POD_PORTS), set(ports.values())
        order = (*rules.POD_PORTS[start:], *rules.POD_PORTS[:start])
        free = (port for port in order if holders.get(port, route) == route and port not in kept)
        ports |= dict(zip(missing, free, strict=False))
        if any(name not in ports for name in missing):
            return None
        holders |= dict.fromkeys(ports.values(), route)
    return {name: ports[name] for name in wanted}


def _entry(member: Object, host: str, ports: Ports) -> Object:
    return {
        "healthCheckEndpoint": f"http://{host}:{rules.health_port(member)}/healthz",
        "tailnetTarget": rules.egress_target(member),
        "ports": [{"protocol": kind, "matchPort": own, "targetPort": port} for (kind, port), own in ports.items()],
    }
