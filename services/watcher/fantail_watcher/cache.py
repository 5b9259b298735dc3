"""What the watcher knows of the cluster, filed under the queries that it answers."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from fantail.objects import Key, Object
from fantail.queries import Query
from fantail.view import decode

WHOLE = ""  # The name of the part that stands for the object itself.


class Part(NamedTuple):
    """One aspect of an object. Those who read it are woken only when it changes."""

    body: Object
    terms: tuple[Query, ...]


class Projection(NamedTuple):
    parts: dict[str, Part]
    wakes: tuple[Key, ...] = ()  # Run when the whole changes, whatever they have read.
    carries_traffic: bool = False  # When that ends, traffic is lost until its readers have run.


class Change(NamedTuple):
    terms: set[Query]
    wakes: set[Key]
    urgent: bool


class _Item:
    """Kept as JSON, which takes a tenth of the memory and is ready to send."""

    __slots__ = ("body", "terms", "version")

    def __init__(self, body: bytes, terms: tuple[Query, ...], version: str) -> None:
        self.body, self.terms, self.version = body, terms, version


class _Entry(NamedTuple):
    version: str
    items: dict[str, _Item]
    wakes: tuple[Key, ...]
    carries_traffic: bool


_ABSENT = _Entry("", {}, (), False)
_NOTHING = Projection({})


class Cache:
    def __init__(self) -> None:
        self._entries: dict[Key, _Entry] = {}
        self._index: dict[Query, list[_Item]] = {}
        self._progress: dict[str, int] = {}  # By kind, the newest resourceVersion seen.
        self.woken: Counter[Key] = Counter()  # The keys that some object wakes, and by how many.

    def put(self, key: Key, version: str, projection: Projection | None) -> Change:
        """Store an object, or forget it if there is no projection."""
        self._progress[key.kind] = max(self._progress.get(key.kind, 0), _number(version))
        parts, wakes, carries_traffic = projection or _NOTHING
        old = self._entries.pop(key, _ABSENT)
        change = Change(set(), set(), urgent=old.carries_traffic and not carries_traffic)
        items: dict[str, _Item] = {}
        changed = set(old.items.keys() - parts.keys())
        for name in changed:
            self._unfile(old.items[name], change)
        for name, part in parts.items():
            item = old.items.get(name)
            body = msgspec.json.encode(part.body)
            if item is None or (item.body, item.terms) != (body, part.terms):
                item = self._refile(item, body, part.terms, change)
                changed.add(name)
            item.version = version if "metadata" in part.body else ""
            items[name] = item
        if WHOLE in changed:
            change.wakes.update(old.wakes, wakes)
        self._count(old.wakes, wakes)
        if items:
            self._entries[key] = _Entry(version, items, wakes, carries_traffic)
        return change

    def answer(self, query: Query) -> Iterator[tuple[str, bytes]]:
        """The resourceVersion and JSON of each part filed under a query."""
        return ((item.version, item.body) for item in self._index.get(query, ()))

    def objects(self, query: Query) -> list[Object]:
        return [decode(version, body) for version, body in self.answer(query)]

    def has_seen(self, key: Key, version: str) -> bool:
        entry = self._entries.get(key)
        return (_number(entry.version) if entry else self._progress.get(key.kind, 0)) >= _number(version)

    def _refile(self, item: _Item | None, body: bytes, terms: tuple[Query, ...], change: Change) -> _Item:
        change.terms.update(terms)
        if item and item.terms == terms:
            item.body = body
            return item
        if item:
            self._unfile(item, change)
        item = _Item(body, terms, "")
        for term in terms:
            self._index.setdefault(term, []).append(item)
        return item

    def _unfile(self, item: _Item, change: Change) -> None:
        change.terms.update(item.terms)
        for term in item.terms:
            self._index[term].remove(item)
            if not self._index[term]:
                del self._index[term]

    def _count(self, before: tuple[Key, ...], after: tuple[Key, ...]) -> None:
        if before != after:
            self.woken.update(after)
            self.woken.subtract(before)
            for key in before:
                if not self.woken[key]:
                    del self.woken[key]


def _number(version: str) -> int:
    return int(version) if version.isdecimal() else 0
