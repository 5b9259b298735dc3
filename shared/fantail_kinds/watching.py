"""What the declarations mean for the watcher: what it lists, how it files it, and who runs it."""

from typing import NamedTuple

from fantail.index import Projection
from fantail.messages import Lane
from fantail.objects import Key, Object
from fantail.settings import ProxySettings
from fantail_kinds.parents import parent_of
from fantail_kinds.registry import RESOURCES


class ListWatch(NamedTuple):
    kind: str
    namespace: str
    labels: str
    fields: str
    is_optional: bool  # The cluster may not serve it.


def list_watches(settings: ProxySettings) -> list[ListWatch]:
    return [
        ListWatch(
            resource.kind,
            settings.namespace if watch.scope == "proxies" else "",
            watch.labels,
            watch.fields.format(namespace=settings.namespace),
            resource.is_optional or resource.crd is not None,
        )
        for resource in RESOURCES.values()
        for watch in resource.watches
        if settings.konnectivity or not watch.for_konnectivity
    ]


def project(obj: Object, settings: ProxySettings) -> Projection | None:
    """Cuts an object down to what runs need. Nothing secret gets past here."""
    index = RESOURCES[obj["kind"]].index
    return index(obj, parent_of(obj, settings.namespace), settings) if index else None


def lane_of(key: Key) -> Lane:
    resource = RESOURCES.get(key.kind)
    return resource.lane if resource and resource.lane else "reconcile"
