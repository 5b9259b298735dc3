"""The labels that tie a child to its parent, in both directions."""

import re
from functools import cache

from fantail import well_known
from fantail.objects import Key, Object, annotations_of, labels_of, name_of
from fantail_kinds import tasks
from fantail_kinds.declaration import AppLabels, ParentLabels
from fantail_kinds.registry import RESOURCES

LONGEST_STEM = 43  # A StatefulSet's name must leave room for the hash in its Pods' labels.

CHILD_LABELS = {kind: one.child_labels for kind, one in RESOURCES.items() if one.child_labels} | tasks.CHILD_LABELS

_PARENT_LABELS = {kind: labels for kind, labels in CHILD_LABELS.items() if isinstance(labels, ParentLabels)}
_BY_TYPE = {labels.type: kind for kind, labels in _PARENT_LABELS.items()}
_BY_METRICS_TYPE = {name: kind for kind, labels in _PARENT_LABELS.items() for name in labels.metrics_types}
_BY_APP = {labels.name: kind for kind, labels in CHILD_LABELS.items() if isinstance(labels, AppLabels)}


def child_labels(parent: Key) -> dict[str, str]:
    return CHILD_LABELS[parent.kind].of(parent)


def metrics_type(parent: Key) -> str:
    return _PARENT_LABELS[parent.kind].metrics_types[0]


def child_metadata(parent: Key, labels: dict[str, str] | None = None) -> Object:
    """What lets a child be traced to its parent."""
    is_shortened = len(parent.name) > well_known.LONGEST_LABEL_VALUE
    annotations = {well_known.FULL_PARENT_NAME: parent.name} if is_shortened else {}
    return {"labels": child_labels(parent) | (labels or {}), "annotations": annotations}


def parent_of(child: Object, proxies_namespace: str) -> Key | None:
    """The parent that a child's labels name. A Pod's long parent name stays shortened."""
    if child["metadata"].get("namespace") != proxies_namespace:  # Elsewhere, tenants can copy the labels.
        return None
    kind, namespace, name = _named_parent(child)
    if kind not in CHILD_LABELS or not name:
        return None
    is_namespaced = kind in RESOURCES and RESOURCES[kind].namespaced
    name = annotations_of(child).get(well_known.FULL_PARENT_NAME, name)
    parent = Key(kind, namespace if is_namespaced else "", name)
    return None if child.get("kind") == "Secret" and _is_copy(child, parent) else parent


def stem_of(parent: Key, length: int = LONGEST_STEM) -> str:
    """As much of its name as goes into its children's."""
    return parent.name[:length].replace(".", "-")


def _is_copy(secret: Object, parent: Key) -> bool:
    """Labels come along when someone saves a Secret under another name, and that one is theirs."""
    if domain := labels_of(secret).get(well_known.DOMAIN):
        return domain != well_known.label_value(name_of(secret))
    return not _secret_names(parent.kind).fullmatch(f"{parent.name} {stem_of(parent)} {name_of(secret)}")


@cache
def _secret_names(kind: str) -> re.Pattern[str]:
    """It matches `NAME STEM SECRET`. Compiling a pattern for each parent would take longer than indexing the Secret."""
    pattern = CHILD_LABELS[kind].secret_names.replace("{name}", "(?P=name)").replace("{stem}", "(?P=stem)")
    return re.compile(rf"(?P<name>[^ ]+) (?P<stem>[^ ]+) (?:{pattern})")


def _named_parent(child: Object) -> Key:
    labels = labels_of(child)
    if labels.get(well_known.MANAGED) != "true":
        is_ours = labels.get("app.kubernetes.io/managed-by") == "tailscale-operator"
        kind = _BY_APP.get(labels.get("app.kubernetes.io/name", ""), "") if is_ours else ""
        return Key(kind, "", labels.get("app.kubernetes.io/instance", ""))
    if well_known.METRICS_TARGET in labels:
        kind = _BY_METRICS_TYPE.get(labels.get("ts_proxy_type", ""), "")
        return Key(kind, labels.get("ts_proxy_parent_namespace", ""), labels.get("ts_proxy_parent_name", ""))
    if well_known.PARENT_TYPE in labels:
        kind = _BY_TYPE.get(labels[well_known.PARENT_TYPE], "")
        return Key(kind, labels.get(well_known.PARENT_NAMESPACE, ""), labels.get(well_known.PARENT_NAME, ""))
    return well_known.read_record(child, well_known.MADE_FOR, Key) or Key("", "", "")
