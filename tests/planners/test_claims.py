"""Who gets a Tailscale Service's name, and what no tenant can do to another's."""

import copy
import json

import pytest

from fantail.objects import key_of
from fantail.problems import Severity
from fantail.steps import AssertUnchanged, Delete, Destroy, Ensure, Patch, PutService
from fantail_cli.verdicts import has_effect
from fantail_kinds import tasks
from fantail_sandbox.manifests import DOORS, backend, balancer, ingress, resource
from fantail_sandbox.tailnet import addresses
from planners.memory import key, settled

GATES = resource("ProxyGroup", "gates", "{type: ingress, replicas: 1}")
TILL, GROUP = key("Service", "shop/till"), key("ProxyGroup", "doors")


def member(where, hostname, group="doors"):
    return balancer(where, proxy_group=group, hostname=hostname)


def site(where, hostname):
    name = where.rpartition("/")[2]
    return ingress(where, proxy_group="doors").replace(f"[{name}]", f"[{hostname}]")


async def forge_record(memory, kind, where, **fields):
    record = {"uid": memory.stored(kind, where)["metadata"]["uid"], "group": "doors", "tailnet": ""} | fields
    await memory.annotate(kind, where, "fantail/applied", json.dumps(record))


async def effects(memory, where):
    plan = await memory.plan(where)
    return [type(step) for step in plan.steps + plan.last if has_effect(step) or isinstance(step, AssertUnchanged)]


async def test_the_order_is_finalizer_claim_tailnet_addresses_and_then_the_reverse():
    memory = await settled(DOORS)
    await memory.apply(member("till", "pay"))
    assert await effects(memory, TILL) == [Patch, Ensure, PutService]
    await memory.run(TILL)
    await memory.run(GROUP)
    assert memory.leads_to("pay") == []
    assert await effects(memory, TILL) == [Ensure]
    await memory.settle()
    assert (memory.leads_to("pay"), memory.address("Service", "shop/till")) == (["shop/till"], "pay")

    await memory.delete("Service", "shop/till")
    assert await effects(memory, TILL) == [AssertUnchanged, Destroy, Delete, Patch]
    assert [step.if_unchanged for step in (await memory.plan(TILL)).steps if isinstance(step, Delete)] == [True]
    await memory.settle()
    assert (memory.claims(), memory.tailnet.services, memory.file("doors-ingress-config", "ingress-config.json")) == (
        {},
        {},
        {},
    )


async def test_the_oldest_asker_wins_whoever_runs_first_and_case_makes_no_other_name():
    memory = await settled(DOORS)
    await memory.apply(member("till", "Pay"), member("yard/shed", "pay"))
    await memory.settle(first=[key("Service", "yard/shed")])
    assert (memory.claims(), list(memory.tailnet.services)) == ({"Pay": "shop/till"}, ["svc:Pay"])
    assert memory.address("Service", "shop/till") == "pay"  # The API server refuses capitals there.
    assert "finalizers" not in memory.stored("Service", "yard/shed")["metadata"]


async def test_the_holder_wins_over_an_older_asker_who_gets_the_name_once_it_is_free():
    memory = await settled(DOORS, member("yard/shed", "shed"), member("till", "pay"))
    await memory.annotate("Service", "yard/shed", "hostname", "pay")
    await memory.settle()
    assert memory.claims() == {"pay": "shop/till", "shed": "yard/shed"}
    await memory.delete("Service", "shop/till")
    await memory.settle()
    assert (memory.claims(), memory.leads_to("pay")) == ({"pay": "yard/shed"}, ["yard/shed"])


async def test_only_a_holder_in_the_same_namespace_is_named():
    memory = await settled(DOORS, member("till", "pay"), member("scale", "pay"), member("yard/shed", "pay"))
    neighbour, stranger = await memory.problem("Service", "shop/scale"), await memory.problem("Service", "yard/shed")
    assert neighbour.message == "the hostname pay is taken by Service shop/till"
    assert stranger.message == "the hostname pay is taken by an object in another namespace"
    assert (stranger.severity, stranger.field[-1]) == (Severity.INVALID, "tailscale.com/hostname")


