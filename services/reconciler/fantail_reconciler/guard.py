"""Stands before every kind's controller, which thus never plans for an object that is unreadable or only absent."""

from typing import Any, NamedTuple

from fantail.evidence import Orphaned
from fantail.index import named
from fantail.objects import Key, Object, is_deleting
from fantail.plan import Controller, Plan
from fantail.problems import Problem
from fantail.steps import AssertUnchanged, Delete
from fantail_kinds import queries
from fantail_kinds.registry import RESOURCES
from fantail_reconciler import children, orphans
from fantail_reconciler.context import RunContext


class Unknown:
    """Its kind cannot be watched."""


class Faulty(NamedTuple):
    subject: Object
    fault: Problem


class Absent(NamedTuple):
    children: children.Children
    wait: orphans.Wait


class Admitted(NamedTuple):
    snapshot: Any
    wanted_again: list[Object]  # Whatever may bear an orphan's stamp.


Snapshot = Unknown | Faulty | Absent | Admitted


def guarded(controller: Controller[RunContext]) -> Controller[RunContext]:
    async def observe(context: RunContext, key: Key) -> Snapshot:
        if hindrance := await _hindrance(context, key):
            return hindrance
        subject = await context.get(key)
        is_wanted = subject and not is_deleting(subject) and RESOURCES[key.kind].child_labels
        return Admitted(
            await controller.observe(context, key), await children.holdings(context, key) if is_wanted else []
        )

    def plan(seen: Snapshot) -> Plan:
        match seen:
            case Unknown():
                return Plan()
            case Faulty(subject, fault):
                ready = RESOURCES[subject["kind"]].ready
                return Plan(subject=subject, condition=ready.type if ready else "").not_ready(fault)
            case Absent():
                return _keep_orphans(seen)
            case Admitted(snapshot, wanted_again):
                planned = controller.plan(snapshot)
                orphans.call_off(planned, wanted_again)
                return planned

    return Controller(observe, plan)


async def _hindrance(context: RunContext, key: Key) -> Unknown | Faulty | Absent | None:
    has_children = RESOURCES[key.kind].child_labels is not None
    await context.prefetch(named(key), *(children.first_reads(key) if has_children else []))
    if subject := await context.get(key):
        is_stub = "spec" not in subject and not is_deleting(subject)
        fault = await context.first(queries.fault_of(key)) if is_stub else None
        return Faulty(subject, fault) if fault else None
    if not has_children or not await children.holdings(context, key):
        return None
    await context.prefetch(queries.kind_off(key.kind), queries.removal_of(key))
    if await context.find(queries.kind_off(key.kind)):
        return Unknown()
    _, left = await children.observe_parent(context, key)
    wait = orphans.Wait.of(context, await children.holdings(context, key))
    return Absent(left, wait) if isinstance(left.evidence, Orphaned) and wait.remaining else None


def _keep_orphans(seen: Absent) -> Plan:
    plan, parent = Plan(), seen.children.parent
    orphans.keep(plan, seen.wait, f"{parent} is absent")
    if parent.namespace:  # Its proxy leads to a cluster IP, which may pass to another tenant.
        running = [one for one in seen.children.all("StatefulSet") if not is_deleting(one)]
        plan.steps += [Delete(one, foreground=True) for one in running]
    if plan.steps:
        plan.steps.insert(0, AssertUnchanged(parent, None))
    return plan
