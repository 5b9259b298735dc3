"""The watcher's cache and the planners in one process, for commands that look but never write."""

import time

from fantail.configure import Configure, Configured
from fantail.objects import Key, Object, key_of
from fantail.plan import Plan
from fantail.queries import Query
from fantail.settings import ProxySettings
from fantail.tailnet.client import Tailnet
from fantail.tailnet.errors import Unavailable
from fantail.view import View
from fantail_proxy_config import configs
from fantail_reconciler.kinds import KINDS
from fantail_reconciler.scene import Outside, Scene
from fantail_watcher.cache import Cache
from fantail_watcher.projections import project


class Offline:
    """Nothing beyond the objects that were given."""

    async def tailnet(self, view: View, name: str) -> Tailnet:
        raise Unavailable("the tailnet was not asked")

    async def node_port_range(self) -> tuple[int, int] | None:
        return None

    async def configure(self, request: Configure) -> Configured | None:
        return configs.decide(request)

    async def resolve(self, hostname: str) -> list[str]:
        return []


class Survey:
    def __init__(self, settings: ProxySettings, outside: Outside | None = None) -> None:
        self.settings, self.cache = settings, Cache()
        self._outside = outside or Offline()

    def add(self, obj: Object) -> None:
        """Takes an object as the API server would give it."""
        self.cache.put(key_of(obj), obj["metadata"].get("resourceVersion", "1"), project(obj, self.settings))

    async def plan(self, key: Key, now: float | None = None) -> Plan:
        kind = KINDS[key.kind]
        scene = Scene(self._answer, self.settings, time.time() if now is None else now, self._outside)
        return kind.plan(await kind.observe(scene, key))

    async def _answer(self, asked: list[Query], _subscribe: bool) -> list[list[Object]]:
        return [self.cache.objects(query) for query in asked]
