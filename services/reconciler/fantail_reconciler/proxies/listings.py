"""A device listing of the last few seconds, so that a thousand new proxies do not fetch one each."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import anyio

from fantail.tailnet.model import Device

if TYPE_CHECKING:
    from fantail.tailnet.client import TailnetClient

FRESH_SECONDS = 3.0


@dataclass
class _Listing:
    lock: anyio.Lock = field(default_factory=anyio.Lock)
    taken_at: float = -math.inf
    devices: list[Device] = field(default_factory=list)


_listings: "WeakKeyDictionary[TailnetClient, _Listing]" = WeakKeyDictionary()


async def recent_devices(client: "TailnetClient") -> list[Device]:
    listing = _listings.setdefault(client, _Listing())
    async with listing.lock:
        if anyio.current_time() - listing.taken_at > FRESH_SECONDS:
            listing.devices, listing.taken_at = await client.list_devices(), anyio.current_time()
    return listing.devices
