"""A control server on loopback that gives scripted answers, and a clock that moves when told."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl

import anyio
from aiohttp import web

from fantail.tailnet.client import TailnetClient

TOKEN = "/api/v2/oauth/token"
EXCHANGE = "/api/v2/oauth/token-exchange"
KEYS = "/api/v2/tailnet/-/keys"
DEVICES = "/api/v2/tailnet/-/devices"
DEVICE = "/api/v2/device/n1"
SERVICES = "/api/v2/tailnet/-/vip-services"
SECRET = "correct horse+battery"

Connect = Callable[..., TailnetClient]
Answer = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


def text(body: str, status: int = 200, *, kind: str = "text/plain", headers: dict[str, str] | None = None) -> Answer:
    async def answer(_: web.BaseRequest) -> web.Response:
        return web.Response(text=body, status=status, content_type=kind, headers=headers)

    return answer


def data(body: object, status: int = 200, *, headers: dict[str, str] | None = None) -> Answer:
    return text(json.dumps(body), status, kind="application/json", headers=headers)


def refusal(status: int, message: str, *, retry_after: str | None = None) -> Answer:
    return data({"message": message}, status, headers=None if retry_after is None else {"Retry-After": retry_after})


def page(status: int) -> Answer:
    return text("<!DOCTYPE html><html><body>Welcome</body></html>", status, kind="text/html")


def grant(token: str, seconds: int = 3600) -> Answer:
    return data({"access_token": token, "token_type": "Bearer", "expires_in": seconds})


NO_DEVICES = data({"devices": []})


class Held:
    """An answer that waits to be released."""

    def __init__(self, answer: Answer) -> None:
        self.answer = answer
        self.reached = anyio.Event()
        self.release = anyio.Event()

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        self.reached.set()
        await self.release.wait()
        return await self.answer(request)


@dataclass
class Seen:
    method: str
    path: str
    query: dict[str, str]
    bearer: str
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def form(self) -> dict[str, str]:
        return dict(parse_qsl(self.body.decode()))


@dataclass
class StandIn:
    url: str = ""
    seen: list[Seen] = field(default_factory=list)
    script: dict[tuple[str, str], list[Answer]] = field(default_factory=dict)

    def on(self, method: str, path: str, *answers: Answer) -> None:
        """Give these answers in turn, and then the last one for ever."""
        self.script[method, path] = list(answers)

    def calls_to(self, path: str) -> list[Seen]:
        return [seen for seen in self.seen if seen.path == path]

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.raw_path.partition("?")[0]
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        self.seen.append(Seen(request.method, path, dict(request.query), bearer, await request.read()))
        answers = self.script.get((request.method, path), [text("404 page not found", 404)])
        return await (answers.pop(0) if len(answers) > 1 else answers[0])(request)


@dataclass
class Clock:
    now: float = 1000.0

    def __call__(self) -> float:
        return self.now

    async def sleep(self, seconds: float) -> None:
        self.now += seconds


async def together(count: int, call: Callable[[], Awaitable[object]]) -> list[object]:
    """What each of `count` concurrent calls returned or raised."""
    outcomes: list[object] = []

    async def one() -> None:
        try:
            outcomes.append(await call())
        except Exception as error:
            outcomes.append(error)

    async with anyio.create_task_group() as tasks:
        for _ in range(count):
            tasks.start_soon(one)
    return outcomes
