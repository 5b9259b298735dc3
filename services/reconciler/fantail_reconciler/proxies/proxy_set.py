"""A StatefulSet of proxies: who its replicas are, and what they wait for."""

import re
from dataclasses import dataclass, field
from typing import Any

from fantail import validation, well_known
from fantail.apply.changes import main_container
from fantail.index import Query
from fantail.objects import Object, annotations_of, dig, uid_of
from fantail.problems import Problem, invalid, most_pressing, waiting, warning
from fantail.settings import ProxySettings
from fantail.tailnet.model import Device
from fantail_kinds import queries
from fantail_kinds.records import DeviceRecord, StoredRecord
from fantail_kinds.resources.pod import POD_FAILING
from fantail_kinds.views import PodRefusal
from fantail_reconciler.children import ChildName, Children
from fantail_reconciler.context import Lookup, RunContext
from fantail_reconciler.proxies import hostnames, inheritance
from fantail_reconciler.proxies.replica import Replica

MOST_REPLICAS = 100  # Every Pod mounts every replica's Secret.
LONGEST_NAME = 52  # A StatefulSet's name and a hash of 11 characters must fit in a label of its Pods.
SEPARATE_CONFIG = "{name}-{ordinal}-config"

_REPLICA_SUFFIX = re.compile(r"(?:-auth)?-([0-9]{1,5})(?:-config|-nodeport)?")