async def test_a_rename_takes_the_new_name_before_it_gives_up_the_old():
    memory = await settled(DOORS, backend(), site("front", "old"))
    await memory.edit("Ingress", "shop/front", "{spec: {tls: [{hosts: [new]}]}}")
    await memory.settle()
    assert memory.client.writes[-2:] == ["put svc:new", "delete svc:old"]
    assert memory.claims() == {"new": "shop/front"}
    assert memory.stored("Secret", "tailscale/old.otter-owl.ts.net") is None


@pytest.mark.parametrize("names", ["xy", "xyz"])
async def test_members_that_ask_for_each_others_names_get_them(names):
    memory = await settled(DOORS, *(member(f"ns-{name}/app", name) for name in names))
    wanted = dict(zip(names, names[1:] + names[0], strict=True))
    for old, new in wanted.items():
        await memory.annotate("Service", f"ns-{old}/app", "hostname", new)
    await memory.settle()
    assert {new: memory.leads_to(new) for new in names} == {new: [f"ns-{old}/app"] for old, new in wanted.items()}


async def test_a_holder_that_wants_a_third_name_takes_nothing_from_whoever_waits_for_its_own():
    memory = await settled(DOORS, member("till", "pay"), member("yard/shed", "shed"), member("barn/loft", "loft"))
    await memory.annotate("Service", "shop/till", "hostname", "shed")
    await memory.annotate("Service", "yard/shed", "hostname", "loft")
    await memory.settle()
    assert memory.leads_to("pay") == ["shop/till"]


@pytest.mark.parametrize("claims_are_lost", [False, True])
@pytest.mark.parametrize("ending", ["stays", "is deleted", "leaves the group"])
async def test_a_forged_record_and_finalizer_take_and_destroy_nothing(claims_are_lost, ending):
    thief = key("Ingress", "yard/elder")
    memory = await settled(DOORS, backend(), backend("yard/cart"), site("yard/elder", "elder"), site("front", "front"))
    certificate, writes = memory.stored("Secret", "tailscale/front.otter-owl.ts.net"), len(memory.client.writes)
    await memory.edit("Ingress", "yard/elder", "{spec: {tls: [{hosts: [front]}]}}")
    await forge_record(memory, "Ingress", "yard/elder", hostname="front", addrs=addresses("svc:front"))
    if claims_are_lost:
        await memory.lose_claims()
    if ending == "is deleted":
        await memory.delete("Ingress", "yard/elder")
    if ending == "leaves the group":
        await memory.annotate("Ingress", "yard/elder", "proxy-group", None)
    await memory.settle(first=[thief])
    assert (memory.claims()["front"], memory.leads_to("front")) == ("shop/front", ["shop/cart"])
    assert memory.stored("Secret", "tailscale/front.otter-owl.ts.net") == certificate
    assert not [write for write in memory.client.writes[writes:] if write.endswith("svc:front")]


async def test_a_forged_record_gives_no_address_and_squats_on_no_name():
    memory = await settled(DOORS, member("till", "pay"), member("yard/shed", "shed"), backend("yard/plain"))
    before = memory.file("doors-ingress-config", "ingress-config.json")
    await forge_record(memory, "Service", "yard/shed", hostname="shed", addrs=addresses("svc:pay"))
    await forge_record(memory, "Service", "yard/plain", hostname="future", tailnet="no such tailnet")
    await memory.settle(first=[GROUP])
    assert memory.file("doors-ingress-config", "ingress-config.json") == before
    assert memory.claims() == {"pay": "shop/till", "shed": "yard/shed"}
    assert "fantail/applied" not in str([memory.stored("Service", f"yard/{name}") for name in ("shed", "plain")])


@pytest.mark.parametrize("namespace", ["yard", "tailscale"])
async def test_a_copy_of_a_claim_or_of_a_groups_config_elsewhere_counts_for_nothing(namespace):
    memory = await settled(DOORS, member("till", "pay"), member("yard/shed", "pay"))
    originals = memory.stored_claims()
    originals += [memory.stored("ConfigMap", "tailscale/doors-ingress-config")] * (namespace == "yard")
    for original in originals:
        forged = json.loads(json.dumps(original).replace("shop", "yard").replace("till", "shed"))
        forged["metadata"] |= {"namespace": namespace, "name": forged["metadata"]["name"] + "2" * (namespace != "yard")}
        await memory.server.create(forged)
    await memory.settle()
    assert (memory.leads_to("pay"), memory.address("Service", "yard/shed")) == (["shop/till"], "")
    assert await memory.problem("ProxyGroup", "doors") is None


