"""Real etcd, kube-apiserver and kube-controller-manager."""

import base64
import contextlib
import json
import os
import secrets
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path

from fantail_sandbox import audit, programs
from fantail_sandbox.certificates import write_certificates
from fantail_sandbox.cluster import Cluster, connect
from fantail_sandbox.processes import LOOPBACK, Process, reserved_port, tail
from fantail_sandbox.waiting import SandboxError, until

CONTROLLERS = "garbagecollector,statefulset,deployment,replicaset,serviceaccount,endpointslice,namespace"
START_SECONDS = 120
IN_CLUSTER = ("kubernetes.default.svc", "10.96.0.1")  # What Pods call the API server.


@dataclass(frozen=True)
class Listen:
    """Where a server listens, and the host that clients elsewhere call it by. Port 0 is any free one."""

    bind: str = LOOPBACK
    port: int = 0
    advertise: str = ""

    @property
    def local(self) -> str:
        return LOOPBACK if self.bind in ("0.0.0.0", "::") else self.bind

    def url(self, scheme: str, *, advertised: bool = False) -> str:
        host = self.advertise if advertised and self.advertise else self.local
        return f"{scheme}://[{host}]:{self.port}" if ":" in host else f"{scheme}://{host}:{self.port}"


class ControlPlane:
    def __init__(self, folder: Path, listen: Listen, etcd_ports: tuple[int, int], token: str, cluster: Cluster) -> None:
        self.folder, self.listen, self.cluster = folder, listen, cluster
        self.tokens = {"admin": token, "operator": secrets.token_hex(16)}
        self.audit = audit.AuditLog(folder / "audit.log")
        self.extra_flags: tuple[str, ...] = ()
        (folder / "tokens").write_text("".join(f"{t},{u},{u},system:masters\n" for u, t in self.tokens.items()))
        (folder / "audit.json").write_text(json.dumps(audit.POLICY))
        self._apiserver_flags = _apiserver_flags(listen, etcd_ports[0])
        self.etcd = self._process("etcd", _etcd_flags(*etcd_ports))
        self.apiserver = self._process("kube-apiserver", self._apiserver_flags)
        self.controllers = self._process("kube-controller-manager", _controller_flags(self.kubeconfig("admin")))
        self.processes: tuple[Process, ...] = (self.controllers, self.apiserver, self.etcd)

    def _process(self, name: str, flags: list[str]) -> Process:
        environment = {key: value for key, value in os.environ.items() if not key.startswith("ETCD_")}
        environment["GOGC"] = "300"  # Memory for speed: collecting garbage is much of the start-up.
        # As variables, because a release of etcd that lacks one of these then only warns.
        environment |= {"ETCD_UNSAFE_NO_FSYNC": "true", "ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL": "1s"}
        return Process(name, [programs.find(name), *flags], self.folder / f"{name}.log", environment)

    def kubeconfig(self, user: str, token: str = "", *, advertised: bool = False) -> Path:
        """Write a kubeconfig for `admin`, for `operator`, or for whoever holds `token`."""
        server = {
            "server": self.listen.url("https", advertised=advertised),
            "certificate-authority-data": base64.b64encode((self.folder / "ca.crt").read_bytes()).decode(),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": server}],
            "users": [{"name": user, "user": {"token": token or self.tokens[user]}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
        }
        path = self.folder / f"{user}{'.advertised' * advertised}.kubeconfig"
        path.write_text(json.dumps(config, indent=2))
        return path

    async def restart_apiserver(self, *flags: str) -> None:
        """Kill the API server if it runs, and start it with these extra flags. The objects stay."""
        self.extra_flags = flags
        self.apiserver.command[1:] = [*self._apiserver_flags, *flags]
        self.apiserver.start()
        await self.until("the API server is ready", self.cluster.ready)

    async def until(self, what: str, check: Callable[[], object]) -> None:
        """Wait on something that the control plane owes."""

        def guarded() -> object:
            self.check()
            return check()

        await until(what, guarded, START_SECONDS)

    def check(self) -> None:
        for process in reversed(self.processes):
            try:
                process.check()
            except SandboxError as error:
                raise SandboxError(f"{error}:\n{tail(process.log, 10)}") from None


@contextlib.asynccontextmanager
async def open_control_plane(folder: Path, listen: Listen, *flags: str) -> AsyncIterator[ControlPlane]:
    """Run etcd and the API server. The caller starts `controllers`, once the CRDs are in."""
    async with contextlib.AsyncExitStack() as stack:
        client_port, peer_port, free_port = (stack.enter_context(reserved_port()) for _ in range(3))
        listen = Listen(listen.bind, listen.port or free_port, listen.advertise)
        write_certificates(folder, filter(None, [LOOPBACK, "localhost", listen.local, listen.advertise, *IN_CLUSTER]))
        token = secrets.token_hex(16)
        cluster = await stack.enter_async_context(connect(listen.url("https"), folder / "ca.crt", token))
        plane = ControlPlane(folder, listen, (client_port, peer_port), token, cluster)
        for process in reversed(plane.processes):
            stack.callback(process.kill)
        plane.etcd.start()
        await plane.restart_apiserver(*flags)
        yield plane


def _etcd_flags(client_port: int, peer_port: int) -> list[str]:
    client, peer = f"http://{LOOPBACK}:{client_port}", f"http://{LOOPBACK}:{peer_port}"
    return [
        "--data-dir=etcd",
        f"--listen-client-urls={client}",
        f"--advertise-client-urls={client}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
        "--heartbeat-interval=20",  # A lone member still waits for an election before it serves.
        "--election-timeout=100",
    ]


def _apiserver_flags(listen: Listen, etcd_port: int) -> list[str]:
    return [
        f"--etcd-servers=http://{LOOPBACK}:{etcd_port}",
        f"--bind-address={listen.bind}",
        f"--secure-port={listen.port}",
        f"--advertise-address={LOOPBACK}",
        "--endpoint-reconciler-type=none",
        "--tls-cert-file=server.crt",
        "--tls-private-key-file=server.key",
        "--token-auth-file=tokens",
        "--authorization-mode=RBAC",
        "--allow-privileged",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
        "--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112",
        "--audit-policy-file=audit.json",
        "--audit-log-path=audit.log",
        "--audit-log-maxsize=0",
    ]


def _controller_flags(kubeconfig: Path) -> list[str]:
    return [
        f"--kubeconfig={kubeconfig}",
        f"--controllers={CONTROLLERS}",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=500",
        "--kube-api-burst=500",
    ]
