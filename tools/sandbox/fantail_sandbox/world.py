"""What a scenario or benchmark sees: one cluster, one Tailscale API, one operator."""

import contextlib
import functools
import re
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import yaml

from fantail_sandbox.cluster import Refused
from fantail_sandbox.objects import Object, is_made, ref
from fantail_sandbox.observer import Observer
from fantail_sandbox.proxies import NODE_KEY
from fantail_sandbox.runner import Operator, open_operator
from fantail_sandbox.sandbox import Sandbox, open_sandbox
from fantail_sandbox.waiting import PATIENCE, SandboxError

SECRETS = re.compile(rf"tskey-(auth-\w+-|api-)[0-9a-f]{{16}}|first-secret|second-secret|{NODE_KEY}")
DELETED_LAST = ("Secret", "Namespace", "CustomResourceDefinition")  # Cleaning up the rest may need them.


class World(Observer):
    def __init__(self, sandbox: Sandbox, operator: Operator) -> None:
        super().__init__(sandbox)
        self.operator = operator
        self.applied: set[tuple[str, str]] = set()  # The kind and `where` of what the scenario has to clean up.
        self._furniture = {(obj["kind"], ref(obj)) for obj in sandbox.furniture}

    # The user. Applying and editing return once `get` shows the change.

    async def apply(self, *documents: str | Object) -> list[Object]:
        """Apply YAML or dictionaries. `apiVersion` may be left out, and the namespace defaults to `shop`.

        Gives the last stored object of each kind.
        """
        latest: dict[str, Object] = {}
        for document in documents:
            for obj in filter(None, yaml.safe_load_all(document) if isinstance(document, str) else [document]):
                stored = latest[obj["kind"]] = await self.cluster.apply(await self._completed(obj))
                self.applied |= {(obj["kind"], ref(stored))} - self._furniture
        for stored in latest.values():
            await self.mirror.has_seen(stored)
        return list(latest.values())

    async def _completed(self, obj: Object) -> Object:
        name = obj["kind"]
        if name not in self.cluster.kinds:
            served = functools.partial(self.cluster.discover, obj["apiVersion"], name)
            await self.until(f"the API server serves {name}", served)
            await self.mirror.follow(name)
        kind = self.cluster.kinds[name]
        metadata = ({"namespace": "shop"} if kind.namespaced else {}) | obj["metadata"]
        return {"apiVersion": kind.api_version} | obj | {"metadata": metadata}

    async def edit(self, kind: str, where: str, change: str | Object, part: str = "") -> None:
        """Merge-patch an object, or a `part` of it such as `/status`."""
        patch = yaml.safe_load(change) if isinstance(change, str) else change
        await self.mirror.has_seen(await self.cluster.patch(kind, where, patch, part))

    async def annotate(self, kind: str, where: str, key: str, value: str | None) -> None:
        """Set `tailscale.com/<key>`, or remove it with `None`."""
        await self.edit(kind, where, {"metadata": {"annotations": {f"tailscale.com/{key}": value}}})

    async def delete(self, kind: str, where: str, **options: Any) -> None:
        await self.cluster.delete(kind, where, **options)

    async def force_delete(self, kind: str, where: str) -> None:
        """Delete, and remove the finalizers that hold it."""
        await self.delete(kind, where)
        try:
            await self.cluster.patch(kind, where, {"metadata": {"finalizers": None}})
        except Refused as refusal:
            if refusal.status != 404:
                raise

    async def set_served(self, kind: str, is_served: bool) -> None:
        """Turn one of our CRDs off or on. Its objects stay in etcd."""
        api_version, plural, _ = self.cluster.kinds[kind]
        crd = self.cluster.path("CustomResourceDefinition", f"{plural}.{api_version.partition('/')[0]}")
        change = [{"op": "replace", "path": "/spec/versions/0/served", "value": is_served}]
        await self.cluster.request("PATCH", crd, change, "application/json-patch+json")

        async def has_effect() -> bool:
            async with self.cluster.http.get(self.cluster.path(kind)) as reply:
                return reply.status == (200 if is_served else 404)

        await self.until(f"the API server follows the CRD of {kind}", has_effect)

    # Expecting. Each raises SandboxError, with the end of the operator's log.

    async def until(self, what: str, check: Callable[[], object], seconds: float = PATIENCE) -> None:
        await self.operator.until(what, check, seconds)

    async def explains(self, kind: str, where: str, pattern: str, seconds: float = PATIENCE) -> None:
        """Wait until a condition or Event on the object matches the pattern, in any case."""

        def found() -> bool:
            return any(re.search(pattern, text, re.IGNORECASE) for text in self.explanations(kind, where))

        try:
            await self.until(f"a condition or Event on {kind} {where} mentions /{pattern}/", found, seconds)
        except SandboxError as error:
            raise SandboxError(f"{kind} {where} says {self.explanations(kind, where)}; {error}") from None

    async def quiet(self, seconds: float = 1.5) -> None:
        """Wait until no object has changed for so long. The default outlasts a group's batching."""
        began = time.monotonic()

        def calm() -> bool:
            return time.monotonic() - max(began, self.mirror.changed_at) > seconds

        await self.until("the cluster comes to rest", calm, seconds + 2 * PATIENCE)

    async def rests(self) -> None:
        """Killed and started again, the operator sends no write anywhere."""
        await self.quiet()
        before, before_tailnet = len(self.writes()), len(self.tailnet_writes())
        await self.operator.restart()
        await self.quiet()
        if wrote := [*self.writes()[before:], *self.tailnet_writes()[before_tailnet:]]:
            raise self.operator.failure(f"a restart sent {len(wrote)} writes, such as {wrote[:5]}")

    async def leaves_nothing(self, seconds: float = PATIENCE) -> None:
        """Delete everything applied at once, as a GitOps prune does, and expect no trace of it anywhere."""
        for stage in ({entry for entry in self.applied if entry[0] not in DELETED_LAST}, set(self.applied)):
            for kind, where in sorted(stage):
                await self.delete(kind, where)
            await self._gone(stage, seconds)
        self.applied.clear()

    async def _gone(self, deleted: set[tuple[str, str]], seconds: float) -> None:
        try:
            await self.until("everything is gone", lambda: not self._leftovers(deleted), seconds)
        except SandboxError as error:
            raise SandboxError(f"deleting everything left {self._leftovers(deleted)[:12]}; {error}") from None

    def _leftovers(self, deleted: set[tuple[str, str]]) -> list[str]:
        made = {(obj["kind"], ref(obj)) for obj in self.mirror.everything() if is_made(obj)}
        left = [f"{kind} {where}" for kind, where in sorted(deleted | (made - self.applied)) if self.get(kind, where)]
        for tailnet in self.api.tailnets.values():
            left += [f"device {device['name']}" for device in tailnet.devices.values()]
            left += [*tailnet.services, *(f"unused auth key {key_id}" for key_id in tailnet.unused_keys)]
        return left

    def kept_secrets(self) -> None:
        """No key or credential has appeared in the operator's log or in an Event."""
        for place, text in (("the log", self.operator.output()), ("an Event", str(self.mirror.objects["Event"]))):
            if leak := SECRETS.search(text):
                raise self.operator.failure(f"{place} shows the secret {leak[0]}")


@contextlib.asynccontextmanager
async def open_world() -> AsyncIterator[World]:
    """A world of its own, whose operator is not started yet."""
    async with open_sandbox() as sandbox:
        with open_operator(sandbox) as operator:
            yield World(sandbox, operator)
