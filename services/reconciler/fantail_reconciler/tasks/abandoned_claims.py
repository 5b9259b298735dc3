"""The names that a group found with no claim and no member. Each goes to whoever asks, or else waits as an orphan."""

from typing import NamedTuple

from fantail.evidence import Unclaimed
from fantail.objects import Key, Object
from fantail.plan import Plan
from fantail.settings import ProxySettings
from fantail_kinds import queries
from fantail_kinds.claims import NameClaim
from fantail_kinds.exposure import Member
from fantail_reconciler import identity, orphans
from fantail_reconciler.context import RunContext
from fantail_reconciler.members import claims, owners


class Name(NamedTuple):
    release: claims.Release
    wait: orphans.Wait
    heir: NameClaim | None
    is_named: bool  # By an object that cannot take it as it is.


class Snapshot(NamedTuple):
    record: Object | None  # It gets the Events, since the group may have gone.
    names: list[Name]
    ids: list[str]
    settings: ProxySettings


async def observe(context: RunContext, key: Key) -> Snapshot:
    stored = [one.claim.name for one in await context.find(queries.claims_of(key)) if one.claim]
    names = [
        await _observe_name(context, state, state.claim)
        for state in await claims.observe(context, *stored)
        if state.claim and state.owner == key  # Otherwise its member has come back.
    ]
    ids = await identity.observe(context)
    return Snapshot(await context.get(identity.config_map(context.settings)), names, ids, context.settings)


async def _observe_name(context: RunContext, state: claims.NameState, claim: NameClaim) -> Name:
    members = await context.find(queries.members_naming(claim.hostname))
    lookup = await owners.look_up(context, claim.tailnet, claim.service)
    wait = orphans.Wait.of(context, [state.stored.obj] if state.stored else [])
    return Name(claims.Release(state, lookup), wait, await _heir(context, claim, members), bool(members))


async def _heir(context: RunContext, claim: NameClaim, members: list[Member]) -> NameClaim | None:
    if asker := await claims.oldest_asker(context, claim.name):
        return NameClaim(asker.owner, asker.group, claim.tailnet, claim.hostname)
    for member in members:  # One that is invalid or leaving, and once had it.
        if member.has_finalizer and not await context.find(queries.exposure_of(member.key)):
            return NameClaim(member.key, claim.group, claim.tailnet, claim.hostname)
    return None


def plan(seen: Snapshot) -> Plan:
    plan = Plan(subject=seen.record if seen.names else None)
    for name in seen.names:
        if name.heir:
            plan.aside(name.release.state.write(name.heir))
        elif obstacle := claims.release_obstacle(plan, [name.release], seen.ids, seen.settings):
            plan.not_ready(obstacle, "ReleasePending")
        else:
            _release(plan, name, seen.ids)
    return plan


def _release(plan: Plan, name: Name, ids: list[str]) -> None:
    hostname = name.release.state.name.hostname
    leaving = claims.leave_tailnet(name.release, ids, Unclaimed(hostname, name.wait.since))
    if leaving and name.is_named:
        orphans.call_off(plan, name.wait.bearers)
    elif leaving and name.wait.remaining:
        orphans.keep(plan, name.wait, f"nothing asks for the hostname {hostname}")
    else:
        plan.aside(*leaving, *claims.delete_claims([name.release]))
