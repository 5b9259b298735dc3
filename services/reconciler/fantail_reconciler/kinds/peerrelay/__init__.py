"""PeerRelay: relays for tailnet peers that cannot reach each other, each behind a load balancer of its own."""

from functools import partial
from typing import NamedTuple

import msgspec

from fantail import well_known
from fantail.conditions import condition_false, condition_true
from fantail.objects import Key, Object, dig, generation_of, host_port, is_deleting, non_empty
from fantail.plan import Plan
from fantail.proxy_secrets import tailscaled_config
from fantail.settings import ProxySettings
from fantail_kinds.resources.peerrelay import PeerRelaySpec
from fantail_reconciler import access
from fantail_reconciler import children as family
from fantail_reconciler.context import RunContext
from fantail_reconciler.proxies import classes, endpoints, keys, rollouts, staging, template
from fantail_reconciler.proxies import proxy_set as fleet
from fantail_reconciler.proxies.proxy_set import ProxySet
from fantail_reconciler.proxies.replica import Replica

READY = "PeerRelayReady"
PORT = 41641

_CLOUD = "service.beta.kubernetes.io/"
_FIXED = {
    "aws-load-balancer-type": "external",
    "aws-load-balancer-nlb-target-type": "ip",
    "aws-load-balancer-scheme": "internet-facing",
    "aws-load-balancer-ip-address-type": "ipv4",
    "aws-load-balancer-healthcheck-protocol": "http",
    "aws-load-balancer-healthcheck-port": str(template.LOCAL_PORT),
    "aws-load-balancer-healthcheck-path": "/healthz",
    "azure-load-balancer-internal": "false",
}


class Snapshot(NamedTuple):
    relay: Object | None
    spec: PeerRelaySpec
    fleet: ProxySet
    tailnet: access.Access
    proxy_class: classes.Chosen
    settings: ProxySettings
    addresses: dict[int, list[str]]


async def observe(context: RunContext, key: Key) -> Snapshot:
    relay, children = await family.observe(context, key)
    spec = msgspec.convert(dig(relay, "spec") or {}, PeerRelaySpec)
    ours = ProxySet(
        children, f"peerrelay-{key.name}", spec.tailnet, context.now, "{name}-{ordinal}-config", record_owner=relay
    )
    replicas = ours.replicas(spec.replicas) if relay and not is_deleting(relay) else []
    chosen = await classes.choose(context, spec.proxy_class or context.settings.default_class)
    await ours.look(context, len(replicas), *(("Service", one.name) for one in replicas), *rollouts.names(ours, chosen))
    addresses = {replica.ordinal: await _addresses(context, ours, replica) for replica in replicas}
    return Snapshot(relay, spec, ours, await access.observe(context, spec.tailnet), chosen, context.settings, addresses)


async def _addresses(context: RunContext, ours: ProxySet, replica: Replica) -> list[str]:
    service, previous = ours.family.get("Service", replica.name), replica.setting("RelayServerStaticEndpoints")
    return await endpoints.balancer_addresses(context, service, previous)


def plan(seen: Snapshot) -> Plan:
    relay, spec, plan = seen.relay, seen.spec, Plan(subject=seen.relay)
    not_ready = partial(condition_false, READY, generation=generation_of(relay))
    plan.if_failed = not_ready("CreationFailed", "")
    if relay is None or is_deleting(relay):
        if waiting := fleet.teardown(plan, seen.fleet):
            return plan.wait(not_ready("PodsPending", waiting))
        plan.remove_finalizers(well_known.FINALIZER)
        return plan
    if problem := seen.tailnet.problem(relay):
        return plan.wait(not_ready("TailnetUnavailable", problem), event="TailnetUnavailable")
    plan.add_finalizer(well_known.FINALIZER)
    if spec.aws and len(spec.aws.elastic_ips) < spec.replicas:
        message = f"spec.aws.elasticIPs has {len(spec.aws.elastic_ips)} entries for {spec.replicas} replicas"
        return plan.wait(not_ready("AWSConfigInvalid", message), event="AWSConfigInvalid")
    if problem := seen.proxy_class.problem or seen.fleet.obstacle(spec.replicas):
        return plan.wait(not_ready("CreationFailed", problem), event="CreationFailed")
    replicas = seen.fleet.replicas(spec.replicas)
    _build(plan, seen, replicas)
    listed = [{"replica": i, "address": one, "port": PORT} for i, found in seen.addresses.items() for one in found]
    plan.report(endpoints=listed or None)
    plan.address = ",".join(host_port(one, PORT) for found in seen.addresses.values() for one in found)
    if any(map(endpoints.is_named_balancer, seen.fleet.family.all("Service"))):
        plan.look_again(endpoints.RECHECK_SECONDS)
    wait = seen.fleet.wait([replica for replica in replicas if not replica.logged_in])
    if bare := [replica.name for replica in replicas if not seen.addresses[replica.ordinal]]:
        message = f"waiting for an address from the load balancer of Service {seen.settings.namespace}/{bare[0]}"
        return plan.wait(
            not_ready("EndpointsPending", f"{message}; {wait.message}" if wait and wait.trouble else message)
        )
    if wait:
        return plan.wait(not_ready("PodsPending", wait.message))
    plan.report(condition_true(READY, READY, generation=generation_of(relay)))
    return plan


