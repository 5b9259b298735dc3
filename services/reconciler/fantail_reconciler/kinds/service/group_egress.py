"""An egress Service on a group. The group gives it ports; the rest is its own."""

from fantail import validation, well_known
from fantail.conditions import Condition, condition_false, condition_true
from fantail.objects import Object, digest, to_json
from fantail.plan import Plan
from fantail.problems import Problem, joined, missing, waiting
from fantail_kinds.resources import service as declared
from fantail_reconciler.kinds.service import routes
from fantail_reconciler.kinds.service.routes import Route
from fantail_reconciler.kinds.service.snapshot import Snapshot
from fantail_reconciler.members import claiming
from fantail_reconciler.proxies import families, standalone, stateful_sets

VALID = "TailscaleEgressSvcValid"
CONFIGURED = "TailscaleEgressSvcConfigured"
READY = "TailscaleEgressSvcReady"
CONDITIONS = (VALID, CONFIGURED, READY)
RESOURCES_NOT_READY = "ClusterResourcesNotReady"


def plan(plan: Plan, seen: Snapshot, service: Object) -> Plan:
    route = seen.route
    if route is None:
        raise ValueError("no route is asked for")
    stateful_sets.leave_rollout_queue(plan, seen.proxy.proxies)
    mismatch = families.mismatch(route.group.replicas, [_valid_ip(service)], declared.target_field(service))
    unroutable = _report_readiness(plan, route, dead_end=seen.lack_of_routes or mismatch)
    if problems := declared.group_egress_problems(service, seen.settings) + route.group.type_problems("egress"):
        plan.steps += routes.keep_up(seen.children, route)
        problem = joined(problems).prefixed("invalid Service: ").with_reason("INVALIDSERVICE")
        return plan.not_ready(problem, "EgressSvcInvalid", condition=VALID)
    if refusal := seen.admission.refusal:
        plan.steps += routes.keep_up(seen.children, route)
        return plan.not_ready(refusal, "EgressSvcInvalid", condition=VALID)
    if absence := route.group.absence():
        plan.steps += routes.keep_up(seen.children, route)
        plan.report(Condition(VALID, "Unknown", "ProxyGroupNotReady", absence.message))
        return plan.not_ready(absence, RESOURCES_NOT_READY, condition=READY)
    config = {"ports": service["spec"]["ports"], "tailnetTarget": declared.target_of(service)}
    edition = f"ProxyGroup:{route.group.name}:Config:{digest(to_json(config))}"
    failed = f"ConfigurationFailed:{edition}"
    plan.condition = CONFIGURED
    plan.on_failure(failed)
    plan.report(condition_true(VALID, "EgressSvcValid"))
    if conflict := seen.children.name_conflict():
        return plan.not_ready(conflict, failed)
    _build(plan, seen, service, route)
    # In a burst, and when a replica dies, everyone's slices matter more than anyone's status.
    plan.report_later = unroutable is not None or len(route.ready_replicas()) < route.group.size
    if not route.is_for(service):
        plan.needs_no_echo = plan.report_later and route.service is None  # Its entry, or else the report's timer.
        no_ports = waiting(f"waiting for ProxyGroup {route.group.name} to give it ports")
        return plan.not_ready(route.limit or no_ports, failed)
    plan.ready(f"ConfiguredFor:{edition}")
    is_in_place = route.service is not None and not (_is_moving(seen) or seen.membership.held)
    plan.needs_no_echo = is_in_place  # No later step builds on its slices.
    return plan.not_ready(unroutable, condition=READY) if unroutable else plan


def _build(plan: Plan, seen: Snapshot, service: Object, route: Route) -> None:
    """Traffic keeps to the old path until the new one works."""
    is_moving = _is_moving(seen)
    has_ports = route.is_for(service)
    plan.address = seen.external_name(route.name)
    redirection = {"spec": {"externalName": plan.address}}
    plan.add_finalizer(well_known.FINALIZER, None if is_moving else redirection)
    plan.steps += routes.keep_up(seen.children, route, service if has_ports else None)
    claiming.leave_group(plan, seen.membership)
    if not is_moving or (has_ports and route.forwarding_replicas()):
        plan.patch(redirection)
        routes.remove_others(plan, seen.children, kept=route)
        standalone.teardown(plan, seen.proxy)


def _is_moving(seen: Snapshot) -> bool:
    return bool(seen.superseded_routes) or seen.proxy.exists


def _valid_ip(service: Object) -> str:
    address = declared.target_of(service).ip
    return address if validation.is_ip_address(address) else ""


def _report_readiness(plan: Plan, route: Route, dead_end: Problem | None) -> Problem | None:
    """Gives why no replica routes it, if none does."""
    if dead_end:
        plan.report(condition_false(READY, dead_end))
        return dead_end
    ready, size = len(route.ready_replicas()), route.group.size
    count = f"{ready} out of {size} replicas are ready to route traffic"
    if ready:
        reason = "ReadyToRouteTraffic" if ready == size else "PartiallyReadyToRouteTraffic"
        plan.report(condition_true(READY, reason, count))
        return None
    problem = _why_unroutable(route, count)
    plan.report(condition_false(READY, problem))
    return problem


def _why_unroutable(route: Route, count: str) -> Problem:
    if absence := route.group.absence():
        return absence.with_reason(RESOURCES_NOT_READY)
    if idleness := route.group.idleness():
        return idleness.with_reason(RESOURCES_NOT_READY if route.group.size else "NoProxiesConfigured")
    if route.service is None:
        return waiting("waiting for its ClusterIP Service").with_reason(RESOURCES_NOT_READY)
    problem = waiting(count)
    if route.forwarding_replicas():
        fix = "check the target's name, and that the tailnet's policy lets the group reach it"
        problem = missing(f"{count}: they cannot find the target in the tailnet, or may not reach it", fix=fix)
    return problem.with_reason("NotReadyToRouteTraffic")
