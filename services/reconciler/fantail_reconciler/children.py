"""A parent's children, and the foreign objects that have names which it wants."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from fantail.evidence import Deleted, Edited, Evicted, Evidence, Orphaned, Removed, unexplained
from fantail.index import Query, Stored, named
from fantail.objects import Key, Object, is_deleting, name_of
from fantail.problems import Problem, warning
from fantail.steps import Delete, DeleteSecret, Destroy, Ensure, Step
from fantail.view import View
from fantail_kinds import queries
from fantail_kinds.parents import child_metadata, parent_of
from fantail_kinds.registry import manifest, owned_by
from fantail_kinds.views import ProxyPod, ProxySecret
from fantail_reconciler import orphans
from fantail_reconciler.context import RunContext

ChildName = tuple[str, str]  # A kind, and a name in the operator's namespace.


@dataclass
class Children:
    parent: Key
    namespace: str
    evidence: Evidence  # What the parent's state says of any child that the plan has no use for.
    found: dict[ChildName, Stored] = field(default_factory=dict)
    foreign: list[ChildName] = field(default_factory=list)
    owner: Object | None = None  # Set where children get an ownerReference.

    def get(self, kind: str, name: str) -> Object | None:
        child = self.found.get((kind, name))
        return child.obj if child else None

    def all(self, kind: str) -> list[Object]:
        return [self.found[name].obj for name in sorted(self.found) if name[0] == kind]

    def secret(self, name: str) -> ProxySecret | None:
        child = self.found.get(("Secret", name))
        return child if isinstance(child, ProxySecret) else None

    def pod(self, name: str) -> ProxyPod | None:
        child = self.found.get(("Pod", name))
        return child if isinstance(child, ProxyPod) else None

    def secrets(self) -> list[ProxySecret]:
        return [child for _, child in sorted(self.found.items()) if isinstance(child, ProxySecret)]

    def pods(self) -> list[ProxyPod]:
        return [child for _, child in sorted(self.found.items()) if isinstance(child, ProxyPod)]

    def new(self, kind: str, name: str, labels: dict[str, str] | None = None, **body: object) -> Object:
        metadata = child_metadata(self.parent, labels)
        if self.owner:
            metadata["ownerReferences"] = owned_by(self.owner)
        return manifest(kind, self.namespace, name, metadata, **body)

    def ensure(self, wanted: Object) -> Ensure:
        return Ensure(wanted, self.get(wanted["kind"], name_of(wanted)))

    def remove(self, *names: ChildName) -> list[Step]:
        existing = [child for name in names if (child := self.get(*name)) and not is_deleting(child)]
        return [
            Destroy(DeleteSecret(one), self.evidence) if one["kind"] == "Secret" else Delete(one) for one in existing
        ]

    def maybe_unedited(self, why: str) -> "Children":
        """The same children, for where the parent can stop wanting them without anyone having edited it."""
        return replace(self, evidence=unexplained(self.evidence, why))

    def name_conflict(self) -> Problem | None:
        """An object with our name but not our labels is never adopted."""
        if not self.foreign:
            return None
        kind, name = self.foreign[0]
        message = f"{kind} {self.namespace}/{name} already exists and belongs to something else"
        return warning(message, fix="delete or rename that object")

    def queries_for(self, names: Iterable[ChildName]) -> list[Query[Any]]:
        """For those of the names that have no child yet."""
        return [
            queries.secret(self.namespace, name) if kind == "Secret" else named(Key(kind, self.namespace, name))
            for kind, name in names
            if (kind, name) not in self.found
        ]

    async def look_for(self, view: View, names: Iterable[ChildName]) -> None:
        """Find out whether the names that have no child yet are free."""
        for other in await view.find(*self.queries_for(names)):
            if self._was_put_back(other):
                self.found[name_of_child(other)] = other
            else:
                self.foreign.append(name_of_child(other))

    def _was_put_back(self, other: Stored) -> bool:
        """A running proxy puts its deleted Secret back, without labels."""
        is_state = isinstance(other, ProxySecret) and other.has_proxy_state
        return is_state and bool(self.found) and not parent_of(other.obj, self.namespace)


def name_of_child(child: Stored) -> ChildName:
    return child.obj["kind"], name_of(child.obj)


def first_reads(parent: Key) -> list[Query[Any]]:
    return [*_children_queries(parent), queries.claims_of(parent)]


async def holdings(view: View, parent: Key) -> list[Object]:
    """Its children and its claims."""
    return await view.objects(*first_reads(parent))


async def observe_parent(context: RunContext, parent: Key, *also: Query[Any]) -> tuple[Object | None, Children]:
    """A parent, if it exists, and its children. `also` is fetched in the same round trip."""
    await context.prefetch(named(parent), *first_reads(parent), *also)
    found = {name_of_child(child): child for child in await context.find(*_children_queries(parent))}
    evidence = await _evidence(context, parent)
    return await context.get(parent), Children(parent, context.settings.namespace, evidence, found)


def _children_queries(parent: Key) -> list[Query[Any]]:
    return [queries.children_of(parent), queries.secrets_of(parent), queries.pods_of(parent)]


async def _evidence(context: RunContext, parent: Key) -> Evidence:
    if subject := await context.get(parent):
        if eviction := context.admission.eviction:
            return Evicted(subject, eviction.message)
        return Deleted(subject) if is_deleting(subject) else Edited(subject)
    left = await holdings(context, parent)
    was_removed = await context.first(queries.removal_of(parent)) if left else None
    if was_removed:
        return Removed(parent)
    return Orphaned(parent, orphans.Wait.of(context, left).since)
