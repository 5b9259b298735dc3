"""An ingress group's config: an entry for each claim, and what to advertise. It reads no tenant's own object."""

from dataclasses import dataclass, field
from typing import NamedTuple

from fantail.objects import Key, Object
from fantail.plan import Plan
from fantail_kinds import group_configs, queries, tasks
from fantail_kinds.claims import NameClaim, ServiceName
from fantail_kinds.exposure import Exposure, Forward, Serve
from fantail_kinds.views import FORWARD_FILE, SERVE_FILE, IngressEntry, IngressReport
from fantail_reconciler import identity, serve
from fantail_reconciler.context import RunContext
from fantail_reconciler.kinds.proxygroup.shared_config import Entries, SharedConfig, rendered
from fantail_reconciler.members import claims, limits, owners
from fantail_reconciler.members.claims import NameState
from fantail_reconciler.members.groups import Group
from fantail_reconciler.proxies import restricted
from fantail_reconciler.proxies.proxy_set import ProxySet
from fantail_reconciler.proxies.replica import Replica

_FILES = {"Ingress": SERVE_FILE, "Service": FORWARD_FILE}


class Served(NamedTuple):
    """A name that this group is to serve."""

    claim: NameClaim
    exposure: Exposure | None  # None while its owner is invalid, or asks for another name or group.
    entry: IngressEntry | None  # The last one.
    is_issued: bool

    @property
    def file(self) -> str:
        return _FILES[self.claim.owner.kind]


@dataclass
class Members:
    group: Group
    names: list[NameState]
    reports: dict[str, IngressReport]  # By replica.
    ids: list[str]
    served: list[Served] = field(default_factory=list)
    backends: serve.Backends = field(default_factory=dict)
    services_by_ip: dict[str, Key] = field(default_factory=dict)  # Of the addresses in the last entries.
    ready: set[Key] = field(default_factory=set)  # The Services that have a ready endpoint.
    abandoned: list[tuple[NameState, IngressEntry]] = field(default_factory=list)

    @property
    def forwarded(self) -> list[Key]:
        """The members that are Services."""
        return [one.claim.owner for one in self.served if one.file == FORWARD_FILE]


async def observe(context: RunContext, group: Group) -> Members:
    stored, entries = queries.claims_on(group.name), queries.ingress_entries(group.name)
    exposures, reports = queries.exposures_on(group.name), queries.ingress_reports(group.name)
    await context.prefetch(stored, entries, exposures, reports, *identity.first_reads(context.settings))
    names = {one.claim.name for one in await context.find(stored) if one.claim}
    names |= {ServiceName.of(group.spec.tailnet, entry.hostname) for entry in await context.find(entries)}
    states = await claims.observe(context, *sorted(name for name in names if name.tailnet == group.spec.tailnet))
    by_replica = {report.replica: report for report in await context.find(reports)}
    seen = Members(group, states, by_replica, await identity.observe(context))
    await _observe_served(context, seen, {exposure.owner: exposure for exposure in await context.find(exposures)})
    await _observe_backends(context, seen)
    await _observe_abandoned(context, seen)
    return seen


async def _observe_served(context: RunContext, seen: Members, exposures: dict[Key, Exposure]) -> None:
    here = [(state, state.claim) for state in seen.names if state.claim and state.claim.group == seen.group.name]
    await context.prefetch(*(queries.member(claim.owner) for _, claim in here))
    for state, claim in here:
        member = await context.first(queries.member(claim.owner))
        if claim.owner.kind not in _FILES or claim.withdrawn or (member and member.is_leaving):
            continue
        exposure = exposures.get(claim.owner)
        # While 0.1.0's record is there, the owner has not yet checked its claim's addresses.
        if exposure is None or exposure.hostname.lower() != state.name.hostname or (member and member.record):
            exposure = None
        place = (claim.group, _FILES[claim.owner.kind], claim.hostname)
        entry = next((one for one in state.entries if (one.group, one.file, one.hostname) == place), None)
        certificates = await context.find(queries.certificates_named(claim.hostname))
        seen.served.append(Served(claim, exposure, entry, any(one.has_certificate for one in certificates)))


async def _observe_backends(context: RunContext, seen: Members) -> None:
    services = [key for one in seen.served if one.exposure for key in one.exposure.traffic.backends]
    await context.prefetch(*map(queries.backend, services), *map(queries.endpoints_of, seen.forwarded))
    seen.backends = await serve.observe_backends(context, services)
    for key in seen.forwarded:
        if any(endpoints.any_ready for endpoints in await context.find(queries.endpoints_of(key))):
            seen.ready.add(key)
    addresses = [address for one in seen.served if one.entry for address in one.entry.cluster_ips]
    for backend in await context.find(*map(queries.backend_at, addresses)):
        seen.services_by_ip |= dict.fromkeys(backend.cluster_ips, backend.key)


