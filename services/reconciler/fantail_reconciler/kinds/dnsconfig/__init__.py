"""DNSConfig: the nameserver. Its objects have fixed names, so only one DNSConfig can have it.

Its records are the task `dns_records`.
"""

from typing import NamedTuple

import msgspec

from fantail import well_known
from fantail.objects import (
    Key,
    Object,
    age_order,
    annotations_of,
    dig,
    finalizers_of,
    is_deleting,
    labels_of,
    name_of,
    non_empty,
)
from fantail.plan import Plan
from fantail.problems import Problem, invalid, joined, waiting, warning
from fantail.settings import ProxySettings
from fantail_kinds import intent, queries
from fantail_kinds.resources.dnsconfig import CREATING, READY, DNSConfigSpec, Nameserver, validate
from fantail_kinds.views import PodRefusal, ProxyPod
from fantail_reconciler import rbac
from fantail_reconciler.children import Children, observe_parent
from fantail_reconciler.context import RunContext
from fantail_reconciler.proxies import classes, ignored, images, inheritance, restricted
from fantail_reconciler.proxies.proxy_set import latest_refusal

FAILED = "NameserverCreationFailed"
NAME, RECORDS = "nameserver", "dnsrecords"
PORT = 1053
_CHILDREN = [("ServiceAccount", NAME), ("Deployment", NAME), ("Service", NAME), ("ConfigMap", RECORDS)]
_ONLY_TS_NET = warning(
    "the nameserver answers only for ts.net, so it serves Headscale's names only if their base domain ends in that",
    ("spec", "nameserver"),
    reason="NameNotServed",
    fix="set Headscale's dns.base_domain to a name under ts.net, or use the egress Services' own names",
)


class Snapshot(NamedTuple):
    config: Object | None
    children: Children
    configs: list[Object]
    pods: list[ProxyPod]
    refusals: list[PodRefusal]
    settings: ProxySettings
    proxy_class: classes.ChosenClass


async def observe(context: RunContext, key: Key) -> Snapshot:
    configs, refusals = queries.every("DNSConfig"), queries.pod_refusals(NAME)
    config, children = await observe_parent(context, key, configs, refusals, queries.NAMESERVER_PODS)
    children.owner = config
    await children.look_for(context, _CHILDREN)
    pods = sorted(await context.find(queries.NAMESERVER_PODS), key=lambda pod: pod.name)
    chosen = classes.ChosenClass()
    if config:
        chosen = await classes.choose(context, intent.class_of(config, context.settings), intent.class_field(config))
    return Snapshot(
        config, children, await context.objects(configs), pods, await context.find(refusals), context.settings, chosen
    )


def plan(seen: Snapshot) -> Plan:
    config, children = seen.config, seen.children
    plan = Plan(subject=config, condition=READY.type)
    plan.on_failure(FAILED)
    if config is None or is_deleting(config):
        if steps := children.remove(*_CHILDREN):
            plan.assert_subject_unchanged(children.parent)
            plan.steps += steps
        plan.remove_finalizers(well_known.FINALIZER)
        return plan
    first = name_of(min([*seen.configs, config], key=_seniority))
    if first != name_of(config):
        message = f"multiple DNSConfigs exist, and only one can: DNSConfig {first} has the nameserver"
        return plan.not_ready(invalid(message, ("spec",), fix="delete one of them"), "MultipleDNSConfigsPresent")
    plan.add_finalizer(well_known.FINALIZER)
    spec = msgspec.convert(config["spec"], DNSConfigSpec)
    problems = validate(spec)
    if problem := joined(problems) if problems else children.name_conflict():
        return plan.not_ready(problem, FAILED)
    if _names_class(config):  # The default class is meant for proxies, so its faults and the rest of it are theirs.
        if seen.proxy_class.problem:
            return plan.not_ready(seen.proxy_class.problem, FAILED)
        plan.warn(*intent.class_problems(config, ""), *ignored.of_nameserver(seen.proxy_class))
    plan.address = _build(plan, seen, spec.nameserver)
    plan.report(nameserver={"ip": plan.address} if plan.address else None)
    if seen.settings.control_api != "tailscale":
        plan.warn(_ONLY_TS_NET)
    if problem := _why_down(seen, spec.nameserver):
        return plan.not_ready(problem, CREATING)
    if not plan.address:
        return plan.not_ready(waiting("waiting for its Service"), CREATING)
    return plan.ready("NameserverCreated")


