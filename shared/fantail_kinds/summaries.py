"""Queries that the watcher works out from others, once for all who ask. They wake nobody until the answer changes."""

from typing import Protocol, TypeVar

import msgspec

from fantail.index import Query
from fantail.objects import Key, dig, name_of, to_json
from fantail_kinds import queries
from fantail_kinds.configure import MOST_ENDPOINTS
from fantail_kinds.views import Node

_Result = TypeVar("_Result")


class Find(Protocol):
    def __call__(self, query: Query[_Result], /) -> list[_Result]: ...


class NodeShortlist(msgspec.Struct, frozen=True, tag=True):
    """The few selected Nodes among which a replica finds the same endpoints as among all of them."""

    selector: list[tuple[str, str]]
    address_type: str
    current: list[str]  # The addresses that the replica has.

    def query(self) -> Query[Node]:
        return Query(to_json(self), Node)

    def answer(self, find: Find) -> list[Node]:
        own = self._selected([node for address in self.current for node in find(queries.nodes_at(address))])
        kept = _addresses([node for node in own if node.is_ready]).intersection(self.current)
        if len(kept) >= MOST_ENDPOINTS:  # Then no other Node matters.
            return own
        nodes = self._selected(find(queries.NODES))
        best = _first_with_addresses([node for node in nodes if node.is_ready]) or _first_with_addresses(nodes)
        return own + (best or nodes[:1])

    def _selected(self, nodes: list[Node]) -> list[Node]:
        """By name, and less all that has no say in the choice."""
        selector = dict(self.selector).items()
        return [
            Node(node.name, {}, node.is_ready, [entry for entry in node.addresses if entry[0] == self.address_type])
            for node in sorted(nodes, key=lambda node: node.name)
            if selector <= node.labels.items()
        ]


class TakenPorts(msgspec.Struct, frozen=True, tag=True):
    """The NodePorts that Services hold in some ranges."""

    ranges: list[tuple[int, int]]  # Each with its last port.

    def query(self) -> Query[int]:
        return Query(to_json(self), int)

    def answer(self, find: Find) -> list[int]:
        held = (port for holder in find(queries.NODE_PORTS) for port in holder.ports)
        return sorted(port for port in held if any(first <= port <= last for first, last in self.ranges))


class Asker(msgspec.Struct, frozen=True):
    owner: Key
    group: str


class OldestAsker(msgspec.Struct, frozen=True, tag=True):
    """Of the valid members on a tailnet's ingress groups, the oldest that asks for a hostname."""

    tailnet: str
    hostname: str

    def query(self) -> Query[Asker]:
        return Query(to_json(self), Asker)

    def answer(self, find: Find) -> list[Asker]:
        askers = find(queries.exposures_named(self.hostname))
        groups = {
            name_of(outline.obj)
            for group in {asker.group for asker in askers}
            for outline in find(queries.outline("ProxyGroup", group))
            if dig(outline.obj, "spec", "type") == "ingress" and outline.obj["spec"].get("tailnet", "") == self.tailnet
        }
        eligible = [asker for asker in askers if asker.group in groups]
        oldest = min(eligible, key=lambda asker: asker.age_order, default=None)
        return [Asker(oldest.owner, oldest.group)] if oldest else []


class TwoAskers(msgspec.Struct, frozen=True, tag=True):
    """Enough of the valid members that ask for a hostname, in any tailnet, to tell whether one is alone."""

    hostname: str

    def query(self) -> Query[Key]:
        return Query(to_json(self), Key)

    def answer(self, find: Find) -> list[Key]:
        oldest_first = sorted(find(queries.exposures_named(self.hostname)), key=lambda asker: asker.age_order)
        return [asker.owner for asker in oldest_first[:2]]


Summary = NodeShortlist | TakenPorts | OldestAsker | TwoAskers

_DECODER: msgspec.json.Decoder[Summary] = msgspec.json.Decoder(Summary)


def is_summary(term: str) -> bool:
    """A summary's term is its own JSON, and any other starts with a word."""
    return term.startswith("{")


def summary_of(term: str) -> Summary:
    return _DECODER.decode(term)


def _addresses(nodes: list[Node]) -> set[str]:
    return {address for node in nodes for _, address in node.addresses}


def _first_with_addresses(nodes: list[Node]) -> list[Node]:
    chosen: list[Node] = []
    found: set[str] = set()
    for node in nodes:
        if len(found) >= MOST_ENDPOINTS:
            break
        if new := _addresses([node]) - found:
            chosen.append(node)
            found |= new
    return chosen
