"""`fantail status`: one table of everything managed."""

from contextlib import suppress
from typing import NamedTuple

import anyio

from fantail.kube.errors import KubeError
from fantail.objects import Key
from fantail_cli import terminal, verdicts
from fantail_cli.live import Cluster

HEADINGS = ("KIND", "NAMESPACE", "NAME", "READY", "ADDRESS", "WAITING FOR")
BATCH_SECONDS = 0.2
REFRESH_SECONDS = 5.0  # The Lease and the Events are not watched.


class Request(NamedTuple):
    namespace: str
    everywhere: bool
    watch: bool
    as_json: bool


class Row(NamedTuple):
    kind: str
    namespace: str
    name: str
    ready: bool
    address: str
    waiting: str
    deleted: bool = False

    def cells(self) -> tuple[str, ...]:
        state = "Deleted" if self.deleted else str(self.ready)
        return self.kind, self.namespace or "-", self.name, state, self.address or "-", self.waiting


async def show(cluster: Cluster, request: Request) -> int:
    namespace = "" if request.everywhere else request.namespace or cluster.kube.credentials.default_namespace
    await cluster.read()
    rows = await _rows(cluster, namespace)
    if not cluster.holder:
        rival = "; the official operator is" if cluster.official_pods else ""
        terminal.remark(f"Fantail is not running for namespace {cluster.home}{rival}")
    if hidden := sum(key.namespace not in ("", namespace) for key in cluster.offline.managed() if namespace):
        terminal.remark(f"-A shows {hidden} more outside namespace {namespace}")
    if request.as_json and not request.watch:
        terminal.say_json({"items": [row._asdict() for row in rows.values()]})
    elif rows or request.watch:
        _print(list(rows.values()), rows, request, headed=True)
    else:
        terminal.remark("nothing is managed" + (f" in namespace {namespace}" if namespace else ""))
    if request.watch:
        await _follow(cluster, namespace, rows, request)
    return 0


async def _rows(cluster: Cluster, namespace: str) -> dict[Key, Row]:
    keys = [key for key in cluster.offline.managed() if not namespace or key.namespace in ("", namespace)]
    found = [await verdicts.judge(cluster, key) for key in keys]
    return {verdict.key: _row(verdict) for verdict in found}


def _row(verdict: verdicts.Verdict) -> Row:
    problem = verdict.problem
    return Row(*verdict.key, problem is None, verdict.address, problem.message if problem else "")


def _print(rows: list[Row], among: dict[Key, Row], request: Request, *, headed: bool = False) -> None:
    if request.as_json:
        for row in rows:
            terminal.say_json(row._asdict(), indent=None)
        return
    heading, *lines = terminal.aligned([HEADINGS, *(row.cells() for row in (*rows, *among.values()))])
    if headed:
        terminal.say(heading, "bold")
    for row, line in zip(rows, lines, strict=False):
        terminal.say(line, "" if row.ready else "yellow")


async def _follow(cluster: Cluster, namespace: str, shown: dict[Key, Row], request: Request) -> None:
    complaint = ""
    async with anyio.create_task_group() as tasks:
        for reflector in cluster.reflectors:
            tasks.start_soon(reflector.run)
        while True:
            with anyio.move_on_after(REFRESH_SECONDS):
                await cluster.changed.wait()
            await anyio.sleep(BATCH_SECONDS)
            cluster.changed = anyio.Event()
            with suppress(KubeError):  # The watches complain of the same.
                await cluster.refresh()
            required = (reflector for reflector in cluster.reflectors if not reflector.source.is_optional)
            failing = next((reflector.complaint for reflector in required if reflector.complaint), "")
            if failing and not complaint:
                terminal.remark(f"the table may be out of date: {failing}")
            complaint, rows = failing, await _rows(cluster, namespace)
            gone = [Row(*key, False, "", "", deleted=True) for key in shown if key not in rows]
            _print([row for key, row in rows.items() if shown.get(key) != row] + gone, rows, request)
            shown = rows
