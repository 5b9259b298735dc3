"""What a tenant's object has now. It is read from the proxies' namespace and the tailnet, never from the object."""

from collections.abc import Collection
from dataclasses import dataclass, field

from fantail import well_known
from fantail.objects import Object, annotations_of, dig, json_object, labels_of, name_of
from fantail.problems import Problem
from fantail_kinds import intent, queries, uses
from fantail_kinds.claims import ServiceName
from fantail_kinds.resources.statefulset import TARGET_FQDN, TARGET_IP
from fantail_kinds.uses import Grant, Use, What
from fantail_kinds.views import EgressTarget, ProxySecret
from fantail_reconciler.children import Children
from fantail_reconciler.context import RunContext
from fantail_reconciler.members import claims, groups, owners
from fantail_reconciler.members.claims import NameState
from fantail_reconciler.proxies import devices
from fantail_reconciler.proxies.replica import Replica
from fantail_reconciler.proxies.standalone import SERVE_FILE


@dataclass
class Holding:
    """A proxy of its own, a Tailscale Service, or a route through an egress group."""

    grant: Grant
    bearer: Object | None  # The child that takes its records.
    in_effect: list[Use] = field(default_factory=list)  # A change that failed leaves more than was last granted.
    lacks_record: bool = False

    @property
    def uses(self) -> list[Use]:
        return list(dict.fromkeys([*self.grant.uses, *self.in_effect]))


@dataclass
class Holdings:
    running: list[Holding] = field(default_factory=list)
    reservation: Object | None = None
    has_withdrawn_name: bool = False
    doubt: Problem | None = None  # Why the tags of one are not known.

    @property
    def proxy(self) -> Holding | None:
        return next((one for one in self.running if uses.PROXY in one.grant.uses), None)

    @property
    def default_tags(self) -> list[str]:
        """Those that it was given for naming none."""
        given = (uses.values(one.grant.uses, What.TAG) for one in self.running if one.grant.has_default_tags)
        return next(filter(None, given), [])


async def observe(context: RunContext, subject: Object, children: Children, asked: Collection[Use]) -> Holdings:
    seen = Holdings()
    await _observe_proxy(context, seen, children, asked)
    for state in await _own_names(context, subject, children, asked):
        await _observe_name(context, seen, state, asked)
    for service in children.all("Service"):
        if group := labels_of(service).get(well_known.PROXY_GROUP):
            entry = await context.first(queries.egress_entry(group, name_of(service)))
            forwarding = entry.forwarding if entry else None
            target, ports = (forwarding.target, dict(forwarding.pod_ports)) if forwarding else (EgressTarget(), {})
            seen.running.append(Holding(Grant(uses.of_egress_member(group, target, ports)), service))
    return seen


async def _observe_proxy(context: RunContext, seen: Holdings, children: Children, asked: Collection[Use]) -> None:
    headless = next(filter(uses.is_proxy_service, children.all("Service")), None)
    secrets = [one for one in children.secrets() if well_known.DOMAIN not in labels_of(one.obj)]
    stateful_sets = children.all("StatefulSet")
    grant = well_known.read_record(headless, well_known.GRANTED, Grant)
    if grant and grant.is_reservation:
        seen.reservation, grant, headless = headless, None, None
    if not (headless or secrets or stateful_sets):
        return
    in_effect = [uses.PROXY, *(use for one in stateful_sets for use in _of_stateful_set(one))]
    for secret in secrets:
        in_effect += _of_config(secret) + uses.tags(await _device_tags(context, seen, secret))
    if grant:
        seen.running.append(Holding(grant, headless, in_effect))
        return
    # Earlier operators recorded nothing, and a StatefulSet does not show its class.
    named_class = [use for use in asked if use.what is What.CLASS and stateful_sets]
    grant = Grant([*in_effect, *named_class], has_default_tags=uses.needs_default_tags(asked))
    seen.running.append(Holding(grant, headless, lacks_record=True))


def _of_stateful_set(stateful_set: Object) -> list[Use]:
    notes = annotations_of(dig(stateful_set, "spec", "template"))
    return uses.targets(EgressTarget(notes.get(TARGET_IP, ""), notes.get(TARGET_FQDN, ""))) or [uses.INBOUND]


def _of_config(secret: ProxySecret) -> list[Use]:
    replica = Replica(0, name_of(secret.obj), config=secret)
    found = [uses.hostname(name) for name in [replica.configured_hostname()] if name]
    is_public = json_object(replica.config_files.get(SERVE_FILE)).get("AllowFunnel")
    return [*found, uses.FUNNEL] if is_public else found


async def _device_tags(context: RunContext, seen: Holdings, secret: ProxySecret) -> list[str]:
    """The official operator does not note them, and never retags, so its parent may well ask for others."""
    tags = list(filter(None, annotations_of(secret.obj).get(well_known.TAGS, "").split(",")))
    if not tags and secret.node_id:
        found = await devices.look_up(context, "", secret.node_id)
        seen.doubt = found.problem() if found.error else seen.doubt
        tags = found.value.tags if found.value else []
    return [tag for tag in tags if tag != context.settings.own_tag]


async def _own_names(
    context: RunContext, subject: Object, children: Children, asked: Collection[Use]
) -> list[NameState]:
    """The name that it asks for may be its own by a group's entry, though no claim says so yet."""
    names = [stored.claim.name for stored in await context.find(queries.claims_of(children.parent)) if stored.claim]
    if spec := await groups.spec_of(context, intent.group_of(subject)):
        names += [ServiceName.of(spec.tailnet, name) for name in uses.values(asked, What.HOSTNAME)]
    return [state for state in await claims.observe(context, *dict.fromkeys(names)) if state.owner == children.parent]


async def _observe_name(context: RunContext, seen: Holdings, state: NameState, asked: Collection[Use]) -> None:
    claim = state.claim
    if claim is None or claim.withdrawn:
        seen.has_withdrawn_name = True
        return
    tags, has_default_tags = claim.tags, claim.has_default_tags
    if not tags and (claim.addresses or state.entries):  # An earlier operator's.
        found = await owners.look_up(context, claim.tailnet, claim.service)
        seen.doubt = found.problem() if found.is_inconclusive else seen.doubt
        tags, has_default_tags = found.value.tags if found.value else [], uses.needs_default_tags(asked)
    grant = Grant(uses.of_ingress_member(claim.group, claim.hostname, tags), has_default_tags)
    seen.running.append(Holding(grant, state.stored.obj if state.stored else None))
