"""A world whose Pods run the official programs."""

import contextlib
import functools
import json
import os
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import anyio
from aiohttp import web

from fantail_sandbox import programs
from fantail_sandbox.control_plane import Listen
from fantail_sandbox.dataplane import network
from fantail_sandbox.dataplane.acme import Acme
from fantail_sandbox.dataplane.clients import PATIENCE, Client, Laptop
from fantail_sandbox.dataplane.containers import Container, Runtime
from fantail_sandbox.dataplane.coordinator import Coordinator
from fantail_sandbox.dataplane.kubelet import Kubelet, RunningPod
from fantail_sandbox.dataplane.network import GATEWAY, OUTSIDE, Host
from fantail_sandbox.dataplane.services import Services
from fantail_sandbox.objects import NAMESPACE, Object
from fantail_sandbox.processes import Process, scratch_folder, tail
from fantail_sandbox.runner import Operator, open_operator
from fantail_sandbox.sandbox import Sandbox, open_sandbox
from fantail_sandbox.tailnet import SUFFIX
from fantail_sandbox.waiting import background, until
from fantail_sandbox.world import World

LOGIN_SERVER = f"http://{GATEWAY}:8480"
_BACKSTAGE_PORT = 8481
_BACKSTAGE = f"http://{GATEWAY}:{_BACKSTAGE_PORT}"
LAPTOP = "laptop"


class RealWorld(World):
    laptop: Laptop
    inside: Client  # Has a Pod's address and the cluster's DNS.

    def __init__(self, sandbox: Sandbox, operator: Operator, acme: Acme) -> None:
        super().__init__(sandbox, operator)
        assert isinstance(sandbox.nodes, Kubelet)
        self.kubelet, self.acme = sandbox.nodes, acme
        self.coordinator = Coordinator(self.tailnet)
        self.services = Services(self.mirror)

    async def start_operator(self, **settings: str) -> None:
        await self.operator.up(OPERATOR_LOGIN_SERVER=LOGIN_SERVER, NO_PROXY="*", no_proxy="*", **settings)

    def running(self, name: str) -> RunningPod:
        """The Pod of that name, by default in the proxies' namespace."""
        pod = self.get("Pod", name if "/" in name else f"{NAMESPACE}/{name}")
        return self.kubelet.pods[pod["metadata"]["uid"]]

    def auth_key(self, *tags: str) -> str:
        return str(self.tailnet.mint({"capabilities": {"devices": {"create": {"tags": list(tags)}}}})["key"])

    async def magic_dns(self, name: str) -> list[str]:
        service = self.tailnet.services.get(f"svc:{name.removesuffix(f'.{SUFFIX}')}", {})
        devices = [device["addresses"][0] for device in self.tailnet.devices.values() if device["name"] == name]
        return devices or service.get("addrs", [])[:1]

    async def cluster_dns(self, name: str) -> list[str]:
        return self.services.resolve(name)

    async def kubectl(self, server: str, *arguments: str) -> str:
        """Run kubectl on the laptop, as `tailscale configure kubeconfig` sets it up. Gives output or complaint."""
        name = server.removeprefix("https://")
        flags = [f"--server=https://{(await self.magic_dns(name))[0]}", f"--tls-server-name={name}", "--token=unused"]
        flags += [f"--certificate-authority={self.acme.root}", "--request-timeout=5s"]
        command = [*self.laptop.host.enter_command(), str(programs.find("kubectl")), *flags, *arguments]
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.sandbox.folder)}
        done = await anyio.run_process(command, env=environment, check=False)
        return (done.stderr if done.returncode else done.stdout).decode()

    def logs(self, lines: int = 40) -> str:
        """The end of each running container's log."""
        running = {pod.pod["metadata"]["name"]: pod.containers for pod in self.kubelet.pods.values() if not pod.ended}
        return "\n".join(
            f"--- {name}, {container.spec['name']} ---\n{tail(container.process.log, lines)}"
            for name, containers in (running | {LAPTOP: [self.laptop.tailscaled]}).items()
            for container in containers
        )


