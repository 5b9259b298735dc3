"""An egress group's config: an entry for each member, with the Pod ports that are its alone."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from fantail.objects import Object, digest
from fantail.view import View
from fantail_kinds import queries, uses
from fantail_kinds.exposure import EgressRequest
from fantail_kinds.summaries import POLICIES_IN_FORCE
from fantail_kinds.views import EGRESS_FILE, EgressEntry, EgressRoute, Port
from fantail_reconciler import admission
from fantail_reconciler.kinds.proxygroup.shared_config import Entries, SharedConfig, rendered
from fantail_reconciler.members import egress, limits
from fantail_reconciler.proxies.proxy_set import ProxySet
from fantail_reconciler.proxies.standalone import child_name

_KEEPABLE = range(limits.POD_PORTS.start, 1 << 16)  # Another release may give out more. Lower ones are the proxy's own.

PodPorts = dict[Port, int]


class Members(NamedTuple):
    requests: list[EgressRequest]
    routes: list[EgressRoute]
    entries: list[EgressEntry]


async def observe(view: View, group: str) -> Members:
    requests, routes, entries = (
        queries.egress_requests(group),
        queries.egress_routes(group),
        queries.egress_entries(group),
    )
    await view.prefetch(requests, routes, entries, POLICIES_IN_FORCE)
    seen = Members(await view.find(requests), await view.find(routes), await view.find(entries))
    return seen._replace(requests=await _admitted(view, group, seen)) if await view.find(POLICIES_IN_FORCE) else seen


async def _admitted(view: View, group: str, seen: Members) -> list[EgressRequest]:
    """A tenant can forge the finalizer that makes a request, so the group applies the policies too."""
    namespaces = {request.owner.namespace for request in seen.requests}
    await view.prefetch(*map(queries.namespace, namespaces))
    rules = {namespace: await admission.rules_for(view, namespace) for namespace in namespaces}
    members_by_route = {route.name: route.member for route in seen.routes}
    given = {members_by_route.get(entry.route): entry.forwarding for entry in seen.entries}

    def is_admitted(request: EgressRequest) -> bool:
        asked, has = uses.of_egress_member(group, request.target, request.ports), given.get(request.owner)
        has_it = has and set(asked) <= set(uses.of_egress_member(group, has.target, dict(has.pod_ports)))
        return bool(has_it) or rules[request.owner.namespace].admits(asked)

    return list(filter(is_admitted, seen.requests))


def configure(seen: Members, proxies: ProxySet, config_map: Object | None) -> SharedConfig:
    """An entry lasts as long as its ClusterIP Service, so a member that is invalid or moving keeps working."""
    requests, settings = _by_route(seen, proxies.name), proxies.settings
    lasting = {route.name for route in seen.routes} | requests.keys()
    kept = {entry.route: entry for entry in seen.entries if entry.route in lasting}
    pod_ports = {route.name: dict(route.pod_ports) for route in seen.routes}
    pod_ports |= {route: dict(entry.forwarding.pod_ports) for route, entry in kept.items()}
    holders = {number: route for route, ports in sorted(pod_ports.items()) for number in ports.values()}
    if (listen_port := proxies.variable("PORT")).isdecimal():  # Peers reach the proxy itself there.
        holders.setdefault(int(listen_port), "")
    last = {entry.name: entry.value for entry in kept.values()}
    entries = Entries(
        last, most=limits.LARGEST_EGRESS_CONFIG, is_advertised=False, keeps_unknown_keys=proxies.was_taken_over
    )
    refused = {}
    for route, request in requests.items():
        official, unique = egress.official_entry_name(request.owner), egress.unique_entry_name(request.owner)
        name = kept[route].name if route in kept else unique if official in entries.by_name else official
        host = f"{route}.{settings.namespace}.svc.{settings.cluster_domain}"
        ports = _allocate(route, request, pod_ports.get(route, {}), holders)
        if ports is None:
            refused[unique] = limits.PORTS
        elif entries.put(name, _entry(request, host, ports)):
            holders |= dict.fromkeys(ports.values(), route)
        else:
            refused[unique] = limits.EGRESS_SIZE
    return SharedConfig({EGRESS_FILE: rendered(entries.by_name, EGRESS_FILE, config_map)}, refused)


def _by_route(seen: Members, group: str) -> dict[str, EgressRequest]:
    """The oldest first. Routes' names have only five letters of hash, so one may be another member's already."""
    members_by_route = {route.name: route.member for route in seen.routes}
    routes_by_member = {member: route for route, member in sorted(members_by_route.items(), reverse=True)}
    requests = {}
    for request in sorted(seen.requests, key=lambda request: (request.created, request.owner)):
        route = routes_by_member.get(request.owner) or child_name(request.owner, group)
        if members_by_route.setdefault(route, request.owner) == request.owner:
            requests[route] = request
    return requests


def _allocate(route: str, request: EgressRequest, current: PodPorts, holders: dict[int, str]) -> PodPorts | None:
    """All of a member's ports, or none. Those that it has stay."""
    its_own = {number: port for port, number in current.items() if number in _KEEPABLE and holders[number] == route}
    ports = {port: number for number, port in its_own.items() if port in request.ports}
    if lacking := [port for port in request.ports if port not in ports]:
        kept = set(ports.values())
        free = (number for number in _candidates(route) if holders.get(number, route) == route and number not in kept)
        ports |= dict(zip(lacking, free, strict=False))
        if any(port not in ports for port in lacking):
            return None
    return {port: ports[port] for port in request.ports}


def _candidates(route: str) -> Iterator[int]:
    """Starting from a hash keeps a port that has just been freed from going straight to another member."""
    for numbers in (limits.FIRST_POD_PORTS, limits.POD_PORTS[len(limits.FIRST_POD_PORTS) :]):
        start = int(digest(route), 16) % len(numbers)
        yield from itertools.chain(numbers[start:], numbers[:start])


def _entry(request: EgressRequest, host: str, ports: PodPorts) -> Object:
    return {
        "healthCheckEndpoint": f"http://{host}:{egress.health_port(request.ports)}/healthz",
        "tailnetTarget": {"ip": request.target.ip, "fqdn": request.target.fqdn},
        "ports": [
            {"protocol": port.protocol, "matchPort": number, "targetPort": port.number}
            for port, number in ports.items()
        ],
    }
