"""A live cluster, as the commands that look at it see it. Nothing here writes."""

import logging
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime

import aiohttp
import anyio
import structlog

from fantail import proxy_secrets, settings
from fantail.index import Projection
from fantail.kube import client
from fantail.kube.errors import KubeError
from fantail.objects import Key, Object, dig, uid_of
from fantail.settings import BAD_SETTING, BadSetting
from fantail.tailnet import credentials
from fantail.tailnet.client import Flavour, TailnetClient, connect
from fantail.tailnet.errors import Unauthorized
from fantail.tailnet.rate_limiter import RateLimiter
from fantail.view import View
from fantail_cli import installed, terminal
from fantail_cli.offline import NOT_ASKED, OfflineClients, OfflineCluster
from fantail_kinds import queries
from fantail_kinds.registry import RESOURCES
from fantail_kinds.resources.plain import WATCHER_LEASE
from fantail_kinds.watching import list_watches
from fantail_reconciler import access
from fantail_reconciler.context import NotAsked
from fantail_reconciler.tailnets import own_credentials
from fantail_watcher.reflector import Reflector

INTERRUPTED = 130
TAILNET_SECONDS = 5.0


class Cluster:
    def __init__(self, kube: client.Kube, http: aiohttp.ClientSession, found: list[installed.Deployed]) -> None:
        self.kube, self.deployments = kube, found
        self.deployed = installed.chosen(found, os.environ.get("OPERATOR_NAMESPACE", ""))
        self.settings = settings.load(installed.environment(self.deployed, os.environ))
        self.home = self.settings.proxies.namespace
        self.offline = OfflineCluster(self.settings.proxies)
        self._clients = ReadOnlyClients(self, http)
        proxies = self.settings.proxies
        self.reflectors = [Reflector(kube, source, proxies, self._store) for source in list_watches(proxies)]
        self.changed = anyio.Event()
        self.holder = ""  # The active watcher, if there is one.
        self._warnings: dict[str, list[Object]] | None = None

    def _store(self, key: Key, version: str, projection: Projection | None) -> None:
        self.offline.cache.put(key, version, projection)
        self.changed.set()

    async def read(self, *, ask_tailnets: bool = False) -> None:
        async with anyio.create_task_group() as tasks:
            for reflector in self.reflectors:
                tasks.start_soon(reflector.list_all)
            tasks.start_soon(self.refresh)
        if not self.holder:
            await self.offline.assume_identity()
        if ask_tailnets:
            self.offline.clients = self._clients

    async def refresh(self) -> None:
        """Read again what no watch covers."""
        self._warnings = None
        spec = dig(await self.kube.get(Key("Lease", self.home, WATCHER_LEASE)), "spec") or {}
        renewed = datetime.fromisoformat(spec.get("renewTime") or "2000-01-01T00:00:00Z")
        # Twice the duration, since this machine's clock is not the holder's.
        fresh = (datetime.now(UTC) - renewed).total_seconds() < 2 * spec.get("leaseDurationSeconds", 0)
        self.holder = spec.get("holderIdentity", "") if fresh else ""

    @property
    def official_pods(self) -> list[str]:
        return self.offline.cache.find(queries.OFFICIAL_PODS)

    async def warning_events(self, obj: Object) -> list[Object]:
        """The operator's Warning Events about an object, the newest first."""
        if self._warnings is None:
            self._warnings = {}
            pages = self.kube.pages("Event", fieldSelector="source=tailscale-operator,type=Warning")
            with suppress(KubeError):  # They only add detail.
                events = [event async for page, _ in pages for event in page]
                for event in sorted(events, key=lambda event: event.get("lastTimestamp") or "", reverse=True):
                    self._warnings.setdefault(event["involvedObject"].get("uid", ""), []).append(event)
        return self._warnings.get(uid_of(obj), [])


class ReadOnlyClients(OfflineClients):
    """Asks a tailnet where its credentials can be had by reading. Federated ones would take a new token."""

    def __init__(self, cluster: Cluster, http: aiohttp.ClientSession) -> None:
        self._cluster, self._http = cluster, http
        self._limiter = RateLimiter(cluster.settings.tailscale_rate)
        self._clients: dict[str, TailnetClient] = {}

    async def tailnet(self, view: View, name: str) -> TailnetClient:
        if name not in self._clients:
            self._clients[name] = await (self._other(view, name) if name else self._own())
        return self._clients[name]

    async def _own(self) -> TailnetClient:
        given, deployed = self._cluster.settings, self._cluster.deployed
        url, flavour, user = given.proxies.login_server, given.proxies.control_api, given.credentials.headscale_user
        with suppress(BadSetting):
            own = own_credentials(given.credentials)
            # Anyone who can make a Deployment could otherwise say where the shell's credentials go.
            if url != (os.environ.get("OPERATOR_LOGIN_SERVER") or settings.DEFAULT_LOGIN_SERVER).rstrip("/"):
                raise NotAsked(f"{NOT_ASKED}: set OPERATOR_LOGIN_SERVER to use the shell's credentials at {url}")
            return self._connect(flavour, url, own, user)
        data = {"user": user}
        if deployed and url == (deployed.variables.get("OPERATOR_LOGIN_SERVER") or settings.DEFAULT_LOGIN_SERVER):
            files = {"client_id": "CLIENT_ID", "client_secret": "CLIENT_SECRET", "api_key": "FANTAIL_API_KEY"}
            for field, variable in files.items():
                data[field] = await installed.mounted(self._cluster.kube, deployed, f"{variable}_FILE")
        return self._from(data, flavour, url)

    async def _other(self, view: View, name: str) -> TailnetClient:
        found = await access.observe(view, name)
        if found.unusable:
            raise Unauthorized(found.unusable.message)
        secret = await self._cluster.kube.get(Key("Secret", self._cluster.home, found.secret))
        data = {field: value.strip() for field, value in proxy_secrets.decoded(secret).items()}
        return self._from({} if data.get("audience") else data, found.flavour, found.login_url)

    def _from(self, data: dict[str, str], flavour: Flavour, url: str) -> TailnetClient:
        user = data.get("user", "")
        if data.get("api_key"):
            return self._connect(flavour, url, credentials.ApiKey(data["api_key"]), user)
        if data.get("client_id") and data.get("client_secret"):
            return self._connect(flavour, url, credentials.OAuthClient(data["client_id"], data["client_secret"]), user)
        raise NotAsked(f"{NOT_ASKED}: no OAuth client or API key is at hand")

    def _connect(self, flavour: Flavour, url: str, proof: credentials.Credentials, user: str) -> TailnetClient:
        return connect(
            self._http,
            flavour=flavour,
            url=url,
            credentials=proof,
            limiter=self._limiter,
            headscale_user=user,
            timeout=TAILNET_SECONDS,
        )


def run(context: str | None, command: Callable[[Cluster], Awaitable[int]]) -> int:
    """Gives the exit status: the command's own, or 2 if the cluster cannot be read."""

    async def connected() -> int:
        async with client.connect(RESOURCES, context=context) as kube, aiohttp.ClientSession(trust_env=True) as http:
            found = await installed.find(kube, os.environ.get("OPERATOR_NAMESPACE", ""))
            return await command(Cluster(kube, http, found))

    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    status = BAD_SETTING
    try:
        status = anyio.run(connected)
    except* (KubeError, BadSetting) as errors:
        error: BaseException = errors
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        terminal.remark(str(error))
    except* (KeyboardInterrupt, BrokenPipeError):
        status = INTERRUPTED
    return status
