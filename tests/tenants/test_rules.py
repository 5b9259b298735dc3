"""How policies combine, what default tags and reserved names do, and what an unusable policy means."""

import json

import pytest

from fantail.kube.patches import patched
from fantail.objects import annotations_of
from fantail_kinds.resources import tenantpolicy
from fantail_kinds.views import KindOff
from fantail_sandbox.manifests import backend, balancer, egress, ingress, resource
from fantail_watcher import markers
from planners.memory import Memory, key, reasons, stored
from planners.test_isolation import huge_rules
from tenants.cases import SURROUNDINGS, namespace, policy
from tenants.test_fields import cluster, counts, footprint

GROUPS = pytest.mark.parametrize("mode", [{}, {"proxy_group": "doors"}], ids=["standalone", "on a group"])


def tags_of(memory, hostname):
    devices = (one for one in memory.tailnet.devices.values() if one["name"].startswith(f"{hostname}."))
    return next(devices, memory.tailnet.services.get(f"svc:{hostname}", {})).get("tags")


async def told(memory, where="shop/till", kind="Service"):
    problem = await memory.problem(kind, where)
    return problem.message if problem else ""


# Tags


@GROUPS
async def test_an_object_that_names_no_tag_gets_the_first_that_all_its_policies_allow(mode):
    policies = policy("a", tags=["tag:x", "tag:y", "tag:z"]), policy("b", covers="", tags=["tag:z", "tag:y"])
    memory = await cluster(*policies, balancer(**mode), balancer("yard/till", **mode))
    assert (tags_of(memory, "shop-till"), tags_of(memory, "yard-till")) == (["tag:y"], ["tag:z"])
    await memory.apply(balancer("own", tags="tag:x", **mode))
    assert await told(memory, "shop/own") == 'TenantPolicy b does not allow the tag "tag:x"'


@pytest.mark.parametrize("lists", [[[]], [["tag:x"], ["tag:y"]]])
async def test_where_no_tag_is_left_the_operators_are_not_used(lists):
    memory = await cluster(*(policy(f"p{n}", tags=tags) for n, tags in enumerate(lists)), balancer())
    assert "leaves no tag" in await told(memory)
    assert tags_of(memory, "shop-till") is None


@GROUPS
async def test_default_tags_stay_until_the_tenant_names_others(mode):
    memory = await cluster(balancer(**mode))
    await memory.apply(policy(tags=["tag:x", "tag:y"]))
    await memory.settle()
    assert (tags_of(memory, "shop-till"), counts(memory)) == (["tag:k8s"], (1, 1))
    conditions = memory.stored("Service", "shop/till")["status"]["conditions"]
    assert [one["reason"] for one in conditions if "tag:k8s" in one["message"]] == ["PolicyBreach"]

    await memory.annotate("Service", "shop/till", "hostname", "other")
    await memory.settle()
    assert "gets nothing new" in await told(memory)
    assert tags_of(memory, "other") is None

    await memory.annotate("Service", "shop/till", "tags", "tag:y")
    await memory.settle()
    assert (tags_of(memory, "other"), counts(memory)) == (["tag:y"], (1, 0))
    assert "Breach" not in json.dumps(memory.stored("Service", "shop/till")["status"])

    await memory.annotate("Service", "shop/till", "tags", None)
    assert tags_of(await memory.settle(), "other") == ["tag:x"]
    await memory.edit("TenantPolicy", "teams", {"spec": {"tags": ["tag:y", "tag:x"]}})
    assert tags_of(await memory.settle(), "other") == ["tag:x"]
    await memory.delete("TenantPolicy", "teams")
    assert tags_of(await memory.settle(), "other") == ["tag:k8s"]


@GROUPS
async def test_an_evicted_object_that_names_no_tag_comes_back_with_the_policys(mode):
    memory = await cluster(balancer(**mode))
    await memory.apply(policy(tags=["tag:x"], enforcement="Evict"))
    await memory.settle()
    assert (tags_of(memory, "shop-till"), await told(memory)) == (["tag:x"], "")


