"""What Fantail notes down about devices and orphans."""

import msgspec

from fantail import well_known
from fantail.index import Stored
from fantail.objects import Key, Object, uid_of

FILE = "devices.json"


class DeviceRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    """The `fantail/devices` annotation. Secrets can go before we have read them, and take a device's ID along."""

    uid: str = ""
    tailnet: str = ""
    devices: dict[int, str] = {}
    keys: dict[int, str] = {}


class LastingRecord(msgspec.Struct, frozen=True):
    """A copy in a ConfigMap with no owner, for a parent whose Secrets the garbage collector takes along with it."""

    parent: Key
    record: DeviceRecord


class StoredRecord(Stored, frozen=True):
    lasting: LastingRecord | None = None


def config_map(namespace: str, parent_uid: str) -> Key:
    return Key("ConfigMap", namespace, f"fantail-devices-{parent_uid}")


class OrphanStamp(msgspec.Struct, frozen=True):
    """The `fantail/orphaned` annotation. It names its bearer, so that it means nothing on a restored one."""

    uid: str
    since: int


def orphaned_since(obj: Object) -> int | None:
    stamp = well_known.read_record(obj, well_known.ORPHANED, OrphanStamp)
    return stamp.since if stamp and stamp.uid == uid_of(obj) else None
