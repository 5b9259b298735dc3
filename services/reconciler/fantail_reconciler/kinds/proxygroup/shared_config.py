"""What a group's members share: its ConfigMap, and the names that each replica advertises."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from fantail.objects import Object, dig
from fantail_reconciler.proxies.unknown_keys import with_unknown_keys

SHORTEST_BATCH, LONGEST_BATCH = 0.3, 2.0  # Seconds.
BYTES_PER_SECOND = 200_000


class SharedConfig(NamedTuple):
    files: Mapping[str, str | None] = {}
    refused: Mapping[str, str] = {}  # The limit that each entry would break.
    advertised: Mapping[str, list[str]] = {}  # By replica.

    @property
    def batch_seconds(self) -> float:
        """The pause after a write, in which changes gather. Each write makes every replica read the whole config."""
        size = sum(len(text or "") for text in self.files.values())
        return min(SHORTEST_BATCH + size / BYTES_PER_SECOND, LONGEST_BATCH) if size else 0.0


class Entries:
    """A group's entries, within the size that it can hold. Those that it starts with stay, whatever their size."""

    def __init__(self, last: dict[str, Object], *, most: int, is_advertised: bool, keeps_unknown_keys: bool) -> None:
        self.by_name, self._is_advertised, self._keeps_unknown_keys = last, is_advertised, keeps_unknown_keys
        self._room = most - sum(self._size(name, entry) for name, entry in last.items())

    def put(self, name: str, entry: Object) -> bool:
        """Gives whether it fits. If not, the last one stays."""
        last = self.by_name.get(name)
        if self._keeps_unknown_keys:
            entry = with_unknown_keys(entry, last)
        if entry == last:  # As nearly all are, and measuring one means encoding it.
            return True
        growth = self._size(name, entry) - self._size(name, last)
        if growth > max(self._room, 0):
            return False
        self.by_name[name] = entry
        self._room -= growth
        return True

    def _size(self, name: str, entry: Object | None) -> int:
        quoted_name = len(name) + 4
        return quoted_name * (2 if self._is_advertised else 1) + len(msgspec.json.encode(entry)) if entry else 0


def rendered(content: Object, file: str, config_map: Object | None) -> str | None:
    """A file that has been there stays, though empty: proxies take a missing one to mean no change."""
    is_wanted = content or dig(config_map, "binaryData", file)
    return msgspec.json.encode(content, order="sorted").decode() if is_wanted else None
