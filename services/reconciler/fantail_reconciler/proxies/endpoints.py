"""The reconciler's half of static endpoints: what k8s-proxy-config needs to know, and the Services that it decides."""

import msgspec

from fantail import well_known
from fantail.objects import Object, annotations_of, dig, digest, name_of, non_empty, to_json
from fantail.plan import Plan
from fantail.problems import Problem, waiting, warning
from fantail_kinds.configure import Configure, Configured, ReplicaConfig, ReplicaState, address_type
from fantail_kinds.resources.proxyclass import NodePort
from fantail_kinds.summaries import NodeShortlist, TakenPorts
from fantail_kinds.views import Node
from fantail_reconciler.children import ChildName
from fantail_reconciler.context import RunContext
from fantail_reconciler.proxies.classes import ChosenClass
from fantail_reconciler.proxies.proxy_set import ProxySet
from fantail_reconciler.proxies.replica import Replica
from fantail_reconciler.proxies.template import POD_NAME_LABEL

RECHECK_SECONDS = 15  # No watch shows that a device has another port, or a load balancer's name another address.
UNANSWERED = warning(
    "waiting for k8s-proxy-config, which does not answer",
    reason="ConfigServiceUnavailable",
    fix="start the k8s-proxy-config service; `fantail doctor` checks the services",
)


def names(proxies: ProxySet, count: int) -> list[ChildName]:
    return [("Service", service_name(proxies, replica)) for replica in proxies.replicas(count)]


def are_wanted(proxy_class: ChosenClass) -> bool:
    return bool(proxy_class.spec.static_endpoints or proxy_class.options.endpoint_source)


def are_inherited(proxies: ProxySet, proxy_class: ChosenClass) -> bool:
    """A later official release may have given a standalone proxy those of its class."""
    return bool(proxy_class.spec.static_endpoints and proxies.was_taken_over and proxies.variable("PORT"))


async def request(
    context: RunContext, proxies: ProxySet, count: int, proxy_class: ChosenClass, *, ignores_port: bool = False
) -> Configure:
    replicas = [await _replica_state(context, proxies, replica, ignores_port) for replica in proxies.replicas(count)]
    port = proxies.variable("PORT")
    nodes, taken_ports = [], []
    source, static = proxy_class.options.endpoint_source, proxy_class.spec.static_endpoints
    if static and source != "load-balancer":
        nodes = await _nodes(context, static.node_port, address_type(source), replicas)
        taken_ports = await _taken_ports(context, static.node_port, replicas)
    return Configure(
        name=proxies.name,
        proxy_class=proxy_class.spec,
        replicas=replicas,
        source=source,
        port=int(port) if port.isdecimal() and are_wanted(proxy_class) else 0,
        nodes=nodes,
        taken_ports=taken_ports,
    )


def as_they_are(proxies: ProxySet, count: int) -> Configured | None:
    """Stands in for k8s-proxy-config's answer, if every replica has had one."""
    replicas, listen_port = [], 0
    for replica in proxies.replicas(count):
        port = _port_of(proxies, replica)
        if not port:
            return None
        config = non_empty(StaticEndpoints=replica.configured_list("StaticEndpoints"))
        replicas.append(ReplicaConfig("", config, port.get("nodePort", 0), port["targetPort"]))
        listen_port = port["port"]
    return Configured(replicas, listen_port)


async def balancer_addresses(context: RunContext, service: Object | None, previous: list[str]) -> list[str]:
    """A lookup that fails changes nothing, so it gives the addresses in the `previous` endpoints."""
    entries = _balancer(service)
    if found := [entry["ip"] for entry in entries if entry.get("ip")]:
        return sorted(set(found))
    for entry in entries:
        if found := await context.clients.resolve(entry.get("hostname", "")):
            return found
    return [endpoint.rpartition(":")[0].strip("[]") for endpoint in previous] if entries else []


def is_named_balancer(service: Object | None) -> bool:
    return any("ip" not in entry for entry in _balancer(service))


def provide(plan: Plan, proxies: ProxySet, count: int, proxy_class: ChosenClass, configured: Configured) -> None:
    """A Service in front of each replica, or none."""
    children, options = proxies.children, proxy_class.options
    if not configured.port:
        plan.steps += children.remove(*names(proxies, count))
        return
    for replica, chosen in zip(proxies.replicas(count), configured.replicas, strict=True):
        port = {
            "name": "static-endpoint-port",
            "protocol": "UDP",
            "port": configured.port,
            "targetPort": chosen.target_port,
        }
        spec = {"type": "NodePort", "ports": [port | {"nodePort": chosen.node_port}]}
        if options.endpoint_source == "load-balancer":
            spec = non_empty(type="LoadBalancer", ports=[port], loadBalancerClass=options.balancer_class)
        wanted = children.new(
            "Service", service_name(proxies, replica), spec=spec | {"selector": {POD_NAME_LABEL: replica.name}}
        )
        if options.endpoint_source == "load-balancer":
            wanted["metadata"]["annotations"] |= options.balancer_annotations
        plan.steps.append(msgspec.structs.replace(children.ensure(wanted), is_race=bool(chosen.node_port)))
        if is_named_balancer(children.get("Service", service_name(proxies, replica))):
            plan.look_again(RECHECK_SECONDS)


