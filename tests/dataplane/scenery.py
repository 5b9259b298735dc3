"""Manifests and waits that the real-proxy tests share. Each test has names of its own, as they share a world."""

import json

from fantail_sandbox.dataplane.clients import PATIENCE
from fantail_sandbox.dataplane.world import LAPTOP, RealWorld
from fantail_sandbox.manifests import egress, resource
from fantail_sandbox.objects import Object, conditions
from fantail_sandbox.tailnet import SUFFIX

FROM_CART, FROM_LAPTOP = "cart over http", f"{LAPTOP} over http"


def exposed(name: str, **annotations: str) -> str:
    """A LoadBalancer Service in front of the app."""
    marks = {f"tailscale.com/{key.replace('_', '-')}": value for key, value in annotations.items()}
    spec = "type: LoadBalancer, loadBalancerClass: tailscale, allocateLoadBalancerNodePorts: false"
    spec += ", selector: {app: cart}, ports: [{port: 80, targetPort: 8080}]"
    return f"{{kind: Service, metadata: {{name: {name}, annotations: {json.dumps(marks)}}}, spec: {{{spec}}}}}"


def to_laptop(name: str, **annotations: str) -> str:
    return egress(name, "[{port: 8080}]", tailnet_fqdn=f"{LAPTOP}.{SUFFIX}", **annotations)


def in_cluster(name: str) -> str:
    return f"http://{name}.shop.svc.cluster.local:8080"


async def published(world: RealWorld, kind: str, name: str) -> str:
    """The hostname in the object's status, which is all that its user knows."""
    await world.until(f"{kind} {name} has an address", lambda: world.address(kind, f"shop/{name}"), PATIENCE)
    return world.address(kind, f"shop/{name}")


def is_ready(pod: Object) -> bool:
    holds = any(entry["type"] == "Ready" and entry["status"] == "True" for entry in conditions(pod))
    return holds and "deletionTimestamp" not in pod["metadata"]


def hosts_of(world: RealWorld, service: str) -> list[str]:
    """The online devices that advertise a Tailscale Service, with the one that gets its traffic first."""
    coordinator, route = world.coordinator, f"{world.tailnet.services[service]['addrs'][0]}/32"
    hosts = [one for one in coordinator.members.values() if one.streams and one.services.get(service)]
    return [one.device["hostname"] for one in sorted(hosts, key=lambda one: coordinator.primaries[route] != one.key)]


async def replicas_ready(world: RealWorld, parent: str, count: int = 2) -> None:
    await world.until(f"{parent} has {count} Ready Pods", lambda: sum(map(is_ready, world.pods(parent))) == count, 90)


def group(name: str, kind: str, proxy_class: str = "", replicas: int = 2) -> str:
    spec = {"type": kind, "replicas": replicas} | ({"proxyClass": proxy_class} if proxy_class else {})
    return resource("ProxyGroup", name, json.dumps(spec))


def endpoint_count(world: RealWorld, egress_service: str) -> int:
    """How many replicas an egress Service on a group leads to."""
    slices = world.children("EndpointSlice", egress_service)
    return sum(one["conditions"].get("ready") is not False for found in slices for one in found["endpoints"] or [])


def proxy_class(name: str, spec: Object, **options: str) -> Object:
    """Keywords become `fantail/` annotations."""
    marks = {f"fantail/{key.replace('_', '-')}": value for key, value in options.items()}
    return {"kind": "ProxyClass", "metadata": {"name": name, "annotations": marks}, "spec": spec}
