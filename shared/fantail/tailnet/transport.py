"""One HTTP exchange: paced, bounded in time and size, traced and counted."""

import math
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlencode

import aiohttp
import anyio
import msgspec
from opentelemetry import trace
from prometheus_client import Counter
from yarl import URL

from fantail import __version__, http_proxy
from fantail.deadline import refuse_if_overdue
from fantail.tailnet.breaker import Breaker
from fantail.tailnet.call import Call
from fantail.tailnet.errors import RateLimited, Refused, TailnetError, TimedOut, TooLarge, Unavailable
from fantail.tailnet.rate_limiter import RateLimiter
from fantail.tailnet.reply import Reply
from fantail.tls import system_trust

MAX_BODY = 32 << 20  # Room for a listing of some 30,000 devices.
TOO_LARGE_PAUSE = 60.0  # Such an answer is no shorter a moment later, and each try costs all those bytes.

CALLS = Counter("fantail_tailscale_calls", "HTTP calls to the control server's API.", ["operation", "code"])
_tracer = trace.get_tracer("fantail")


def open_http() -> aiohttp.ClientSession:
    """A pool for all tailnets. Each client limits its calls itself, and each call chooses its proxy."""
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=system_trust(), limit=0))


@dataclass
class _Outcome:
    status: int | None = None


@dataclass(frozen=True, kw_only=True)
class Transport:
    http: aiohttp.ClientSession
    server: str  # As users read it: "Tailscale API".
    url: str
    limiter: RateLimiter
    breaker: Breaker
    timeout: float
    _too_large_at: dict[str, float] = field(default_factory=dict)  # By path.

    def subject(self, action: str) -> str:
        """How the text of an error starts."""
        return f"{self.server}: {action}"

    async def send(self, call: Call, bearer: str = "") -> Reply:
        """Return a reply that is a success or says "gone"; raise for any other."""
        subject = self.subject(call.operation)
        url = self._locate(call)
        if anyio.current_time() - self._too_large_at.get(call.path, -math.inf) < TOO_LARGE_PAUSE:
            raise _too_large(subject)
        await self.limiter.take()
        self.breaker.refuse_if_shut(subject)  # It may have shut during that wait.
        if call.method != "GET":
            await refuse_if_overdue()
        with _observed(call, url) as outcome:
            reply = await self._exchange(call, url, bearer, outcome)
            if error := reply.failure():
                if isinstance(error, RateLimited):
                    reason = str(error).removeprefix(f"{subject}: ")
                    self.breaker.shut(seconds=error.retry_after or 0, status=error.status, reason=reason)
                raise error
            return reply

    def _locate(self, call: Call) -> URL:
        subject = self.subject(call.operation)
        if call.lacks_target:
            raise Refused(f"{subject}: {call.target!r} is not a valid name")
        if (base := _plain_url(self.url)) is None:
            raise Refused(f"{subject}: the control server's URL must look like https://host[:port][/path]")
        return URL(str(base).rstrip("/") + call.path, encoded=True).with_query(call.query)

    async def _exchange(self, call: Call, url: URL, bearer: str, outcome: _Outcome) -> Reply:
        subject = self.subject(call.operation)
        headers, data = _encode(call, bearer)
        try:
            proxy = http_proxy.from_environment(url)
        except http_proxy.BadProxy as error:
            raise Refused(f"{subject}: {error}") from None
        try:
            with anyio.fail_after(self.timeout):
                async with self.http.request(
                    call.method,
                    url,
                    headers=headers,
                    data=data,
                    proxy=proxy,
                    allow_redirects=False,
                    raise_for_status=False,
                ) as response:
                    outcome.status = response.status
                    return Reply(subject, call, response.status, response.headers, await _read(response, subject))
        except TooLarge:
            self._too_large_at[call.path] = anyio.current_time()
            raise
        except (aiohttp.ClientError, OSError) as error:
            # aiohttp's exceptions carry the request's headers, so they are described and not chained.
            kind = TimedOut if isinstance(error, TimeoutError) else Unavailable
            cause = http_proxy.describe_failure(error, proxy) or _describe(error)
            raise kind(f"{subject}: {url.host_port_subcomponent}: {cause}") from None


def _plain_url(text: str) -> URL | None:
    try:
        url = URL(text)
        has_extras = url.user or url.password or url.query_string or url.fragment
        return url if url.scheme in ("http", "https") and url.host and not has_extras else None
    except ValueError:
        return None


def _encode(call: Call, bearer: str) -> tuple[dict[str, str], bytes | None]:
    headers = {"Accept": "application/json", "User-Agent": f"fantail/{__version__}"}
    if bearer:
        headers["Authorization"] = f"Bearer {bearer}"
    if call.form is not None:
        return headers | {"Content-Type": "application/x-www-form-urlencoded"}, urlencode(call.form).encode()
    if call.json is not None:
        return headers | {"Content-Type": "application/json"}, msgspec.json.encode(call.json)
    return headers, None


async def _read(response: aiohttp.ClientResponse, subject: str) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_BODY:
            raise _too_large(subject)
    return bytes(body)


def _too_large(subject: str) -> TooLarge:
    return TooLarge(f"{subject}: the answer is too large: Fantail reads at most {MAX_BODY >> 20} MiB")


def _describe(error: Exception) -> str:
    """Fixed words for a network failure, as the exception's own hold ports and addresses that change."""
    match error:
        case TimeoutError():
            return "no answer in time"
        case aiohttp.ClientConnectorCertificateError(certificate_error=ssl.SSLCertVerificationError() as cause):
            return f"untrusted TLS certificate: {cause.verify_message}"
        case aiohttp.ClientSSLError():
            return "the TLS handshake failed"
        case aiohttp.ClientConnectorDNSError():
            return "the name does not resolve"
        case aiohttp.ClientConnectorError(errno=int(number)):
            return f"cannot connect: {os.strerror(number)}"
        case aiohttp.ClientConnectorError():
            return "cannot connect"
        case _:
            return "the connection broke"


@contextmanager
def _observed(call: Call, url: URL) -> Iterator[_Outcome]:
    outcome = _Outcome()
    attributes: dict[str, str | int] = {
        "http.request.method": call.method,
        "url.full": str(url),
        "url.template": call.template,
        "server.address": url.host or "",
        "server.port": url.port or 0,
    }
    with _tracer.start_as_current_span(
        f"{call.method} {call.template}",
        kind=trace.SpanKind.CLIENT,
        attributes=attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield outcome
        except TailnetError as error:
            span.set_attribute("error.type", str(error.status or type(error).__name__))
            span.set_status(trace.StatusCode.ERROR, str(error))
            raise
        finally:
            if outcome.status:
                span.set_attribute("http.response.status_code", outcome.status)
            CALLS.labels(call.operation.name.lower(), str(outcome.status or "error")).inc()
