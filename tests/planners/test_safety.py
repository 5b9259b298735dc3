"""Nothing is destroyed on a guess."""

import copy

import pytest

from fantail.apply import ledger
from fantail.apply.applier import Applier
from fantail.evidence import Abandoned, Deleted, Edited, KeyExpired, Orphaned, Removed, StateLost, Unclaimed
from fantail.kube.errors import Conflict
from fantail.objects import key_of
from fantail.steps import Delete, DeleteDevice, Destroy
from fantail_kinds import tasks
from fantail_kinds.views import KindOff
from fantail_sandbox.manifests import DOORS, backend, balancer, ingress, resource
from fantail_sandbox.objects import backed_up, decoded, is_claim, is_device_record, is_made
from fantail_watcher import markers
from planners.memory import Memory, key, settled

GRACE = 3600
OFFICE = resource("Connector", "office", "{exitNode: true}")
TAPE = resource("Recorder", "tape", "{enableUI: true}")
KUBE = resource("ProxyGroup", "kube", "{type: kube-apiserver, replicas: 1, kubeAPIServer: {mode: noauth}}")
MEMBERS = [ingress(proxy_group="doors"), balancer("kiosk", proxy_group="doors")]
EVERYTHING = [DOORS, KUBE, OFFICE, TAPE, backend(), balancer(), ingress("plain"), *MEMBERS]
TILL = key("Service", "shop/till")


def of_kind(memory, kind):
    return [obj for where, obj in memory.server.objects.items() if where.kind == kind]


def valuables(memory):
    certificates = {key_of(one): decoded(one) for one in of_kind(memory, "Secret") if "tls.crt" in one.get("data", {})}
    return set(memory.tailnet.devices), set(memory.tailnet.services), certificates


def deletions(memory):
    return [write for write in memory.client.writes if write.startswith("delete")]


def said(memory, reason):
    return [event["message"] for event in of_kind(memory, "Event") if event["reason"] == reason]


async def restored_without_parents(old, is_saved):
    """A new cluster on the same tailnet."""
    new = Memory()
    new.tailnet.devices, new.tailnet.services = old.tailnet.devices, old.tailnet.services
    for obj in old.server.objects.values():
        if is_saved(obj):
            await new.server.create(backed_up(obj))
    return await new.settle()


@pytest.mark.parametrize("kinds", [["Secret"], ["Secret", "ConfigMap"]], ids=" and ".join)
async def test_a_restore_that_brings_secrets_first_keeps_everything(kinds):
    old = await settled(*EVERYTHING)
    before = valuables(old)
    identity = old.stored("ConfigMap", "tailscale/fantail-identity")
    new = await restored_without_parents(old, lambda obj: obj["kind"] in kinds or obj == identity)
    await new.wait(GRACE - 60)
    assert "Connector office is absent" in str(said(new, "Orphaned"))

    await new.apply(*EVERYTHING)
    await new.settle()
    await new.wait(2 * GRACE)
    assert (valuables(new), deletions(new)) == (before, [])
    assert new.leads_to("front") == ["shop/cart"]
    assert "fantail/orphaned" not in str(new.server.objects)


async def test_a_restore_that_brings_parents_first_makes_new_devices_and_deletes_none():
    old = await settled(OFFICE, DOORS, backend(), *MEMBERS)
    new = await restored_without_parents(old, lambda obj: obj["metadata"]["name"] == "fantail-identity")
    await new.apply(OFFICE, DOORS, backend(), *MEMBERS)
    await new.settle()
    for obj in of_kind(old, "Secret"):
        if key_of(obj) not in new.server.objects:  # Velero skips what exists.
            await new.server.create(backed_up(obj))
    await new.wait(2 * GRACE)
    assert {"office-connector", "office-connector-1"} <= set(new.device_names())
    assert (new.leads_to("front"), deletions(new)) == (["shop/cart"], [])


async def test_orphans_go_once_the_grace_period_is_over_and_an_event_says_why():
    old = await settled(*EVERYTHING)
    new = await restored_without_parents(old, lambda obj: obj["kind"] in ("Secret", "ConfigMap"))
    await new.wait(GRACE - 60)
    assert deletions(new) == []
    await new.wait(61)
    await new.wait(GRACE)
    assert new.device_names() == []
    assert not [key_of(obj) for obj in new.server.objects.values() if is_made(obj)]
    assert "because Connector office did not come back within the grace period" in str(said(new, "Destroyed"))


