"""Which device has a name. The API cannot look one up, so a listing is kept as a hint, which a read confirms."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import anyio

from fantail.tailnet.model import Device, label_of

if TYPE_CHECKING:
    from fantail.tailnet.client import TailnetClient

LISTING_GAP_SECONDS = 3.0  # So that a burst of runs does not fetch one each.


class Holder(NamedTuple):
    device: Device | None = None
    is_known: bool = True  # Otherwise it is too soon for the listing that would tell.


@dataclass
class _Listing:
    lock: anyio.Lock = field(default_factory=anyio.Lock)
    taken_at: float = -math.inf
    node_ids: dict[str, str] = field(default_factory=dict)  # By the first label of the name.


_listings: "WeakKeyDictionary[TailnetClient, _Listing]" = WeakKeyDictionary()


async def holder_of(client: "TailnetClient", hostname: str, *, not_before: float, now: float) -> Holder:
    """Only a listing that began at `not_before` or later shows that nobody has the name."""
    listing = _listings.setdefault(client, _Listing())
    if hostname in listing.node_ids:
        if device := await _confirmed(client, listing, hostname):
            return Holder(device)
        not_before = now  # The name may have passed to another.
    async with listing.lock:
        if listing.taken_at < not_before and now - listing.taken_at >= LISTING_GAP_SECONDS:
            listing.node_ids = {label_of(device.name): device.node_id for device in await client.list_devices()}
            listing.taken_at = now
    if device := await _confirmed(client, listing, hostname):
        return Holder(device)
    return Holder(is_known=listing.taken_at >= not_before)


async def _confirmed(client: "TailnetClient", listing: _Listing, hostname: str) -> Device | None:
    node_id = listing.node_ids.get(hostname)
    device = await client.get_device(node_id) if node_id else None
    return device if device and label_of(device.name) == hostname else None
