"""Tailnet: credentials for a further tailnet. Its finalizer shows that they have worked, and waits for its users."""

from functools import partial
from typing import NamedTuple

from fantail import queries, well_known
from fantail.conditions import Event, condition_false, condition_true
from fantail.objects import Key, Object, finalizers_of, generation_of, is_deleting, key_of
from fantail.plan import Plan
from fantail_reconciler import access
from fantail_reconciler.context import Lookup, RunContext

READY = "TailnetReady"


class Snapshot(NamedTuple):
    tailnet: Object | None
    problem: str = ""
    check: Lookup[None] = Lookup()
    users: tuple[Key, ...] = ()


async def observe(context: RunContext, key: Key) -> Snapshot:
    tailnet = await context.get(key)
    if tailnet is None:
        return Snapshot(None)
    if is_deleting(tailnet):
        users = {well_known.parent_of(obj) or key_of(obj) for obj in await context.find(queries.users_of(key.name))}
        return Snapshot(tailnet, users=tuple(sorted(users)))
    if problem := (await access.observe(context, key.name)).unusable:
        return Snapshot(tailnet, problem)
    return Snapshot(tailnet, check=await context.ask(key.name, lambda client: client.check()))


def plan(seen: Snapshot) -> Plan:
    tailnet, plan = seen.tailnet, Plan(subject=seen.tailnet)
    if tailnet is None:
        return plan
    not_ready = partial(condition_false, READY, generation=generation_of(tailnet))
    if seen.users:
        named = ", ".join(map(str, seen.users[:5])) + (f" and {len(seen.users) - 5} more" if seen.users[5:] else "")
        return plan.wait(not_ready("TailnetInUse", f"it will be deleted once its users have gone: {named}"))
    if is_deleting(tailnet):
        plan.remove_finalizers(well_known.FINALIZER)
        return plan
    if seen.problem:
        return plan.wait(not_ready("InvalidSecret", seen.problem), event="InvalidSecret")
    if seen.check.error:
        plan.retry = True
        reason = "TailnetUnreachable" if seen.check.transient else "InvalidOAuth"
        if seen.check.transient and well_known.FINALIZER in finalizers_of(tailnet):  # An outage disproves nothing.
            plan.events.append(Event(reason, seen.check.error))
            return plan
        return plan.wait(not_ready(reason, seen.check.error), event=reason)
    plan.add_finalizer(well_known.FINALIZER)
    plan.report(condition_true(READY, "TailnetValid", generation=generation_of(tailnet)))
    return plan
