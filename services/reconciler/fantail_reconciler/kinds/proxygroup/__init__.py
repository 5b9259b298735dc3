"""ProxyGroup: its replicas, and everything that its members share."""

from functools import partial

from fantail import well_known
from fantail.conditions import Condition, Event, condition_false, condition_true
from fantail.kube.patches import patched
from fantail.objects import Object, annotations_of, digest, generation_of, is_deleting, to_json
from fantail.plan import Plan
from fantail_kinds.configure import Configured
from fantail_reconciler import rbac
from fantail_reconciler.kinds.proxygroup import apiserver, egress, ingress, workload
from fantail_reconciler.kinds.proxygroup.shared import Shared
from fantail_reconciler.kinds.proxygroup.snapshot import Snapshot, observe
from fantail_reconciler.proxies import endpoints, keys, metrics, rollouts, staging, template
from fantail_reconciler.proxies import proxy_set as fleet
from fantail_reconciler.proxies.replica import Replica

__all__ = ["observe", "plan"]

READY, AVAILABLE = "ProxyGroupReady", "ProxyGroupAvailable"
CREATING, FAILED, INVALID = "ProxyGroupCreating", "ProxyGroupCreationFailed", "ProxyGroupInvalid"
BATCH_SECONDS = 0.7  # Every write of the ConfigMap makes every replica reload it.
MOST_REFUSALS = 1000  # They share an annotation.

_STYLES = {
    "egress": rollouts.Style(well_known.EGRESS_GATE, drains=True),
    "ingress": rollouts.Style(well_known.INGRESS_GATE, drains=True),
    "kube-apiserver": rollouts.Style(drains=True, is_k8s_proxy=True),
}


def plan(seen: Snapshot) -> Plan:
    subject, plan = seen.subject, Plan(subject=seen.subject)
    not_ready = partial(condition_false, READY, generation=generation_of(subject))
    plan.if_failed = not_ready(FAILED, "")
    if subject is None or is_deleting(subject):
        if waiting := (seen.front and apiserver.release(plan, seen.front)) or fleet.teardown(plan, seen.fleet):
            return plan.wait(not_ready(CREATING, waiting))
        plan.remove_finalizers(well_known.FINALIZER, well_known.API_SERVER_FINALIZER)
        return plan
    _report_devices(plan, seen)
    unready = _obstacle(seen, subject)
    if not seen.tailnet.problem(subject):
        plan.add_finalizer(well_known.FINALIZER)
    if seen.decided and not unready:
        _build(plan, seen, subject, seen.decided)
    elif seen.fleet.stateful_set and not seen.fleet.obstacle(0):
        _carry_on(plan, seen, subject)
    if unready:
        reason, message = unready
        return plan.wait(not_ready(reason, message), event=reason if reason != CREATING else "")
    if seen.decided is None:
        plan.retry = True
        message = endpoints.UNANSWERED
        if annotations_of(seen.fleet.stateful_set).get(well_known.CONFIGURED) != _edition(seen):
            return plan.wait(not_ready(CREATING, message))
        plan.events.append(Event("ConfigServiceUnavailable", f"its config stays as it is: {message}"))
    if waiting_for := _waiting(seen, generation_of(subject)):
        return plan.wait(not_ready(*waiting_for))
    plan.report(condition_true(READY, READY, generation=generation_of(subject)))
    return plan


def _obstacle(seen: Snapshot, subject: Object) -> tuple[str, str] | None:
    found = [
        ("ProxyGroupTailnetUnavailable", seen.tailnet.problem(subject)),
        (CREATING, seen.proxy_class.problem),
        (INVALID, seen.problem()),
        (FAILED, seen.decided.problem if seen.decided else ""),
    ]
    return next((obstacle for obstacle in found if obstacle[1]), None)


def _waiting(seen: Snapshot, generation: int) -> tuple[str, str] | None:
    if seen.front and seen.front.refusal:
        return INVALID, seen.front.refusal
    if wait := seen.fleet.wait([replica for replica in seen.fleet.replicas(seen.group.size) if not replica.running]):
        return CREATING, wait.message
    if wait := endpoints.wait(seen.fleet, seen.decided):
        return CREATING, wait.message
    if seen.front and (served := apiserver.readiness(seen.front, generation)).status != "True":
        return CREATING, served.message
    return None


