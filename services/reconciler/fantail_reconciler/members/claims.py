"""Who gets a hostname: its holder, and otherwise the oldest that asks for it."""

from typing import NamedTuple

from fantail import queries, well_known
from fantail.objects import Key, Object, age_order, annotations_of, dig, finalizers_of, is_deleting, key_of, uid_of
from fantail.view import View
from fantail_kinds.intent import Holding, holding_of, hostname_of, intent_of
from fantail_reconciler.members import rules

FINALIZERS = {"Ingress": well_known.GROUP_INGRESS_FINALIZER, "Service": well_known.GROUP_SERVICE_FINALIZER}


class Place(NamedTuple):
    tailnet: str
    hostname: str


class Claimant(NamedTuple):
    obj: Object
    holding: Holding | None
    asks: Place | None

    @property
    def key(self) -> Key:
        return key_of(self.obj)

    @property
    def holds(self) -> Place | None:
        return Place(self.holding.tailnet, self.holding.hostname) if self.holding else None


async def claimant(view: View, obj: Object) -> Claimant:
    group = annotations_of(obj).get(well_known.PROXY_GROUP, "")
    outline = await view.first(queries.outline("ProxyGroup", group)) if group else None
    place, holding = Place(dig(outline, "spec", "tailnet") or "", hostname_of(obj)), holding_of(obj)
    if holding is None and FINALIZERS[obj["kind"]] in finalizers_of(obj):  # The official operator keeps no record.
        holding = Holding(uid_of(obj), group, *place)
    asks = intent_of(obj, view.settings).role == "exposed" and dig(outline, "spec", "type") == "ingress"
    valid = asks and not is_deleting(obj) and not rules.exposure_problems(obj, view.settings)
    return Claimant(obj, holding, place if valid else None)


async def claimants(view: View, *hostnames: str) -> list[Claimant]:
    found = {key_of(obj): obj for obj in await view.find(*map(queries.claimants_of, hostnames))}
    return [await claimant(view, obj) for obj in found.values()]


def winner(place: Place, among: list[Claimant]) -> Claimant | None:
    def rank(rival: Claimant) -> tuple[bool, bool, tuple[str, Key]]:
        holds = rival.holds == place
        return not holds, not (holds and holding_of(rival.obj)), age_order(rival.obj)

    return min((rival for rival in among if place in (rival.holds, rival.asks)), key=rank, default=None)
