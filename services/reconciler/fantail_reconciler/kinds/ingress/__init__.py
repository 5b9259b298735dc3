"""Ingress, with a proxy of its own or on a group. It has no conditions, so Events say what it waits for."""

from typing import NamedTuple

from fantail import well_known
from fantail.conditions import Event
from fantail.objects import Key, Object, is_deleting
from fantail.plan import Plan
from fantail.settings import ProxySettings
from fantail_kinds.intent import Intent, intent_of, tls_host
from fantail_reconciler import checks, serve
from fantail_reconciler import children as family
from fantail_reconciler.context import RunContext
from fantail_reconciler.members import certificates, hosting, leaving
from fantail_reconciler.proxies import classes, standalone
from fantail_reconciler.proxies.replica import Replica

FORWARDING = "tailscale.com/experimental-forward-cluster-traffic-via-ingress"
OWN_DOMAIN = "${TS_CERT_DOMAIN}"  # The proxy fills it in.
NO_HTTPS = "the tailnet issues no HTTPS certificates; turn them on there. Headscale has neither them nor Funnel"
REPORTS_HTTPS_SINCE = 109  # A capability version.


class Snapshot(NamedTuple):
    ingress: Object | None
    asked: Intent
    settings: ProxySettings
    proxy: standalone.Standalone
    hosting: hosting.Hosting
    backends: serve.Backends


async def observe(context: RunContext, key: Key) -> Snapshot:
    ingress, children = await family.observe(context, key)
    asked = intent_of(ingress, context.settings) if ingress and not is_deleting(ingress) else Intent()
    alone = bool(asked.role and not asked.group)
    class_name = classes.name_for(ingress, context.settings) if ingress and alone else ""
    return Snapshot(
        ingress,
        asked,
        context.settings,
        await standalone.observe(
            context, children, replicas=int(alone), class_name=class_name, listens=not serve.is_on(ingress, FORWARDING)
        ),
        await hosting.observe(context, ingress, asked, children),
        serve.indexed(await context.find(*serve.asks(ingress)) if ingress and asked.role else []),
    )


def plan(seen: Snapshot) -> Plan:
    plan = Plan(subject=seen.ingress)
    if seen.ingress is None or not seen.asked.role:
        return _wait(plan, leaving.withdraw(plan, seen.proxy, seen.hosting))
    plan.events += checks.ignored(seen.ingress)
    return _on_group(plan, seen, seen.ingress) if seen.asked.group else _alone(plan, seen, seen.ingress)


def _wait(plan: Plan, message: str, warning: str = "") -> Plan:
    if message:
        plan.waiting = message
        plan.events.append(Event(warning or "ProxyPending", message, warning=bool(warning) or plan.retry))
    return plan


def _report_address(plan: Plan, hostname: str, ports: list[int]) -> None:
    plan.address = hostname if ports else ""
    entry = {"hostname": hostname, "ports": [{"port": port, "protocol": "TCP"} for port in ports]}
    plan.report(loadBalancer={"ingress": [entry] if plan.address else None})


def _alone(plan: Plan, seen: Snapshot, ingress: Object) -> Plan:
    plan.add_finalizer(well_known.FINALIZER)
    if problems := checks.hostname_problems(ingress) + checks.tag_problems(ingress, seen.settings):
        return _wait(plan, ", ".join(problems), "InvalidIngressConfiguration")
    if obstacle := seen.proxy.obstacle():
        return _wait(plan, obstacle, "ProxyFailed")
    if waiting := hosting.release(plan, seen.hosting):  # The device will want that name.
        return _wait(plan, waiting)
    hosting.forget(plan, now=True)
    replica = seen.proxy.fleet.replica(0)
    handlers = serve.handlers(ingress, seen.backends, {tls_host(ingress), seen.asked.hostname, replica.fqdn})
    plan.events += handlers.events
    wait = None
    if handlers.by_path or seen.proxy.exists:
        wait = standalone.build(plan, seen.proxy, ingress, _proxy(seen, ingress, handlers.by_path))
    endpoint = _https_endpoint(replica)
    ports = [443, 80] if serve.is_on(ingress, serve.HTTP_REDIRECT) else [443]
    _report_address(plan, endpoint, ports if handlers.by_path and endpoint != "no-https" else [])
    if not handlers.by_path:
        plan.waiting = "it has no valid backend"
        return plan
    if wait:
        return _wait(plan, wait.message, "ProxyPodFailing" if wait.trouble else "")
    if endpoint == "no-https":
        return _wait(plan, NO_HTTPS, "HTTPSNotEnabled")
    return _wait(plan, "" if endpoint else f"waiting for Pod {seen.settings.namespace}/{replica.name} to serve HTTPS")


