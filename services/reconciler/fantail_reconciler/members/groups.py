"""A group as its members see it: from its spec and its replicas, never from its conditions."""

from typing import Any, NamedTuple

import msgspec

from fantail import validation
from fantail.index import Query
from fantail.objects import Key, Object, is_deleting, name_of
from fantail.problems import Problem, invalid, missing, waiting
from fantail.view import View
from fantail_kinds import queries
from fantail_kinds.intent import GROUP_FIELD
from fantail_kinds.resources.proxygroup import ProxyGroupSpec
from fantail_reconciler import absence
from fantail_reconciler.proxies.replica import Replica

DEFAULT_REPLICAS = 2


class Group(NamedTuple):
    name: str
    outline: Object | None
    spec: ProxyGroupSpec
    replicas: list[Replica]
    why_absent: str = absence.DOES_NOT_EXIST

    @property
    def size(self) -> int:
        return DEFAULT_REPLICAS if self.spec.replicas is None else self.spec.replicas

    @property
    def running(self) -> list[Replica]:
        return [replica for replica in self.replicas if replica.is_running and replica.ordinal < self.size]

    @property
    def suffix(self) -> str:
        """The tailnet's DNS suffix. On Headscale only the FQDN has it."""
        names = (name for replica in self.replicas for name in (replica.fqdn, replica.report.login_name))
        return next((name.partition(".")[2].rstrip(".") for name in names if "." in name), "")

    def absence(self) -> Problem | None:
        if self.outline is None:
            message = f"ProxyGroup {validation.quote(self.name)} {self.why_absent}"
        elif is_deleting(self.outline):
            message = f"ProxyGroup {self.name} is being deleted"
        else:
            return None
        return missing(message, GROUP_FIELD, reason="ProxyGroupNotFound", about=Key("ProxyGroup", "", self.name))

    def type_problems(self, wanted: str) -> list[Problem]:
        if self.outline is None or self.spec.type == wanted:
            return []
        message = f"ProxyGroup {self.name} has type {self.spec.type}, but this needs one of type {wanted}"
        return [invalid(message, GROUP_FIELD)]

    def idleness(self) -> Problem | None:
        if not self.size:
            fix = "set spec.replicas of the ProxyGroup to 1 or more"
            return missing(f"ProxyGroup {self.name} has no replicas", GROUP_FIELD, fix=fix)
        return None if self.running else waiting(f"waiting for a replica of ProxyGroup {self.name} to run")

    def count_running(self, replica_names: list[str]) -> int:
        return sum(replica.name in replica_names for replica in self.running)


def first_reads(name: str) -> list[Query[Any]]:
    return [queries.outline("ProxyGroup", name), queries.replica_pods(name), queries.replica_states(name)]


async def spec_of(view: View, name: str) -> ProxyGroupSpec | None:
    outline = await view.first(queries.outline("ProxyGroup", name))
    return msgspec.convert(outline.obj["spec"], ProxyGroupSpec) if outline else None


async def observe(view: View, name: str) -> Group:
    await view.prefetch(*first_reads(name))
    outline = await view.first(queries.outline("ProxyGroup", name))
    pods = {pod.name: pod for pod in await view.find(queries.replica_pods(name))}
    states = {name_of(state.obj): state for state in await view.find(queries.replica_states(name))}
    suffixes = (replica.removeprefix(f"{name}-") for replica in [*pods, *states])
    ordinals = sorted({int(suffix) for suffix in suffixes if suffix.isdecimal()})
    names = {ordinal: f"{name}-{ordinal}" for ordinal in ordinals}
    replicas = [Replica(ordinal, one, pods.get(one), states.get(one)) for ordinal, one in names.items()]
    spec = await spec_of(view, name) or ProxyGroupSpec(type="")
    if outline is None:
        return Group(name, None, spec, replicas, await absence.explain(view, Key("ProxyGroup", "", name)))
    return Group(name, outline.obj, spec, replicas)