async def _observe_abandoned(context: RunContext, seen: Members) -> None:
    """An entry with no claim is usually one just released. But it may be the last trace of a Tailscale Service."""
    unclaimed = [
        (state, entry)
        for state in seen.names
        for entry in [one for one in state.entries if one.group == seen.group.name][:1]
        if state.claim is None and not await claims.oldest_asker(context, state.name)
    ]
    if not unclaimed:
        return
    owner = owners.Owner(seen.ids)
    listing = await context.ask(seen.group.spec.tailnet, lambda client: client.list_services())
    is_in_doubt = listing.is_inconclusive or not owner.ids
    ours = {service.name for service in listing.value or [] if owner.owns(service)}
    seen.abandoned = [(state, entry) for state, entry in unclaimed if is_in_doubt or f"svc:{entry.hostname}" in ours]


def configure(
    plan: Plan, seen: Members, proxies: ProxySet, replicas: list[Replica], config_map: Object | None
) -> SharedConfig:
    _claim_abandoned(plan, seen)
    last = {one.claim.service: kept for one in seen.served if (kept := _last_good_entry(seen, one))}
    fitting = Entries(last, most=limits.LARGEST_CONFIG, is_advertised=True, keeps_unknown_keys=proxies.was_taken_over)
    refused = {}
    renewable = [(one.exposure, one.claim) for one in seen.served if one.exposure and one.claim.addresses]
    for exposure, claim in sorted(renewable, key=lambda pair: pair[0].age_order):
        entry = _entry(seen, exposure, claim)
        if entry and not fitting.put(claim.service, entry):
            refused[claim.service] = limits.SIZE
    entries = fitting.by_name
    served = [one for one in seen.served if one.claim.service in entries]
    serving = {one.claim.service: entries[one.claim.service] for one in served if one.file == SERVE_FILE}
    forwarding = {one.claim.service: entries[one.claim.service] for one in served if one.file == FORWARD_FILE}
    files = {
        SERVE_FILE: rendered({"Services": serving} if serving else {}, SERVE_FILE, config_map),
        FORWARD_FILE: rendered(forwarding, FORWARD_FILE, config_map),
    }
    if restricted.is_confined(proxies.stateful_set):  # It would draw traffic that it cannot forward.
        served = [one for one in served if one.file == SERVE_FILE]
    return SharedConfig(files, refused, _advertised(seen, served, entries, replicas))


def save_claims(plan: Plan, seen: Members) -> None:
    """Comes before the group's ConfigMap is deleted, and with it the evidence that claims are rebuilt from."""
    for state in seen.names:
        plan.steps += state.repair()
    _claim_abandoned(plan, seen)


def _claim_abandoned(plan: Plan, seen: Members) -> None:
    """A name is released only under its claim, so that a member that takes it meanwhile loses nothing."""
    owner = tasks.abandoned_claims(seen.group.name)
    for state, entry in seen.abandoned:
        plan.steps.append(state.write(NameClaim(owner, entry.group, state.name.tailnet, entry.hostname)))


def _entry(seen: Members, exposure: Exposure, claim: NameClaim) -> Object | None:
    match exposure.traffic:
        case Forward(service):
            backend = seen.backends.get(service)
            return _forward_entry(claim.addresses, backend.cluster_ips) if backend else None
        case Serve() as traffic:
            suffix = seen.group.suffix
            return serve.group_entry(claim.name.hostname, suffix, traffic, seen.backends) if suffix else None


def _forward_entry(service_ips: list[str], cluster_ips: list[str]) -> Object:
    return {
        "IPv6Mapping" if ":" in cluster_ip else "IPv4Mapping": {
            "TailscaleServiceIP": service_ip,
            "ClusterIP": cluster_ip,
        }
        for cluster_ip in cluster_ips
        for service_ip in service_ips
        if (":" in service_ip) == (":" in cluster_ip)
    }


def _last_good_entry(seen: Members, served: Served) -> Object | None:
    """A bad edit must not take a member down. But the cluster IP of a backend that has gone may be reused."""
    owner = served.claim.owner

    def is_its_own(address: str) -> bool:
        service = seen.services_by_ip.get(address)
        if served.file == FORWARD_FILE:
            return service == owner
        return service is not None and service.namespace == owner.namespace

    return group_configs.keeping_backends(served.file, served.entry.value, is_its_own) if served.entry else None


def _advertised(
    seen: Members, served: list[Served], entries: dict[str, Object], replicas: list[Replica]
) -> dict[str, list[str]]:
    listed = {replica.name: set(replica.configured_list("AdvertiseServices")) for replica in replicas}
    listed_anywhere = set[str]().union(*listed.values())

    def is_due(one: Served, replica: Replica) -> bool:
        service = one.claim.service
        if one.file == FORWARD_FILE:
            is_applied = _applied_entries(seen, replica).get(service) == entries[service]
            return one.claim.owner in seen.ready and (service in listed[replica.name] or is_applied)
        if one.exposure and isinstance(one.exposure.traffic, Serve):
            return one.is_issued or one.exposure.traffic.serves_http
        return one.is_issued or service in listed_anywhere

    return {replica.name: sorted(one.claim.service for one in served if is_due(one, replica)) for replica in replicas}


def _applied_entries(seen: Members, replica: Replica) -> Object:
    """A report counts only if it comes from the Pod that is there now."""
    report = seen.reports.get(replica.name)
    return report.entries if report and replica.is_alive and set(report.pod_ips) == set(replica.pod_ips) else {}
