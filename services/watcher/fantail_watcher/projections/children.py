"""Objects that we make, and strangers that could have their names."""

import re

from fantail import marks, queries
from fantail.objects import Key, Object, annotations_of, dig, labels_of, name_of, namespace_of, pick, present
from fantail.queries import Query
from fantail.settings import ProxySettings
from fantail_watcher.cache import WHOLE, Part, Projection

_IDENTITY = ("name", "namespace", "uid", "deletionTimestamp")
_METADATA = (*_IDENTITY, "generation", "creationTimestamp", "labels", "finalizers", "ownerReferences")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"  # A copy of the object, data included.
_POLICY_NAME = re.compile(r"ts-(?:ingress|egress)-(.+)")


def slim(obj: Object, *fields: str) -> Object:
    """An object's identity and the given fields. Its resourceVersion is kept apart, so that it wakes nobody."""
    annotations = {name: value for name, value in annotations_of(obj).items() if name != _LAST_APPLIED}
    metadata = pick(obj["metadata"], *_METADATA) | present(annotations=annotations)
    return {"kind": obj["kind"], "metadata": metadata} | pick(obj, *fields)


def stranger(obj: Object) -> Object:
    """Enough to tell that a name is taken."""
    return {"kind": obj["kind"], "metadata": pick(obj["metadata"], *_IDENTITY)}


def by_name(obj: Object) -> Query:
    return queries.named(obj["kind"], name_of(obj), namespace_of(obj))


def filed(body: Object, settings: ProxySettings, *terms: Query, **parts: Part) -> Projection:
    """File an object by name and, if it is in our namespace, under the parent that its labels name."""
    parent = marks.parent_of(body) if namespace_of(body) == settings.namespace else None
    family = (queries.children_of(parent),) if parent else ()
    return Projection({WHOLE: Part(body, (by_name(body), *family, *terms)), **parts}, (parent,) if parent else ())


def child(obj: Object, settings: ProxySettings) -> Projection:
    if not marks.parent_of(obj) and labels_of(obj).get(marks.MANAGED) != "true":
        return filed(stranger(obj), settings)
    body = slim(obj, "spec", "rules", "subjects", "roleRef")
    if obj["kind"] == "StatefulSet" and dig(obj, "status", "observedGeneration") == obj["metadata"].get("generation"):
        body["status"] = pick(obj.get("status"), "updateRevision")
    if obj["kind"] == "StatefulSet" and (turn := marks.read_record(obj, marks.ROLLOUT, marks.Turn)):
        found = filed(body, settings, turn=Part(slim(obj), (queries.turns_in(turn.proxy_class),)))
        return found._replace(wakes=(*found.wakes, Key("Rollout", "", turn.proxy_class)))
    return filed(body, settings)


def endpoint_slice(obj: Object, settings: ProxySettings) -> Projection | None:
    labels = labels_of(obj)
    ours = namespace_of(obj) == settings.namespace
    if ours and labels.get(marks.SLICE_MANAGER) != "endpointslice-controller.k8s.io" and marks.parent_of(obj):
        return filed(slim(obj, "addressType", "ports", "endpoints"), settings)
    if marks.SERVICE_NAME not in labels:
        return None
    ready = [address for entry in obj.get("endpoints") or [] if _serves(entry) for address in entry["addresses"]]
    # Elsewhere the addresses change with every rollout, and all that matters is whether there is one.
    body = {"service": labels[marks.SERVICE_NAME], "ready": bool(ready), "addresses": sorted(ready) if ours else []}
    return Projection({"ready": Part(body, (queries.slices_of(labels[marks.SERVICE_NAME], namespace_of(obj)),))})


def _serves(endpoint: Object) -> bool:
    state = endpoint.get("conditions") or {}
    return state.get("ready") is not False and state.get("serving") is not False and not state.get("terminating")


def admission_policy(obj: Object, _settings: ProxySettings) -> Projection | None:
    match = _POLICY_NAME.fullmatch(name_of(obj))
    if not match:
        return None
    return Projection({WHOLE: Part(slim(obj, "spec"), (by_name(obj),))}, (marks.policy_key(match[1]),))
