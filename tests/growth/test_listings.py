"""The longest answer that is read from a control server."""

import aiohttp
import pytest
from aiohttp.test_utils import RawTestServer

from fantail.tailnet import client, transport
from fantail.tailnet.credentials import ApiKey
from fantail.tailnet.errors import Refused, TooLarge
from fantail.tailnet.rate_limiter import RateLimiter
from tailnet.standin import DEVICE, DEVICES, KEYS, SERVICES, StandIn, data, refusal, text

LIMIT = 32 << 20  # As docs/behaviour.md states it.


@pytest.fixture
async def server():
    standin = StandIn()
    async with RawTestServer(standin.handle, host="127.0.0.1") as running:
        standin.url = f"http://127.0.0.1:{running.port}"
        yield standin


@pytest.fixture
async def tailnet(server):
    async with aiohttp.ClientSession() as http:
        credentials = ApiKey("tskey-api-one")
        yield client.connect(
            http, flavour="tailscale", url=server.url, credentials=credentials, limiter=RateLimiter(1000)
        )


def listing(size):
    return text('{"devices": [{"nodeId": "n1"}]}'.ljust(size), kind="application/json")


async def test_a_listing_at_the_limit_is_read(server, tailnet):
    server.on("GET", DEVICES, listing(LIMIT))
    assert [device.node_id for device in await tailnet.list_devices()] == ["n1"]


@pytest.mark.parametrize("tries", [2, 20])
async def test_a_longer_one_names_the_limit_and_is_not_fetched_again_at_once(server, tailnet, tries, monkeypatch):
    server.on("GET", DEVICES, listing(LIMIT + 1), listing(0))
    server.on("GET", DEVICE, data({"nodeId": "n1"}))
    for _ in range(tries):
        with pytest.raises(TooLarge, match="listing devices: the answer is too large: Fantail reads at most 32 MiB"):
            await tailnet.list_devices()
    assert len(server.calls_to(DEVICES)) == 1
    assert await tailnet.get_device("n1")
    monkeypatch.setattr(transport, "TOO_LARGE_PAUSE", 0)
    assert await tailnet.list_devices()


async def test_a_check_that_fails_for_another_reason_lists_no_devices(server, tailnet):
    server.on("GET", KEYS, data({"keys": []}))
    server.on("GET", DEVICES, listing(0))
    server.on("GET", SERVICES, refusal(403, "forbidden"))
    with pytest.raises(Refused, match="403"):
        await tailnet.check()
    assert not server.calls_to(DEVICES)
