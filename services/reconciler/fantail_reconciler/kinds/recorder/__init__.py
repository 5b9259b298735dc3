"""Recorder: tsrecorder, which stores SSH and kubectl sessions."""

from functools import partial
from typing import NamedTuple

import msgspec

from fantail import validation, well_known
from fantail.conditions import Event, condition_false, condition_true
from fantail.objects import Key, Object, dig, generation_of, is_deleting, name_of
from fantail.plan import Plan
from fantail.proxy_secrets import BARE_KEY_FILE
from fantail.tailnet.model import Device
from fantail_kinds.resources.recorder import RecorderSpec
from fantail_reconciler import access, rbac
from fantail_reconciler import children as family
from fantail_reconciler.context import Lookup, RunContext
from fantail_reconciler.kinds.recorder import workload
from fantail_reconciler.proxies import keys
from fantail_reconciler.proxies import proxy_set as fleet
from fantail_reconciler.proxies.proxy_set import ProxySet
from fantail_reconciler.proxies.replica import Replica

READY = "RecorderReady"


class Snapshot(NamedTuple):
    recorder: Object | None
    spec: RecorderSpec
    fleet: ProxySet
    tailnet: access.Access
    account: str
    tags: list[str]
    devices: list[tuple[Replica, Lookup[Device]]]


async def observe(context: RunContext, key: Key) -> Snapshot:
    recorder, children = await family.observe(context, key)
    spec = msgspec.convert(dig(recorder, "spec") or {}, RecorderSpec)
    children.owner = recorder
    ours = ProxySet(children, key.name, spec.tailnet, context.now, "{name}-auth-{ordinal}", record_owner=recorder)
    account = spec.stateful_set.pod.service_account.name or key.name
    await ours.look(context, spec.replicas, ("ServiceAccount", account), ("Role", key.name), ("RoleBinding", key.name))
    wanted = spec.replicas if recorder and not is_deleting(recorder) else 0
    joined = [replica for replica in ours.existing() if replica.node_id and replica.ordinal < wanted]
    devices = [(replica, await _device(context, ours.home(), replica.node_id)) for replica in joined]
    tags = spec.tags or list(context.settings.proxy_tags)
    return Snapshot(recorder, spec, ours, await access.observe(context, spec.tailnet), account, tags, devices)


async def _device(context: RunContext, tailnet: str, node_id: str) -> Lookup[Device]:
    return await context.ask(tailnet, lambda client: client.get_device(node_id))


def plan(seen: Snapshot) -> Plan:
    recorder, plan = seen.recorder, Plan(subject=seen.recorder)
    not_ready = partial(condition_false, READY, generation=generation_of(recorder))
    plan.if_failed = not_ready("RecorderCreationFailed", "")
    if recorder is None or is_deleting(recorder):
        if waiting := fleet.teardown(plan, seen.fleet):
            return plan.wait(not_ready("RecorderCreating", waiting))
        plan.remove_finalizers(well_known.FINALIZER)
        return plan
    if problem := seen.tailnet.problem(recorder):
        return plan.wait(not_ready("RecorderTailnetUnavailable", problem), event="RecorderTailnetUnavailable")
    plan.add_finalizer(well_known.FINALIZER)
    _report_devices(plan, seen)
    if problem := validation.aggregate(_problems(seen.spec)) or seen.fleet.obstacle(seen.spec.replicas):
        return plan.wait(not_ready("RecorderInvalid", f"Recorder is invalid: {problem}"), event="RecorderInvalid")
    replicas = seen.fleet.replicas(seen.spec.replicas)
    _build(plan, seen, replicas)
    if wait := seen.fleet.wait([replica for replica in replicas if not replica.logged_in]):
        return plan.wait(not_ready("RecorderCreating", wait.message))
    plan.report(condition_true(READY, "RecorderCreated", generation=generation_of(recorder)))
    return plan


def _problems(spec: RecorderSpec) -> list[str]:
    found = []
    if not (spec.enable_ui or spec.storage.s3):
        found.append("set enableUI or storage.s3, or nobody could get at the recordings")
    if spec.replicas > 1 and not spec.storage.s3:
        found.append("more than one replica needs storage.s3")
    annotations = spec.stateful_set.pod.service_account.annotations
    return found + validation.annotation_problems(".spec.statefulSet.pod.serviceAccount.annotations", annotations)


def _build(plan: Plan, seen: Snapshot, replicas: list[Replica]) -> None:
    ours, children = seen.fleet, seen.fleet.family
    fleet.record_devices(plan, ours)
    for replica in replicas:
        keys.write_config(
            plan, ours, replica, children.new("Secret", replica.config_name, data={BARE_KEY_FILE: {}}), seen.tags
        )
        plan.steps.append(children.ensure(children.new("Secret", replica.state_name)))
    account = children.new("ServiceAccount", seen.account)
    account["metadata"]["annotations"] |= seen.spec.stateful_set.pod.service_account.annotations
    plan.steps.append(children.ensure(account))
    rules = [*rbac.own_secrets(ours.secrets_in_use(len(replicas))), rbac.rule("events", ["get", "create", "patch"])]
    plan.steps += rbac.grant(children, ours.name, seen.account, rules)
    plan.steps.append(children.ensure(workload.stateful_set(ours, seen.spec, seen.account, seen.tailnet.login_url)))
    former = [name_of(other) for other in children.all("ServiceAccount") if name_of(other) != seen.account]
    plan.steps += children.remove(*(("ServiceAccount", name) for name in former))
    fleet.shrink(plan, ours, len(replicas))
    fleet.replace_stuck_pods(plan, ours)


def _report_devices(plan: Plan, seen: Snapshot) -> None:
    if error := next((lookup.error for _, lookup in seen.devices if lookup.error), ""):
        plan.events.append(Event("DeviceLookupFailed", error))
        plan.retry = True
        return
    devices = {}
    for replica, lookup in seen.devices:
        if device := lookup.value:
            names = (replica.fqdn, str(replica.fact("loginName") or ""), device.name)
            url = next((f"https://{name.removesuffix('.')}" for name in names if "." in name), None)
            devices[device.hostname] = {"hostname": device.hostname, "tailnetIPs": device.addresses, "url": url}
            plan.address = plan.address or url or ""
    plan.report(devices=list(devices.values()) or None)
