"""A parent's children, and the strangers that have names which it wants."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from fantail import queries, well_known
from fantail.objects import Key, Object, dig, is_deleting, name_of, non_empty
from fantail.plan import Delete, Ensure, Step
from fantail.resources import manifest, owned_by
from fantail.view import View

Name = tuple[str, str]  # A kind, and a name in the operator's namespace.


@dataclass
class Children:
    parent: Key
    namespace: str
    children: dict[Name, Object] = field(default_factory=dict)
    foreign: dict[Name, Object] = field(default_factory=dict)
    owner: Object | None = None  # Set where children get an ownerReference.

    def get(self, kind: str, name: str) -> Object | None:
        return self.children.get((kind, name))

    def all(self, kind: str) -> list[Object]:
        return [child for (its_kind, _), child in sorted(self.children.items()) if its_kind == kind]

    def new(self, kind: str, name: str, labels: dict[str, str] | None = None, **body: object) -> Object:
        owners = non_empty(ownerReferences=self.owner and owned_by(self.owner))
        return manifest(kind, self.namespace, name, well_known.child_metadata(self.parent, labels) | owners, **body)

    def ensure(self, wanted: Object) -> Ensure:
        return Ensure(wanted, self.get(wanted["kind"], name_of(wanted)))

    def remove(self, *names: Name) -> list[Step]:
        found = (self.children.get(name) for name in names)
        return [Delete(child) for child in found if child and not is_deleting(child)]

    def name_conflict(self) -> str:
        """An object with our name but not our labels is never adopted."""
        for kind, name in self.foreign:
            return f"{kind} {self.namespace}/{name} already exists and belongs to something else"
        return ""

    def unknown(self, names: Iterable[Name]) -> list[queries.Query]:
        return [queries.named(kind, name, self.namespace) for kind, name in names if (kind, name) not in self.children]

    async def look_for(self, view: View, names: Iterable[Name]) -> None:
        """Find out whether the names that have no child yet are free."""
        for found in await view.find(*self.unknown(names)):
            # A running proxy puts its deleted Secret back, without labels.
            put_back = dig(found, "facts", "proxyState") and not well_known.parent_of(found) and self.children
            (self.children if put_back else self.foreign)[found["kind"], name_of(found)] = found


async def observe(view: View, parent: Key) -> tuple[Object | None, Children]:
    """A parent, if it exists, and its children."""
    itself = queries.named(parent.kind, parent.name, parent.namespace)
    found, children = await view.gather(itself, queries.children_of(parent))
    family = Children(parent, view.settings.namespace, {(child["kind"], name_of(child)): child for child in children})
    return next(iter(found), None), family
