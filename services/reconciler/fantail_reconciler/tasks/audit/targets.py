"""The audit's look at egress groups: do their replicas forward to the addresses that their targets have now?"""

from datetime import datetime

import msgspec

from fantail.index import named
from fantail.objects import Object, created_at
from fantail.steps import Patch
from fantail.tailnet.model import Device, label_of
from fantail_kinds import queries
from fantail_kinds.resources.connector import is_via_name
from fantail_reconciler.context import RunContext
from fantail_reconciler.members import resolving


async def check(context: RunContext, tailnet: str, group: str, devices: list[Device]) -> Patch | None:
    """Gives the write that makes them resolve again, if there is cause."""
    reported = await _reported(context, group)
    configs = await context.read_untracked(named(resolving.config_map(context.settings.namespace, group)))
    if not reported or not configs:
        return None
    listed = {label_of(device.name): set(device.addresses) for device in devices}
    if reported.keys() - listed.keys():
        services = await context.ask(tailnet, lambda client: client.list_services())
        if services.is_inconclusive:
            return None
        listed |= {one.name.removeprefix("svc:").lower(): set(one.addrs) for one in services.value or []}
    config = configs[0].obj
    last, unlisted = resolving.record_of(config), reported.keys() - listed.keys()
    has_moved = any(not addresses <= listed[name] for name, addresses in reported.items() if name in listed)
    # A listing may be partial, so replicas that still find such a name are believed from then on.
    may_have_gone = unlisted and resolving.digest_of(unlisted) != last.unlisted and _is_mature(context, config)
    if not (has_moved or may_have_gone):
        return None
    record = msgspec.structs.replace(last, at=int(context.now), unlisted=resolving.digest_of(unlisted))
    return resolving.again(config, record, await context.read_untracked(queries.replica_pods(group)))


async def _reported(context: RunContext, group: str) -> dict[str, set[str]]:
    """By hostname. Only names in the group's own tailnet can be found in its listings."""
    reports = await context.read_untracked(queries.resolved_targets(group))
    states = await context.read_untracked(queries.replica_states(group)) if reports else []
    suffixes = {state.fqdn.partition(".")[2].lower() for state in states}
    found: dict[str, set[str]] = {}
    for name, addresses in (pair for report in reports for pair in report.addresses.items()):
        hostname, _, suffix = name.lower().removesuffix(".").partition(".")
        if suffix in suffixes and not is_via_name(name):
            found.setdefault(hostname, set()).update(addresses)
    return found


def _is_mature(context: RunContext, config: Object) -> bool:
    """In a group's first audit period, its replicas have only just looked."""
    return context.now - datetime.fromisoformat(created_at(config)).timestamp() >= context.settings.audit_seconds
