"""`APISERVER_PROXY`: the Kubernetes API under the operator's own hostname.

k8s-proxy answers only on localhost and for Tailscale Services, never on its device's address. So its
Pod has a second container, the door: a tailscaled that is the official operator's device, ends TLS,
and hands each connection over with the caller's address. k8s-proxy has a device of its own, with the
same tags, by which it learns who that address is.
"""

from typing import NamedTuple

from fantail.objects import Key, Object, key_of
from fantail.plan import Plan
from fantail.problems import Problem, missing
from fantail.proxy_secrets import K8S_PROXY_FILE, k8s_proxy_config, tailscaled_config
from fantail.settings import ProxySettings
from fantail.steps import Ensure, RevokeUnusedKey
from fantail_kinds.parents import child_labels
from fantail_kinds.registry import manifest
from fantail_reconciler import identity, rbac
from fantail_reconciler.children import Children
from fantail_reconciler.context import RunContext
from fantail_reconciler.proxies import classes, devices, images, keys, restricted, stateful_sets, template
from fantail_reconciler.proxies.proxy_set import SEPARATE_CONFIG, ProxySet
from fantail_reconciler.proxies.replica import HTTPS_IS_OFF, NO_HTTPS, Replica

NAME = "operator-apiserver-proxy"
DOOR_CONFIG = f"{NAME}-door"
_SERVE = {"TCP": {"443": {"TCPForward": "localhost:80", "TerminateTLS": "${TS_CERT_DOMAIN}", "ProxyProtocol": 2}}}
# tailscaled stores that with the device, where it would take port 443 from the official operator, should it return.
_FORGET_SERVE = {"preStop": {"exec": {"command": ["tailscale", "--socket=/tmp/tailscaled.sock", "serve", "reset"]}}}


class ApiProxy(NamedTuple):
    proxies: ProxySet
    door: Replica
    door_state: str  # The name of its state Secret, which is the official operator's.
    account: str
    has_account: bool
    is_restricted: bool  # It is no object that could name a class, so the default one decides.


async def observe(context: RunContext, children: Children, record: Object | None) -> ApiProxy:
    settings = context.settings
    proxies = ProxySet(children, NAME, settings, context.now, config_pattern=SEPARATE_CONFIG, record_owner=record)
    names = [("Secret", DOOR_CONFIG), *((kind, NAME) for kind in ("Role", "RoleBinding", "ServiceAccount"))]
    await proxies.observe(context, 1, *names)
    state, config = await identity.operator_state(context), children.secret(DOOR_CONFIG)
    door = proxies.replica(0)._replace(state=state, config_name=DOOR_CONFIG, config=config)
    await proxies.observe_login(context, door)
    account = rbac.IMPERSONATOR if settings.api_server_proxy == "auth" else NAME
    has_account = account == NAME or bool(await context.ours([("ServiceAccount", account)]))
    chosen = await classes.choose(context, settings.default_class if settings.api_server_proxy else "")
    is_restricted = restricted.is_wanted(chosen, proxies.stateful_set)
    return ApiProxy(proxies, door, identity.operator_secret(settings).name, account, has_account, is_restricted)


def teardown(plan: Plan, seen: ApiProxy) -> Problem | None:
    """The door's device and Secret stay: they are the operator's ID, and its way back to the official operator."""
    if seen.door.config and not seen.proxies.stateful_set:
        plan.steps.append(RevokeUnusedKey("", key_of(seen.door.config.obj)))
    return devices.teardown(plan, seen.proxies)


def build(plan: Plan, seen: ApiProxy, settings: ProxySettings) -> Problem | None:
    """Gives what it waits for."""
    proxies, children = seen.proxies, seen.proxies.children
    if not seen.has_account:
        account = Key("ServiceAccount", children.namespace, seen.account)
        return missing(f"APISERVER_PROXY=true needs {account}, which may impersonate", about=account)
    if obstacle := proxies.obstacle(1):
        return obstacle
    devices.record(plan, proxies)
    _write_secrets(plan, seen, settings)
    if seen.account == NAME:
        plan.steps.append(rbac.service_account(children, children.new("ServiceAccount", NAME), settings.pull_secrets))
    else:
        plan.steps += children.remove(("ServiceAccount", NAME))
    rules = rbac.proxy_rules([*proxies.secrets_in_use(1), seen.door_state])
    plan.steps += rbac.grant(children, NAME, seen.account, rules)
    wanted = _stateful_set(seen, settings)
    if seen.is_restricted:
        restricted.confine(wanted)
    images.fill_in(plan, wanted, proxies.stateful_set)
    plan.steps.append(children.ensure(wanted))
    stateful_sets.replace_stuck_pods(plan, proxies)
    if seen.door.https_endpoint == NO_HTTPS:
        return HTTPS_IS_OFF
    return proxies.waiting_for([one for one in (proxies.replica(0), seen.door) if not one.is_running])


def _write_secrets(plan: Plan, seen: ApiProxy, settings: ProxySettings) -> None:
    proxies, children, replica = seen.proxies, seen.proxies.children, seen.proxies.replica(0)
    tags, hostname = list(settings.operator_tags), settings.operator_hostname
    config = k8s_proxy_config(replica.name, settings.api_server_proxy, debug=settings.debug, issues_certificates=False)
    config |= {"ServerURL": settings.login_server, "Hostname": f"{hostname[:57]}-whois"}
    secret = children.new("Secret", replica.config_name, data={K8S_PROXY_FILE: config})
    keys.write_config(plan, proxies, replica, secret, tags)
    plan.steps.append(children.ensure(children.new("Secret", replica.name)))
    door_config = tailscaled_config(settings.login_server, hostname, accept_routes=False)
    secret = children.new("Secret", DOOR_CONFIG, data={"cap-106.hujson": door_config, "serve-config": _SERVE})
    keys.write_config(plan, proxies, seen.door, secret, tags)
    if seen.door.state is None:
        plan.steps.append(Ensure(manifest("Secret", children.namespace, seen.door_state), None))


def _stateful_set(seen: ApiProxy, settings: ProxySettings) -> Object:
    children = seen.proxies.children
    pod = template.k8s_proxy_pod(settings.k8s_proxy_image, seen.account, children.namespace)
    variables = template.pod_fields("POD_NAME", "POD_UID") + template.env(
        TS_USERSPACE="true",
        TS_KUBE_SECRET=seen.door_state,
        TS_EXPERIMENTAL_VERSIONED_CONFIG_DIR="/etc/tsconfig",
        TS_SERVE_CONFIG="/etc/tsconfig/serve-config",
    )
    mounts = [{"name": "door", "readOnly": True, "mountPath": "/etc/tsconfig"}]
    door = {"name": "door", "image": settings.proxy_image, "env": variables, "volumeMounts": mounts}
    pod["containers"].append(door | {"lifecycle": _FORGET_SERVE})
    pod["volumes"] = [{"name": "door", "secret": {"secretName": DOOR_CONFIG}}]
    labels = child_labels(children.parent)
    spec = {
        "replicas": 1,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    return children.new("StatefulSet", NAME, spec=spec)