def _https_endpoint(replica: Replica) -> str:
    version = replica.reported("tailscale_capver")
    if not replica.running:
        return ""
    reports = version.isdecimal() and int(version) >= REPORTS_HTTPS_SINCE
    return replica.reported("https_endpoint").removesuffix(".") if reports else replica.fqdn


def _proxy(seen: Snapshot, ingress: Object, handlers: dict[str, Object]) -> standalone.Proxy:
    # With no backend left the config is emptied, since the old cluster IP may be given to another Service.
    config = serve.config(OWN_DOMAIN, handlers, serve.redirects(ingress, handlers)) if handlers else {}
    if handlers and serve.is_on(ingress, serve.FUNNEL):
        config["AllowFunnel"] = {f"{OWN_DOMAIN}:443": True}
    return standalone.Proxy(
        app="k8s-operator-ingress-resource",
        hostnames=[seen.asked.hostname],
        tags=checks.tags_of(ingress, seen.settings),
        login_url=seen.settings.login_server,
        serve=config,
        forwards_cluster_traffic=serve.is_on(ingress, FORWARDING),
        has_listeners=not serve.is_on(ingress, FORWARDING),
    )


def _on_group(plan: Plan, seen: Snapshot, ingress: Object) -> Plan:
    hosted = seen.hosting
    if serve.is_on(ingress, serve.FUNNEL):
        plan.events.append(Event("FunnelNotSupported", "a ProxyGroup cannot serve Funnel, so this is not public"))
    if obstacle := hosting.obstacle(hosted):
        hosting.plan_while_blocked(plan, hosted)
        if not seen.proxy.exists and not hosted.advertising:
            _report_address(plan, "", [])
        return _wait(plan, obstacle.message, obstacle.event)
    waiting = standalone.teardown(plan, seen.proxy) or hosting.claim(plan, hosted)  # The device has the name.
    if not waiting:
        plan.remove_finalizers(well_known.FINALIZER, now=True)
    handlers = serve.handlers(ingress, seen.backends, {tls_host(ingress), seen.asked.hostname, hosted.domain})
    plan.events += handlers.events
    issued = certificates.is_issued(hosted.family, hosted.domain)
    http = serve.serves_http(ingress) or serve.is_on(ingress, serve.HTTP_REDIRECT)
    served = hosted.advertising and hosted.held and hosted.held.hostname == seen.asked.hostname
    _report_address(plan, hosted.domain, [443] * issued + [80] * http if served else [])
    if limit := hosting.limit_reached(hosted):
        return _wait(plan, limit, "ProxyGroupFull")
    plan.report_later = not plan.address
    plan.waiting = "" if handlers.by_path else "it has no valid backend"
    waiting = waiting or (hosted.group.idleness() if hosted.group else "")
    if not issued and hosted.group and any(_https_endpoint(one) == "no-https" for one in hosted.group.running):
        return _wait(plan, NO_HTTPS, "HTTPSNotEnabled")
    if not issued:
        return _wait(
            plan, waiting or f"waiting for ProxyGroup {seen.asked.group} to get a certificate for {hosted.domain}"
        )
    return _wait(plan, waiting or ("" if served else f"waiting for ProxyGroup {seen.asked.group} to advertise it"))
