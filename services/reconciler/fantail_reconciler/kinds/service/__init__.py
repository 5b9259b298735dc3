"""Service: exposed or egress, with a proxy of its own or on a group. One key sees all four, so a move is one plan."""

from fantail.conditions import Event, Status, condition_true
from fantail.objects import is_deleting
from fantail.plan import Plan
from fantail.problems import invalid
from fantail_kinds import editions, intent
from fantail_kinds.intent import Egress, Exposed
from fantail_reconciler.kinds.service import group_egress, group_ingress, ignored, routes, standalone
from fantail_reconciler.kinds.service.snapshot import Snapshot, observe
from fantail_reconciler.members import claiming

__all__ = ["observe", "plan", "plan_while_suspended"]

IN_BREACH = "TailscalePolicyBreached"
CONDITIONS = (IN_BREACH, standalone.READY, *group_egress.CONDITIONS, *group_ingress.CONDITIONS)


def plan(seen: Snapshot) -> Plan:
    plan = Plan(subject=seen.service, status=Status(drops=CONDITIONS))
    if breach := seen.admission.breach:
        plan.report(condition_true(IN_BREACH, breach.reason, breach.message))
    if seen.service and not _is_leaving(seen):
        plan.warn(*ignored.problems(seen.service, seen.intent), *seen.lack_of_record)
        plan.revision = editions.revision_of(seen.service) if seen.intent else ""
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


def plan_while_suspended(plan: Plan, seen: Snapshot) -> None:
    """Traffic must not go to a dead replica, or to an address that has passed to another."""
    for route in filter(None, [seen.route, *seen.superseded_routes]):
        plan.steps += routes.keep_up(seen.children, route)
    standalone.stop_if_misdirected(plan, seen, fix="resume the Service")
    claiming.finish_import(plan, seen.membership)


def _is_leaving(seen: Snapshot) -> bool:
    return seen.service is None or is_deleting(seen.service) or seen.admission.eviction is not None


def _withdraw(plan: Plan, seen: Snapshot) -> None:
    plan.condition = standalone.READY
    plan.on_failure(standalone.FAILED, "failed to clean up: ")
    routes.remove_others(plan, seen.children)
    if unfinished := claiming.withdraw(plan, seen.membership, seen.proxy):
        plan.not_ready(unfinished, standalone.PENDING)
    elif not _is_leaving(seen) and intent.group_of(seen.service):
        message = "it names a ProxyGroup, but is neither exposed nor has a tailnet target"
        plan.problem = invalid(message, intent.GROUP_FIELD, reason="NothingToServe")
        plan.events.append(Event.of(plan.problem))  # No condition, since it is in none of the four modes.