async def test_a_stamp_that_comes_with_a_backup_does_not_shorten_the_wait():
    old = await restored_without_parents(await settled(OFFICE), lambda obj: obj["kind"] == "Secret")
    await old.wait(GRACE - 60)
    [secret] = of_kind(old, "Secret")
    await old.server.delete(key_of(secret), {})
    await old.server.create(backed_up(secret))
    await old.wait(120)
    assert old.device_names() == ["office-connector"]


async def test_the_proxy_of_an_absent_service_stops_but_keeps_its_device():
    memory = await settled(balancer())
    memory.sees_removals = False
    await memory.delete("Service", "shop/till", force=True)
    await memory.settle()
    assert (of_kind(memory, "Pod"), memory.device_names()) == ([], ["shop-till"])
    await memory.apply(balancer())
    await memory.settle()
    assert (memory.address("Service", "shop/till"), deletions(memory)) == ("shop-till", [])


@pytest.mark.parametrize("suffix", ["-backup", "-2026-12-26", "-1"])
async def test_copies_of_secrets_and_records_are_left_alone_and_cost_no_device(suffix):
    memory = await settled(*EVERYTHING)
    before = set(memory.tailnet.devices), set(memory.tailnet.services)
    records = [obj for obj in of_kind(memory, "ConfigMap") if is_claim(obj) or is_device_record(obj)]
    copies = list(map(backed_up, [*of_kind(memory, "Secret"), *records]))
    for one in copies:
        one["metadata"]["name"] += suffix
    copies = [await memory.server.create(one) for one in copies]
    await memory.settle()
    await memory.wait(2 * GRACE)
    assert (set(memory.tailnet.devices), set(memory.tailnet.services)) == before

    await memory.delete("Connector", "office")
    await memory.settle()
    assert "office-connector" not in memory.device_names()
    assert [memory.server.objects.get(key_of(one)) for one in copies] == copies


async def test_a_watcher_that_never_saw_the_members_destroys_nothing_of_theirs():
    memory = await settled(DOORS, backend(), ingress("plain"), ingress(proxy_group="doors"))
    before = valuables(memory)
    memory.silent_kinds = {"Ingress"}
    for obj in of_kind(memory, "Ingress"):
        memory.cache.put(key_of(obj), "", None)
    for _ in range(3):
        await memory.wait(GRACE)
    assert (valuables(memory), deletions(memory)) == (before, [])
    assert len(of_kind(memory, "Pod")) == 3


async def test_a_kind_that_is_off_counts_as_unknown():
    memory = await settled(OFFICE)
    memory.cache.put(*markers.off("Connector", KindOff("Connector", "403", False, False)))
    memory.sees_removals = False
    await memory.delete("Connector", "office", force=True)
    writes = len(memory.server.writes)
    await memory.wait(GRACE)
    await memory.wait(GRACE)
    assert memory.device_names() == ["office-connector"]
    assert [one for one in memory.server.writes[writes:] if one.kind != "Event"] == []


def _state_of(memory):
    return key_of(of_kind(memory, "Secret")[0])


FALSE_EVIDENCE = {
    "not being deleted": lambda memory, till: Deleted(till),
    "an older version": lambda memory, till: Edited(till | {"metadata": till["metadata"] | {"resourceVersion": "1"}}),
    "not removed": lambda memory, till: Removed(TILL),
    "not absent": lambda memory, till: Orphaned(TILL, 0),
    "not absent for long": lambda memory, till: Orphaned(key("Service", "shop/other"), memory.now - GRACE + 1),
    "asked for": lambda memory, till: Unclaimed("shop-kiosk", 0),
    "still in its Secret": lambda memory, till: StateLost(TILL, _state_of(memory)),
    "not expired": lambda memory, till: KeyExpired(TILL),
    "not of this installation": lambda memory, till: Abandoned(TILL, "tag:fantail-north"),
}


async def destroy(memory, node_id, evidence):
    context = memory.context(memory.now)
    applier = Applier(memory.server, context, context)
    await applier.apply([Destroy(DeleteDevice("", node_id), evidence)])
    return [event.message for event in applier.gate.events()]


@pytest.mark.parametrize("name", FALSE_EVIDENCE)
async def test_the_gate_refuses_evidence_that_a_live_read_does_not_bear_out(name):
    memory = await settled(balancer(), balancer("kiosk", proxy_group="doors"))
    [node_id] = memory.tailnet.devices
    with pytest.raises(Conflict):
        await destroy(memory, node_id, FALSE_EVIDENCE[name](memory, memory.stored("Service", "shop/till")))
    assert deletions(memory) == []


