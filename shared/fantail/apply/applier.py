"""Carries out a plan's steps. Every write is conditional on what the plan saw."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import assert_never

import anyio

from fantail import proxy_secrets, well_known
from fantail.apply import changes
from fantail.kube.client import Kube
from fantail.kube.errors import Conflict, KubeError, NotFound
from fantail.kube.patches import patched
from fantail.objects import Key, Object, annotations_of, dig, is_deleting, key_of, name_of, to_json, uid_of
from fantail.steps import (
    KEY_LIFETIME,
    AssertUnchanged,
    AuthKeyRecord,
    Delete,
    DeleteDevice,
    DeleteService,
    Ensure,
    LogOut,
    MintKey,
    Patch,
    PutService,
    Rename,
    Retag,
    RevokeKey,
    Step,
)
from fantail.tailnet.client import TailnetClient
from fantail.tailnet.errors import TailnetError
from fantail.tailnet.model import AuthKey

MOST_OVERLAPPED = 3  # A finalizer, a headless Service and the Secret. More steps would mean more keys to revoke.

ClientLookup = Callable[[str], Awaitable[TailnetClient]]


class Applier:
    def __init__(self, kube: Kube, tailnets: ClientLookup) -> None:
        self._kube, self._tailnets = kube, tailnets
        self.versions: dict[Key, str] = {}  # Of what this run has written.
        self.writes = 0

    def version_of(self, obj: Object) -> str:
        return self.versions.get(key_of(obj)) or str(obj["metadata"]["resourceVersion"])

    async def apply(self, steps: list[Step]) -> None:
        # A new proxy's key is its slowest step by far, so the few writes before it go on meanwhile.
        first = next((step for step in steps[:MOST_OVERLAPPED] if isinstance(step, Ensure) and step.mint), None)
        if first and first.mint and first.current is None and not first.mint.replaces_device:
            index = steps.index(first)
            auth_key = await self._mint_during(steps[:index], first.wanted, first.mint)
            await self._store_key(first.wanted, None, first.mint, auth_key)
            steps = steps[index + 1 :]
        for step in steps:
            await self._step(step)

    async def _mint_during(self, steps: list[Step], secret: Object, request: MintKey) -> AuthKey:
        minted: list[AuthKey] = []
        failures: list[Exception] = []

        async def mint() -> None:
            try:
                minted.append(await self._mint(secret, request))
            except Exception as error:
                failures.append(error)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(mint)
            try:
                for step in steps:
                    await self._step(step)
            except Exception as error:  # The key must still be awaited, or nobody could revoke it.
                failures.insert(0, error)
        if failures and minted:
            await (await self._tailnets(request.tailnet)).revoke_key(minted[0])
        if failures:
            raise failures[0]
        return minted[0]

    async def _step(self, step: Step) -> None:
        match step:
            case Ensure():
                await self._ensure(step)
            case Patch(current, change, subresource):
                await self._patch(current, change, subresource)
            case Delete():
                await self._delete(step)
            case AssertUnchanged(key, current):
                await self._assert_unchanged(key, current)
            case LogOut():
                await self._log_out(step)
            case DeleteDevice(tailnet, node_id):
                await (await self._tailnets(tailnet)).delete_device(node_id)
            case RevokeKey(tailnet, key_id):
                await (await self._tailnets(tailnet)).revoke_key(AuthKey(id=key_id, key=""))
            case Retag(tailnet, node_id, tags):
                await (await self._tailnets(tailnet)).set_tags(node_id, tags)
            case Rename(tailnet, node_id, name):
                await (await self._tailnets(tailnet)).rename_device(node_id, name)
            case PutService(tailnet, service):
                await (await self._tailnets(tailnet)).put_service(service)
            case DeleteService(tailnet, name):
                await (await self._tailnets(tailnet)).delete_service(name)
            case _:
                assert_never(step)

    async def _ensure(self, step: Ensure) -> None:
        wanted, current = step.wanted, step.current
        if current and is_deleting(current):
            return  # Its going wakes the key, which then makes a new one.
        if step.mint:
            await self._write_with_new_key(wanted, current, step.mint)
            return
        body = changes.change(current, wanted) if current else changes.creation(wanted)
        if not body:
            return
        auth_key = ""
        if current and wanted["kind"] == "Secret" and proxy_secrets.auth_key(_texts(body)):
            live = await self._assert_unchanged(key_of(current), current)
            auth_key = proxy_secrets.auth_key(proxy_secrets.decoded(live))
        written = await self._write(current, _stored(wanted["kind"], body, auth_key))
        if current and wanted["kind"] in changes.WORKLOADS:
            await self._correct_stamp(wanted, written)

    async def _correct_stamp(self, wanted: Object, written: Object) -> None:
        """A rewrite that the server found to change nothing leaves the generation behind the stamp."""
        stamp = changes.template_stamp(wanted, written["metadata"]["generation"])
        if annotations_of(written).get(well_known.TEMPLATE) != stamp:
            await self._patch(written, {"metadata": {"annotations": {well_known.TEMPLATE: stamp}}})

    async def _write_with_new_key(self, wanted: Object, current: Object | None, request: MintKey) -> None:
        # A new Secret needs no live read: the server refuses a second one, and the key is then revoked.
        live = await self._assert_unchanged(key_of(current), current) if current else None
        tailnet = await self._tailnets(request.tailnet)
        if request.replaces_device:
            await tailnet.delete_device(request.replaces_device)
        if old_key := _key_in(live):  # Once it has been overwritten, nobody could revoke it.
            with suppress(TailnetError):  # It was refused, or is about to expire.
                await tailnet.revoke_key(old_key)
        await self._store_key(wanted, current, request, await self._mint(wanted, request))

    async def _mint(self, secret: Object, request: MintKey) -> AuthKey:
        tailnet = await self._tailnets(request.tailnet)
        return await tailnet.create_key(request.tags, seconds=KEY_LIFETIME, description=name_of(secret))

    async def _store_key(self, wanted: Object, current: Object | None, request: MintKey, auth_key: AuthKey) -> None:
        record = to_json(AuthKeyRecord(auth_key.id, int(time.time()), request.reissues))
        wanted = wanted | {"metadata": patched(wanted["metadata"], {"annotations": {well_known.KEY: record}})}
        body = changes.change(current, wanted) | {"data": wanted["data"]} if current else changes.creation(wanted)
        try:
            await self._write(current, _stored("Secret", body, auth_key.key))
        except KubeError as error:
            # Without a clear refusal the key may be in the Secret after all.
            if 400 <= error.status < 500 or AuthKeyRecord.read(await self._kube.get(key_of(wanted))).id != auth_key.id:
                await (await self._tailnets(request.tailnet)).revoke_key(auth_key)
            raise

    async def _log_out(self, step: LogOut) -> None:
        state = await self._kube.get(step.state) if step.state else None
        config = state if step.config == step.state else await self._kube.get(step.config)
        if node_id := proxy_secrets.node_id(proxy_secrets.decoded(state)):
            await (await self._tailnets(step.tailnet)).delete_device(node_id)
        if auth_key := _key_in(config):
            await (await self._tailnets(step.tailnet)).revoke_key(auth_key)

    async def _assert_unchanged(self, key: Key, current: Object | None) -> Object | None:
        live = await self._kube.get(key)
        if dig(live, "metadata", "resourceVersion") != (self.version_of(current) if current else None):
            raise Conflict(f"{key} has changed")
        return live

    async def _write(self, current: Object | None, body: Object) -> Object:
        try:
            return await self._patch(current, body) if current else self._note(await self._kube.create(body))
        except KubeError as error:
            if "port is already allocated" in str(error):  # Another group was quicker, and the view will show it.
                raise Conflict(str(error), error.status) from None
            raise

    async def _patch(self, current: Object, change: Object, subresource: str = "") -> Object:
        meta = change.get("metadata", {}) | {"resourceVersion": self.version_of(current)}
        try:
            return self._note(await self._kube.patch(key_of(current), change | {"metadata": meta}, subresource))
        except NotFound as error:
            raise Conflict(str(error), error.status) from None

    async def _delete(self, step: Delete) -> None:
        current = step.current
        if is_deleting(current):
            return
        preconditions = {"uid": uid_of(current)}
        if step.if_unchanged:
            preconditions["resourceVersion"] = self.version_of(current)
        propagation = "Foreground" if step.foreground else "Background"
        answer = await self._kube.delete(key_of(current), preconditions, propagation=propagation)
        if answer and dig(answer, "metadata", "resourceVersion"):
            self._note(answer)
        else:  # No version comes back, but the cache has not caught up while it is still at the old one.
            self.versions[key_of(current)] = str(int(self.version_of(current)) + 1)
            self.writes += 1

    def _note(self, written: Object) -> Object:
        self.versions[key_of(written)] = written["metadata"]["resourceVersion"]
        self.writes += 1
        return written


def _texts(body: Object) -> dict[str, str]:
    return {name: text for name, text in (body.get("data") or {}).items() if text is not None}


def _stored(kind: str, body: Object, auth_key: str) -> Object:
    """The body as the server takes it: text becomes base64, and the placeholder becomes the key."""
    field = {"Secret": "data", "ConfigMap": "binaryData"}.get(kind)
    if not field or not body.get(field):
        return body
    files = [name for name in _texts(body) if auth_key and proxy_secrets.is_config_file(name)]
    keyed = {name: proxy_secrets.with_key(name, body[field][name], auth_key) for name in files}
    return body | {field: proxy_secrets.encoded(body[field] | keyed)}


def _key_in(secret: Object | None) -> AuthKey | None:
    auth_key = proxy_secrets.auth_key(proxy_secrets.decoded(secret))
    return AuthKey(id=AuthKeyRecord.read(secret).id, key=auth_key) if auth_key else None
