"""While an egress group cannot find a target's name, it has its replicas try again, less and less often."""

from typing import NamedTuple

from fantail.index import named
from fantail.objects import Key, Object, is_deleting
from fantail.plan import Plan
from fantail_kinds import queries
from fantail_kinds.views import ProxyPod
from fantail_reconciler.context import RunContext
from fantail_reconciler.members import groups, resolving

FIRST_PAUSE = 5


class Snapshot(NamedTuple):
    config: Object | None
    unresolved: set[str]
    pods: list[ProxyPod]
    now: float
    longest_pause: int


async def observe(context: RunContext, key: Key) -> Snapshot:
    config, reports = resolving.config_map(context.settings.namespace, key.name), queries.unresolved_targets(key.name)
    await context.prefetch(named(config), reports)
    unresolved = set[str]()
    if found := await context.find(reports):
        running = {replica.name for replica in (await groups.observe(context, key.name)).running}
        unresolved = {name for report in found if report.replica in running for name in report.addresses}
    pods = await context.find(queries.replica_pods(key.name)) if unresolved else []
    return Snapshot(await context.get(config), unresolved, pods, context.now, context.settings.audit_seconds)


def plan(seen: Snapshot) -> Plan:
    plan = Plan()
    if seen.config is None or is_deleting(seen.config) or not seen.unresolved:
        return plan
    last, names = resolving.record_of(seen.config), resolving.digest_of(seen.unresolved)
    is_same_trouble = names == last.unresolved and seen.now - last.at < 2 * seen.longest_pause
    attempts = last.attempts if is_same_trouble else 0
    pause = min(FIRST_PAUSE << min(attempts, 16), seen.longest_pause)
    if (remaining := last.at + pause - seen.now) > 0:
        plan.look_again(remaining)
    else:
        record = resolving.Resolving(int(seen.now), attempts + 1, names)
        plan.steps.append(resolving.again(seen.config, record, seen.pods))
    return plan