@contextlib.asynccontextmanager
async def open_real_world() -> AsyncIterator[RealWorld]:
    """With the operator running and the laptop online. Until the block ends, this thread has no other network."""
    network.check_host()
    binaries = programs.proxy_programs()
    for name in (*programs.SANDBOX_PROGRAMS, "kubectl"):  # Now, while they can still be downloaded.
        programs.find(name)
    async with contextlib.AsyncExitStack() as stack:
        hosts, folder = stack.enter_context(network.private_network()), stack.enter_context(scratch_folder())
        acme = Acme(f"{_BACKSTAGE}/acme", folder)
        runtime = Runtime(folder, binaries, acme.root, acme.directory)
        sandbox = await stack.enter_async_context(
            open_sandbox(
                kubernetes=Listen("0.0.0.0", network.API_SERVER_PORT),
                apiserver_flags=[f"--service-cluster-ip-range={network.SERVICE_RANGE}"],
                make_nodes=functools.partial(Kubelet, hosts, runtime),
            )
        )
        world = RealWorld(sandbox, stack.enter_context(open_operator(sandbox)), acme)
        world.kubelet.authority = sandbox.folder / "ca.crt"
        nodes = world.mirror.objects["Node"].values()
        hosts.claim([entry["address"] for node in nodes for entry in node["status"]["addresses"]])
        tasks = await stack.enter_async_context(background())
        for chore in (world.services.keep_rules, world.services.serve_dns, world.coordinator.follow_api):
            tasks.start_soon(chore)
        await stack.enter_async_context(_control_server(world, binaries, folder))
        world.inside = Client(stack.enter_context(contextlib.closing(hosts.add_host())), world.cluster_dns, acme.root)
        outside = stack.enter_context(contextlib.closing(hosts.add_host(OUTSIDE)))
        world.laptop = stack.enter_context(_laptop(world, runtime, outside))
        await world.start_operator()
        await until("the laptop is online", lambda: (one := world.coordinator.member(LAPTOP)) and one.streams, PATIENCE)
        yield world


@contextlib.asynccontextmanager
async def _control_server(world: RealWorld, binaries: Path, folder: Path) -> AsyncIterator[None]:
    application = web.Application()
    application.add_routes([*world.coordinator.routes(), web.route("*", "/acme/{step}", world.acme.handle)])
    runner = web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    command = [str(binaries / "companion"), "control", GATEWAY, world.api.url, _BACKSTAGE]
    front = Process("control", command, folder / "control.log", {})
    await runner.setup()
    try:
        await web.TCPSite(runner, GATEWAY, _BACKSTAGE_PORT).start()
        front.start()
        await until("the control server listens", _front_listens)
        yield
    finally:
        front.kill()
        with anyio.CancelScope(shield=True):
            await runner.cleanup()


async def _front_listens() -> bool:
    with contextlib.suppress(OSError):
        async with await anyio.connect_tcp(GATEWAY, 8480):
            return True
    return False


@contextlib.contextmanager
def _laptop(world: RealWorld, runtime: Runtime, host: Host) -> Iterator[Laptop]:
    folder, identity = runtime.folder / LAPTOP, {"metadata": {"name": LAPTOP}}
    config = {"Version": "alpha0", "ServerURL": LOGIN_SERVER, "AuthKey": world.auth_key("tag:staff")}
    config |= {"NetfilterMode": "off"}
    (folder / "volumes/config").mkdir(parents=True)
    (folder / "volumes/config/file").write_text(json.dumps(config | {"acceptRoutes": True, "acceptDNS": False}))
    daemon: Object = {
        "name": "tailscaled",
        "command": ["tailscaled", "--state=mem:", "--config=/config/file"],
        "volumeMounts": [{"name": "config", "mountPath": "/config"}],
        "securityContext": {"privileged": True},
    }
    specs = (daemon, {"name": "echo", "image": "fantail/echo"})
    containers = [Container(runtime, host, identity, spec, folder) for spec in specs]
    try:
        for container in containers:
            container.start()
        yield Laptop(host, containers[0], world.magic_dns, runtime.authority)
    finally:
        for container in containers:
            container.process.kill()
