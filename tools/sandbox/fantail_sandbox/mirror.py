"""A live copy of the cluster's objects, so that looking needs no request."""

import time
from collections.abc import Callable, Iterator

import aiohttp
import anyio
import msgspec
from anyio.abc import TaskGroup

from fantail_sandbox.cluster import UNREACHABLE, Cluster, Refused
from fantail_sandbox.objects import Object, ref
from fantail_sandbox.waiting import until


class Mirror:
    def __init__(self, cluster: Cluster, tasks: TaskGroup) -> None:
        self.objects: dict[str, dict[str, Object]] = {}
        self.listeners: list[Callable[[Object], None]] = []  # Called with each object that changes or goes.
        self.changed_at = time.monotonic()
        self._cluster, self._tasks = cluster, tasks
        self._versions: dict[str, int] = {}

    def get(self, kind: str, where: str) -> Object:
        """The object, or an empty dictionary."""
        return self.objects[kind].get(where, {})

    def everything(self) -> Iterator[Object]:
        for objects in self.objects.values():
            yield from objects.values()

    async def follow(self, *kinds: str) -> None:
        """Mirror these kinds from now on."""
        for kind in kinds:
            if kind not in self.objects:
                self.objects[kind] = {}
                self._tasks.start_soon(self._follow, kind)
        await until(f"the mirror has listed {', '.join(kinds)}", lambda: self._versions.keys() >= set(kinds))

    async def has_seen(self, obj: Object) -> None:
        """Wait for the outcome of a write to arrive."""
        kind, version = obj["kind"], int(obj["metadata"]["resourceVersion"])
        await until(f"the mirror has seen {kind} {ref(obj)}", lambda: self._versions.get(kind, 0) >= version)

    async def _follow(self, kind: str) -> None:
        while True:
            try:
                await self._list(kind)
                await self._watch(kind)
            except Refused as refusal:
                if refusal.status == 404:  # Its CRD is not installed.
                    self._replace(kind, [])
            except (*UNREACHABLE, msgspec.DecodeError):  # The API server is restarting.
                pass
            await anyio.sleep(0.25)

    async def _list(self, kind: str) -> None:
        listing = await self._cluster.get(kind)
        typed = {"kind": kind, "apiVersion": listing["apiVersion"]}  # The items of a list leave these out.
        self._replace(kind, [item | typed for item in listing["items"]])
        self._versions[kind] = int(listing["metadata"]["resourceVersion"])

    def _replace(self, kind: str, items: list[Object]) -> None:
        gone = dict(self.objects[kind])
        for item in items:
            old = gone.pop(ref(item), None)
            if old is None or old["metadata"]["resourceVersion"] != item["metadata"]["resourceVersion"]:
                self._note(kind, item, deleted=False)
        for item in gone.values():
            self._note(kind, item, deleted=True)

    async def _watch(self, kind: str) -> None:
        query = {"watch": "1", "resourceVersion": str(self._versions[kind])}
        async with self._cluster.http.get(
            self._cluster.path(kind), params=query, timeout=aiohttp.ClientTimeout(), raise_for_status=True
        ) as reply:
            async for line in reply.content:
                event = msgspec.json.decode(line)
                if event["type"] == "ERROR":
                    return
                self._versions[kind] = int(event["object"]["metadata"]["resourceVersion"])
                self._note(kind, event["object"], deleted=event["type"] == "DELETED")

    def _note(self, kind: str, obj: Object, *, deleted: bool) -> None:
        obj["metadata"].pop("managedFields", None)
        if deleted:
            self.objects[kind].pop(ref(obj), None)
        else:
            self.objects[kind][ref(obj)] = obj
        if kind != "Lease":  # A leader renews its Lease however calm the cluster is.
            self.changed_at = time.monotonic()
        for listener in self.listeners:
            listener(obj)
