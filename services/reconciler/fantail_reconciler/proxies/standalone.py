"""A proxy of its own, as Services, Ingresses and Connectors have: a headless Service, Secrets and a StatefulSet."""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from fantail import well_known
from fantail.apply.changes import TARGET_ANNOTATIONS
from fantail.objects import Key, Object, annotations_of, dig, digest, is_deleting, labels_of, non_empty, to_json, uid_of
from fantail.plan import Plan
from fantail.proxy_secrets import tailscaled_config
from fantail.settings import ProxySettings
from fantail_kinds.configure import Configured
from fantail_reconciler.children import Children
from fantail_reconciler.context import RunContext
from fantail_reconciler.proxies import classes, endpoints, keys, metrics, rollouts, staging, template
from fantail_reconciler.proxies import proxy_set as fleet
from fantail_reconciler.proxies.proxy_set import ProxySet, Wait
from fantail_reconciler.proxies.replica import Replica

ROUTE_WITHDRAWAL_SECONDS = 300  # Time enough for the kubelet to refresh the volume.
_NO_ENDPOINTS = Configured()
_LETTERS = "bcdfghjklmnpqrstvwxz2456789"


class Target(NamedTuple):
    variable: str
    annotation: str
    value: str


@dataclass(frozen=True, kw_only=True)
class Proxy:
    """What a kind wants of its proxy."""

    app: str
    hostnames: list[str]  # One for each replica.
    tags: list[str]
    login_url: str
    target: Target | None = None
    serve: Object | None = None
    forwards_cluster_traffic: bool = False
    has_listeners: bool = True  # An egress proxy would forward its own metrics port to the target.
    routes: list[str] = field(default_factory=list)
    app_connector: bool = False


class Standalone(NamedTuple):
    fleet: ProxySet
    leftovers: list[ProxySet]  # The official operator can leave a second set under the same labels.
    proxy_class: classes.Chosen
    settings: ProxySettings
    decided: Configured | None = _NO_ENDPOINTS  # None while k8s-proxy-config is needed and does not answer.

    @property
    def exists(self) -> bool:
        found = (child for each in (self.fleet, *self.leftovers) for child in each.family.children.values())
        return any(child["kind"] != "Service" or not is_deleting(child) for child in found)

    def obstacle(self, replicas: int = 1) -> str:
        unreachable = self.decided.problem if self.decided else endpoints.UNANSWERED
        return self.proxy_class.problem or self.fleet.obstacle(replicas) or unreachable


