"""Lends one world to scenario after scenario, as if each had a new one."""

import contextlib
from collections.abc import AsyncIterator

from fantail import well_known
from fantail_sandbox.cluster import Refused
from fantail_sandbox.furniture import furnish
from fantail_sandbox.objects import NAMESPACE, Object, is_made, labels, ref
from fantail_sandbox.waiting import until
from fantail_sandbox.world import World


@contextlib.asynccontextmanager
async def borrowed(world: World, *, operator: bool = True) -> AsyncIterator[World]:
    """With an operator, the scenario must also leave nothing behind and leak no secret."""
    pristine = {(obj["kind"], ref(obj)): world.get(obj["kind"], ref(obj)) for obj in world.sandbox.furniture}
    if operator:
        await world.operator.restore()
    else:
        world.operator.kill()
    _forget(world)
    try:
        yield world
    finally:
        try:
            await _heal(world, pristine)
            if operator:
                await world.operator.restore()
                await world.leaves_nothing()
                world.kept_secrets()
        finally:
            await _sweep(world)


def _forget(world: World) -> None:
    world.api.clear()
    world.control_plane.audit.clear()
    world.operator.clear_output()
    world.nodes.pods_started = 0


async def _heal(world: World, pristine: dict[tuple[str, str], Object]) -> None:
    """Undo every fault."""
    world.api.heal()
    world.sandbox.write_credentials()
    plane = world.control_plane
    for process in plane.processes:
        if process.frozen:
            process.thaw()
        if not process.running and process is not plane.apiserver:
            process.start()
    if plane.extra_flags or not plane.apiserver.running:
        await plane.restart_apiserver()
    world.nodes.heal()
    for obj in world.sandbox.furniture:
        await _put_back(world, obj, pristine[obj["kind"], ref(obj)])


async def _put_back(world: World, original: Object, pristine: Object) -> None:
    kind, where = original["kind"], ref(original)
    now = world.get(kind, where)
    if now == pristine:
        return
    if kind == "Namespace" and now:
        await world.edit(kind, where, {"metadata": {"labels": dict.fromkeys(labels(now)) | labels(pristine)}})
        return
    await world.delete(kind, where)
    await until(f"the changed {kind} {where} has gone", lambda: not world.get(kind, where))
    await furnish(world.cluster, [original])
    await world.mirror.has_seen(await world.cluster.get(kind, where))


async def _sweep(world: World) -> None:
    """Remove by force whatever is left, so that one failure does not spread to later scenarios."""

    def left() -> list[Object]:
        return [obj for obj in world.mirror.everything() if is_made(obj) or (obj["kind"], ref(obj)) in world.applied]

    async def removed() -> bool:
        for obj in (found := left()):
            with contextlib.suppress(Refused):
                await world.cluster.patch(obj["kind"], ref(obj), {"metadata": {"finalizers": None}})
                await world.delete(obj["kind"], ref(obj), gracePeriodSeconds=0)
        return not found

    if left():
        world.operator.kill()
        await until("the last scenario's objects have gone", removed)
    world.applied.clear()
    await world.delete("ConfigMap", f"{NAMESPACE}/{well_known.LEDGER}")
    for namespace in {event["metadata"]["namespace"] for event in world.mirror.objects["Event"].values()}:
        await world.delete("Event", f"{namespace}/")
