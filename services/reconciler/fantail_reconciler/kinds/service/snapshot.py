"""What a Service's run sees: what it asks for, and every way in which it is served now."""

from typing import NamedTuple

from fantail import queries
from fantail.objects import Key, Object, is_deleting
from fantail.settings import ProxySettings
from fantail_kinds.intent import Intent, intent_of
from fantail_reconciler import children as family
from fantail_reconciler.context import RunContext
from fantail_reconciler.kinds.service import egress
from fantail_reconciler.members import hosting
from fantail_reconciler.proxies import classes, standalone


class Snapshot(NamedTuple):
    service: Object | None
    asked: Intent
    settings: ProxySettings
    family: family.Children
    proxy: standalone.Standalone
    routes: list[egress.Route]
    hosting: hosting.Hosting
    has_backend: bool

    def external_name(self, child: str) -> str:
        return f"{child}.{self.settings.namespace}.svc.{self.settings.cluster_domain}"


async def observe(context: RunContext, key: Key) -> Snapshot:
    service, children = await family.observe(context, key)
    asked = intent_of(service, context.settings) if service and not is_deleting(service) else Intent()
    alone = bool(service and asked.role and not asked.group)
    class_name = classes.name_for(service, context.settings) if service and alone else ""
    hosted = asked.role == "exposed" and asked.group
    slices = await context.find(queries.slices_of(key.name, key.namespace)) if hosted else []
    return Snapshot(
        service,
        asked,
        context.settings,
        children,
        await standalone.observe(
            context, children, replicas=int(alone), class_name=class_name, listens=asked.role == "exposed"
        ),
        await egress.observe(context, children, asked.group if asked.role == "egress" else ""),
        await hosting.observe(context, service, asked, children),
        has_backend=any(found["ready"] for found in slices),
    )