async def test_the_installations_own_tag_is_no_breach():
    memory = await cluster(policy(tags=["tag:x"], enforcement="Evict"), balancer(), installation="here")
    assert (tags_of(memory, "shop-till"), counts(memory)) == (["tag:x", "tag:fantail-here"], (1, 0))


async def test_a_forbidden_tag_does_not_pass_to_a_group_in_the_middle_of_a_move():
    memory = await cluster(balancer(tags="tag:admin"))
    await memory.apply(policy(tags=["tag:x"]))
    await memory.annotate("Service", "shop/till", "tags", "tag:x")
    await memory.annotate("Service", "shop/till", "proxy-group", "doors")
    await memory.run(key("Service", "shop/till"))
    assert memory.claims()
    assert tags_of(memory, "shop-till") == ["tag:admin"]  # Its device, which is still there.
    await memory.annotate("Service", "shop/till", "tags", "tag:admin")
    await memory.settle()
    assert "tag:admin" in await told(memory)
    assert not memory.tailnet.services


async def test_a_swap_of_names_hands_no_tag_over():
    ours, theirs = {"proxy_group": "doors", "hostname": "one"}, {"proxy_group": "doors", "hostname": "two"}
    memory = await cluster(policy(tags=["tag:x"]), balancer(**ours), balancer("yard/till", **theirs))
    await memory.annotate("Service", "shop/till", "hostname", "two")
    await memory.annotate("Service", "yard/till", "hostname", "one")
    await memory.settle(first=[key("Service", "yard/till")])
    assert memory.claims() == {"two": "shop/till", "one": "yard/till"}
    assert (tags_of(memory, "two"), tags_of(memory, "one")) == (["tag:x"], ["tag:k8s"])


# Names


async def test_an_older_object_that_is_refused_a_name_does_not_keep_it_from_its_owner():
    squatter = balancer("yard/squatter", hostname="BANK", proxy_group="doors")
    owner = balancer(hostname="bank", proxy_group="doors")
    memory = await cluster(policy("shop", hostnames=["{namespace}-*"], reservedHostnames=["bank"]), squatter, owner)
    assert memory.claims() == {"bank": "shop/till"}
    assert await told(memory, "yard/squatter") == 'the hostname "bank" is reserved'


async def test_a_pattern_with_the_namespace_reserves_each_ones_names_for_it_alone():
    teams = policy(covers="", namespaceSelector={"matchLabels": {"team": "true"}}, reservedHostnames=["{namespace}-*"])
    memory = await cluster(namespace("a", team="true"), namespace("b", team="true"), teams)
    askers = {"a/own": "a-x", "b/other": "a-y", "shop/outsider": "b-x", "a/free": "yard-x"}
    await memory.apply(*(balancer(where, hostname=hostname) for where, hostname in askers.items()))
    await memory.settle()
    assert [where for where in askers if "reserved" in await told(memory, where)] == ["b/other", "shop/outsider"]


async def test_a_forged_finalizer_or_record_gains_nothing():
    memory = await cluster(balancer("yard/gone", hostname="bank", proxy_group="doors"))
    leftover = memory.tailnet.services["svc:bank"]
    await memory.delete("Service", "yard/gone")
    await memory.settle()
    memory.tailnet.services["svc:bank"] = leftover
    await memory.apply(policy(hostnames=["shop-*"], egressTargets=[]))
    await memory.apply(balancer(hostname="bank", proxy_group="doors"), egress(proxy_group="exits"))
    forged = {"fantail/granted": '{"uses":[["hostname","bank"]]}'}
    finalizers = ["tailscale.com/finalizer", "tailscale.com/service-pg-finalizer"]
    for where in ("shop/till", "shop/ledger"):
        await memory.edit("Service", where, {"metadata": {"finalizers": finalizers, "annotations": forged}})
    await memory.settle(first=[key("ProxyGroup", "exits")])
    assert (memory.claims(), memory.file("exits-egress-config", "egress-services")) == ({}, {})


# Classes, targets and quotas


async def test_the_default_class_is_allowed_but_opting_out_of_it_is_not():
    memory = await cluster(policy(proxyClasses=[]), balancer(), balancer("bare", proxy_class=""), default_class="plain")
    assert await told(memory) == ""
    assert "without the default ProxyClass" in await told(memory, "shop/bare")


