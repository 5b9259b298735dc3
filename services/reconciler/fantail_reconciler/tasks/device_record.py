"""The devices of a ProxyGroup or Recorder that went without its finalizer, and took its Secrets along."""

from typing import NamedTuple

from fantail import well_known
from fantail.evidence import Orphaned, Removed
from fantail.objects import Key, Object, uid_of
from fantail.plan import Plan
from fantail.steps import AssertUnchanged, Delete, DeleteDevice, Destroy, RevokeKey
from fantail_kinds import queries
from fantail_kinds.records import DeviceRecord, LastingRecord
from fantail_reconciler import orphans
from fantail_reconciler.context import RunContext


class Left(NamedTuple):
    lasting: LastingRecord
    successor: Object | None  # It has the parent's name, as after a restore.
    devices: list[str]  # Those that the successor has not taken over.
    is_held: bool  # A Secret still holds one of them, and whatever becomes of that Secret decides.
    was_removed: bool
    wait: orphans.Wait


class Snapshot(NamedTuple):
    config_map: Object | None = None
    left: Left | None = None  # None while the parent lives, or may.


async def observe(context: RunContext, key: Key) -> Snapshot:
    stored = await context.first(queries.lasting_record(context.settings.namespace, key.name))
    if stored is None or stored.lasting is None:
        return Snapshot()
    lasting = stored.lasting
    parent = await context.get(lasting.parent)
    if (parent and uid_of(parent) == key.name) or await context.find(queries.kind_off(lasting.parent.kind)):
        return Snapshot(stored.obj)
    inherited = well_known.read_record(parent, well_known.DEVICES, DeviceRecord) or DeviceRecord()
    taken_over = inherited.devices.values() if parent and inherited.uid == uid_of(parent) else ()
    devices = [node_id for node_id in lasting.record.devices.values() if node_id not in taken_over]
    is_held = bool(await context.find(*map(queries.holders_of, devices)))
    was_removed = bool(await context.find(queries.removal_of_uid(key.name)))
    wait = orphans.Wait.of(context, [stored.obj])
    return Snapshot(stored.obj, Left(lasting, parent, devices, is_held, was_removed, wait))


def plan(seen: Snapshot) -> Plan:
    plan, left = Plan(), seen.left
    if seen.config_map is None:
        return plan
    if left is None:
        orphans.call_off(plan, [seen.config_map])
        return plan
    parent, record = left.lasting.parent, left.lasting.record
    if (left.devices or record.keys) and not left.was_removed and left.wait.remaining:
        orphans.keep(plan, left.wait, f"{parent} with the UID {record.uid} is absent")
    elif not left.is_held:
        evidence = Removed(parent, record.uid) if left.was_removed else Orphaned(parent, left.wait.since, record.uid)
        plan.steps += [Destroy(DeleteDevice(record.tailnet, node_id), evidence) for node_id in left.devices]
        plan.steps += [RevokeKey(record.tailnet, key_id) for key_id in record.keys.values()]
        plan.steps.append(Delete(seen.config_map))
    if plan.steps:
        plan.steps.insert(0, AssertUnchanged(parent, left.successor))
    return plan
