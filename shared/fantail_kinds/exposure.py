"""What a valid member asks of its group. Groups read these, and never a tenant's own object."""

from msgspec import Struct

from fantail.objects import Key
from fantail.problems import Field
from fantail_kinds.uses import Use, of_ingress_member
from fantail_kinds.views import EgressTarget, Port


class Path(Struct, frozen=True, omit_defaults=True):
    """One path of an Ingress. It refers to its backend, whose address can change."""

    field: Field
    host: str = ""
    path: str = ""
    is_exact: bool = False
    service: Key | None = None  # None where the backend is not a Service.
    port_name: str = ""
    port_number: int = 0


class Serve(Struct, frozen=True, tag=True):
    """HTTPS, to the backends of an Ingress."""

    paths: list[Path]
    tls_host: str
    serves_http: bool
    redirects_http: bool
    follows_app_protocol: bool

    @property
    def backends(self) -> list[Key]:
        return sorted({path.service for path in self.paths if path.service})

    @property
    def has_port_80(self) -> bool:
        return self.serves_http or self.redirects_http


class Forward(Struct, frozen=True, tag=True):
    """Every packet, to a Service's cluster IP."""

    service: Key

    @property
    def backends(self) -> list[Key]:
        return [self.service]


class Exposure(Struct, frozen=True):
    """A member of an ingress group. It is compiled afresh from the object, and never stored."""

    owner: Key
    created: str
    group: str
    hostname: str
    tags: list[str]
    has_default_tags: bool
    traffic: Serve | Forward

    @property
    def uses(self) -> list[Use]:
        return of_ingress_member(self.group, self.hostname, [] if self.has_default_tags else self.tags)

    @property
    def age_order(self) -> tuple[str, Key]:
        return self.created, self.owner

    @property
    def ports(self) -> list[str]:
        """Those of its Tailscale Service."""
        if isinstance(self.traffic, Forward):
            return ["do-not-validate"]
        return ["tcp:443", "tcp:80"] if self.traffic.has_port_80 else ["tcp:443"]


class EgressRequest(Struct, frozen=True):
    """A member of an egress group."""

    owner: Key
    created: str
    target: EgressTarget
    ports: list[Port]


class AppliedRecord(Struct, frozen=True):
    """The `fantail/applied` annotation of release 0.1.0. A tenant can write it, so it only says where to look."""

    uid: str
    group: str
    tailnet: str
    hostname: str


class Member(Struct, frozen=True):
    """What any Service or Ingress says of its place on ingress groups, valid or not. None of it is proof."""

    key: Key
    created: str
    is_leaving: bool  # It is being deleted, or asks nothing of Tailscale any more.
    has_finalizer: bool
    group: str
    hostname: str
    record: AppliedRecord | None

    @property
    def hostnames(self) -> set[str]:
        return {self.hostname.lower(), self.record.hostname.lower()} if self.record else {self.hostname.lower()}

    def names(self, group: str, hostname: str) -> bool:
        said = {(self.group, self.hostname.lower())}
        if self.record:
            said.add((self.record.group, self.record.hostname.lower()))
        return (group, hostname.lower()) in said
