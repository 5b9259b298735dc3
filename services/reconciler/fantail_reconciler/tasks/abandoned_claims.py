"""Releases the names that a group found with no claim and no member, as when a finalizer was removed by hand."""

from typing import NamedTuple

from fantail.objects import Key, Object
from fantail.plan import Plan
from fantail.settings import ProxySettings
from fantail_kinds import queries
from fantail_reconciler import identity
from fantail_reconciler.context import RunContext
from fantail_reconciler.members import claims, owners


class Snapshot(NamedTuple):
    record: Object | None  # It gets the Events, since the group may have gone.
    releases: list[claims.Release]
    ids: list[str]
    settings: ProxySettings


async def observe(context: RunContext, key: Key) -> Snapshot:
    names = [stored.claim.name for stored in await context.find(queries.claims_of(key)) if stored.claim]
    releases = [
        claims.Release(state, await owners.look_up(context, state.claim.tailnet, state.claim.service))
        for state in await claims.observe(context, *names)
        if state.claim and state.owner == key  # Otherwise its member has come back.
    ]
    ids = await identity.observe(context)
    return Snapshot(await context.get(identity.config_map(context.settings)), releases, ids, context.settings)


def plan(seen: Snapshot) -> Plan:
    plan = Plan(subject=seen.record if seen.releases else None)
    if obstacle := claims.release_obstacle(plan, seen.releases, seen.ids, seen.settings):
        return plan.not_ready(obstacle, "ReleasePending")
    plan.steps += claims.leave_tailnet(seen.releases, seen.ids)
    plan.steps += claims.delete_claims(seen.releases)
    return plan
