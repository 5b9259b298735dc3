"""Keeps the answers of summaries, and finds those that a change has altered."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import msgspec

from fantail.index import Answer, Query
from fantail_kinds.summaries import Find, summary_of

_Result = TypeVar("_Result")


class _Kept(NamedTuple):
    answer: Answer
    sources: tuple[str, ...]  # The terms that it was worked out from.


class Summaries:
    def __init__(self, find: Find) -> None:
        self._find = find
        self._kept: dict[str, _Kept] = {}
        self._dependents: dict[str, set[str]] = {}  # By source.
        self.has_readers: Callable[[str], bool] = lambda _term: False

    def answer(self, term: str) -> Answer:
        return (self._kept.get(term) or self._work_out(term)).answer

    def altered_by(self, sources: set[str]) -> set[str]:
        """One that no key waits on counts as altered, and is worked out only when it is next asked for."""
        altered = set()
        for term in {term for source in sources for term in self._dependents.get(source, ())}:
            before = self._forget(term)
            if not self.has_readers(term) or self._work_out(term).answer != before.answer:
                altered.add(term)
        return altered

    def _work_out(self, term: str) -> _Kept:
        sources: set[str] = set()

        def find(query: Query[_Result]) -> list[_Result]:
            sources.add(query.term)
            return self._find(query)

        answer: Answer = [("", msgspec.json.encode(result)) for result in summary_of(term).answer(find)]
        for source in sources:
            self._dependents.setdefault(source, set()).add(term)
        self._kept[term] = _Kept(answer, tuple(sources))
        return self._kept[term]

    def _forget(self, term: str) -> _Kept:
        kept = self._kept.pop(term)
        for source in kept.sources:
            self._dependents[source].remove(term)
            if not self._dependents[source]:
                del self._dependents[source]
        return kept
