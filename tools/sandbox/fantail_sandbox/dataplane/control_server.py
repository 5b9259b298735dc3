"""Serves the coordinator, the certificate authority and the Tailscale API to real proxies."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

import anyio
from aiohttp import web

from fantail_sandbox import programs
from fantail_sandbox.dataplane.acme import Acme
from fantail_sandbox.dataplane.coordinator import Coordinator
from fantail_sandbox.dataplane.network import GATEWAY
from fantail_sandbox.processes import Process
from fantail_sandbox.tailnet_api import TailnetApi
from fantail_sandbox.waiting import background, until

_FRONT_PORT, _BACKSTAGE_PORT = 8480, 8481
_BACKSTAGE = f"http://{GATEWAY}:{_BACKSTAGE_PORT}"
LOGIN_SERVER = f"http://{GATEWAY}:{_FRONT_PORT}"
ACME_URL = f"{_BACKSTAGE}/acme"


@contextlib.asynccontextmanager
async def open_control_server(
    api: TailnetApi, coordinator: Coordinator, acme: Acme, folder: Path
) -> AsyncIterator[None]:
    application = web.Application()
    application.add_routes([*coordinator.routes(), web.route("*", "/acme/{step}", acme.handle)])
    runner = web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    command = [str(programs.proxy_programs() / "companion"), "control", GATEWAY, api.url, _BACKSTAGE]
    front = Process("control", command, folder / "control.log", {})
    await runner.setup()
    try:
        await web.TCPSite(runner, GATEWAY, _BACKSTAGE_PORT).start()
        front.start()
        await until("the control server listens", _front_listens)
        async with background() as tasks:
            tasks.start_soon(coordinator.follow_api)
            yield
    finally:
        front.kill()
        with anyio.CancelScope(shield=True):
            await runner.cleanup()


async def _front_listens() -> bool:
    with contextlib.suppress(OSError):
        async with await anyio.connect_tcp(GATEWAY, _FRONT_PORT):
            return True
    return False
