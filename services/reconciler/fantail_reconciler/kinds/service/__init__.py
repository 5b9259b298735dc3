"""Service: exposed or egress, with a proxy of its own or on a group. One key sees all four, so a move is one plan."""

from fantail import well_known
from fantail.conditions import Event, Status, condition_false
from fantail.objects import annotations_of, is_deleting
from fantail.plan import Plan
from fantail_reconciler import checks
from fantail_reconciler.kinds.service import egress
from fantail_reconciler.kinds.service import group_egress as routed
from fantail_reconciler.kinds.service import group_ingress as hosted
from fantail_reconciler.kinds.service import standalone as alone
from fantail_reconciler.kinds.service.snapshot import Snapshot, observe
from fantail_reconciler.members import leaving

__all__ = ["observe", "plan"]

CONDITIONS = (alone.READY, routed.VALID, routed.CONFIGURED, routed.READY, hosted.VALID, hosted.CONFIGURED)


def plan(seen: Snapshot) -> Plan:
    plan, asked = Plan(subject=seen.service, status=Status(drops=CONDITIONS)), seen.asked
    if seen.service and not is_deleting(seen.service):
        plan.events += checks.ignored(seen.service)
    if seen.service is None or not asked.role:
        return _withdraw(plan, seen)
    is_routed = asked.role == "egress" and bool(asked.group)
    for old_route in seen.routes[is_routed:]:  # It may carry traffic until the new path does.
        plan.steps += egress.keep_up(seen.family, old_route)
    mode = routed if is_routed else hosted if asked.group else alone
    served: Plan = mode.serve(plan, seen, seen.service)
    return served


def _withdraw(plan: Plan, seen: Snapshot) -> Plan:
    plan.if_failed = condition_false(alone.READY, "ProxyFailed", "failed to clean up: ")
    egress.remove_others(plan, seen.family)
    if waiting := leaving.withdraw(plan, seen.proxy, seen.hosting):
        return plan.wait(condition_false(alone.READY, "ProxyPending", waiting))
    if seen.service and not is_deleting(seen.service) and annotations_of(seen.service).get(well_known.PROXY_GROUP):
        plan.waiting = "it names a ProxyGroup, but is neither exposed nor has a tailnet target"
        plan.events.append(Event("NothingToServe", plan.waiting))
    return plan
