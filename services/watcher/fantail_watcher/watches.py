"""Which kinds are watched, and the loop that keeps each one current."""

from collections.abc import Callable
from contextlib import aclosing
from typing import NamedTuple

import anyio

from fantail import queries
from fantail.kube.client import Kube
from fantail.kube.errors import Expired, KubeError, NotFound
from fantail.objects import Key, Object, key_of
from fantail.settings import ProxySettings
from fantail.telemetry import log
from fantail_kinds.kinds import KINDS
from fantail_watcher.cache import WHOLE, Part, Projection
from fantail_watcher.projections import project

CRD_POLL_SECONDS = 5.0
LONGEST_PAUSE = 2.0
KONNECTIVITY_LABEL = "kamaji.clastix.io/component=konnectivity-egress-selector-configuration"

_EVERYWHERE = ("Service", "Ingress", "EndpointSlice", "Node")
_IN_OUR_NAMESPACE = ("Secret", "ConfigMap", "Pod", "StatefulSet", "Deployment", "ServiceAccount", "Role", "RoleBinding")

# Takes an object's key, its resourceVersion, and what is left of it.
Sink = Callable[[Key, str, Projection | None], object]


class Source(NamedTuple):
    kind: str
    namespace: str = ""
    labels: str = ""
    fields: str = ""
    optional: bool = False  # The cluster may not serve it.


def sources(settings: ProxySettings) -> list[Source]:
    home = settings.namespace
    found = [Source(kind) for kind in _EVERYWHERE] + [Source(kind, home) for kind in _IN_OUR_NAMESPACE]
    found += [Source("Event", home, fields="reason=FailedCreate"), Source("ServiceMonitor", home, optional=True)]
    found.append(Source("PodDisruptionBudget", home))
    optional = [kind.name for kind in KINDS] + ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"]
    if settings.konnectivity:
        optional.append("TenantControlPlane")
        found.append(Source("ConfigMap", labels=KONNECTIVITY_LABEL, fields=f"metadata.namespace!={home}"))
    return found + [Source(kind, optional=True) for kind in optional]


def serving(kind: str) -> tuple[Key, str, Projection]:
    """What a sink is told once the cluster turns out to serve a kind."""
    return Key("Served", "", kind), "", Projection({WHOLE: Part({"kind": kind}, (queries.served(kind),))})


class Watch:
    """Lists, then watches; lists again whenever the server cannot resume."""

    def __init__(self, kube: Kube, source: Source, settings: ProxySettings, sink: Sink) -> None:
        self._kube, self._settings, self._sink = kube, settings, sink
        selectors = {"labelSelector": source.labels, "fieldSelector": source.fields}
        self._selectors = {name: value for name, value in selectors.items() if value}
        self._known: set[Key] = set()
        self._version = ""
        self.source = source
        self.synced = anyio.Event()
        self.complaint = ""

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
            if not self._version and self.synced.is_set() and self.complaint == self._absence():
                await anyio.sleep(CRD_POLL_SECONDS)
            pause = 0.05 if anyio.current_time() - began > 2 * LONGEST_PAUSE else min(pause * 2, LONGEST_PAUSE)
            await anyio.sleep(pause)

    async def list_all(self) -> None:
        kind, stale, version = self.source.kind, set(self._known), ""
        served = serving(kind)
        try:
            async for page, version in self._kube.pages(kind, self.source.namespace, **self._selectors):  # noqa: B007
                for obj in page:
                    self._store(obj)
                    stale.discard(key_of(obj))
            self._sink(*served)
            self.complaint = ""
        except NotFound:
            if not self.source.optional:
                raise
            self._sink(served[0], "", None)
            self._complain(self._absence())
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

    def _absence(self) -> str:
        return f"the cluster does not serve {self.source.kind}, so that kind is off until its CRD appears"

    def _complain(self, complaint: str) -> None:
        if complaint != self.complaint:
            log.warning("cannot watch", kind=self.source.kind, cause=complaint)
        self.complaint = complaint
