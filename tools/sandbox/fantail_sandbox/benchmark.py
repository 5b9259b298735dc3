"""How Fantail scales. Each benchmark gets new sandboxes, and the default settings unless it says otherwise."""

import argparse
import contextlib
import json
import statistics
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import NamedTuple

import anyio
import yaml
from aiohttp import web

from fantail_sandbox.manifests import EXITS, backend, balancer, egress, resource
from fantail_sandbox.objects import NAMESPACE, Object
from fantail_sandbox.processes import LOOPBACK, reserved_port
from fantail_sandbox.runner import SERVICES
from fantail_sandbox.waiting import SandboxError
from fantail_sandbox.world import World, open_world

API_LATENCY = 0.1  # An assumed round trip to the Tailscale API.
LIMIT = 900.0
# As between Pods, the standby then cannot see that the holder of the Lease has died.
OWN_PID_NAMESPACE = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"]


class Cost(NamedTuple):
    seconds: float
    cpu: float
    mebibytes: float
    api_server_cpu: float


@contextlib.asynccontextmanager
async def _world(*flags: str, pods: bool = False, **settings: str) -> AsyncIterator[World]:
    """Without Pods, the operator and the API server have the machine to themselves."""
    async with open_world() as world:
        if not pods:
            world.control_plane.controllers.kill()
            world.mirror.listeners.clear()
        await world.operator.up(*flags, **settings)
        world.api.latency = API_LATENCY
        await world.quiet(1)
        yield world


def _usage(world: World) -> Cost:
    family = [member for process in world.operator.processes.values() for member in process.family()]
    cpu, memory = sum(sum(one.cpu_times()[:2]) for one in family), sum(one.memory_full_info().pss for one in family)
    api_server = world.control_plane.apiserver.family()[0]
    return Cost(time.monotonic(), cpu, memory / 2**20, sum(api_server.cpu_times()[:2]))


async def _create(world: World, objects: Iterable[Object]) -> None:
    queue = iter(objects)

    async def lane() -> None:
        for obj in queue:
            await world.cluster.create(obj)

    async with anyio.create_task_group() as lanes:
        for _ in range(16):
            lanes.start_soon(lane)


def _services(make: Callable[[str], str], prefix: str, count: int) -> list[Object]:
    return [{"apiVersion": "v1"} | yaml.load(make(f"{prefix}{n}"), yaml.CSafeLoader) for n in range(count)]


async def _measure(world: World, objects: list[Object], done: Callable[[], object]) -> Cost:
    before = _usage(world)
    await _create(world, objects)
    await world.until("all are served", done, LIMIT)
    seconds = time.monotonic() - before.seconds
    await world.quiet()
    spent = Cost(*(now - then for now, then in zip(_usage(world), before, strict=True)))
    return spent._replace(seconds=seconds)


async def _standalone(world: World, count: int) -> Cost:
    return await _measure(
        world, _services(balancer, "app", count), lambda: len(world.mirror.objects["StatefulSet"]) >= count
    )


async def _on_a_group(world: World, count: int) -> Cost:
    await world.apply(EXITS)
    await world.until("the group is ready", lambda: world.holds("ProxyGroup", "exits", "ProxyGroupReady"))
    waiting = [f"shop/db{n}" for n in range(count)]

    def is_routed(where: str) -> bool:
        return world.condition("Service", where, "TailscaleEgressSvcReady").get("reason") == "ReadyToRouteTraffic"

    def done() -> bool:
        while waiting and is_routed(waiting[-1]):
            waiting.pop()
        return not waiting

    return await _measure(world, _services(lambda name: egress(name, proxy_group="exits"), "db", count), done)


async def _one_more(world: World, name: str) -> float:
    """Seconds from a new Service to its StatefulSet."""
    began, sets = time.monotonic(), world.mirror.objects["StatefulSet"]
    count = len(sets)
    await _create(world, _services(balancer, name, 1))
    await world.until("it is served", lambda: len(sets) > count, LIMIT)
    return time.monotonic() - began


def _show(what: str, count: int, cost: Cost) -> None:
    time_each, cpu, memory = 1000 * cost.seconds / count, 1000 * cost.cpu / count, 1024 * cost.mebibytes / count
    each = f"{time_each:.1f} ms, {cpu:.1f} ms of CPU, {memory:.1f} KiB"
    theirs = f"{1000 * cost.api_server_cpu / count:.1f} ms of the API server's CPU"
    print(f"{count:,} {what}: {cost.seconds:.1f} s; each {each}, and {theirs}", flush=True)


async def standalone() -> None:
    """300 and 10,000 LoadBalancer Services, and an edit during the resync of those."""
    for count in (300, 10_000):
        async with _world() as world:
            _show("standalone Services", count, await _standalone(world, count))
            if count > 300:
                await world.operator.restart()  # It is ready as soon as its resync has begun.
                waits = [await _one_more(world, f"late{n}-") for n in range(5)]
                cpu = _usage(world).cpu
                await anyio.sleep(0.5)
                ending = "outlasted" if _usage(world).cpu - cpu > 0.1 else "ended before"
                print(f"New Services during a resync: at most {max(waits):.2f} s; the resync {ending} them")


async def group() -> None:
    """300 and 4,000 egress Services on one group of two replicas."""
    for count in (300, 4000):
        async with _world(pods=True) as world:
            _show("egress Services", count, await _on_a_group(world, count))


