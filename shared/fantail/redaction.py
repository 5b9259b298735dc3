"""Text from other systems is shown to users, so it is cleaned first."""

import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

HIDDEN = "[redacted]"

_SECRET_SHAPES = re.compile(
    r"(?:ts|hs)key-[\w-]+"
    r"|\b(?:priv|node|m|disco)key:\w+"
    r"|\bnlpriv:\w+"
    r"|\beyJ[\w-]+\.[\w.-]+"  # A JWT.
    r"|(?<!sha\d{3}:)\b[0-9a-f]{48,}\b"  # An auth key of Headscale before 0.28, but no named digest.
)
_ODD_SPACES = re.compile(r"[^\S ]+")
_SCANNED_BEYOND_LIMIT = 4096


def redact(text: str, limit: int = 1000, secrets: Iterable[str] = ()) -> str:
    """One bounded line, without `secrets`, anything shaped like one, or anything that steers a terminal."""
    if not text.isprintable():  # First, since an invisible character could hide a key from the patterns.
        text = "".join(filter(str.isprintable, _ODD_SPACES.sub(" ", text)))
    # Secrets go before any cut, which could leave half of one unrecognised.
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        for spelling in (secret, quote(secret, safe=""), quote_plus(secret)):
            text = text.replace(spelling, HIDDEN)
    line = _SECRET_SHAPES.sub(HIDDEN, text[: limit + _SCANNED_BEYOND_LIMIT]).strip()
    return line if len(line) <= limit else line[: limit - 3] + "..."
