"""An egress Service on a group. The group gives it ports; the rest is its own."""

from fantail import well_known
from fantail.conditions import Condition, condition_false, condition_true
from fantail.objects import Object, digest, to_json
from fantail.plan import Plan
from fantail_reconciler.kinds.service import egress
from fantail_reconciler.kinds.service.snapshot import Snapshot
from fantail_reconciler.members import hosting, rules
from fantail_reconciler.proxies import standalone

VALID, CONFIGURED, READY = "TailscaleEgressSvcValid", "TailscaleEgressSvcConfigured", "TailscaleEgressSvcReady"


def serve(plan: Plan, seen: Snapshot, service: Object) -> Plan:
    route, *old_routes = seen.routes
    if problems := rules.egress_problems(service, seen.settings) + route.group.misfit("egress"):
        plan.steps += egress.keep_up(seen.family, route)
        message = f"invalid Service: {', '.join(problems)}"
        plan.report(_readiness(route))
        return plan.wait(condition_false(VALID, "EgressSvcInvalid", message), event="INVALIDSERVICE")
    if absence := route.group.absence():
        plan.steps += egress.keep_up(seen.family, route)
        plan.report(Condition(VALID, "Unknown", "ProxyGroupNotReady", absence))
        return plan.wait(_readiness(route))
    config = {"ports": service["spec"]["ports"], "tailnetTarget": rules.egress_target(service)}
    edition = f"ProxyGroup:{route.group.name}:Config:{digest(to_json(config))}"
    plan.if_failed = condition_false(CONFIGURED, f"ConfigurationFailed:{edition}", "")
    plan.report(condition_true(VALID, "EgressSvcValid"), _readiness(route))
    if name_conflict := seen.family.name_conflict():
        return plan.wait(condition_false(CONFIGURED, plan.if_failed.reason, name_conflict), event="ConfigurationFailed")
    _build(plan, seen, service, route, is_moving=bool(old_routes or seen.proxy.exists))
    if not route.is_for(service):
        message = route.limit or f"waiting for ProxyGroup {route.group.name} to give it ports"
        plan.wait(
            condition_false(CONFIGURED, plan.if_failed.reason, message), event="ProxyGroupFull" if route.limit else ""
        )
    else:
        plan.report(condition_true(CONFIGURED, f"ConfiguredFor:{edition}"))
        plan.waiting = "" if _readiness(route).status == "True" else _readiness(route).message
    # In a burst, and when a replica dies, everyone's slices matter more than anyone's status.
    plan.report_later = _readiness(route).reason != "ReadyToRouteTraffic"
    return plan


def _build(plan: Plan, seen: Snapshot, service: Object, route: egress.Route, is_moving: bool) -> None:
    """Traffic keeps to the old path until the new one works."""
    switch = not is_moving or (route.is_for(service) and bool(route.ready_replicas()))
    plan.address = seen.external_name(route.name)
    plan.add_finalizer(well_known.FINALIZER, None if is_moving else {"spec": {"externalName": plan.address}})
    plan.steps += egress.keep_up(seen.family, route, service if route.is_for(service) else None)
    if not hosting.release(plan, seen.hosting):
        hosting.forget(plan, now=True)
    if switch:
        plan.patch({"spec": {"externalName": plan.address}})
        egress.remove_others(plan, seen.family, kept=route)
        standalone.teardown(plan, seen.proxy)


def _readiness(route: egress.Route) -> Condition:
    group, forwarding = route.group, route.ready_replicas()
    ready = [replica for replica in forwarding if route.resolves(replica)]
    message = f"{len(ready)} out of {group.size} replicas are ready to route traffic"
    if ready:
        return condition_true(
            READY, "ReadyToRouteTraffic" if len(ready) == group.size else "PartiallyReadyToRouteTraffic", message
        )
    if not group.absence() and not group.size:
        return condition_false(READY, "NoProxiesConfigured", group.idleness())
    if waiting := group.absence() or group.idleness() or ("" if route.service else "waiting for its ClusterIP Service"):
        return condition_false(READY, "ClusterResourcesNotReady", waiting)
    unresolved = ": they cannot find the target in the tailnet, or may not reach it" if forwarding else ""
    return condition_false(READY, "NotReadyToRouteTraffic", message + unresolved)
