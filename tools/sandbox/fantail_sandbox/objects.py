"""Kubernetes objects as plain dictionaries."""

import base64
from collections.abc import Mapping
from typing import Any

Object = dict[str, Any]

NAMESPACE = "tailscale"
SIMULATED = {"fantail/simulated": "true"}


def ref(obj: Object) -> str:
    """`namespace/name`, or the bare name of a cluster-scoped object."""
    meta = obj["metadata"]
    return f"{meta['namespace']}/{meta['name']}" if meta.get("namespace") else str(meta["name"])


def labels(obj: Object) -> dict[str, str]:
    return obj["metadata"].get("labels") or {}


def annotations(obj: Object) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def parent(obj: Object) -> str:
    return labels(obj).get("tailscale.com/parent-resource", "")


def conditions(obj: Object) -> list[Object]:
    return obj.get("status", {}).get("conditions") or []


def is_child(obj: Object) -> bool:
    """Whether an operator made it, rather than a user or one of Kubernetes' controllers."""
    if obj["kind"] in ("Pod", "Event") or obj["metadata"].get("namespace") != NAMESPACE:
        return False
    marks = labels(obj)
    if marks.get("endpointslice.kubernetes.io/managed-by") == "endpointslice-controller.k8s.io":
        return False
    managed_by = marks.get("app.kubernetes.io/managed-by")
    return marks.get("tailscale.com/managed") == "true" or managed_by == "tailscale-operator"


def is_claim(obj: Object) -> bool:
    return "fantail/claim" in labels(obj) and obj["metadata"].get("namespace") == NAMESPACE


def is_device_record(obj: Object) -> bool:
    return "fantail/device-record" in labels(obj) and obj["metadata"].get("namespace") == NAMESPACE


def is_made(obj: Object) -> bool:
    """Whether it must go once the users' objects have."""
    return is_child(obj) or is_claim(obj) or is_device_record(obj) or obj["kind"] == "Pod"


def backed_up(obj: Object) -> Object:
    """As a backup tool would create it again: without its identity, owners and status."""
    kept = ("name", "namespace", "labels", "annotations", "finalizers")
    metadata = {field: value for field, value in obj["metadata"].items() if field in kept}
    return {field: value for field, value in obj.items() if field != "status"} | {"metadata": metadata}


def decoded(obj: Object) -> dict[str, str]:
    """The contents of a Secret or ConfigMap, as text."""
    plain, binary = ({}, "data") if obj.get("kind") == "Secret" else (obj.get("data", {}), "binaryData")
    return plain | {key: base64.b64decode(value or "").decode() for key, value in obj.get(binary, {}).items()}


def encoded(data: Mapping[str, str | None]) -> Object:
    """A merge patch for a Secret's contents. `None` removes a key."""
    return {"data": {key: text and base64.b64encode(text.encode()).decode() for key, text in data.items()}}