def _build(plan: Plan, seen: Snapshot, subject: Object, decided: Configured) -> None:
    family, name, replicas = seen.fleet.family, seen.group.name, seen.fleet.replicas(seen.group.size)
    overlays = _serve_members(plan, seen, subject, replicas)
    endpoints.provide(plan, seen.fleet, len(replicas), seen.proxy_class, decided)
    fleet.record_devices(plan, seen.fleet)
    for replica, chosen in zip(replicas, decided.replicas, strict=True):
        _write_secrets(plan, seen, replica, chosen.file, patched(chosen.config, overlays[replica.name]))
    if seen.account == name:
        plan.steps.append(family.ensure(family.new("ServiceAccount", name)))
    plan.steps += rbac.grant(family, name, seen.account, rbac.proxy_rules(seen.fleet.secrets_in_use(len(replicas))))
    if seen.is_api_server:
        pod = template.k8s_proxy_pod(seen.settings.k8s_proxy_image, seen.account, family.namespace, decided.port)
    else:
        pod = workload.tailscaled_pod(name, seen.spec.type, replicas, decided.port, seen.settings)
    wanted = workload.stateful_set(seen.fleet, seen.spec.type, len(replicas), pod, seen.proxy_class)
    wanted["metadata"]["annotations"][well_known.CONFIGURED] = _edition(seen)
    if seen.is_api_server:
        endpoints.roll_on_change(plan, seen.fleet, wanted, decided)
    staging.deploy(plan, seen.fleet, wanted, seen.proxy_class, _STYLES[seen.spec.type])
    plan.steps += metrics.steps(family, name, seen.proxy_class.spec.metrics)
    if seen.account != name:
        plan.steps += family.remove(("ServiceAccount", name))


def _carry_on(plan: Plan, seen: Snapshot, subject: Object) -> None:
    """The replicas stay as they are, but members come and go, and keys are reissued, all the same."""
    configured = [(replica, found) for replica in seen.fleet.existing() if (found := replica.current_config())]
    overlays = _serve_members(plan, seen, subject, [replica for replica, _ in configured])
    fleet.record_devices(plan, seen.fleet)
    for replica, (file, config) in configured:
        _write_secrets(plan, seen, replica, file, patched(config, overlays[replica.name]))


def _serve_members(plan: Plan, seen: Snapshot, subject: Object, replicas: list[Replica]) -> dict[str, Object]:
    """Gives, for each replica, what its members add to its config."""
    if seen.front:
        overlay = apiserver.serve(plan, seen.front, subject, seen.tags, seen.account)
        current = {replica.name: replica.current_config() or ("", {}) for replica in replicas}
        return {name: overlay or apiserver.as_configured(config) for name, (_, config) in current.items()}
    family, name = seen.fleet.family, workload.config_map_name(seen.group.name, seen.spec.type)
    shared, own = Shared(), {}
    if isinstance(seen.members, egress.Members):
        shared = egress.configure(seen.members, seen.group.name, seen.settings, family.get("ConfigMap", name))
        own = {"hep-pings": str(3 * len(replicas))}
    elif seen.members:
        shared = ingress.configure(plan, seen.members, replicas, family.get("ConfigMap", name))
    wanted = family.new("ConfigMap", name, binaryData={**shared.files, **own})
    refused = dict(list(shared.refused.items())[:MOST_REFUSALS])
    wanted["metadata"]["annotations"][well_known.REFUSED] = to_json(refused) if refused else None
    plan.steps.append(family.ensure(wanted))
    plan.rest = BATCH_SECONDS if any(shared.files.values()) else 0.0
    return {replica.name: {"AdvertiseServices": shared.advertised.get(replica.name) or None} for replica in replicas}


def _write_secrets(plan: Plan, seen: Snapshot, replica: Replica, file: str, config: Object) -> None:
    family = seen.fleet.family
    secret = family.new("Secret", replica.config_name, {well_known.SECRET_TYPE: "config"}, data={file: config})
    keys.write_config(plan, seen.fleet, replica, secret, seen.tags)
    plan.steps.append(family.ensure(family.new("Secret", replica.state_name, {well_known.SECRET_TYPE: "state"})))


def _edition(seen: Snapshot) -> str:
    return digest(to_json([seen.spec, seen.proxy_class.spec, seen.proxy_class.options]))[:16]


def _report_devices(plan: Plan, seen: Snapshot) -> None:
    running = [replica for replica in seen.fleet.replicas(seen.group.size) if replica.running]
    devices = {
        replica.fqdn.partition(".")[0]: {
            "hostname": replica.fqdn.partition(".")[0],
            "tailnetIPs": replica.tailnet_ips or None,
            "staticEndpoints": replica.setting("StaticEndpoints") or None,
        }
        for replica in running
    }
    reason = AVAILABLE if running and len(running) == seen.group.size else CREATING
    message = f"{len(running)}/{seen.group.size} ProxyGroup pods running"
    plan.report(
        Condition(AVAILABLE, "True" if running else "False", reason, message), devices=list(devices.values()) or None
    )
