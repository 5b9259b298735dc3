"""Counts the destructions that no user's action explains, across all reconcilers, and stops when there are many."""

import msgspec

from fantail import well_known
from fantail.kube.client import Kube
from fantail.kube.records import Record
from fantail.settings import ProxySettings

WINDOW_SECONDS = 3600
NOTICE_SECONDS = 3.0  # Between an entry and its destruction, so that a burst is stopped before any of it is done.
GO_AHEAD_SECONDS = 900
GO_AHEAD = "find the cause; if these destructions are meant, `fantail go-ahead` lists them and lets them through"


class Ledger(msgspec.Struct, frozen=True, omit_defaults=True):
    recent: dict[str, float] = {}  # When each object was entered.
    stopped_at: int = 0
    open_until: int = 0  # An administrator's go-ahead.


class Stopped(Exception):
    """It waits for a go-ahead."""


class Postponed(Exception):
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


def record(kube: Kube, settings: ProxySettings) -> Record[Ledger]:
    return Record(kube, settings.namespace, well_known.LEDGER, Ledger)


async def admit(stored: Record[Ledger], subject: str, limit: int, now: float) -> None:
    """Returns only if what belongs to this subject may be destroyed now."""
    ledger = await stored.read()
    if now < ledger.open_until:
        return
    recent = {name: at for name, at in ledger.recent.items() if now - at < WINDOW_SECONDS}
    if not ledger.stopped_at and subject not in recent:
        recent[subject] = now
        ledger = Ledger(recent, stopped_at=int(now) if len(recent) > limit else 0)
        await stored.write(ledger)
    if ledger.stopped_at:
        raise Stopped(
            f"more than {limit} objects were to lose something within an hour, with no deletion to explain it"
        )
    if (remaining := recent[subject] + NOTICE_SECONDS - now) > 0:
        raise Postponed(min(remaining, NOTICE_SECONDS))
