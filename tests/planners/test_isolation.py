"""One object's fault stays with it, and steps that do not depend on each other fail apart."""

import json

import pytest

from fantail.kube.errors import KubeError
from fantail.plan import Controller
from fantail_kinds import tasks
from fantail_reconciler.controllers import CONTROLLERS
from fantail_sandbox.manifests import DOORS, EXITS, backend, balancer, egress, ingress, resource
from fantail_sandbox.objects import encoded
from planners.memory import Memory, key, settled

TILL = key("Service", "shop/till")


def is_ready(memory, kind, where):
    return {one["status"] for one in memory.stored(kind, where)["status"]["conditions"]} == {"True"}


def huge_rules():
    cart = {"service": {"name": "cart", "port": {"number": 80}}}
    paths = [{"path": f"/{n:01000}", "pathType": "Prefix", "backend": cart} for n in range(4000)]
    return [{"http": {"paths": paths}}]


@pytest.mark.parametrize("was_served", [False, True])
async def test_an_ingress_of_4_mb_is_refused_alone_and_can_be_deleted(was_served):
    memory = await settled(DOORS, backend())
    await memory.apply(ingress("huge", proxy_group="doors"))
    if was_served:
        await memory.settle()
    await memory.edit("Ingress", "shop/huge", {"spec": {"rules": huge_rules()}})
    assert len(json.dumps(memory.stored("Ingress", "shop/huge"))) > 4_300_000
    await memory.apply(ingress(proxy_group="doors"))
    await memory.settle()
    assert "larger than 1 MiB" in str(memory.events("Ingress", "shop/huge"))
    assert (memory.leads_to("front"), memory.leads_to("huge")) == (["shop/cart"], ["shop/cart"] * was_served)

    await memory.delete("Ingress", "shop/huge")
    await memory.settle()
    assert (memory.stored("Ingress", "shop/huge"), list(memory.tailnet.services)) == (None, ["svc:front"])


async def test_a_group_that_does_not_decode_stops_neither_the_audit_nor_its_own_deletion():
    memory = await settled(DOORS, EXITS, balancer(proxy_group="doors"))
    await memory.edit("ProxyGroup", "exits", "{spec: {replicas: many}}")
    memory.tailnet.services.clear()
    assert (await memory.run(tasks.audit(""))).outcome == "ok"
    await memory.settle()
    assert (list(memory.tailnet.services), len(memory.device_names())) == (["svc:shop-till"], 4)
    assert "$.replicas" in str(memory.stored("ProxyGroup", "exits")["status"])

    await memory.delete("ProxyGroup", "exits")
    await memory.settle()
    assert (memory.stored("ProxyGroup", "exits"), memory.device_names()) == (None, ["doors-0", "doors-1"])


async def test_a_class_that_does_not_decode_shows_on_itself_and_its_users_only():
    ports = "{staticEndpoints: {nodePort: {ports: [{port: %s}]}}}"
    good, bad = resource("ProxyClass", "good", ports % 30100), resource("ProxyClass", "bad", ports % "many")
    memory = await settled(good, bad, balancer(proxy_class="bad"))
    assert (is_ready(memory, "ProxyClass", "good"), is_ready(memory, "ProxyClass", "bad")) == (True, False)
    assert "its spec cannot be read" in (await memory.problem("Service", "shop/till")).message


async def test_a_replicas_unreadable_report_does_not_stop_its_group():
    memory = await settled(EXITS, egress(proxy_group="exits"))
    await memory.edit("Secret", "tailscale/exits-0", encoded({"egress-services": '{"podIPv4": ["10.0.0.1"]}'}))
    await memory.apply(egress("late", proxy_group="exits"))
    await memory.settle(pods=False)
    assert "late" in str(memory.file("exits-egress-config", "egress-services"))


@pytest.mark.parametrize("text", ['["Nothing", "", "x"]', '["", "", ""]', '["Secret", "a", "b"]', "{"])
async def test_a_child_that_is_made_for_no_kind_is_left_alone(text):
    metadata = {"name": "odd", "namespace": "tailscale", "labels": {"tailscale.com/managed": "true"}}
    memory = await settled({"kind": "Secret", "metadata": metadata | {"annotations": {"fantail/made-for": text}}})
    assert {one.kind for one in memory.cache.woken} <= set(CONTROLLERS)
    assert "fantail/orphaned" not in str(memory.stored("Secret", "tailscale/odd"))


async def test_a_task_whose_planner_raises_says_so_in_an_event(monkeypatch):
    memory, audit = await settled(), tasks.audit("")
    monkeypatch.setitem(CONTROLLERS, audit.kind, Controller(CONTROLLERS[audit.kind].observe, lambda seen: 1 / 0))
    assert (await memory.run(audit)).outcome == "failed"
    assert "ZeroDivisionError" in str(memory.events("ConfigMap", "tailscale/fantail-identity"))


async def test_members_come_and_go_while_a_groups_tags_are_refused():
    memory = await settled(DOORS, balancer("old", proxy_group="doors"))
    memory.client.refused_tags = {"tag:theirs"}
    await memory.edit("ProxyGroup", "doors", "{spec: {tags: ['tag:theirs']}}")
    await memory.apply(balancer("new", proxy_group="doors", tags="tag:k8s"))
    await memory.delete("Service", "shop/old")
    await memory.settle()
    assert (memory.leads_to("shop-new"), memory.leads_to("shop-old")) == (["shop/new"], [])
    assert memory.address("Service", "shop/new") == "shop-new"
    assert "not permitted" in str(memory.stored("ProxyGroup", "doors")["status"])


def refusing(kind, status):
    def admit(obj):
        if obj["kind"] == kind:
            raise KubeError(f"no {kind} is admitted", status)

    return admit


async def test_a_condition_is_written_though_its_event_is_refused():
    memory = Memory()
    memory.server.admit = refusing("Event", 429)
    await memory.apply(balancer(hostname="no_good"))
    await memory.settle()
    assert "no_good" in str(memory.stored("Service", "shop/till")["status"])

    memory.server.admit = lambda obj: None
    await memory.settle()
    assert "no_good" in str(memory.events("Service", "shop/till"))


async def test_retries_of_a_refused_secret_cost_no_further_key():
    memory = await settled()
    memory.server.admit = refusing("Secret", 403)
    await memory.apply(balancer())
    for attempt in range(5):
        assert (await memory.run(TILL, is_retry=attempt > 0)).outcome == "failed"
    assert (len(memory.tailnet.minted), memory.tailnet.unused_keys) == (1, {})
