"""ProxyGroup: its replicas, and everything that its members share."""

from fantail import well_known
from fantail.conditions import Condition
from fantail.kube.patches import patched
from fantail.objects import Object, annotations_of, digest, is_deleting, json_object, to_json
from fantail.plan import Plan
from fantail.problems import Problem
from fantail_kinds import group_configs
from fantail_kinds.configure import Configured
from fantail_kinds.resources.proxygroup import CREATING, READY
from fantail_reconciler import approvals, identity, rbac
from fantail_reconciler.kinds.proxygroup import acme, apiserver, egress, ingress, workload
from fantail_reconciler.kinds.proxygroup.shared_config import SharedConfig
from fantail_reconciler.kinds.proxygroup.snapshot import Snapshot, observe
from fantail_reconciler.lifecycle import finish_deletion
from fantail_reconciler.proxies import devices, endpoints, keys, metrics, stateful_sets, template, volumes
from fantail_reconciler.proxies.replica import Replica
from fantail_reconciler.proxies.safe_rollouts import Readiness

__all__ = ["observe", "plan", "plan_while_suspended"]

AVAILABLE = "ProxyGroupAvailable"
FAILED, INVALID = "ProxyGroupCreationFailed", "ProxyGroupInvalid"
MOST_REFUSALS = 1000  # They share an annotation.

_READINESS = {
    "egress": Readiness(well_known.EGRESS_GATE, drains=True),
    "ingress": Readiness(well_known.INGRESS_GATE, drains=True),
    "kube-apiserver": Readiness(drains=True, is_k8s_proxy=True),
}


def plan(seen: Snapshot) -> Plan:
    subject = seen.subject
    plan = Plan(subject=subject, condition=READY.type)
    plan.on_failure(FAILED)
    if subject is None or is_deleting(subject):
        return finish_deletion(plan, _teardown(plan, seen), CREATING, well_known.API_SERVER_FINALIZER)
    _report_devices(plan, seen)
    if not seen.tailnet.problem(subject):
        plan.add_finalizer(well_known.FINALIZER)
    plan.warn(*seen.ignored())
    obstacle = _obstacle(seen, subject)
    if seen.configured and not obstacle:
        _build(plan, seen, subject, seen.configured)
    elif seen.proxies.stateful_set and not seen.proxies.obstacle(0):
        _plan_while_blocked(plan, seen, subject)
    if obstacle:
        return plan.not_ready(obstacle)
    if seen.configured is None:
        plan.retry = True
        if annotations_of(seen.proxies.stateful_set).get(well_known.CONFIGURED) != _spec_digest(seen):
            return plan.not_ready(endpoints.UNANSWERED, CREATING)
        plan.warn(endpoints.UNANSWERED.prefixed("its config stays as it is: "))
    if problem := _why_unready(seen):
        return plan.not_ready(problem)
    return plan.ready(READY.type)


def plan_while_suspended(plan: Plan, seen: Snapshot) -> None:
    """Members come and go all the same: they are other people's, and a cluster IP can pass to another tenant."""
    if plan.subject is None or seen.is_api_server or not seen.proxies.stateful_set or seen.proxies.obstacle(0):
        return
    children, replicas = seen.proxies.children, [one for one in seen.proxies.existing() if one.config]
    overlays = _serve_members(plan, seen, plan.subject, replicas)
    for replica in replicas:
        configs = {name: json_object(text) for name, text in replica.config_files.items()}
        data = {name: to_json(patched(config, overlays[replica.name])) for name, config in configs.items()}
        secret = children.new("Secret", replica.config_name, {well_known.SECRET_TYPE: "config"}, data=data)
        plan.steps.append(volumes.mark_ensure(children.ensure(secret), [replica.pod]))


def _teardown(plan: Plan, seen: Snapshot) -> Problem | None:
    if isinstance(seen.members, ingress.Members):
        ingress.save_claims(plan, seen.members)
    if seen.api_server and (unfinished := apiserver.release(plan, seen.api_server, seen.tags)):
        return unfinished
    return devices.teardown(plan, seen.proxies)


def _obstacle(seen: Snapshot, subject: Object) -> Problem | None:
    if problem := seen.tailnet.problem(subject):
        return problem.with_reason(CREATING if problem.is_wait else "ProxyGroupTailnetUnavailable")
    by_reason = {
        CREATING: seen.proxy_class.problem,
        INVALID: seen.own_problem(),
        FAILED: seen.configured.problem if seen.configured else None,
    }
    return next((problem.with_reason(reason) for reason, problem in by_reason.items() if problem), None)


def _why_unready(seen: Snapshot) -> Problem | None:
    if seen.api_server and seen.api_server.refusal:
        return seen.api_server.refusal.with_reason(INVALID)
    down = [replica for replica in seen.proxies.replicas(seen.group.size) if not replica.is_running]
    problem = seen.proxies.waiting_for(down) or endpoints.waiting_for(seen.proxies, seen.configured)
    if problem is None and seen.api_server:
        problem = apiserver.why_unserved(seen.api_server)
        if problem and problem.reason == approvals.HOSTS_NOT_APPROVED:  # That does not pass by itself.
            return problem
    return problem.with_reason(CREATING) if problem else None


