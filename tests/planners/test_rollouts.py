"""One tenant's proxy must not hold up a rollout that others share."""

from fantail_kinds import tasks
from fantail_reconciler.tasks.rollout import OFFER_SECONDS
from fantail_sandbox.manifests import balancer, resource
from planners.memory import key, settled

NAMES = ["a", "b", "c"]


async def rolling():
    """Only `a` has the new template, and its Pod has not been replaced yet."""
    members = (balancer(name, proxy_class="prod") for name in NAMES)
    memory = await settled(resource("ProxyClass", "prod"), *members, rollout_batch=1)
    await memory.edit("ProxyClass", "prod", "{spec: {statefulSet: {pod: {labels: {edition: two}}}}}")
    await memory.settle(pods=False)
    assert updated(memory) == ["a"]
    return memory


def updated(memory):
    sets = (obj for where, obj in sorted(memory.server.objects.items()) if where.kind == "StatefulSet")
    return [obj["metadata"]["name"].split("-")[1] for obj in sets if "edition" in str(obj["spec"])]


async def test_an_invalid_service_leaves_the_queue_and_follows_once_corrected():
    memory = await rolling()
    await memory.annotate("Service", "shop/b", "hostname", "a_typo")
    await memory.settle()
    assert updated(memory) == ["a", "c"]
    await memory.annotate("Service", "shop/b", "hostname", None)
    await memory.settle()
    assert (updated(memory), "fantail/rollout" in str(memory.server.objects)) == (NAMES, False)


async def test_a_service_that_turns_invalid_during_its_turn_holds_up_nobody():
    memory = await rolling()
    await memory.annotate("Service", "shop/a", "hostname", "a_typo")
    await memory.settle()
    assert updated(memory) == NAMES


async def test_a_turn_that_is_not_taken_goes_to_the_next():
    memory = await rolling()
    await memory.node.run()
    await memory.run(tasks.rollout("prod"))  # It is b's turn, but b's runs never get that far.
    await memory.run(key("Service", "shop/c"))
    assert updated(memory) == ["a"]
    memory.now += OFFER_SECONDS + 1
    await memory.run(tasks.rollout("prod"))
    await memory.run(key("Service", "shop/c"))
    await memory.run(key("Service", "shop/b"))
    assert updated(memory) == ["a", "c"]
