"""`APISERVER_PROXY`: the Kubernetes API under the operator's own hostname.

k8s-proxy answers only on localhost and for Tailscale Services, never on its device's address. So its
Pod has a second container, the door: a tailscaled that is the official operator's device, ends TLS,
and hands each connection over with the caller's address. k8s-proxy has a device of its own, with the
same tags, by which it learns who that address is.
"""

from typing import NamedTuple

from fantail import well_known
from fantail.objects import Key, Object
from fantail.plan import Ensure, LogOut, Plan
from fantail.proxy_secrets import K8S_PROXY_FILE, k8s_proxy_config, tailscaled_config
from fantail.resources import manifest
from fantail.settings import ProxySettings
from fantail_reconciler import rbac
from fantail_reconciler.children import Children
from fantail_reconciler.context import RunContext
from fantail_reconciler.proxies import keys, template
from fantail_reconciler.proxies import proxy_set as fleet
from fantail_reconciler.proxies.proxy_set import ProxySet
from fantail_reconciler.proxies.replica import Replica

NAME = "operator-apiserver-proxy"
DOOR_CONFIG = f"{NAME}-door"
_SERVE = {"TCP": {"443": {"TCPForward": "localhost:80", "TerminateTLS": "${TS_CERT_DOMAIN}", "ProxyProtocol": 2}}}
# tailscaled stores that with the device, where it would take port 443 from the official operator, should it return.
_FORGET_SERVE = {"preStop": {"exec": {"command": ["tailscale", "--socket=/tmp/tailscaled.sock", "serve", "reset"]}}}


class ApiProxy(NamedTuple):
    fleet: ProxySet
    door: Replica
    account: str
    has_account: bool


async def observe(
    context: RunContext, family: Children, record_owner: Object | None, state_name: str, state: Object | None
) -> ApiProxy:
    ours = ProxySet(family, NAME, "", context.now, "{name}-{ordinal}-config", record_owner=record_owner)
    account = rbac.IMPERSONATOR if context.settings.api_server_proxy == "auth" else NAME
    names = [("Secret", DOOR_CONFIG), *((kind, NAME) for kind in ("Role", "RoleBinding", "ServiceAccount"))]
    await ours.look(context, 1, *names)
    door = ours.replica(0)._replace(
        state_name=state_name, state=state, config_name=DOOR_CONFIG, config=family.get("Secret", DOOR_CONFIG)
    )
    return ApiProxy(ours, door, account, account == NAME or bool(await context.ours([("ServiceAccount", account)])))


def teardown(plan: Plan, seen: ApiProxy) -> str:
    """The door's device and Secret stay: they are the operator's ID, and its way back to the official operator."""
    if seen.door.config and not seen.fleet.stateful_set:
        config = Key("Secret", seen.fleet.family.namespace, DOOR_CONFIG)
        plan.steps.append(LogOut("", config, config))
    return fleet.teardown(plan, seen.fleet)


def build(plan: Plan, seen: ApiProxy, settings: ProxySettings) -> str:
    """Gives what it waits for."""
    ours, family, door, replica = seen.fleet, seen.fleet.family, seen.door, seen.fleet.replica(0)
    if not seen.has_account:
        return f"APISERVER_PROXY=true needs ServiceAccount {family.namespace}/{seen.account}, which may impersonate"
    if obstacle := ours.obstacle(1):
        return obstacle
    tags, hostname = list(settings.operator_tags), settings.operator_hostname
    fleet.record_devices(plan, ours)
    config = k8s_proxy_config(replica.name, settings.api_server_proxy, debug=settings.debug, issues_certificates=False)
    config |= {"ServerURL": settings.login_server, "Hostname": f"{hostname[:57]}-whois"}
    keys.write_config(
        plan, ours, replica, family.new("Secret", replica.config_name, data={K8S_PROXY_FILE: config}), tags
    )
    plan.steps.append(family.ensure(family.new("Secret", replica.state_name)))
    data = {
        "cap-106.hujson": tailscaled_config(settings.login_server, hostname, accept_routes=False),
        "serve-config": _SERVE,
    }
    keys.write_config(plan, ours, door, family.new("Secret", DOOR_CONFIG, data=data), tags)
    if door.state is None:
        plan.steps.append(Ensure(manifest("Secret", family.namespace, door.state_name), None))
    own_account = [family.ensure(family.new("ServiceAccount", NAME))]
    plan.steps += own_account if seen.account == NAME else family.remove(("ServiceAccount", NAME))
    plan.steps += rbac.grant(family, NAME, seen.account, rbac.proxy_rules([*ours.secrets_in_use(1), door.state_name]))
    plan.steps.append(family.ensure(_stateful_set(seen, settings)))
    fleet.replace_stuck_pods(plan, ours)
    wait = ours.wait([one for one in (replica, door) if not one.running])
    return wait.message if wait else ""


def _stateful_set(seen: ApiProxy, settings: ProxySettings) -> Object:
    family = seen.fleet.family
    pod = template.k8s_proxy_pod(settings.k8s_proxy_image, seen.account, family.namespace)
    variables = template.pod_fields("POD_NAME", "POD_UID") + template.env(
        TS_USERSPACE="true",
        TS_KUBE_SECRET=seen.door.state_name,
        TS_EXPERIMENTAL_VERSIONED_CONFIG_DIR="/etc/tsconfig",
        TS_SERVE_CONFIG="/etc/tsconfig/serve-config",
    )
    mounts = [{"name": "door", "readOnly": True, "mountPath": "/etc/tsconfig"}]
    door = {"name": "door", "image": settings.proxy_image, "env": variables, "volumeMounts": mounts}
    pod["containers"].append(door | {"lifecycle": _FORGET_SERVE})
    pod["volumes"] = [{"name": "door", "secret": {"secretName": DOOR_CONFIG}}]
    labels = well_known.child_labels(family.parent)
    spec = {
        "replicas": 1,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    return family.new("StatefulSet", NAME, spec=spec)
