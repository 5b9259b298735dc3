"""Makes a server's words safe to show on a user's object."""

import re
from collections.abc import Iterable

from fantail.redaction import redact

MAX_LENGTH = 300

# Text that differs on each attempt would rewrite a condition on each attempt.
_CHANGING = (
    (re.compile(r"\bREQ-[\w-]+|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"), "[id]"),
    (re.compile(r"\b\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z| ?[+-]\d\d:?\d\d)?"), "[time]"),
    (re.compile(r"\b(in|after|for|wait) (?:\d[\d.]* ?(?:seconds?|secs?|minutes?|ms|[hms]))+\b"), r"\1 a while"),
    (re.compile(r"(\b\d{1,3}(?:\.\d{1,3}){3}|\[[0-9a-f:]+\]):\d{4,5}\b"), r"\1"),
)


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    """Redacted, and without anything that changes by itself."""
    text = redact(" ".join(text.split()), 10 * MAX_LENGTH, secrets)
    for pattern, replacement in _CHANGING:
        text = pattern.sub(replacement, text)
    return redact(text, MAX_LENGTH)
