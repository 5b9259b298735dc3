"""The operator's parts in one task, on the real API server, so that a test decides what is seen and run when."""

from collections import defaultdict, deque
from contextlib import asynccontextmanager
from time import time

import aiohttp

from fantail.apply.applier import Applier
from fantail.apply.ledger import NOTICE_SECONDS
from fantail.apply.run import run
from fantail.kube.client import Kube
from fantail.kube.credentials import Credentials
from fantail.messages import Work
from fantail.settings import load
from fantail_kinds.registry import RESOURCES
from fantail_kinds.tasks import PERMANENT
from fantail_kinds.watching import list_watches
from fantail_proxy_config import configs
from fantail_reconciler.clients import LiveClients
from fantail_reconciler.context import RunContext
from fantail_reconciler.controllers import CONTROLLERS
from fantail_reconciler.tailnets import TailnetClients
from fantail_sandbox.waiting import SandboxError, background, until
from fantail_status.service import Writer
from fantail_watcher.cache import Cache
from fantail_watcher.reflector import Reflector

TAILNET_WRITES = ("create_key", "revoke_key", "delete_device", "set_tags", "put_service", "delete_service")


class Crash(BaseException):
    """Like SIGKILL, nothing in the product can catch it."""


class CountedKube(Kube):
    def apart(self):
        return self

    async def request(self, method, key, body=None, **options):
        answer = await super().request(method, key, body, **options)
        if method != "GET":
            self.after_write(f"{method} {key}{'/status' if options.get('path', '').endswith('/status') else ''}")
        return answer


class CountedTailnet:
    def __init__(self, client, stepper):
        self._client, self._stepper = client, stepper

    def __getattr__(self, name):
        async def write(*arguments, **options):
            if name == "create_key":
                self._stepper.minting.add(options["description"])
            answer = await getattr(self._client, name)(*arguments, **options)
            self._stepper.after_write(
                f"{name} {options.get('description') or getattr(arguments[0], 'name', arguments[0])}"
            )
            return answer

        return write if name in TAILNET_WRITES else getattr(self._client, name)


class CountedClients(LiveClients):
    async def tailnet(self, view, name):
        return CountedTailnet(await super().tailnet(view, name), self.stepper)


class Stepper:
    def __init__(self, settings, kube, http):
        self.settings, self.kube, self.cache = settings.proxies, kube, Cache()
        self.unseen = defaultdict(deque)  # By kind, the watch events that the cache has not been given.
        self.writes, self.crashes = [], []
        self.keys_at_risk, self.minting = 0, set()  # The latter names the Secrets whose keys are on their way.
        self.crash_if = lambda write: False
        self._dirty, self._reads = dict.fromkeys(PERMANENT), {}
        self._clients = CountedClients(kube, self.settings, TailnetClients(http, kube, settings), self._configure)
        self._clients.stepper = self
        kube.after_write = self.after_write
        self._status = Writer(kube)

    def hear(self, key, version, projection):
        self.unseen[key.kind].append((key, version, projection))

    def show(self, *kinds):
        """Let the cache catch up on these kinds, or on all."""
        for kind in kinds or list(self.unseen):
            while self.unseen[kind]:
                change = self.cache.put(*self.unseen[kind].popleft())
                readers = [key for key, asked in self._reads.items() if asked & change.terms]
                self._dirty |= dict.fromkeys([*change.wakes, *readers])

    async def run_woken(self):
        """Run what the watcher would wake, once each, on the cache as it is."""
        for key in list(self._dirty):
            del self._dirty[key]
            asked = self._reads[key] = set()

            async def answer(terms, subscribe, asked=asked):
                asked.update(terms if subscribe else ())
                return await self.cache.read(terms, subscribe)

            context = RunContext(answer, self.settings, time(), self._clients)
            try:
                done = await run(
                    CONTROLLERS[key.kind],
                    Work(key, "", ""),
                    context,
                    Applier(self.kube, context, context),
                    self,
                )
            except* Crash:
                self._dirty[key] = None
            else:
                if done.outcome != "ok" or (done.again is not None and done.again <= NOTICE_SECONDS):
                    self._dirty[key] = None

    async def drive(self, what, differences):
        """Go on until `differences` finds none, and a run of every key then writes nothing."""

        async def step():
            self.show()
            before = len(self.writes)
            if is_there := not differences():
                self._dirty |= dict.fromkeys(self.cache.woken)
            await self.run_woken()
            return is_there and len(self.writes) == before and not self._dirty and not any(self.unseen.values())

        try:
            await until(what, step, 60)
        except SandboxError as error:
            raise AssertionError(f"{error}: {differences()}; the last writes: {self.writes[-5:]}") from None

    async def ask(self, subject, report, reply_type, timeout):
        return await self._status.write(report)

    async def _configure(self, request):
        return configs.decide(request)

    def after_write(self, write):
        self.writes.append(write)
        self.minting.discard(write.partition(" Secret tailscale/")[2])
        if self.crash_if(write):
            self.keys_at_risk += len(self.minting)
            self.minting.clear()
            self.crashes.append(write)
            raise Crash


@asynccontextmanager
async def open_stepper(world, monkeypatch):
    environment = world.sandbox.operator_settings()
    monkeypatch.setenv("KUBECONFIG", environment["KUBECONFIG"])
    settings, credentials = load(environment), Credentials(None)
    await credentials.load()
    async with credentials.open_session() as cluster, aiohttp.ClientSession() as http, background() as tasks:
        stepper = Stepper(settings, CountedKube(cluster, credentials, RESOURCES, 16), http)
        watches = [
            Reflector(stepper.kube, source, settings.proxies, stepper.hear) for source in list_watches(settings.proxies)
        ]
        for watch in watches:
            tasks.start_soon(watch.run)
        for watch in watches:
            await watch.synced.wait()
        yield stepper
