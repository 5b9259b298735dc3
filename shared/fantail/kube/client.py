"""Requests to the API server, with JSON bodies and a deadline each."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Any

import aiohttp
import anyio
import msgspec
from opentelemetry.trace import SpanKind, StatusCode
from prometheus_client import Counter
from yarl import URL

from fantail import __version__, http_proxy
from fantail.deadline import refuse_if_overdue
from fantail.kube import decoding
from fantail.kube.credentials import Credentials
from fantail.kube.errors import BadKubeconfig, Conflict, Expired, KubeError, NoSuchObject, NotFound, Silent
from fantail.kube.paths import ApiResources, path_of
from fantail.objects import Key, Object, dig, json_object, key_of
from fantail.telemetry import inner_span

REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=5)
WATCH_SLACK = 5  # Seconds for the end of a watch to reach us.
PAGE_SIZE = 250
LONGEST_PAUSE = 60.0

REQUESTS = Counter("fantail_kubernetes_requests", "Requests to the API server", ["method", "kind", "code"])

_ERRORS: dict[int, type[KubeError]] = {404: NotFound, 409: Conflict, 410: Expired}
_VERBS = {"GET": "reading", "POST": "creating", "PATCH": "changing", "PUT": "changing", "DELETE": "deleting"}


class Kube:
    def __init__(
        self, http: aiohttp.ClientSession, credentials: Credentials, resources: ApiResources, concurrency: int
    ) -> None:
        self._resources = resources
        self._http = http
        self._concurrency = concurrency
        self._in_flight = anyio.Semaphore(concurrency, fast_acquire=True)
        self._paused_until = 0.0
        self.credentials = credentials

    def apart(self) -> "Kube":
        """A client that waits neither for this one's slots nor for a pause that this one was asked for."""
        return Kube(self._http, self.credentials, self._resources, self._concurrency)

    def path_of(self, key: Key) -> str:
        return path_of(key, self._resources[key.kind])

    async def get(self, key: Key) -> Object | None:
        """None only if the server says that this very object does not exist."""
        with suppress(NoSuchObject):
            return await self.request("GET", key)
        return None

    async def serves(self, kind: str) -> bool:
        """Any account may ask that."""
        plural = self._resources[kind].plural
        path = self.path_of(Key(kind, "", "")).removesuffix(f"/{plural}")
        with suppress(NotFound):
            served = await self.request("GET", Key(kind, "", ""), path=path)
            return any(resource["name"] == plural for resource in served.get("resources") or [])
        return False

    async def create(self, obj: Object, **params: str) -> Object:
        key = key_of(obj)
        return await self.request("POST", key, obj, path=self.path_of(key._replace(name="")), params=params)

    async def patch(self, key: Key, change: Object, subresource: str = "", **params: str) -> Object:
        return await self.request("PATCH", key, change, path=self.path_of(key) + subresource, params=params)

    async def delete(self, key: Key, preconditions: Object, *, propagation: str = "Background") -> Object | None:
        with suppress(NotFound):
            return await self.request("DELETE", key, {"preconditions": preconditions, "propagationPolicy": propagation})
        return None

    async def pages(self, kind: str, namespace: str = "", **selectors: str) -> AsyncGenerator[tuple[list[Object], str]]:
        """A consistent list, a page at a time, each with the list's resourceVersion."""
        params = selectors | {"limit": str(PAGE_SIZE)}
        while True:
            page = await self.request("GET", Key(kind, namespace, ""), params=params)
            yield [item | {"kind": kind} for item in page["items"] or []], page["metadata"]["resourceVersion"]
            if not (token := page["metadata"].get("continue")):
                return
            params["continue"] = token

    async def watch(
        self, kind: str, namespace: str, version: str, seconds: int, **selectors: str
    ) -> AsyncGenerator[Object]:
        """Events after `version`, until the server ends the watch.

        It does so after `seconds`. That is the only sign of life from a quiet kind, since some get no bookmarks.
        """
        key = Key(kind, namespace, "")
        params = {"watch": "1", "resourceVersion": version, "allowWatchBookmarks": "true"}
        params |= selectors | {"timeoutSeconds": str(seconds)}
        timeout = aiohttp.ClientTimeout(total=seconds + WATCH_SLACK, sock_connect=5)
        try:
            async with await self._open("GET", self.path_of(key), None, params, timeout) as reply:
                if reply.status != 200:
                    raise _refusal("watching", key, reply.status, await reply.read(), _retry_after(reply))
                unfinished = b""
                async for chunk in reply.content.iter_any():
                    *lines, unfinished = (unfinished + chunk).split(b"\n")
                    for line in filter(None, lines):
                        yield _watch_event(key, line)
        except TimeoutError:
            raise Silent(f"watching {key}: the API server has gone silent") from None
        except (aiohttp.ClientError, BadKubeconfig, msgspec.DecodeError) as error:
            raise KubeError(f"watching {key}: {_cause(error, self.credentials.proxy)}") from None

    async def request(
        self, method: str, key: Key, body: Any = None, *, path: str = "", params: dict[str, str] | None = None
    ) -> Object:
        path = path or self.path_of(key)
        host = self.credentials.target.server
        attributes = {"http.request.method": method, "url.full": host + path, **_server(host)}
        with inner_span(f"{method} {key.kind}", SpanKind.CLIENT, attributes) as span:
            status, content, retry_after = await self._send(method, key, path, body, params)
            span.set_attribute("http.response.status_code", status)
            if status >= 400 and status not in _ERRORS:  # Those few are answers that callers expect.
                span.set_attribute("error.type", str(status))
                span.set_status(StatusCode.ERROR)
        REQUESTS.labels(method, key.kind, status).inc()
        if not 200 <= status < 300:
            raise _refusal(_VERBS[method], key, status, content, retry_after)
        try:
            return decoding.decode(content)
        except msgspec.DecodeError:
            raise KubeError(f"{_VERBS[method]} {key}: the answer is not JSON") from None

    async def _send(
        self, method: str, key: Key, path: str, body: Any, params: dict[str, str] | None
    ) -> tuple[int, bytes, float | None]:
        async with self._in_flight:
            if self._paused_until > anyio.current_time():
                await anyio.sleep_until(self._paused_until)
            await refuse_if_overdue()
            try:
                async with await self._open(method, path, body, params, REQUEST_TIMEOUT) as reply:
                    content = await reply.read()
            except (aiohttp.ClientError, BadKubeconfig, TimeoutError) as error:
                REQUESTS.labels(method, key.kind, 0).inc()
                raise KubeError(f"{_VERBS[method]} {key}: {_cause(error, self.credentials.proxy)}") from None
        pause = _retry_after(reply)
        if pause and reply.status == 429:  # The server is busy for all our requests, not just this one.
            self._paused_until = anyio.current_time() + pause
        return reply.status, content, pause

    async def _open(
        self, method: str, path: str, body: Any, params: dict[str, str] | None, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Content-Type": media, "User-Agent": f"fantail/{__version__}", "Accept-Encoding": "identity"}
        login = await self.credentials.login()
        reply = await self._http.request(
            method,
            self.credentials.target.server + path,
            params=params,
            data=None if body is None else msgspec.json.encode(body),
            headers=[*headers.items(), *login.headers],
            timeout=timeout,
            allow_redirects=False,
            proxy=login.proxy,
            ssl=login.tls,
            server_hostname=login.tls_server_name,
        )
        if reply.status == 401:  # It is reported all the same, and the caller tries again.
            self.credentials.reject(login)
        return reply


@cache
def _server(host: str) -> dict[str, Any]:
    url = URL(host)
    return {"server.address": url.host or "", "server.port": url.port or 443}


def _retry_after(reply: aiohttp.ClientResponse) -> float | None:
    asked = reply.headers.get("Retry-After", "")
    if asked.isdecimal():
        return min(float(asked), LONGEST_PAUSE)
    return 1.0 if reply.status == 429 else None


def _watch_event(key: Key, line: bytes) -> Object:
    event = decoding.decode(line)
    if event["type"] == "ERROR":
        status = event["object"]
        pause = min(dig(status, "details", "retryAfterSeconds") or 0, LONGEST_PAUSE)
        raise _refusal("watching", key, status.get("code", 500), msgspec.json.encode(status), pause)
    return event


def _refusal(verb: str, key: Key, status: int, content: bytes, retry_after: float | None) -> KubeError:
    answer = json_object(content.decode(errors="replace"))
    message = f"{verb} {key}: {answer.get('message') or f'HTTP {status}'}"
    if status == 404 and key.name and dig(answer, "details", "name") == key.name:
        return NoSuchObject(message, status)
    return _ERRORS.get(status, KubeError)(message, status, retry_after)


def _cause(error: Exception, proxy: URL | None) -> str:
    if isinstance(error, BadKubeconfig):
        return f"cannot log in: {error}"
    if isinstance(error, TimeoutError):
        route = f" through the proxy {proxy.host_port_subcomponent}" if proxy else ""
        return f"the API server did not answer in time{route}"
    detail = http_proxy.describe_failure(error, proxy) or str(error) or type(error).__name__
    return f"cannot reach the API server ({detail})"


@asynccontextmanager
async def connect(
    resources: ApiResources, concurrency: int = 16, context: str | None = None, path: str = ""
) -> AsyncIterator[Kube]:
    """`path` is that of a kubeconfig."""
    credentials = Credentials(context, path)
    await credentials.load()
    async with credentials.open_session() as http:
        yield Kube(http, credentials, resources, concurrency)
