"""An ingress group's config: an entry for each member whose claim has gone through, and what to advertise."""

from dataclasses import dataclass, field

from fantail import queries
from fantail.objects import Key, Object, age_order, dig, is_deleting, key_of, name_of, to_json
from fantail.plan import Plan
from fantail.settings import ProxySettings
from fantail.tailnet.model import TailscaleService
from fantail_kinds.intent import Holding, holding_of, intent_of, tls_host
from fantail_reconciler import identity, serve
from fantail_reconciler.context import Lookup, RunContext
from fantail_reconciler.kinds.proxygroup.shared import Shared, entries_in, rendered
from fantail_reconciler.members import claims, owners, rules
from fantail_reconciler.members.groups import Group
from fantail_reconciler.proxies.replica import Replica

SERVE, FORWARD = "serve-config.json", "ingress-config.json"
FILES = {"Ingress": SERVE, "Service": FORWARD}

Slot = tuple[str, str]  # A file, and a `svc:` name in it.


@dataclass
class Members:
    group: Group
    settings: ProxySettings
    by_slot: dict[Slot, Object]
    entries: dict[Slot, Object]
    issued: set[str]  # The hostnames that have a certificate.
    reports: dict[str, Object]
    backends: serve.Backends = field(default_factory=dict)
    ready: set[Key] = field(default_factory=set)  # The Services that have a ready endpoint.
    abandoned: dict[Slot, Lookup[TailscaleService]] = field(default_factory=dict)
    ids: list[str] = field(default_factory=list)


async def observe(context: RunContext, group: Group) -> Members:
    asked = (queries.members_of, queries.entries_of, queries.certificates_of, queries.ingress_reports_of)
    members, entries, secrets, reports = await context.gather(*(query(group.name) for query in asked))
    seen = Members(
        group,
        context.settings,
        _by_slot(members, group.name, context.settings),
        {(file, name): value for file in FILES.values() for name, value in entries_in(entries, file).items()},
        {name_of(secret).partition(".")[0] for secret in secrets if secret["facts"].get("certificate")},
        {report["replica"]: report for report in reports},
    )
    services = [key_of(member) for (file, _), member in seen.by_slot.items() if file == FORWARD]
    slices = await context.gather(*(queries.slices_of(key.name, key.namespace) for key in services))
    seen.ready = {key for key, found in zip(services, slices, strict=True) if any(one["ready"] for one in found)}
    backends = [query for (file, _), member in seen.by_slot.items() if file == SERVE for query in serve.asks(member)]
    seen.backends = serve.indexed(await context.find(*backends))
    await _observe_abandoned(context, seen)
    return seen


async def _observe_abandoned(context: RunContext, seen: Members) -> None:
    """An entry is the last trace of a member that went without us, as when its finalizer was removed by hand."""
    unclaimed = {slot: slot[1].removeprefix("svc:") for slot in seen.entries if slot not in seen.by_slot}
    rivals = await claims.claimants(context, *unclaimed.values())
    wanted = {place for rival in rivals for place in (rival.holds, rival.asks)}
    slots = [slot for slot, hostname in unclaimed.items() if (seen.group.tailnet, hostname) not in wanted]
    if slots:
        seen.ids = await identity.observe(context)
        listing = await context.ask(seen.group.tailnet, lambda client: client.list_services())
        by_name = {service.name: service for service in listing.value or []}
        error = "" if listing.unsupported else listing.error
        seen.abandoned = {slot: Lookup(by_name.get(slot[1]), error) for slot in slots}


def _by_slot(members: list[Object], group: str, settings: ProxySettings) -> dict[Slot, Object]:
    """A member is where its record says. One with no record, as after a takeover, is where it asks to be."""
    slots: dict[Slot, Object] = {}
    for member in sorted(members, key=lambda member: (holding_of(member) is None, age_order(member))):
        record, asked = holding_of(member), intent_of(member, settings)
        here = record.group == group if record else asked[:2] == ("exposed", group)
        if here and not is_deleting(member):
            slots.setdefault((FILES[member["kind"]], f"svc:{(record or asked).hostname}"), member)
    return slots


def configure(plan: Plan, seen: Members, replicas: list[Replica], config_map: Object | None) -> Shared:
    entries = {slot: entry for slot, entry in seen.entries.items() if slot in seen.by_slot}
    room, refused = rules.LARGEST_CONFIG - sum(map(_size, entries.items())), {}
    for slot, member in seen.by_slot.items():
        if (entry := _entry(seen, member)) is not None:
            growth = _size((slot, entry)) - (_size((slot, entries[slot])) if slot in entries else 0)
            if growth > max(room, 0):
                refused[slot[1]] = "size"
            else:
                entries[slot], room = entry, room - growth
    advertised = {replica.name: _advertised(seen, entries, replica) for replica in replicas}
    for slot, lookup in seen.abandoned.items():
        if lookup.error or not seen.ids:
            entries[slot], plan.retry = seen.entries[slot], True
        else:
            plan.steps += owners.release(seen.group.tailnet, lookup.value, owners.Owner(seen.ids))
    served, forwarded = (
        {name: entry for (of, name), entry in entries.items() if of == file} for file in (SERVE, FORWARD)
    )
    files = {SERVE: {"Services": served} if served else {}, FORWARD: forwarded}
    return Shared({file: rendered(content, file, config_map) for file, content in files.items()}, refused, advertised)


def _size(item: tuple[Slot, Object]) -> int:
    (_, name), entry = item
    return 2 * len(name) + len(to_json(entry).encode()) + 8  # The name is advertised too.


def _entry(seen: Members, member: Object) -> Object | None:
    """None leaves its last entry, if it has one: a bad edit must not take it down."""
    record, asked = holding_of(member), intent_of(member, seen.settings)
    if not (record and record.addrs) or asked != ("exposed", record.group, record.hostname):
        return None
    if rules.exposure_problems(member, seen.settings):
        return None
    if member["kind"] == "Service":
        return _mappings(member, record)
    if not seen.group.suffix:
        return None
    domain = f"{record.hostname}.{seen.group.suffix}"
    handlers = serve.handlers(member, seen.backends, {tls_host(member), record.hostname, domain}).by_path
    return serve.config(domain, handlers, handlers if serve.serves_http(member) else serve.redirects(member, handlers))


def _mappings(service: Object, record: Holding) -> Object:
    return {
        "IPv6Mapping" if ":" in own else "IPv4Mapping": {"TailscaleServiceIP": address, "ClusterIP": own}
        for own in service["spec"].get("clusterIPs", [])
        for address in record.addrs
        if (":" in address) == (":" in own)
    }


def _advertised(seen: Members, entries: dict[Slot, Object], replica: Replica) -> list[str]:
    listed, report = set(replica.setting("AdvertiseServices")), seen.reports.get(replica.name, {})
    reported_from = set(filter(None, [report.get("podIPv4"), report.get("podIPv6")]))
    current = replica.alive and reported_from == set(dig(replica.pod, "facts", "ips"))

    def is_due(slot: Slot) -> bool:
        file, name = slot
        if file == SERVE:
            return name.removeprefix("svc:") in seen.issued or serve.serves_http(seen.by_slot[slot])
        applied = current and dig(report, "configs", name) == entries[slot]
        return key_of(seen.by_slot[slot]) in seen.ready and (name in listed or applied)

    return sorted({slot[1] for slot in entries if is_due(slot)})
