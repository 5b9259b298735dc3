"""A connection to NATS, with typed request-reply and W3C trace context."""

import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Any, NoReturn, TypeVar

import anyio
import msgspec
import nats.errors
from anyio.abc import TaskStatus
from nats.aio.client import Client
from nats.aio.msg import Msg
from opentelemetry.trace import SpanKind

from fantail.redaction import redact
from fantail.service import Health
from fantail.settings import BadSetting, Settings
from fantail.telemetry import TraceContext, continuing, log, trace_context, tracer

OLDEST_SERVER = (2, 15)
_Request = TypeVar("_Request")
_Reply = TypeVar("_Reply")


class NoAnswer(Exception):
    """A service is down, slow, or could not do what was asked."""


class BusLost(Exception):
    """The connection ended, and with it every claim on a key."""


class Envelope(msgspec.Struct, array_like=True):
    body: msgspec.Raw
    traceparent: str = ""
    error: str = ""
    tracestate: str = ""


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)


def _sealed(body: object, trace: TraceContext | None = None, error: str = "") -> bytes:
    headers = trace or {}
    return msgspec.json.encode((body, headers.get("traceparent", ""), error, headers.get("tracestate", "")))


class Bus:
    def __init__(self, client: Client) -> None:
        self.client = client

    async def ask(
        self, subject: str, request: object, reply_type: type[_Reply], timeout: float = 5.0, traced: bool = True
    ) -> _Reply:
        try:
            message = await self.client.request(
                subject, _sealed(request, trace_context() if traced else None), timeout=timeout
            )
        except (nats.errors.Error, OSError) as error:
            raise NoAnswer(f"no answer on {subject} ({error})") from None
        envelope: Envelope = _decoder(Envelope).decode(message.data)
        if envelope.error:
            raise NoAnswer(envelope.error)
        return msgspec.json.decode(envelope.body, type=reply_type)

    async def tell(self, subject: str, message: object) -> None:
        """No answer comes."""
        await self.client.publish(subject, _sealed(message))

    async def respond(
        self,
        subject: str,
        request_type: type[_Request],
        handler: Callable[[_Request], Awaitable[object]],
        *,
        task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED,
    ) -> None:
        """Answer requests concurrently, sharing them with the service's other instances."""
        async with anyio.create_task_group() as tasks:

            async def receive(message: Msg) -> None:
                if not tasks.cancel_scope.cancel_called:
                    tasks.start_soon(self._answer, message, request_type, handler)

            await self._listen(subject, "fantail", receive, tasks.cancel_scope, task_status)

    async def respond_in_turn(
        self,
        subject: str,
        request_type: type[_Request],
        handler: Callable[[_Request], Awaitable[object]],
        *,
        task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED,
    ) -> None:
        """For a handler that never waits. Each instance gets every request, and one that gives None stays silent.

        There is no queue group, since a watcher that froze is still subscribed, and would swallow its share.
        """
        with anyio.CancelScope() as scope:

            async def receive(message: Msg) -> None:
                if not scope.cancel_called:
                    await self._answer(message, request_type, handler)

            await self._listen(subject, "", receive, scope, task_status)

    async def _listen(
        self,
        subject: str,
        group: str,
        receive: Callable[[Msg], Awaitable[None]],
        scope: anyio.CancelScope,
        task_status: TaskStatus[None],
    ) -> None:
        subscription = await self.client.subscribe(subject, queue=group, cb=receive)
        try:
            task_status.started()
            await anyio.sleep_forever()
        finally:
            scope.cancel()
            with anyio.move_on_after(1, shield=True), suppress(nats.errors.Error):
                await subscription.unsubscribe()

    async def _answer(self, message: Msg, request_type: Any, handler: Callable[[Any], Awaitable[object]]) -> None:
        try:
            envelope: Envelope = _decoder(Envelope).decode(message.data)
            request = _decoder(request_type).decode(envelope.body)
            if envelope.traceparent:
                name = ".".join(message.subject.split(".")[1:3])
                parent = continuing({"traceparent": envelope.traceparent, "tracestate": envelope.tracestate})
                attributes = {"messaging.system": "nats", "messaging.destination.name": message.subject}
                attributes["messaging.operation.name"] = "process"
                with tracer.start_as_current_span(name, parent, SpanKind.SERVER, attributes):
                    body = await handler(request)
            else:
                body = await handler(request)
            if body is None:
                return
            answer = _sealed(body)
        except NoAnswer as error:
            answer = _sealed(None, error=str(error))
        except Exception as error:  # One bad request must not take the service down.
            log.exception("a request failed", subject=message.subject)
            answer = _sealed(None, error=redact(f"{message.subject} failed: {error!r}"))
        if message.reply:
            with suppress(nats.errors.Error):  # The asker times out and tries again.
                await self.client.publish(message.reply, answer)