@pytest.mark.parametrize("first", [GROUP, key("Service", "yard/elder"), key("Ingress", "shop/twin")])
async def test_lost_claims_come_back_as_they_were_even_after_bad_edits(first):
    memory = await settled(
        *(DOORS, backend(), member("yard/elder", "elder"), site("twin", "twin"), site("front", "front")),
        *(member("till", "pay"), site("astray", "astray")),
    )
    await memory.annotate("Service", "yard/elder", "hostname", "pay")
    await memory.edit("Ingress", "shop/twin", "{spec: {tls: [{hosts: [front]}]}}")
    await memory.annotate("Service", "shop/till", "hostname", "a_typo")
    await memory.annotate("Ingress", "shop/astray", "proxy-group", "typo")
    await memory.settle()
    before = memory.claims(), memory.stored("ConfigMap", "tailscale/doors-ingress-config"), list(memory.client.writes)
    await memory.lose_claims()
    await memory.settle(first=[first])
    assert (
        memory.claims(),
        memory.stored("ConfigMap", "tailscale/doors-ingress-config"),
        memory.client.writes,
    ) == before


async def test_a_damaged_claim_is_written_afresh():
    memory = await settled(DOORS, member("till", "pay"))
    [claim] = memory.stored_claims()
    await memory.server.patch(key_of(claim), {"data": {"claim.json": "{"}})
    await memory.settle()
    assert (memory.claims(), memory.client.writes.count("put svc:pay")) == ({"pay": "shop/till"}, 1)


@pytest.mark.parametrize("first", [GROUP, TILL, key("Service", "shop/scale")])
async def test_a_claim_that_went_stale_is_corrected_and_nothing_is_destroyed(first):
    memory = await settled(DOORS, member("till", "pay"))
    stale = copy.deepcopy(memory.stored_claims())
    await memory.annotate("Service", "shop/till", "hostname", "old-pay")
    await memory.apply(member("scale", "pay"))
    await memory.settle()
    config, writes = memory.stored("ConfigMap", "tailscale/doors-ingress-config"), list(memory.client.writes)
    await memory.lose_claims()
    await memory.server.create(*stale)
    await memory.settle(first=[first])
    assert memory.claims() == {"pay": "shop/scale", "old-pay": "shop/till"}
    assert (memory.stored("ConfigMap", "tailscale/doors-ingress-config"), memory.client.writes) == (config, writes)


async def test_a_replaced_member_keeps_its_name_and_gets_its_traffic():
    memory = await settled(DOORS, member("till", "pay"), member("yard/shed", "pay"))
    await memory.delete("Service", "shop/till", force=True)
    await memory.apply(member("till", "pay"))
    await memory.settle()
    assert memory.leads_to("pay") == ["shop/till"]
    assert "delete svc:pay" not in memory.client.writes


@pytest.mark.parametrize("with_group", [False, True])
async def test_a_member_that_went_with_its_claim_leaks_nothing(with_group):
    memory = await settled(DOORS, backend(), member("till", "pay"), site("front", "front"))
    await memory.lose_claims()
    await memory.delete("Service", "shop/till", force=True)
    await memory.delete("Ingress", "shop/front", force=True)
    if with_group:
        await memory.delete("ProxyGroup", "doors")
    await memory.run(GROUP)
    assert (memory.claims(), len(memory.tailnet.services)) == ({"pay": "/doors", "front": "/doors"}, 2)
    await memory.settle()
    await memory.wait(memory.settings.orphan_grace_seconds)
    assert (memory.claims(), memory.tailnet.services) == ({}, {})


async def test_a_group_that_cleans_up_on_a_stale_view_deletes_no_new_members_service():
    memory = await settled(DOORS, member("till", "pay"))
    await memory.lose_claims()
    await memory.delete("Service", "shop/till", force=True)
    stale_cache = copy.deepcopy(memory.cache)
    await memory.apply(member("yard/shed", "pay"))
    await memory.run(key("Service", "yard/shed"))
    fresh_cache, memory.cache = memory.cache, stale_cache
    assert (await memory.run(GROUP)).outcome == "stale"
    await memory.run(tasks.abandoned_claims("doors"))
    memory.cache = fresh_cache
    await memory.settle()
    assert (memory.leads_to("pay"), "delete svc:pay" in memory.client.writes) == (["yard/shed"], False)


