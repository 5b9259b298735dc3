"""A run's window on the cluster. Reading is subscribing: whatever a run asks for wakes its key when it changes."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

from fantail.index import Answer, Query, Stored, named
from fantail.objects import Key, Object
from fantail.settings import ProxySettings

_Result = TypeVar("_Result")

# Takes index terms and whether to subscribe to them. Gives the answer to each.
Reader = Callable[[list[str], bool], Awaitable[list[Answer]]]


class View:
    def __init__(self, reader: Reader, settings: ProxySettings, now: float) -> None:
        self._reader = reader
        self._answers: dict[str, Answer] = {}
        self._decoded: dict[Query[Any], list[Any]] = {}
        self.settings = settings
        self.now = now

    async def prefetch(self, *queries: Query[Any]) -> None:
        """One round trip for all of them. Within a run, a query keeps its first answer."""
        terms = dict.fromkeys(query.term for query in queries if query.term not in self._answers)
        if terms:
            self._answers.update(zip(terms, await self._reader(list(terms), True), strict=True))

    async def find(self, *queries: Query[_Result]) -> list[_Result]:
        await self.prefetch(*queries)
        for query in queries:
            if query not in self._decoded:
                self._decoded[query] = query.decode(self._answers[query.term])
        return [result for query in queries for result in self._decoded[query]]

    async def first(self, query: Query[_Result]) -> _Result | None:
        return next(iter(await self.find(query)), None)

    async def objects(self, *queries: Query[Stored]) -> list[Object]:
        return [found.obj for found in await self.find(*queries)]

    async def get(self, key: Key) -> Object | None:
        found = await self.first(named(key))
        return found.obj if found else None

    async def ours(self, names: Iterable[tuple[str, str]]) -> list[Object]:
        """Objects in the operator's namespace, by kind and name."""
        return await self.objects(*(named(Key(kind, self.settings.namespace, name)) for kind, name in names))

    async def read_untracked(self, query: Query[_Result]) -> list[_Result]:
        """Read without subscribing, for work that runs on a timer."""
        [answer] = await self._reader([query.term], False)
        return query.decode(answer)
