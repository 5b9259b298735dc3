"""Devices that did not get the name they asked for, and taking a name back from a former cluster's device."""

import re
from typing import NamedTuple

from fantail import validation
from fantail.conditions import Event
from fantail.evidence import Abandoned
from fantail.objects import Key, dig
from fantail.plan import Plan
from fantail.problems import Problem, warning
from fantail.steps import DeleteDevice, Destroy, Rename, Step
from fantail.tailnet.errors import TooLarge
from fantail.tailnet.model import Device, label_of
from fantail_kinds import queries
from fantail_reconciler.context import Lookup, RunContext
from fantail_reconciler.proxies.first_seen import first_seen
from fantail_reconciler.proxies.name_holders import LISTING_GAP_SECONDS, Holder, holder_of
from fantail_reconciler.proxies.replica import Replica

PROXY_LAG_SECONDS = 3  # Until the tailnet and the proxy agree on its name.


class Dispute(NamedTuple):
    hostname: str
    again: float | None
    ours: Device | None = None  # None before login.
    holder: Device | None = None
    is_other_tenants: bool = False  # Then its ID and tags are not for this object's author to see.
    is_service_name: bool = False  # Devices and Tailscale Services share their names.
    reclaims_by: str = ""  # This installation's own tag, if the name may be taken back.
    unknown_because: str = ""  # Why the holder cannot be found.


async def observe(context: RunContext, parent: Key, tailnet: str, replica: Replica) -> Dispute | None:
    hostname = replica.configured_hostname()
    is_misnamed = bool(replica.fqdn) and label_of(replica.fqdn) != hostname
    may_find_predecessor = bool(context.settings.own_tag) and not replica.node_id
    if not validation.is_dns_label(hostname):
        return None
    if is_misnamed:
        return await _observe_misnamed(context, parent, tailnet, replica, hostname)
    return await _observe_predecessor(context, tailnet, replica, hostname) if may_find_predecessor else None


async def _observe_predecessor(context: RunContext, tailnet: str, replica: Replica, hostname: str) -> Dispute | None:
    since = first_seen(context, (replica.name, hostname))
    found = await _find_holder(context, tailnet, hostname, since - LISTING_GAP_SECONDS)
    holder = found.value.device if found.value else None
    if holder and await _is_abandoned(context, holder):
        return Dispute(hostname, _backoff(context, since), holder=holder, reclaims_by=context.settings.own_tag)
    return None


async def _observe_misnamed(context: RunContext, parent: Key, tailnet: str, replica: Replica, hostname: str) -> Dispute:
    # Whatever the proxy reports is news, and starts the backoff afresh.
    report_version = dig(replica.state.obj if replica.state else None, "metadata", "resourceVersion")
    since = first_seen(context, (replica.name, hostname, report_version))
    undecided = Dispute(hostname, _backoff(context, since))
    ours = (await context.ask(tailnet, lambda client: client.get_device(replica.node_id))).value
    if ours is None or label_of(ours.name) == hostname or ours.hostname.lower() != hostname:
        return undecided  # A rename is under way.
    found = await _find_holder(context, tailnet, hostname, since)
    if isinstance(found.error, TooLarge):
        return undecided._replace(ours=ours, unknown_because=str(found.error))
    if found.value is None or not found.value.is_known:
        return undecided
    holder, own_tag = found.value.device, context.settings.own_tag
    if holder and holder.node_id == ours.node_id:
        return undecided
    if holder and await _is_abandoned(context, holder):
        return undecided._replace(ours=ours, holder=holder, reclaims_by=own_tag)
    if holder:
        tenant = await context.first(queries.device(holder.node_id))
        is_other_tenants = bool(tenant and parent.namespace) and tenant != parent.namespace
        return Dispute(hostname, context.settings.audit_seconds, ours, holder, is_other_tenants)
    service = await context.ask(tailnet, lambda client: client.get_service(f"svc:{hostname}"))
    is_taken = service.value is not None
    reclaims_by = "" if is_taken else own_tag
    return Dispute(hostname, context.settings.audit_seconds, ours, is_service_name=is_taken, reclaims_by=reclaims_by)


async def _find_holder(context: RunContext, tailnet: str, hostname: str, since: float) -> Lookup[Holder]:
    not_before = max(since, context.now - context.settings.audit_seconds)
    return await context.ask(
        tailnet, lambda client: holder_of(client, hostname, not_before=not_before, now=context.now)
    )


async def _is_abandoned(context: RunContext, holder: Device) -> bool:
    return holder.is_abandoned(context.settings.own_tag) and not await context.find(queries.device(holder.node_id))


def _backoff(context: RunContext, since: float) -> float:
    """Waiting for as long as it has lasted doubles the pause each time."""
    return max(min(context.now - since, context.settings.audit_seconds), PROXY_LAG_SECONDS)


def settle(plan: Plan, parent: Key, tailnet: str, dispute: Dispute) -> None:
    plan.look_again(dispute.again)
    if dispute.reclaims_by:
        _reclaim(plan, parent, tailnet, dispute)
    elif dispute.ours and (cause := _cause(dispute, dispute.ours)):
        plan.warn(warning(f"its device is called {dispute.ours.name}, because {cause}", reason="HostnameTaken"))


def unusable(wanted: list[str]) -> list[Problem]:
    """For hostnames that are made from a name or a prefix."""
    wrong = [hostname for hostname in wanted if not validation.is_dns_label(hostname)]
    if not wrong:
        return []
    message = f"the hostname {wrong[0]} is not 1 to 63 letters, digits or inner hyphens, so its device gets another"
    return [warning(message, ("spec", "hostnamePrefix"), reason="HostnameUnusable")]


def _reclaim(plan: Plan, parent: Key, tailnet: str, dispute: Dispute) -> None:
    steps: list[Step] = []
    if dispute.holder:
        steps.append(Destroy(DeleteDevice(tailnet, dispute.holder.node_id), Abandoned(parent, dispute.reclaims_by)))
        message = f"removed {dispute.holder.name}, an offline device of this installation, to take its name back"
        plan.events.append(Event("HostnameReclaimed", message, warning=False))
    if dispute.ours:
        steps.append(Rename(tailnet, dispute.ours.node_id, dispute.hostname))
    plan.aside(*steps)


def _cause(dispute: Dispute, ours: Device) -> str | None:
    if dispute.unknown_because:
        return f"it did not get {dispute.hostname}, whose holder cannot be found: {dispute.unknown_because}"
    if dispute.is_other_tenants:
        return f"a proxy of another namespace holds {dispute.hostname}"
    if holder := dispute.holder:
        state = "online" if holder.online else "offline"
        return f"device {holder.node_id} ({state}, tags {','.join(holder.tags) or 'none'}) holds {dispute.hostname}"
    if dispute.is_service_name:
        return f"a Tailscale Service holds {dispute.hostname}"
    if re.fullmatch(rf"{dispute.hostname}-[0-9]+", label_of(ours.name)):
        return f"{dispute.hostname} was taken when it joined; that name is free now"
    return None  # An administrator has renamed it.
