"""What belongs to the installation as a whole: its operator ID, and the API server proxy."""

from typing import NamedTuple

from fantail import well_known
from fantail.objects import Key, Object, to_json, uid_of
from fantail.plan import Plan
from fantail.settings import ProxySettings
from fantail.steps import Ensure
from fantail_kinds.registry import manifest
from fantail_reconciler import identity
from fantail_reconciler.children import observe_parent
from fantail_reconciler.context import RunContext
from fantail_reconciler.tasks.installation import apiproxy


class Snapshot(NamedTuple):
    record: Object | None
    proxy: apiproxy.ApiProxy
    settings: ProxySettings


async def observe(context: RunContext, key: Key) -> Snapshot:
    _, children = await observe_parent(context, key, *identity.first_reads(context.settings))
    record = await context.get(identity.config_map(context.settings))
    return Snapshot(record, await apiproxy.observe(context, children, record), context.settings)


def plan(seen: Snapshot) -> Plan:
    """The installation is no object, so the ConfigMap with its IDs gets its Events."""
    plan = Plan(subject=seen.record)
    if seen.record is None:
        plan.steps.append(Ensure(manifest(*identity.config_map(seen.settings)), None))
        return plan
    plan.patch({"metadata": {"annotations": {well_known.OPERATOR_IDS: to_json(_ids(seen, seen.record))}}})
    if seen.settings.api_server_proxy:
        plan.address = seen.proxy.door.fqdn
        problem = apiproxy.build(plan, seen.proxy, seen.settings)
    else:
        problem = apiproxy.teardown(plan, seen.proxy)
    return plan.not_ready(problem.with_reason("APIServerProxyPending")) if problem else plan


def _ids(seen: Snapshot, record: Object) -> list[str]:
    chosen = seen.settings.installation and f"fantail-{seen.settings.installation}"
    known = filter(None, [chosen, seen.proxy.door.node_id, *identity.recorded(record)])
    return list(dict.fromkeys(known)) or [f"fantail-{uid_of(record)}"]
