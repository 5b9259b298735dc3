"""What must be written for an object to be as wanted. Pure, so that `fantail plan` can show it.

Server-side apply does not fit: it refuses duplicate env names, and cannot remove what the official
operator wrote. So objects are created by POST and changed by merge patch.
"""

import msgspec

from fantail import well_known
from fantail.images import Image
from fantail.kube.patches import additions, replacement, without_nulls
from fantail.objects import Object, annotations_of, dig, digest, json_object, non_empty, pick, to_json

WORKLOADS = ("StatefulSet", "Deployment")
# What the API server fills into a Pod template, by field.
POD_DEFAULTS: Object = {
    "apiVersion": "v1",
    "defaultMode": 420,
    "dnsPolicy": "ClusterFirst",
    "protocol": "TCP",
    "resources": {},
    "restartPolicy": "Always",
    "schedulerName": "default-scheduler",
    "securityContext": {},
    "terminationGracePeriodSeconds": 30,
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
}
# Older official releases have others with that prefix, which say nothing of the target.
_TARGETS = tuple(
    well_known.TARGET_PREFIX + name
    for name in ("cluster-ip", "cluster-dns-name", "ts-tailnet-target-ip", "ts-tailnet-target-fqdn")
)
_MAIN_CONTAINERS = ("tailscale", "tailscaled", "k8s-proxy", "recorder", "nameserver")
_MAPS = ("labels", "annotations")
# These are never withdrawn, so recording them would only make every child longer.
_PERMANENT = {
    well_known.MANAGED,
    well_known.PARENT_NAME,
    well_known.PARENT_NAMESPACE,
    well_known.PARENT_TYPE,
    well_known.SECRET_TYPE,
    "app",
}
_UNRECORDED = ("fantail/", "kamaji.clastix.io/")


def creation(wanted: Object) -> Object:
    body: Object = without_nulls(wanted)
    stamps = non_empty(**{well_known.OWNED: _owned_record(wanted)})
    if wanted["kind"] in WORKLOADS:
        stamps[well_known.TEMPLATE] = template_stamp(wanted, 1)
    body["metadata"]["annotations"] = annotations_of(body) | stamps
    return body


def change(current: Object, wanted: Object) -> Object:
    """The merge patch, empty if the object is as wanted."""
    owned = json_object(annotations_of(current).get(well_known.OWNED))
    meta = pick(wanted["metadata"], "ownerReferences") | _maps(wanted["metadata"], owned, "")
    meta["annotations"][well_known.OWNED] = _owned_record(wanted) or None
    if "ownerReferences" in meta:
        meta["ownerReferences"] = _with_other_owners(current, meta["ownerReferences"])
    body = {name: value for name, value in wanted.items() if name not in ("apiVersion", "kind", "metadata")}
    if wanted["kind"] in WORKLOADS:
        return _workload_change(current, wanted, meta, owned)
    if wanted["kind"] in ("Secret", "ConfigMap"):
        body = {
            field: _changed_texts(current.get(field) or {}, body.get(field, {})) for field in ("data", "binaryData")
        }
    elif wanted["kind"] == "Service" and (selector := dig(current, "spec", "selector")):
        body["spec"] = body["spec"] | {"selector": dict.fromkeys(selector) | body["spec"].get("selector", {})}
    return additions(current, body | {"metadata": meta})


def template_stamp(wanted: Object, generation: int) -> str:
    template = msgspec.json.encode(wanted["spec"]["template"], order="sorted").decode()
    return f"{digest(template)[:16]}:{generation}"


def _workload_change(current: Object, wanted: Object, meta: Object, owned: Object) -> Object:
    """Webhooks and the server edit templates, so ours is rewritten only when its stamp is out of date."""
    generation = current["metadata"].get("generation", 1)
    stamp = annotations_of(current).get(well_known.TEMPLATE)
    adjustable = {k: v for k, v in wanted["spec"].items() if k not in ("template", "selector", "serviceName")}
    spec = additions(current["spec"], adjustable)
    if stamp != template_stamp(wanted, generation) and (stamp or not _runs_alike(current, wanted)):
        spec |= non_empty(template=_template_change(current, wanted, owned))
    patch = additions(current, {"metadata": meta}) | non_empty(spec=spec)
    if not patch and stamp == template_stamp(wanted, generation):
        return {}
    # A Deployment counts a change of annotations as a new generation; a StatefulSet does not.
    generation += bool(spec) or wanted["kind"] == "Deployment"
    patch.setdefault("metadata", {}).setdefault("annotations", {})[well_known.TEMPLATE] = template_stamp(
        wanted, generation
    )
    return patch


