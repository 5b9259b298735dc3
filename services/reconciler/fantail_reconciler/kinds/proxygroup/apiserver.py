"""A kube-apiserver group's Tailscale Service and certificate."""

from dataclasses import dataclass, field
from functools import partial

from fantail import queries, well_known
from fantail.conditions import Condition, Event, condition_false, condition_true
from fantail.objects import Object, dig, generation_of, non_empty, uid_of
from fantail.plan import Plan
from fantail.tailnet.model import TailscaleService
from fantail_reconciler import identity
from fantail_reconciler.children import Children
from fantail_reconciler.context import Lookup, RunContext
from fantail_reconciler.members import certificates, owners
from fantail_reconciler.members.groups import Group

VALID, CONFIGURED = "KubeAPIServerProxyValid", "KubeAPIServerProxyConfigured"


@dataclass
class Front:
    group: Group
    family: Children
    tailnet: str
    hostname: str  # Empty when the group is going.
    owner: owners.Owner
    listing: Lookup[list[TailscaleService]] | None = None
    found: Lookup[TailscaleService] = field(default_factory=Lookup)
    reports: list[Object] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"svc:{self.hostname}"

    @property
    def domain(self) -> str:
        return f"{self.hostname}.{self.group.suffix}"

    @property
    def error(self) -> str:
        return (self.listing.error if self.listing else "") or self.found.error

    @property
    def refusal(self) -> str:
        unsupported = self.error if self.listing and self.listing.unsupported else ""
        return unsupported or owners.refusal(self.found.value, self.owner) or self.family.name_conflict()


async def observe(context: RunContext, group: Group, family: Children, tailnet: str, hostname: str) -> Front:
    resource = non_empty(kind="ProxyGroup", name=group.name, uid=group.outline and uid_of(group.outline))
    seen = Front(group, family, tailnet, hostname, owners.Owner(await identity.observe(context), resource))
    if seen.owner.ids and (group.running or not hostname):
        # Only a listing finds the names that it had before.
        seen.listing = await context.ask(tailnet, lambda client: client.list_services())
        if hostname and not seen.listing.error:
            listed = next((service for service in seen.listing.value or [] if service.name == seen.name), None)
            seen.found = (
                Lookup(listed) if listed else await context.ask(tailnet, lambda api: api.get_service(seen.name))
            )
    if hostname:
        seen.reports = await context.find(queries.entry(group.name, seen.name))
    is_ours = hostname and seen.listing and not seen.error and not seen.refusal
    await certificates.adopt(context, family, seen.domain if is_ours else "")
    return seen


def serve(plan: Plan, seen: Front, subject: Object, tags: list[str], account: str) -> Object | None:
    """Gives what the replicas' configs must say, or None if that stays as it is."""
    generation = generation_of(subject)
    plan.report(readiness(seen, generation))
    if seen.listing is None:
        plan.report(url=None)
        return None
    if seen.refusal:
        plan.report(condition_false(VALID, "KubeAPIServerProxyInvalid", seen.refusal, generation), url=None)
        plan.events.append(Event("InvalidTailscaleService", seen.refusal))
        plan.retry = not seen.listing.unsupported
        return None
    if seen.error:  # What was served before still is.
        plan.events.append(Event("TailscaleServiceFailed", seen.error))
        plan.retry = True
        return None
    plan.add_finalizer(well_known.API_SERVER_FINALIZER)
    if writes := owners.claim(seen.tailnet, seen.name, seen.found.value, seen.owner, ["tcp:443"], tags):
        plan.steps += writes
        plan.recheck = True
    plan.steps += certificates.steps(seen.family, seen.domain, seen.group.name, account)
    _release_others(plan, seen)
    plan.address = f"https://{seen.domain}" if seen.group.advertising(seen.reports) else ""
    plan.report(condition_true(VALID, VALID, generation=generation), url=plan.address or None)
    issued = certificates.is_issued(seen.family, seen.domain)
    return {"AdvertiseServices": [seen.name] if issued else None, "APIServerProxy": {"ServiceName": seen.name}}


def as_configured(config: Object) -> Object:
    """What `serve` last put in a config."""
    name = dig(config, "APIServerProxy", "ServiceName")
    return {"AdvertiseServices": config.get("AdvertiseServices"), "APIServerProxy": {"ServiceName": name}}


def readiness(seen: Front, generation: int) -> Condition:
    count = 0 if seen.refusal else seen.group.advertising(seen.reports)
    message = f"{count}/{seen.group.size} proxy backends ready and advertising"
    if count:
        return condition_true(CONFIGURED, CONFIGURED, message, generation)
    not_ready = partial(condition_false, CONFIGURED, "KubeAPIServerProxyNoBackends", generation=generation)
    if cause := seen.refusal or seen.error or seen.group.idleness():
        return not_ready(f"{message}: {cause}")
    issued = certificates.is_issued(seen.family, seen.domain)
    return not_ready(message if issued else f"{message}: waiting for a certificate for {seen.domain}")


def release(plan: Plan, seen: Front) -> str:
    """Gives what keeps it from giving its names back."""
    if seen.listing is None:
        return "waiting for the operator's ID"
    if seen.listing.error and not seen.listing.unsupported:
        plan.retry = True
        return f"cannot release its Tailscale Service: {seen.listing.error}"
    _release_others(plan, seen)
    return ""


def _release_others(plan: Plan, seen: Front) -> None:
    for service in (seen.listing.value if seen.listing else None) or []:
        if service.name != seen.name and seen.owner.owns(service):
            plan.assert_subject_unchanged(seen.family.parent)
            plan.steps += owners.release(seen.tailnet, service, seen.owner)
