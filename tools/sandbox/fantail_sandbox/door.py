"""A way to the real API server that can be slow, refuse requests, or leave one kind's watches silent."""

import contextlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

import aiohttp
import anyio
from aiohttp import web

from fantail_sandbox.cluster import UNREACHABLE
from fantail_sandbox.control_plane import ControlPlane
from fantail_sandbox.processes import LOOPBACK

PASSED_ON = ("Authorization", "Content-Type", "User-Agent", "Retry-After")


class Passage(NamedTuple):
    method: str
    path: str
    is_watch: bool

    @property
    def last_word(self) -> str:
        """For a list, a watch or a creation, that is the kind's plural."""
        return self.path.rpartition("/")[2]


Hook = Callable[[Passage], Awaitable[web.Response | None]]


def refusal(status: int, message: str, retry_after: int = 0) -> web.Response:
    """A `Status`, as the Kubernetes API conventions describe it."""
    body = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "message": message, "code": status}
    return web.json_response(body, status=status, headers={"Retry-After": str(retry_after)} if retry_after else {})


class Door:
    def __init__(self, http: aiohttp.ClientSession, kubeconfig: Path) -> None:
        self._http = http
        self.kubeconfig = str(kubeconfig)  # Whoever has this as KUBECONFIG goes through the door.
        self.latency = 0.0
        self.stalled: set[str] = set()  # Plurals. Their watches stay open, and hear neither a change nor an end.
        self.hook: Hook | None = None  # Runs before each request. A response from it replaces the API server's.

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        passage = Passage(request.method, request.path, "watch" in request.query)
        try:
            body = await request.content.read()
            if self.hook and (injected := await self.hook(passage)) is not None:
                return injected
            await anyio.sleep(self.latency)
            return await self._forward(request, body, passage)
        except (*UNREACHABLE, ConnectionError):  # One side has gone, and the other must see just that.
            if request.transport:
                request.transport.abort()
            return web.Response()

    async def _forward(self, request: web.BaseRequest, body: bytes, passage: Passage) -> web.StreamResponse:
        headers = {name: request.headers[name] for name in PASSED_ON if name in request.headers}
        async with self._http.request(
            request.method, request.rel_url, data=body or None, headers=headers, timeout=aiohttp.ClientTimeout()
        ) as reply:
            headers = {name: reply.headers[name] for name in PASSED_ON if name in reply.headers}
            if not passage.is_watch:
                return web.Response(status=reply.status, headers=headers, body=await reply.read())
            stream = web.StreamResponse(status=reply.status, headers=headers)
            await stream.prepare(request)
            async for chunk in reply.content.iter_any():
                await self._until_flowing(passage)
                await stream.write(chunk)
            await self._until_flowing(passage)
            return stream

    async def _until_flowing(self, watch: Passage) -> None:
        while watch.last_word in self.stalled:
            await anyio.sleep(0.05)


@contextlib.asynccontextmanager
async def open_door(plane: ControlPlane, name: str = "door") -> AsyncIterator[Door]:
    door = Door(plane.cluster.http, plane.folder / f"{name}.kubeconfig")
    runner = web.ServerRunner(web.Server(door.handle, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, 0).start()
        config = json.loads(plane.kubeconfig("operator").read_text())
        config["clusters"][0]["cluster"] = {"server": f"http://{LOOPBACK}:{runner.addresses[0][1]}"}
        Path(door.kubeconfig).write_text(json.dumps(config))
        yield door
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()
