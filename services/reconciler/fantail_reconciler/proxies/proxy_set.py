"""A StatefulSet of proxies: who its replicas are, what they wait for, and how they leave."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from fantail import queries, well_known
from fantail.objects import Key, Object, annotations_of, dig, is_deleting, name_of, to_json, uid_of
from fantail.plan import AssertUnchanged, AuthKeyRecord, Delete, DeleteDevice, LogOut, Patch, Plan, RevokeKey, Step
from fantail_reconciler.children import Children, Name
from fantail_reconciler.context import RunContext
from fantail_reconciler.proxies import hostnames
from fantail_reconciler.proxies.replica import Replica

MOST_REPLICAS = 100  # Every Pod mounts every replica's Secret.
LONGEST_NAME = 52  # A StatefulSet's name and a hash of 11 characters must fit in a label of its Pods.
_REPLICA_SUFFIX = re.compile(r"(?:-auth)?-([0-9]{1,5})(?:-config|-nodeport)?")


class DeviceRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    """The `fantail/devices` annotation. Secrets can go before we have read them, and take a device's ID along."""

    uid: str = ""
    tailnet: str = ""
    devices: dict[int, str] = {}
    keys: dict[int, str] = {}


class Wait(NamedTuple):
    message: str
    trouble: bool = False


