"""What the checks share."""

from collections.abc import AsyncIterator, Iterable
from typing import Literal, NamedTuple

from fantail.objects import name_of
from fantail.problems import first_few
from fantail_cli.installed import Deployed
from fantail_cli.live import Cluster
from fantail_kinds import queries

MOST_NAMED = 8


class Result(NamedTuple):
    state: Literal["ok", "skipped", "warning", "failed"]
    detail: str
    fix: str = ""


Results = AsyncIterator[Result]


def some(things: Iterable[object]) -> str:
    names = list(map(str, things))
    return first_few(names, MOST_NAMED)


def tailnets(cluster: Cluster) -> dict[str, str]:
    others = [name_of(found.obj) for found in cluster.offline.cache.find(queries.every("Tailnet"))]
    return {"": "the operator's tailnet"} | {name: f"Tailnet {name}" for name in sorted(others)}


def describing(deployed: Deployed) -> str:
    return f"kubectl describe -n {deployed.key.namespace} deployment/{deployed.key.name}"
