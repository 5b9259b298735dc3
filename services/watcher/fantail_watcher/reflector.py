"""The loop that keeps the cache current for one kind."""

from collections.abc import Callable
from contextlib import aclosing

import anyio

from fantail.index import Projection
from fantail.kube.client import Kube
from fantail.kube.errors import Expired, KubeError, NotFound
from fantail.objects import Key, Object, key_of
from fantail.settings import ProxySettings
from fantail.telemetry import log
from fantail_kinds.watching import ListWatch, project
from fantail_watcher.cache import serving

CRD_POLL_SECONDS = 5.0
LONGEST_PAUSE = 2.0

# Takes an object's key, its resourceVersion, and what is left of it.
Sink = Callable[[Key, str, Projection | None], object]


class Reflector:
    """Lists, then watches; lists again whenever the server cannot resume."""

    def __init__(self, kube: Kube, source: ListWatch, settings: ProxySettings, sink: Sink) -> None:
        self._kube, self._settings, self._sink = kube, settings, sink
        selectors = {"labelSelector": source.labels, "fieldSelector": source.fields}
        self._selectors = {name: value for name, value in selectors.items() if value}
        self._known: set[Key] = set()
        self._version = ""
        self.source = source
        self.synced = anyio.Event()
        self.complaint = ""
        self._is_absent = False  # The cluster does not serve the kind.

    async def run(self) -> None:
        pause = 0.05
        while True:
            began = anyio.current_time()
            try:
                if not self._version:
                    await self.list_all()
                await self._follow()
            except Expired:
                log.debug("a watch expired", kind=self.source.kind)
                self._version = ""
            except KubeError as error:
                self._complain(str(error))
            if self._is_absent:
                await anyio.sleep(CRD_POLL_SECONDS)
            pause = 0.05 if anyio.current_time() - began > 2 * LONGEST_PAUSE else min(pause * 2, LONGEST_PAUSE)
            await anyio.sleep(pause)

    async def list_all(self) -> None:
        kind, stale, version = self.source.kind, set(self._known), ""
        served = serving(kind)
        self._is_absent = False
        try:
            async for page, version in self._kube.pages(kind, self.source.namespace, **self._selectors):  # noqa: B007
                for obj in page:
                    self._store(obj)
                    stale.discard(key_of(obj))
            self._sink(*served)
            self.complaint = ""
        except NotFound:
            if not self.source.is_optional:
                raise
            self._sink(served[0], "", None)
            self._is_absent = True
            self._complain(f"the cluster does not serve {kind}, so that kind is off until its CRD appears")
        for key in stale:
            self._forget(key, version)
        self._version = version
        self.synced.set()

    async def _follow(self) -> None:
        if not self._version:
            return
        batches = self._kube.watch(self.source.kind, self.source.namespace, self._version, **self._selectors)
        try:
            async with aclosing(batches):
                async for batch in batches:
                    self.complaint = ""
                    for event in batch:
                        self._apply(event["type"], event["object"])
        except KubeError as error:
            if error.status in (404, 504):  # The CRD went, or etcd was restored to an older state.
                self._version = ""
            raise

    def _apply(self, change: str, obj: Object) -> None:
        self._version = obj["metadata"]["resourceVersion"]
        if change == "DELETED":
            self._forget(key_of(obj), self._version)
        elif change != "BOOKMARK":
            self._store(obj)

    def _store(self, obj: Object) -> None:
        key = key_of(obj)
        try:
            projection = project(obj, self._settings)
        except Exception as error:  # One unreadable object must not end the watch. Its text may be secret.
            log.error("ignoring a change that cannot be read", key=str(key), cause=type(error).__name__)
            return
        (self._known.add if projection else self._known.discard)(key)
        self._sink(key, obj["metadata"]["resourceVersion"], projection)

    def _forget(self, key: Key, version: str) -> None:
        self._known.discard(key)
        self._sink(key, version, None)

    def _complain(self, complaint: str) -> None:
        if complaint != self.complaint:
            log.warning("cannot watch", kind=self.source.kind, cause=complaint)
        self.complaint = complaint