async def test_the_gate_keeps_a_device_that_is_a_persons_or_another_proxys():
    memory = await settled(balancer())
    [in_use], laptop = list(memory.tailnet.devices), memory.tailnet.add_device("laptop", [])["nodeId"]
    gone = Removed(key("Connector", "office"))
    assert "it has no tags" in str(await destroy(memory, laptop, gone))
    assert "another proxy's Secret holds it" in str(await destroy(memory, in_use, gone))
    assert deletions(memory) == []


def test_a_plan_cannot_delete_a_secret_without_evidence():
    with pytest.raises(TypeError, match="evidence"):
        Delete({"kind": "Secret", "metadata": {"name": "state"}})


@pytest.mark.parametrize("count", [3, 4])
async def test_more_unexplained_destructions_than_the_limit_all_wait_for_a_go_ahead(count):
    memory = await settled(*(balancer(f"app{n}") for n in range(count)), destruction_limit=3, orphan_grace_seconds=0)
    memory.sees_removals = False
    for number in range(count):
        await memory.delete("Service", f"shop/app{number}", force=True)
    await memory.settle()
    await memory.wait(2 * ledger.WINDOW_SECONDS)
    assert len(memory.device_names()) == (4 if count == 4 else 0)
    assert ("destroying has stopped" in str(said(memory, "ReconcileFailed"))) == (count == 4)


async def test_users_deletions_do_not_count_toward_the_limit():
    memory = await settled(*(balancer(f"app{n}") for n in range(4)), destruction_limit=0)
    for number in range(4):
        await memory.delete("Service", f"shop/app{number}", force=number % 2)
    await memory.settle()
    assert memory.device_names() == []
    assert "because Service shop/app0 is being deleted" in str(said(memory, "Destroyed"))


async def test_a_changed_ingress_class_setting_stops_at_the_limit():
    memory = await settled(backend(), *(ingress(f"site{n}") for n in range(3)), destruction_limit=2)
    renamed = Memory(destruction_limit=2, ingress_class="other")
    renamed.tailnet.devices = memory.tailnet.devices
    for obj in memory.server.objects.values():
        renamed.server.store(obj)
    await renamed.settle()
    assert len(renamed.device_names()) == 3
    assert "destroying has stopped" in str(said(renamed, "ReconcileFailed"))


@pytest.mark.parametrize(("document", "kind", "name"), [(DOORS, "ProxyGroup", "doors"), (TAPE, "Recorder", "tape")])
@pytest.mark.parametrize("is_seen", [True, False])
async def test_the_devices_of_a_parent_that_went_by_force_with_its_secrets_are_deleted(document, kind, name, is_seen):
    memory = await settled(document)
    memory.sees_removals, devices = is_seen, memory.device_names()
    await memory.delete(kind, name, force=True)
    for obj in list(memory.server.objects.values()):  # As the garbage collector does.
        if obj["metadata"].get("ownerReferences"):
            await memory.server.delete(key_of(obj), {})
    await memory.settle()
    assert memory.device_names() == ([] if is_seen else devices)
    await memory.wait(GRACE)
    assert memory.device_names() == []
    assert not any(map(is_made, memory.server.objects.values()))


@pytest.mark.parametrize(
    ("documents", "kind", "where"),
    [([DOORS, balancer(proxy_group="doors")], "Service", "shop/till"), ([KUBE], "ProxyGroup", "kube")],
)
async def test_a_404_for_want_of_the_scope_is_not_taken_as_gone(documents, kind, where):
    memory = await settled(*documents)
    assert memory.tailnet.services
    memory.client.has_services_scope = False
    await memory.delete(kind, where)
    await memory.settle()
    assert memory.stored(kind, where)
    assert "scope" in str(memory.events(kind, where))

    memory.client.has_services_scope = True
    await memory.settle()
    assert (memory.stored(kind, where), memory.tailnet.services) == (None, {})


async def test_a_tailscale_service_that_is_really_gone_holds_up_no_deletion():
    memory = await settled(DOORS, balancer(proxy_group="doors"))
    memory.tailnet.services.clear()
    await memory.delete("Service", "shop/till")
    await memory.settle()
    assert (memory.stored("Service", "shop/till"), memory.tailnet.services) == (None, {})


async def test_the_audit_goes_on_until_all_tailscale_services_are_back():
    memory = await settled(DOORS, *(balancer(f"app{n}", proxy_group="doors") for n in range(120)))
    before = copy.deepcopy(memory.tailnet.services)
    memory.tailnet.services.clear()
    while True:
        done = await memory.run(tasks.audit(""))
        for member in [key("Service", f"shop/app{n}") for n in range(120)] * 2:
            await memory.run(member)
        if done.again == memory.settings.audit_seconds:
            break
    assert memory.tailnet.services == before