def restarts(current: Object, wanted: Object) -> bool:
    """Whether we want another Pod template than the one that we last wrote or adopted."""
    if stamp := annotations_of(current).get(well_known.TEMPLATE):
        return stamp.partition(":")[0] != template_stamp(wanted, 0).partition(":")[0]
    return not _runs_alike(current, wanted)


def serves_alike(current: Object, wanted: Object) -> bool:
    """Whether they have the same target and size."""
    targets = [_template_annotations(workload, *_TARGETS) for workload in (current, wanted)]
    return targets[0] == targets[1] and current["spec"]["replicas"] == wanted["spec"]["replicas"]


def _runs_alike(current: Object, wanted: Object) -> bool:
    """Official releases differ in their templates, and adopting one must not restart its Pods."""

    def essence(workload: Object) -> object:
        has_port = any(variable["name"] == "PORT" for variable in main_container(workload).get("env", []))
        return has_port, _template_annotations(workload, well_known.SAFE_ROLLOUTS, well_known.RESTRICTED)

    has_image = Image.of(main_container(current)["image"]).stands_for(Image.of(main_container(wanted)["image"]))
    return has_image and serves_alike(current, wanted) and essence(current) == essence(wanted)


def main_container(workload: Object | None) -> Object:
    """A webhook may have put a sidecar before it."""
    containers: list[Object] = dig(workload, "spec", "template", "spec", "containers") or [{}]
    return next((one for one in containers if one.get("name") in _MAIN_CONTAINERS), containers[0])


def _template_annotations(workload: Object, *names: str) -> Object:
    return pick(dig(workload, "spec", "template", "metadata", "annotations"), *names)


def _template_change(current: Object, wanted: Object, owned: Object) -> Object:
    old, new = current["spec"]["template"], wanted["spec"]["template"]
    meta = new["metadata"] | _maps(new["metadata"], owned, "pod ")
    for name in dig(old, "metadata", "annotations") or {}:
        if name.startswith((well_known.TARGET_PREFIX, "fantail/")):
            meta["annotations"].setdefault(name, None)
    meta["labels"] |= dig(current, "spec", "selector", "matchLabels") or {}  # The selector is immutable.
    return non_empty(metadata=additions(old.get("metadata", {}), meta), spec=replacement(old["spec"], new["spec"]))


def _maps(meta: Object, owned: Object, prefix: str) -> Object:
    """The wanted labels and annotations, with None for those that we set before and want no more."""
    before = {name: found if isinstance(found := owned.get(prefix + name), list) else [] for name in _MAPS}
    return {name: dict.fromkeys(map(str, before[name])) | (meta.get(name) or {}) for name in _MAPS}


def _owned_record(wanted: Object) -> str:
    places = {"": wanted["metadata"], "pod ": dig(wanted, "spec", "template", "metadata") or {}}
    record = {
        prefix + name: sorted(k for k in meta.get(name) or {} if k not in _PERMANENT and not k.startswith(_UNRECORDED))
        for prefix, meta in places.items()
        for name in _MAPS
    }
    return to_json(non_empty(**record)) if any(record.values()) else ""


def _with_other_owners(current: Object, wanted: list[Object]) -> list[Object]:
    others = [owner for owner in current["metadata"].get("ownerReferences", []) if not owner.get("controller")]
    return wanted + others


def _changed_texts(seen: dict[str, str], wanted: dict[str, str | None]) -> dict[str, str | None]:
    return {name: text for name, text in wanted.items() if not _same_text(seen.get(name), text)}


def _same_text(seen: str | None, wanted: str | None) -> bool:
    """A view shows a ConfigMap's values as digests, and JSON may differ in its order alone."""
    if seen is None or wanted is None:
        return seen is wanted
    if seen.startswith("sha256:"):
        return seen == f"sha256:{digest(wanted)}"
    return seen == wanted or bool(json_object(seen) and json_object(seen) == json_object(wanted))
