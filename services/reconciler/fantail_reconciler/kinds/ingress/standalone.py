"""An Ingress with a proxy of its own."""

from fantail import proxy_secrets, well_known
from fantail.objects import Object, to_json
from fantail.plan import Plan
from fantail.problems import joined, waiting
from fantail.steps import Patch
from fantail_kinds import group_configs, intent
from fantail_kinds.exposure import Serve
from fantail_kinds.resources import ingress as declared
from fantail_reconciler import serve
from fantail_reconciler.kinds.ingress import ignored
from fantail_reconciler.kinds.ingress.reporting import INVALID, PENDING, report_address, unreachable_backend
from fantail_reconciler.kinds.ingress.snapshot import Snapshot, serve_config_of
from fantail_reconciler.members import claiming
from fantail_reconciler.proxies import standalone, stateful_sets, volumes
from fantail_reconciler.proxies.replica import HTTPS_IS_OFF, NO_HTTPS

OWN_DOMAIN = "${TS_CERT_DOMAIN}"  # The proxy fills it in.


def plan(plan: Plan, seen: Snapshot, ingress: Object) -> Plan:
    if seen.proxy.exists or not seen.admission.refusal:
        plan.add_finalizer(well_known.FINALIZER)
    if problems := declared.standalone_problems(ingress, seen.settings):
        plan_while_blocked(plan, seen)
        return plan.not_ready(joined(problems), INVALID)
    if obstacle := seen.proxy.obstacle():
        plan_while_blocked(plan, seen)
        return plan.not_ready(obstacle, "ProxyFailed")
    if unfinished := claiming.leave_group(plan, seen.membership):  # The device will want that name.
        return plan.not_ready(unfinished, PENDING)
    replica, traffic = seen.proxy.proxies.replica(0), declared.traffic_of(ingress)
    handlers = serve.handlers(traffic, seen.backends, declared.hostname_of(ingress), replica.fqdn)
    serve.report_paths(plan, traffic, handlers)
    unready = None
    if handlers.by_path or seen.proxy.exists:
        unready = standalone.build(plan, seen.proxy, ingress, _proxy_spec(seen, ingress, traffic, handlers.by_path))
    endpoint = replica.https_endpoint if replica.is_running else ""
    ports = [443, 80] if traffic.redirects_http else [443]
    is_between_pods = replica.keeps_device and not endpoint and handlers.by_path
    if not is_between_pods:  # Otherwise its address stays, since the device keeps its name.
        report_address(plan, endpoint, ports if handlers.by_path and endpoint != NO_HTTPS else [])
    plan.warn(*ignored.other_domain(traffic.tls_host, replica.fqdn))
    if not handlers.by_path:
        return plan.not_ready(handlers.nothing_served)
    if unready:
        return plan.not_ready(unready, PENDING)
    if endpoint == NO_HTTPS:
        return plan.not_ready(HTTPS_IS_OFF)
    if not endpoint:
        pod = f"Pod {seen.settings.namespace}/{replica.name}"
        return plan.not_ready(waiting(f"waiting for {pod} to serve HTTPS"), PENDING)
    if unreachable := unreachable_backend([replica], seen, traffic):
        return plan.not_ready(unreachable)
    return plan


def plan_while_blocked(plan: Plan, seen: Snapshot) -> None:
    stateful_sets.leave_rollout_queue(plan, seen.proxy.proxies)
    drop_lost_backends(plan, seen)


def drop_lost_backends(plan: Plan, seen: Snapshot) -> None:
    """Its proxy stays as it is, less any backend that has gone, since that cluster IP may pass to another tenant."""
    replica, config = seen.proxy.proxies.replica(0), serve_config_of(seen.proxy)
    pruned = group_configs.keeping_handlers(config, lambda address: address in seen.live_ips)
    if replica.config and pruned != config:
        change = {"data": proxy_secrets.encoded({standalone.SERVE_FILE: to_json(pruned)})}
        plan.steps.append(volumes.mark_patch(Patch(replica.config.obj, change), [replica.pod]))


def _proxy_spec(seen: Snapshot, ingress: Object, traffic: Serve, handlers: dict[str, Object]) -> standalone.ProxySpec:
    # With no backend left the config is emptied, since the old cluster IP may be given to another Service.
    config = serve.config(OWN_DOMAIN, handlers, serve.redirects(traffic, handlers)) if handlers else {}
    if handlers and intent.is_on(ingress, intent.FUNNEL):
        config["AllowFunnel"] = {f"{OWN_DOMAIN}:443": True}
    forwards = intent.is_on(ingress, intent.FORWARD_CLUSTER_TRAFFIC)
    return standalone.ProxySpec(
        app="k8s-operator-ingress-resource",
        hostnames=[declared.hostname_of(ingress)],
        tags=intent.tags_of(ingress, seen.settings),
        login_url=seen.settings.login_server,
        serve=config,
        forwards_cluster_traffic=forwards,
        has_listeners=not forwards,
    )
