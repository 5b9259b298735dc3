"""A connection that breaks under a write, on a real nats-server."""

import socket

import anyio
import pytest

from fantail import bus
from fantail_sandbox.waiting import until
from workqueue.rig import open_rig


async def break_under_writes(client):
    await client.subscribe("anything")
    await client.flush()
    # The next write fails before any read can, as when the server is killed at that moment.
    client._transport._io_writer.get_extra_info("socket").shutdown(socket.SHUT_WR)
    while client.is_connected:
        await client.publish("anything", b"")
        await anyio.lowlevel.checkpoint()
    await anyio.sleep_forever()


async def test_a_connection_that_breaks_while_more_is_written_is_closed_whole(tmp_path):
    async with open_rig(tmp_path) as rig:
        await until("NATS is up", lambda: rig.dispatcher)
        with pytest.raises(bus.BusLost):
            async with bus.connect(rig.settings, "reconciler") as connection:
                await break_under_writes(connection.client)

    await until("the library's writer has ended", connection.client._flusher_task.done)
    assert connection.client._subs == {}
