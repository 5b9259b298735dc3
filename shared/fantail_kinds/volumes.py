"""The records and views by which a changed config is followed into its Pods. The task `remounts` acts on them."""

import msgspec

from fantail.objects import Key, digest


class Change(msgspec.Struct, frozen=True):
    """The `fantail/changed` annotation of a Secret or ConfigMap that Pods mount."""

    number: int
    pods: list[str]  # The UIDs of those that may have the old files. A later Pod starts with the new ones.


class Remount(msgspec.Struct, frozen=True, omit_defaults=True):
    """The `fantail/remount` annotation of a Pod. Only its changing matters to the kubelet."""

    changes: str  # A digest of those that it was made for.
    attempts: int
    at: float
    was_behind: bool = False  # The proxy reported an older config then, so its report will tell when that ends.


class Reported(msgspec.Struct, frozen=True, omit_defaults=True):
    """Digests of the little that a group's replica reports of its config. Each is empty if there is nothing."""

    entries: str = ""
    advertised: str = ""


class ChangedConfig(msgspec.Struct, frozen=True):
    parent: Key
    key: Key
    uid: str
    change: Change
    entries: str = ""  # Of a group's ConfigMap: what a replica that has it reports.


def fingerprint(value: object) -> str:
    return digest(msgspec.json.encode(value, order="sorted").decode())[:16] if value else ""
