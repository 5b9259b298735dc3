"""Two tenants' random edits, moves and deletions, with runs on stale views in between.

Their objects have the same names. The tenant in `mall` copies whatever marks it can see of the one in `shop`.
"""

import json

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from fantail_sandbox import manifests
from fantail_sandbox.model import KINDS, PLACES, SETTING, Model, Shape, Slot, hostname
from fantail_sandbox.objects import annotations, is_claim, labels, ref
from faults.stepper import open_stepper

pytestmark = pytest.mark.faults

WATCHED = ["Service", "Ingress", "Connector", "Secret", "StatefulSet", "Pod", "ConfigMap", "EndpointSlice", "Role"]
MEMBERS = ["balancer", "ingress"]
MALL = ["{kind: Namespace, metadata: {name: mall}}", manifests.backend("mall/cart")]
TAGS = st.sampled_from(["tag:a", "tag:b"])


def shapes(sort):
    own = st.builds(Shape, st.sampled_from(PLACES[sort]), st.integers(0, 1), TAGS, st.just(False))
    contested = st.builds(Shape, st.sampled_from(["doors", "gates"]), st.just(0), TAGS, st.just(True))
    return st.one_of(own, contested) if sort in MEMBERS else own


def edits(sort, namespace):
    shape = st.integers(0, 3).flatmap(lambda number: shapes(sort) if number < 3 else st.none())
    return st.tuples(st.just(Slot(sort, 0, namespace)), shape)


def stories(*some_edits):
    """After each edit come a few rounds of runs, each of which sees the news of only some kinds."""
    rounds = st.lists(st.sets(st.sampled_from(WATCHED), min_size=2), max_size=4)
    return st.lists(st.tuples(st.one_of(*some_edits), rounds), min_size=12, max_size=24)


IN_SHOP = [edits(sort, "shop") for sort in KINDS]
IN_MALL = [edits(sort, "mall") for sort in [*MEMBERS, "egress"]]

few = settings(
    max_examples=settings.default.max_examples // 5, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
)


async def impersonate(model, slot):
    """Give an object, and a decoy beside it, the marks of its namesake in `shop` and of that one's children."""
    world, victim = model.world, slot._replace(namespace="shop")
    shape, original = model.served.get(victim), world.get(victim.kind, victim.where)
    if shape is None or slot not in model.wanted:
        return
    copied = {"labels": {}, "annotations": {}}
    for obj in belongings(world):
        if labels(obj).get("tailscale.com/parent-resource") == victim.name or is_claim(obj):
            copied["labels"] |= labels(obj)
            copied["annotations"] |= {key: text for key, text in annotations(obj).items() if key.startswith("fantail/")}
    record = {"group": shape.group, "tailnet": "", "hostname": hostname(victim, shape), "addrs": ["100.64.0.1"]}
    mine = world.get(slot.kind, slot.where)["metadata"]
    copied["annotations"]["fantail/applied"] = json.dumps(record | {"uid": mine["uid"], "claim": "copied"})
    finalizers = sorted({*mine.get("finalizers", []), *original["metadata"].get("finalizers", [])})
    decoy = {"name": f"decoy-{slot.name}", "namespace": slot.namespace} | copied
    await world.apply({"kind": "Service", "metadata": decoy, "spec": {"ports": [{"port": 80}]}})
    if slot.kind == "Service":  # With this label it would ask for nothing, as with the official operator.
        copied["labels"].pop("tailscale.com/managed", None)
    await world.edit(slot.kind, slot.where, {"metadata": copied | {"finalizers": finalizers}})


def belongings(world):
    """The objects in `shop`, their children and their claims."""
    return [
        obj
        for obj in world.mirror.everything()
        if obj["kind"] in ("Service", "Ingress", "Secret", "StatefulSet", "ConfigMap", "Role")
        and obj["metadata"]["namespace"] != "mall"
        and (
            obj["metadata"]["namespace"] == "shop"
            or labels(obj).get("tailscale.com/parent-resource-ns") == "shop"
            or (is_claim(obj) and json.loads(obj["data"]["claim.json"])["owner"][1] == "shop")
        )
    ]


def stolen_traffic(model):
    served = [pair for group in ("doors", "gates") for pair in model.backends(group)]
    uncontested = [(host, namespace) for host, namespace in served if not host.endswith("-prize")]
    return [(host, namespace) for host, namespace in uncontested if host.endswith("-mall") != (namespace == "mall")]


async def tell(story, model, stepper):
    for (slot, shape), views in story:
        if shape and model.is_taken(slot, shape):
            await stepper.drive("the name's holder has it", model.differences)
        await model.set(slot, shape)
        if slot.namespace == "mall":
            await impersonate(model, slot)
        for kinds in views:
            stepper.show(*sorted(kinds))
            await stepper.run_woken()
            assert stolen_traffic(model) == []
    await stepper.drive("all is as wanted", model.differences)


async def clear(model, stepper):
    world = model.world
    for slot in list(model.wanted):
        await model.set(slot, None)
    await stepper.drive("only the groups are left", model.differences)
    assert [len(world.children(kind)) for kind in ("Secret", "Service", "EndpointSlice", "Role")] == [8, 0, 0, 4]
    assert [ref(obj) for obj in world.mirror.everything() if is_claim(obj)] == []


@few
@given(story=stories(*IN_SHOP, *IN_MALL))
async def test_any_story_converges_rests_and_leaks_nothing(bare_world, monkeypatch, story):
    world, model = bare_world, Model(bare_world)
    async with open_stepper(world, monkeypatch) as stepper:
        await world.apply(*SETTING, *MALL)
        await stepper.drive("the groups run", model.differences)
        await tell(story, model, stepper)
        assert not world.tailnet.unused_keys
        await clear(model, stepper)


@few
@given(shop=st.fixed_dictionaries({sort: shapes(sort) for sort in [*MEMBERS, "egress"]}), story=stories(*IN_MALL))
async def test_nothing_that_one_tenant_does_changes_what_another_has(bare_world, monkeypatch, shop, story):
    world, model = bare_world, Model(bare_world)
    async with open_stepper(world, monkeypatch) as stepper:
        await world.apply(*SETTING, *MALL)
        for sort, shape in shop.items():
            await model.set(Slot(sort, 0), shape)
        await stepper.drive("the shop is served", model.differences)
        before, seen = belongings(world), len(world.tailnet_writes())
        names = [*world.tailnet.devices, *world.tailnet.services]

        await tell(story, model, stepper)
        assert belongings(world) == before
        assert [call for call in world.tailnet_writes()[seen:] if set(call.path.split("/")) & set(names)] == []
        await clear(model, stepper)
