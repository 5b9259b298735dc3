"""Devices that did not get the name they asked for, and taking a name back from a former cluster's device."""

import re
from typing import NamedTuple

from fantail import queries, validation
from fantail.conditions import Event
from fantail.plan import DeleteDevice, Plan, Rename
from fantail.tailnet.model import Device
from fantail_reconciler.context import RunContext
from fantail_reconciler.listings import recent_devices
from fantail_reconciler.proxies.replica import Replica

PROXY_LAG_SECONDS = 3  # Until the listing and the proxy agree on its name.


class Dispute(NamedTuple):
    hostname: str
    ours: Device | None  # None before login.
    holder: Device | None
    may_reclaim: bool
    again: float


async def observe(context: RunContext, tailnet: str, replica: Replica) -> Dispute | None:
    hostname, tag = str((replica.current_config() or ("", {}))[1].get("Hostname", "")).lower(), context.settings.own_tag
    misnamed = replica.fqdn and _label(replica.fqdn) != hostname
    if not validation.is_dns_label(hostname) or not (misnamed or (tag and not replica.node_id)):
        return None
    listing = (await context.ask(tailnet, recent_devices)).value or []
    holder = next((device for device in listing if _label(device.name) == hostname), None)
    ours = next((device for device in listing if device.node_id == replica.node_id), None)
    if misnamed and (ours is None or ours is holder or ours.hostname.lower() != hostname):  # A rename is under way.
        return Dispute(hostname, None, None, False, PROXY_LAG_SECONDS)
    if holder and tag and _is_abandoned(holder, tag) and not await context.find(queries.device(holder.node_id)):
        node_id = holder.node_id
        fresh = await context.ask(tailnet, lambda client: client.get_device(node_id))  # The listing may be seconds old.
        if not fresh.error and (fresh.value is None or _is_abandoned(fresh.value, tag)):
            return Dispute(hostname, ours, fresh.value, True, PROXY_LAG_SECONDS)
    return Dispute(hostname, ours, holder, bool(tag) and holder is None, context.settings.audit_seconds)


def settle(plan: Plan, tailnet: str, dispute: Dispute) -> None:
    hostname, ours, holder, may_reclaim, again = dispute
    if ours or again == PROXY_LAG_SECONDS:
        plan.look_again(again)
    if may_reclaim:
        if holder:
            plan.steps.append(DeleteDevice(tailnet, holder.node_id))
            message = f"removed {holder.name}, an offline device of this installation, to take its name back"
            plan.events.append(Event("HostnameReclaimed", message, warning=False))
        if ours:
            plan.steps.append(Rename(tailnet, ours.node_id, hostname))
    elif ours and holder:
        state = "online" if holder.online else "offline"
        who = f"device {holder.node_id} ({state}, tags {','.join(holder.tags) or 'none'})"
        plan.events.append(Event("HostnameTaken", f"its device is called {ours.name}, because {who} holds {hostname}"))
    elif ours and re.fullmatch(rf"{hostname}-[0-9]+", _label(ours.name)):
        message = (
            f"its device is called {ours.name}, because {hostname} was taken when it joined; that name is free now"
        )
        plan.events.append(Event("HostnameTaken", message))


def _is_abandoned(device: Device, tag: str) -> bool:
    """Only a time of last contact proves that the server says offline, and does not just say nothing."""
    return tag in device.tags and not device.online and bool(device.last_seen)


def _label(name: str) -> str:
    return name.partition(".")[0].lower()
