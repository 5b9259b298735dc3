"""What a group's members share: its ConfigMap, and the names that each replica advertises."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from fantail.objects import Object, dig


class SharedConfig(NamedTuple):
    files: Mapping[str, str | None] = {}
    refused: Mapping[str, str] = {}  # The limit that each entry would break.
    advertised: Mapping[str, list[str]] = {}  # By replica.


def rendered(content: Object, file: str, config_map: Object | None) -> str | None:
    """A file that has been there stays, though empty: proxies take a missing one to mean no change."""
    is_wanted = content or dig(config_map, "binaryData", file)
    return msgspec.json.encode(content, order="sorted").decode() if is_wanted else None
