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

from fantail import __version__
from fantail.deadline import refuse_if_overdue
from fantail.kube.credentials import Credentials
from fantail.kube.errors import Conflict, Expired, KubeError, NotFound
from fantail.kube.paths import ApiResources, path_of
from fantail.objects import Key, Object, dig, json_object, key_of
from fantail.settings import BadSetting
from fantail.telemetry import tracer

REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=5)
WATCH_SECONDS = 300
# Bookmarks come about once a minute, so a longer silence means a dead connection.
WATCH_TIMEOUT = aiohttp.ClientTimeout(total=WATCH_SECONDS + 30, sock_connect=5, sock_read=150)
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
        self._in_flight = anyio.Semaphore(concurrency, fast_acquire=True)
        self._paused_until = 0.0
        self.credentials = credentials

    def path_of(self, key: Key) -> str:
        return path_of(key, self._resources[key.kind])

    async def get(self, key: Key) -> Object | None:
        with suppress(NotFound):
            return await self.request("GET", key)
        return None

    async def create(self, obj: Object, **params: str) -> Object:
        key = key_of(obj)
        return await self.request("POST", key, obj, path=self.path_of(key._replace(name="")), params=params)

    async def patch(self, key: Key, change: Object, subresource: str = "") -> Object:
        return await self.request("PATCH", key, change, path=self.path_of(key) + subresource)

    async def delete(self, key: Key, preconditions: Object, *, propagation: str = "Background") -> Object | None:
        with suppress(NotFound):
            return await self.request("DELETE", key, {"preconditions": preconditions, "propagationPolicy": propagation})
        return None

    async def pages(self, kind: str, namespace: str = "", **selectors: str) -> AsyncIterator[tuple[list[Object], str]]:
        """A consistent list, a page at a time, each with the list's resourceVersion."""
        params = selectors | {"limit": str(PAGE_SIZE)}
        while True:
            page = await self.request("GET", Key(kind, namespace, ""), params=params)
            yield [item | {"kind": kind} for item in page["items"] or []], page["metadata"]["resourceVersion"]
            if not (token := page["metadata"].get("continue")):
                return
            params["continue"] = token

    async def watch(self, kind: str, namespace: str, version: str, **selectors: str) -> AsyncGenerator[list[Object]]:
        """Events after `version`, in the batches that they arrive in, until the server ends the watch."""
        key = Key(kind, namespace, "")
        params = {"watch": "1", "resourceVersion": version, "allowWatchBookmarks": "true"}
        params |= selectors | {"timeoutSeconds": str(WATCH_SECONDS)}
        try:
            async with await self._open("GET", self.path_of(key), None, params, WATCH_TIMEOUT) as reply:
                if reply.status != 200:
                    raise _refusal(f"watching {key}", reply.status, await reply.read())
                unfinished = b""
                async for chunk in reply.content.iter_any():
                    *lines, unfinished = (unfinished + chunk).split(b"\n")
                    yield [_watch_event(key, line) for line in lines if line]
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
            raise KubeError(f"watching {key}: {_cause(error)}") from None

    async def request(
        self, method: str, key: Key, body: Any = None, *, path: str = "", params: dict[str, str] | None = None
    ) -> Object:
        path = path or self.path_of(key)
        host = self.credentials.configuration.host
        attributes = {"http.request.method": method, "url.full": host + path, **_server(host)}
        with tracer.start_as_current_span(f"{method} {key.kind}", kind=SpanKind.CLIENT, attributes=attributes) as span:
            status, content, retry_after = await self._send(method, key, path, body, params)
            span.set_attribute("http.response.status_code", status)
            if status >= 400 and status not in _ERRORS:  # Those few are answers that callers expect.
                span.set_attribute("error.type", str(status))
                span.set_status(StatusCode.ERROR)
        REQUESTS.labels(method, key.kind, status).inc()
        if not 200 <= status < 300:
            raise _refusal(f"{_VERBS[method]} {key}", status, content, retry_after)
        try:
            return msgspec.json.decode(content, type=dict[str, Any])
        except msgspec.DecodeError:
            raise KubeError(f"{_VERBS[method]} {key}: the answer is not JSON") from None

    async def _send(
        self, method: str, key: Key, path: str, body: Any, params: dict[str, str] | None
    ) -> tuple[int, bytes, float | None]:
        async with self._in_flight:
            if self._paused_until > anyio.current_time():
                await anyio.sleep_until(self._paused_until)
            refuse_if_overdue()
            try:
                async with await self._open(method, path, body, params, REQUEST_TIMEOUT) as reply:
                    content = await reply.read()
            except (aiohttp.ClientError, TimeoutError) as error:
                REQUESTS.labels(method, key.kind, 0).inc()
                raise KubeError(f"{_VERBS[method]} {key}: {_cause(error)}") from None
        if reply.status != 429:
            return reply.status, content, None
        asked = reply.headers.get("Retry-After", "")
        pause = min(float(asked), LONGEST_PAUSE) if asked.isdecimal() else 1.0
        self._paused_until = anyio.current_time() + pause  # The server is busy for all our requests, not just this one.
        return reply.status, content, pause

    async def _open(
        self, method: str, path: str, body: Any, params: dict[str, str] | None, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Content-Type": media, "User-Agent": f"fantail/{__version__}", "Accept-Encoding": "identity"}
        configuration = self.credentials.configuration
        reply = await self._http.request(
            method,
            configuration.host + path,
            params=params,
            data=None if body is None else msgspec.json.encode(body),
            headers=headers | await self.credentials.headers(),
            timeout=timeout,
            allow_redirects=False,
            proxy=configuration.proxy,
            server_hostname=configuration.tls_server_name,
        )
        if reply.status == 401:
            with suppress(BadSetting):  # The 401 itself is reported, and the caller tries again.
                await self.credentials.renew()
        return reply


@cache
def _server(host: str) -> dict[str, Any]:
    url = URL(host)
    return {"server.address": url.host or "", "server.port": url.port or 443}


def _watch_event(key: Key, line: bytes) -> Object:
    event: Object = msgspec.json.decode(line)
    if event["type"] == "ERROR":
        raise _refusal(f"watching {key}", event["object"].get("code", 500), msgspec.json.encode(event["object"]))
    return event


def _refusal(action: str, status: int, content: bytes, retry_after: float | None = None) -> KubeError:
    message = dig(json_object(content.decode(errors="replace")), "message") or f"HTTP {status}"
    return _ERRORS.get(status, KubeError)(f"{action}: {message}", status, retry_after)


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "the API server did not answer in time"
    return f"cannot reach the API server ({error or type(error).__name__})"


@asynccontextmanager
async def connect(resources: ApiResources, concurrency: int = 16, context: str | None = None) -> AsyncIterator[Kube]:
    credentials = Credentials(context)
    await credentials.load()
    async with credentials.open_session() as http:
        yield Kube(http, credentials, resources, concurrency)
