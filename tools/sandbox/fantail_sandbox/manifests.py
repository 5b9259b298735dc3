"""YAML that many scenarios start from. Names may be `namespace/name`; keywords become `tailscale.com/` annotations."""

import json

from fantail_sandbox.objects import NAMESPACE
from fantail_sandbox.tailnet import SUFFIX


def _namespaced(kind: str, where: str, spec: str, annotations: dict[str, str]) -> str:
    namespace, _, name = where.rpartition("/")
    marks = {f"tailscale.com/{key.replace('_', '-')}": value for key, value in annotations.items()}
    metadata = {"name": name, "namespace": namespace or "shop"} | ({"annotations": marks} if marks else {})
    return f"{{kind: {kind}, metadata: {json.dumps(metadata)}, spec: {spec}}}"


def backend(name: str = "cart", ports: str = "[{port: 80}]", **annotations: str) -> str:
    """A ClusterIP Service."""
    return _namespaced("Service", name, f"{{ports: {ports}}}", annotations)


def balancer(name: str = "till", **annotations: str) -> str:
    """A LoadBalancer Service of the class `tailscale`."""
    spec = "type: LoadBalancer, loadBalancerClass: tailscale, allocateLoadBalancerNodePorts: false, ports: [{port: 80}]"
    return _namespaced("Service", name, f"{{{spec}}}", annotations)


def egress(name: str = "ledger", ports: str = "[{port: 5432}]", **annotations: str) -> str:
    """A Service that leads to the tailnet device of the same name, unless a target is given."""
    if "tailnet_ip" not in annotations:
        annotations.setdefault("tailnet_fqdn", f"{name.rpartition('/')[2]}.{SUFFIX}")
    return _namespaced("Service", name, f"{{type: ExternalName, externalName: unset, ports: {ports}}}", annotations)


def ingress(name: str = "front", **annotations: str) -> str:
    """An Ingress in front of `backend()`."""
    host, cart = name.rpartition("/")[2], "{service: {name: cart, port: {number: 80}}}"
    spec = f"{{ingressClassName: tailscale, tls: [{{hosts: [{host}]}}], defaultBackend: {cart}}}"
    return _namespaced("Ingress", name, spec, annotations)


def resource(kind: str, name: str, spec: str = "{}") -> str:
    return f"{{kind: {kind}, metadata: {{name: {name}}}, spec: {spec}}}"


def second_tailnet(login_url: str) -> str:
    """The Tailnet `second` and its credentials. Pass `world.api.url`."""
    credentials = "{client_id: second, client_secret: second-secret}"
    secret = f"{{kind: Secret, metadata: {{name: second, namespace: {NAMESPACE}}}, stringData: {credentials}}}"
    tailnet = resource("Tailnet", "second", f'{{loginUrl: "{login_url}", credentials: {{secretName: second}}}}')
    return f"{secret}\n---\n{tailnet}"


DOORS = resource("ProxyGroup", "doors", "{type: ingress}")
EXITS = resource("ProxyGroup", "exits", "{type: egress}")
