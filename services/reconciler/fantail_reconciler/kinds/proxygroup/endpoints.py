"""The reconciler's half of static endpoints: what k8s-proxy-config needs to know, and the Services that it decides."""

from fantail import configure, marks, queries
from fantail.api.proxyclass import ProxyClassSpec
from fantail.objects import Key, Object, annotations_of, dig, digest, to_json
from fantail.plan import Plan, Step
from fantail_reconciler.family import Family
from fantail_reconciler.proxies.fleet import Fleet
from fantail_reconciler.proxies.replica import Replica
from fantail_reconciler.proxies.template import POD_NAME_LABEL
from fantail_reconciler.scene import Scene

RECHECK_SECONDS = 15  # No watch shows that a device has reported another port.


def service_name(replica: Replica) -> str:
    return f"{replica.name}-nodeport"


async def observe_cluster(
    scene: Scene, proxy_class: ProxyClassSpec, replicas: list[Replica]
) -> tuple[list[configure.Node], list[int]]:
    """The Nodes that the class selects, and the NodePorts that others hold."""
    if proxy_class.static_endpoints is None:
        return [], []
    nodes, holders = await scene.gather(queries.every("Node"), queries.NODE_PORTS)
    selector = proxy_class.static_endpoints.node_port.selector.items()
    ours = {Key("Service", scene.settings.namespace, service_name(replica)) for replica in replicas}
    return (
        [
            configure.Node(node["name"], node["ready"], _addresses(node))
            for node in nodes
            if selector <= node["labels"].items()
        ],
        [port for holder in holders if Key(*holder["service"]) not in ours for port in holder["ports"]],
    )


def _addresses(node: Object) -> list[str]:
    return [entry["address"] for entry in node["addresses"] if entry["type"] == "ExternalIP"]


async def observe_replica(scene: Scene, fleet: Fleet, replica: Replica, *, ignores_port: bool) -> configure.Replica:
    """k8s-proxy ignores `PORT` and takes a random one at each start, which only its device's endpoints tell."""
    port = (dig(fleet.family.get("Service", service_name(replica)), "spec", "ports") or [{}])[0]
    listens_on = 0
    if ignores_port and port and replica.running:
        device = await scene.ask(fleet.tailnet, lambda client: client.get_device(replica.node_id, endpoints=True))
        reported = [endpoint.rpartition(":") for endpoint in (device.value.endpoints if device.value else [])]
        own = [
            int(number)
            for host, _, number in reported
            if host.strip("[]") in dig(replica.pod, "facts", "ips") and number.isdecimal()
        ]
        listens_on = own[0] if own else port.get("targetPort", 0) if device.error else 0
    current = replica.setting("StaticEndpoints")
    return configure.Replica(port.get("port", 0), port.get("nodePort", 0), current, listens_on)


def services(family: Family, replicas: list[Replica], decided: configure.Configured) -> list[Step]:
    if not decided.port:
        return family.remove(*(("Service", service_name(replica)) for replica in replicas))
    steps: list[Step] = []
    for replica, chosen in zip(replicas, decided.replicas, strict=True):
        port = {"name": "static-endpoint-port", "protocol": "UDP", "port": decided.port}
        port |= {"targetPort": chosen.target_port, "nodePort": chosen.node_port}
        spec = {"type": "NodePort", "selector": {POD_NAME_LABEL: replica.name}, "ports": [port]}
        steps.append(family.ensure(family.new("Service", service_name(replica), spec=spec)))
    return steps


def roll_on_change(plan: Plan, fleet: Fleet, wanted: Object, decided: configure.Configured) -> None:
    """k8s-proxy reads its static endpoints only at start. Until they first change, the template is the official one."""
    after = [digest(to_json(replica.config.get("StaticEndpoints")))[:8] for replica in decided.replicas]
    before = marks.read_record(fleet.stateful_set, marks.ENDPOINTS, list[str]) or []
    stamp = annotations_of(dig(fleet.stateful_set, "spec", "template")).get(marks.ENDPOINTS)
    if any(old != new for old, new in zip(before, after, strict=False)):
        stamp = digest(to_json(after))[:16]
    if decided.port:
        plan.look_again(RECHECK_SECONDS)
    wanted["metadata"]["annotations"][marks.ENDPOINTS] = to_json(after) if decided.port else None
    if stamp:
        wanted["spec"]["template"]["metadata"]["annotations"][marks.ENDPOINTS] = stamp