def _build(plan: Plan, seen: Snapshot, replicas: list[Replica]) -> None:
    ours, children = seen.fleet, seen.fleet.family
    fleet.record_devices(plan, ours)
    for replica in replicas:
        label = {"tailscale.com/peer-relay-replica": str(replica.ordinal)}
        plan.steps.append(children.ensure(_service(seen, replica, label)))
        plan.steps.append(
            children.ensure(children.new("Secret", replica.state_name, label | {well_known.SECRET_TYPE: "state"}))
        )
        data = {"cap-142.hujson": _config(seen, replica)}
        secret = children.new("Secret", replica.config_name, label | {well_known.SECRET_TYPE: "config"}, data=data)
        keys.write_config(plan, ours, replica, secret, seen.spec.tags or list(seen.settings.proxy_tags))
    staging.deploy(plan, ours, _stateful_set(seen, replicas), seen.proxy_class, rollouts.Style())


def _service(seen: Snapshot, replica: Replica, label: dict[str, str]) -> Object:
    fixed = dict(_FIXED)
    if seen.spec.aws:
        address = seen.spec.aws.elastic_ips[replica.ordinal]
        fixed |= {
            "aws-load-balancer-eip-allocations": address.allocation_id,
            "aws-load-balancer-subnets": address.subnet_id,
        }
    port = {"name": "peerrelay", "protocol": "UDP", "port": PORT, "targetPort": PORT}
    spec = {"type": "LoadBalancer", "selector": {template.POD_NAME_LABEL: replica.name}, "ports": [port]}
    service = seen.fleet.family.new("Service", replica.name, label, spec=spec)
    service["metadata"]["annotations"] |= (
        {f"{_CLOUD}aws-load-balancer-attributes": "load_balancing.cross_zone.enabled=true"}
        | seen.spec.service.annotations
        | {_CLOUD + name: value for name, value in fixed.items()}
    )
    return service


def _config(seen: Snapshot, replica: Replica) -> Object:
    hostname = f"{seen.spec.hostname_prefix or seen.fleet.family.parent.name}-{replica.ordinal}"
    static = [host_port(address, PORT) for address in seen.addresses[replica.ordinal]]
    config = tailscaled_config(seen.tailnet.login_url, hostname, accept_routes=False)
    return config | non_empty(RelayServerPort=PORT, RelayServerStaticEndpoints=static)


def _stateful_set(seen: Snapshot, replicas: list[Replica]) -> Object:
    variables = template.pod_fields("POD_NAME") + template.env(
        TS_EXPERIMENTAL_VERSIONED_CONFIG_DIR=template.CONFIG_DIRECTORY,
        TS_KUBE_SECRET="$(POD_NAME)",
        TS_ENABLE_HEALTH_CHECK="true",
    )
    main = {"name": "tailscaled", "image": seen.settings.proxy_image, "env": variables}
    pod = {
        "serviceAccountName": "proxies",
        "containers": [main | {"ports": [template.tcp_port("healthz", template.LOCAL_PORT)]}],
    }
    template.mount_configs(pod, {replica.name: replica.config_name for replica in replicas})
    labels = well_known.child_labels(seen.fleet.family.parent)
    spec = {"serviceName": seen.fleet.name, "replicas": len(replicas), "selector": {"matchLabels": labels}}
    spec["template"] = {"metadata": {"labels": labels}, "spec": pod}
    return template.merge_class(seen.fleet.family.new("StatefulSet", seen.fleet.name, spec=spec), seen.proxy_class.spec)
