"""Who works for the active watcher, and with which settings. It is on the Lease, since commands cannot reach NATS."""

from typing import NoReturn

import anyio
import msgspec

from fantail import __version__
from fantail.bus import Bus
from fantail.messages import PRESENT, Present
from fantail.telemetry import POD

ANNOUNCE_SECONDS = 1.0


class Mismatch(msgspec.Struct, frozen=True):
    """A worker that takes no work."""

    service: str
    pod: str
    setting: str
    value: str  # The worker's.


class Roster(msgspec.Struct, frozen=True):
    """The `fantail/roster` annotation."""

    holder: str = ""  # Who wrote it. A watcher of an earlier release would leave it standing.
    settings: dict[str, str] = {}
    services: dict[str, int] | None = None  # How many of each work. None until they have had time to call.
    mismatches: list[Mismatch] = []


async def announce(bus: Bus, service: str) -> NoReturn:
    """For a service that only answers, and would otherwise be missed only when it is needed."""
    while True:
        await bus.tell(PRESENT, Present(service, POD, __version__))
        await anyio.sleep(ANNOUNCE_SECONDS)