@asynccontextmanager
async def connect(settings: Settings, user: str) -> AsyncIterator[Bus]:
    """One connection. If it ends, the body is cancelled and BusLost is raised.

    The library must not reconnect by itself: it would send buffered acks to the next server,
    where they can remove another key's message.
    """
    client = await _dial(settings, user)
    try:
        _check_version(client)
        with anyio.CancelScope() as body:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_cancel_when_closed, client, body)
                yield Bus(client)
                tasks.cancel_scope.cancel()
        if body.cancel_called:
            raise BusLost("the connection to NATS ended")
    finally:
        with anyio.move_on_after(1, shield=True), suppress(nats.errors.Error, OSError):
            await client.close()


class _Client(Client):
    async def _process_op_err(self, e: Exception) -> None:
        """The library would flush to the broken socket, fail again, and so never end its subscriptions' tasks."""
        self._pending, self._pending_data_size = [], 0
        await super()._process_op_err(e)


async def _dial(settings: Settings, user: str) -> Client:
    causes: list[str] = []

    async def note(error: Exception) -> None:
        causes.append(str(error) or type(error).__name__)
        if client.is_connected:
            log.warning("NATS reported an error", cause=causes[-1])

    client = _Client()
    try:
        with anyio.fail_after(3):
            await client.connect(
                settings.nats_url,
                name=f"fantail-{user}",
                user=user,
                password=settings.nats_passwords.get(user) or settings.nats_passwords.get("", ""),
                inbox_prefix=f"_INBOX.{user}.{secrets.token_hex(4)}",
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                ping_interval=2,
                max_outstanding_pings=3,
                error_cb=note,
            )
    except (nats.errors.Error, OSError) as error:
        raise BusLost(f"cannot connect to {settings.nats_url}: {causes[-1] if causes else error}") from None
    return client


def _check_version(client: Client) -> None:
    version = client.connected_server_version
    if (version.major, version.minor) < OLDEST_SERVER:
        found = ".".join(re.findall(r"\d+", str(version))[:3])
        raise BadSetting(f"FANTAIL_NATS_URL names nats-server {found}; the work queue needs 2.15 or newer")


async def _cancel_when_closed(client: Client, scope: anyio.CancelScope) -> None:
    while client.is_connected:  # The library sometimes skips its `closed_cb`.
        await anyio.sleep(0.1)
    scope.cancel()


async def stay_connected(
    settings: Settings, user: str, health: Health, session: Callable[[Bus], Awaitable[None]]
) -> NoReturn:
    """Run `session` on one connection after another."""
    pause, last_complaint = 0.05, ""
    while True:
        try:
            async with connect(settings, user) as bus:
                pause, last_complaint = 0.05, ""
                health.set("NATS", True)
                await session(bus)
        except* (BusLost, nats.errors.Error) as errors:
            if (complaint := str(errors.exceptions[0])) != last_complaint:
                log.warning("waiting for NATS", cause=complaint)
            last_complaint = complaint
        health.set("NATS", False)
        await anyio.sleep(pause)
        pause = min(pause * 2, 1.0)