def _build(plan: Plan, seen: Snapshot, subject: Object, configured: Configured) -> None:
    proxies, children, name = seen.proxies, seen.proxies.children, seen.group.name
    replicas = proxies.replicas(seen.group.size)
    overlays = _serve_members(plan, seen, subject, replicas)
    endpoints.provide(plan, proxies, len(replicas), seen.proxy_class, configured)
    devices.record(plan, proxies)
    # A new replica's key may be refused, and the others must have their config by then.
    for replica in sorted(replicas, key=lambda replica: replica.config is None):
        chosen = configured.replicas[replica.ordinal]
        _write_secrets(plan, seen, replica, chosen.file, patched(chosen.config, overlays[replica.name]))
    if seen.account == name:
        account = children.new("ServiceAccount", name)
        plan.steps.append(rbac.service_account(children, account, seen.settings.pull_secrets))
    plan.steps += rbac.grant(children, name, seen.account, rbac.proxy_rules(_secrets_in_use(seen, len(replicas))))
    if seen.is_api_server:
        pod = template.k8s_proxy_pod(seen.settings.k8s_proxy_image, seen.account, children.namespace, configured.port)
    else:
        kernel = not seen.proxy_class.options.restricted
        pod = workload.tailscaled_pod(name, seen.spec.type, replicas, configured.port, seen.settings, kernel=kernel)
    if seen.acme_accounts:
        acme.provide(plan, seen.acme_accounts)
        acme.use_in(pod, seen.spec.tailnet)
    wanted = workload.stateful_set(proxies, seen.spec.type, len(replicas), pod, seen.proxy_class)
    wanted["metadata"]["annotations"][well_known.CONFIGURED] = _spec_digest(seen)
    if seen.is_api_server:
        endpoints.roll_on_change(plan, proxies, wanted, configured)
    stateful_sets.deploy(plan, proxies, wanted, seen.proxy_class, _READINESS[seen.spec.type])
    plan.aside(*metrics.steps(children, name, seen.proxy_class.spec.metrics))
    if seen.account != name:
        plan.steps += children.remove(("ServiceAccount", name))


def _secrets_in_use(seen: Snapshot, count: int) -> list[str]:
    """Pods that were started with the shared ACME account keep the right to it."""
    shares_account = seen.acme_accounts or seen.proxies.variable(template.ACME_SECRET)
    return [*seen.proxies.secrets_in_use(count), *([well_known.ACME_ACCOUNTS] if shares_account else [])]


def _plan_while_blocked(plan: Plan, seen: Snapshot, subject: Object) -> None:
    """The replicas stay as they are, but members come and go, and keys are reissued, all the same."""
    files = [(replica, file) for replica in seen.proxies.existing() if (file := replica.current_config())]
    overlays = _serve_members(plan, seen, subject, [replica for replica, _ in files])
    devices.record(plan, seen.proxies)
    for replica, file in files:
        _write_secrets(plan, seen, replica, file.name, patched(file.content, overlays[replica.name]))
    stateful_sets.leave_rollout_queue(plan, seen.proxies)


def _serve_members(plan: Plan, seen: Snapshot, subject: Object, replicas: list[Replica]) -> dict[str, Object]:
    """Gives, for each replica, what its members add to its config."""
    if seen.api_server:
        overlay = apiserver.provide(plan, seen.api_server, subject, seen.tags, seen.account)
        return {replica.name: overlay or apiserver.as_configured(replica) for replica in replicas}
    children, name = seen.proxies.children, group_configs.config_map_name(seen.group.name, seen.spec.type)
    current, shared, own_files = children.get("ConfigMap", name), SharedConfig(), {}
    if isinstance(seen.members, egress.Members):
        shared = egress.configure(seen.members, seen.proxies, current)
        own_files = {"hep-pings": str(3 * len(replicas))}
    elif seen.members:
        shared = ingress.configure(plan, seen.members, seen.proxies, replicas, current)
    wanted = children.new("ConfigMap", name, binaryData={**shared.files, **own_files})
    refused = dict(list(shared.refused.items())[:MOST_REFUSALS])
    wanted["metadata"]["annotations"][well_known.REFUSED] = to_json(refused) if refused else None
    if isinstance(seen.members, ingress.Members):
        wanted["metadata"]["annotations"][well_known.OPERATOR_IDS] = identity.copy_for(current, seen.members.ids)
    plan.steps.append(volumes.mark_ensure(children.ensure(wanted), children.pods()))
    plan.rest = shared.batch_seconds
    return {replica.name: {"AdvertiseServices": shared.advertised.get(replica.name) or None} for replica in replicas}


def _write_secrets(plan: Plan, seen: Snapshot, replica: Replica, file: str, config: Object) -> None:
    children = seen.proxies.children
    secret = children.new("Secret", replica.config_name, {well_known.SECRET_TYPE: "config"}, data={file: config})
    keys.write_config(plan, seen.proxies, replica, secret, seen.tags)
    plan.steps.append(children.ensure(children.new("Secret", replica.name, {well_known.SECRET_TYPE: "state"})))


def _spec_digest(seen: Snapshot) -> str:
    return digest(to_json([seen.spec, seen.proxy_class.spec, seen.proxy_class.options]))[:16]


def _report_devices(plan: Plan, seen: Snapshot) -> None:
    running = [replica for replica in seen.proxies.replicas(seen.group.size) if replica.is_running]
    by_hostname = {replica.fqdn.partition(".")[0]: replica for replica in running}
    listed = [
        {
            "hostname": hostname,
            "tailnetIPs": replica.report.tailnet_ips or None,
            "staticEndpoints": replica.configured_list("StaticEndpoints") or None,
        }
        for hostname, replica in by_hostname.items()
    ]
    reason = AVAILABLE if running and len(running) == seen.group.size else CREATING
    message = f"{len(running)}/{seen.group.size} ProxyGroup pods running"
    plan.report(Condition(AVAILABLE, "True" if running else "False", reason, message), devices=listed or None)
