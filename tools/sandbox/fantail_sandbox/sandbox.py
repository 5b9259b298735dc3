"""A cluster and a tailnet, with no operator yet."""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from anyio.abc import TaskGroup

from fantail_sandbox.cluster import KINDS, Cluster
from fantail_sandbox.control_plane import ControlPlane, Listen, open_control_plane
from fantail_sandbox.furniture import furnish, furniture
from fantail_sandbox.mirror import Mirror
from fantail_sandbox.nodes import Nodes
from fantail_sandbox.objects import NAMESPACE, Object
from fantail_sandbox.processes import scratch_folder
from fantail_sandbox.tailnet_api import TailnetApi, open_tailnet_api
from fantail_sandbox.waiting import SandboxError, background

ANY_PORT = Listen()


@dataclass
class Sandbox:
    folder: Path
    control_plane: ControlPlane
    cluster: Cluster
    mirror: Mirror
    api: TailnetApi
    nodes: Nodes
    furniture: list[Object]

    def write_credentials(self, secret: str = "") -> None:
        """Write the operator's OAuth files, by default with the secret that the first tailnet accepts."""
        tailnet = self.api.tailnets["first"]
        (self.folder / "client_id").write_text(tailnet.client_id)
        (self.folder / "client_secret").write_text(secret or tailnet.secret)

    def operator_settings(self) -> dict[str, str]:
        """The environment that points an operator at this sandbox."""
        return {
            "KUBECONFIG": str(self.control_plane.kubeconfig("operator")),
            "OPERATOR_NAMESPACE": NAMESPACE,
            "OPERATOR_SECRET": "operator",
            "OPERATOR_LOGIN_SERVER": self.api.url,
            "OPERATOR_LOGGING": "info",
            "CLIENT_ID_FILE": str(self.folder / "client_id"),
            "CLIENT_SECRET_FILE": str(self.folder / "client_secret"),
            "PROXY_IMAGE": "tailscale/tailscale:v1.102.3",
            "K8S_PROXY_IMAGE": "tailscale/k8s-proxy:v1.102.3",
            "PROXY_FIREWALL_MODE": "auto",
        }

    def check(self) -> None:
        """Raise if the sandbox itself has broken."""
        self.control_plane.check()
        if self.nodes.errors:
            error, self.nodes.errors = self.nodes.errors[0], []
            raise SandboxError(f"the simulated Nodes failed: {error}")


@contextlib.asynccontextmanager
async def open_sandbox(
    *,
    kubernetes: Listen = ANY_PORT,
    tailscale: Listen = ANY_PORT,
    apiserver_flags: Sequence[str] = (),
    make_nodes: Callable[[Cluster, Mirror, TailnetApi, TaskGroup], Nodes] = Nodes,
) -> AsyncIterator[Sandbox]:
    """Run a sandbox for the length of the block. Leaving it ends every process and removes every file."""
    async with contextlib.AsyncExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        api = await stack.enter_async_context(open_tailnet_api(tailscale))
        plane = await stack.enter_async_context(open_control_plane(folder, kubernetes, *apiserver_flags))
        tasks = await stack.enter_async_context(background())
        mirror = Mirror(plane.cluster, tasks)
        nodes = make_nodes(plane.cluster, mirror, api, tasks)
        sandbox = Sandbox(folder, plane, plane.cluster, mirror, api, nodes, furniture())
        sandbox.write_credentials()
        await furnish(plane.cluster, sandbox.furniture)
        plane.controllers.start()  # Only now: the garbage collector looks for new kinds just twice a minute.
        await mirror.follow(*KINDS)
        await plane.until("the controllers run", lambda: mirror.get("ServiceAccount", "shop/default"))
        yield sandbox
