"""The app that the tests expose, and the looks and waits that they share."""

from fantail_sandbox.manifests import ingress
from fantail_sandbox.objects import NAMESPACE, Object, conditions, parent
from fantail_sandbox.real_nodes.images import ECHO_IMAGE
from fantail_sandbox.real_nodes.world import NodeWorld

FROM_CART = "cart over http"
CART = f"""
kind: Deployment
metadata: {{name: cart, namespace: shop}}
spec:
  selector: {{matchLabels: {{app: cart}}}}
  template:
    metadata: {{labels: {{app: cart}}}}
    spec:
      hostname: cart
      tolerations: [{{key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 0}}]
      containers: [{{name: echo, image: "{ECHO_IMAGE}"}}]
"""
CART_SERVICE = """
kind: Service
metadata: {name: cart, namespace: shop}
spec: {selector: {app: cart}, ports: [{port: 80, targetPort: 8080}]}
"""


def is_ready(pod: Object) -> bool:
    holds = any(entry["type"] == "Ready" and entry["status"] == "True" for entry in conditions(pod))
    return holds and "deletionTimestamp" not in pod["metadata"]


def uids(objects: list[Object]) -> set[str]:
    return {obj["metadata"]["uid"] for obj in objects}


def containers(pods: list[Object]) -> set[str]:
    """Their IDs, which change with any restart."""
    return {entry["containerID"] for pod in pods for entry in pod["status"]["containerStatuses"]}


def proxies(world: NodeWorld) -> list[Object]:
    return [pod for pod in world.objects("Pod", NAMESPACE) if parent(pod)]


def summary(event: Object) -> str:
    about = event["involvedObject"]
    return f"{event.get('count', 1)} x {event['reason']} on {about['kind']} {about['name']}: {event.get('message')}"


async def answer_of(world: NodeWorld, name: str) -> str:
    """What the laptop gets from an Ingress, at the address in its status."""

    def addresses() -> list[Object]:
        return world.get("Ingress", f"shop/{name}").get("status", {}).get("loadBalancer", {}).get("ingress", [])

    await world.until(f"Ingress {name} has an address", addresses)
    return await world.laptop.reaches(f"https://{addresses()[0]['hostname']}")


async def serves_a_new_ingress(world: NodeWorld, name: str, **annotations: str) -> None:
    """This takes a watcher, NATS, a reconciler and the status service."""
    await world.apply(ingress(name, **annotations))
    assert await answer_of(world, name) == FROM_CART