def _names_class(config: Object) -> bool:
    return well_known.PROXY_CLASS in annotations_of(config) | labels_of(config)


def _why_down(seen: Snapshot, spec: Nameserver) -> Problem | None:
    for pod in seen.pods:
        if pod.trouble:
            return pod.trouble.prefixed(f"Pod {pod.name} ")
    if refusal := latest_refusal(seen.children.get("Deployment", NAME), seen.refusals):
        return refusal.prefixed("its Pod ")
    is_up = any(pod.is_ready and not pod.is_dead for pod in seen.pods)
    return None if is_up or spec.replicas == 0 else waiting("waiting for its Pod to start")


def _seniority(config: Object) -> tuple[bool, tuple[str, Key]]:
    """The one that has the nameserver keeps it."""
    return well_known.FINALIZER not in finalizers_of(config), age_order(config)


def _build(plan: Plan, seen: Snapshot, spec: Nameserver) -> str:
    """Gives its address, once it has one."""
    children = seen.children
    address = str(dig(children.get("Service", NAME), "spec", "clusterIP") or "")
    if address and spec.service.cluster_ip not in ("", address):  # A cluster IP cannot be edited.
        plan.steps += children.remove(("Service", NAME))
        return ""
    account, records, deployment, service = _objects(children, spec)
    current = children.get("Deployment", NAME)
    if restricted.is_wanted(seen.proxy_class, current):
        restricted.confine(deployment)
    images.fill_in(plan, deployment, current)
    inheritance.keep(deployment, current)
    plan.steps.append(rbac.service_account(children, account, seen.settings.pull_secrets))
    plan.steps += map(children.ensure, [records, deployment, service])
    return address


def _objects(children: Children, spec: Nameserver) -> list[Object]:
    labels = {"app.kubernetes.io/name": "tailscale", "app.kubernetes.io/component": NAME}
    labels[well_known.PARENT_NAMESPACE] = children.namespace
    app = {"app": NAME}
    deployment = {
        "replicas": 1 if spec.replicas is None else spec.replicas,
        "strategy": {"type": "Recreate"},
        "revisionHistoryLimit": 5,
        "selector": {"matchLabels": app},
        "template": {"metadata": {"labels": app}, "spec": _pod(spec)},
    }
    ports = [{"name": kind.lower(), "protocol": kind, "port": 53, "targetPort": PORT} for kind in ("UDP", "TCP")]
    return [
        children.new("ServiceAccount", NAME, labels),
        children.new("ConfigMap", RECORDS, labels),
        children.new("Deployment", NAME, labels, spec=deployment),
        children.new(
            "Service", NAME, labels, spec=non_empty(selector=app, ports=ports, clusterIP=spec.service.cluster_ip)
        ),
    ]


def _pod(spec: Nameserver) -> Object:
    default, is_named = images.NAMESERVER, spec.image.repo or spec.image.tag
    container = {
        "name": NAME,
        "image": f"{spec.image.repo or default.repository}:{spec.image.tag or default.tag}" if is_named else "",
        "imagePullPolicy": "IfNotPresent",
        "ports": [{"name": kind.lower(), "protocol": kind, "containerPort": PORT} for kind in ("TCP", "UDP")],
        "volumeMounts": [{"name": RECORDS, "mountPath": "/config"}],
    }
    return non_empty(
        serviceAccountName=NAME,
        containers=[container],
        volumes=[{"name": RECORDS, "configMap": {"name": RECORDS}}],
        imagePullSecrets=spec.pod.image_pull_secrets,
        tolerations=spec.pod.tolerations,
        affinity=spec.pod.affinity,
        nodeSelector=spec.pod.node_selector,
    )