@dataclass
class ProxySet:
    children: Children
    name: str
    settings: ProxySettings
    now: float
    tailnet: str = ""  # As the parent's spec has it.
    config_pattern: str = "{name}-{ordinal}"
    record_owner: Object | None = None  # Bears the DeviceRecord. Only administrators may be able to edit it.
    service_names: list[str] = field(default_factory=list)  # Of the Services that it is to have.
    refusals: list[PodRefusal] = field(default_factory=list)
    name_disputes: dict[str, hostnames.Dispute] = field(default_factory=dict)  # By config Secret.
    failed_logins: dict[str, Lookup[Device]] = field(default_factory=dict)  # By node ID: what the tailnet says of it.
    lasting_record: Object | None = None  # The ConfigMap that has a copy of the DeviceRecord.
    images_without_sysctl: set[str] = field(default_factory=set)  # Other proxies'. Only a new one needs to know.

    @property
    def stateful_set(self) -> Object | None:
        return self.children.get("StatefulSet", self.name)

    @property
    def was_taken_over(self) -> bool:
        """Whether another operator made its StatefulSet."""
        return inheritance.is_unadopted(self.stateful_set) or well_known.KEPT in annotations_of(self.stateful_set)

    @property
    def record(self) -> DeviceRecord:
        found = well_known.read_record(self.record_owner, well_known.DEVICES, DeviceRecord)
        return found if found and self.record_owner and found.uid == uid_of(self.record_owner) else DeviceRecord()

    @property
    def newest_revision(self) -> str:
        """Empty until the StatefulSet controller has seen the current template."""
        return str(dig(self.stateful_set, "status", "updateRevision") or "")

    def replica(self, ordinal: int) -> Replica:
        children, name = self.children, f"{self.name}-{ordinal}"
        config = self.config_pattern.format(name=self.name, ordinal=ordinal)
        return Replica(ordinal, name, children.pod(name), children.secret(name), config, children.secret(config))

    def replicas(self, count: int) -> list[Replica]:
        return [self.replica(ordinal) for ordinal in range(min(count, MOST_REPLICAS))]

    def existing(self) -> list[Replica]:
        """Every replica of which anything is left."""
        suffixes = (name.removeprefix(self.name) for _, name in self.children.found)
        ordinals = {int(match[1]) for suffix in suffixes if (match := _REPLICA_SUFFIX.fullmatch(suffix))}
        record = self.record
        return [self.replica(ordinal) for ordinal in sorted({*ordinals, *record.devices, *record.keys})]

    def secrets_in_use(self, count: int) -> list[str]:
        """A replica that is draining still needs its own."""
        draining = [replica for replica in self.existing() if replica.ordinal >= count and replica.pod]
        return [name for replica in self.replicas(count) + draining for name in (replica.config_name, replica.name)]

    def first_reads(self, count: int, *other_names: ChildName) -> list[Query[Any]]:
        """What `observe` reads, for callers that want it in the same round trip as their own queries."""
        names = [*self._names(count), *other_names]
        return [
            *self.children.queries_for(names),
            queries.pod_refusals(self.name),
            *self._lasting_record_queries(),
            *self._sysctl_queries(count),
        ]

    async def observe(self, context: RunContext, count: int, *other_names: ChildName) -> None:
        await context.prefetch(*self.first_reads(count, *other_names))
        await self.children.look_for(context, [*self._names(count), *other_names])
        self.service_names = [name for kind, name in other_names if kind == "Service"]
        self.refusals = await context.find(queries.pod_refusals(self.name))
        self.images_without_sysctl = set(await context.find(*self._sysctl_queries(count)))
        for stored in await context.find(*self._lasting_record_queries()):
            self.lasting_record = stored.obj
        for replica in self.replicas(count):
            await self.observe_login(context, replica)
            if dispute := await hostnames.observe(context, self.children.parent, self.current_tailnet(), replica):
                self.name_disputes[replica.config_name] = dispute

    async def observe_login(self, context: RunContext, replica: Replica) -> None:
        """A proxy asks for a key after any failed login. Only the tailnet knows whether its device is at fault."""
        if replica.node_id and replica.awaits_key:
            lookup = await context.ask(self.current_tailnet(), lambda client: client.get_device(replica.node_id))
            self.failed_logins[replica.node_id] = lookup

    def has_valid_device(self, replica: Replica) -> bool:
        """In spite of a failed login."""
        device = self.failed_logins.get(replica.node_id, Lookup()).value
        return device is not None and not device.is_expired

    def current_tailnet(self) -> str:
        """Where its devices are. The CRDs forbid changing the field, but not adding or removing it."""
        for secret in self.children.all("Secret"):
            if annotations_of(secret).keys() & {well_known.TAGS, well_known.TAILNET}:
                return annotations_of(secret).get(well_known.TAILNET, "")
        return self.record.tailnet if self.record.uid else self.tailnet

    def obstacle(self, count: int) -> Problem | None:
        """Why nothing may be changed."""
        if count > MOST_REPLICAS:
            return invalid(f"at most {MOST_REPLICAS} replicas are supported, not {count}", ("spec",))
        if len(self.name) > LONGEST_NAME or "." in self.name:
            rule = f"{self.name} must fit {LONGEST_NAME} characters"
            return invalid(f"the name is too long for its Pods, or has a dot: {rule}", ("metadata", "name"))
        if (current := self.current_tailnet()) != self.tailnet:
            place = f"Tailnet {current}" if current else "the operator's own tailnet"
            message = f"its devices are in {place}; restore spec.tailnet, or delete and recreate it"
            return invalid(message, ("spec", "tailnet"))
        return (self._bad_service_name() if count else None) or self.children.name_conflict()

    def _bad_service_name(self) -> Problem | None:
        """Kubernetes is stricter about a Service's name than about its parent's."""
        for name in self.service_names:
            if not validation.is_service_name(name) and not self.children.get("Service", name):
                rule = "must start with a letter and fit 63 characters"
                return invalid(f"its Service would be called {name}, but that name {rule}", ("metadata", "name"))
        return None

    def uses_ipv6(self) -> bool:
        """Sticky, so that the template does not flip while the Pod is being replaced."""
        if addresses := [pod.ips[0] for pod in self.children.pods() if pod.ips]:
            return ":" in addresses[0]
        return any(self.variable(name).startswith("[") for name in ("TS_DEBUG_ADDR_PORT", "TS_LOCAL_ADDR_PORT"))

    def variable(self, name: str) -> str:
        """The value that we gave it in the Pod template that is there. A class's come later."""
        main = main_container(self.stateful_set)
        return next((str(entry.get("value", "")) for entry in main.get("env", []) if entry["name"] == name), "")

    def waiting_for(self, replicas: list[Replica]) -> Problem | None:
        """Why these replicas are not up."""
        return most_pressing(*map(self._why_down, replicas))

    def _why_down(self, replica: Replica) -> Problem:
        pod = f"Pod {self.children.namespace}/{replica.name}"
        if trouble := replica.pod.trouble if replica.pod else latest_refusal(self.stateful_set, self.refusals):
            return trouble.prefixed(f"{pod} ")
        if self.has_valid_device(replica):
            message = f"{pod} could not log in, though its device is valid, and is restarted to try again"
            fix = f"see its log; to have it join as a new device, delete device {replica.node_id} in the tailnet"
            return warning(message, reason=POD_FAILING, fix=fix)
        if self._is_rejoining(replica):
            return waiting(f"{pod} has lost its device, and joins again with a new auth key")
        if replica.asks_for_key:
            return warning(f"{pod} cannot log in with its auth key, and is being given a new one", reason=POD_FAILING)
        if replica.node_id and not replica.fqdn and replica.is_alive:
            return waiting(f"{pod} has logged in but forwards nothing yet; if that lasts, check that its target exists")
        return waiting(f"waiting for {pod} to start and join the tailnet")

    def _is_rejoining(self, replica: Replica) -> bool:
        """That mends itself. It is a fault only once a new key has been refused too."""
        if not (replica.asks_for_key and replica.node_id):
            return False
        if replica.key_digest:
            return not replica.awaits_key and replica.key_record.reissues == 1
        return self.failed_logins.get(replica.node_id, Lookup()).error is None

    def _lasting_record_queries(self) -> list[Query[StoredRecord]]:
        owner = self.children.owner
        return [queries.lasting_record(self.children.namespace, uid_of(owner))] if owner else []

    def _sysctl_queries(self, count: int) -> list[Query[str]]:
        return [queries.IMAGES_WITHOUT_SYSCTL] if count and not self.stateful_set else []

    def _names(self, count: int) -> list[ChildName]:
        # While any child is left, the first replica's Secrets may have been put back.
        replicas = self.replicas(count or bool(self.children.found)) + self.existing()
        secrets = dict.fromkeys(name for replica in replicas for name in (replica.name, replica.config_name))
        return [("StatefulSet", self.name), *(("Secret", name) for name in secrets)]


def latest_refusal(stateful_set: Object | None, refusals: list[PodRefusal]) -> Problem | None:
    """Events outlive a StatefulSet, so some may be about an earlier one of the same name."""
    own = [refusal for refusal in refusals if stateful_set and refusal.workload_uid == uid_of(stateful_set)]
    return max(own, key=lambda refusal: refusal.at).problem if own else None
