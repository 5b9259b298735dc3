"""A Service with a proxy of its own, which exposes it or carries its traffic into the tailnet."""

from fantail import well_known
from fantail.conditions import condition_false, condition_true
from fantail.objects import Object, annotations_of
from fantail.plan import Plan
from fantail_kinds import intent
from fantail_reconciler import checks
from fantail_reconciler.kinds.service import egress
from fantail_reconciler.kinds.service.snapshot import Snapshot
from fantail_reconciler.members import hosting
from fantail_reconciler.proxies import standalone
from fantail_reconciler.proxies.standalone import Target

READY = "TailscaleProxyReady"


def serve(plan: Plan, seen: Snapshot, service: Object) -> Plan:
    plan.if_failed = condition_false(READY, "ProxyFailed", "failed to provision: ")
    if problems := _problems(seen, service):
        message = f"unable to provision proxy resources: invalid Service: {', '.join(problems)}"
        return plan.wait(condition_false(READY, "ProxyInvalid", message), event="INVALIDSERVICE")
    if obstacle := seen.proxy.obstacle():
        pending = seen.proxy.proxy_class.problem and not seen.proxy.proxy_class.missing
        return plan.wait(condition_false(READY, "ProxyPending" if pending else "ProxyFailed", obstacle))
    plan.add_finalizer(well_known.FINALIZER)
    if waiting := hosting.release(plan, seen.hosting):  # The device will want that name.
        return plan.wait(condition_false(READY, "ProxyPending", waiting))
    hosting.forget(plan, now=True)
    wait = standalone.build(plan, seen.proxy, service, _proxy(seen, service))
    if seen.asked.role == "exposed":
        _report_address(plan, seen, service)
    elif not (wait and seen.routes):  # Traffic keeps to the old route until the new proxy is up.
        plan.address = seen.external_name(seen.proxy.fleet.name)
        plan.patch({"spec": {"type": "ExternalName", "externalName": plan.address, "selector": None}})
    if seen.asked.role == "exposed" or not wait:
        egress.remove_others(plan, seen.family)
    if wait:
        return plan.wait(condition_false(READY, "ProxyPending", wait.message))
    plan.report(condition_true(READY, "ProxyCreated"))
    return plan


def _problems(seen: Snapshot, service: Object) -> list[str]:
    found = ["a headless Service has no cluster IP to forward to"] if service["spec"].get("clusterIP") == "None" else []
    if annotations_of(service).get(well_known.PROXY_GROUP) == "":
        found.append(f"{well_known.PROXY_GROUP} is empty; name a ProxyGroup or remove it")
    found += checks.target_problems(service, seen.settings)
    return found + checks.hostname_problems(service) + checks.tag_problems(service, seen.settings)


def _proxy(seen: Snapshot, service: Object) -> standalone.Proxy:
    exposed = seen.asked.role == "exposed"
    return standalone.Proxy(
        app="k8s-operator-ingress-proxy" if exposed else "k8s-operator-egress-proxy",
        hostnames=[seen.asked.hostname],
        tags=checks.tags_of(service, seen.settings),
        login_url=seen.settings.login_server,
        target=_backend(service["spec"]) if exposed else _destination(service),
        has_listeners=exposed,
    )


def _backend(spec: Object) -> Target:
    if spec.get("type") == "ExternalName":
        return Target("TS_EXPERIMENTAL_DEST_DNS_NAME", "cluster-dns-name", spec["externalName"])
    return Target("TS_DEST_IP", "cluster-ip", spec["clusterIP"])


def _destination(service: Object) -> Target:
    if address := intent.target_ip(service):
        return Target("TS_TAILNET_TARGET_IP", "ts-tailnet-target-ip", address)
    name = annotations_of(service)[intent.TARGET_NAME].removesuffix(".")
    return Target("TS_TAILNET_TARGET_FQDN", "ts-tailnet-target-fqdn", f"{name}.")


def _report_address(plan: Plan, seen: Snapshot, service: Object) -> None:
    """The address stays while a Pod restarts, since the device keeps it."""
    replica = seen.proxy.fleet.replica(0)
    plan.address = replica.fqdn
    if intent.is_our_load_balancer(service, seen.settings):
        same_family = [ip for ip in replica.tailnet_ips if (":" in ip) == (":" in service["spec"]["clusterIP"])]
        entries = [{"hostname": replica.fqdn, "ip": None}, *({"ip": ip, "hostname": None} for ip in same_family)]
        plan.report(loadBalancer={"ingress": entries if replica.fqdn else None})
