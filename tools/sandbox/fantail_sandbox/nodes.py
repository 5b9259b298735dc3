"""Simulated Nodes: a scheduler, a kubelet, apps behind Services, and a cloud load balancer. No container runs."""

import itertools
import traceback
import zlib

import anyio
from anyio.abc import TaskGroup

from fantail_sandbox import pod_status
from fantail_sandbox.cluster import UNREACHABLE, Cluster, Refused
from fantail_sandbox.mirror import Mirror
from fantail_sandbox.objects import NAMESPACE, SIMULATED, Object, annotations, labels, parent, ref
from fantail_sandbox.pod_status import Trouble
from fantail_sandbox.proxies import Proxies
from fantail_sandbox.tailnet_api import TailnetApi

OVERTAKEN = (403, 404, 409)  # The object changed or went meanwhile, and that wakes us again.
REFRESH_CHECK_SECONDS = 0.25


class Nodes:
    """Faults go by name: a Pod's own, or that of the user's object it serves. They apply to later Pods too."""

    def __init__(self, cluster: Cluster, mirror: Mirror, api: TailnetApi, tasks: TaskGroup) -> None:
        self.running = True  # When false, Pods still go, but none starts or reports. Call `wake_all` after a change.
        self.issuing_certificates = True
        self.pods_started = 0
        self.errors: list[str] = []  # The simulation's own failures, which would otherwise look like the operator's.
        self._cluster, self._mirror, self._tasks = cluster, mirror, tasks
        self._proxies = Proxies(cluster, mirror, api)
        self._troubles: dict[str, Trouble] = {}
        self._held: set[str] = set()
        self._numbers = itertools.count(1)
        self._backed: set[str] = set()
        self._waiting: set[tuple[str, str]] = set()
        self._busy: set[tuple[str, str]] = set()
        self._timed: set[str] = set()  # The Pods whose next refresh of volumes is awaited.
        mirror.listeners.append(self._notice)

    def afflict(self, name: str, trouble: Trouble) -> None:
        """Make Pods fail. Only one that has no Node yet can be unschedulable."""
        self._troubles[name] = trouble
        self.wake_all()

    def cure(self, name: str) -> None:
        del self._troubles[name]
        self.wake_all()

    def hold(self, name: str) -> None:
        """Keep Pods in Terminating once they are deleted."""
        self._held.add(name)

    def release(self, name: str) -> None:
        self._held.remove(name)
        self.wake_all()

    @property
    def volume_seconds(self) -> float:
        """Between refreshes of a Pod's volumes, unless one of its annotations changes. A kubelet takes 60 to 90."""
        return self._proxies.mounts.seconds

    @volume_seconds.setter
    def volume_seconds(self, seconds: float) -> None:
        self._proxies.mounts.seconds = seconds
        self.wake_all()

    def heal(self) -> None:
        self.running = self.issuing_certificates = True
        self._troubles.clear()
        self._held.clear()
        self._proxies.mounts.seconds = 0.0
        self.wake_all()

    def wake_all(self) -> None:
        """Have every proxy look again, as after a change in the tailnet."""
        for where in self._mirror.objects["Pod"]:
            self._wake("Pod", where)

    def _notice(self, obj: Object) -> None:
        kind, where = obj["kind"], ref(obj)
        group = labels(obj).get("tailscale.com/proxy-group") or parent(obj)
        if kind in ("Pod", "Service"):
            self._wake(kind, where)
        elif kind == "Secret" and obj.get("type") == "kubernetes.io/tls":
            self._wake("Pod", f"{NAMESPACE}/{group}-0")
        elif kind == "Secret":
            self._wake("Pod", self._proxies.readers.get(where, where))
            self._wake("Pod", where.removesuffix("-config").replace("-auth-", "-"))
        elif kind == "ConfigMap" and group:
            for pod in self._mirror.objects["Pod"].values():
                if parent(pod) == group:
                    self._wake("Pod", ref(pod))

    def _wake(self, kind: str, where: str) -> None:
        if self._mirror.get(kind, where):
            self._waiting.add((kind, where))
            if (kind, where) not in self._busy:
                self._busy.add((kind, where))
                self._tasks.start_soon(self._work, kind, where)

    async def _work(self, kind: str, where: str) -> None:
        while (kind, where) in self._waiting:
            self._waiting.remove((kind, where))
            if (obj := self._mirror.get(kind, where)) and not await self._attempt(obj):
                self._waiting.add((kind, where))
                await anyio.sleep(0.25)
            await anyio.sleep(0.02)
        self._busy.remove((kind, where))

    async def _attempt(self, obj: Object) -> bool:
        """False if it is worth trying again, because the API server is away."""
        try:
            await (self._run_pod(obj) if obj["kind"] == "Pod" else self._back_service(obj))
        except UNREACHABLE:
            return False
        except Refused as refusal:
            if refusal.status == 429 or refusal.status >= 500:
                return False
            if refusal.status not in OVERTAKEN:
                self.errors.append(str(refusal))
        except Exception:
            self.errors.append(f"{obj['kind']} {ref(obj)}: {traceback.format_exc()}")
        return True

    async def _run_pod(self, pod: Object) -> None:
        meta = pod["metadata"]
        trouble = self._troubles.get(meta["name"]) or self._troubles.get(parent(pod))
        if "deletionTimestamp" in meta:
            if not self._held & {meta["name"], parent(pod)}:
                self._proxies.disconnect(pod)
                await self._cluster.delete("Pod", ref(pod), gracePeriodSeconds=0, preconditions={"uid": meta["uid"]})
        elif self.running and "nodeName" not in pod["spec"]:
            await self._schedule(pod, trouble)
        elif self.running:
            await self._run_containers(pod, trouble)

    async def _schedule(self, pod: Object, trouble: Trouble | None) -> None:
        if trouble == "unschedulable":
            await self._show(pod, pod_status.unschedulable(pod))
        else:
            identity = {key: pod["metadata"][key] for key in ("name", "uid")}
            binding = {"metadata": identity, "target": {"kind": "Node", "name": "node-0"}}
            await self._cluster.request("POST", self._cluster.path("Pod", ref(pod)) + "/binding", binding)

    async def _run_containers(self, pod: Object, trouble: Trouble | None) -> None:
        new = "podIP" not in pod["status"]
        if await self._show(pod, pod_status.on_node(pod, next(self._numbers) if new else 0, trouble)):
            self.pods_started += new
        elif trouble in pod_status.WAITING:
            self._proxies.disconnect(pod)
        else:
            await self._proxies.run(pod, issuing_certificates=self.issuing_certificates)
            if self.volume_seconds and ref(pod) not in self._timed:
                self._timed.add(ref(pod))
                self._tasks.start_soon(self._wake_for_refresh, ref(pod))

    async def _wake_for_refresh(self, where: str) -> None:
        """It looks often, since the period can be changed meanwhile."""
        await anyio.sleep(REFRESH_CHECK_SECONDS)
        while (pod := self._mirror.get("Pod", where)) and self._proxies.mounts.seconds_left(pod) > 0:
            await anyio.sleep(REFRESH_CHECK_SECONDS)
        self._timed.remove(where)
        self._wake("Pod", where)

    async def _show(self, pod: Object, status: Object) -> bool:
        """Write the status, and say whether that was needed."""
        if pod_status.shows(pod["status"], status):
            return False
        metadata = {"resourceVersion": pod["metadata"]["resourceVersion"], "labels": SIMULATED}
        await self._cluster.patch("Pod", ref(pod), {"metadata": metadata, "status": status}, "/status")
        return True

    async def _back_service(self, service: Object) -> None:
        """Once for each Service, so that a test can take the backend away."""
        meta, kind = service["metadata"], service["spec"]["type"]
        if meta["uid"] in self._backed:
            return
        if meta["namespace"] == NAMESPACE and kind == "LoadBalancer":
            ingress = [{"ip": f"203.0.113.{100 + zlib.crc32(meta['name'].encode()) % 100}"}]
            status = {"status": {"loadBalancer": {"ingress": ingress}}}
            await self._cluster.patch("Service", ref(service), status, "/status")
            self._backed.add(meta["uid"])
        elif kind != "ExternalName" and "tailscale.com/proxy-group" in annotations(service):
            await self._cluster.apply(_endpoints(meta))
            self._backed.add(meta["uid"])


def _endpoints(service: Object) -> Object:
    metadata = {
        "name": service["name"],
        "namespace": service["namespace"],
        "labels": {"kubernetes.io/service-name": service["name"]} | SIMULATED,
        "ownerReferences": [{"apiVersion": "v1", "kind": "Service", "name": service["name"], "uid": service["uid"]}],
    }
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": metadata,
        "addressType": "IPv4",
        "endpoints": [{"addresses": ["10.245.0.1"], "conditions": {"ready": True}}],
    }
