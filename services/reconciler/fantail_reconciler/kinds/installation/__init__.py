"""What belongs to the installation as a whole: its operator ID, and the API server proxy."""

from typing import NamedTuple

from fantail import well_known
from fantail.conditions import Event
from fantail.objects import Key, Object, dig, to_json, uid_of
from fantail.plan import Ensure, Plan
from fantail.resources import manifest
from fantail.settings import ProxySettings
from fantail_reconciler import children as family
from fantail_reconciler import identity
from fantail_reconciler.context import RunContext
from fantail_reconciler.kinds.installation import apiproxy


class Snapshot(NamedTuple):
    record: Object | None
    device_id: str
    proxy: apiproxy.ApiProxy
    settings: ProxySettings


async def observe(context: RunContext, key: Key) -> Snapshot:
    (_, children), (record_key, state_key) = await family.observe(context, key), identity.keys(context.settings)
    record, state = await context.get(record_key), await context.get(state_key)
    proxy = await apiproxy.observe(context, children, record, state_key.name, state)
    return Snapshot(record, dig(state, "facts", "nodeId") or "", proxy, context.settings)


def plan(seen: Snapshot) -> Plan:
    """The installation is no object, so the ConfigMap with its IDs gets its Events."""
    plan, namespace = Plan(subject=seen.record), seen.settings.namespace
    if seen.record is None:
        plan.steps.append(Ensure(manifest("ConfigMap", namespace, identity.CONFIG_MAP), None))
        return plan
    chosen = seen.settings.installation and f"fantail-{seen.settings.installation}"
    known = [*filter(None, [chosen, seen.device_id]), *identity.recorded(seen.record)] or [
        f"fantail-{uid_of(seen.record)}"
    ]
    plan.patch({"metadata": {"annotations": {well_known.OPERATOR_IDS: to_json(list(dict.fromkeys(known)))}}})
    if seen.settings.api_server_proxy:
        plan.waiting, plan.address = apiproxy.build(plan, seen.proxy, seen.settings), seen.proxy.door.fqdn
    else:
        plan.waiting = apiproxy.teardown(plan, seen.proxy)
    if plan.waiting:
        plan.events.append(Event("APIServerProxyPending", plan.waiting, warning=not plan.waiting.startswith("waiting")))
    return plan
