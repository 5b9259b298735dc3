"""An empty cluster with real Nodes, a tailnet with a laptop, and a user's commands."""

import contextlib
import os
import subprocess
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path

import anyio
import yaml

from fantail_sandbox import programs
from fantail_sandbox.cluster import KINDS
from fantail_sandbox.control_plane import ControlPlane, Listen, open_control_plane
from fantail_sandbox.dataplane import network
from fantail_sandbox.dataplane.acme import Acme
from fantail_sandbox.dataplane.clients import Laptop
from fantail_sandbox.dataplane.containers import Runtime
from fantail_sandbox.dataplane.control_server import ACME_URL, open_control_server
from fantail_sandbox.dataplane.coordinator import Coordinator
from fantail_sandbox.dataplane.laptop import LAPTOP, open_laptop
from fantail_sandbox.mirror import Mirror
from fantail_sandbox.objects import Object, conditions
from fantail_sandbox.processes import Process, scratch_folder
from fantail_sandbox.real_nodes.images import standard_images
from fantail_sandbox.real_nodes.node import PROGRAMS, Node, missing_prerequisites, open_node
from fantail_sandbox.real_nodes.registry import Registry
from fantail_sandbox.tailnet import Tailnet
from fantail_sandbox.tailnet_api import open_tailnet_api
from fantail_sandbox.waiting import SandboxError, background, until

PATIENCE = 180.0  # A kubelet takes over a minute to refresh a volume.


@dataclass
class NodeWorld:
    control_plane: ControlPlane
    mirror: Mirror
    nodes: list[Node]
    registry: Registry
    tailnet: Tailnet
    laptop: Laptop

    def get(self, kind: str, where: str) -> Object:
        """The object, or an empty dictionary."""
        return self.mirror.get(kind, where)

    def objects(self, kind: str, namespace: str) -> list[Object]:
        return [obj for obj in self.mirror.objects[kind].values() if obj["metadata"].get("namespace") == namespace]

    async def apply(self, *documents: str | Object) -> None:
        """Apply one object each, as YAML or a dictionary. `apiVersion` may be left out."""
        for document in documents:
            obj = yaml.safe_load(document) if isinstance(document, str) else document
            await self.control_plane.cluster.apply({"apiVersion": KINDS[obj["kind"]].api_version} | obj)

    async def load(self, archive: Path) -> None:
        """Give every Node the images of a docker-archive."""
        async with anyio.create_task_group() as tasks:
            for node in self.nodes:
                tasks.start_soon(node.load, archive)

    async def run(self, *command: str | Path, check: bool = True, **settings: str) -> subprocess.CompletedProcess[str]:
        """Run a command with an administrator's kubeconfig. Keywords are its only other variables."""
        words, home = [str(word) for word in command], self.control_plane.folder
        environment = {"PATH": os.environ["PATH"], "HOME": str(home), "KUBECONFIG": str(home / "admin.kubeconfig")}
        done = await anyio.run_process(words, env=environment | settings, stdin=subprocess.DEVNULL, check=False)
        output, complaint = done.stdout.decode(), done.stderr.decode()
        if check and done.returncode:
            raise SandboxError(f"{' '.join(words)} exited with status {done.returncode}:\n{output}\n{complaint}")
        return subprocess.CompletedProcess(words, done.returncode, output, complaint)

    async def kubectl(self, *arguments: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        return await self.run(programs.find("kubectl"), *arguments, check=check)

    async def until(self, what: str, check: Callable[[], object], seconds: float = PATIENCE) -> None:
        """Wait until `check` gives something true. A daemon that ends meanwhile fails the wait at once."""

        def guarded() -> object:
            self.control_plane.check()
            for node in self.nodes:
                node.check()
            return check()

        await until(what, guarded, seconds)

    def takes_pods(self, name: str) -> bool:
        node = self.get("Node", name)
        is_ready = any(entry["type"] == "Ready" and entry["status"] == "True" for entry in conditions(node))
        return is_ready and not node["spec"].get("taints")


@contextlib.asynccontextmanager
async def open_node_world(node_count: int = 2) -> AsyncIterator[NodeWorld]:
    """With the Nodes Ready and the laptop online. Until the block ends, this thread has no other network."""
    if missing := missing_prerequisites():
        raise SandboxError(f"real Nodes need {', '.join(missing)}")
    binaries = programs.proxy_programs()
    for name in ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", *PROGRAMS):
        programs.find(name)  # Now, while it can still be downloaded.
    async with contextlib.AsyncExitStack() as stack:
        hosts, folder = stack.enter_context(network.private_network()), stack.enter_context(scratch_folder())
        plane = await stack.enter_async_context(_open_full_control_plane(folder))
        mirror = Mirror(plane.cluster, await stack.enter_async_context(background()))
        await mirror.follow("Node", "Namespace", "Pod", "Event", "Service", "Ingress", "Deployment", "StatefulSet")

        api = await stack.enter_async_context(open_tailnet_api(Listen()))
        tailnet, acme = api.tailnets["first"], Acme(ACME_URL, folder)
        coordinator = Coordinator(tailnet)
        await stack.enter_async_context(open_control_server(api, coordinator, acme, folder))
        outside = stack.enter_context(contextlib.closing(hosts.add_host(network.OUTSIDE)))
        runtime = Runtime(folder, binaries, acme.root, acme.directory)
        laptop = stack.enter_context(open_laptop(tailnet, runtime, outside))

        world = NodeWorld(plane, mirror, [], Registry(), tailnet, laptop)
        for image in standard_images(acme):
            world.registry.add(image)
        node_folders = stack.enter_context(scratch_folder())
        node_folders.chmod(0o711)
        kubeconfig = plane.kubeconfig("admin", advertised=True)
        for number in range(1, node_count + 1):
            node = await stack.enter_async_context(open_node(number, node_folders, hosts, kubeconfig))
            await stack.enter_async_context(world.registry.serving(node.host))
            world.nodes.append(node)
        await world.until("the Nodes take Pods", lambda: all(world.takes_pods(node.name) for node in world.nodes))
        await world.until("the laptop is online", lambda: (one := coordinator.member(LAPTOP)) and one.streams)
        yield world


@contextlib.asynccontextmanager
async def _open_full_control_plane(folder: Path) -> AsyncIterator[ControlPlane]:
    """The sandbox's, with what Pods and kubelets need: every controller, a scheduler, and the Service `kubernetes`."""
    flags = [
        f"--advertise-address={network.GATEWAY}",
        "--endpoint-reconciler-type=lease",
        "--kubelet-preferred-address-types=InternalIP",
    ]
    listen = Listen("0.0.0.0", network.API_SERVER_PORT, network.GATEWAY)
    async with open_control_plane(folder, listen, *flags) as plane:
        plane.controllers.command += ["--controllers=*", "--root-ca-file=ca.crt"]
        plane.controllers.start()
        flags = [f"--kubeconfig={plane.kubeconfig('admin')}", "--leader-elect=false", "--secure-port=0"]
        scheduler = Process("kube-scheduler", [programs.find("kube-scheduler"), *flags], folder / "scheduler.log", {})
        plane.processes = (scheduler, *plane.processes)
        try:
            scheduler.start()
            yield plane
        finally:
            scheduler.kill()
