"""`fantail uninstall`. The planners are shown a cluster whose users have deleted everything, and clean up as usual."""

import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import aiohttp
import anyio
import msgspec

from fantail import queries, well_known
from fantail.apply.applier import Applier
from fantail.conditions import status_patch
from fantail.kube import client
from fantail.kube.errors import Conflict, KubeError, NotFound
from fantail.objects import Key, Object, dig, finalizers_of, key_of
from fantail.plan import AssertUnchanged, Delete, DeleteDevice, Patch, Step
from fantail.settings import ProxySettings, Settings
from fantail.tailnet.errors import TailnetError
from fantail_kinds.configure import Configure, Configured
from fantail_kinds.intent import holding_of
from fantail_kinds.kinds import KINDS as CUSTOM_KINDS
from fantail_proxy_config import configs
from fantail_reconciler import identity
from fantail_reconciler.clients import LiveClients
from fantail_reconciler.context import RunContext
from fantail_reconciler.kinds import KINDS
from fantail_reconciler.tailnets import Tailnets
from fantail_watcher import lease
from fantail_watcher.cache import Cache
from fantail_watcher.projections import project
from fantail_watcher.watches import sources

FINALIZERS = {
    well_known.FINALIZER,
    well_known.GROUP_INGRESS_FINALIZER,
    well_known.GROUP_SERVICE_FINALIZER,
    well_known.API_SERVER_FINALIZER,
    well_known.DNS_FINALIZER,
}
PAUSE_SECONDS = 0.3
_CUSTOM = {kind.name for kind in CUSTOM_KINDS}


class Request(NamedTuple):
    context: str | None
    keep_proxies: bool
    confirmed: bool
    seconds: float


class Unfinished(Exception):
    """Says what is in the way. Running the command again carries on."""


class Inventory:
    """One look at the cluster."""

    def __init__(self, objects: list[Object], settings: ProxySettings) -> None:
        self.objects, self.settings = {key_of(obj): obj for obj in objects}, settings
        self.held = [obj for obj in objects if FINALIZERS.intersection(finalizers_of(obj))]
        self.cache = Cache()
        for key, obj in self.objects.items():
            if shown := self._as_if_deleted(obj):
                self.cache.put(key, obj["metadata"]["resourceVersion"], project(shown, settings))

    def _as_if_deleted(self, obj: Object) -> Object | None:
        if obj["kind"] not in (*_CUSTOM, "Service", "Ingress") or self._parent(obj):
            return obj
        if FINALIZERS.intersection(finalizers_of(obj)):
            return obj | {"metadata": {"deletionTimestamp": "1970-01-01T00:00:00Z"} | obj["metadata"]}
        return None

    def _parent(self, obj: Object) -> Key | None:
        return well_known.parent_of(obj) if key_of(obj).namespace == self.settings.namespace else None

    def children(self) -> dict[Key, Key]:
        """Each with its parent. Kubernetes copies a Service's labels to the slices that it makes itself."""
        ours = (obj for obj in self.objects.values() if obj["kind"] != "EndpointSlice" or not _is_owned(obj))
        return {key_of(obj): parent for obj in ours if (parent := self._parent(obj))}

    def guarded_namespaces(self) -> set[str]:
        names = (key.name for key in self.objects if key.kind == "ValidatingAdmissionPolicy")
        return {name.split("-", 2)[2] for name in names if name.startswith(("ts-ingress-", "ts-egress-"))}

    def device_of(self, secret: Key) -> str:
        found = self.cache.objects(queries.named(secret.kind, secret.name, secret.namespace))
        return str(dig(next(iter(found), None), "facts", "nodeId") or "")

    def own_secret(self) -> Key:
        return Key("Secret", self.settings.namespace, self.settings.operator_secret or "operator")

    def records(self) -> list[Object]:
        """What the installation knows itself by. It goes last, because cleaning up needs it."""
        home = self.settings.namespace
        keys = [self.own_secret(), Key("ConfigMap", home, identity.CONFIG_MAP)]
        return [self.objects[key] for key in keys if key in self.objects]

    def to_plan(self) -> list[Key]:
        parents = {*self.children().values(), *(key_of(obj) for obj in self.held if not self._parent(obj))}
        return [
            *sorted(parents),
            *map(well_known.policy_key, sorted(self.guarded_namespaces())),
            well_known.DNS_RECORDS,
        ]

    def to_release(self) -> list[str]:
        return [f"release the finalizer of {key_of(obj)}" for obj in self.held]

    def to_remove(self) -> list[str]:
        children, records = self.children(), [key_of(obj) for obj in self.records()]
        lines = [f"delete {key}, of {parent}" for key, parent in sorted(children.items()) if key.kind != "Pod"]
        for key in [*sorted(children), *records]:
            if key.kind == "Secret" and (device := self.device_of(key)):
                lines.append(f"delete device {device}, of {children.get(key, 'the operator')}")
        for obj in self.held:
            if holding := holding_of(obj):
                lines.append(f"give up Tailscale Service svc:{holding.hostname}, of {key_of(obj)}")
            elif well_known.API_SERVER_FINALIZER in finalizers_of(obj):
                lines.append(f"give up the Tailscale Service of {key_of(obj)}")
        lines += [f"delete our admission policies for namespace {name}" for name in sorted(self.guarded_namespaces())]
        return [*lines, *self.to_release(), *(f"delete {key}" for key in records)]


