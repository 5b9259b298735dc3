"""Makes a server's words safe to show on a user's object."""

import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

MAX_LENGTH = 300
_MAX_SCANNED = 4096
_HIDDEN = "[redacted]"

_SECRET_SHAPES = re.compile(
    r"(?:ts|hs)key-[\w-]+"
    r"|\b(?:priv|node|m|disco)key:[0-9a-f]+"
    r"|\beyJ[\w-]+\.[\w.-]+"  # A JWT.
    r"|\b[0-9a-f]{48,}\b"  # An auth key of Headscale before 0.28.
)

# Text that differs on each attempt would rewrite a condition on each attempt.
_CHANGING = (
    (re.compile(r"\bREQ-[\w-]+|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"), "[id]"),
    (re.compile(r"\b\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z| ?[+-]\d\d:?\d\d)?"), "[time]"),
    (re.compile(r"\b(in|after|for|wait) (?:\d[\d.]* ?(?:seconds?|secs?|minutes?|ms|[hms]))+\b"), r"\1 a while"),
    (re.compile(r"(\b\d{1,3}(?:\.\d{1,3}){3}|\[[0-9a-f:]+\]):\d{4,5}\b"), r"\1"),
)


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    """One bounded line, without `secrets`, anything shaped like one, or anything that changes by itself."""
    text = "".join(char for char in " ".join(text.split()) if char.isprintable())
    # Secrets go before any cut, which could leave half of one unrecognised.
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        for spelling in (secret, quote(secret, safe=""), quote_plus(secret)):
            text = text.replace(spelling, _HIDDEN)
    text = _SECRET_SHAPES.sub(_HIDDEN, text[:_MAX_SCANNED])
    for pattern, replacement in _CHANGING:
        text = pattern.sub(replacement, text)
    return text if len(text) <= MAX_LENGTH else f"{text[: MAX_LENGTH - 3]}..."
