"""The switches for a served sandbox's faults, and the socket by which `faults` reaches them."""

import contextlib
import hashlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Literal

import anyio
import msgspec
from aiohttp import web

from fantail_sandbox.mirror import Mirror
from fantail_sandbox.nodes import Nodes
from fantail_sandbox.objects import parent
from fantail_sandbox.pod_status import Trouble
from fantail_sandbox.tailnet_api import TailnetApi

LONGEST_LATENCY = 600

Seconds = Annotated[float, msgspec.Meta(ge=0, le=LONGEST_LATENCY)]
Answer = Annotated[int, msgspec.Meta(ge=400, le=599)] | Literal["html", "hang", "off"]
Name = Annotated[str, msgspec.Meta(pattern=r"\A[a-z0-9]([-.a-z0-9]*[a-z0-9])?\Z", max_length=253)]


class Show(msgspec.Struct, tag="show"):
    pass


class Latency(msgspec.Struct, tag="latency"):
    seconds: Seconds


class Outage(msgspec.Struct, tag="outage"):
    answer: Answer


class Volumes(msgspec.Struct, tag="volumes"):
    seconds: Seconds


class Afflict(msgspec.Struct, tag="afflict"):
    name: Name
    trouble: Trouble


class Cure(msgspec.Struct, tag="cure"):
    name: Name


class Heal(msgspec.Struct, tag="heal"):
    pass


Command = Show | Latency | Outage | Volumes | Afflict | Cure | Heal


class BadCommand(Exception):
    """One line that says why nothing was changed."""


class Switches:
    def __init__(self, api: TailnetApi, nodes: Nodes, mirror: Mirror) -> None:
        self._api, self._nodes, self._mirror = api, nodes, mirror
        self._troubles: dict[str, Trouble] = {}

    def apply(self, command: Command) -> None:
        match command:
            case Latency(seconds):
                self._api.latency = seconds
            case Outage(answer):
                self._api.outage = None if answer == "off" else answer
            case Volumes(seconds):
                self._nodes.volume_seconds = seconds
            case Afflict(name, trouble):
                self._troubles[name] = trouble
                self._nodes.afflict(name, trouble)
            case Cure(name):
                self._cure(name)
            case Heal():
                self._troubles.clear()
                self._api.heal()
                self._nodes.heal()

    def _cure(self, name: str) -> None:
        if name not in self._troubles:
            afflicted = ", ".join(sorted(self._troubles)) or "nothing"
            raise BadCommand(f"{name} is not afflicted (afflicted: {afflicted})")
        del self._troubles[name]
        self._nodes.cure(name)

    def describe(self) -> str:
        lines = []
        if self._api.latency:
            lines.append(f"Tailnet latency: {self._api.latency:g} s")
        if self._api.outage:
            lines.append(f"Tailnet outage: {self._api.outage}")
        if self._nodes.volume_seconds:
            lines.append(f"Volumes refresh every {self._nodes.volume_seconds:g} s")
        for name, trouble in sorted(self._troubles.items()):
            remark = "" if self._has_pods(name) else " (there is none yet)"
            lines.append(f"Pods of {name}: {trouble}{remark}")
        return "\n".join(lines) or "No faults"

    def _has_pods(self, name: str) -> bool:
        pods = self._mirror.objects["Pod"].values()
        return any(name in (pod["metadata"]["name"], parent(pod)) for pod in pods)

    async def handle(self, request: web.BaseRequest) -> web.Response:
        try:
            self.apply(msgspec.json.decode(await request.read(), type=Command))
        except (BadCommand, msgspec.DecodeError) as error:
            return web.Response(status=400, text=str(error))
        return web.Response(text=self.describe())


def socket_address(folder: Path) -> str:
    """In Linux's abstract namespace: it takes no port, and a killed sandbox cannot leave it behind."""
    digest = hashlib.sha256(bytes(folder.resolve())).hexdigest()
    return f"\0fantail-sandbox-{digest[:32]}"


@contextlib.asynccontextmanager
async def serving_switches(switches: Switches, folder: Path) -> AsyncIterator[None]:
    runner = web.ServerRunner(web.Server(switches.handle, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.UnixSite(runner, socket_address(folder)).start()
        yield
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()
