"""Node: where static endpoints come from."""

from fantail.index import WHOLE, Projection, part
from fantail.objects import Key, Object, annotations_of, dig, labels_of, name_of
from fantail.settings import ProxySettings
from fantail_kinds import queries
from fantail_kinds.configure import canonical_address
from fantail_kinds.declaration import WATCH_EVERYWHERE, Resource
from fantail_kinds.options import NODE_ADDRESS
from fantail_kinds.views import Node


def index(node: Object, _parent: Key | None, _settings: ProxySettings) -> Projection:
    conditions = dig(node, "status", "conditions") or []
    is_ready = any((condition["type"], condition["status"]) == ("Ready", "True") for condition in conditions)
    addresses = _addresses(node)
    by_address = [queries.nodes_at(address) for _, address in addresses]
    view = Node(name_of(node), labels_of(node), is_ready, addresses)
    return Projection({WHOLE: part(view, queries.NODES, *by_address)})


def _addresses(node: Object) -> list[tuple[str, str]]:
    given = [(entry["type"], entry["address"]) for entry in dig(node, "status", "addresses") or []]
    given += [(NODE_ADDRESS, text) for text in annotations_of(node).get(NODE_ADDRESS, "").split(",")]
    return [(kind, address) for kind, text in given if (address := canonical_address(text))]


RESOURCE = Resource(
    kind="Node", plural="nodes", api_version="v1", namespaced=False, watches=(WATCH_EVERYWHERE,), index=index
)
