"""Asks the API server whether the services may do their work. An access review stores nothing."""

from collections.abc import Iterator
from typing import NamedTuple

import anyio

from fantail.kube.client import Kube
from fantail.objects import Key, dig
from fantail.resources import RESOURCES
from fantail.settings import ProxySettings
from fantail_kinds.kinds import KINDS
from fantail_watcher import lease
from fantail_watcher.watches import sources

_PARENTS = ("Service", "Ingress", *(kind.name for kind in KINDS if kind.name != "ProxyGroupPolicy"))
_CHILDREN = ("Secret", "ConfigMap", "Service", "ServiceAccount", "StatefulSet", "Deployment", "EndpointSlice")


class Right(NamedTuple):
    verb: str
    kind: str
    namespace: str = ""
    subresource: str = ""
    name: str = ""

    def __str__(self) -> str:
        resource = "/".join(filter(None, [RESOURCES[self.kind].plural, self.subresource]))
        return f"{self.verb} {resource}" + (f" in {self.namespace}" if self.namespace else "")


def needed(role: str, settings: ProxySettings) -> Iterator[Right]:
    home = settings.namespace
    if role in ("watcher", "up"):
        yield from (Right(verb, one.kind, one.namespace) for one in sources(settings) for verb in ("list", "watch"))
        yield Right("create", "Lease", home)
        yield from (Right(verb, "Lease", home, name=lease.NAME) for verb in ("get", "patch"))
    if role in ("reconciler", "up"):
        yield from (Right(verb, kind) for kind in _PARENTS for verb in ("get", "patch"))
        for kind in (*_CHILDREN, "Role", "RoleBinding"):
            yield from (Right(verb, kind, home) for verb in ("create", "patch", "delete"))
        yield from (Right("get", "Secret", home), Right("get", "Pod", home), Right("delete", "Pod", home))
        yield Right("patch", "Pod", home, "status")
    if role in ("status", "up"):
        yield from (Right("patch", kind, subresource="status") for kind in _PARENTS)
        yield from (Right(verb, "Event") for verb in ("get", "create"))


async def lacking(kube: Kube, rights: list[Right], account: Key | None) -> list[Right]:
    """Without an account, it asks about the caller."""
    kind, who = "SelfSubjectAccessReview", dict[str, object]()
    if account:
        groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{account.namespace}"]
        user = f"system:serviceaccount:{account.namespace}:{account.name}"
        kind, who = "SubjectAccessReview", {"user": user, "groups": groups}
    refused: set[Right] = set()

    async def review(right: Right) -> None:
        resource = RESOURCES[right.kind]
        asked = {name: value for name, value in right._asdict().items() if name != "kind"}
        asked |= {"group": resource.api_version.rpartition("/")[0], "resource": resource.plural}
        path = f"/apis/authorization.k8s.io/v1/{kind.lower()}s"
        answer = await kube.request("POST", Key(kind, "", ""), {"spec": who | {"resourceAttributes": asked}}, path=path)
        if not dig(answer, "status", "allowed"):
            refused.add(right)

    await review(rights[0])  # By itself, so that being refused a review raises one plain error.
    async with anyio.create_task_group() as tasks:
        for right in rights[1:]:
            tasks.start_soon(review, right)
    return [right for right in dict.fromkeys(rights) if right in refused]
