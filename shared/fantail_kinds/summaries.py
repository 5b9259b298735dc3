"""Queries that the watcher works out from others, once for all who ask. They wake nobody until the answer changes."""

import functools
from typing import Protocol, TypeVar

import msgspec

from fantail.index import Query
from fantail.objects import Key, dig, labels_of, name_of, to_json
from fantail_kinds import queries
from fantail_kinds.configure import MOST_ENDPOINTS
from fantail_kinds.resources import tenantpolicy
from fantail_kinds.resources.tenantpolicy import Policy
from fantail_kinds.tenancy import Rules
from fantail_kinds.uses import ProxyAsker
from fantail_kinds.views import Node

MOST_JUDGED = 50  # Of the objects that wait for a place in a quota.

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
    """Of the valid members on a tailnet's ingress groups, the oldest that asks for a hostname and may have it."""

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
        policies = PoliciesInForce().answer(find)
        eligible = sorted((asker for asker in askers if asker.group in groups), key=lambda asker: asker.age_order)
        oldest = next((one for one in eligible if _rules(find, policies, one.owner.namespace).admits(one.uses)), None)
        return [Asker(oldest.owner, oldest.group)] if oldest else []


class TwoAskers(msgspec.Struct, frozen=True, tag=True):
    """Enough of the valid members that ask for a hostname, in any tailnet, to tell whether one is alone."""

    hostname: str

    def query(self) -> Query[Key]:
        return Query(to_json(self), Key)

    def answer(self, find: Find) -> list[Key]:
        oldest_first = sorted(find(queries.exposures_named(self.hostname)), key=lambda asker: asker.age_order)
        return [asker.owner for asker in oldest_first[:2]]


class PoliciesInForce(msgspec.Struct, frozen=True, tag=True):
    """The TenantPolicies by name. What cannot be read counts as a faulty one that covers every namespace."""

    def answer(self, find: Find) -> list[Policy]:
        found = find(tenantpolicy.POLICIES)
        found += [Policy(key.name, fault="cannot be read") for key in find(queries.faulty(tenantpolicy.KIND))]
        for off in find(queries.kind_off(tenantpolicy.KIND)):
            if not (off.is_unserved or off.was_listed):
                found.append(Policy("", fault=f"cannot be listed ({off.cause})"))
        return sorted(found, key=lambda policy: policy.name)


POLICIES_IN_FORCE = Query(to_json(PoliciesInForce()), Policy)


class Places(msgspec.Struct, frozen=True):
    winners: list[Key] | None = None  # None while there is room for all, so that one more wakes no other.
    is_overbooked: bool = False  # More have a proxy or a reservation than may.

    def has_room_for(self, owner: Key) -> bool:
        return self.winners is None or owner in self.winners


class Quota(msgspec.Struct, frozen=True, tag=True):
    """Who may have a namespace's proxies: those that run, then those with a reservation, then the rest, each by age."""

    namespace: str
    most: int

    def query(self) -> Query[Places]:
        return Query(to_json(self), Places)

    def answer(self, find: Find) -> list[Places]:
        holders = find(queries.proxy_holders(self.namespace))
        holding = {holder.owner for holder in holders}
        if len(holding) == self.most:  # Then those that wait cost nothing, however many they are.
            return [Places(sorted(holding))]
        askers = find(queries.proxy_askers(self.namespace))
        waiting = [asker for asker in askers if asker.uses and asker.owner not in holding]
        if len(holding) + len(waiting) <= self.most:
            return [Places()]
        created = {asker.owner: asker.created for asker in askers}
        holders.sort(key=lambda one: (one.is_reservation, one.owner not in created, created.get(one.owner), one.owner))
        queue = list(dict.fromkeys(holder.owner for holder in holders))
        if len(holding) < self.most:
            queue += self._allowed(find, sorted(waiting, key=lambda asker: (asker.created, asker.owner)))
        if len(queue) <= self.most:
            return [Places()]
        return [Places(sorted(queue[: self.most]), is_overbooked=len(holding) > self.most)]

    def _allowed(self, find: Find, waiting: list[ProxyAsker]) -> list[Key]:
        """The watcher does this at each of a tenant's edits, so younger ones count as allowed until they move up."""
        rules = _rules(find, PoliciesInForce().answer(find), self.namespace)
        judged = [asker for asker in waiting[:MOST_JUDGED] if rules.admits(asker.uses or [])]
        return [asker.owner for asker in [*judged, *waiting[MOST_JUDGED:]]]


Summary = NodeShortlist | TakenPorts | OldestAsker | TwoAskers | PoliciesInForce | Quota

_DECODER: msgspec.json.Decoder[Summary] = msgspec.json.Decoder(Summary)


def is_summary(term: str) -> bool:
    """A summary's term is its own JSON, and any other starts with a word."""
    return term.startswith("{")


def summary_of(term: str) -> Summary:
    return _DECODER.decode(term)


def _rules(find: Find, policies: list[Policy], namespace: str) -> Rules:
    @functools.cache
    def labels(name: str) -> dict[str, str] | None:
        return next((labels_of(found.obj) for found in find(queries.namespace(name))), None)

    return Rules(policies, namespace, labels)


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
