"""The API server's JSON. It accepts 10,000 levels of nesting, which is more than Python can decode."""

import re
from typing import Any

import msgspec

from fantail.objects import Object

DEEPEST = 100  # No field that Fantail reads comes near this.

_DECODER = msgspec.json.Decoder(dict[str, Any])
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"|([\[{])|([\]}])')


def decode(content: bytes) -> Object:
    try:
        return _DECODER.decode(content)
    except RecursionError:  # One tenant's object must not hide a whole list.
        return _DECODER.decode(_pruned(content))


def _pruned(content: bytes) -> bytes:
    """With null for whatever lies deeper than the limit."""
    kept, depth, start = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(content):
        opens, closes = token.groups()
        if opens and depth == DEEPEST:
            kept += [content[start : token.start()], b"null"]
        depth += bool(opens) - bool(closes)
        if closes and depth == DEEPEST:
            start = token.end()
    return b"".join([*kept, content[start:]])
