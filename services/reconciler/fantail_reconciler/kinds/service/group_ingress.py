"""A Service exposed through an ingress group, as a Tailscale Service."""

from fantail import well_known
from fantail.conditions import condition_false, condition_true
from fantail.objects import Object
from fantail.plan import Plan
from fantail_kinds import intent
from fantail_reconciler.kinds.service import egress
from fantail_reconciler.kinds.service.snapshot import Snapshot
from fantail_reconciler.members import hosting
from fantail_reconciler.proxies import standalone

VALID, CONFIGURED = "TailscaleIngressSvcValid", "TailscaleIngressSvcConfigured"
NO_BACKENDS = "IngressSvcNoBackendsConfigured"


def serve(plan: Plan, seen: Snapshot, service: Object) -> Plan:
    plan.if_failed = condition_false(CONFIGURED, NO_BACKENDS, "")
    if obstacle := hosting.obstacle(seen.hosting):
        hosting.plan_while_blocked(plan, seen.hosting)
        if not seen.proxy.exists:
            _report_address(plan, seen, service)
        kind, reason = (VALID, "IngressSvcInvalid") if obstacle.invalid else (CONFIGURED, NO_BACKENDS)
        return plan.wait(condition_false(kind, reason, obstacle.message), event=obstacle.event)
    egress.remove_others(plan, seen.family)
    waiting = standalone.teardown(plan, seen.proxy) or hosting.claim(plan, seen.hosting)  # The device has the name.
    if not waiting:
        plan.remove_finalizers(well_known.FINALIZER, now=True)
    _report_address(plan, seen, service)
    if waiting := waiting or _waiting(seen):
        plan.report_later = True
        event = "ProxyGroupFull" if hosting.limit_reached(seen.hosting) else ""
        return plan.wait(condition_false(CONFIGURED, NO_BACKENDS, waiting), event=event)
    plan.report(condition_true(CONFIGURED, "IngressSvcConfigured", _count(seen)))
    return plan


def _waiting(seen: Snapshot) -> str:
    if limit := hosting.limit_reached(seen.hosting):
        return limit
    if not seen.has_backend:
        return f"{_count(seen)}: the Service has no ready endpoint"
    if not seen.hosting.advertising:
        return f"{_count(seen)}: {(seen.hosting.group and seen.hosting.group.idleness()) or 'waiting for the replicas'}"
    return ""


def _count(seen: Snapshot) -> str:
    size = seen.hosting.group.size if seen.hosting.group else 0
    return f"{seen.hosting.advertising}/{size} proxy backends ready and advertising"


def _report_address(plan: Plan, seen: Snapshot, service: Object) -> None:
    record, server, entries = intent.holding_of(plan.subject), seen.hosting.server, None
    if server and seen.hosting.advertising:
        if not (record and record.addrs):  # It is served, and a lookup will tell us where.
            return
        plan.address = f"{record.hostname}.{server.suffix}"
        entries = [{"hostname": plan.address, "ip": next((ip for ip in record.addrs if ":" not in ip), None)}]
    if intent.is_our_load_balancer(service, seen.settings):  # Kubernetes refuses an address on any other.
        plan.report(loadBalancer={"ingress": entries})
