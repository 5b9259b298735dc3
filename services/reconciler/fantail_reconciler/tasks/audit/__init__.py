"""A periodic look at one tailnet, for what was deleted or changed there behind our back.

A listing may be empty or partial, so it only raises suspicions: each is confirmed by a direct read.
And the audit deletes nothing there. It restarts a proxy, which then asks for a key, or has a member claim again.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from fantail import well_known
from fantail.conditions import Event
from fantail.index import named
from fantail.objects import Key, Object, annotations_of, key_of, name_of
from fantail.plan import Plan
from fantail.problems import Problem
from fantail.steps import Patch
from fantail.tailnet.model import Device
from fantail_kinds import queries, requests
from fantail_kinds.claims import NameClaim
from fantail_kinds.parents import parent_of
from fantail_reconciler import access, identity
from fantail_reconciler.context import RunContext
from fantail_reconciler.members import claims, owners
from fantail_reconciler.proxies import devices
from fantail_reconciler.tasks.audit import targets

MOST_RESTARTS = 3
MOST_RECLAIMS = 50  # In one run.
NEXT_BATCH_SECONDS = 1.0
RELIST_SECONDS = 60.0  # After a failure that came once all devices had been listed.

_Suspect = TypeVar("_Suspect")


class OurDevice(NamedTuple):
    parent: Key
    pod: Key
    tags: str  # Those that it was last given.


@dataclass
class Snapshot:
    seconds: int | None  # Until the next one.
    subject: Object | None = None
    failure: Problem | None = None
    has_listed: bool = False
    orphaned_pods: list[tuple[Object, Object | None]] = field(default_factory=list)  # Each with its parent.
    retagged: list[tuple[Object, Device, str]] = field(default_factory=list)
    disturbed: list[tuple[Object, NameClaim]] = field(default_factory=list)  # Each with its ConfigMap.
    has_more_suspects: bool = False
    resolve_again: list[Patch] = field(default_factory=list)
    api_servers: list[Key] = field(default_factory=list)


async def observe(context: RunContext, key: Key) -> Snapshot:
    tailnet = key.name
    found = await access.observe(context, tailnet)
    if found.unusable or not found.is_verified:
        return Snapshot(None)
    if found.is_suspended:
        return Snapshot(None)
    about = Key("Tailnet", "", tailnet) if tailnet else identity.config_map(context.settings)
    seen = Snapshot(context.settings.audit_seconds, await _get_untracked(context, about))
    ours = await _our_devices(context, tailnet)  # Before the listing, which must not be the older of the two.
    listing = await context.ask(tailnet, lambda client: client.list_devices())
    if listing.value is None:
        seen.failure = listing.problem()
        return seen
    seen.has_listed = True
    await _audit_devices(context, seen, tailnet, ours, {device.node_id: device for device in listing.value})
    await _audit_services(context, seen, tailnet)
    await _audit_groups(context, seen, tailnet, listing.value)
    return seen


async def _audit_groups(context: RunContext, seen: Snapshot, tailnet: str, listed: list[Device]) -> None:
    for group in await context.read_untracked(queries.every("ProxyGroup")):
        spec = group.obj["spec"]
        if spec.get("tailnet", "") != tailnet:
            continue
        if spec["type"] == "kube-apiserver":
            seen.api_servers.append(key_of(group.obj))
        elif spec["type"] == "egress" and (step := await targets.check(context, tailnet, name_of(group.obj), listed)):
            seen.resolve_again.append(step)


async def _get_untracked(context: RunContext, key: Key) -> Object | None:
    return next((found.obj for found in await context.read_untracked(named(key))), None)


async def _our_devices(context: RunContext, tailnet: str) -> dict[str, OurDevice]:
    """By node ID. A group's config Secrets have the tags, and its state Secrets the devices."""
    namespace = context.settings.namespace
    secrets = [(one, parent_of(one.obj, namespace)) for one in await context.read_untracked(queries.PROXY_SECRETS)]
    tags = {}
    for secret, parent in secrets:
        annotations = annotations_of(secret.obj)
        if well_known.TAGS in annotations and annotations.get(well_known.TAILNET, "") == tailnet:
            tags[parent] = annotations[well_known.TAGS]
    return {
        secret.node_id: OurDevice(parent, Key("Pod", namespace, name_of(secret.obj)), tags[parent])
        for secret, parent in secrets
        if parent and parent in tags and secret.node_id and secret.refused_key_digest is None
    }