async def test_a_class_that_was_named_while_no_operator_ran_is_not_taken_for_granted():
    memory = await cluster(balancer(proxy_class="plain"))
    await memory.apply(policy(proxyClasses=["plain"]))
    await memory.edit("Service", "shop/till", {"metadata": {"labels": {"tailscale.com/proxy-class": "root"}}})
    assert 'ProxyClass "root"' in await told(await memory.settle())


async def test_a_member_in_breach_may_drop_a_port_but_not_add_one():
    ports = [{"name": name, "port": port, "protocol": "TCP"} for name, port in (("a", 1), ("b", 2))]
    memory = await cluster(egress(ports=json.dumps(ports), proxy_group="exits"))
    await memory.apply(policy(egressTargets=[]))
    for asked, is_refused in ((ports[:1], False), (ports, True)):
        await memory.edit("Service", "shop/ledger", {"spec": {"ports": asked}})
        [entry] = (await memory.settle()).file("exits-egress-config", "egress-services").values()
        assert (len(entry["ports"]), bool(await told(memory, "shop/ledger"))) == (1, is_refused)


def with_proxies(memory):
    parents = (one["metadata"]["labels"] for one in stored(memory, "StatefulSet"))
    return sorted(
        one["tailscale.com/parent-resource"] for one in parents if one.get("tailscale.com/parent-resource-ns")
    )


async def test_the_oldest_that_could_be_served_win_a_quota():
    hopeless = balancer("invalid", hostname="-"), balancer("forbidden", tags="tag:admin")
    askers = ingress("z"), balancer("member", proxy_group="doors"), egress("y"), balancer("x"), balancer("w")
    memory = await cluster(policy(maxProxies=2, tags=["tag:x"]), *hopeless, *askers, balancer("yard/elsewhere"))
    assert with_proxies(memory) == ["elsewhere", "y", "z"]
    await memory.delete("Ingress", "shop/z")
    assert with_proxies(await memory.settle()) == ["elsewhere", "x", "y"]
    await memory.edit("TenantPolicy", "teams", {"spec": {"maxProxies": 1}})
    assert (with_proxies(await memory.settle()), counts(memory)) == (["elsewhere", "x", "y"], (1, 1))
    await memory.edit("TenantPolicy", "teams", {"spec": {"enforcement": "Evict"}})
    assert with_proxies(await memory.settle()) == ["elsewhere", "y"]


async def test_older_objects_that_ask_later_cannot_overrun_a_quota():
    """Each is the oldest that asks when it does, and the watcher has not yet seen the others' children."""
    memory = await cluster(policy(maxProxies=1), *map(backend, "abc"))
    memory.silent_kinds, before = {"StatefulSet", "Secret"}, set(memory.server.objects)
    for name in "cba":
        await memory.annotate("Service", f"shop/{name}", "expose", "true")
        memory.silent_kinds.add("Service")
        await memory.run(key("Service", f"shop/{name}"))
        memory.silent_kinds.remove("Service")
    assert len([one for one in stored(memory, "Service") if one["spec"].get("clusterIP") == "None"]) == 3
    memory.silent_kinds = set()
    for where in [*(set(memory.server.objects) - before), *(key("Service", f"shop/{name}") for name in "abc")]:
        memory.server.store(memory.server.objects[where])
    await memory.settle()
    assert with_proxies(memory) == ["a"]
    assert len([one for one in stored(memory, "Service") if one["spec"].get("clusterIP") == "None"]) == 1


# Namespaces, and policies that cannot be used


async def test_labels_decide_who_is_covered():
    selector = {"matchExpressions": [{"key": "team", "operator": "In", "values": ["a", "b"]}]}
    memory = await cluster(policy(covers="", namespaceSelector=selector, tags=["tag:x"]), balancer(tags="tag:admin"))
    assert counts(memory) == (0, 0)
    await memory.edit("Namespace", "shop", {"metadata": {"labels": {"team": "a"}}})
    assert counts(await memory.settle()) == (1, 1)
    await memory.edit("Namespace", "shop", {"metadata": {"labels": {"team": "c"}}})
    assert counts(await memory.settle()) == (0, 0)
    assert "fantail/breach" not in str(memory.server.objects)


