"""Keys that stand for no single object. Each has a controller, as a kind does."""

import msgspec

from fantail.objects import Key
from fantail_kinds.declaration import ParentLabels

INSTALLATION = Key("Installation", "", "fantail")
DNS_RECORDS = Key("DNSRecords", "", "dnsrecords")

ABANDONED_CLAIMS = "AbandonedClaims"
AUDIT = "Audit"
DEVICE_RECORD = "DeviceRecord"
GATES = "Gates"
LATE_TARGETS = "LateTargets"
POLICIES = "Policies"
REMOUNTS = "Remounts"
ROLLOUT = "Rollout"

KINDS = (
    *(INSTALLATION.kind, DNS_RECORDS.kind),
    *(ABANDONED_CLAIMS, AUDIT, DEVICE_RECORD, GATES, LATE_TARGETS, POLICIES, REMOUNTS, ROLLOUT),
)
_API_PROXY_SECRETS = "operator-apiserver-proxy-(0|0-config|door)"
CHILD_LABELS = {INSTALLATION.kind: ParentLabels("installation", secret_names=_API_PROXY_SECRETS)}


def abandoned_claims(group: str) -> Key:
    return Key(ABANDONED_CLAIMS, "", group)


def audit(tailnet: str) -> Key:
    return Key(AUDIT, "", tailnet)


def device_record(parent_uid: str) -> Key:
    return Key(DEVICE_RECORD, "", parent_uid)


def gates(group: str) -> Key:
    return Key(GATES, "", group)


def late_targets(group: str) -> Key:
    return Key(LATE_TARGETS, "", group)


def policies(namespace: str) -> Key:
    return Key(POLICIES, "", namespace)


def remounts(parent: Key) -> Key:
    return Key(REMOUNTS, parent.namespace, f"{parent.kind}.{parent.name}")


def rollout(proxy_class: str) -> Key:
    return Key(ROLLOUT, "", proxy_class)


PERMANENT = frozenset([INSTALLATION, DNS_RECORDS, audit("")])  # They run though no object wakes them.


class Turn(msgspec.Struct, frozen=True, omit_defaults=True):
    """The `fantail/rollout` annotation: a StatefulSet's place in its class's rollout."""

    proxy_class: str
    batch: int
    queued: int = 0  # When.
    granted: int = 0  # When.
    is_untaken: bool = False  # It was granted, but the new template has not been written yet.
