"""The loop that keeps the cache current for one kind, and knows how current it is."""

import math
import random
import time
from collections.abc import Callable
from contextlib import aclosing, suppress

import anyio

from fantail.index import Projection
from fantail.kube.client import WATCH_SLACK, Kube
from fantail.kube.errors import Expired, KubeError, NotFound
from fantail.objects import Key, Object, key_of, uid_of
from fantail.settings import ProxySettings
from fantail.telemetry import log
from fantail_kinds.views import KindOff
from fantail_kinds.watching import ListWatch, project
from fantail_watcher import markers

CRD_POLL_SECONDS = 5.0
RELIST_SECONDS = 1800.0  # In case a watch lost something without a word.
FIRST_PAUSE = 0.05
LONGEST_PAUSE = 30.0
LONGEST_RECONNECT = 2.0  # An attempt that reaches no server burdens none.

# Takes an object's key, its resourceVersion, and what is left of it.
Sink = Callable[[Key, str, Projection | None], object]


class Reflector:
    """Lists, then watches; lists again whenever the server cannot resume."""

    def __init__(self, kube: Kube, source: ListWatch, settings: ProxySettings, sink: Sink, seconds: int = 20) -> None:
        """Each watch lasts about `seconds`."""
        self._kube, self._settings, self._sink, self._seconds = kube, settings, sink, seconds
        selectors = {"labelSelector": source.labels, "fieldSelector": source.fields}
        self._selectors = {name: value for name, value in selectors.items() if value}
        self._uids: dict[Key, str] = {}  # Of the objects that it has stored.
        self._version = ""
        self._relist_at = -math.inf
        self._watching = anyio.CancelScope()
        self._was_listed = False
        self._is_off = False
        self._confirmed_at = time.monotonic()
        self.source = source
        self.synced = anyio.Event()
        self.complaint = ""

    @property
    def age(self) -> float:
        """Seconds since the API server last showed that nothing has been missed."""
        return time.monotonic() - self._confirmed_at

    @property
    def is_stale(self) -> bool:
        """One silent watch and the one after it fit in this time. A kind that is off holds up nothing else."""
        return not self.synced.is_set() or (self.age > 2 * (self._seconds + WATCH_SLACK) and not self._is_off)

    def reconnect(self) -> None:
        """Give up the open watch, which may have gone silent, and resume on a new connection."""
        self._watching.cancel()

    def relist(self) -> None:
        self._relist_at = -math.inf
        self.reconnect()

    async def run(self) -> None:
        pause = FIRST_PAUSE
        while True:
            began = time.monotonic()
            failure = await self._list_and_watch()
            is_brief = time.monotonic() - began < 1
            if failure and failure.status:
                pause = min(pause * 2, LONGEST_PAUSE)
            elif is_brief:
                pause = min(pause * 2, LONGEST_RECONNECT)
            else:
                pause = FIRST_PAUSE
            await anyio.sleep(self._delay(pause, failure))

    def _delay(self, pause: float, failure: KubeError | None) -> float:
        if isinstance(failure, NotFound):
            return min(pause * 8, CRD_POLL_SECONDS)
        asked = failure.retry_after if failure else None
        return (asked or 0) + pause * random.uniform(0.5, 1)  # So that watches do not all return at once.

    async def _list_and_watch(self) -> KubeError | None:
        try:
            if time.monotonic() > self._relist_at:
                await self._list()
            with anyio.CancelScope() as self._watching:
                await self._follow()
        except Expired:
            log.debug("a watch expired", kind=self.source.kind)
            self._relist_at = -math.inf
        except KubeError as error:
            if error.status in (404, 504):  # The CRD went, or etcd was restored to an older state.
                self._relist_at = -math.inf
            cause = await self._cause_of(error)
            self._fail(cause)
            return cause
        return None

    async def _cause_of(self, error: KubeError) -> KubeError:
        """Rights are checked first, so a kind that does not even exist is refused to an account without them."""
        if error.status == 403 and self.source.is_optional:
            with suppress(KubeError):
                if not await self._kube.serves(self.source.kind):
                    return NotFound(f"the cluster does not serve {self.source.kind}", 404)
        return error

    async def list_all(self) -> None:
        """One list, for a command. Only an optional kind that is not served is no error."""
        try:
            await self._list()
        except KubeError as error:
            cause = await self._cause_of(error)
            if not (self.source.is_optional and isinstance(cause, NotFound)):
                raise
            self._fail(cause)

    async def _list(self) -> None:
        kind, gone, version = self.source.kind, set(self._uids), ""
        async for page, version in self._kube.pages(kind, self.source.namespace, **self._selectors):  # noqa: B007
            for obj in page:
                self._store(obj)
                gone.discard(key_of(obj))
        for key in gone:  # Nobody saw these go, and etcd may have been restored, so they get no mark of removal.
            del self._uids[key]
            self._sink(key, version, None)
        self._version = version
        self._relist_at = time.monotonic() + RELIST_SECONDS * random.uniform(1, 2)
        self._sink(*markers.served(kind, True))
        self._was_listed = True
        self._confirmed_at = time.monotonic()
        self._turn_on()
        self.synced.set()

    async def _follow(self) -> None:
        seconds = random.randint(math.ceil(self._seconds * 0.75), self._seconds)
        events = self._kube.watch(self.source.kind, self.source.namespace, self._version, seconds, **self._selectors)
        async with aclosing(events):
            async for event in events:
                self._apply(event["type"], event["object"])
                self._confirm()
        self._confirm()

    def _confirm(self) -> None:
        self._confirmed_at, self.complaint = time.monotonic(), ""
        self._turn_on()

    def _apply(self, change: str, obj: Object) -> None:
        self._version = obj["metadata"]["resourceVersion"]
        if change == "DELETED":
            self._remove(key_of(obj), self._version)
        elif change != "BOOKMARK":
            self._store(obj)

    def _store(self, obj: Object) -> None:
        key = key_of(obj)
        try:
            projection = project(obj, self._settings)
        except Exception as error:  # One unreadable object must not end the watch. Its text may be secret.
            log.error("ignoring a change that cannot be read", key=str(key), cause=type(error).__name__)
            return
        self._uids.pop(key, None)
        if projection:
            self._uids[key] = uid_of(obj) if key in projection.wakes else ""  # Only a parent's is ever needed.
        self._sink(key, obj["metadata"]["resourceVersion"], projection)

    def _remove(self, key: Key, version: str) -> None:
        if uid := self._uids.pop(key, ""):
            for marker in markers.removed(key, uid, version):
                self._sink(*marker)
        self._sink(key, version, None)

    def _fail(self, error: KubeError) -> None:
        """Objects that cannot be listed are unknown, not gone, so those that it has stay as they were last seen."""
        kind, complaint = self.source.kind, str(error)
        is_unserved = isinstance(error, NotFound)
        if self.source.is_optional and error.status not in (0, 401, 429):
            if is_unserved:
                complaint = f"the cluster does not serve {kind}, so that kind is off for now"
                self._sink(*markers.served(kind, False))
                self._confirmed_at = time.monotonic()  # That is an answer too, and no reason for an alert.
            self._sink(*markers.off(kind, KindOff(kind, complaint, is_unserved, self._was_listed)))
            self._is_off = True
            self.synced.set()
        if complaint != self.complaint:
            log.warning("cannot watch", kind=kind, cause=complaint)
        self.complaint = complaint

    def _turn_on(self) -> None:
        if self._is_off:
            self._sink(*markers.off(self.source.kind, None))
            self._is_off = False
