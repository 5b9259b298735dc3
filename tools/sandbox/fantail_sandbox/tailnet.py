"""The state of one simulated tailnet."""

import hashlib
import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from fantail_sandbox.objects import Object

SUFFIX = "otter-owl.ts.net"
DEFAULT_KEY_LIFE = timedelta(days=90)


def addresses(name: str) -> list[str]:
    """The tailnet addresses of a device or Tailscale Service, the same in every run."""
    a, b, c, d, e = hashlib.sha256(name.encode()).digest()[:5]
    return [f"100.{64 + a % 64}.{b}.{c}", f"fd7a:115c:a1e0::{d + 256:x}:{e + 256:x}"]


def timestamp(later: timedelta = timedelta()) -> str:
    return (datetime.now(UTC) + later).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass
class Tailnet:
    client_id: str
    secret: str = field(init=False)
    devices: dict[str, Object] = field(default_factory=dict)  # By node ID.
    services: dict[str, Object] = field(default_factory=dict)  # By `svc:` name.
    unused_keys: dict[str, Object] = field(default_factory=dict)  # By key ID.
    minted: list[Object] = field(default_factory=list)  # Every key, used or not.
    logins: int = 0

    def __post_init__(self) -> None:
        self.restore_secret()

    def restore_secret(self) -> None:
        self.secret = f"{self.client_id}-secret"

    def clear(self) -> None:
        for records in (self.devices, self.services, self.unused_keys, self.minted):
            records.clear()
        self.logins = 0

    def mint(self, request: Object) -> Object:
        key_id = f"k{secrets.token_hex(5)}CNTRL"
        life = timedelta(seconds=request.get("expirySeconds") or 0) or DEFAULT_KEY_LIFE
        key = request | {"id": key_id, "key": f"tskey-auth-{key_id}-{secrets.token_hex(12)}", "keyType": "auth"}
        key |= {"created": timestamp(), "expires": timestamp(life)}
        self.unused_keys[key_id] = key
        self.minted.append(key)
        return key

    def expire_keys(self) -> None:
        for key in self.unused_keys.values():
            key["expires"] = timestamp(timedelta(seconds=-1))

    def login(self, auth_key: str, hostname: str) -> Object | None:
        """Spend an auth key on a new device. None if the key is unknown, spent or expired."""
        key = next((key for key in self.unused_keys.values() if key["key"] == auth_key), None)
        if key is None or key["expires"] <= timestamp():
            return None
        del self.unused_keys[key["id"]]
        return self.add_device(hostname, key["capabilities"]["devices"]["create"]["tags"])

    def add_device(self, hostname: str, tags: list[str]) -> Object:
        self.logins += 1
        device: Object = {"id": str(self.logins), "nodeId": f"n{secrets.token_hex(6)}CNTRL", "tags": tags}
        device |= {"addresses": addresses(hostname), "created": timestamp(), "lastSeen": timestamp()}
        device["connectedToControl"] = False
        self.set_hostname(device, hostname)
        self.devices[device["nodeId"]] = device
        return device

    def set_hostname(self, device: Object, hostname: str) -> None:
        """The device's name follows its hostname, with a number added where that is taken."""
        if device.get("hostname") == hostname:
            return
        taken = {other["name"] for other in self.devices.values() if other is not device}
        names = (f"{hostname.lower()}{f'-{n}' if n else ''}.{SUFFIX}" for n in range(len(taken) + 1))
        device |= {"hostname": hostname, "name": next(name for name in names if name not in taken)}
