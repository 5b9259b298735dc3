"""Service: exposed or egress, with a proxy of its own or on a group. One key sees all four, so a move is one plan."""

from fantail.conditions import Event, Status
from fantail.objects import is_deleting
from fantail.plan import Plan
from fantail.problems import invalid
from fantail_kinds import intent
from fantail_kinds.intent import Egress, Exposed
from fantail_kinds.resources import service as declared
from fantail_reconciler.kinds.service import group_egress, group_ingress, routes, standalone
from fantail_reconciler.kinds.service.snapshot import Snapshot, observe
from fantail_reconciler.members import claiming

__all__ = ["observe", "plan"]

CONDITIONS = (standalone.READY, *group_egress.CONDITIONS, *group_ingress.CONDITIONS)


def plan(seen: Snapshot) -> Plan:
    plan = Plan(subject=seen.service, status=Status(drops=CONDITIONS))
    if seen.service and not is_deleting(seen.service):
        plan.warn(*declared.ignored_annotations(seen.service))
    if seen.service and seen.intent:
        for route in seen.superseded_routes:  # It may carry traffic until the new path does.
            plan.steps += routes.keep_up(seen.children, route)
        match seen.intent:
            case Egress(group="") | Exposed(group=""):
                standalone.plan(plan, seen, seen.service)
            case Egress():
                group_egress.plan(plan, seen, seen.service)
            case Exposed():
                group_ingress.plan(plan, seen, seen.service)
    else:
        _withdraw(plan, seen)
    claiming.finish_import(plan, seen.membership)
    return plan


def _withdraw(plan: Plan, seen: Snapshot) -> None:
    plan.condition = standalone.READY
    plan.on_failure(standalone.FAILED, "failed to clean up: ")
    routes.remove_others(plan, seen.children)
    if unfinished := claiming.withdraw(plan, seen.membership, seen.proxy):
        plan.not_ready(unfinished, standalone.PENDING)
    elif seen.service and not is_deleting(seen.service) and intent.group_of(seen.service):
        message = "it names a ProxyGroup, but is neither exposed nor has a tailnet target"
        plan.problem = invalid(message, intent.GROUP_FIELD, reason="NothingToServe")
        plan.events.append(Event.of(plan.problem))  # No condition, since it is in none of the four modes.
