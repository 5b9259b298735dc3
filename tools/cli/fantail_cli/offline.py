"""The watcher's cache and the planners in one process, for commands that look but never write."""

import time

from fantail import queries, well_known
from fantail.objects import Key, Object, key_of
from fantail.plan import Plan
from fantail.queries import Query
from fantail.resources import RESOURCES, manifest
from fantail.settings import ProxySettings
from fantail.tailnet.client import TailnetClient
from fantail.tailnet.errors import Unavailable
from fantail.view import View
from fantail_kinds.configure import Configure, Configured
from fantail_proxy_config import configs
from fantail_reconciler import identity
from fantail_reconciler.context import ExternalClients, RunContext
from fantail_reconciler.kinds import KINDS
from fantail_watcher.cache import Cache
from fantail_watcher.projections import project

NOT_ASKED = "the tailnet was not asked"


class Offline:
    """Nothing beyond the objects that were given."""

    async def tailnet(self, view: View, name: str) -> TailnetClient:
        raise Unavailable(NOT_ASKED)

    async def node_port_range(self) -> tuple[int, int] | None:
        return None

    async def configure(self, request: Configure) -> Configured | None:
        return configs.decide(request)

    async def resolve(self, hostname: str) -> list[str]:
        return []


class OfflineCluster:
    def __init__(self, settings: ProxySettings, clients: ExternalClients | None = None) -> None:
        self.settings, self.cache = settings, Cache()
        self.clients = clients or Offline()

    def add(self, obj: Object) -> None:
        """Takes an object as the API server would give it."""
        self.cache.put(key_of(obj), obj["metadata"].get("resourceVersion", "1"), project(obj, self.settings))

    def get(self, key: Key) -> Object | None:
        return next(iter(self.cache.objects(queries.named(key.kind, key.name, key.namespace))), None)

    def keys(self) -> list[Key]:
        """All that the reconciler would run after a restart, apart from audits."""
        found = {key for key in self.cache.woken if key.kind in KINDS and key.kind != "Audit"}
        return sorted(found | {well_known.INSTALLATION, well_known.DNS_RECORDS})

    def managed(self) -> list[Key]:
        """The users' objects among those."""
        return [key for key in self.keys() if key.kind in RESOURCES and self.get(key)]

    def context(self, now: float | None = None) -> RunContext:
        return RunContext(self._answer, self.settings, time.time() if now is None else now, self.clients)

    async def plan(self, key: Key, now: float | None = None) -> Plan:
        kind = KINDS[key.kind]
        return kind.plan(await kind.observe(self.context(now), key))

    async def assume_identity(self) -> None:
        """Act as if Fantail had recorded its operator ID, which members wait for and a first start does at once."""
        key = Key("ConfigMap", self.settings.namespace, identity.CONFIG_MAP)
        if not identity.recorded(self.get(key)):
            self.add(manifest(*key, {"uid": "new"}))
            if recorded := (await self.plan(well_known.INSTALLATION)).subject:
                self.add(recorded)

    async def _answer(self, asked: list[Query], _subscribe: bool) -> list[list[Object]]:
        return [self.cache.objects(query) for query in asked]
