"""A TCP relay that can go silent, as a broken network does."""

import contextlib

import anyio
from anyio.abc import SocketAttribute, SocketStream, TaskStatus

from fantail_sandbox.processes import LOOPBACK


class Relay:
    def __init__(self, target_port: int) -> None:
        self._target_port = target_port
        self.is_cut = False

    async def serve(self, *, task_status: TaskStatus[int]) -> None:
        async with await anyio.create_tcp_listener(local_host=LOOPBACK) as listener:
            task_status.started(listener.extra(SocketAttribute.local_port))
            await listener.serve(self._connect)

    async def _connect(self, near: SocketStream) -> None:
        with contextlib.suppress(OSError):
            async with (
                near,
                await anyio.connect_tcp(LOOPBACK, self._target_port) as far,
                anyio.create_task_group() as both,
            ):
                both.start_soon(self._pump, near, far, both.cancel_scope)
                both.start_soon(self._pump, far, near, both.cancel_scope)

    async def _pump(self, source: SocketStream, sink: SocketStream, connection: anyio.CancelScope) -> None:
        with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for chunk in source:
                while self.is_cut:
                    await anyio.sleep(0.05)
                await sink.send(chunk)
        connection.cancel()