async def _audit_devices(
    context: RunContext, seen: Snapshot, tailnet: str, ours: dict[str, OurDevice], listed: dict[str, Device]
) -> None:
    present, absent = ours.keys() & listed.keys(), sorted(ours.keys() - listed.keys())
    for node_id in present:
        is_retagged = set(listed[node_id].tags) != set(ours[node_id].tags.split(","))
        if is_retagged and (parent := await _get_untracked(context, ours[node_id].parent)):
            seen.retagged.append((parent, listed[node_id], ours[node_id].tags))
    # When all are absent, credentials for the wrong tailnet are likelier than a purge. One Pod tells which.
    count = MOST_RESTARTS if present else 1
    for node_id in _some(absent, count, context.now):
        pod = await _get_untracked(context, ours[node_id].pod)
        parent = await _get_untracked(context, ours[node_id].parent)
        if pod and not requests.is_suspended(parent) and await _is_gone(context, tailnet, node_id):
            await context.find(queries.device(node_id))  # Once it has been replaced, the next few follow at once.
            seen.orphaned_pods.append((pod, parent))


def _some(suspects: list[_Suspect], count: int, now: float) -> list[_Suspect]:
    """Others each time, so that false suspects cannot keep the true ones from their turn."""
    start = int(now) % len(suspects) if suspects else 0
    return (suspects[start:] + suspects[:start])[:count]


async def _is_gone(context: RunContext, tailnet: str, node_id: str) -> bool:
    device = await devices.look_up(context, tailnet, node_id)
    return device.value is None and not device.error


async def _audit_services(context: RunContext, seen: Snapshot, tailnet: str) -> None:
    stored = await context.read_untracked(queries.claims_in(tailnet))
    settled = [(one.obj, one.claim) for one in stored if one.claim and one.claim.digest]
    if not settled or not (ids := await identity.observe(context)):
        return
    listing = await context.ask(tailnet, lambda client: client.list_services())
    if listing.value is None:
        seen.failure = listing.problem()
        return
    listed = {service.name: service for service in listing.value}
    suspects = [(obj, claim) for obj, claim in settled if not claims.is_intact(listed.get(claim.service), claim, ids)]
    seen.has_more_suspects = len(suspects) > MOST_RECLAIMS
    for obj, claim in _some(suspects, MOST_RECLAIMS, context.now):
        found = await owners.look_up(context, tailnet, claim.service)
        if not found.is_inconclusive and not claims.is_intact(found.value, claim, ids):
            seen.disturbed.append((obj, claim))


def plan(seen: Snapshot) -> Plan:
    plan = Plan(subject=seen.subject, again=seen.seconds)
    if seen.failure:
        plan.retry = not seen.has_listed
        plan.look_again(RELIST_SECONDS)
        plan.not_ready(seen.failure.prefixed("cannot check the tailnet: "), "AuditFailed")
    else:
        plan.wakes = seen.api_servers
    for pod, parent in seen.orphaned_pods:
        event = devices.rejoin(plan, pod)
        if parent:
            plan.other_events.append((parent, event))
    for parent, device, tags in seen.retagged:
        differs = f"device {device.name} has the tags {','.join(device.tags) or 'none'}, not {tags}"
        plan.other_events.append((parent, Event("TagsDiffer", f"{differs}; only an edit retags it")))
    for config_map, claim in seen.disturbed:
        plan.aside(claims.unverify(config_map, claim))
    for step in seen.resolve_again:
        plan.aside(step)
    if seen.disturbed and seen.has_more_suspects:
        plan.look_again(NEXT_BATCH_SECONDS)
    return plan
