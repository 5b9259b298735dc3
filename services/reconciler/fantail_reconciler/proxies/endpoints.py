"""The reconciler's half of static endpoints: what k8s-proxy-config needs to know, and the Services that it decides."""

from fantail import queries, well_known
from fantail.objects import Key, Object, annotations_of, dig, digest, non_empty, to_json
from fantail.options import NODE_ADDRESS
from fantail.plan import Plan
from fantail_kinds.configure import Configure, Configured, Node, ReplicaConfig
from fantail_kinds.configure import Replica as ReplicaNow
from fantail_reconciler.children import Name
from fantail_reconciler.context import RunContext
from fantail_reconciler.proxies.classes import Chosen
from fantail_reconciler.proxies.proxy_set import ProxySet, Wait
from fantail_reconciler.proxies.replica import Replica
from fantail_reconciler.proxies.template import POD_NAME_LABEL

RECHECK_SECONDS = 15  # No watch shows that a device has another port, or a load balancer's name another address.
UNANSWERED = "waiting for k8s-proxy-config, which does not answer"


def names(fleet: ProxySet, count: int) -> list[Name]:
    return [("Service", _service_name(replica)) for replica in fleet.replicas(count)]


def are_wanted(proxy_class: Chosen) -> bool:
    return bool(proxy_class.spec.static_endpoints or proxy_class.options.endpoint_source)


async def request(
    context: RunContext, fleet: ProxySet, count: int, proxy_class: Chosen, *, ignores_port: bool = False
) -> Configure:
    static, source = proxy_class.spec.static_endpoints, proxy_class.options.endpoint_source
    nodes, holders = await context.gather(queries.every("Node"), queries.NODE_PORTS) if static else ([], [])
    selector = static.node_port.selector if static else {}
    ours = {Key(kind, context.settings.namespace, name) for kind, name in names(fleet, count)}
    return Configure(
        name=fleet.name,
        proxy_class=proxy_class.spec,
        replicas=[await _replica_now(context, fleet, replica, ignores_port) for replica in fleet.replicas(count)],
        source=source,
        port=int(port) if (port := fleet.variable("PORT")).isdecimal() and are_wanted(proxy_class) else 0,
        nodes=[_node(node) for node in nodes if selector.items() <= node["labels"].items()],
        taken_ports=[port for holder in holders if Key(*holder["service"]) not in ours for port in holder["ports"]],
    )


def as_they_are(fleet: ProxySet, count: int) -> Configured | None:
    """Stands in for k8s-proxy-config's answer, if every replica has had one."""
    found = [(replica, _port_of(fleet, replica)) for replica in fleet.replicas(count)]
    if not all(port for _, port in found):
        return None
    replicas = [
        ReplicaConfig(
            "", non_empty(StaticEndpoints=one.setting("StaticEndpoints")), port.get("nodePort", 0), port["targetPort"]
        )
        for one, port in found
    ]
    return Configured(replicas, found[-1][1]["port"] if found else 0)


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


def provide(plan: Plan, fleet: ProxySet, count: int, proxy_class: Chosen, decided: Configured) -> None:
    """A Service in front of each replica, or none."""
    family, options = fleet.family, proxy_class.options
    if not decided.port:
        plan.steps += family.remove(*names(fleet, count))
        return
    for replica, chosen in zip(fleet.replicas(count), decided.replicas, strict=True):
        port = {
            "name": "static-endpoint-port",
            "protocol": "UDP",
            "port": decided.port,
            "targetPort": chosen.target_port,
        }
        spec = {"type": "NodePort", "ports": [port | {"nodePort": chosen.node_port}]}
        if options.endpoint_source == "load-balancer":
            spec = non_empty(type="LoadBalancer", ports=[port], loadBalancerClass=options.balancer_class)
        wanted = family.new("Service", _service_name(replica), spec=spec | {"selector": {POD_NAME_LABEL: replica.name}})
        if options.endpoint_source == "load-balancer":
            wanted["metadata"]["annotations"] |= options.balancer_annotations
        plan.steps.append(family.ensure(wanted))
        if is_named_balancer(family.get("Service", _service_name(replica))):
            plan.look_again(RECHECK_SECONDS)


def wait(fleet: ProxySet, decided: Configured | None) -> Wait | None:
    for ordinal, chosen in enumerate(decided.replicas if decided and decided.port else []):
        if not chosen.config.get("StaticEndpoints"):
            where = f"{fleet.family.namespace}/{_service_name(fleet.replica(ordinal))}"
            return Wait(f"waiting for an address from the load balancer of Service {where}")
    return None


def roll_on_change(plan: Plan, fleet: ProxySet, wanted: Object, decided: Configured) -> None:
    """k8s-proxy reads its static endpoints only at start. Until they first change, the template is the official one."""
    after = [digest(to_json(replica.config.get("StaticEndpoints")))[:8] for replica in decided.replicas]
    before = well_known.read_record(fleet.stateful_set, well_known.ENDPOINTS, list[str]) or []
    stamp = annotations_of(dig(fleet.stateful_set, "spec", "template")).get(well_known.ENDPOINTS)
    if any(old != new for old, new in zip(before, after, strict=False)):
        stamp = digest(to_json(after))[:16]
    if decided.port:
        plan.look_again(RECHECK_SECONDS)
    wanted["metadata"]["annotations"][well_known.ENDPOINTS] = to_json(after) if decided.port else None
    if stamp:
        wanted["spec"]["template"]["metadata"]["annotations"][well_known.ENDPOINTS] = stamp


def _service_name(replica: Replica) -> str:
    return f"{replica.name}-nodeport"


def _port_of(fleet: ProxySet, replica: Replica) -> Object:
    ports: list[Object] = dig(fleet.family.get("Service", _service_name(replica)), "spec", "ports") or [{}]
    return ports[0]


def _balancer(service: Object | None) -> list[Object]:
    return dig(service, "status", "loadBalancer", "ingress") or []


def _node(node: Object) -> Node:
    annotated = [(NODE_ADDRESS, address) for address in node["annotations"].get(NODE_ADDRESS, "").split(",") if address]
    return Node(node["name"], node["ready"], [(one["type"], one["address"]) for one in node["addresses"]] + annotated)


async def _replica_now(context: RunContext, fleet: ProxySet, replica: Replica, ignores_port: bool) -> ReplicaNow:
    port, current = _port_of(fleet, replica), replica.setting("StaticEndpoints")
    balancer = await balancer_addresses(context, fleet.family.get("Service", _service_name(replica)), current)
    listens_on = await _real_port(context, fleet, replica, port) if ignores_port and port and replica.running else 0
    return ReplicaNow(port.get("port", 0), port.get("nodePort", 0), current, listens_on, balancer)


async def _real_port(context: RunContext, fleet: ProxySet, replica: Replica, port: Object) -> int:
    """k8s-proxy ignores `PORT` and takes a random one at each start, which only its device's endpoints tell."""
    device = await context.ask(fleet.tailnet, lambda client: client.get_device(replica.node_id, endpoints=True))
    if device.error:
        return int(port["targetPort"])
    for endpoint in device.value.endpoints if device.value else []:
        host, _, number = endpoint.rpartition(":")
        if host.strip("[]") in dig(replica.pod, "facts", "ips") and number.isdecimal():
            return int(number)
    return 0
