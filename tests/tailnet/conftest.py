from collections.abc import AsyncIterator
from functools import partial

import aiohttp
import pytest
from aiohttp.test_utils import RawTestServer

from fantail.tailnet import client
from fantail.tailnet.credentials import OAuthClient
from fantail.tailnet.rate_limiter import RateLimiter
from tailnet.standin import SECRET, TOKEN, Clock, Connect, StandIn, grant


@pytest.fixture
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture
def clock() -> Clock:
    return Clock()


@pytest.fixture
async def http() -> AsyncIterator[aiohttp.ClientSession]:
    async with aiohttp.ClientSession() as session:
        yield session


@pytest.fixture
async def server() -> AsyncIterator[StandIn]:
    standin = StandIn()
    standin.on("POST", TOKEN, grant("first-token"), grant("second-token"), grant("third-token"))
    async with RawTestServer(standin.handle, host="127.0.0.1") as running:
        standin.url = f"http://127.0.0.1:{running.port}"
        yield standin


@pytest.fixture
def connect(http: aiohttp.ClientSession, server: StandIn, clock: Clock) -> Connect:
    return partial(
        client.connect,
        http,
        flavour="tailscale",
        url=server.url,
        credentials=OAuthClient("operator", SECRET),
        limiter=RateLimiter(10_000),
        clock=clock,
    )


@pytest.fixture
def tailnet(connect: Connect) -> client.TailnetClient:
    return connect()
