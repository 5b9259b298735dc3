"""The steps that a plan can hold. Each is plain data, which only the applier acts on."""

import msgspec

from fantail import well_known
from fantail.objects import Key, Object
from fantail.tailnet.model import TailscaleService

KEY_LIFETIME = 24 * 3600  # A key that a crash orphans is gone within a day.


class MintKey(msgspec.Struct, frozen=True):
    """Mint a key for a Secret's placeholder. `tailnet` names a Tailnet; empty is the operator's own."""

    tailnet: str
    tags: list[str]
    reissues: int = 0
    replaces_device: str = ""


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


class Patch(msgspec.Struct, frozen=True):
    """Merge-patch an object, if it is still as it was seen."""

    current: Object
    change: Object
    subresource: str = ""


class Delete(msgspec.Struct, frozen=True):
    """Delete this very object, and not a successor of the same name."""

    current: Object
    foreground: bool = False
    if_unchanged: bool = False  # Only at the resourceVersion that was seen.


class AssertUnchanged(msgspec.Struct, frozen=True):
    """Go on only if a live read agrees with the view. It comes before whatever cannot be undone."""

    key: Key
    current: Object | None


class LogOut(msgspec.Struct, frozen=True):
    """Delete the device, and revoke the unused key, that a replica's Secrets hold at this moment."""

    tailnet: str
    state: Key | None  # None spares the device.
    config: Key


class DeleteDevice(msgspec.Struct, frozen=True):
    tailnet: str
    node_id: str


class RevokeKey(msgspec.Struct, frozen=True):
    tailnet: str
    key_id: str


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


class DeleteService(msgspec.Struct, frozen=True):
    tailnet: str
    name: str


Step = (
    Ensure
    | Patch
    | Delete
    | AssertUnchanged
    | LogOut
    | DeleteDevice
    | RevokeKey
    | Retag
    | Rename
    | PutService
    | DeleteService
)
