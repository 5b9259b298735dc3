"""What a Service's run sees: what it asks for, and every way in which it is served now."""

from typing import NamedTuple

from fantail import well_known
from fantail.objects import Key, Object, dig, is_deleting
from fantail.problems import Problem
from fantail.settings import ProxySettings
from fantail_kinds import queries
from fantail_kinds.intent import Egress, Exposed, Intent, class_field, class_of
from fantail_kinds.resources import service as declared
from fantail_reconciler.admission import Admission
from fantail_reconciler.children import Children, observe_parent
from fantail_reconciler.context import RunContext
from fantail_reconciler.kinds.service import reach, routes
from fantail_reconciler.members import membership
from fantail_reconciler.proxies import standalone


class Snapshot(NamedTuple):
    service: Object | None
    intent: Intent
    settings: ProxySettings
    children: Children
    proxy: standalone.Standalone
    route: routes.Route | None  # The one that it asks for.
    superseded_routes: list[routes.Route]
    membership: membership.Membership
    has_ready_endpoint: bool
    lack_of_routes: Problem | None  # These two concern an egress Service's target.
    lack_of_record: list[Problem]
    admission: Admission

    def external_name(self, child: str) -> str:
        return f"{child}.{self.settings.namespace}.svc.{self.settings.cluster_domain}"


async def observe(context: RunContext, key: Key) -> Snapshot:
    service, children = await observe_parent(context, key)
    is_leaving = service is None or is_deleting(service) or context.admission.eviction
    intent = declared.intent_of(service, context.settings) if service and not is_leaving else None
    if intent is None and _is_classless_balancer(service):  # The setting may have changed, and not the Service.
        children = children.maybe_unedited("names no load balancer class, and the operator is not the default")
    if service and intent and not intent.group:
        proxy = await standalone.observe(
            context,
            children,
            replicas=1,
            class_name=class_of(service, context.settings),
            class_field=class_field(service),
            has_listeners=isinstance(intent, Exposed),
            kernel_work="forwarding to a Service" if isinstance(intent, Exposed) else "forwarding into the tailnet",
        )
    else:
        proxy = await standalone.observe(context, children, replicas=0)
    route, superseded = await routes.observe(context, children, intent.group if isinstance(intent, Egress) else "")
    request = _request(service, intent, proxy, context.settings)
    endpoints = await context.find(queries.endpoints_of(key)) if request.group else []
    lack_of_routes, lack_of_record = None, []
    if service and isinstance(intent, Egress):
        lack_of_routes = await reach.lack_of_routes(context, service, intent.group)
        lack_of_record = await reach.lack_of_record(context, service)
    return Snapshot(
        service,
        intent,
        context.settings,
        children,
        proxy,
        route,
        superseded,
        await membership.observe(context, children, request),
        has_ready_endpoint=any(one.any_ready for one in endpoints),
        lack_of_routes=lack_of_routes,
        lack_of_record=lack_of_record,
        admission=context.admission,
    )


def _is_classless_balancer(service: Object | None) -> bool:
    return dig(service, "spec", "type") == "LoadBalancer" and not dig(service, "spec", "loadBalancerClass")


def _request(
    service: Object | None, intent: Intent, proxy: standalone.Standalone, settings: ProxySettings
) -> membership.Request:
    request = membership.Request(well_known.GROUP_SERVICE_FINALIZER, declared.HOSTNAME_FIELD)
    if service is None:
        return request
    cluster_ips = tuple(dig(service, "spec", "clusterIPs") or ())
    request = request._replace(member=declared.member_of(service, intent), cluster_ips=cluster_ips)
    if not (isinstance(intent, Exposed) and intent.group):
        return request
    return request._replace(
        group=intent.group,
        exposure=declared.exposure_of(service, intent, settings),
        problems=tuple(declared.group_ingress_problems(service, settings)),
        device_names=frozenset(proxy.device_names),
    )
