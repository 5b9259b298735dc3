"""A periodic look at one tailnet, for what was deleted or changed there behind our back.

A listing may be empty or partial, so it only raises suspicions: each is confirmed by a direct read.
And the audit deletes nothing there. It restarts a proxy, which then asks for a key, or has a member claim again.
"""

from dataclasses import dataclass, field

import msgspec

from fantail import queries, well_known
from fantail.conditions import Event
from fantail.objects import Key, Object, annotations_of, is_deleting, key_of, name_of, to_json
from fantail.plan import Delete, Patch, Plan
from fantail.settings import ProxySettings
from fantail.tailnet.model import Device, TailscaleService
from fantail_kinds.intent import holding_of
from fantail_reconciler import access, checks, identity
from fantail_reconciler.context import RunContext
from fantail_reconciler.members import hosting, owners

MOST_RESTARTS = 3
MOST_RECLAIMS = 50


@dataclass
class Snapshot:
    seconds: int | None  # Until the next one.
    subject: Object | None = None
    error: str = ""
    orphaned_pods: list[tuple[Object, Object | None]] = field(default_factory=list)  # Each with its parent.
    retagged: list[tuple[Object, Device, str]] = field(default_factory=list)
    unclaimed: list[Object] = field(default_factory=list)
    api_servers: list[Key] = field(default_factory=list)


async def observe(context: RunContext, key: Key) -> Snapshot:
    tailnet, found = key.name, await access.observe(context, key.name)
    if found.unusable or found.unverified:
        return Snapshot(None)
    about = (
        Key("Tailnet", "", tailnet) if tailnet else Key("ConfigMap", context.settings.namespace, identity.CONFIG_MAP)
    )
    seen = Snapshot(context.settings.audit_seconds, await _glance(context, about))
    secrets, members, groups = await context.read_untracked(
        queries.DEVICES, queries.holdings_in(tailnet), queries.every("ProxyGroup")
    )
    devices = await context.ask(tailnet, lambda client: client.list_devices())
    seen.error = devices.error
    if devices.value is not None:
        await _audit_devices(context, seen, tailnet, secrets, {device.node_id: device for device in devices.value})
        await _audit_services(context, seen, tailnet, members)
    servers = [group for group in groups if group["spec"]["type"] == "kube-apiserver"]
    seen.api_servers = [key_of(group) for group in servers if group["spec"].get("tailnet", "") == tailnet]
    return seen


async def _glance(context: RunContext, key: Key | None) -> Object | None:
    [found] = await context.read_untracked(queries.named(key.kind, key.name, key.namespace)) if key else [[]]
    return next(iter(found), None)


async def _audit_devices(
    context: RunContext, seen: Snapshot, tailnet: str, secrets: list[Object], listed: dict[str, Device]
) -> None:
    configs = [secret for secret in secrets if well_known.TAGS in annotations_of(secret)]
    here = [secret for secret in configs if annotations_of(secret).get(well_known.TAILNET, "") == tailnet]
    tags = {well_known.parent_of(secret): annotations_of(secret)[well_known.TAGS] for secret in here}
    joined = [secret for secret in secrets if well_known.parent_of(secret) in tags and secret["facts"].get("nodeId")]
    states = {secret["facts"]["nodeId"]: secret for secret in joined if "refusedKey" not in secret["facts"]}
    for node_id in states.keys() & listed.keys():
        parent = well_known.parent_of(states[node_id])
        if set(listed[node_id].tags) != set(tags[parent].split(",")) and (obj := await _glance(context, parent)):
            seen.retagged.append((obj, listed[node_id], tags[parent]))
    missing = sorted(states.keys() - listed.keys())
    # When all are missing, credentials for the wrong tailnet are likelier than a purge. One Pod tells which.
    count = MOST_RESTARTS if states.keys() & listed.keys() else 1
    start = int(context.now) % len(missing) if missing else 0
    for node_id in (missing[start:] + missing[:start])[:count]:
        pod = await _glance(context, key_of(states[node_id])._replace(kind="Pod"))
        if pod and await _is_gone(context, tailnet, node_id):
            await context.find(queries.device(node_id))  # Once it has been replaced, the next few follow at once.
            seen.orphaned_pods.append((pod, await _glance(context, well_known.parent_of(states[node_id]))))


async def _is_gone(context: RunContext, tailnet: str, node_id: str) -> bool:
    device = await context.ask(tailnet, lambda client: client.get_device(node_id))
    return device.value is None and not device.error


async def _audit_services(context: RunContext, seen: Snapshot, tailnet: str, members: list[Object]) -> None:
    claimed = {f"svc:{record.hostname}": one for one in members if (record := holding_of(one)) and record.claim}
    if not claimed:
        return
    listing = await context.ask(tailnet, lambda client: client.list_services())
    seen.error = listing.error
    listed, owner = (
        {service.name: service for service in listing.value or []},
        owners.Owner(await identity.observe(context)),
    )
    suspects = [name for name, one in claimed.items() if not _is_intact(listed.get(name), one, owner, context.settings)]
    for name in [] if listing.error else suspects[:MOST_RECLAIMS]:
        found = await hosting.look_up(context, tailnet, name)
        if not found.error and not _is_intact(found.value, claimed[name], owner, context.settings):
            seen.unclaimed.append(claimed[name])


def _is_intact(service: TailscaleService | None, member: Object, owner: owners.Owner, settings: ProxySettings) -> bool:
    if is_deleting(member) or checks.tag_problems(member, settings):
        return True
    record = holding_of(member)
    if service is None or not owner.owns(service) or (record and record.addrs != service.addrs):
        return False
    shared = len(owners.references(service)) > 1  # Clusters that disagree must not take turns.
    wanted = set(hosting.ports_of(member)), set(checks.tags_of(member, settings))
    return shared or (set(service.ports), set(service.tags)) == wanted


def plan(seen: Snapshot) -> Plan:
    plan = Plan(subject=seen.subject, again=seen.seconds, wakes=seen.api_servers)
    if seen.error:
        plan.waiting, plan.retry, plan.wakes = f"cannot check the tailnet: {seen.error}", True, []
        plan.events.append(Event("AuditFailed", plan.waiting))
    for pod, parent in seen.orphaned_pods:
        plan.steps.append(Delete(pod))
        message = (
            f"the device of Pod {name_of(pod)} was deleted from the tailnet, so the Pod is restarted to join again"
        )
        plan.other_events += [(parent, Event("DeviceDeleted", message))] if parent else []
    for parent, device, tags in seen.retagged:
        message = (
            f"device {device.name} has the tags {','.join(device.tags) or 'none'}, not {tags}; only an edit retags it"
        )
        plan.other_events.append((parent, Event("TagsDiffer", message)))
    for member in seen.unclaimed:
        if record := holding_of(member):
            text = to_json(msgspec.structs.replace(record, claim=""))
            plan.steps.append(Patch(member, {"metadata": {"annotations": {well_known.APPLIED: text}}}))
    return plan
