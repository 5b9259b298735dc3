"""A group as its members see it: from its spec and its replicas, never from its conditions."""

from typing import NamedTuple

from fantail import queries, validation
from fantail.objects import Object, dig, is_deleting, name_of
from fantail.queries import Query
from fantail.view import View
from fantail_reconciler.proxies.replica import Replica

DEFAULT_REPLICAS = 2


class Group(NamedTuple):
    name: str
    outline: Object | None
    replicas: list[Replica]

    @property
    def type(self) -> str:
        return str(dig(self.outline, "spec", "type") or "")

    @property
    def tailnet(self) -> str:
        return str(dig(self.outline, "spec", "tailnet") or "")

    @property
    def size(self) -> int:
        count = dig(self.outline, "spec", "replicas")
        return DEFAULT_REPLICAS if count is None else int(count)

    @property
    def running(self) -> list[Replica]:
        return [replica for replica in self.replicas if replica.running and replica.ordinal < self.size]

    @property
    def suffix(self) -> str:
        """The tailnet's DNS suffix. On Headscale only the FQDN has it."""
        names = (name for replica in self.replicas for name in (replica.fqdn, str(replica.fact("loginName") or "")))
        return next((name.partition(".")[2].rstrip(".") for name in names if "." in name), "")

    def absence(self) -> str:
        if self.outline is None:
            return f"ProxyGroup {validation.quote(self.name)} does not exist"
        return f"ProxyGroup {self.name} is being deleted" if is_deleting(self.outline) else ""

    def misfit(self, wanted: str) -> list[str]:
        fits = self.outline is None or self.type == wanted
        return [] if fits else [f"ProxyGroup {self.name} has type {self.type}, but this needs one of type {wanted}"]

    def idleness(self) -> str:
        if not self.size:
            return f"ProxyGroup {self.name} has no replicas"
        return "" if self.running else f"waiting for a replica of ProxyGroup {self.name} to run"

    def advertising(self, reports: list[Object]) -> int:
        """How many running replicas advertise a name, given the answer to `queries.entry`."""
        advertisers = {report["replica"] for report in reports if report["kind"] == "Advert"}
        return sum(replica.name in advertisers for replica in self.running)


def asks(name: str) -> list[Query]:
    return [queries.outline("ProxyGroup", name), queries.replicas_of(name)]


async def observe(view: View, name: str) -> Group:
    outlines, parts = await view.gather(*asks(name))
    found = {(part["kind"], name_of(part)): part for part in parts}
    ordinals = {int(tail) for _, part in found if (tail := part.removeprefix(f"{name}-")).isdecimal()}
    names = {ordinal: f"{name}-{ordinal}" for ordinal in sorted(ordinals)}
    replicas = [
        Replica(i, pod, pod=found.get(("Pod", pod)), state=found.get(("Secret", pod))) for i, pod in names.items()
    ]
    return Group(name, next(iter(outlines), None), replicas)
