"""The demo's steps, and what it prints."""

import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import anyio
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from fantail_sandbox import programs, waterfall
from fantail_sandbox.collector import Collector, Span, open_collector
from fantail_sandbox.demo import examples
from fantail_sandbox.progress import Row, rows
from fantail_sandbox.runner import SERVICES
from fantail_sandbox.waiting import SandboxError, until_signalled
from fantail_sandbox.world import World, open_world

DEADLINE_SECONDS = 90
INTERRUPTED = 130

Show = Callable[[list[Row]], None]


def run(*, once: bool, trace: bool = False, picture: Path | None = None) -> int:
    try:
        for name in programs.SANDBOX_PROGRAMS:
            programs.find(name)
        return anyio.run(_demonstrate, _console(stderr=False), once, trace or bool(picture), picture)
    except (programs.ProgramError, SandboxError) as error:
        _console(stderr=True).print(f"The demo failed: {error}")
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED


def _console(*, stderr: bool) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


async def _demonstrate(console: Console, once: bool, trace: bool, picture: Path | None) -> int:
    console.print("Real: etcd, kube-apiserver, kube-controller-manager, NATS and Fantail's four services.")
    console.print("Simulated: the tailnet, Nodes, Pods and proxies. No container runs and no traffic flows.")
    console.print("Starting the cluster...")
    async with until_signalled(), open_collector() as collector, open_world() as world:
        console.print("Starting Fantail...")
        await world.operator.up(**(collector.settings() if trace else {}))
        await world.apply(*(file.read_text() for file in examples()))
        console.print(f"Applied {examples()[0].parent}")
        if not once:
            _invite(console, world)
        with _table(console) if console.is_terminal else _lines(console) as show:
            if once or trace:
                await _until_ready(world, show)
            if trace:
                await _trace_an_edit(console, world, collector, picture)
            await (_until_ready(world, show) if once else _forever(console, world, show, collector))
        console.print(f"All {len(rows(world))} objects are Ready.")
        return 0
    return INTERRUPTED if once else 0


def _invite(console: Console, world: World) -> None:
    console.print("\nPlay with it from another terminal; Ctrl-C here removes everything.\n")
    console.print(f"  export KUBECONFIG={world.control_plane.kubeconfig('admin')}")
    console.print("  kubectl get proxygroups,connectors,statefulsets,pods -A")
    console.print(f"  tail -f {world.operator.log}\n")


async def _until_ready(world: World, show: Show) -> None:
    deadline = time.monotonic() + DEADLINE_SECONDS
    while waiting := [row for row in await _look(world, show) if not row.ready]:
        if time.monotonic() > deadline:
            reasons = "".join(f"\n  {row.kind} {row.where}: {row.detail}" for row in waiting)
            raise world.operator.failure(f"not Ready after {DEADLINE_SECONDS} s:{reasons}")


async def _trace_an_edit(console: Console, world: World, collector: Collector, picture: Path | None) -> None:
    """Scaling a group with static endpoints takes all four services, and both APIs."""
    await world.quiet(1.0)
    collector.spans.clear()
    console.print("\nScaling ProxyGroup exits to 3 replicas:")
    await world.edit("ProxyGroup", "exits", {"spec": {"replicas": 3}})

    def whole() -> list[Span]:
        edits = (trace for trace in collector.traces() if (trace[0].name, trace[0].about) == edited)
        return next((trace for trace in edits if len({span.service for span in trace}) == len(SERVICES)), [])

    edited = ("watch ProxyGroup", "exits")
    await world.until("the edit's trace arrives", whole)
    await world.quiet(0.5)
    await world.until("the rest of it arrives", whole)
    console.print(waterfall.as_text(whole(), console.width))
    try:
        if picture:
            picture.write_text(waterfall.as_svg(whole()))
    except OSError as error:
        raise SandboxError(f"cannot write {picture}: {error.strerror}") from None
    collector.spans.clear()


async def _forever(console: Console, world: World, show: Show, collector: Collector) -> None:
    heard = 0
    while True:
        await _look(world, show)
        # Each process sends its own spans, so a trace is drawn only once they have all fallen silent.
        if heard == len(collector.spans) > 0 and time.monotonic() - world.mirror.changed_at > 1:
            if trace := waterfall.last_edit(collector):
                console.print(waterfall.as_text(trace, console.width))
            collector.spans.clear()
        heard = len(collector.spans)


async def _look(world: World, show: Show) -> list[Row]:
    await anyio.sleep(0.1)
    try:
        world.operator.check()
    except SandboxError as error:
        raise world.operator.failure(str(error)) from None
    now = rows(world)
    show(now)
    return now


@contextlib.contextmanager
def _table(console: Console) -> Iterator[Show]:
    shown: list[Row] = []

    def show(now: list[Row]) -> None:
        if now != shown:
            shown[:] = now
            table = Table("Kind", "Name", "State", "Detail", caption="The tailnet and the Pods are simulated.")
            for row in now:
                state = Text("Ready", "green") if row.ready else Text("Waiting", "yellow")
                table.add_row(row.kind, row.where, state, Text(row.detail))
            live.update(table, refresh=True)

    with Live(console=console, auto_refresh=False) as live:
        yield show


@contextlib.contextmanager
def _lines(console: Console) -> Iterator[Show]:
    shown: list[Row] = []

    def show(now: list[Row]) -> None:
        for row in now:
            if row not in shown:
                state = "Ready" if row.ready else "Waiting"
                console.print(f"{state:8}{row.kind:11}{row.where:16} {row.detail}".rstrip())
        shown[:] = now

    yield show