@pytest.mark.parametrize("stale", ["Namespace", "TenantPolicy"])
async def test_nothing_is_evicted_on_a_stale_view(stale):
    memory = await cluster(balancer(tags="tag:admin"))
    before = footprint(memory)
    await memory.apply(policy(tags=["tag:x"], enforcement="Evict"))
    memory.silent_kinds = {stale}
    await memory.edit(stale, "shop" if stale == "Namespace" else "teams", {"metadata": {"labels": {"a": "b"}}})
    assert (await memory.run(key("Service", "shop/till"))).outcome == "stale"
    assert footprint(memory) == before


@pytest.mark.parametrize("change", ["is deleted", "stops evicting"])
async def test_nothing_is_evicted_by_a_policy_that_changes_in_the_middle_of_a_run(change):
    memory = await cluster(balancer(tags="tag:admin"))
    before, read = footprint(memory), memory.cache.read
    await memory.apply(policy(tags=["tag:x"], enforcement="Evict"))

    async def changing_after_the_first_read(terms, subscribe):
        answers, memory.cache.read = await read(terms, subscribe), read
        if memory.stored("TenantPolicy", "teams") and change == "is deleted":
            await memory.delete("TenantPolicy", "teams")
        elif change == "stops evicting":
            await memory.edit("TenantPolicy", "teams", "{spec: {enforcement: Keep}}")
        return answers

    memory.cache.read = changing_after_the_first_read
    await memory.run(key("Service", "shop/till"))
    assert footprint(memory) == before


async def test_an_object_too_large_to_read_is_evicted_all_the_same():
    memory = await cluster()
    empty = footprint(memory)
    await memory.apply(ingress(funnel="true"))
    await memory.settle()
    await memory.edit("Ingress", "shop/front", {"spec": {"rules": huge_rules()}})
    await memory.apply(policy(funnel=False, enforcement="Evict"))
    assert footprint(await memory.settle()) == empty


def list_refused(memory):
    memory.cache.put(*markers.off("TenantPolicy", KindOff("TenantPolicy", "forbidden", False, False)))


UNUSABLE = {
    "a bad entry": ({"egressTargets": ["10.0.0.1/8"]}, "is not valid", False),
    "a bad selector": (
        {"namespaceSelector": {"matchExpressions": [{"key": "a", "operator": "Is"}]}},
        "not valid",
        True,
    ),
    "a spec of another shape": ({"tags": "tag:x"}, "cannot be read", True),
    "no right to list": (None, "cannot be listed", True),
}


@pytest.mark.parametrize(("spec", "cause", "closes_all"), UNUSABLE.values(), ids=UNUSABLE)
async def test_an_unusable_policy_admits_nothing_new_and_touches_nothing_that_runs(spec, cause, closes_all):
    members = balancer("member", proxy_group="doors"), egress(proxy_group="exits")
    memory = await cluster(policy(tags=["tag:x"], enforcement="Evict"), balancer(), *members)
    before = footprint(memory)
    if spec:
        await memory.edit("TenantPolicy", "teams", {"spec": {"hostnames": []} | spec})
    else:
        await memory.delete("TenantPolicy", "teams")
        list_refused(memory)
    await memory.apply(balancer("new"), egress("newer", proxy_group="exits"))
    assert footprint(await memory.settle()) == before
    assert [cause in await told(memory, f"shop/{name}") for name in ("till", "new", "newer")] == [False, True, True]
    await memory.apply(balancer("yard/new"))
    assert (cause in await told(memory, "yard/new")) == closes_all
    assert not spec or memory.stored("TenantPolicy", "teams")["status"]["conditions"][0]["status"] == "False"


