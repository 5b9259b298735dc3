"""What each possible reply means."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from http.client import responses
from typing import Annotated, TypeVar

import msgspec

from fantail.tailnet.call import Call, Operation
from fantail.tailnet.errors import NameInUse, RateLimited, Refused, TagsRefused, TailnetError, Unauthorized, Unavailable
from fantail.tailnet.model import AuthKey
from fantail.tailnet.scrub import scrub

T = TypeVar("T")

MIN_PAUSE, DEFAULT_PAUSE, MAX_PAUSE = 1.0, 5.0, 300.0
CHECK_THE_URL = "check the control server's URL and API flavour"

# A read says "name exists but...", with 400. A write says "name is in use but...", with 409.
NAME_IN_USE = r"name (exists|is in use) but is not a service"

_TAKES_TAGS = (Operation.CREATE_KEY, Operation.SET_TAGS, Operation.PUT_SERVICE)
_TAGS_REFUSED = (
    r"requested tags .*invalid or not permitted"  # Tailscale, and Headscale when it retags.
    r"|may not assign tag|tag \S+ is not defined in policy"  # Headscale's /api/v2.
    r"|invalid tag|tag is invalid|\btags? (must|should) "  # Headscale, for a malformed one.
)

_STRING = rb'("(?:[^"\\]|\\.)*+"?)'
_COMMENT = re.compile(_STRING + rb"|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(_STRING + rb"|,(?=\s*[\]}])", re.DOTALL)
_NOT_JSON = object()
_MAX_MATCHED = 4096  # Bounds the time that a pattern can take on a huge message.


class NewKey(msgspec.Struct):
    id: str
    key: Annotated[str, msgspec.Meta(min_length=1)]

    def model(self) -> AuthKey:
        return AuthKey(id=self.id, key=self.key)


class _Detail(msgspec.Struct):
    errors: list[str] | None = None
    message: str = ""


class _ErrorBody(msgspec.Struct):
    """Tailscale's and gRPC's `message`, OAuth's `error`, and RFC 9457's `detail`."""

    message: str = ""
    data: list[_Detail] | None = None
    error: str = ""
    error_description: str = ""
    title: str = ""
    detail: str = ""
    errors: list[_Detail] | None = None

    def text(self) -> str:
        headline = self.message or self.error_description or self.error or self.detail or self.title
        details = [*(self.data or ()), *(self.errors or ())]
        causes = [cause for detail in details for cause in detail.errors or [detail.message]]
        return ": ".join(part for part in (headline, "; ".join(filter(None, causes))) if part)


class Reply:
    def __init__(self, subject: str, call: Call, status: int, headers: Mapping[str, str], body: bytes) -> None:
        self._subject = subject
        self.status = status
        self._call = call
        self._headers = headers
        self._body = body.strip()
        self._json = _parse(self._body)

    @property
    def gone(self) -> bool:
        rule = self._call.gone
        is_refusal = self.status >= 400 and self.status not in (401, 429) and isinstance(self._json, dict)
        return rule is not None and is_refusal and rule.matches(self.status, self._message())

    def decode(self, shape: type[T]) -> T:
        return self.decode_part(self._json if self._body else None, shape)

    def decode_part(self, part: object, shape: type[T]) -> T:
        try:
            return msgspec.convert(part, shape)
        except msgspec.ValidationError as error:
            raise self._error(Unavailable, f"unexpected answer: {self._scrub(str(error))}") from None

    def failure(self) -> TailnetError | None:
        if 200 <= self.status < 300:
            if self._body and self._json is _NOT_JSON:
                return self._error(Unavailable, f"the answer is not JSON; {CHECK_THE_URL}")
            return None
        if self.status < 400:
            return self._error(Unavailable, f"redirects are not followed; {CHECK_THE_URL}")
        return None if self.gone else self._refusal()

    def _refusal(self) -> TailnetError:
        reason = self._scrub(self._message()) or responses.get(self.status, "")
        if self.status == 429 or (self.status == 503 and "Retry-After" in self._headers):
            return self._error(RateLimited, reason, _pause(self._headers))
        # Older Headscales answer an unknown API key with a 500.
        if self.status == 401 or (self.status == 500 and self._body == b"Unauthorized"):
            return self._error(Unauthorized, reason)
        if self.status in (404, 405) and not isinstance(self._json, dict):
            reason = f"{reason}; {CHECK_THE_URL}"
        elif self.status == 404 and self._call.hint_for_404:
            reason = f"{reason}; {self._call.hint_for_404}"
        return self._error(self._error_type(), reason)

    def _error_type(self) -> type[TailnetError]:
        if self.status >= 500 or self._is_page():
            return Unavailable
        if self._says(NAME_IN_USE):
            return NameInUse
        if self._call.operation in _TAKES_TAGS and self._says(_TAGS_REFUSED):
            return TagsRefused
        return Refused

    def _says(self, pattern: str) -> bool:
        return re.search(pattern, self._message()[:_MAX_MATCHED], re.IGNORECASE) is not None

    def _message(self) -> str:
        if self._json is _NOT_JSON:
            return "" if self._is_page() else self._body.decode(errors="replace")
        try:
            return msgspec.convert(self._json, _ErrorBody).text()
        except msgspec.ValidationError:
            message = self._json.get("message") if isinstance(self._json, dict) else None
            return message if isinstance(message, str) else ""

    def _is_page(self) -> bool:
        looks_like_one = self._body.startswith(b"<") or "html" in self._headers.get("Content-Type", "")
        return self._json is _NOT_JSON and looks_like_one

    def _scrub(self, text: str) -> str:
        return scrub(text, self._call.secrets)

    def _error(self, kind: type[TailnetError], reason: str, retry_after: float | None = None) -> TailnetError:
        return kind(f"{self._subject}: {self.status} {reason}".rstrip(), status=self.status, retry_after=retry_after)


def has_passed(expiry: str | None) -> bool:
    """Servers write "never" as nothing, as Go's zero time, or as the start of 1970."""
    with suppress(ValueError, OverflowError):
        return 0 < datetime.fromisoformat(expiry or "").timestamp() < time.time()
    return False


def _parse(body: bytes) -> object:
    """Read JSON, or HuJSON: JSON with comments and trailing commas."""
    try:
        try:
            return msgspec.json.decode(body)
        except msgspec.DecodeError:
            return msgspec.json.decode(_TRAILING_COMMA.sub(rb"\1", _COMMENT.sub(rb"\1", body)))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return _NOT_JSON


def _pause(headers: Mapping[str, str]) -> float:
    value = headers.get("Retry-After", "").strip()
    try:
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
            seconds = float(value)
        else:
            # A date is measured against the server's clock, which may differ from ours.
            now = parsedate_to_datetime(headers["Date"]).timestamp() if "Date" in headers else time.time()
            seconds = parsedate_to_datetime(value).timestamp() - now
    except (ValueError, OverflowError):
        seconds = DEFAULT_PAUSE
    return min(max(seconds, MIN_PAUSE), MAX_PAUSE)
