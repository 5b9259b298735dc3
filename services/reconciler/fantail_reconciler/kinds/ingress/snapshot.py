"""What an Ingress's run sees."""

from typing import NamedTuple

from fantail import well_known
from fantail.objects import Key, Object, is_deleting, json_object
from fantail.settings import ProxySettings
from fantail_kinds import group_configs, queries
from fantail_kinds.intent import FORWARD_CLUSTER_TRAFFIC, Exposed, class_field, class_of, is_on
from fantail_kinds.resources import ingress as declared
from fantail_reconciler import serve
from fantail_reconciler.admission import Admission
from fantail_reconciler.children import observe_parent
from fantail_reconciler.context import RunContext
from fantail_reconciler.members import membership
from fantail_reconciler.proxies import standalone


class Snapshot(NamedTuple):
    ingress: Object | None
    intent: Exposed | None
    settings: ProxySettings
    proxy: standalone.Standalone
    membership: membership.Membership
    backends: serve.Backends
    live_ips: set[str]  # Of those that its own proxy leads to, the ones that Services of its namespace still have.
    admission: Admission


async def observe(context: RunContext, key: Key) -> Snapshot:
    ingress, children = await observe_parent(context, key)
    is_leaving = ingress is None or is_deleting(ingress) or context.admission.eviction
    intent = declared.intent_of(ingress, context.settings) if ingress and not is_leaving else None
    if intent is None:  # The setting may have changed, and not the Ingress.
        children = children.maybe_unedited("is not of the operator's ingress class")
    if ingress and intent and not intent.group:
        forwards = is_on(ingress, FORWARD_CLUSTER_TRAFFIC)
        proxy = await standalone.observe(
            context,
            children,
            replicas=1,
            class_name=class_of(ingress, context.settings),
            class_field=class_field(ingress),
            has_listeners=not forwards,
            kernel_work="forwarding cluster traffic" if forwards else "",
        )
    else:
        proxy = await standalone.observe(context, children, replicas=0)
    services = declared.traffic_of(ingress).backends if ingress and intent else []
    served = [queries.backend_at(address) for address in group_configs.proxied_ips_in(serve_config_of(proxy))]
    await context.prefetch(*map(queries.backend, services), *served)
    neighbours = [backend for backend in await context.find(*served) if backend.key.namespace == key.namespace]
    return Snapshot(
        ingress,
        intent,
        context.settings,
        proxy,
        await membership.observe(context, children, _request(ingress, intent, proxy, context.settings)),
        await serve.observe_backends(context, services),
        live_ips={address for backend in neighbours for address in backend.cluster_ips},
        admission=context.admission,
    )


def serve_config_of(proxy: standalone.Standalone) -> Object:
    return json_object(proxy.proxies.replica(0).config_files.get(standalone.SERVE_FILE))


def _request(
    ingress: Object | None, intent: Exposed | None, proxy: standalone.Standalone, settings: ProxySettings
) -> membership.Request:
    request = membership.Request(well_known.GROUP_INGRESS_FINALIZER, declared.HOSTNAME_FIELD)
    if ingress is None:
        return request
    request = request._replace(member=declared.member_of(ingress, intent))
    if not (intent and intent.group):
        return request
    return request._replace(
        group=intent.group,
        exposure=declared.exposure_of(ingress, intent, settings),
        problems=tuple(declared.group_problems(ingress, settings)),
        device_names=frozenset(proxy.device_names),
    )
