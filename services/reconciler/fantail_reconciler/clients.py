"""The live clients behind a RunContext."""

import re
import socket
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress

import anyio

from fantail.kube.client import Kube
from fantail.kube.errors import KubeError
from fantail.settings import ProxySettings
from fantail.tailnet.client import TailnetClient
from fantail.view import View
from fantail_kinds.configure import Configure, Configured
from fantail_kinds.registry import manifest
from fantail_kinds.watching import names_hostname
from fantail_reconciler.tailnets import TailnetClients

RESOLVE_SECONDS = 5.0


class LiveClients:
    def __init__(
        self,
        kube: Kube,
        settings: ProxySettings,
        tailnets: TailnetClients,
        ask: Callable[[Configure], Awaitable[Configured | None]],
    ) -> None:
        self._kube, self._settings, self._tailnets, self._ask = kube, settings, tailnets, ask

    async def tailnet(self, view: View, name: str) -> TailnetClient:
        return await self._tailnets.client(view, name)

    async def configure(self, request: Configure) -> Configured | None:
        return await self._ask(request)

    async def node_port_range(self) -> tuple[int, int] | None:
        """The API server names the range when it refuses a port outside it. A dry run skips that check."""
        spec = {"type": "NodePort", "ports": [{"port": 1, "nodePort": 777777}]}
        try:
            await self._kube.create(manifest("Service", self._settings.namespace, "test-node-port-range", spec=spec))
        except KubeError as error:
            if not 400 <= error.status < 429:
                raise
            if found := re.search(r"range of valid ports is (\d+)-(\d+)", str(error)):
                return int(found[1]), int(found[2])
        return None

    async def is_asked_for(self, hostname: str) -> bool:
        for kind in ("Service", "Ingress"):
            async with aclosing(self._kube.pages(kind)) as pages:
                async for page, _ in pages:
                    if any(names_hostname(obj, hostname, self._settings) for obj in page):
                        return True
        return False

    async def resolve(self, hostname: str) -> list[str]:
        with anyio.move_on_after(RESOLVE_SECONDS), suppress(OSError, UnicodeError):
            found = await anyio.getaddrinfo(hostname, None, family=socket.AF_INET)
            return sorted({address[0] for *_, address in found})
        return []
