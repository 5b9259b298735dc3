"""The nameserver. Its objects have fixed names, so only one DNSConfig can have it."""

from functools import partial
from typing import NamedTuple

import msgspec

from fantail import marks, queries, syntax
from fantail.api.dnsconfig import Nameserver
from fantail.conditions import fails, holds
from fantail.objects import Key, Object, age_order, dig, finalizers_of, generation_of, is_deleting, name_of, present
from fantail.plan import Plan
from fantail_reconciler import checks, family
from fantail_reconciler.family import Family
from fantail_reconciler.scene import Scene

READY = "NameserverReady"
NAME, RECORDS = "nameserver", "dnsrecords"
PORT = 1053
_CHILDREN = [("ServiceAccount", NAME), ("Deployment", NAME), ("Service", NAME), ("ConfigMap", RECORDS)]


class Snapshot(NamedTuple):
    config: Object | None
    family: Family
    configs: list[Object]
    pods: list[Object]


async def observe(scene: Scene, key: Key) -> Snapshot:
    config, children = await family.observe(scene, key)
    children.owner = config
    await children.look_for(scene, _CHILDREN)
    return Snapshot(config, children, *await scene.gather(queries.every("DNSConfig"), queries.NAMESERVER_PODS))


def plan(seen: Snapshot) -> Plan:
    config, children, plan = seen.config, seen.family, Plan(subject=seen.config)
    not_ready = partial(fails, READY, generation=generation_of(config))
    plan.if_failed = not_ready("NameserverCreationFailed", "")
    if config is None or is_deleting(config):
        if steps := children.remove(*_CHILDREN):
            plan.confirm_subject(children.parent)
            plan.steps += steps
        plan.let_go(marks.FINALIZER)
        return plan
    first = min([*seen.configs, config], key=lambda one: (marks.FINALIZER not in finalizers_of(one), age_order(one)))
    if name_of(first) != name_of(config):
        message = f"multiple DNSConfigs exist, and only one can: DNSConfig {name_of(first)} has the nameserver"
        return plan.wait(not_ready("MultipleDNSConfigsPresent", message), event="MultipleDNSConfigsPresent")
    plan.hold(marks.FINALIZER)
    spec = msgspec.convert(config["spec"]["nameserver"], Nameserver)
    fixed, address = spec.service.cluster_ip, dig(children.get("Service", NAME), "spec", "clusterIP")
    malformed = (
        fixed and not checks.is_address(fixed) and f"service.clusterIP {syntax.quote(fixed)} is not an IP address"
    )
    if problem := malformed or children.clash():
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
    plan.report(holds(READY, "NameserverCreated", generation=generation_of(config)))
    return plan


def _objects(children: Family, spec: Nameserver) -> list[Object]:
    labels = {"app.kubernetes.io/name": "tailscale", "app.kubernetes.io/component": NAME}
    labels[marks.PARENT_NAMESPACE] = children.namespace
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
            "Service", NAME, labels, spec=present(selector=app, ports=ports, clusterIP=spec.service.cluster_ip)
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
    return present(
        serviceAccountName=NAME,
        containers=[container],
        volumes=[{"name": RECORDS, "configMap": {"name": RECORDS}}],
        tolerations=spec.pod.tolerations,
        affinity=spec.pod.affinity,
        nodeSelector=spec.pod.node_selector,
    )
