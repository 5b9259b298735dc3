"""Ingress, with a proxy of its own or on a group. It has no conditions, so Events say what it waits for."""

from fantail.objects import is_deleting
from fantail.plan import Plan
from fantail_kinds import editions
from fantail_reconciler.kinds.ingress import group_ingress, ignored, reporting, standalone
from fantail_reconciler.kinds.ingress.snapshot import Snapshot, observe
from fantail_reconciler.members import claiming

__all__ = ["observe", "plan", "plan_while_suspended"]


def plan(seen: Snapshot) -> Plan:
    plan = Plan(subject=seen.ingress)
    if seen.ingress and not is_deleting(seen.ingress) and not seen.admission.eviction:
        plan.revision = editions.revision_of(seen.ingress) if seen.intent else ""
        plan.warn(*ignored.while_unclaimed(seen.ingress, seen.settings))
    if seen.ingress and seen.intent:
        plan.warn(*ignored.problems(seen.ingress, seen.intent))
        if seen.intent.group:
            group_ingress.plan(plan, seen, seen.ingress)
        else:
            standalone.plan(plan, seen, seen.ingress)
    elif unfinished := claiming.withdraw(plan, seen.membership, seen.proxy):
        plan.not_ready(unfinished, reporting.PENDING)
    claiming.finish_import(plan, seen.membership)
    return plan


def plan_while_suspended(plan: Plan, seen: Snapshot) -> None:
    standalone.drop_lost_backends(plan, seen)
    claiming.finish_import(plan, seen.membership)