async def test_deletion_waits_for_the_tailnet_but_stops_the_traffic_at_once():
    memory = await settled(DOORS, member("till", "pay"))
    memory.client.is_down = True
    await memory.delete("Service", "shop/till")
    await memory.settle()
    assert "cannot release" in (await memory.problem("Service", "shop/till")).message
    assert (memory.claims(), memory.leads_to("pay")) == ({"pay": "shop/till"}, [])
    memory.client.is_down = False
    await memory.settle()
    assert (memory.stored("Service", "shop/till"), memory.tailnet.services) == (None, {})


@pytest.mark.parametrize(
    ("kind", "name", "hostname"), [("Service", "till", "shop-till"), ("Ingress", "front", "front")]
)
async def test_a_move_onto_a_group_and_back_keeps_the_name(kind, name, hostname):
    memory = await settled(DOORS, backend(), balancer() if kind == "Service" else ingress())
    await memory.annotate(kind, f"shop/{name}", "proxy-group", "doors")
    await memory.settle()
    assert (memory.device_names(), list(memory.tailnet.services)) == (["doors-0", "doors-1"], [f"svc:{hostname}"])
    await memory.annotate(kind, f"shop/{name}", "proxy-group", None)
    await memory.settle()
    assert (hostname in memory.device_names(), memory.claims(), memory.tailnet.services) == (True, {}, {})


async def test_a_move_keeps_the_old_proxy_while_another_device_has_the_name():
    memory = await settled(DOORS)
    memory.tailnet.add_device("shop-till", ["tag:laptop"])
    await memory.apply(balancer())
    await memory.settle()
    await memory.annotate("Service", "shop/till", "proxy-group", "doors")
    await memory.settle()
    assert "a device has that name" in (await memory.problem("Service", "shop/till")).message
    assert ("shop-till-1" in memory.device_names(), memory.claims()) == (True, {})


async def test_a_device_that_takes_a_deleted_services_name_is_reported_and_holds_up_no_deletion():
    memory = await settled(DOORS, member("till", "pay"))
    memory.tailnet.services.clear()
    memory.tailnet.add_device("pay", ["tag:laptop"])
    await memory.run(tasks.audit(""))
    assert "a device has that name" in (await memory.problem("Service", "shop/till")).message
    await memory.delete("Service", "shop/till")
    await memory.settle()
    assert (memory.stored("Service", "shop/till"), memory.claims()) == (None, {})


async def test_a_device_is_told_when_a_tailscale_service_has_its_name():
    memory = await settled(DOORS, member("yard/shed", "shop-till"), installation="north")
    await memory.apply(balancer())
    await memory.settle()
    [warning] = (await memory.plan(TILL)).warnings
    assert warning.message.endswith("because a Tailscale Service holds shop-till")


@pytest.mark.parametrize(("namespace", "is_described"), [("shop", True), ("yard", False)])
async def test_a_device_that_holds_a_name_is_described_only_within_its_namespace(namespace, is_described):
    memory = await settled(balancer(f"{namespace}/shed", hostname="shop-till", tags="tag:private"))
    await memory.apply(balancer())
    await memory.settle()
    [warning] = (await memory.plan(TILL)).warnings
    assert warning.message.endswith("holds shop-till")
    assert ("tag:private" in warning.message) == is_described


async def test_the_audit_has_a_member_claim_again_what_was_deleted_or_retagged():
    memory = await settled(DOORS, member("till", "pay"), member("scale", "weigh"), member("intact", "intact"))
    del memory.tailnet.services["svc:pay"]
    memory.tailnet.services["svc:weigh"]["tags"] = ["tag:admin"]
    writes = len(memory.client.writes)
    await memory.run(tasks.audit(""))
    await memory.settle()
    assert sorted(memory.client.writes[writes:]) == ["put svc:pay", "put svc:weigh"]


async def test_a_move_between_groups_keeps_the_claim_and_the_tailscale_service():
    memory = await settled(DOORS, GATES, member("till", "pay"))
    await memory.annotate("Service", "shop/till", "proxy-group", "gates")
    await memory.settle()
    assert (memory.leads_to("pay"), memory.leads_to("pay", "gates")) == ([], ["shop/till"])
    assert [write for write in memory.client.writes if "svc:" in write] == ["put svc:pay"]