async def policies() -> None:
    """300 standalone Services under a TenantPolicy with a quota, among 100 policies of other teams."""
    async with _world() as world:
        for team in ["shop", *(f"team{number}" for number in range(100))]:
            selector = {"matchLabels": {"kubernetes.io/metadata.name": team}}
            spec = {"namespaceSelector": selector, "tags": [f"tag:{team}"], "reservedHostnames": [f"{team}-*"]}
            await world.apply(resource("TenantPolicy", team, json.dumps(spec | {"maxProxies": 300})))
        await world.quiet()
        _show("standalone Services under policies", 300, await _standalone(world, 300))


async def memory() -> None:
    """Each service as a process of its own, as in the chart: idle, and with 300 Services."""
    async with _world() as world, contextlib.AsyncExitStack() as ports:
        await world.operator.split()
        for name in SERVICES:  # A Pod also serves its probes.
            await world.operator.processes.pop(name).stop()
            world.operator.add(name, FANTAIL_HEALTH_PORT=str(ports.enter_context(reserved_port())))
        await world.operator.ready()
        await world.quiet(2)
        _show_memory("Idle", world)
        await _standalone(world, 300)
        _show_memory("With 300 Services", world)


def _show_memory(when: str, world: World) -> None:
    held = {name: one.family()[0].memory_info().rss / 2**20 for name, one in world.operator.processes.items()}
    total = sum(held.values()) + held["watcher"] + held["reconciler"]  # The chart has two of these.
    each = ", ".join(f"{name} {size:.0f}" for name, size in held.items())
    print(f"{when}, RSS in MiB: {each}; the chart's seven Pods {total:.0f}", flush=True)


async def reconcilers() -> None:
    """One reconciler against four, with 4 slots each and a Tailscale API that takes a second."""
    rates = []
    for count in (1, 4):
        async with _world("--reconcilers", str(count), FANTAIL_SLOTS="4") as world:
            world.api.latency = 1.0
            rates.append(240 / (await _standalone(world, 240)).seconds)
            print(f"{count} reconcilers: {rates[-1]:.1f} Services a second", flush=True)
    print(f"Four give {rates[1] / rates[0]:.2f} times the throughput of one")


async def tracing() -> None:
    """500 Services with every run traced to an OTLP receiver and without, in turns, three times each."""
    received: list[int] = []

    async def receive(request: web.BaseRequest) -> web.Response:
        received.append(len(await request.content.read()))
        return web.Response()

    receiver = web.ServerRunner(web.Server(receive, access_log=None))
    await receiver.setup()
    await web.TCPSite(receiver, LOOPBACK, 0).start()
    costs: dict[str, list[Cost]] = {"": [], f"http://{LOOPBACK}:{receiver.addresses[0][1]}": []}
    for endpoint in [*costs] * 3:
        async with _world(OTEL_EXPORTER_OTLP_ENDPOINT=endpoint) as world:
            costs[endpoint].append(await _standalone(world, 500))
    await receiver.cleanup()
    off, on = (Cost(*map(statistics.median, zip(*runs, strict=True))) for runs in costs.values())
    print(f"Untraced: {off.seconds:.1f} s, {off.cpu:.1f} s of CPU. Traced: {on.seconds:.1f} s, {on.cpu:.1f} s of CPU")
    added = f"{on.seconds / off.seconds - 1:.0%} time and {on.cpu / off.cpu - 1:.0%} CPU"
    print(f"Tracing adds {added}; the receiver got {sum(received) >> 20} MiB")


async def unrelated() -> None:
    """10,000 Services and 10,000 Secrets that are none of ours. The Secrets are in our namespace, where they count."""
    secret = {"apiVersion": "v1", "kind": "Secret", "stringData": {"password": "x" * 500}}
    secrets = [secret | {"metadata": {"name": f"other{n}", "namespace": NAMESPACE}} for n in range(10_000)]
    services = _services(backend, "other", 10_000)
    for service in services:
        service["spec"]["clusterIP"] = "None"  # Allocating addresses would only time the API server.
    async with _world(OPERATOR_LOGGING="debug") as world:
        world.operator.clear_output()
        for what, objects in (("Services", services), ("Secrets", secrets)):
            cost = await _measure(world, objects, lambda: True)
            print(f"10,000 unrelated {what}: {cost.mebibytes:.1f} MiB, {cost.cpu:.1f} s of CPU", flush=True)
        print(f"Runs: {world.operator.output().count('reconciled')}")


async def failover() -> None:
    """Seconds until a new Service is served after the active watcher is lost. Freezing stands for a dead Node."""
    async with _world() as world:
        for fault in ("SIGTERM", "SIGKILL", "SIGSTOP"):
            waits = []
            for attempt in range(3):
                await world.operator.split()
                standby = world.operator.add("watcher")
                standby.command[:0] = OWN_PID_NAMESPACE
                standby.start()
                await world.quiet(4)
                active, began = world.operator["watcher"], time.monotonic()
                if fault == "SIGTERM":
                    await active.stop()
                else:
                    (active.kill if fault == "SIGKILL" else active.freeze)()
                await _one_more(world, f"{fault.lower()}{attempt}-")
                waits.append(time.monotonic() - began)
            print(f"{fault}: at most {max(waits):.1f} s", flush=True)


BENCHMARKS: dict[str, Callable[[], Awaitable[None]]] = {
    run.__name__: run for run in (standalone, group, policies, memory, reconcilers, tracing, unrelated, failover)
}


def main() -> int:
    listed = "\n".join(f"{name:12} {run.__doc__}" for name, run in BENCHMARKS.items())
    parser = argparse.ArgumentParser(
        "python -m fantail_sandbox.benchmark", None, __doc__, listed, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="all by default")
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := [name for name in names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]!r}")
    try:
        for name in names:
            anyio.run(BENCHMARKS[name])
    except SandboxError as error:
        print(f"FAILED: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
