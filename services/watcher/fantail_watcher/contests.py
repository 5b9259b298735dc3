"""Notices a write that a key keeps repeating, which means that something else keeps undoing it."""

from typing import NamedTuple

from fantail.objects import Key

FREE_REPEATS = 3  # Healing is at once, unless it is needed again and again.
FIRST_PAUSE, LONGEST_PAUSE = 2.0, 300.0
FORGET_SECONDS = 10.0  # A write that stands for so long after it could have been repeated has won.


class _Write(NamedTuple):
    times: int
    at: float

    @property
    def next_at(self) -> float:
        if self.times < FREE_REPEATS:
            return self.at
        return self.at + min(FIRST_PAUSE * 2.0 ** min(self.times - FREE_REPEATS, 20), LONGEST_PAUSE)

    def is_forgotten(self, now: float) -> bool:
        return now > self.next_at + FORGET_SECONDS


_ByDigest = dict[str, _Write]


class Contests:
    def __init__(self) -> None:
        self._writes: dict[Key, dict[str, _ByDigest]] = {}  # By the key that wrote, and the object.
        self._swept_at = 0.0

    def note(self, key: Key, writes: dict[str, list[str]], now: float) -> None:
        """Any other write to an object ends the count, since going back and forth is the user's right."""
        for obj, digests in writes.items():
            by_object = self._writes.setdefault(key, {})
            before = {digest: one.times for digest, one in by_object.get(obj, {}).items() if not one.is_forgotten(now)}
            by_object[obj] = {digest: _Write(before.get(digest, 0) + 1, now) for digest in digests}
        if now - self._swept_at > FORGET_SECONDS:
            self._swept_at = now
            self._writes = {one: found for one, found in self._writes.items() if _matter(found, now)}

    def pauses(self, key: Key, now: float) -> dict[str, float]:
        """By digest, how long each contested write must wait."""
        writes = (write for by_digest in self._writes.get(key, {}).values() for write in by_digest.items())
        return {digest: one.next_at - now for digest, one in writes if one.next_at > now}


def _matter(by_object: dict[str, _ByDigest], now: float) -> bool:
    return any(not one.is_forgotten(now) for by_digest in by_object.values() for one in by_digest.values())