def child_name(parent: Key, group: str = "") -> str:
    """Of the official shape, but the same every time, so that two runs cannot make two."""
    number = int(digest(to_json([*parent, group])), 16)
    suffix = "".join(_LETTERS[number // len(_LETTERS) ** place % len(_LETTERS)] for place in range(5))
    return f"ts-{parent.name[: 54 if group else 43].replace('.', '-')}-{suffix}"


async def observe(
    context: RunContext,
    family: Children,
    *,
    replicas: int,
    class_name: str = "",
    tailnet: str = "",
    listens: bool = True,
) -> Standalone:
    """With no replicas and no class, as for a proxy that is not wanted, it reads next to nothing."""
    main, *leftovers = [
        ProxySet(part, name, tailnet, context.now, record_owner=part.get("Service", name))
        for name, part in _by_name(family)
    ]
    if not (replicas or class_name or main.family.children):
        return Standalone(main, leftovers, classes.Chosen(), context.settings)
    headless = ("Service", main.name)
    await context.gather(*classes.asks(class_name), *main.asks(replicas), *main.family.unknown([headless]))
    chosen = await classes.choose(context, class_name)
    # The official operator gives these proxies no static endpoints, so the class's spec alone is not enough.
    is_direct = listens and chosen.options.endpoint_source
    names = [headless, *metrics.names(main.name, chosen.spec.metrics), *rollouts.names(main, chosen)]
    await main.look(context, replicas, *names, *endpoints.names(main, replicas if is_direct else 0))
    if not is_direct:
        return Standalone(main, leftovers, chosen, context.settings)
    decided = await context.clients.configure(await endpoints.request(context, main, replicas, chosen))
    return Standalone(main, leftovers, chosen, context.settings, decided or endpoints.as_they_are(main, replicas))


def _by_name(family: Children) -> list[tuple[str, Children]]:
    """The children by the StatefulSet that they go with, the most complete set first."""
    sets: dict[str, Children] = {}
    for (kind, name), child in family.children.items():
        if well_known.PROXY_GROUP not in labels_of(child):
            base = re.sub(r"-[0-9]+$" if kind in ("Secret", "Pod") else r"-[0-9]+-nodeport$", "", name)
            base = labels_of(child).get(well_known.METRICS_TARGET, base)
            sets.setdefault(base, replace(family, children={}, foreign={})).children[kind, name] = child

    def rank(name: str) -> tuple[bool, bool, int, str]:
        logged_in = any(secret["facts"].get("nodeId") for secret in sets[name].all("Secret"))
        return not sets[name].get("StatefulSet", name), not logged_in, -len(sets[name].children), name

    return [(name, sets[name]) for name in sorted(sets, key=rank)] or [
        (child_name(family.parent), replace(family, children={}, foreign={}))
    ]


def build(plan: Plan, seen: Standalone, parent: Object, proxy: Proxy) -> Wait | None:
    """The steps that make the proxy as wanted. Gives what it waits for."""
    ours, family, count = seen.fleet, seen.fleet.family, len(proxy.hostnames)
    if ours.stateful_set and is_deleting(ours.stateful_set):
        return Wait(f"waiting for the old StatefulSet {family.namespace}/{ours.name} to go")
    # A parent that was replaced has a new UID, but the selector cannot change.
    app = {"app": dig(ours.stateful_set, "spec", "selector", "matchLabels", "app") or uid_of(parent)}
    spec = {"clusterIP": "None", "ipFamilyPolicy": "PreferDualStack", "selector": app}
    plan.steps.append(family.ensure(family.new("Service", ours.name, spec=spec)))
    fleet.record_devices(plan, ours)
    endpoints.provide(plan, ours, count, seen.proxy_class, seen.decided or _NO_ENDPOINTS)
    replicas = ours.replicas(count)
    for replica in replicas:
        keys.write_config(plan, ours, replica, _secret(plan, seen, replica, proxy), proxy.tags)
    style = rollouts.Style(forwards_probes=not proxy.has_listeners)
    staging.deploy(plan, ours, _stateful_set(seen, replicas, app, proxy), seen.proxy_class, style)
    plan.steps += metrics.steps(family, ours.name, seen.proxy_class.spec.metrics if proxy.has_listeners else None)
    for leftover in seen.leftovers:
        fleet.teardown(plan, leftover)
    return ours.wait([replica for replica in replicas if not replica.running]) or endpoints.wait(ours, seen.decided)


def teardown(plan: Plan, seen: Standalone) -> str:
    """Gives what it still waits for, or nothing if these steps are the last."""
    return max([fleet.teardown(plan, each) for each in (seen.fleet, *seen.leftovers)])


def _secret(plan: Plan, seen: Standalone, replica: Replica, proxy: Proxy) -> Object:
    accepts = bool(seen.proxy_class.spec.tailscale and seen.proxy_class.spec.tailscale.accept_routes)
    config = tailscaled_config(proxy.login_url, proxy.hostnames[replica.ordinal], accept_routes=accepts)
    config["NoStatefulFiltering"] = True
    if seen.decided and seen.decided.port:
        config |= seen.decided.replicas[replica.ordinal].config
    cleared = None if proxy.routes else _routes_cleared_at(replica, seen.fleet.now)
    if proxy.routes or cleared:
        config["AdvertiseRoutes"] = proxy.routes
    if cleared:
        plan.look_again(max(cleared + ROUTE_WITHDRAWAL_SECONDS - seen.fleet.now, 60))
    data = {"cap-107.hujson": config | {"AppConnector": {"Advertise": proxy.app_connector}}, "cap-95.hujson": config}
    if proxy.serve is not None:
        data["serve-config"] = proxy.serve
    secret = seen.fleet.family.new("Secret", replica.config_name, data=data)
    secret["metadata"]["annotations"][well_known.ROUTES_CLEARED] = cleared and str(cleared)
    return secret


def _routes_cleared_at(replica: Replica, now: float) -> int | None:
    """Only an empty list withdraws routes. It must not stay, as each reload would wipe an app connector's own."""
    if replica.setting("AdvertiseRoutes"):
        return int(now)
    since = annotations_of(replica.config).get(well_known.ROUTES_CLEARED, "")
    if not since.isdecimal():
        return None
    return int(since) if now < int(since) + ROUTE_WITHDRAWAL_SECONDS or not replica.running else None


def _stateful_set(seen: Standalone, replicas: list[Replica], app: dict[str, str], proxy: Proxy) -> Object:
    family, settings, proxy_class, target = seen.fleet.family, seen.settings, seen.proxy_class.spec, proxy.target
    kernel = proxy.serve is None or proxy.forwards_cluster_traffic
    variables = template.env(TS_USERSPACE=str(not kernel).lower()) + template.pod_fields(
        "POD_IP", "POD_NAME", "POD_UID"
    )
    variables += template.env(
        TS_KUBE_SECRET="$(POD_NAME)",
        TS_EXPERIMENTAL_SERVICE_AUTO_ADVERTISEMENT="false",
        TS_EXPERIMENTAL_VERSIONED_CONFIG_DIR=template.CONFIG_DIRECTORY,
        TS_DEBUG_ACME_FORCE_RENEWAL="true",
        EXPERIMENTAL_ALLOW_PROXYING_CLUSTER_TRAFFIC_VIA_INGRESS=proxy.forwards_cluster_traffic and "true",
        PORT=seen.decided and seen.decided.port,
        TS_DEBUG_FIREWALL_MODE=settings.firewall_mode,
        **({target.variable: target.value} if target else {}),
        TS_SERVE_CONFIG=proxy.serve is not None and "/etc/tailscaled/$(POD_NAME)/serve-config",
        TS_INTERNAL_APP=proxy.app,
    )
    pod = template.tailscale_pod(settings.proxy_image, "proxies", variables, kernel=kernel)
    pod |= non_empty(priorityClassName=settings.priority_class)
    template.mount_configs(pod, {replica.name: replica.config_name for replica in replicas})
    if proxy.serve is not None:
        source = {"secretName": replicas[0].name, "items": [{"key": "serve-config", "path": "serve-config"}]}
        template.mount(pod, "serve-config-0", f"/etc/tailscaled/{replicas[0].name}", secret=source)
    if proxy.has_listeners:
        template.add_listeners(pod, proxy_class, ipv6=seen.fleet.uses_ipv6())
    if proxy.serve is not None:
        template.add_staging(pod, proxy_class)
    meta = {
        "deletionGracePeriodSeconds": 10,
        "labels": well_known.child_labels(family.parent) | app,
        "annotations": {TARGET_ANNOTATIONS + target.annotation: target.value} if target else {},
    }
    spec = {"serviceName": seen.fleet.name, "replicas": len(replicas), "selector": {"matchLabels": app}}
    wanted = family.new("StatefulSet", seen.fleet.name, spec=spec | {"template": {"metadata": meta, "spec": pod}})
    return template.merge_class(wanted, proxy_class)
