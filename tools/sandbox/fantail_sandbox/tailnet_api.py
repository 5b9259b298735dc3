"""A simulated Tailscale API, with two tailnets and faults on demand."""

import base64
import contextlib
import dataclasses
import json
import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl

import anyio
from aiohttp import web

from fantail_sandbox.control_plane import Listen
from fantail_sandbox.objects import Object
from fantail_sandbox.tailnet import SUFFIX, Tailnet, addresses

TAG = re.compile(r"tag:[a-zA-Z][a-zA-Z0-9-]*")
FOREIGN_TAG = "tag:not-ours"  # Well formed, but the credentials do not own it.


class Call(NamedTuple):
    method: str
    path: str

    @property
    def is_write(self) -> bool:
        return self.method != "GET" and "/oauth/" not in self.path


Outage = int | Literal["html", "hang"] | None
Hook = Callable[[Call], Awaitable[web.Response | None]]


def refusal(status: int, message: str) -> web.Response:
    return web.json_response({"message": message}, status=status)


class TailnetApi:
    def __init__(self, listen: Listen) -> None:
        self.listen = listen
        self.tailnets = {name: Tailnet(name) for name in ("first", "second")}
        self.tokens: dict[str, Tailnet] = {}
        self.calls: list[Call] = []
        self.latency = 0.0
        self.outage: Outage = None  # What every call gets: this status, a web page, or no answer.
        self.hook: Hook | None = None  # Runs before each call takes effect. A response from it replaces the call.

    @property
    def url(self) -> str:
        return self.listen.url("http")

    def heal(self) -> None:
        self.latency, self.outage, self.hook = 0.0, None, None
        for tailnet in self.tailnets.values():
            tailnet.restore_secret()

    def clear(self) -> None:
        self.calls.clear()
        for tailnet in self.tailnets.values():
            tailnet.clear()

    def login(self, auth_key: str, hostname: str) -> Object | None:
        return next(filter(None, (tailnet.login(auth_key, hostname) for tailnet in self.tailnets.values())), None)

    def home_of(self, node_id: str) -> Tailnet | None:
        return next((tailnet for tailnet in self.tailnets.values() if node_id in tailnet.devices), None)

    async def handle(self, request: web.BaseRequest) -> web.Response:
        call = Call(request.method, request.path)
        self.calls.append(call)
        body = await request.read()  # From here on the call takes effect, even if its caller dies.
        if self.hook and (injected := await self.hook(call)) is not None:
            return injected
        await anyio.sleep(self.latency)
        if self.outage:
            return await self._fail()
        path = call.path.removeprefix("/api/v2/").removeprefix("tailnet/-/").split("/")
        authorization = request.headers.get("Authorization", "")
        if path[0] == "oauth":
            return self._grant(path[-1], dict(parse_qsl(body.decode())), authorization)
        if tailnet := self.tokens.get(authorization.removeprefix("Bearer ")):
            return _serve(tailnet, call.method, path, body)
        return refusal(401, "API token invalid")

    async def _fail(self) -> web.Response:
        if isinstance(self.outage, int):
            return web.json_response({"message": "try again later"}, status=self.outage, headers={"Retry-After": "2"})
        if self.outage == "html":  # With status 200, as a captive portal or a wrong URL answers.
            return web.Response(text="<html><body>Down for maintenance</body></html>", content_type="text/html")
        while self.outage == "hang":
            await anyio.sleep(0.05)
        return refusal(504, "timed out")

    def _grant(self, flow: str, form: dict[str, str], authorization: str) -> web.Response:
        client, secret = form.get("client_id", ""), form.get("client_secret", "")
        if authorization.startswith("Basic "):
            client, _, secret = base64.b64decode(authorization.removeprefix("Basic ")).decode().partition(":")
        tailnet = self.tailnets.get(client)
        federated = flow == "token-exchange" and form.get("jwt", "").count(".") == 2
        if tailnet is None or not (federated or (flow == "token" and secret == tailnet.secret)):
            return refusal(401, "API token invalid")
        token = f"tskey-api-{secrets.token_hex(8)}"
        self.tokens[token] = tailnet
        return web.json_response({"access_token": token, "token_type": "Bearer", "expires_in": 3600})


def _serve(tailnet: Tailnet, method: str, path: list[str], text: bytes) -> web.Response:
    try:
        body = json.loads(text or "{}")
    except ValueError:
        return refusal(400, "the body is not JSON")
    tags = body.get("tags") or body.get("capabilities", {}).get("devices", {}).get("create", {}).get("tags") or []
    if invalid := [tag for tag in tags if not TAG.fullmatch(tag) or tag == FOREIGN_TAG]:
        return refusal(400, f"requested tags {invalid} are invalid or not permitted")
    try:
        return web.json_response(ROUTES[path[0]](tailnet, method, path[1:], body))
    except KeyError:
        return refusal(404, "not found")


def _keys(tailnet: Tailnet, method: str, path: list[str], body: Object) -> Object:
    def listed(key: Object) -> Object:
        return {field: value for field, value in key.items() if field != "key"}

    match method, path:
        case "POST", []:
            return tailnet.mint(body)
        case "GET", []:
            return {"keys": [listed(key) for key in tailnet.unused_keys.values()]}
        case "GET", [key_id]:
            return listed(tailnet.unused_keys[key_id])
        case "DELETE", [key_id]:
            del tailnet.unused_keys[key_id]
            return {}
    raise KeyError(path)


def _device(tailnet: Tailnet, method: str, path: list[str], body: Object) -> Object:
    match method, path:
        case "GET", [node_id]:
            return tailnet.devices[node_id]
        case "DELETE", [node_id]:
            del tailnet.devices[node_id]
        case "POST", [node_id, "tags"]:
            tailnet.devices[node_id]["tags"] = body["tags"]
        case "POST", [node_id, "name"]:
            tailnet.devices[node_id]["name"] = f"{body['name'].split('.')[0]}.{SUFFIX}"
        case _:
            raise KeyError(path)
    return {}


def _services(tailnet: Tailnet, method: str, path: list[str], body: Object) -> Object:
    match method, path:
        case "GET", []:
            return {"vipServices": list(tailnet.services.values())}
        case "GET", [name]:
            return tailnet.services[name]
        case "PUT", [name]:
            tailnet.services[name] = body | {"addrs": addresses(name)}
            return tailnet.services[name]
        case "DELETE", [name]:
            del tailnet.services[name]
            return {}
    raise KeyError(path)


ROUTES: dict[str, Callable[[Tailnet, str, list[str], Object], Object]] = {
    "keys": _keys,
    "device": _device,
    "vip-services": _services,
    "devices": lambda tailnet, *_: {"devices": list(tailnet.devices.values())},
    "settings": lambda *_: {"httpsEnabled": True},
}


@contextlib.asynccontextmanager
async def open_tailnet_api(listen: Listen) -> AsyncIterator[TailnetApi]:
    api = TailnetApi(listen)
    runner = web.ServerRunner(web.Server(api.handle, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, listen.bind, listen.port).start()
        api.listen = dataclasses.replace(listen, port=runner.addresses[0][1])
        yield api
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()
