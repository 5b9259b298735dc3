"""Makes an egress group's replicas look up their targets' names again.

By itself, containerboot follows only devices that it has found once. It misses a target that appears late, one that
goes, and a Tailscale Service that gets other addresses. But it looks up every name whenever its ConfigMap changes.
"""

import msgspec

from fantail import well_known
from fantail.objects import Key, Object, digest, to_json
from fantail.steps import Patch
from fantail_kinds import group_configs
from fantail_kinds.views import ProxyPod
from fantail_reconciler.proxies import volumes

FILE = "resolve-again"  # Only its changing matters.


class Resolving(msgspec.Struct, frozen=True, omit_defaults=True):
    """The `fantail/resolving` annotation."""

    at: int = 0
    attempts: int = 0  # For these very unresolved names.
    unresolved: str = ""  # Digests of names.
    unlisted: str = ""


def config_map(namespace: str, group: str) -> Key:
    return Key("ConfigMap", namespace, group_configs.config_map_name(group, "egress"))


def record_of(config: Object) -> Resolving:
    return well_known.read_record(config, well_known.RESOLVING, Resolving) or Resolving()


def digest_of(names: set[str]) -> str:
    return digest(to_json(sorted(names)))[:12]


def again(config: Object, record: Resolving, pods: list[ProxyPod]) -> Patch:
    annotations = {well_known.RESOLVING: to_json(record)}
    change = {"metadata": {"annotations": annotations}, "data": {FILE: str(record.at)}}
    return volumes.mark_patch(Patch(config, change), pods)
