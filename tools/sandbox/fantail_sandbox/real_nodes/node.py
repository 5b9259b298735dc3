"""One Node: containerd, the kubelet, kube-proxy and CoreDNS."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import AsyncIterator
from pathlib import Path

import anyio

from fantail_sandbox import programs
from fantail_sandbox.dataplane.network import Host, Network
from fantail_sandbox.prerequisites import missing_from_machine
from fantail_sandbox.processes import Process, tail
from fantail_sandbox.real_nodes import configuration
from fantail_sandbox.real_nodes.isolation import Namespaces, open_namespaces
from fantail_sandbox.waiting import SandboxError, until

PROGRAMS = ("kubelet", "kube-proxy", "coredns")
DEBIAN_PACKAGES = {
    "catatonit": "catatonit",
    "containerd": "containerd",
    "crun": "crun",
    "ip": "iproute2",
    "xtables-legacy-multi": "iptables",
    "sysctl": "procps",
    "unshare": "util-linux",
    "wget": "wget",
    str(configuration.CNI_PLUGINS / "ptp"): "containernetworking-plugins",
}


def missing_prerequisites() -> list[str]:
    mounts = Path("/proc/self/mounts")
    has_cgroups = mounts.exists() and " cgroup2 " in mounts.read_text()
    return missing_from_machine(DEBIAN_PACKAGES, {"a cgroup2 mount": has_cgroups})


class Node:
    def __init__(self, name: str, folder: Path, namespaces: Namespaces, host: Host) -> None:
        self.name, self.folder, self.namespaces = name, folder, namespaces
        self.host = host  # Its sockets reach Services, as a process on the Node would.
        self._environment = {"PATH": f"{folder}/bin:/usr/sbin:/usr/bin", "HOME": str(folder)}
        identity = [f"--hostname-override={name}", f"--node-ip={host.address}"]
        self.containerd = self._daemon("containerd", "--config=containerd.toml")
        self.kubelet = self._daemon("kubelet", "--config=kubelet.json", "--kubeconfig=kubeconfig", *identity)
        self.kube_proxy = self._daemon("kube-proxy", "--config=kube-proxy.json")
        self.coredns = self._daemon("coredns")
        self.daemons = (self.containerd, self.kubelet, self.kube_proxy, self.coredns)

    def _daemon(self, program: str, *flags: str) -> Process:
        command = [*self.namespaces.enter_command(), program, *flags]
        return Process(f"{program} of {self.name}", command, self.folder / f"{program}.log", self._environment)

    async def run(self, *command: str, stdin: Path = Path(os.devnull)) -> subprocess.CompletedProcess[bytes]:
        """Run a command as the Node's root."""
        with stdin.open("rb") as source:
            words = [*self.namespaces.enter_command(), *command]
            return await anyio.run_process(words, stdin=source, env=self._environment, check=False)

    async def load(self, archive: Path) -> None:
        """Import the images of a docker-archive."""
        done = await self.run("ctr", "--namespace=k8s.io", "images", "import", "-", stdin=archive)
        if done.returncode:
            raise SandboxError(f"{self.name} could not import {archive.name}: {done.stderr.decode()}")

    def check(self) -> None:
        """Raise if a daemon has ended."""
        for daemon in self.daemons:
            try:
                daemon.check()
            except SandboxError as error:
                raise SandboxError(f"{error}:\n{tail(daemon.log, 10)}") from None

    async def start(self) -> None:
        async def containerd_answers() -> bool:
            self.check()
            return (await self.run("ctr", "--connect-timeout=1s", "version")).returncode == 0

        self.containerd.start()
        await until(f"{self.containerd.name} answers", containerd_answers)
        for daemon in (self.kubelet, self.kube_proxy, self.coredns):
            daemon.start()

    def kill(self) -> None:
        """End every daemon and container at once, as a power cut would."""
        self.namespaces.end()
        for daemon in self.daemons:
            daemon.kill()


@contextlib.asynccontextmanager
async def open_node(number: int, parent: Path, network: Network, kubeconfig: Path) -> AsyncIterator[Node]:
    """Start `node-<number>`, in a new folder under `parent`, which every user must be able to pass through."""
    name, pod_range = f"node-{number}", f"10.88.{number}.0/24"
    folder = parent / name
    folder.mkdir(mode=0o700)
    async with contextlib.AsyncExitStack() as stack:
        namespaces = await stack.enter_async_context(open_namespaces(folder))
        host = stack.enter_context(contextlib.closing(network.add_host(pid=namespaces.pid)))
        network.route(pod_range, host)
        files = configuration.files(folder, name, host.address, pod_range)
        _fill(folder, files | {"kubeconfig": kubeconfig.read_text()})
        node = Node(name, folder, namespaces, host)
        stack.callback(node.kill)
        await node.start()
        yield node


def _fill(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    for name in PROGRAMS:  # The Node's user cannot read the cache, which is in a home folder.
        shutil.copy(programs.find(name), folder / "bin")
    for family in ("iptables", "ip6tables"):  # kube-proxy gets the legacy backend, whichever the machine prefers.
        for suffix in ("", "-save", "-restore"):
            (folder / "bin" / f"{family}{suffix}").symlink_to("/usr/sbin/xtables-legacy-multi")
    for path in [*(folder / name for name in files), folder / "bin", folder / "cni"]:
        path.chmod(0o755)  # Whatever the umask.
