"""A Service with a proxy of its own, which exposes it or carries its traffic into the tailnet."""

from fantail import well_known
from fantail.objects import Object, dig, is_deleting
from fantail.plan import Plan
from fantail.problems import Problem, joined, warning
from fantail.steps import Delete
from fantail_kinds import intent
from fantail_kinds.resources import service as declared
from fantail_reconciler.kinds.service import routes
from fantail_reconciler.kinds.service.snapshot import Snapshot
from fantail_reconciler.members import claiming
from fantail_reconciler.proxies import families, standalone, stateful_sets
from fantail_reconciler.proxies.standalone import ProxySpec, Target

READY = "TailscaleProxyReady"
PENDING, FAILED = "ProxyPending", "ProxyFailed"


def plan(plan: Plan, seen: Snapshot, service: Object) -> Plan:
    plan.condition = READY
    plan.on_failure(FAILED, "failed to provision: ")
    if problems := declared.standalone_problems(service, seen.settings):
        _plan_while_blocked(plan, seen)
        problem = joined(problems).prefixed("unable to provision proxy resources: invalid Service: ")
        return plan.not_ready(problem.with_reason("INVALIDSERVICE"), "ProxyInvalid")
    if obstacle := seen.proxy.obstacle():
        _plan_while_blocked(plan, seen)
        return plan.not_ready(obstacle, PENDING if seen.proxy.proxy_class.is_invalid else FAILED)
    plan.add_finalizer(well_known.FINALIZER)
    if unfinished := claiming.leave_group(plan, seen.membership):  # The device will want that name.
        return plan.not_ready(unfinished, PENDING)
    is_exposed = isinstance(seen.intent, intent.Exposed)
    unready = standalone.build(plan, seen.proxy, service, _proxy_spec(seen, service, is_exposed))
    if is_exposed:
        _report_address(plan, seen, service)
    elif not (unready and seen.superseded_routes):  # Traffic keeps to the old route until the new proxy is up.
        plan.address = seen.external_name(seen.proxy.proxies.name)
        plan.patch({"spec": {"type": "ExternalName", "externalName": plan.address, "selector": None}})
    if is_exposed or unready is None:
        routes.remove_others(plan, seen.children)
    if dead_end := seen.lack_of_routes or _family_mismatch(seen, service, is_exposed):
        return plan.not_ready(dead_end, FAILED)
    return plan.not_ready(unready, PENDING) if unready else plan.ready("ProxyCreated")


def _plan_while_blocked(plan: Plan, seen: Snapshot) -> None:
    stateful_sets.leave_rollout_queue(plan, seen.proxy.proxies)
    stop_if_misdirected(plan, seen, fix="correct what keeps the Service from being served")


def _family_mismatch(seen: Snapshot, service: Object, is_exposed: bool) -> Problem | None:
    replicas = seen.proxy.proxies.replicas(1)
    if is_exposed:
        return families.mismatch(replicas, [service["spec"].get("clusterIP", "")], ("spec", "ipFamilies"))
    return families.mismatch(replicas, [declared.target_of(service).ip], declared.target_field(service))


def stop_if_misdirected(plan: Plan, seen: Snapshot, fix: str) -> None:
    """For a proxy that may not be updated. Its device is kept."""
    proxies = seen.proxy.proxies
    target, stateful_set = proxies.variable("TS_DEST_IP"), proxies.stateful_set
    if stateful_set and not is_deleting(stateful_set) and target not in ("", dig(seen.service, "spec", "clusterIP")):
        plan.assert_subject_unchanged(seen.children.parent)
        plan.steps.append(Delete(stateful_set, foreground=True))
        message = f"its proxy is stopped, since {target} is no longer this Service's cluster IP"
        plan.warn(warning(message, reason="ProxyStopped", fix=fix))


def _proxy_spec(seen: Snapshot, service: Object, is_exposed: bool) -> ProxySpec:
    return ProxySpec(
        app="k8s-operator-ingress-proxy" if is_exposed else "k8s-operator-egress-proxy",
        hostnames=[declared.hostname_of(service)],
        tags=intent.tags_of(service, seen.settings),
        login_url=seen.settings.login_server,
        target=_cluster_target(service["spec"]) if is_exposed else _tailnet_target(service),
        has_listeners=is_exposed,
    )


def _cluster_target(spec: Object) -> Target:
    if spec.get("type") == "ExternalName":
        return Target("TS_EXPERIMENTAL_DEST_DNS_NAME", "cluster-dns-name", spec["externalName"])
    return Target("TS_DEST_IP", "cluster-ip", spec["clusterIP"])


def _tailnet_target(service: Object) -> Target:
    target = declared.target_of(service)
    if target.ip:
        return Target("TS_TAILNET_TARGET_IP", "ts-tailnet-target-ip", target.ip)
    return Target("TS_TAILNET_TARGET_FQDN", "ts-tailnet-target-fqdn", target.fqdn.removesuffix(".") + ".")


def _report_address(plan: Plan, seen: Snapshot, service: Object) -> None:
    """The address stays while a Pod restarts, since the device keeps it."""
    replica = seen.proxy.proxies.replica(0)
    device = replica.report
    plan.address = device.fqdn
    if not declared.is_our_load_balancer(service, seen.settings) or (replica.keeps_device and not device.fqdn):
        return
    is_ipv6 = ":" in service["spec"]["clusterIP"]
    entries: list[Object] = [{"hostname": device.fqdn, "ip": None}]
    entries += [{"ip": address, "hostname": None} for address in device.tailnet_ips if (":" in address) == is_ipv6]
    plan.report(loadBalancer={"ingress": entries if device.fqdn else None})
