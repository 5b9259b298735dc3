"""What the resources' indexers share."""

from fantail import well_known
from fantail.index import WHOLE, Part, Projection, Query, Stored, named, part
from fantail.objects import Key, Object, annotations_of, dig, finalizers_of, key_of, labels_of, non_empty, pick, uid_of
from fantail.settings import ProxySettings
from fantail_kinds import queries, tasks, volumes

_IDENTITY = ("name", "namespace", "uid", "deletionTimestamp")
_METADATA = (*_IDENTITY, "generation", "creationTimestamp", "labels", "finalizers", "ownerReferences")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"  # A copy of the object, data included.


def strip(obj: Object, *fields: str) -> Object:
    """An object's metadata and the given fields. Its resourceVersion is kept apart, so that it wakes nobody."""
    annotations = {name: value for name, value in annotations_of(obj).items() if name != _LAST_APPLIED}
    metadata = pick(obj["metadata"], *_METADATA) | non_empty(annotations=annotations)
    return {"kind": obj["kind"], "metadata": metadata} | pick(obj, *fields)


def identity(obj: Object) -> Object:
    """Enough to tell that a name is taken, and to delete it."""
    return {"kind": obj["kind"], "metadata": pick(obj["metadata"], *_IDENTITY)}


def as_child(body: Object, parent: Key | None, *more: Query[Stored], **parts: Part) -> Projection:
    """File an object by name, and under its parent if it has one."""
    if parent is None:
        return Projection({WHOLE: part(Stored(body), named(key_of(body)), *more), **parts})
    whole = part(Stored(body), named(key_of(body)), queries.children_of(parent), *more)
    return Projection({WHOLE: whole, **parts}, wakes=(parent,))


def with_change(projection: Projection, config: Object, parent: Key, entries: str = "") -> Projection:
    """A Secret or ConfigMap that changed under running Pods also wakes the task that hurries their kubelets."""
    change = well_known.read_record(config, well_known.CHANGED, volumes.Change)
    if change is None:
        return projection
    task, changed = (
        tasks.remounts(parent),
        volumes.ChangedConfig(parent, key_of(config), uid_of(config), change, entries),
    )
    projection.parts["change"] = part(changed, queries.changed_configs(task))
    return projection._replace(wakes=(*projection.wakes, task))


def breach_parts(child: Object, owner: Key) -> dict[str, Part]:
    policies = well_known.read_record(child, well_known.BREACH, list[str])
    return {"breach": part(owner, *map(queries.breaches_of, policies))} if policies else {}


def index_child(obj: Object, parent: Key | None, _settings: ProxySettings) -> Projection:
    """For a kind that we make, and that says nothing which a planner needs beyond that."""
    if parent is None and labels_of(obj).get(well_known.MANAGED) != "true":
        return as_child(identity(obj), None)
    return as_child(strip(obj, "spec", "rules", "subjects", "roleRef", "imagePullSecrets"), parent)


def index_custom(obj: Object, _parent: Key | None, _settings: ProxySettings) -> Projection:
    """For a kind that users write. It wakes its own key."""
    key = key_of(obj)
    outline = strip(obj, "spec")
    annotations_of(outline).pop(well_known.DEVICES, None)
    parts = {
        WHOLE: part(Stored(strip(obj, "spec", "status")), named(key)),
        "outline": part(Stored(outline), queries.outline(key.kind, key.name), queries.every(key.kind, key.namespace)),
    }
    tailnet = dig(obj, "spec", "tailnet")
    if tailnet and well_known.FINALIZER in finalizers_of(obj):
        parts["tailnet"] = part(key, queries.users_of(tailnet))
    return Projection(parts, wakes=(key,))


def spec_references(obj: Object, _settings: ProxySettings, default_class: str = "") -> list[Key]:
    """The Tailnet and ProxyClass that a spec names."""
    names = {"Tailnet": dig(obj, "spec", "tailnet"), "ProxyClass": dig(obj, "spec", "proxyClass") or default_class}
    return [Key(kind, "", name) for kind, name in names.items() if name]


def spec_references_or_default(obj: Object, settings: ProxySettings) -> list[Key]:
    """The same, for a kind that the default class applies to."""
    return spec_references(obj, settings, settings.default_class)
