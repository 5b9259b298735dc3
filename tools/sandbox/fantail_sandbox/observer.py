"""Looking at a sandbox. Nothing here waits or makes a request."""

from fantail_sandbox.audit import Request
from fantail_sandbox.objects import NAMESPACE, Object, conditions, decoded, is_child, parent
from fantail_sandbox.runner import PROBE
from fantail_sandbox.sandbox import Sandbox
from fantail_sandbox.tailnet_api import Call


class Observer:
    """`where` is `namespace/name`, or a bare name. What is missing comes back empty."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.control_plane, self.cluster, self.mirror = sandbox.control_plane, sandbox.cluster, sandbox.mirror
        self.api, self.nodes = sandbox.api, sandbox.nodes
        self.tailnet = sandbox.api.tailnets["first"]

    def get(self, kind: str, where: str) -> Object:
        return self.mirror.get(kind, where)

    def data(self, kind: str, name: str) -> dict[str, str]:
        """The contents of a Secret or ConfigMap, by default in the proxies' namespace."""
        return decoded(self.get(kind, name if "/" in name else f"{NAMESPACE}/{name}"))

    def children(self, kind: str, of: str | None = None) -> list[Object]:
        """What the operator made, for everyone or for the object named `of`."""
        return [obj for obj in self.mirror.objects[kind].values() if is_child(obj) and of in (None, parent(obj))]

    def pods(self, of: str | None = None) -> list[Object]:
        return [pod for pod in self.mirror.objects["Pod"].values() if of in (None, parent(pod))]

    def condition(self, kind: str, where: str, name: str) -> Object:
        return next((found for found in conditions(self.get(kind, where)) if found["type"] == name), {})

    def holds(self, kind: str, where: str, name: str) -> bool:
        return self.condition(kind, where, name).get("status") == "True"

    def address(self, kind: str, where: str) -> str | None:
        entries = self.get(kind, where).get("status", {}).get("loadBalancer", {}).get("ingress", [])
        return entries[0].get("hostname") if entries else None

    def device_names(self, tailnet: str = "first") -> list[str]:
        return sorted(device["name"].split(".")[0] for device in self.api.tailnets[tailnet].devices.values())

    def events(self, kind: str, where: str) -> list[Object]:
        uid = self.get(kind, where).get("metadata", {}).get("uid", "gone")
        return [event for event in self.mirror.objects["Event"].values() if event["involvedObject"].get("uid") == uid]

    def explanations(self, kind: str, where: str) -> list[str]:
        """The messages that `kubectl describe` shows."""
        return [entry.get("message", "") for entry in self.events(kind, where) + conditions(self.get(kind, where))]

    def requests(self) -> list[Request]:
        """What the operator asked of the API server, apart from the runner's start-up probe."""
        return [request for request in self.control_plane.audit.requests() if PROBE not in request.name]

    def writes(self) -> list[Request]:
        return [request for request in self.requests() if request.is_write]

    def tailnet_writes(self) -> list[Call]:
        return [call for call in self.api.calls if call.is_write]
