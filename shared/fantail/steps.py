"""The steps that a plan can hold. Each is plain data, which only the applier acts on."""

import msgspec

from fantail import well_known
from fantail.evidence import Evidence
from fantail.objects import Key, Object, key_of
from fantail.tailnet.model import TailscaleService

KEY_LIFETIME = 24 * 3600  # A key that a crash orphans is gone within a day.


# What cannot be undone. None of these is a step: a plan can hold one only inside a `Destroy`.


class DeleteDevice(msgspec.Struct, frozen=True):
    tailnet: str  # Names a Tailnet. Empty is the operator's own.
    node_id: str


class LogOut(msgspec.Struct, frozen=True):
    """Delete the device that this very Secret holds at that moment."""

    tailnet: str
    state: Object


class DeleteService(msgspec.Struct, frozen=True):
    """Give up a Tailscale Service, if its owners are still as they were seen."""

    tailnet: str
    service: TailscaleService
    remainder: TailscaleService | None = None  # What other clusters keep, if it is theirs too.


class DeleteSecret(msgspec.Struct, frozen=True):
    """Only at the resourceVersion that was seen."""

    secret: Object


class Destroy(msgspec.Struct, frozen=True):
    action: DeleteDevice | LogOut | DeleteService | DeleteSecret
    evidence: Evidence

    @property
    def what(self) -> str:
        match self.action:
            case DeleteDevice(_, node_id):
                return f"tailnet: device {node_id}"
            case LogOut(_, state):
                return f"tailnet: the device of {key_of(state)}"
            case DeleteService(_, service, remainder):
                return f"tailnet: this cluster's share of {service.name}" if remainder else f"tailnet: {service.name}"
            case DeleteSecret(secret):
                return str(key_of(secret))


# What can.


class MintKey(msgspec.Struct, frozen=True):
    """Mint a key for a Secret's placeholder."""

    tailnet: str
    tags: list[str]
    reissues: int = 0
    replaces: Destroy | None = None  # The old device, which goes once there is a key for a new one.


class AuthKeyRecord(msgspec.Struct, frozen=True):
    """The `fantail/key` annotation."""

    id: str = ""
    minted: int = 0
    reissues: int = 0

    @classmethod
    def read(cls, secret: Object | None) -> "AuthKeyRecord":
        return well_known.read_record(secret, well_known.KEY, cls) or cls()


class Ensure(msgspec.Struct, frozen=True):
    """Create an object, or change the fields that `wanted` has. The data of Secrets and ConfigMaps is text."""

    wanted: Object
    current: Object | None
    mint: MintKey | None = None
    is_race: bool = False  # Another run may take what it asks for, so no key is minted until it has worked.


class Patch(msgspec.Struct, frozen=True):
    """Merge-patch an object, if it is still as it was seen."""

    current: Object
    change: Object
    subresource: str = ""
    occasion: str = ""  # The same change on another occasion is no sign that something keeps undoing it.


class Delete(msgspec.Struct, frozen=True):
    """Delete this very object, and not a successor of the same name."""

    current: Object
    foreground: bool = False
    if_unchanged: bool = False  # Only at the resourceVersion that was seen.

    def __post_init__(self) -> None:
        if self.current["kind"] == "Secret":
            raise TypeError("a Secret cannot be made again, so deleting one takes a Destroy with its evidence")


class AssertUnchanged(msgspec.Struct, frozen=True):
    """Go on only if a live read agrees with the view."""

    key: Key
    current: Object | None


class RevokeUnusedKey(msgspec.Struct, frozen=True):
    """Revoke the auth key that a config Secret holds at that moment."""

    tailnet: str
    config: Key


class RevokeKey(msgspec.Struct, frozen=True):
    tailnet: str
    key_id: str


class RehearseKey(msgspec.Struct, frozen=True):
    """Go on only if the tailnet gives a key for these tags. It is revoked at once."""

    tailnet: str
    secret: Key
    tags: list[str]


class Retag(msgspec.Struct, frozen=True):
    tailnet: str
    node_id: str
    tags: list[str]


class Rename(msgspec.Struct, frozen=True):
    tailnet: str
    node_id: str
    name: str


class PutService(msgspec.Struct, frozen=True):
    tailnet: str
    service: TailscaleService


KubernetesStep = Ensure | Patch | Delete | AssertUnchanged
TailnetStep = RevokeUnusedKey | RevokeKey | RehearseKey | Retag | Rename | PutService
Step = KubernetesStep | TailnetStep | Destroy
