"""Konnectivity's egress selector ConfigMap, for Kamaji's TenantControlPlanes.

Kamaji restores any difference, so the bytes, labels and owner must be exactly its own.
"""

import hashlib
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import yaml

from fantail.conditions import Event
from fantail.objects import Key, Object, annotations_of, dig, digest, is_deleting, key_of, uid_of
from fantail.plan import Delete, Ensure, Plan
from fantail.resources import manifest, owned_by
from fantail.view import View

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
    plane: Object | None
    config_map: Object | None


async def observe(read: Callable[[Key], Awaitable[Object | None]], view: View, key: Key) -> Snapshot:
    """The watcher knows only labelled ConfigMaps, so one that it lacks is read live."""
    plane, name = await view.get(key), Key("ConfigMap", key.namespace, f"{key.name}-{COMPONENT}")
    found = await view.get(name)
    if plane and found is None and _is_on(plane) and (live := await read(name)):
        found = live | {"data": {file: f"sha256:{digest(text)}" for file, text in (live.get("data") or {}).items()}}
    return Snapshot(plane, found)


def plan(seen: Snapshot) -> Plan:
    plane, found = seen
    if plane is None or is_deleting(plane) or PAUSED in annotations_of(plane):
        return Plan()
    plan, status = Plan(subject=plane), dig(plane, "status", "addons", "konnectivity")
    owners = [owner for owner in dig(found, "metadata", "ownerReferences") or [] if owner.get("controller")]
    if found and owners and owners[0]["uid"] != uid_of(plane):
        plan.waiting = f"{key_of(found)} is controlled by {owners[0]['kind']} {owners[0]['name']}, so it is left alone"
        plan.events.append(Event("ConfigMapTaken", plan.waiting))
    elif _is_on(plane):
        wanted = _config_map(plane, found)
        plan.steps.append(Ensure(wanted, found))
        # The CRD requires `enabled`, but its value is Kamaji's to set.
        ours = {"configMap": {"name": key_of(wanted).name, "checksum": CHECKSUM}} | (
            {} if status else {"enabled": False}
        )
        plan.report(addons={"konnectivity": ours})
    else:
        plan.steps += [Delete(found)] if found else []
        plan.report(addons={"konnectivity": {"configMap": {"name": None, "checksum": None}}})
    return plan


def _is_on(plane: Object) -> bool:
    return bool(plane["spec"]["konnectivity"])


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
