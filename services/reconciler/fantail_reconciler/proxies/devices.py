"""Keeping track of a ProxySet's devices, and removing them with their replicas."""

from fantail import well_known
from fantail.objects import Key, is_deleting, to_json, uid_of
from fantail.plan import Plan
from fantail.problems import Problem, waiting
from fantail.steps import AssertUnchanged, Delete, DeleteDevice, LogOut, Patch, RevokeKey, Step
from fantail_reconciler.proxies.proxy_set import DeviceRecord, ProxySet
from fantail_reconciler.proxies.replica import Replica


def record(plan: Plan, proxies: ProxySet) -> None:
    """Record the devices, after deleting any that has lost its Secret. Nobody could ever log in as it again."""
    old, replicas = proxies.record, proxies.existing()
    for replica in replicas:
        _forget_lost(plan, proxies, old, replica)
    owner = proxies.record_owner
    if owner is None:
        return
    devices = {replica.ordinal: replica.node_id for replica in replicas if replica.node_id}
    unused_keys = {}
    if proxies.children.owner:  # Only the garbage collector is quick enough to take an unused key's Secret from us.
        unused_keys = {one.ordinal: one.key_record.id for one in replicas if not one.node_id and one.key_record.id}
    if (devices, unused_keys) == (old.devices, old.keys):
        return
    new = DeviceRecord(uid_of(owner), proxies.current_tailnet(), devices, unused_keys)
    change = {"metadata": {"annotations": {well_known.DEVICES: to_json(new) if devices or unused_keys else None}}}
    if plan.subject and uid_of(plan.subject) == uid_of(owner):
        plan.patch(change)
    else:
        plan.steps.append(Patch(owner, change))


def remove_surplus(plan: Plan, proxies: ProxySet, count: int) -> None:
    """Comes after the StatefulSet. A replica keeps its device and Secrets until its Pod has gone."""
    children = proxies.children
    for replica in proxies.existing():
        if replica.ordinal >= count and replica.pod is None:
            plan.assert_subject_unchanged(children.parent)
            plan.steps.append(AssertUnchanged(Key("Pod", children.namespace, replica.name), None))
            plan.steps += _log_out(proxies, replica)
            services = [("Service", replica.name), ("Service", f"{replica.name}-nodeport")]
            secrets = dict.fromkeys([("Secret", replica.name), ("Secret", replica.config_name)])
            plan.steps += children.remove(*services, *secrets)


def teardown(plan: Plan, proxies: ProxySet) -> Problem | None:
    """Remove everything. Gives what it still waits for, or None if these steps are the last."""
    children, pods = proxies.children, proxies.children.pods()
    remaining = [name for name, child in children.found.items() if not is_deleting(child.obj)]
    if remaining or proxies.record.uid:
        plan.assert_subject_unchanged(children.parent)
    if proxies.stateful_set or pods:  # A Pod that still runs could log in again, or put its Secret back.
        if proxies.stateful_set:
            plan.steps.append(Delete(proxies.stateful_set, foreground=True))
        else:
            plan.steps += [Delete(pod.obj) for pod in pods]
        kind, name = ("Pod", pods[0].name) if pods else ("StatefulSet", proxies.name)
        plan.report_later = True
        return waiting(f"waiting for {kind} {children.namespace}/{name} to go")
    for replica in proxies.existing():
        plan.steps += _log_out(proxies, replica)
    plan.steps += children.remove(*sorted(remaining, key=lambda name: name[0] == "Secret"))
    return None


def _forget_lost(plan: Plan, proxies: ProxySet, recorded: DeviceRecord, replica: Replica) -> None:
    if _has_lost_device(recorded, replica):
        state = Key("Secret", proxies.children.namespace, replica.name)
        plan.steps.append(AssertUnchanged(state, replica.state.obj if replica.state else None))
        plan.steps.append(DeleteDevice(recorded.tailnet, recorded.devices[replica.ordinal]))
        if replica.pod and not replica.node_id and not replica.key_record.id:
            plan.steps.append(Delete(replica.pod.obj))  # It still runs as that device.
    if _has_lost_key(recorded, replica):
        plan.steps.append(RevokeKey(recorded.tailnet, recorded.keys[replica.ordinal]))


def _log_out(proxies: ProxySet, replica: Replica) -> list[Step]:
    recorded, steps = proxies.record, list[Step]()
    if replica.state or replica.config:
        state = Key("Secret", proxies.children.namespace, replica.name)
        config = state._replace(name=replica.config_name)
        # A foreign object may have the name of a Secret that we lack.
        tailnet = proxies.current_tailnet()
        steps.append(LogOut(tailnet, state if replica.state else None, config if replica.config else state))
    if _has_lost_device(recorded, replica):
        steps.append(DeleteDevice(recorded.tailnet, recorded.devices[replica.ordinal]))
    if _has_lost_key(recorded, replica):
        steps.append(RevokeKey(recorded.tailnet, recorded.keys[replica.ordinal]))
    return steps


def _has_lost_device(recorded: DeviceRecord, replica: Replica) -> bool:
    return recorded.devices.get(replica.ordinal, replica.node_id) != replica.node_id


def _has_lost_key(recorded: DeviceRecord, replica: Replica) -> bool:
    return replica.config is None and replica.ordinal in recorded.keys
