"""Tailnet: credentials for a further tailnet. Its finalizer shows that they have worked, and waits for its users."""

from functools import partial
from typing import NamedTuple

from fantail import marks, queries
from fantail.conditions import Notice, fails, holds
from fantail.objects import Key, Object, finalizers_of, generation_of, is_deleting, key_of
from fantail.plan import Plan
from fantail_reconciler import access
from fantail_reconciler.scene import Lookup, Scene

READY = "TailnetReady"


class Snapshot(NamedTuple):
    tailnet: Object | None
    problem: str = ""
    check: Lookup[None] = Lookup()
    users: tuple[Key, ...] = ()


async def observe(scene: Scene, key: Key) -> Snapshot:
    tailnet = await scene.get(key)
    if tailnet is None:
        return Snapshot(None)
    if is_deleting(tailnet):
        users = {marks.parent_of(obj) or key_of(obj) for obj in await scene.find(queries.users_of(key.name))}
        return Snapshot(tailnet, users=tuple(sorted(users)))
    if problem := (await access.observe(scene, key.name)).unusable:
        return Snapshot(tailnet, problem)
    return Snapshot(tailnet, check=await scene.ask(key.name, lambda client: client.check()))


def plan(seen: Snapshot) -> Plan:
    tailnet, plan = seen.tailnet, Plan(subject=seen.tailnet)
    if tailnet is None:
        return plan
    not_ready = partial(fails, READY, generation=generation_of(tailnet))
    if seen.users:
        named = ", ".join(map(str, seen.users[:5])) + (f" and {len(seen.users) - 5} more" if seen.users[5:] else "")
        return plan.wait(not_ready("TailnetInUse", f"it will be deleted once its users have gone: {named}"))
    if is_deleting(tailnet):
        plan.let_go(marks.FINALIZER)
        return plan
    if seen.problem:
        return plan.wait(not_ready("InvalidSecret", seen.problem), event="InvalidSecret")
    if seen.check.error:
        plan.retry = True
        reason = "TailnetUnreachable" if seen.check.transient else "InvalidOAuth"
        if seen.check.transient and marks.FINALIZER in finalizers_of(tailnet):  # An outage disproves nothing.
            plan.notices.append(Notice(reason, seen.check.error))
            return plan
        return plan.wait(not_ready(reason, seen.check.error), event=reason)
    plan.hold(marks.FINALIZER)
    plan.report(holds(READY, "TailnetValid", generation=generation_of(tailnet)))
    return plan
