"""What the watcher knows of the cluster, filed under the queries that it answers."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import msgspec

from fantail.index import WHOLE, Answer, Edition, Projection, Query, Stored
from fantail.objects import Key, version_number
from fantail_kinds.summaries import is_summary
from fantail_watcher import markers
from fantail_watcher.removals import History
from fantail_watcher.summaries import Summaries

MOST_REMOVALS = 4096  # Two for each parent. Once one is forgotten, what is left of it waits as an orphan.

_Result = TypeVar("_Result")


@dataclass(slots=True)
class Delta:
    """Who must hear of a change to one object."""

    terms: set[str]
    wakes: set[Key]
    urgent: bool
    edit: Edition | None = None  # If a user's object asks for something else now.
    is_withdrawn: bool = False  # A user's object has gone, or concerns us no more.
    bodies: tuple[bytes, bytes] | None = None  # The whole as it was and is, if it was there and has changed.


class _Item:
    """Kept as JSON, which takes a tenth of the memory and is ready to send."""

    __slots__ = ("body", "terms", "version")

    def __init__(self, body: bytes, terms: tuple[str, ...], version: str) -> None:
        self.body, self.terms, self.version = body, terms, version


class _Entry(NamedTuple):
    version: str
    items: dict[str, _Item]
    wakes: tuple[Key, ...]
    carries_traffic: bool
    edition: Edition | None


_ABSENT = _Entry("", {}, (), False, None)
_NOTHING = Projection({})


class Cache:
    def __init__(self) -> None:
        self._entries: dict[Key, _Entry] = {}
        self._index: dict[str, list[_Item]] = {}
        self._progress: dict[str, int] = {}  # By kind, the newest resourceVersion seen.
        self._removals: dict[Key, None] = {}  # The oldest first.
        self._histories: dict[Key, History] = {}  # By a parent's removal key, while some object wakes the parent.
        self.woken: Counter[Key] = Counter()  # The keys that some object wakes, and by how many.
        self.summaries = Summaries(self.find)

    def put(self, key: Key, version: str, projection: Projection | None) -> Delta:
        """Store an object, or forget it if there is no projection."""
        self._progress[key.kind] = max(self._progress.get(key.kind, 0), version_number(version))
        if key.kind == markers.REMOVED and projection and (history := self._histories.get(key)):
            history.removed = version_number(version)
            version = str(history.counts_until)
            projection = projection if history.counts else None
        parts, wakes, carries_traffic, edition = projection or _NOTHING
        old = self._entries.pop(key, _ABSENT)
        delta = Delta(set(), set(), urgent=old.carries_traffic and not carries_traffic)
        delta.edit = edition if edition and edition.follows_edit(old.edition) else None
        delta.is_withdrawn = old.edition is not None and edition is None
        items: dict[str, _Item] = {}
        changed = set(old.items.keys() - parts.keys())
        for name in changed:
            self._unfile(old.items[name], delta)
        for name, new in parts.items():
            item = old.items.get(name)
            body = msgspec.json.encode(new.body)
            if item is None or (item.body, item.terms) != (body, new.terms):
                if item and name == WHOLE:
                    delta.bodies = item.body, body
                item = self._refile(item, body, new.terms, delta)
                changed.add(name)
            item.version = version if isinstance(new.body, Stored) else ""
            items[name] = item
        if WHOLE in changed:
            delta.wakes.update(old.wakes, wakes)
        self._count(old.wakes, wakes)
        if items:
            self._entries[key] = _Entry(version, items, wakes, carries_traffic, edition)
        if key.kind == markers.REMOVED:
            self._limit_removals(key, is_kept=bool(items))
        elif old is _ABSENT:
            self._void_removals(key, wakes, version, delta)
        delta.terms |= self.summaries.altered_by(delta.terms)
        return delta

    def note_writes(self, parent: Key, versions: list[str]) -> None:
        """A run that had the parent wrote these. Whatever it made is no sign of a restore, however late it came."""
        key, newest = markers.removal_key(parent), max(map(version_number, versions))
        history = self._history(key) if parent in self.woken else History(removed=self._removed_at(key))
        history.last_write = max(history.last_write, newest)
        if history.counts:
            self.put(*markers.removed_by_name(parent, str(history.counts_until)))

    def answer(self, term: str) -> Answer:
        if is_summary(term):
            return self.summaries.answer(term)
        return [(item.version, item.body) for item in self._index.get(term, ())]

    def find(self, query: Query[_Result]) -> list[_Result]:
        return query.decode(self.answer(query.term))

    async def read(self, terms: list[str], _subscribe: bool) -> list[Answer]:
        """A `Reader`, for planning in this process."""
        return [self.answer(term) for term in terms]

    def has_seen(self, key: Key, version: str) -> bool:
        entry = self._entries.get(key)
        seen = version_number(entry.version) if entry else self._progress.get(key.kind, 0)
        return seen >= version_number(version)

    def _limit_removals(self, key: Key, is_kept: bool) -> None:
        self._removals.pop(key, None)
        if is_kept:
            self._removals[key] = None
        if len(self._removals) > MOST_REMOVALS:
            self.put(next(iter(self._removals)), "", None)

    def _void_removals(self, newcomer: Key, parents: tuple[Key, ...], version: str, delta: Delta) -> None:
        for parent in parents:
            key = markers.removal_key(parent)
            history = self._history(key)
            history.newest_child = max(history.newest_child, version_number(version))
            if newcomer == parent:  # It is back, so nothing can make its old removal count again.
                history.removed = 0
            if key in self._entries and not history.counts:
                delta.terms.update(self.put(key, "", None).terms)

    def _history(self, key: Key) -> History:
        return self._histories.setdefault(key, History(removed=self._removed_at(key)))

    def _removed_at(self, key: Key) -> int:
        return version_number(self._entries.get(key, _ABSENT).version)

    def _refile(self, item: _Item | None, body: bytes, terms: tuple[str, ...], delta: Delta) -> _Item:
        delta.terms.update(terms)
        if item and item.terms == terms:
            item.body = body
            return item
        if item:
            self._unfile(item, delta)
        item = _Item(body, terms, "")
        for term in terms:
            self._index.setdefault(term, []).append(item)
        return item

    def _unfile(self, item: _Item, delta: Delta) -> None:
        delta.terms.update(item.terms)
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
                    self._histories.pop(markers.removal_key(key), None)
