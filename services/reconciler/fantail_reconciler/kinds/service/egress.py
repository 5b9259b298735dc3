"""An egress Service's route through a group: a ClusterIP Service, and slices that list the replicas that forward it."""

from typing import NamedTuple

from fantail import queries, well_known
from fantail.objects import Object, dig, is_deleting, labels_of, name_of, uid_of
from fantail.plan import Plan, Step
from fantail_reconciler.children import Children, Name
from fantail_reconciler.context import RunContext
from fantail_reconciler.members import groups, rules
from fantail_reconciler.proxies.replica import Replica
from fantail_reconciler.proxies.standalone import child_name
from fantail_reconciler.proxies.template import LOCAL_PORT

_SERVING = {"ready": True, "serving": True, "terminating": False}


class Route(NamedTuple):
    group: groups.Group
    name: str
    service: Object | None
    entry: Object | None  # In the group's ConfigMap.
    reports: dict[str, Object]  # What each replica has made of that.
    limit: str

    def forwarders(self, family: str) -> dict[str, Replica]:
        """By address, the replicas that forward exactly what the entry says."""
        found = {}
        for replica in self.group.replicas:
            report = self.reports.get(replica.name, {})
            address = report.get(f"pod{family}")
            if replica.alive and address in dig(replica.pod, "facts", "ips") and self._matches(report.get("value")):
                found[str(address)] = replica
        return found

    def ready_replicas(self) -> list[Replica]:
        """A Pod need not forward in a family of which it has no address."""
        families = dig(self.service, "spec", "ipFamilies") or []
        served = {address for family in families for address in self.forwarders(family)}

        def is_ready(replica: Replica) -> bool:
            needed = [ip for ip in dig(replica.pod, "facts", "ips") or [] if _family_of(ip) in families]
            return bool(needed) and served.issuperset(needed) and replica.ordinal < self.group.size

        return list(filter(is_ready, self.group.replicas))

    def resolves(self, replica: Replica) -> bool:
        return bool(dig(self.reports.get(replica.name), "value", "tailnetTargetIPs"))

    def is_for(self, service: Object) -> bool:
        """Whether the entry has the Service's target and ports."""
        wanted = {(port["protocol"], port["port"]) for port in service["spec"]["ports"]}
        same_target = dig(self.entry, "tailnetTarget") == rules.egress_target(service)
        return same_target and set(rules.port_map(self.entry or {})) == wanted

    def _matches(self, report: object) -> bool:
        if self.entry is None or not isinstance(report, dict):
            return False
        same_target = report.get("tailnetTarget") == self.entry.get("tailnetTarget")
        return same_target and rules.port_map(report) == rules.port_map(self.entry)


async def observe(context: RunContext, family: Children, wanted_group: str) -> list[Route]:
    """The route that it asks for, if any, and then those that it has besides."""
    own = [
        child
        for child in family.all("Service")
        if well_known.PROXY_GROUP in labels_of(child) and not is_deleting(child)
    ]
    places = [(labels_of(child)[well_known.PROXY_GROUP], name_of(child)) for child in own]
    if wanted_group:
        fresh = (wanted_group, child_name(family.parent, wanted_group))
        first = next((place for place in places if place[0] == wanted_group), fresh)
        places = [first, *(place for place in places if place != first)]
    return [await _route(context, family, group, name) for group, name in places]


async def _route(context: RunContext, family: Children, group: str, name: str) -> Route:
    entries = [queries.entry(group, entry) for entry in rules.entry_names(family.parent)]
    names = [("Service", name), *_slice_names(name)]
    await context.gather(*groups.asks(group), *entries, *family.unknown(names))
    await family.look_for(context, names)
    entry, reports, limit = None, {}, ""
    for answer in await context.gather(*entries):
        for item in answer:
            if item["kind"] == "Entry" and rules.route_of(item["value"]) == name:
                entry, reports = item["value"], {one["replica"]: one for one in answer if one["kind"] == "Report"}
            elif item["kind"] == "Refusal":
                limit = rules.LIMITS.get(item["limit"], "")
    return Route(await groups.observe(context, group), name, family.get("Service", name), entry, reports, limit)


def keep_up(family: Children, route: Route, service: Object | None = None) -> list[Step]:
    """Without `service`, whose ports it is to get, the route stays as it is and only its endpoints follow."""
    labels = {well_known.PROXY_GROUP: route.group.name, "tailscale.com/svc-type": "egress"}
    ports, steps = dig(route.service, "spec", "ports"), list[Step]()
    if service:
        ports = _ports(service, rules.port_map(route.entry or {}))
        spec = {"type": "ClusterIP", "ipFamilyPolicy": "PreferDualStack", "ports": ports}
        steps.append(family.ensure(family.new("Service", route.name, labels, spec=spec)))
    labels |= {well_known.SERVICE_NAME: route.name, well_known.SLICE_MANAGER: "tailscale.com"}
    for address_type in dig(route.service, "spec", "ipFamilies") or []:
        endpoints = [
            {"addresses": [address], "hostname": uid_of(replica.pod), "conditions": _SERVING}
            for address, replica in route.forwarders(address_type).items()
            if replica.pod
        ]
        mirrored = [{"name": port["name"], "protocol": port["protocol"], "port": port["targetPort"]} for port in ports]
        name = f"{route.name}-{address_type.lower()}"
        body = {"addressType": address_type, "ports": mirrored, "endpoints": endpoints}
        steps.append(family.ensure(family.new("EndpointSlice", name, labels, **body)))
    return steps


def remove_others(plan: Plan, family: Children, kept: Route | None = None) -> None:
    """Remove every route but one. A group drops an entry once its ClusterIP Service has gone."""
    spared = [("Service", kept.name), *_slice_names(kept.name)] if kept else []
    found = [name for name, child in family.children.items() if well_known.PROXY_GROUP in labels_of(child)]
    if steps := family.remove(*sorted(name for name in found if name not in spared)):
        plan.assert_subject_unchanged(family.parent)
        plan.steps += steps


def _ports(service: Object, pod_ports: dict[tuple[str, int], int]) -> list[Object]:
    ports = [
        {
            "name": port.get("name") or "tailscale-unnamed",
            "protocol": port["protocol"],
            "port": port["port"],
            "targetPort": pod_ports[port["protocol"], port["port"]],
        }
        for port in service["spec"]["ports"]
    ]
    health = {"name": rules.HEALTH_PORT_NAME, "protocol": "TCP", "port": rules.health_port(service)}
    return [*ports, health | {"targetPort": LOCAL_PORT}]


def _slice_names(route: str) -> list[Name]:
    return [("EndpointSlice", f"{route}-ipv4"), ("EndpointSlice", f"{route}-ipv6")]


def _family_of(address: str) -> str:
    return "IPv6" if ":" in address else "IPv4"
