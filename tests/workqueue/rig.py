"""A real nats-server, the watcher's dispatcher, and workers whose runs a test writes."""

import json
import os
import secrets
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import anyio

from fantail import nats_server
from fantail.bus import stay_connected
from fantail.index import WHOLE, Projection, named_as, part
from fantail.messages import HELLO, Done, Hello
from fantail.objects import Key
from fantail.queue.stream import Stream, Timing
from fantail.queue.views import from_watcher
from fantail.queue.worker import Worker
from fantail.service import Health
from fantail.settings import Settings, load
from fantail.view import View
from fantail_sandbox import programs
from fantail_sandbox.processes import Process, reserved_port
from fantail_sandbox.waiting import background
from fantail_watcher.cache import Cache
from fantail_watcher.dispatcher import Dispatcher
from fantail_watcher.workers import Workers

TIMING = Timing(ack_wait=2.0, lease=1.5, heartbeat=0.3, pull=0.5, hello=0.2)
USERS = ("watcher", "reconciler", "status", "k8s-proxy-config")


def key(name):
    return Key("Connector", "", str(name))


async def work(settings, run, slots=4, release="same", drain_seconds=10):
    """`run` gets a key and the value that the watcher has for it, and may give an outcome."""

    async def session(bus):
        async def one(item):
            view = View(from_watcher(bus, item), settings.proxies, 0)
            return Done(item.key, item.ticket, await run(item.key, await view.first(named_as(item.key, Any))) or "ok")

        options = {"slots": slots, "settings": {"release": release}, "drain_seconds": drain_seconds, "timing": TIMING}
        await Worker(bus, "reconcile", one, **options).work()

    await stay_connected(settings, "reconciler", Health(), session)


class Rig:
    def __init__(self, folder, port, tasks, features):
        self.folder, self.tasks, self.cache, self.dispatcher = folder, tasks, Cache(), None
        self.settings = Settings(
            nats_url=f"nats://127.0.0.1:{port}", nats_passwords={u: secrets.token_hex() for u in USERS}
        )
        passwords = self.settings.nats_passwords.items()
        self.environment = {f"FANTAIL_NATS_PASSWORD_{user.upper().replace('-', '_')}": word for user, word in passwords}
        self.environment |= {"FANTAIL_NATS_URL": self.settings.nats_url, "OPERATOR_NAMESPACE": "none"}
        self.processes, self._stream = [], Stream(TIMING)
        self.nats = self.spawn_nats_with(features) if features else self.spawn("-m", "fantail_cli", "nats")

    def spawn_nats_with(self, features):
        config = json.loads(nats_server.configuration(self.settings, str(self.folder))) | {"feature_flags": features}
        (self.folder / "nats.conf").write_text(json.dumps(config))
        return self.spawn("--config", str(self.folder / "nats.conf"), program=str(programs.find("nats-server")))

    def spawn(self, *arguments, program=sys.executable):
        process = Process("child", [program, *arguments], self.folder / "log", os.environ | self.environment)
        process.start()
        self.processes.append(process)
        return process

    def set(self, which, value):
        projection = Projection({WHOLE: part(value, named_as(which, Any))}, (which,))
        change = self.cache.put(which, "1", projection)
        if self.dispatcher:
            self.dispatcher.changed(which, "1", change)

    def worker(self, run, **options):
        self.tasks.start_soon(lambda: work(self.settings, run, **options))

    async def dispatch(self, bus):
        self.dispatcher = Dispatcher(bus, self._stream, self.cache, Workers({"release": "same"}), frozenset(), 300)
        async with anyio.create_task_group() as tasks:
            await tasks.start(bus.respond_in_turn, HELLO, Hello, self.dispatcher.greet)
            await self.dispatcher.run()


@asynccontextmanager
async def open_rig(folder, **features):
    with reserved_port() as port:
        async with background() as tasks:
            rig = Rig(folder, port, tasks, features)
            tasks.start_soon(stay_connected, rig.settings, "watcher", Health(), rig.dispatch)
            try:
                yield rig
            finally:
                for process in rig.processes:
                    process.kill()


if __name__ == "__main__":  # A worker in a process of its own, which takes a key and never finishes.

    async def hang(which, value):
        Path(sys.argv[1]).write_text(which.name)
        await anyio.sleep_forever()

    anyio.run(work, load(os.environ), hang)