async def test_an_object_waits_while_its_namespace_is_unknown():
    memory = Memory()
    await memory.apply(policy(covers="elsewhere", tags=[]), balancer())
    assert ((await (await memory.settle()).problem("Service", "shop/till")).is_wait, with_proxies(memory)) == (True, [])
    await memory.apply(namespace("shop"))
    assert with_proxies(await memory.settle()) == ["till"]


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"tags": ["team"]}, ("tags", 0)),
        ({"hostnames": ["a", "a.example.ts.net"]}, ("hostnames", 1)),
        ({"reservedHostnames": ["[a-z]"]}, ("reservedHostnames", 0)),
        ({"hostnames": ["{name}-*"]}, ("hostnames", 0)),
        ({"egressTargets": ["100.64.*"]}, ("egressTargets", 0)),
        ({"egressTargets": ["10.0.0.0/33"]}, ("egressTargets", 0)),
        ({"proxyGroups": ["*"]}, ("proxyGroups", 0)),
        ({"namespaceSelector": {"matchLabels": {"a b": "c"}}}, ("namespaceSelector", "matchLabels")),
        (
            {"namespaceSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}},
            ("namespaceSelector", "matchExpressions", 0),
        ),
    ],
)
def test_a_bad_value_is_named(spec, field):
    assert [one.field for one in tenantpolicy.validate(tenantpolicy.spec_of({"spec": spec}))] == [("spec", *field)]


# What earlier operators made


def forget_records(memory, *annotations):
    for obj in list(memory.server.objects.values()):
        if "claim.json" in obj.get("data", {}):
            claim = patched(json.loads(obj["data"]["claim.json"]), {"tags": None, "has_default_tags": None})
            memory.server.store(obj | {"data": {"claim.json": json.dumps(claim)}})
        elif annotations_of(obj).keys() & set(annotations):
            memory.server.store(patched(obj, {"metadata": {"annotations": dict.fromkeys(annotations)}}))


@pytest.mark.parametrize("enforcement", ["Keep", "Evict"])
@pytest.mark.parametrize("annotations", [["fantail/granted"], ["fantail/granted", "fantail/tags"]], ids=str)
async def test_what_has_no_record_is_judged_by_what_it_really_has(annotations, enforcement):
    memory = await cluster()
    empty = footprint(memory)
    asked = {"tags": "tag:admin"}
    await memory.apply(balancer(proxy_class="root", **asked), ingress(proxy_group="doors", **asked), egress(**asked))
    running = footprint(await memory.settle())
    forget_records(memory, *annotations)
    await memory.annotate("Service", "shop/ledger", "tags", "tag:root")
    await memory.apply(policy(tags=["tag:x"], proxyClasses=[], enforcement=enforcement))
    assert footprint(await memory.settle()) == (running if enforcement == "Keep" else empty)
    if enforcement == "Keep":
        assert (await told(memory), await told(memory, "shop/front", "Ingress"), counts(memory)) == ("", "", (1, 3))
        assert "tag:root" in await told(memory, "shop/ledger")


async def test_with_the_tailnet_down_unknown_tags_are_left_alone():
    memory = await cluster(balancer(), balancer("member", proxy_group="doors"))
    before = footprint(memory)
    forget_records(memory, "fantail/granted", "fantail/tags")
    await memory.apply(policy(tags=["tag:x"]))
    memory.client.is_down = True
    await memory.settle()
    assert "cannot tell which tags" in await told(memory)
    memory.client.is_down = False
    assert (footprint(await memory.settle()), counts(memory)) == (before, (1, 2))


async def test_a_proxy_in_breach_is_still_healed():
    memory = await cluster(egress(tags="tag:admin", proxy_class="root"))
    await memory.apply(policy(tags=[], proxyClasses=[], egressTargets=[], maxProxies=0))
    await memory.settle()
    for kind in ("StatefulSet", "Secret"):
        [child] = [one for one in stored(memory, kind) if one["metadata"]["name"].startswith("ts-ledger")]
        await memory.delete(kind, f"tailscale/{child['metadata']['name']}")
    await memory.settle()
    assert (await told(memory, "shop/ledger"), tags_of(memory, "shop-ledger")) == ("", ["tag:admin"])
    assert "PolicyBreach" in reasons(memory, "Service", "shop/ledger")


async def test_cluster_scoped_kinds_are_the_administrators():
    memory = Memory()
    closed = policy(covers="", tags=[], hostnames=[], reservedHostnames=["*"], enforcement="Evict")
    await memory.apply(closed, *SURROUNDINGS, resource("Connector", "office", "{exitNode: true}"))
    assert "office-connector" in (await memory.settle()).device_names()
