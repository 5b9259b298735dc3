"""Opens the readiness gate of a group's new Pod once it does all that the others do. A gate never closes again."""

from datetime import UTC, datetime
from typing import NamedTuple

from fantail import queries, well_known
from fantail.objects import Key, Object, dig, uid_of
from fantail.plan import Patch, Plan
from fantail_reconciler import children as family
from fantail_reconciler.context import RunContext
from fantail_reconciler.members import rules
from fantail_reconciler.proxies.proxy_set import ProxySet
from fantail_reconciler.proxies.replica import Replica


class Snapshot(NamedTuple):
    due: list[tuple[Object, str]]  # Each Pod with its gate.
    now: float


async def observe(context: RunContext, key: Key) -> Snapshot:
    _, children = await family.observe(context, Key("ProxyGroup", "", key.name))
    due = []
    for replica in ProxySet(children, key.name, "", context.now, "{name}-{ordinal}-config").existing():
        for gate, is_serving in ((well_known.EGRESS_GATE, _is_routed), (well_known.INGRESS_GATE, _is_advertising)):
            closed = replica.running and gate in (dig(replica.pod, "facts", "closedGates") or [])
            if replica.pod and closed and await is_serving(context, key.name, replica):
                due.append((replica.pod, gate))
    return Snapshot(due, context.now)


async def _is_routed(context: RunContext, group: str, replica: Replica) -> bool:
    """Whether every member's slices list it, in each family that it has an address of."""
    entries, routes = await context.gather(queries.entries_of(group), queries.egress_routes_of(group))
    served = {rules.route_of(entry["value"]) for entry in entries} & {route["name"] for route in routes}
    families = {"ipv6" if ":" in address else "ipv4" for address in dig(replica.pod, "facts", "ips")}
    slices = await context.ours(("EndpointSlice", f"{route}-{kind}") for route in sorted(served) for kind in families)
    listed = ({endpoint.get("hostname") for endpoint in found.get("endpoints") or []} for found in slices)
    return all(replica.pod and uid_of(replica.pod) in pods for pods in listed)


async def _is_advertising(context: RunContext, group: str, replica: Replica) -> bool:
    """Whether it advertises all that its config lists, and forwards those that it must."""
    names = replica.setting("AdvertiseServices")
    reports, *answers = await context.gather(
        queries.ingress_reports_of(group), *(queries.entry(group, name) for name in names)
    )
    report = next((one for one in reports if one["replica"] == replica.name), {})
    is_current = bool({report.get("podIPv4"), report.get("podIPv6")} & set(dig(replica.pod, "facts", "ips")))
    for name, items in zip(names, answers, strict=True):
        if {"kind": "Advert", "replica": replica.name} not in items:
            return False
        forwarded = any(item.get("file") == "ingress-config.json" for item in items)
        if forwarded and not (is_current and dig(report, "configs", name)):
            return False
    return True


def plan(seen: Snapshot) -> Plan:
    plan, now = Plan(), datetime.fromtimestamp(seen.now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    for pod, gate in seen.due:
        others = [condition for condition in pod["status"]["conditions"] if condition["type"] != gate]
        opened = {"type": gate, "status": "True", "lastTransitionTime": now}
        plan.steps.append(Patch(pod, {"status": {"conditions": [*others, opened]}}, "/status"))
    return plan
