"""What backup tools and careful administrators do to objects."""

import json
import random

from fantail_sandbox.chaos.users import Users
from fantail_sandbox.model import Slot
from fantail_sandbox.objects import Object, backed_up, is_claim, ref
from fantail_sandbox.waiting import SandboxError
from fantail_sandbox.world import World


async def make_copies(world: World, chance: random.Random) -> list[Object]:
    """Of a few Secrets and claims, under other names but with all their labels."""
    originals = [*world.children("Secret"), *filter(is_claim, world.mirror.objects["ConfigMap"].values())]
    copies = [backed_up(original) for original in chance.sample(originals, min(len(originals), 5))]
    for copy in copies:
        copy["metadata"]["name"] = f"spare-{copy['metadata']['name']}"
    return [await world.cluster.create(copy) for copy in copies]


async def remove_copies(world: World, copies: list[Object]) -> None:
    for copy in copies:
        await world.mirror.has_seen(copy)
        if not world.get(copy["kind"], ref(copy)):
            raise SandboxError(f"the copy {copy['kind']} {ref(copy)} was deleted")
        await world.delete(copy["kind"], ref(copy))


async def restore_all_but_parent(world: World, users: Users, slot: Slot) -> None:
    """Lose an object with all that it has, and bring back its Secrets and claims. No reconciler may run meanwhile."""
    claims = filter(is_claim, world.mirror.objects["ConfigMap"].values())
    saved = [*world.children("Secret", slot.name), *(claim for claim in claims if _owner(claim) == slot.name)]
    for child in [*world.children("Service", slot.name), *world.children("StatefulSet", slot.name), *saved]:
        users.sentinel.excuse(child)
        await world.delete(child["kind"], ref(child))
    await world.force_delete(slot.kind, slot.where)
    for obj in saved:
        await world.cluster.create(backed_up(obj))


def _owner(claim: Object) -> str:
    return str(json.loads(claim["data"]["claim.json"])["owner"][-1])
