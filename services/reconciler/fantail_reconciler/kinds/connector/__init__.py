"""Connector: subnet routers, exit nodes and app connectors."""

from typing import NamedTuple

import msgspec

from fantail import well_known
from fantail.objects import Key, Object, dig, is_deleting, name_of
from fantail.plan import Plan
from fantail.problems import aggregated
from fantail_kinds.resources.connector import CREATING, READY, ConnectorSpec, advertised_routes, validate
from fantail_reconciler import access, approvals
from fantail_reconciler.children import observe_parent
from fantail_reconciler.context import RunContext
from fantail_reconciler.lifecycle import finish_deletion
from fantail_reconciler.proxies import standalone
from fantail_reconciler.proxies.proxy_set import ProxySet

FAILED = "ConnectorCreationFailed"


class Snapshot(NamedTuple):
    connector: Object | None
    spec: ConnectorSpec
    proxy: standalone.Standalone
    tailnet: access.Access
    routes: approvals.Approvals | None


async def observe(context: RunContext, key: Key) -> Snapshot:
    connector, children = await observe_parent(context, key)
    spec = msgspec.convert(dig(connector, "spec") or {}, ConnectorSpec)
    replicas = _replica_count(spec) if connector else 0
    proxy = await standalone.observe(
        context, children, replicas=replicas, class_name=spec.proxy_class, tailnet=spec.tailnet, kernel_work="routing"
    )
    tailnet = await access.observe(context, spec.tailnet)
    is_served = connector and not (is_deleting(connector) or tailnet.problem(connector) or validate(spec))
    routes = await _observe_routes(context, spec, proxy.proxies) if is_served else None
    return Snapshot(connector, spec, proxy, tailnet, routes)


async def _observe_routes(context: RunContext, spec: ConnectorSpec, proxies: ProxySet) -> approvals.Approvals | None:
    running = [replica for replica in proxies.replicas(_replica_count(spec)) if replica.is_running]
    if not running or proxies.stateful_set is None:
        return None
    routes, tags = advertised_routes(spec), spec.tags or list(context.settings.proxy_tags)
    return await approvals.of_routes(context, proxies.stateful_set, spec.tailnet, running, routes, tags)


def plan(seen: Snapshot) -> Plan:
    connector, spec = seen.connector, seen.spec
    plan = Plan(subject=connector, condition=READY.type)
    if connector is None or is_deleting(connector):
        plan.on_failure(FAILED, "Failed deleting Connector: ")
        return finish_deletion(plan, standalone.teardown(plan, seen.proxy), CREATING)
    plan.on_failure(FAILED, "Failed creating Connector: ")
    _report_devices(plan, seen)
    if not seen.tailnet.is_deleting:
        plan.add_finalizer(well_known.FINALIZER)
    if problem := seen.tailnet.problem(connector):
        return plan.not_ready(problem, CREATING if problem.is_wait else FAILED)
    if problems := validate(spec):
        return plan.not_ready(aggregated(problems).prefixed("Connector is invalid: "), "ConnectorInvalid")
    if obstacle := seen.proxy.obstacle(_replica_count(spec)):
        return plan.not_ready(obstacle, CREATING if seen.proxy.proxy_class.is_invalid else FAILED)
    if spec.app_connector is not None:
        plan.warn(*seen.tailnet.lack_on_headscale("app connectors", ("spec", "appConnector")))
    subnets = ",".join(spec.subnet_router.advertise_routes) if spec.subnet_router else ""
    plan.report(subnetRoutes=subnets, isExitNode=spec.exit_node, isAppConnector=spec.app_connector is not None)
    if unready := standalone.build(plan, seen.proxy, connector, _proxy_spec(connector, seen)):
        return plan.not_ready(unready, CREATING)
    approvals.follow(plan, seen.routes)
    unapproved = approvals.problem(seen.routes)
    if unapproved and not unapproved.is_wait:
        return plan.not_ready(unapproved)
    plan.pending = plan.pending or (unapproved and unapproved.with_reason(CREATING))  # Its other routes still work.
    return plan.ready("ConnectorCreated")


def _replica_count(spec: ConnectorSpec) -> int:
    return 1 if spec.replicas is None else spec.replicas


def _proxy_spec(connector: Object, seen: Snapshot) -> standalone.ProxySpec:
    spec, count = seen.spec, _replica_count(seen.spec)
    base = spec.hostname_prefix or spec.hostname or f"{name_of(connector)}-connector"
    is_numbered = spec.hostname_prefix or count > 1
    return standalone.ProxySpec(
        app="k8s-operator-connector-resource",
        hostnames=[f"{base}-{ordinal}" if is_numbered else base for ordinal in range(count)],
        tags=spec.tags or list(seen.proxy.proxies.settings.proxy_tags),
        login_url=seen.tailnet.login_url,
        routes=advertised_routes(spec),
        app_connector=spec.app_connector is not None,
    )


def _report_devices(plan: Plan, seen: Snapshot) -> None:
    joined = [replica.report for replica in seen.proxy.proxies.existing() if replica.node_id]
    devices = [{"hostname": device.fqdn, "tailnetIPs": device.tailnet_ips or None} for device in joined]
    first = devices[0] if devices else {}
    plan.address = joined[0].fqdn if joined else ""
    plan.report(devices=devices or None, hostname=plan.address or None, tailnetIPs=first.get("tailnetIPs"))
    # Until a valid spec says otherwise, these tell what is in force.
    defaults = {"subnetRoutes": "", "isExitNode": False, "isAppConnector": False}
    plan.report(**{name: value for name, value in defaults.items() if dig(seen.connector, "status", name) is None})
