"""TenantPolicy: says whether it is valid, and counts its namespaces and breaches. `judging` enforces it."""

from typing import NamedTuple

from fantail.objects import Key, Object, is_deleting, labels_of
from fantail.plan import Plan
from fantail.problems import aggregated, missing
from fantail_kinds import queries
from fantail_kinds.resources import tenantpolicy as declared
from fantail_kinds.views import KindOff
from fantail_reconciler.context import RunContext
from fantail_reconciler.kinds.tenantpolicy.judging import judge

__all__ = ["judge", "observe", "plan"]

RECOUNT_SECONDS = 1.0  # A new policy can bring thousands of breaches, one at a time.


class Snapshot(NamedTuple):
    policy: Object | None
    namespaces: list[Object]
    namespaces_off: KindOff | None
    breaches: int


async def observe(context: RunContext, key: Key) -> Snapshot:
    breaches, off = queries.breaches_of(key.name), queries.kind_off("Namespace")
    await context.prefetch(queries.NAMESPACES, off, breaches)
    return Snapshot(
        await context.get(key),
        await context.objects(queries.NAMESPACES),
        await context.first(off),
        len(set(await context.find(breaches))),
    )


def plan(seen: Snapshot) -> Plan:
    plan = Plan(subject=seen.policy, condition=declared.READY.type, rest=RECOUNT_SECONDS)
    if seen.policy is None or is_deleting(seen.policy):
        return plan
    selector = declared.policy_of(seen.policy).spec.namespace_selector
    covered = sum(selector.matches(labels_of(namespace)) for namespace in seen.namespaces)
    plan.report(namespaces=covered, breaches=seen.breaches)
    if problems := declared.validate(declared.spec_of(seen.policy)):
        problem = aggregated(problems).prefixed("it is not valid, so its namespaces get nothing new: ")
        return plan.not_ready(problem, "TenantPolicyInvalid")
    if seen.namespaces_off:
        message = f"the namespaces cannot be read, so it cannot tell whom it covers: {seen.namespaces_off.cause}"
        return plan.not_ready(missing(message, fix="let the watcher list and watch namespaces"), "NamespacesUnknown")
    return plan.ready("TenantPolicyValid")
