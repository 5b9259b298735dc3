"""Carries out a plan's steps. What cannot be undone goes through the gate."""

import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import assert_never

from fantail import proxy_secrets, well_known
from fantail.apply import changes
from fantail.apply.gate import Gate, Outside
from fantail.apply.ledger import Postponed, Stopped
from fantail.apply.minting import NewKey, minting
from fantail.apply.repeats import Repeats, Write
from fantail.apply.reverts import Reverts
from fantail.apply.writer import Writer
from fantail.kube.client import Kube
from fantail.kube.errors import Conflict, KubeError
from fantail.kube.patches import covers, patched
from fantail.messages import Work
from fantail.objects import Object, annotations_of, dig, is_deleting, key_of, to_json, uid_of
from fantail.plan import Plan
from fantail.steps import (
    AssertUnchanged,
    AuthKeyRecord,
    Delete,
    Destroy,
    Ensure,
    MintKey,
    Patch,
    PutService,
    RehearseKey,
    Rename,
    Retag,
    RevokeKey,
    RevokeUnusedKey,
    Step,
)
from fantail.tailnet.errors import TailnetError
from fantail.tailnet.model import AuthKey
from fantail.view import View

MOST_OVERLAPPED = 3  # A finalizer, a headless Service and the Secret. More steps would mean more keys to revoke.
FAILURES = (KubeError, TailnetError, Stopped)


