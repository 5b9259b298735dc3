"""Text from other systems is shown to users, so it is cleaned first."""

import re

_SECRET = re.compile(r"(tskey|hskey)-[\w-]+|(privkey|nlpriv):\w+|eyJ[\w-]{8,}\.[\w-]+\.[\w-]+")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]+")


def redact(text: str, limit: int = 1000) -> str:
    """One bounded line, without keys, tokens or terminal escapes."""
    line = _CONTROL.sub(" ", _SECRET.sub("<redacted>", text)).strip()
    return line if len(line) <= limit else line[: limit - 1] + "…"
