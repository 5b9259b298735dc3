"""Node: where static endpoints come from."""

from fantail.index import WHOLE, Projection, part
from fantail.objects import Key, Object, annotations_of, dig, labels_of, name_of
from fantail.settings import ProxySettings
from fantail_kinds import queries
from fantail_kinds.declaration import WATCH_EVERYWHERE, Resource
from fantail_kinds.options import NODE_ADDRESS
from fantail_kinds.views import Node


def index(node: Object, _parent: Key | None, _settings: ProxySettings) -> Projection:
    conditions = dig(node, "status", "conditions") or []
    is_ready = any((condition["type"], condition["status"]) == ("Ready", "True") for condition in conditions)
    addresses = [(entry["type"], entry["address"]) for entry in dig(node, "status", "addresses") or []]
    annotated = annotations_of(node).get(NODE_ADDRESS, "").split(",")
    addresses += [(NODE_ADDRESS, address) for address in annotated if address]
    return Projection({WHOLE: part(Node(name_of(node), labels_of(node), is_ready, addresses), queries.NODES)})


RESOURCE = Resource(
    kind="Node", plural="nodes", api_version="v1", namespaced=False, watches=(WATCH_EVERYWHERE,), index=index
)