def waiting_for(proxies: ProxySet, configured: Configured | None) -> Problem | None:
    for ordinal, chosen in enumerate(configured.replicas if configured and configured.port else []):
        if not chosen.config.get("StaticEndpoints"):
            where = f"{proxies.children.namespace}/{service_name(proxies, proxies.replica(ordinal))}"
            return waiting(f"waiting for an address from the load balancer of Service {where}")
    return None


def roll_on_change(plan: Plan, proxies: ProxySet, wanted: Object, configured: Configured) -> None:
    """k8s-proxy reads its static endpoints only at start. Until they first change, the template is the official one."""
    after = [digest(to_json(replica.config.get("StaticEndpoints")))[:8] for replica in configured.replicas]
    before = well_known.read_record(proxies.stateful_set, well_known.ENDPOINTS, list[str]) or []
    stamp = annotations_of(dig(proxies.stateful_set, "spec", "template")).get(well_known.ENDPOINTS)
    if any(old != new for old, new in zip(before, after, strict=False)):
        stamp = digest(to_json(after))[:16]
    if configured.port:
        plan.look_again(RECHECK_SECONDS)
    wanted["metadata"]["annotations"][well_known.ENDPOINTS] = to_json(after) if configured.port else None
    if stamp:
        wanted["spec"]["template"]["metadata"]["annotations"][well_known.ENDPOINTS] = stamp


def replica_behind(service: Object) -> str:
    is_exposed = dig(service, "spec", "type") in ("NodePort", "LoadBalancer")
    return str(dig(service, "spec", "selector", POD_NAME_LABEL) or "") if is_exposed else ""


def service_name(proxies: ProxySet, replica: Replica) -> str:
    """Another release may have chosen another."""
    services = proxies.children.all("Service") if proxies.was_taken_over else []
    return next((name_of(one) for one in services if replica_behind(one) == replica.name), f"{replica.name}-nodeport")


def _port_of(proxies: ProxySet, replica: Replica) -> Object:
    ports: list[Object] = dig(proxies.children.get("Service", service_name(proxies, replica)), "spec", "ports") or [{}]
    return ports[0]


def _balancer(service: Object | None) -> list[Object]:
    return dig(service, "status", "loadBalancer", "ingress") or []


async def _nodes(context: RunContext, wanted: NodePort, kind: str, replicas: list[ReplicaState]) -> list[Node]:
    selector = sorted(wanted.selector.items())
    shortlists = {NodeShortlist(selector, kind, replica.addresses).query() for replica in replicas}
    return await context.find(*shortlists)


async def _taken_ports(context: RunContext, wanted: NodePort, replicas: list[ReplicaState]) -> list[int]:
    """A replica keeps its port, so other Services matter only while one lacks it."""
    if all(wanted.allows(replica.node_port) for replica in replicas):
        return []
    return await context.find(TakenPorts([(entry.port, entry.last) for entry in wanted.ports]).query())


async def _replica_state(context: RunContext, proxies: ProxySet, replica: Replica, ignores_port: bool) -> ReplicaState:
    port, current = _port_of(proxies, replica), replica.configured_list("StaticEndpoints")
    balancer = await balancer_addresses(
        context, proxies.children.get("Service", service_name(proxies, replica)), current
    )
    listens_on = (
        await _real_port(context, proxies, replica, port) if ignores_port and port and replica.is_running else 0
    )
    return ReplicaState(port.get("port", 0), port.get("nodePort", 0), current, listens_on, balancer)


async def _real_port(context: RunContext, proxies: ProxySet, replica: Replica, port: Object) -> int:
    """k8s-proxy ignores `PORT` and takes a random one at each start, which only its device's endpoints tell."""
    device = await context.ask(proxies.tailnet, lambda client: client.get_device(replica.node_id, endpoints=True))
    if device.error:
        return int(port["targetPort"])
    for endpoint in device.value.endpoints if device.value else []:
        host, _, number = endpoint.rpartition(":")
        if host.strip("[]") in replica.pod_ips and number.isdecimal():
            return int(number)
    return 0