class Applier:
    def __init__(self, kube: Kube, view: View, outside: Outside, work: Work | None = None) -> None:
        self._kube, self._tailnet = kube, outside.tailnet
        self._is_retry = work is not None and work.is_retry
        self.repeats = Repeats(work.contested if work else {})
        self.writer = Writer(kube, self.repeats)
        self.gate = Gate(self.writer, view, outside)
        self.reverts = Reverts(work.edited_children if work else [])
        self.is_draining: Callable[[], bool] = lambda: False
        self.was_overruled = False  # The server stored something else than it was sent.
        self._owned_keys: list[tuple[str, AuthKey]] = []  # By tailnet: in new Secrets that go with their owner.

    async def apply_apart(self, plan: Plan) -> None:
        """The steps, and then each aside. Raises the first failure once all have been tried."""
        try:
            await self._apply_each(plan)
        except (*FAILURES, Postponed):
            await self._revoke_if_ownerless(plan.subject)
            raise
        await self._revoke_if_ownerless(plan.subject)

    async def _revoke_if_ownerless(self, owner: Object | None) -> None:
        """A deletion can overtake a new finalizer. The Secrets are then collected before a run has noted their keys."""
        if not (owner and self._owned_keys):
            return
        with suppress(KubeError, TailnetError):  # Such a key expires within a day.
            if dig(await self._kube.get(key_of(owner)), "metadata", "uid") != uid_of(owner):
                for tailnet, auth_key in self._owned_keys:
                    await (await self._tailnet(tailnet)).revoke_key(auth_key)

    async def _apply_each(self, plan: Plan) -> None:
        failures: list[Exception] = []
        for steps in [plan.steps, *plan.asides]:
            try:
                await self.apply(steps)
            except (*FAILURES, Postponed) as error:
                if isinstance(error, Conflict) and steps is plan.steps:  # The asides rest on the same stale view.
                    raise
                failures.append(error)
        if failures:
            raise min(failures, key=lambda error: isinstance(error, Conflict | Postponed))

    async def apply(self, steps: list[Step]) -> None:
        # A new proxy's key is its slowest step by far, so the few writes before it go on meanwhile.
        first = next((step for step in steps[:MOST_OVERLAPPED] if isinstance(step, Ensure) and step.mint), None)
        if first and first.mint and self._may_mint_early(steps, first, first.mint):
            index = steps.index(first)
            async with await self._minting(first.wanted, first.mint) as new_key:
                for step in steps[:index]:
                    await self._step(step)
                await self._store_key(first.wanted, None, first.mint, new_key)
            self.repeats.note(_write_for(first))
            steps = steps[index + 1 :]
        for step in steps:
            await self._step(step)

    def _may_mint_early(self, steps: list[Step], secret: Ensure, request: MintKey) -> bool:
        has_race = any(isinstance(step, Ensure) and step.is_race for step in steps[:MOST_OVERLAPPED])
        return not (has_race or secret.current or request.replaces or self._is_retry or self.repeats.has_pauses)

    async def _step(self, step: Step) -> None:
        match step:
            case Ensure():
                await self._ensure(step)
            case Patch(current, change, subresource, occasion):
                if not self.repeats.holds_back(write := Write(key_of(current), change, subresource, occasion)):
                    await self.writer.patch(current, change, subresource)
                    self.repeats.note(write)
            case Delete(current, foreground, if_unchanged):
                await self.writer.delete(current, foreground=foreground, if_unchanged=if_unchanged)
            case AssertUnchanged(key, current):
                await self.writer.assert_unchanged(key, current)
            case Destroy():
                await self.gate.destroy(step)
            case RevokeUnusedKey(tailnet, config):
                if auth_key := _key_in(await self._kube.get(config)):
                    await (await self._tailnet(tailnet)).revoke_key(auth_key)
            case RevokeKey(tailnet, key_id):
                await (await self._tailnet(tailnet)).revoke_key(AuthKey(id=key_id, key=""))
            case RehearseKey(tailnet, secret, tags):
                async with minting(await self._tailnet(tailnet), self._kube, secret, tags) as new_key:
                    await new_key.get()
            case Retag(tailnet, node_id, tags):
                await (await self._tailnet(tailnet)).set_tags(node_id, tags)
            case Rename(tailnet, node_id, name):
                await (await self._tailnet(tailnet)).rename_device(node_id, name)
            case PutService(tailnet, service):
                await (await self._tailnet(tailnet)).put_service(service)
            case _:
                assert_never(step)

    async def _ensure(self, step: Ensure) -> None:
        wanted, current = step.wanted, step.current
        if current and is_deleting(current):
            return  # Its going wakes the key, which then makes a new one.
        if current and step.mint:  # Reissues have a backoff of their own.
            await self._write_with_new_key(wanted, current, step.mint)
            return
        write = _write_for(step)
        if not write.change or self.repeats.holds_back(write):
            return
        if step.mint:
            await self._write_with_new_key(wanted, None, step.mint)
        else:
            await self._write(wanted, current, write.change)
        self.repeats.note(write)

    async def _write(self, wanted: Object, current: Object | None, body: Object) -> None:
        auth_key = ""
        if current and wanted["kind"] == "Secret" and proxy_secrets.auth_key(_texts(body)):
            live = await self.writer.assert_unchanged(key_of(current), current)
            auth_key = proxy_secrets.auth_key(proxy_secrets.decoded(live))
        sent = _stored(wanted["kind"], body, auth_key)
        written = await self.writer.write(current, sent)
        if current:
            self.reverts.note(current, wanted, body, written)
        if current and wanted["kind"] in changes.WORKLOADS:
            await self._correct_stamp(wanted, written)
        elif current and not covers(written, sent):  # If nothing changed at all, no watch will bring us back.
            self.was_overruled = True

    async def _correct_stamp(self, wanted: Object, written: Object) -> None:
        """A rewrite that the server found to change nothing leaves the generation behind the stamp."""
        stamp = changes.template_stamp(wanted, written["metadata"]["generation"])
        if annotations_of(written).get(well_known.TEMPLATE) != stamp:
            await self.writer.patch(written, {"metadata": {"annotations": {well_known.TEMPLATE: stamp}}})

    async def _write_with_new_key(self, wanted: Object, current: Object | None, request: MintKey) -> None:
        # A new Secret needs no live read: the server refuses a second one, and the key is then revoked.
        live = await self.writer.assert_unchanged(key_of(current), current) if current else None
        tailnet = await self._tailnet(request.tailnet)
        if self._is_retry:  # Whatever refused the Secret last time would cost a key each time.
            await self.writer.rehearse(current, _with_key(wanted, current, request, AuthKey(id="", key="unminted")))
        if request.replaces:
            await self.gate.admit(request.replaces.evidence)
        if old_key := _key_in(live):  # Once it has been overwritten, nobody could revoke it.
            with suppress(TailnetError):  # It was refused, or is about to expire.
                await tailnet.revoke_key(old_key)
        async with await self._minting(wanted, request) as new_key:
            await new_key.get()
            if request.replaces:  # Before the proxy has the key, so that its new device gets the name.
                await self.gate.destroy(request.replaces)
            await self._store_key(wanted, current, request, new_key)

    async def _minting(self, secret: Object, request: MintKey) -> AbstractAsyncContextManager[NewKey]:
        if self.is_draining():  # A slow tailnet could outlast this process, so the key is left to another.
            raise Postponed(0)
        return minting(await self._tailnet(request.tailnet), self._kube, key_of(secret), request.tags)

    async def _store_key(self, wanted: Object, current: Object | None, request: MintKey, new_key: NewKey) -> None:
        body = _with_key(wanted, current, request, await new_key.get())
        new_key.may_be_stored = True
        try:
            await self.writer.write(current, body)
        except KubeError as error:
            new_key.may_be_stored = not 400 <= error.status < 500
            raise
        new_key.is_stored = True
        if current is None and wanted["metadata"].get("ownerReferences"):
            self._owned_keys.append((request.tailnet, await new_key.get()))


def _write_for(step: Ensure) -> Write:
    body = changes.change(step.current, step.wanted) if step.current else changes.creation(step.wanted)
    return Write(key_of(step.wanted), body)


def _with_key(wanted: Object, current: Object | None, request: MintKey, auth_key: AuthKey) -> Object:
    record = to_json(AuthKeyRecord(auth_key.id, int(time.time()), request.reissues))
    wanted = wanted | {"metadata": patched(wanted["metadata"], {"annotations": {well_known.KEY: record}})}
    body = changes.change(current, wanted) | {"data": wanted["data"]} if current else changes.creation(wanted)
    return _stored("Secret", body, auth_key.key)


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
