"""What a group's members share: its ConfigMap, and the names that each replica advertises."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from fantail.objects import Object, dig


class Shared(NamedTuple):
    files: Mapping[str, str | None] = {}
    refused: Mapping[str, str] = {}  # The limit that each entry would break.
    advertised: Mapping[str, list[str]] = {}  # By replica.


def entries_in(entries: list[Object], file: str) -> dict[str, Object]:
    return {entry["name"]: entry["value"] for entry in entries if entry["file"] == file}


def rendered(content: Object, file: str, config_map: Object | None) -> str | None:
    """A file that has been there stays, though empty: proxies take a missing one to mean no change."""
    wanted = content or dig(config_map, "binaryData", file)
    return msgspec.json.encode(content, order="sorted").decode() if wanted else None
