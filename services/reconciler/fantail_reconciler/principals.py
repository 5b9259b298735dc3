"""Whether credentials are for the tailnet that holds our devices. The API never says which tailnet it answers for."""

import math
from collections import defaultdict
from contextlib import AsyncExitStack, suppress

import anyio
import msgspec

from fantail import well_known
from fantail.index import named
from fantail.kube.client import Kube
from fantail.kube.errors import KubeError
from fantail.kube.records import Record
from fantail.objects import annotations_of
from fantail.tailnet.client import TailnetClient
from fantail.tailnet.errors import OtherTailnet
from fantail.view import View
from fantail_kinds import queries
from fantail_kinds.parents import parent_of
from fantail_kinds.views import ProxySecret

RECHECK_SECONDS = 5.0  # Between two listings for the same refused credentials.
PATIENCE_SECONDS = 2.0  # For another run's check. If that hangs, the client's own limits must get their say.


class Principals(msgspec.Struct, frozen=True, omit_defaults=True):
    """Digests of credentials' identities, by Tailnet. Accepted ones stay so even if their tailnet is emptied."""

    accepted: dict[str, str] = {}
    refused: dict[str, str] = {}

    def accepting(self, tailnet: str, principal: str) -> "Principals":
        others = {name: one for name, one in self.refused.items() if name != tailnet}
        return Principals(self.accepted | {tailnet: principal}, others)

    def refusing(self, tailnet: str, principal: str) -> "Principals":
        return Principals(self.accepted, self.refused | {tailnet: principal})


def record(kube: Kube, namespace: str) -> Record[Principals]:
    return Record(kube, namespace, well_known.PRINCIPALS, Principals)


class Verifier:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._locks: dict[str, anyio.Lock] = defaultdict(lambda: anyio.Lock(fast_acquire=True))
        self._verified: dict[str, tuple[TailnetClient, str, TailnetClient]] = {}
        self._refused_at: dict[tuple[str, str], float] = {}

    async def verified(self, view: View, tailnet: str, client: TailnetClient) -> TailnetClient:
        """The client, bound to the credentials that were checked. Raises `OtherTailnet` if they fail that."""
        principal = await client.principal()
        async with AsyncExitStack() as turn:
            with anyio.move_on_after(PATIENCE_SECONDS):
                await turn.enter_async_context(self._locks[tailnet])
            if self._verified.get(tailnet, ())[:2] != (client, principal):
                bound = client.only_as(principal)
                await self._check(view, tailnet, bound, principal)
                self._verified[tailnet] = (client, principal, bound)
            return self._verified[tailnet][2]

    async def _check(self, view: View, tailnet: str, client: TailnetClient, principal: str) -> None:
        stored = record(self._kube, view.settings.namespace)
        known = await stored.read()
        is_ours = known.accepted.get(tailnet) == principal or await self._recognises(view, tailnet, client, principal)
        new = known.accepting(tailnet, principal) if is_ours else known.refusing(tailnet, principal)
        if new != known:
            with suppress(KubeError):  # Another reconciler was quicker. Without a record, the devices still tell.
                await stored.write(new)
        if not is_ours:
            self._verified.pop(tailnet, None)
            await view.find(named(stored.key))  # So that a go-ahead wakes this key.
            whose = f"the credentials of Tailnet {tailnet}" if tailnet else "the operator's credentials"
            raise OtherTailnet(f"{whose} see none of this cluster's devices, so they are taken for another tailnet's")

    async def _recognises(self, view: View, tailnet: str, client: TailnetClient, principal: str) -> bool:
        if anyio.current_time() - self._refused_at.get((tailnet, principal), -math.inf) < RECHECK_SECONDS:
            return False
        if await _sees_what_is_ours(view, tailnet, client):
            return True
        self._refused_at[tailnet, principal] = anyio.current_time()
        return False


async def _sees_what_is_ours(view: View, tailnet: str, client: TailnetClient) -> bool:
    """With nothing there yet, any tailnet will do."""
    secrets = {secret.node_id: secret for secret in await _states_in(view, tailnet)}
    claims = [stored.claim for stored in await view.read_untracked(queries.claims_in(tailnet)) if stored.claim]
    addresses = {claim.service: claim.addresses for claim in claims if claim.addresses}
    for device in await client.list_devices() if secrets else []:
        secret = secrets.get(device.node_id)
        # Headscale numbers its devices, so an ID alone may be another server's.
        if secret and secret.fqdn.partition(".")[0] in ("", device.name.partition(".")[0]):
            return True
    for service in await client.list_services() if addresses else []:
        if addresses.get(service.name) == service.addrs:
            return True
    return not secrets and not addresses


async def _states_in(view: View, tailnet: str) -> list[ProxySecret]:
    secrets = await view.read_untracked(queries.PROXY_SECRETS)
    with_parents = [(secret, parent_of(secret.obj, view.settings.namespace)) for secret in secrets]
    # Services and Ingresses are always in the operator's own tailnet. Other parents' config Secrets say where they are.
    places = {parent: "" for _, parent in with_parents if parent and parent.namespace}
    for secret, parent in with_parents:
        annotations = annotations_of(secret.obj)
        if parent and well_known.TAGS in annotations:
            places[parent] = annotations.get(well_known.TAILNET, "")
    return [secret for secret, parent in with_parents if secret.node_id and parent and places.get(parent) == tailnet]
