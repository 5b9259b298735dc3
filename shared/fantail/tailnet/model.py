"""What a control server holds, in one shape for every flavour."""

from typing import Any

from msgspec import Struct, field


class AuthKey(Struct, frozen=True, kw_only=True):
    id: str
    key: str

    def __repr__(self) -> str:
        return f"AuthKey(id={self.id!r})"

    def __rich_repr__(self) -> list[tuple[str, str]]:
        # Rich prefers this to repr(), and msgspec's own lists every field.
        return [("id", self.id)]


class Device(Struct, frozen=True, kw_only=True):
    node_id: str
    hostname: str = ""
    name: str = ""  # An FQDN on Tailscale, a bare label on Headscale.
    addresses: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    online: bool = False
    last_seen: str = ""
    endpoints: list[str] = field(default_factory=list)  # Filled only on request.
    is_expired: bool = False  # Its own key, so that it cannot log in again as it is.

    def is_abandoned(self, own_tag: str) -> bool:
        """Only a time of last contact proves that the server says offline, and does not just say nothing."""
        return own_tag in self.tags and not self.online and bool(self.last_seen)


def label_of(name: str) -> str:
    """The part of a device's name that is unique in its tailnet."""
    return name.partition(".")[0].lower()


def route_approvals(advertised: list[str] | None, approved: list[str] | None) -> dict[str, bool] | None:
    if advertised is None and approved is None:
        return None
    return {route: route in (approved or ()) for route in advertised or ()}


class TailscaleService(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    addrs: list[str] = field(default_factory=list)  # Assigned by the server; an update must echo them.
    ports: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    comment: str = ""
    annotations: dict[str, str] = field(default_factory=dict)
    # Such as `displayName`. A write replaces the whole Tailscale Service, so an update must echo these too.
    unknown_fields: dict[str, Any] = field(default_factory=dict)
