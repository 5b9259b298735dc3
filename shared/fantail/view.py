"""A run's window on the cluster. Reading is subscribing: whatever a run asks for wakes its key when it changes."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from fantail import queries
from fantail.objects import Key, Object
from fantail.plan import Plan
from fantail.queries import Query
from fantail.settings import ProxySettings

# Takes queries and whether to subscribe to them. Gives the objects that answer each.
Source = Callable[[list[Query], bool], Awaitable[list[list[Object]]]]


class View:
    def __init__(self, source: Source, settings: ProxySettings, now: float) -> None:
        self._source = source
        self._answers: dict[Query, list[Object]] = {}
        self.settings = settings
        self.now = now

    async def gather(self, *asked: Query) -> list[list[Object]]:
        """One round trip for all of them. Within a run, a query keeps its first answer."""
        if missing := [query for query in dict.fromkeys(asked) if query not in self._answers]:
            self._answers.update(zip(missing, await self._source(missing, True), strict=True))
        return [self._answers[query] for query in asked]

    async def find(self, *asked: Query) -> list[Object]:
        return [obj for answer in await self.gather(*asked) for obj in answer]

    async def first(self, query: Query) -> Object | None:
        return next(iter(await self.find(query)), None)

    async def get(self, key: Key) -> Object | None:
        return await self.first(queries.named(key.kind, key.name, key.namespace))

    async def ours(self, names: Iterable[tuple[str, str]]) -> list[Object]:
        """Objects in the operator's namespace, by kind and name."""
        return await self.find(*(queries.named(kind, name, self.settings.namespace) for kind, name in names))

    async def read_untracked(self, *asked: Query) -> list[list[Object]]:
        """Read without subscribing, for work that runs on a timer."""
        return await self._source(list(asked), False)


_View = TypeVar("_View", bound=View)


class Kind(NamedTuple, Generic[_View]):
    """`observe` gathers a snapshot, and `plan` is a pure function of it."""

    observe: Callable[[_View, Key], Awaitable[Any]]
    plan: Callable[[Any], Plan]


def decode(version: str, body: bytes | msgspec.Raw) -> Object:
    obj: Object = msgspec.json.decode(body)
    if version:
        obj["metadata"]["resourceVersion"] = version
    return obj