def _is_owned(obj: Object) -> bool:
    return any(owner["kind"] == "Service" for owner in obj["metadata"].get("ownerReferences", []))


async def run(settings: Settings, request: Request) -> int:
    proxies = msgspec.structs.replace(settings.proxies, api_server_proxy="", konnectivity=False)
    settings = msgspec.structs.replace(settings, proxies=proxies)
    try:
        async with client.connect(settings.kube_concurrency, request.context) as kube:
            await _uninstall(kube, settings, request)
    except (KubeError, TailnetError, Unfinished) as error:
        print(f"fantail: {error}", file=sys.stderr)
        return 1
    return 0


async def _uninstall(kube: client.Kube, settings: Settings, request: Request) -> None:
    found = await _look(kube, settings.proxies)
    if found.held and not found.records() and not found.children():  # Releasing them would orphan their proxies.
        raise Unfinished(f"no operator has worked in namespace {settings.proxies.namespace}; check --namespace")
    lines = found.to_release() if request.keep_proxies else found.to_remove()
    if not lines:
        print("There is nothing to do.")
        return
    print(f"On {kube.credentials.configuration.host}, this {'will' if request.confirmed else 'would'}:")
    print("\n".join(f"  {line}" for line in lines), flush=True)
    if not request.confirmed:
        print("Nothing was changed. Stop the operator, then add --yes.")
        return
    if found.cache.objects(queries.OFFICIAL_PODS) or await _is_active(kube, settings.proxies.namespace):
        raise Unfinished("an operator still runs, and would put everything back; stop it first")
    if request.keep_proxies:
        for obj in found.held:
            await _release(kube, key_of(obj))
    else:
        async with aiohttp.ClientSession(trust_env=True) as http:
            await _Removal(kube, settings, Tailnets(http, kube, settings)).finish(request.seconds)
    print("Done.")


async def _look(kube: client.Kube, settings: ProxySettings) -> Inventory:
    objects: list[Object] = []
    for source in sources(settings):
        if source.kind not in ("Event", "Node"):
            with suppress(NotFound):  # The cluster lacks that CRD.
                async for page, _ in kube.pages(source.kind, source.namespace):
                    objects += page
    return Inventory(objects, settings)


async def _is_active(kube: client.Kube, namespace: str) -> bool:
    """Clocks need not agree, so only seeing a renewal tells a live holder from a dead one."""
    key = Key("Lease", namespace, lease.NAME)
    first = latest = await kube.get(key)
    with anyio.move_on_after(lease.DURATION):
        while latest == first and dig(latest, "spec", "holderIdentity"):
            await anyio.sleep(0.1)
            latest = await kube.get(key)
    return latest != first and bool(dig(latest, "spec", "holderIdentity"))


