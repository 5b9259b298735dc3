"""Kubernetes objects are plain JSON dictionaries. These read and name them."""

import hashlib
from typing import Any, NamedTuple

import msgspec

Object = dict[str, Any]


class Key(NamedTuple):
    """Names something to reconcile. Cluster-scoped things have an empty namespace."""

    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {'/'.join(filter(None, [self.namespace, self.name]))}".strip()


def key_of(obj: Object) -> Key:
    return Key(obj["kind"], namespace_of(obj), name_of(obj))


def name_of(obj: Object) -> str:
    return str(obj["metadata"]["name"])


def namespace_of(obj: Object) -> str:
    return str(obj["metadata"].get("namespace", ""))


def uid_of(obj: Object) -> str:
    return str(obj["metadata"].get("uid", ""))


def labels_of(obj: Object | None) -> dict[str, str]:
    return (obj["metadata"].get("labels") or {}) if obj else {}


def annotations_of(obj: Object | None) -> dict[str, str]:
    return (obj["metadata"].get("annotations") or {}) if obj else {}


def finalizers_of(obj: Object | None) -> list[str]:
    return (obj["metadata"].get("finalizers") or []) if obj else []


def generation_of(obj: Object | None) -> int:
    return int(obj["metadata"].get("generation", 0)) if obj else 0


def version_number(resource_version: str) -> int:
    """Versions are etcd's revisions, so they grow unless etcd is restored."""
    return int(resource_version) if resource_version.isdecimal() else 0


def created_at(obj: Object) -> str:
    return str(obj["metadata"].get("creationTimestamp", ""))


def is_deleting(obj: Object) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def age_order(obj: Object) -> tuple[str, Key]:
    """Sorts the oldest first. Timestamps have whole seconds, so the key settles ties."""
    return created_at(obj), key_of(obj)


def dig(value: Any, *path: str) -> Any:
    """The value at a path, or None where any part of it is missing."""
    for part in path:
        if not isinstance(value, dict):
            return None
        value = value.get(part)
    return value


def pick(value: Object | None, *names: str) -> Object:
    return {name: value[name] for name in names if name in value} if value else {}


def non_empty(**fields: Any) -> Object:
    """The fields that are not empty."""
    return {name: value for name, value in fields.items() if value}


def to_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def json_object(text: str | None) -> Object:
    """The JSON object in a text that others may have damaged; anything else gives an empty one."""
    try:
        return msgspec.json.decode(text, type=dict[str, Any]) if text else {}
    except (msgspec.DecodeError, RecursionError):
        return {}


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def host_port(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
