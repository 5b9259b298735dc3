"""Objects that we make, and strangers that could have their names."""

import re

from fantail import queries, well_known
from fantail.objects import Key, Object, annotations_of, dig, labels_of, name_of, namespace_of, non_empty, pick
from fantail.queries import Query
from fantail.settings import ProxySettings
from fantail_watcher.cache import WHOLE, Part, Projection

_IDENTITY = ("name", "namespace", "uid", "deletionTimestamp")
_METADATA = (*_IDENTITY, "generation", "creationTimestamp", "labels", "finalizers", "ownerReferences")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"  # A copy of the object, data included.
_POLICY_NAME = re.compile(r"ts-(?:ingress|egress)-(.+)")


def strip(obj: Object, *fields: str) -> Object:
    """An object's identity and the given fields. Its resourceVersion is kept apart, so that it wakes nobody."""
    annotations = {name: value for name, value in annotations_of(obj).items() if name != _LAST_APPLIED}
    metadata = pick(obj["metadata"], *_METADATA) | non_empty(annotations=annotations)
    return {"kind": obj["kind"], "metadata": metadata} | pick(obj, *fields)


def stranger(obj: Object) -> Object:
    """Enough to tell that a name is taken."""
    return {"kind": obj["kind"], "metadata": pick(obj["metadata"], *_IDENTITY)}


def by_name(obj: Object) -> Query:
    return queries.named(obj["kind"], name_of(obj), namespace_of(obj))


def index(body: Object, settings: ProxySettings, *terms: Query, **parts: Part) -> Projection:
    """File an object by name and, if it is in our namespace, under the parent that its labels name."""
    parent = well_known.parent_of(body) if namespace_of(body) == settings.namespace else None
    family = (queries.children_of(parent),) if parent else ()
    return Projection({WHOLE: Part(body, (by_name(body), *family, *terms)), **parts}, (parent,) if parent else ())


def child(obj: Object, settings: ProxySettings) -> Projection:
    if not well_known.parent_of(obj) and labels_of(obj).get(well_known.MANAGED) != "true":
        return index(stranger(obj), settings)
    body = strip(obj, "spec", "rules", "subjects", "roleRef")
    if obj["kind"] == "StatefulSet" and dig(obj, "status", "observedGeneration") == obj["metadata"].get("generation"):
        body["status"] = pick(obj.get("status"), "updateRevision")
    if obj["kind"] == "StatefulSet" and (turn := well_known.read_record(obj, well_known.ROLLOUT, well_known.Turn)):
        found = index(body, settings, turn=Part(strip(obj), (queries.turns_in(turn.proxy_class),)))
        return found._replace(wakes=(*found.wakes, Key("Rollout", "", turn.proxy_class)))
    return index(body, settings)


def endpoint_slice(obj: Object, settings: ProxySettings) -> Projection | None:
    labels = labels_of(obj)
    ours = namespace_of(obj) == settings.namespace
    if ours and labels.get(well_known.SLICE_MANAGER) != "endpointslice-controller.k8s.io" and well_known.parent_of(obj):
        return index(strip(obj, "addressType", "ports", "endpoints"), settings)
    if well_known.SERVICE_NAME not in labels:
        return None
    ready = [address for entry in obj.get("endpoints") or [] if _serves(entry) for address in entry["addresses"]]
    # Elsewhere the addresses change with every rollout, and all that matters is whether there is one.
    body = {
        "service": labels[well_known.SERVICE_NAME],
        "ready": bool(ready),
        "addresses": sorted(ready) if ours else [],
    }
    return Projection({"ready": Part(body, (queries.slices_of(labels[well_known.SERVICE_NAME], namespace_of(obj)),))})


def _serves(endpoint: Object) -> bool:
    state = endpoint.get("conditions") or {}
    return state.get("ready") is not False and state.get("serving") is not False and not state.get("terminating")


def admission_policy(obj: Object, _settings: ProxySettings) -> Projection | None:
    match = _POLICY_NAME.fullmatch(name_of(obj))
    if not match:
        return None
    return Projection({WHOLE: Part(strip(obj, "spec"), (by_name(obj),))}, (well_known.policy_key(match[1]),))
