"""The nameserver. Its objects have fixed names, so only one DNSConfig can have it."""

from functools import partial
from typing import NamedTuple

import msgspec

from fantail import queries, validation, well_known
from fantail.conditions import condition_false, condition_true
from fantail.objects import Key, Object, age_order, dig, finalizers_of, generation_of, is_deleting, name_of, non_empty
from fantail.plan import Plan
from fantail_kinds.resources.dnsconfig import Nameserver
from fantail_reconciler import checks
from fantail_reconciler import children as family
from fantail_reconciler.children import Children
from fantail_reconciler.context import RunContext

READY = "NameserverReady"
NAME, RECORDS = "nameserver", "dnsrecords"
PORT = 1053
_CHILDREN = [("ServiceAccount", NAME), ("Deployment", NAME), ("Service", NAME), ("ConfigMap", RECORDS)]


class Snapshot(NamedTuple):
    config: Object | None
    family: Children
    configs: list[Object]
    pods: list[Object]


async def observe(context: RunContext, key: Key) -> Snapshot:
    config, children = await family.observe(context, key)
    children.owner = config
    await children.look_for(context, _CHILDREN)
    return Snapshot(config, children, *await context.gather(queries.every("DNSConfig"), queries.NAMESERVER_PODS))


def plan(seen: Snapshot) -> Plan:
    config, children, plan = seen.config, seen.family, Plan(subject=seen.config)
    not_ready = partial(condition_false, READY, generation=generation_of(config))
    plan.if_failed = not_ready("NameserverCreationFailed", "")
    if config is None or is_deleting(config):
        if steps := children.remove(*_CHILDREN):
            plan.assert_subject_unchanged(children.parent)
            plan.steps += steps
        plan.remove_finalizers(well_known.FINALIZER)
        return plan
    first = min(
        [*seen.configs, config], key=lambda one: (well_known.FINALIZER not in finalizers_of(one), age_order(one))
    )
    if name_of(first) != name_of(config):
        message = f"multiple DNSConfigs exist, and only one can: DNSConfig {name_of(first)} has the nameserver"
        return plan.wait(not_ready("MultipleDNSConfigsPresent", message), event="MultipleDNSConfigsPresent")
    plan.add_finalizer(well_known.FINALIZER)
    spec = msgspec.convert(config["spec"]["nameserver"], Nameserver)
    fixed, address = spec.service.cluster_ip, dig(children.get("Service", NAME), "spec", "clusterIP")
    malformed = (
        fixed and not checks.is_address(fixed) and f"service.clusterIP {validation.quote(fixed)} is not an IP address"
    )
    if problem := malformed or children.name_conflict():
        return plan.wait(not_ready("NameserverCreationFailed", problem), event="NameserverCreationFailed")
    if fixed and address not in (None, fixed):  # A cluster IP cannot be edited.
        plan.steps += children.remove(("Service", NAME))
        address = None
    else:
        plan.steps += map(children.ensure, _objects(children, spec))
    plan.address = address or ""
    plan.report(nameserver={"ip": address} if address else None)
    troubles = [f"Pod {name_of(pod)} {trouble}" for pod in seen.pods if (trouble := pod["facts"].get("trouble"))]
    if troubles or not address:
        return plan.wait(not_ready("NameserverCreating", min(troubles, default="waiting for its Service")))
    plan.report(condition_true(READY, "NameserverCreated", generation=generation_of(config)))
    return plan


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
    container = {
        "name": NAME,
        "image": f"{spec.image.repo or 'tailscale/k8s-nameserver'}:{spec.image.tag or 'stable'}",
        "imagePullPolicy": "IfNotPresent",
        "ports": [{"name": kind.lower(), "protocol": kind, "containerPort": PORT} for kind in ("TCP", "UDP")],
        "volumeMounts": [{"name": RECORDS, "mountPath": "/config"}],
    }
    return non_empty(
        serviceAccountName=NAME,
        containers=[container],
        volumes=[{"name": RECORDS, "configMap": {"name": RECORDS}}],
        tolerations=spec.pod.tolerations,
        affinity=spec.pod.affinity,
        nodeSelector=spec.pod.node_selector,
    )