@dataclass
class ProxySet:
    family: Children
    name: str
    tailnet: str  # As the parent's spec has it.
    now: float
    config_pattern: str = "{name}-{ordinal}"
    record_owner: Object | None = None  # Bears the ledger. It must be something that only administrators can edit.
    refusals: list[Object] = field(default_factory=list)
    disputes: dict[str, hostnames.Dispute] = field(default_factory=dict)  # By config Secret.
    own_tag: str = ""

    @property
    def stateful_set(self) -> Object | None:
        return self.family.get("StatefulSet", self.name)

    @property
    def record(self) -> DeviceRecord:
        found = well_known.read_record(self.record_owner, well_known.DEVICES, DeviceRecord)
        return found if found and self.record_owner and found.uid == uid_of(self.record_owner) else DeviceRecord()

    def replica(self, ordinal: int) -> Replica:
        name, config = f"{self.name}-{ordinal}", self.config_pattern.format(name=self.name, ordinal=ordinal)
        get = self.family.get
        return Replica(ordinal, name, name, config, get("Pod", name), get("Secret", name), get("Secret", config))

    def replicas(self, count: int) -> list[Replica]:
        return [self.replica(ordinal) for ordinal in range(min(count, MOST_REPLICAS))]

    def existing(self) -> list[Replica]:
        """Every replica of which anything is left."""
        tails = (name.removeprefix(self.name) for _, name in self.family.children)
        ordinals = {int(found[1]) for tail in tails if (found := _REPLICA_SUFFIX.fullmatch(tail))}
        return [
            self.replica(ordinal) for ordinal in sorted(ordinals | set(self.record.devices) | set(self.record.keys))
        ]

    def secrets_in_use(self, count: int) -> list[str]:
        """A replica that is draining still needs its own."""
        draining = [replica for replica in self.existing() if replica.ordinal >= count and replica.pod]
        return [
            name for replica in self.replicas(count) + draining for name in (replica.config_name, replica.state_name)
        ]

    def names(self, count: int) -> list[Name]:
        replicas = self.replicas(count or bool(self.family.children)) + self.existing()
        secrets = dict.fromkeys(name for replica in replicas for name in (replica.state_name, replica.config_name))
        return [("StatefulSet", self.name), *(("Secret", name) for name in secrets)]

    def asks(self, count: int) -> list[queries.Query]:
        """What `look` reads."""
        return [*self.family.unknown(self.names(count)), queries.pod_refusals(self.name)]

    async def look(self, context: RunContext, count: int, *other_names: Name) -> None:
        await context.gather(*self.asks(count), *self.family.unknown(other_names))
        await self.family.look_for(context, [*self.names(count), *other_names])
        self.refusals, self.own_tag = await context.find(queries.pod_refusals(self.name)), context.settings.own_tag
        for replica in self.replicas(count):
            if dispute := await hostnames.observe(context, self.home(), replica):
                self.disputes[replica.config_name] = dispute

    def home(self) -> str:
        """The tailnet that its devices are in. The CRDs forbid changing the field, but not adding or removing it."""
        for secret in self.family.all("Secret"):
            if well_known.TAGS in annotations_of(secret):
                return annotations_of(secret).get(well_known.TAILNET, "")
        return self.record.tailnet if self.record.uid else self.tailnet

    def obstacle(self, count: int) -> str:
        """Why nothing may be changed."""
        if count > MOST_REPLICAS:
            return f"at most {MOST_REPLICAS} replicas are supported, not {count}"
        if len(self.name) > LONGEST_NAME or "." in self.name:
            return f"the name is too long for its Pods, or has a dot: {self.name} must fit {LONGEST_NAME} characters"
        if self.home() != self.tailnet:
            home = f"Tailnet {self.home()}" if self.home() else "the operator's own tailnet"
            return f"its devices are in {home}; restore spec.tailnet, or delete and recreate it"
        return self.family.name_conflict()

    def uses_ipv6(self) -> bool:
        """Sticky, so that the template does not flip while the Pod is being replaced."""
        if addresses := [ips[0] for pod in self.family.all("Pod") if (ips := pod["facts"]["ips"])]:
            return ":" in addresses[0]
        return any(self.variable(name).startswith("[") for name in ("TS_DEBUG_ADDR_PORT", "TS_LOCAL_ADDR_PORT"))

    def variable(self, name: str) -> str:
        """The value that we gave it in the Pod template that is there. A class's come later."""
        main = (dig(self.stateful_set, "spec", "template", "spec", "containers") or [{}])[0]
        return next((str(entry.get("value", "")) for entry in main.get("env", []) if entry["name"] == name), "")

    def wait(self, replicas: list[Replica]) -> Wait | None:
        """What the first of these replicas waits for, though a trouble of any comes first."""
        waits = [self._wait_of(replica) for replica in replicas]
        return min(waits, key=lambda wait: not wait.trouble, default=None)

    def _wait_of(self, replica: Replica) -> Wait:
        pod = f"Pod {self.family.namespace}/{replica.name}"
        refusals = [event for event in self.refusals if self.stateful_set and event["uid"] == uid_of(self.stateful_set)]
        if replica.pod is None and refusals:
            return Wait(f"{pod} cannot be created: {max(refusals, key=lambda event: event['at'])['message']}", True)
        if trouble := dig(replica.pod, "facts", "trouble"):
            return Wait(f"{pod} {trouble}", True)
        if replica.asks_for_key:
            return Wait(f"{pod} cannot log in with its auth key, and is being given a new one", True)
        if replica.node_id and not replica.fqdn and replica.alive:
            return Wait(f"{pod} has logged in but forwards nothing yet; if that lasts, check that its target exists")
        return Wait(f"waiting for {pod} to start and join the tailnet")


