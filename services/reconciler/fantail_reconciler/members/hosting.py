"""An Ingress's or Service's Tailscale Service on an ingress group: claiming it, and giving it back.

The name is recorded on the member before it is claimed, and cleanup follows that record. The group
serves a member once the record has addresses, which shows that the claim went through.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from fantail import queries, well_known
from fantail.conditions import Event
from fantail.objects import Object, annotations_of, digest, finalizers_of, is_deleting, labels_of, to_json, uid_of
from fantail.plan import Plan
from fantail.settings import ProxySettings
from fantail.tailnet.model import TailscaleService
from fantail_kinds.intent import Holding, Intent, holding_of
from fantail_reconciler import access, checks, identity, serve
from fantail_reconciler.children import Children
from fantail_reconciler.context import Lookup, RunContext
from fantail_reconciler.members import certificates, claims, groups, owners, rules
from fantail_reconciler.members.claims import Claimant, Place


class Obstacle(NamedTuple):
    message: str
    event: str = ""  # The reason of its Warning. Without one, it is a mere wait.
    invalid: bool = False


@dataclass
class Hosting:
    family: Children
    settings: ProxySettings
    me: Claimant | None = None
    group: groups.Group | None = None  # The one that it asks for.
    rivals: list[Claimant] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    tailnet_problem: str = ""
    wanted: Lookup[TailscaleService] | None = None  # Looked up only while the record does not show the claim.
    old: Lookup[TailscaleService] | None = None  # Looked up only if it is to be given back.
    server: groups.Group | None = None  # The one that has it now.
    reports: list[Object] = field(default_factory=list)

    @property
    def held(self) -> Holding | None:
        return self.me and self.me.holding

    @property
    def exists(self) -> bool:
        return bool(self.held or certificates.held(self.family))

    @property
    def domain(self) -> str:
        """The full name that it asks for, once that is known."""
        asks = self.me and self.me.asks
        return f"{asks.hostname}.{self.group.suffix}" if asks and self.group and self.group.suffix else ""

    @property
    def advertising(self) -> int:
        return self.server.advertising(self.reports) if self.server else 0


async def observe(context: RunContext, subject: Object | None, asked: Intent, family: Children) -> Hosting:
    seen = Hosting(family, context.settings)
    wants = asked.role == "exposed" and asked.group
    if subject and (wants or holding_of(subject) or claims.FINALIZERS[subject["kind"]] in finalizers_of(subject)):
        if wants:
            names = [queries.claimants_of(asked.hostname), queries.entry(asked.group, f"svc:{asked.hostname}")]
            await context.gather(*groups.asks(asked.group), *names)
            seen.group = await groups.observe(context, asked.group)
            seen.tailnet_problem = (await access.observe(context, seen.group.tailnet)).unusable
        seen.me = await claims.claimant(context, subject)
        await _observe_claims(context, seen, seen.me)
    is_ours = subject and subject["kind"] == "Ingress" and wants and not obstacle(seen)
    await certificates.adopt(context, family, seen.domain if is_ours else "")
    return seen


async def _observe_claims(context: RunContext, seen: Hosting, me: Claimant) -> None:
    hostnames = {place.hostname for place in (me.holds, me.asks) if place}
    seen.rivals = [rival for rival in await claims.claimants(context, *sorted(hostnames)) if rival.key != me.key]
    seen.ids = await identity.observe(context)
    if me.holding:
        seen.server = await groups.observe(context, me.holding.group)
        seen.reports = await context.find(queries.entry(me.holding.group, f"svc:{me.holding.hostname}"))
    if me.asks and not obstacle(seen) and (me.holds != me.asks or _claim_of(me) != _claim_digest(seen, me.obj)):
        seen.wanted = await look_up(context, me.asks.tailnet, f"svc:{me.asks.hostname}")
    if me.holds and _gives_up(seen, me) and not _is_shared(seen, me.holds):
        seen.old = await look_up(context, me.holds.tailnet, f"svc:{me.holds.hostname}")


async def look_up(context: RunContext, tailnet: str, name: str) -> Lookup[TailscaleService]:
    return await context.ask(tailnet, lambda client: client.get_service(name))


def obstacle(seen: Hosting) -> Obstacle | None:
    """Why it cannot have the name that it asks for. Whatever it has stays as it is meanwhile."""
    me, group = seen.me, seen.group
    if me is None or group is None:
        return None
    invalid = "InvalidIngressConfiguration" if me.obj["kind"] == "Ingress" else "IngressSvcInvalid"
    if problems := rules.exposure_problems(me.obj, seen.settings) + group.misfit("ingress"):
        return Obstacle(", ".join(problems), invalid, invalid=True)
    if absence := group.absence():
        return Obstacle(absence, "ProxyGroupNotFound")
    if rival := _beaten_by(seen, me):
        return Obstacle(f"the hostname {me.asks and me.asks.hostname} is taken by {rival.key}", invalid, invalid=True)
    if seen.tailnet_problem:
        return Obstacle(seen.tailnet_problem, "TailnetUnavailable")
    if not group.suffix or (not group.running and me.holds != me.asks):
        return Obstacle(group.idleness() or f"waiting for ProxyGroup {group.name} to learn its tailnet's domain")
    if not seen.ids:
        return Obstacle(f"waiting for the operator's ID in ConfigMap {seen.settings.namespace}/{identity.CONFIG_MAP}")
    if seen.wanted and seen.wanted.error:
        return Obstacle(seen.wanted.error, "TailscaleServiceFailed")
    if seen.wanted and (refusal := owners.refusal(seen.wanted.value, owners.Owner(seen.ids))):
        return Obstacle(refusal, "InvalidTailscaleService", invalid=True)
    return Obstacle(seen.family.name_conflict(), invalid) if seen.family.name_conflict() else None


def plan_while_blocked(plan: Plan, seen: Hosting) -> None:
    """What is still to do under an obstacle."""
    plan.retry = bool(seen.wanted and not seen.wanted.unsupported and (seen.wanted.error or seen.wanted.value))
    if seen.me and seen.me.holds and _gives_up(seen, seen.me) and not release(plan, seen):
        forget(plan)


def claim(plan: Plan, seen: Hosting) -> str:
    """Needs there to be no obstacle. Gives what keeps it from letting go of its old name."""
    me, group = seen.me, seen.group
    if not (me and me.asks and group):
        raise ValueError("nothing is asked for")
    if me.holds not in (None, me.asks) and (waiting := release(plan, seen)):
        return waiting
    kept = me.holding if me.holding and me.holds == me.asks else Holding(uid_of(me.obj), group.name, *me.asks)
    record, writes = msgspec.structs.replace(kept, group=group.name), []
    if seen.wanted:
        found, name = seen.wanted.value, f"svc:{me.asks.hostname}"
        tags = checks.tags_of(me.obj, seen.settings)
        writes = owners.claim(me.asks.tailnet, name, found, owners.Owner(seen.ids), ports_of(me.obj), tags)
        if found and found.addrs and not writes:
            record = msgspec.structs.replace(record, addrs=found.addrs, claim=_claim_digest(seen, me.obj))
        else:  # Writes have no precondition, so only a later read shows that another cluster did not undo ours.
            plan.recheck = True
    plan.add_finalizer(
        claims.FINALIZERS[me.obj["kind"]], {"metadata": {"annotations": {well_known.APPLIED: to_json(record)}}}
    )
    plan.steps += writes
    if me.obj["kind"] == "Ingress":
        plan.steps += certificates.steps(seen.family, seen.domain, group.name, account=group.name)
    if labels_of(me.obj).get(well_known.PROXY_CLASS) or annotations_of(me.obj).get(well_known.PROXY_CLASS):
        plan.events.append(
            Event("ProxyClassIgnored", f"its own class is ignored: ProxyGroup {group.name} has one for all")
        )
    return ""


def release(plan: Plan, seen: Hosting) -> str:
    """Give back the name that it holds. Gives what keeps it from that."""
    if seen.old and seen.old.error and not seen.old.unsupported:
        plan.retry = True
        return f"cannot release its Tailscale Service: {seen.old.error}"
    if seen.old and not seen.ids:
        return f"waiting for the operator's ID in ConfigMap {seen.settings.namespace}/{identity.CONFIG_MAP}"
    if seen.exists:
        plan.assert_subject_unchanged(seen.family.parent)
    if seen.old and seen.held:
        plan.steps += owners.release(seen.held.tailnet, seen.old.value, owners.Owner(seen.ids))
    plan.steps += seen.family.remove(
        *(name for name in certificates.held(seen.family) if name[1] != _kept_domain(seen))
    )
    return ""


def forget(plan: Plan, *finalizers: str, now: bool = False) -> None:
    plan.remove_finalizers(*claims.FINALIZERS.values(), *finalizers, forget=(well_known.APPLIED,), now=now)


def limit_reached(seen: Hosting) -> str:
    return next((rules.LIMITS.get(report["limit"], "") for report in seen.reports if report["kind"] == "Refusal"), "")


def _kept_domain(seen: Hosting) -> str:
    return "" if obstacle(seen) else seen.domain


def _beaten_by(seen: Hosting, me: Claimant) -> Claimant | None:
    first = claims.winner(me.asks, [me, *seen.rivals]) if me.asks else None
    return None if first is me else first


def _gives_up(seen: Hosting, me: Claimant) -> bool:
    if seen.group is None or is_deleting(me.obj):
        return True
    if rival := _beaten_by(seen, me):  # Two that swap their names must not wait for each other.
        return me.holds == me.asks or rival.asks not in (None, me.asks)
    return me.holds != me.asks and not obstacle(seen)


def _is_shared(seen: Hosting, place: Place) -> bool:
    """A cluster has one reference on a Tailscale Service, so it stays while another member needs it."""
    return any(rival.holds == place and not is_deleting(rival.obj) for rival in seen.rivals)


def ports_of(obj: Object) -> list[str]:
    if obj["kind"] == "Service":
        return ["do-not-validate"]
    return ["tcp:443", "tcp:80"] if serve.serves_http(obj) or serve.is_on(obj, serve.HTTP_REDIRECT) else ["tcp:443"]


def _claim_of(me: Claimant) -> str:
    return me.holding.claim if me.holding else ""


def _claim_digest(seen: Hosting, obj: Object) -> str:
    return digest(to_json([seen.ids[:1], ports_of(obj), checks.tags_of(obj, seen.settings)]))[:12]
