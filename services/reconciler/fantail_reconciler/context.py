"""What a controller can observe: the cluster through the watcher, and a few things beyond it."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Generic, NamedTuple, Protocol, TypeVar

from fantail.objects import Key
from fantail.problems import Problem, Severity
from fantail.settings import ProxySettings
from fantail.tailnet.errors import NameInUse, RateLimited, TailnetError, Unavailable, Unsupported
from fantail.view import Reader, View
from fantail_kinds import queries
from fantail_kinds.configure import Configure, Configured
from fantail_reconciler.admission import Admission

if TYPE_CHECKING:
    from fantail.tailnet.client import TailnetClient

_Answer = TypeVar("_Answer")


class ExternalClients(Protocol):
    async def tailnet(self, view: View, name: str) -> "TailnetClient":
        """The client of a Tailnet; the empty name is the operator's own."""

    async def node_port_range(self) -> tuple[int, int] | None: ...

    async def configure(self, request: Configure) -> Configured | None:
        """None while k8s-proxy-config does not answer."""

    async def is_asked_for(self, hostname: str) -> bool:
        """Whether a live list shows any Service or Ingress that names it."""

    async def resolve(self, hostname: str) -> list[str]:
        """A name's IPv4 addresses, or none if the lookup fails."""


class NotAsked(Unavailable):
    """The command line plans without a tailnet's credentials."""


class Lookup(NamedTuple, Generic[_Answer]):
    """What a tailnet said. A failure is data too, so that a plan can report it and do the rest."""

    value: _Answer | None = None
    error: TailnetError | None = None

    @property
    def is_unsupported(self) -> bool:
        return isinstance(self.error, Unsupported)

    @property
    def is_device_name(self) -> bool:
        return isinstance(self.error, NameInUse)

    @property
    def is_transient(self) -> bool:
        return isinstance(self.error, Unavailable | RateLimited)

    @property
    def is_inconclusive(self) -> bool:
        """Those two other errors prove that there is no such Tailscale Service."""
        return self.error is not None and not self.is_unsupported and not self.is_device_name

    def problem(self, reason: str = "") -> Problem:
        severity = Severity.UNKNOWN if isinstance(self.error, NotAsked) else Severity.WARNING
        return Problem(severity, str(self.error), reason)


class RunContext(View):
    """It is also the applier's `Outside`."""

    def __init__(self, reader: Reader, settings: ProxySettings, now: float, clients: ExternalClients) -> None:
        super().__init__(reader, settings, now)
        self.clients = clients
        self.admission = Admission()  # Of the run's own object, once the guard has judged it.

    async def tailnet(self, name: str) -> "TailnetClient":
        return await self.clients.tailnet(self, name)

    async def holders_of(self, node_id: str) -> list[Key]:
        return await self.read_untracked(queries.holders_of(node_id))

    async def is_asked_for(self, hostname: str) -> bool:
        return await self.clients.is_asked_for(hostname)

    async def ask(self, tailnet: str, call: Callable[["TailnetClient"], Awaitable[_Answer | None]]) -> Lookup[_Answer]:
        try:
            return Lookup(await call(await self.tailnet(tailnet)))
        except TailnetError as error:
            return Lookup(None, error)