def record_devices(plan: Plan, fleet: ProxySet) -> None:
    """Record the devices, after deleting any that has lost its Secret. Nobody could ever log in as it again."""
    old, replicas = fleet.record, fleet.existing()
    for replica in replicas:
        if old.devices.get(replica.ordinal, replica.node_id) != replica.node_id:
            plan.steps.append(AssertUnchanged(Key("Secret", fleet.family.namespace, replica.state_name), replica.state))
            plan.steps.append(DeleteDevice(old.tailnet, old.devices[replica.ordinal]))
            if replica.pod and not replica.node_id and not AuthKeyRecord.read(replica.config).id:
                plan.steps.append(Delete(replica.pod))  # It still runs as that device.
        if replica.config is None and replica.ordinal in old.keys:
            plan.steps.append(RevokeKey(old.tailnet, old.keys[replica.ordinal]))
    if fleet.record_owner is None:
        return
    devices = {replica.ordinal: replica.node_id for replica in replicas if replica.node_id}
    unused = {replica.ordinal: AuthKeyRecord.read(replica.config).id for replica in replicas if not replica.node_id}
    # Only the garbage collector is quick enough to take an unused key's Secret from under us.
    keys = {ordinal: key for ordinal, key in unused.items() if key and fleet.family.owner}
    if (devices, keys) != (old.devices, old.keys):
        text = (
            to_json(DeviceRecord(uid_of(fleet.record_owner), fleet.home(), devices, keys)) if devices or keys else None
        )
        change = {"metadata": {"annotations": {well_known.DEVICES: text}}}
        if plan.subject and uid_of(plan.subject) == uid_of(fleet.record_owner):
            plan.patch(change)
        else:
            plan.steps.append(Patch(fleet.record_owner, change))


def shrink(plan: Plan, fleet: ProxySet, count: int) -> None:
    """Comes after the StatefulSet. A replica keeps its device and Secrets until its Pod has gone."""
    for replica in fleet.existing():
        if replica.ordinal >= count and replica.pod is None:
            plan.assert_subject_unchanged(fleet.family.parent)
            plan.steps.append(AssertUnchanged(Key("Pod", fleet.family.namespace, replica.name), None))
            plan.steps += _log_out(fleet, replica)
            services = [("Service", replica.name), ("Service", f"{replica.name}-nodeport")]
            secrets = dict.fromkeys([("Secret", replica.state_name), ("Secret", replica.config_name)])
            plan.steps += fleet.family.remove(*services, *secrets)


def replace_stuck_pods(plan: Plan, fleet: ProxySet) -> None:
    """A StatefulSet never replaces a Pod that cannot start, not even once its template has been corrected."""
    newest = dig(fleet.stateful_set, "status", "updateRevision")
    for pod in fleet.family.all("Pod"):
        if newest and pod["facts"].get("trouble") and pod["facts"].get("revision", newest) != newest:
            plan.steps.append(Delete(pod))


def teardown(plan: Plan, fleet: ProxySet) -> str:
    """Remove everything. Gives what it still waits for, or nothing if these steps are the last."""
    family, pods = fleet.family, fleet.family.all("Pod")
    lingering = [name for name, child in family.children.items() if not is_deleting(child)]
    if lingering or fleet.record.uid:
        plan.assert_subject_unchanged(family.parent)
    if fleet.stateful_set or pods:  # A Pod that still runs could log in again, or put its Secret back.
        plan.steps += [Delete(fleet.stateful_set, foreground=True)] if fleet.stateful_set else map(Delete, pods)
        kind, name = ("Pod", name_of(pods[0])) if pods else ("StatefulSet", fleet.name)
        plan.report_later = True
        return f"waiting for {kind} {family.namespace}/{name} to go"
    for replica in fleet.existing():
        plan.steps += _log_out(fleet, replica)
    plan.steps += family.remove(*sorted(lingering, key=lambda name: name[0] == "Secret"))
    return ""


def _log_out(fleet: ProxySet, replica: Replica) -> list[Step]:
    record, namespace, steps = fleet.record, fleet.family.namespace, list[Step]()
    if replica.state or replica.config:
        state, config = (Key("Secret", namespace, name) for name in (replica.state_name, replica.config_name))
        # A stranger may have the name of a Secret that we lack.
        steps.append(LogOut(fleet.home(), state if replica.state else None, config if replica.config else state))
    if record.devices.get(replica.ordinal, replica.node_id) != replica.node_id:
        steps.append(DeleteDevice(record.tailnet, record.devices[replica.ordinal]))
    if replica.config is None and replica.ordinal in record.keys:
        steps.append(RevokeKey(record.tailnet, record.keys[replica.ordinal]))
    return steps
