"""Konnectivity's egress selector ConfigMap, for Kamaji's TenantControlPlanes.

Kamaji restores any difference, so the bytes, labels and owner must be exactly its own.
"""

import hashlib
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import yaml

from fantail.objects import Key, Object, annotations_of, dig, is_deleting, key_of, uid_of
from fantail.plan import Plan
from fantail.problems import warning
from fantail.steps import Delete, Ensure
from fantail.view import View
from fantail_kinds import queries
from fantail_kinds.registry import manifest, owned_by
from fantail_kinds.resources import configmap
from fantail_kinds.views import TenantControlPlane

COMPONENT = "konnectivity-egress-selector-configuration"
FILE = "egress-selector-configuration.yaml"
PAUSED = "kamaji.clastix.io/paused"

_CONNECTION = {
    "proxyProtocol": "GRPC",
    "transport": {"uds": {"udsName": "/run/konnectivity/konnectivity-server.socket"}},
}
CONTENT = yaml.safe_dump(
    {
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": _CONNECTION}],
    }
)
CHECKSUM = hashlib.md5(CONTENT.encode(), usedforsecurity=False).hexdigest()


class Snapshot(NamedTuple):
    plane: TenantControlPlane | None
    config_map: Object | None


async def observe(read: Callable[[Key], Awaitable[Object | None]], view: View, key: Key) -> Snapshot:
    """The watcher knows only labelled ConfigMaps, so one that it lacks is read live."""
    plane = await view.first(queries.tenant_control_plane(key))
    name = Key("ConfigMap", key.namespace, f"{key.name}-{COMPONENT}")
    found = await view.get(name)
    if plane and plane.has_konnectivity and found is None and (live := await read(name)):
        found = live | {"data": configmap.digests(live.get("data") or {})}
    return Snapshot(plane, found)


def plan(seen: Snapshot) -> Plan:
    if seen.plane is None or is_deleting(seen.plane.obj) or PAUSED in annotations_of(seen.plane.obj):
        return Plan()
    plane, found = seen.plane.obj, seen.config_map
    plan = Plan(subject=plane)
    owners = [owner for owner in dig(found, "metadata", "ownerReferences") or [] if owner.get("controller")]
    if found and owners and owners[0]["uid"] != uid_of(plane):
        message = f"{key_of(found)} is controlled by {owners[0]['kind']} {owners[0]['name']}, so it is left alone"
        return plan.not_ready(warning(message), "ConfigMapTaken")
    if not seen.plane.has_konnectivity:
        plan.steps += [Delete(found)] if found else []
        plan.report(addons={"konnectivity": {"configMap": {"name": None, "checksum": None}}})
        return plan
    wanted = _config_map(plane, found)
    plan.steps.append(Ensure(wanted, found))
    status: Object = {"configMap": {"name": key_of(wanted).name, "checksum": CHECKSUM}}
    if not dig(plane, "status", "addons", "konnectivity"):
        status["enabled"] = False  # The CRD requires the field, but its value is Kamaji's to set.
    plan.report(addons={"konnectivity": status})
    return plan


def _config_map(plane: Object, found: Object | None) -> Object:
    _, namespace, name = key_of(plane)
    labels = {"project": "kamaji", "name": name, "component": COMPONENT}
    meta = {
        "labels": {f"kamaji.clastix.io/{label}": value for label, value in labels.items()},
        "annotations": {"kamaji.clastix.io/checksum": CHECKSUM},
        "ownerReferences": owned_by(plane),
    }
    data = dict.fromkeys(dig(found, "data") or {}) | {FILE: CONTENT}
    return manifest("ConfigMap", namespace, f"{name}-{COMPONENT}", meta, data=data)
