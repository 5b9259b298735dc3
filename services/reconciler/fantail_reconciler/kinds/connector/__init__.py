"""Connector: subnet routers, exit nodes and app connectors."""

from functools import partial
from typing import NamedTuple

import msgspec

from fantail import validation, well_known
from fantail.conditions import condition_false, condition_true
from fantail.objects import Key, Object, dig, generation_of, is_deleting, name_of
from fantail.plan import Plan
from fantail_kinds.resources.connector import ConnectorSpec
from fantail_reconciler import access
from fantail_reconciler import children as family
from fantail_reconciler.context import RunContext
from fantail_reconciler.kinds.connector import routes
from fantail_reconciler.proxies import standalone

READY = "ConnectorReady"


class Snapshot(NamedTuple):
    connector: Object | None
    spec: ConnectorSpec
    proxy: standalone.Standalone
    tailnet: access.Access


async def observe(context: RunContext, key: Key) -> Snapshot:
    connector, children = await family.observe(context, key)
    spec = msgspec.convert(dig(connector, "spec") or {}, ConnectorSpec)
    replicas = _count(spec) if connector else 0
    proxy = await standalone.observe(
        context, children, replicas=replicas, class_name=spec.proxy_class, tailnet=spec.tailnet
    )
    return Snapshot(connector, spec, proxy, await access.observe(context, spec.tailnet))


def plan(seen: Snapshot) -> Plan:
    connector, spec, plan = seen.connector, seen.spec, Plan(subject=seen.connector)
    not_ready = partial(condition_false, READY, generation=generation_of(connector))
    plan.if_failed = not_ready("ConnectorCreationFailed", "Failed creating Connector: ")
    if connector is None or is_deleting(connector):
        plan.if_failed = not_ready("ConnectorCreationFailed", "Failed deleting Connector: ")
        if waiting := standalone.teardown(plan, seen.proxy):
            return plan.wait(not_ready("ConnectorCreating", waiting))
        plan.remove_finalizers(well_known.FINALIZER)
        return plan
    _report_devices(plan, seen)
    if not seen.tailnet.closing:
        plan.add_finalizer(well_known.FINALIZER)
    if problem := seen.tailnet.problem(connector):
        return plan.wait(not_ready("ConnectorCreationFailed", problem), event="ConnectorCreationFailed")
    if problems := routes.problems(spec):
        message = f"Connector is invalid: {validation.aggregate(problems)}"
        return plan.wait(not_ready("ConnectorInvalid", message), event="ConnectorInvalid")
    if obstacle := seen.proxy.obstacle(_count(spec)):
        pending = seen.proxy.proxy_class.problem and not seen.proxy.proxy_class.missing
        reason = "ConnectorCreating" if pending else "ConnectorCreationFailed"
        return plan.wait(not_ready(reason, obstacle), event=reason)
    subnets = ",".join(spec.subnet_router.advertise_routes) if spec.subnet_router else ""
    plan.report(subnetRoutes=subnets, isExitNode=spec.exit_node, isAppConnector=spec.app_connector is not None)
    if wait := standalone.build(plan, seen.proxy, connector, _proxy(connector, seen)):
        return plan.wait(not_ready("ConnectorCreating", wait.message))
    plan.report(condition_true(READY, "ConnectorCreated", generation=generation_of(connector)))
    return plan


def _count(spec: ConnectorSpec) -> int:
    return 1 if spec.replicas is None else spec.replicas


def _proxy(connector: Object, seen: Snapshot) -> standalone.Proxy:
    spec, count = seen.spec, _count(seen.spec)
    base = spec.hostname_prefix or spec.hostname or f"{name_of(connector)}-connector"
    numbered = spec.hostname_prefix or count > 1
    return standalone.Proxy(
        app="k8s-operator-connector-resource",
        hostnames=[f"{base}-{ordinal}" if numbered else base for ordinal in range(count)],
        tags=spec.tags or list(seen.proxy.settings.proxy_tags),
        login_url=seen.tailnet.login_url,
        routes=routes.advertised(spec),
        app_connector=spec.app_connector is not None,
    )


def _report_devices(plan: Plan, seen: Snapshot) -> None:
    joined = [replica for replica in seen.proxy.fleet.existing() if replica.node_id]
    devices = [{"hostname": replica.fqdn, "tailnetIPs": replica.tailnet_ips or None} for replica in joined]
    first = devices[0] if devices else {}
    plan.address = joined[0].fqdn if joined else ""
    plan.report(devices=devices or None, hostname=plan.address or None, tailnetIPs=first.get("tailnetIPs"))
    # Until a valid spec says otherwise, these tell what is in force.
    shown = {"subnetRoutes": "", "isExitNode": False, "isAppConnector": False}
    plan.report(**{name: value for name, value in shown.items() if dig(seen.connector, "status", name) is None})