async def _release(kube: client.Kube, key: Key) -> None:
    while obj := await kube.get(key):
        kept = [name for name in finalizers_of(obj) if name not in FINALIZERS]
        change = {"resourceVersion": obj["metadata"]["resourceVersion"], "finalizers": kept or None}
        with suppress(Conflict, NotFound):
            await kube.patch(key, {"metadata": change})
            return


async def _decide(request: Configure) -> Configured:
    return configs.decide(request)


class _Removal:
    def __init__(self, kube: client.Kube, settings: Settings, tailnets: Tailnets) -> None:
        self._kube, self._settings = kube, settings.proxies
        self._clients = LiveClients(kube, settings.proxies.namespace, tailnets, _decide)
        self._slots = anyio.Semaphore(settings.slots)

    async def finish(self, seconds: float) -> None:
        deadline, told = time.monotonic() + seconds, set[str]()
        found = await _look(self._kube, self._settings)
        await (await self._clients.tailnet(self._context(found), "")).check()  # Before any proxy is stopped.
        while True:
            waits: dict[Key, str] = {}
            async with anyio.create_task_group() as tasks:
                for key in found.to_plan():
                    tasks.start_soon(self._attempt, found, key, waits)
            found = await _look(self._kube, self._settings)
            if not (left := [*map(key_of, found.held), *found.children(), *waits]):
                break
            lines = [f"{key}: {wait}" for key, wait in sorted(waits.items())]
            for line in (line for line in lines if line not in told):
                print(f"  {line}", flush=True)
            told.update(lines)
            if time.monotonic() > deadline:
                causes = "\n  ".join(lines or map(str, left))
                raise Unfinished(f"not finished after {seconds:g} s; run it again once this is put right:\n  {causes}")
            await anyio.sleep(PAUSE_SECONDS)
        await self._applier(self._context(found)).apply(await self._last_steps(found))

    async def _last_steps(self, found: Inventory) -> list[Step]:
        """Without an operator, a status that says Ready would say so for ever."""
        stale = [obj for obj in found.objects.values() if obj["kind"] in _CUSTOM and obj.get("status")]
        steps: list[Step] = [Patch(obj, {"status": None}, "/status") for obj in stale]
        if device := found.device_of(found.own_secret()):
            steps.append(DeleteDevice("", device))
        held = await self._kube.get(Key("Lease", self._settings.namespace, lease.NAME))
        return [*steps, *map(Delete, filter(None, [*found.records(), held]))]

    async def _attempt(self, found: Inventory, key: Key, waits: dict[Key, str]) -> None:
        try:
            async with self._slots:
                waiting = await self._clean(found, key)
        except (KubeError, TailnetError) as error:
            waiting = str(error)
        if waiting:
            waits[key] = waiting

    async def _clean(self, found: Inventory, key: Key) -> str:
        kind, context = KINDS[key.kind], self._context(found)
        plan, applier = kind.plan(await kind.observe(context, key)), self._applier(context)
        # To a planner a released object has gone, which a live read would contradict.
        gone = key in found.objects and plan.subject is None
        await applier.apply([step for step in plan.steps if not (gone and step == AssertUnchanged(key, None))])
        if plan.subject and plan.status and key.kind not in _CUSTOM:
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            if change := status_patch(plan.subject.get("status") or {}, plan.status, now):
                await applier.apply([Patch(plan.subject, {"status": change}, "/status")])
        await applier.apply(plan.last)
        return "" if key.kind == "Policies" else plan.waiting  # That is a stranger with our name, which stays.

    def _context(self, found: Inventory) -> RunContext:
        async def answer(asked: list[queries.Query], _subscribe: bool) -> list[list[Object]]:
            return [found.cache.objects(query) for query in asked]

        return RunContext(answer, self._settings, time.time(), self._clients)

    def _applier(self, context: RunContext) -> Applier:
        return Applier(self._kube, partial(self._clients.tailnet, context))
