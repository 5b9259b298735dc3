"""ProxyClass: says whether it is valid. Its users judge that for themselves, with the same rules."""

from typing import NamedTuple

from fantail import validation, well_known
from fantail.conditions import Event, condition_false, condition_true
from fantail.kube.patches import patched
from fantail.objects import Key, Object, generation_of, is_deleting, to_json
from fantail.plan import Plan
from fantail_reconciler.context import RunContext
from fantail_reconciler.proxies import classes

READY = "ProxyClassReady"

# containerboot exits if it has one of these beside its config files.
_FATAL = {"TS_HOSTNAME", "TS_EXTRA_ARGS", "TS_AUTHKEY", "TS_AUTH_KEY", "TS_ROUTES", "TS_ACCEPT_DNS"}
_FATAL |= {"TS_CLIENT_ID", "TS_CLIENT_SECRET", "TS_ID_TOKEN", "TS_AUDIENCE"}
_OURS = {"EXPERIMENTAL_TS_CONFIGFILE_PATH", "EXPERIMENTAL_ALLOW_PROXYING_CLUSTER_TRAFFIC_VIA_INGRESS"}


class Snapshot(NamedTuple):
    proxy_class: Object | None
    around: classes.Surroundings = classes.Surroundings()
    node_ports: classes.NodePorts | None = None  # If they were probed just now.


async def observe(context: RunContext, key: Key) -> Snapshot:
    found = await context.get(key)
    if found is None or is_deleting(found):
        return Snapshot(found)
    probed = None
    if classes.spec_of(found).static_endpoints and classes.NodePorts.read(found).generation != generation_of(found):
        probed = classes.NodePorts(generation_of(found), *(await context.clients.node_port_range() or ()))
    return Snapshot(found, await classes.surroundings(context, found), probed)


def plan(seen: Snapshot) -> Plan:
    proxy_class, plan = seen.proxy_class, Plan(subject=seen.proxy_class)
    if proxy_class is None or is_deleting(proxy_class):
        plan.remove_finalizers(well_known.FINALIZER)
        return plan
    record = {"metadata": {"annotations": {well_known.NODE_PORTS: to_json(seen.node_ports)}}} if seen.node_ports else {}
    plan.add_finalizer(well_known.FINALIZER, record)
    variables = classes.spec_of(proxy_class).stateful_set.pod.tailscale_container.env
    plan.events += filter(None, (_warning(variable.name) for variable in variables))
    if problems := classes.problems(patched(proxy_class, record), seen.around):
        message = f"ProxyClass is not valid: {validation.aggregate(problems)}"
        return plan.wait(
            condition_false(READY, "ProxyClassInvalid", message, generation_of(proxy_class)), event="ProxyClassInvalid"
        )
    plan.report(condition_true(READY, "ProxyClassValid", generation=generation_of(proxy_class)))
    return plan


def _warning(variable: str) -> Event | None:
    if variable in _FATAL:
        return Event("CustomTSEnvVar", f"{variable} makes the proxy exit at start, since it has a config file")
    if variable.startswith("TS_") or variable.upper() in _OURS:
        return Event("CustomTSEnvVar", f"{variable} overrides how the operator sets up the proxy, and may break it")
    return None
