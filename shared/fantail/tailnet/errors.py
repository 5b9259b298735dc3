"""How a call to the control server fails."""


class TailnetError(Exception):
    """Its text is one stable line without secrets, fit for a condition or an Event."""

    def __init__(self, message: str, *, status: int | None = None, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


class Unauthorized(TailnetError):
    """The credentials are missing, unreadable or rejected."""


class OtherTailnet(Unauthorized):
    """The credentials are accepted, but not by the tailnet that holds our devices."""


class Refused(TailnetError):
    """The request is wrong or not permitted."""


class NameInUse(Refused):
    """A device has the name, so no Tailscale Service can."""


class TagsRefused(Refused):
    """The requested tags are malformed, undefined, or not the credentials' to give."""


class RateLimited(TailnetError):
    """The server asked for a pause, of which `retry_after` seconds remain."""


class Unavailable(TailnetError):
    """No usable answer came."""


class TimedOut(Unavailable):
    """No answer came at all."""


class TooLarge(Unavailable):
    """The answer is longer than Fantail reads."""


class Unsupported(TailnetError):
    """This kind of control server lacks the feature."""
