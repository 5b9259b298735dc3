"""Rewrites the JSON that kubectl reads and YAML does not. The `json` module could read it, but gives no lines."""

import json
import re

from fantail_cli.commands.plan.yaml_loader import MOST_VALUES

_BLANK = re.compile(r"[ \t\r\n]*")
# An escaped backslash is matched too, so that what follows it is not taken for an escape.
_SURROGATE_PAIR = re.compile(r"\\\\|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}")


def as_yaml(text: str) -> str:
    """The same values on the same lines, with a stream of them as one list. Anything but JSON is left as it is."""
    if not text.lstrip().startswith(("{", "[")):
        return text
    try:
        values = _split(text)
    except (ValueError, RecursionError):  # It is YAML, or the YAML parser will say what is wrong.
        return text
    joined = values[0] if len(values) == 1 else f"[{','.join(values)}]"
    return _SURROGATE_PAIR.sub(_unescaped, joined.replace("\t", " "))


def _split(text: str) -> list[str]:
    """The text of each value, with the blanks before it. It stops once there are enough for the loader to refuse."""
    decoder = json.JSONDecoder()
    values: list[str] = []
    end = 0
    while len(values) <= MOST_VALUES:
        start = _after_blanks(text, end)
        if start == len(text):
            break
        _, next_end = decoder.raw_decode(text, start)
        values.append(text[end:next_end])
        end = next_end
    return values


def _after_blanks(text: str, position: int) -> int:
    blanks = _BLANK.match(text, position)
    return blanks.end() if blanks else position


def _unescaped(escape: re.Match[str]) -> str:
    """JSON spells an emoji as two escapes, which YAML refuses."""
    if escape[0] == "\\\\":
        return escape[0]
    return str(json.loads(f'"{escape[0]}"'))
