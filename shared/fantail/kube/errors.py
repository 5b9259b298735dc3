"""How a request to Kubernetes fails."""

from fantail.redaction import redact


class KubeError(Exception):
    """The message is fit to show to users. `status` is 0 where no answer came."""

    def __init__(self, message: str, status: int = 0, retry_after: float | None = None) -> None:
        super().__init__(redact(message))
        self.status = status
        self.retry_after = retry_after


class NotFound(KubeError):
    pass


class Conflict(KubeError):
    """The object is not as it was seen. Looking again settles it, so users need not hear of it."""


class Expired(KubeError):
    """A watch cannot resume from its resourceVersion."""
