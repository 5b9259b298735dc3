"""Recent listings of a Tailscale Service's hosts, so that a burst of runs does not fetch one each."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from fantail.tailnet.client import TailnetClient

HOSTS_FRESH_SECONDS = 30.0


@dataclass
class _Hosts:
    since: float
    by_service: dict[str, dict[str, bool] | None] = field(default_factory=dict)


_hosts: "WeakKeyDictionary[TailnetClient, _Hosts]" = WeakKeyDictionary()


async def recent_hosts(
    client: "TailnetClient", service: str, ours: set[str], now: float, *, fresh: bool
) -> dict[str, bool] | None:
    """Every member runs when a replica comes or goes. Only good news is reused, so that an approval shows at once."""
    if client not in _hosts or now - _hosts[client].since > HOSTS_FRESH_SECONDS:
        _hosts[client] = _Hosts(now)
    known = _hosts[client].by_service
    if service in known and not fresh:
        hosts = known[service]
        if hosts is None or {is_approved for one, is_approved in hosts.items() if one in ours} == {True}:
            return hosts
    known[service] = await client.list_hosts(service)
    return known[service]
