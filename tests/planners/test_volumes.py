"""A changed config reaches running Pods through an annotation. These kubelets refresh nothing by themselves."""

import json

import pytest

from fantail import well_known
from fantail.kube.errors import KubeError
from fantail.objects import annotations_of, key_of, name_of
from fantail_cli import diff
from fantail_kinds import queries, tasks
from fantail_kinds.watching import project
from fantail_sandbox.manifests import DOORS, EXITS, backend, balancer, egress, ingress, resource
from fantail_sandbox.objects import decoded, encoded
from planners.memory import Memory, key, reasons, stored

FOR_EVER = 10**9
OFFICE = resource("Connector", "office", "{exitNode: true}")
NAMES = resource("DNSConfig", "names", "{nameserver: {}}")
EXITS_TASK = tasks.remounts(key("ProxyGroup", "exits"))
EXITS_CONFIG = key("ConfigMap", "tailscale/exits-egress-config")
ROUTES = "{spec: {subnetRouter: {advertiseRoutes: [10.1.0.0/16]}}}"


async def slow(*documents, **settings):
    memory = Memory(**settings)
    memory.node.mounts.seconds = FOR_EVER
    await memory.apply(*documents)
    return await memory.settle()


def attempts(memory):
    """For each Pod that has been annotated."""
    records = {name_of(pod): annotations_of(pod).get(well_known.REMOUNT) for pod in stored(memory, "Pod")}
    return {name: json.loads(record)["attempts"] for name, record in records.items() if record}


def mounted(memory, kind, name):
    """The files of that source, as the one Pod that mounts it sees them."""
    [source] = filter(None, (memory.node.mounts.source(pod, kind, name) for pod in stored(memory, "Pod")))
    return str(decoded(source))


def routed(memory, replica="exits-0"):
    report = decoded(memory.stored("Secret", f"tailscale/{replica}")).get("egress-services", "{}")
    return sorted(json.loads(report).get("services", {}))


def pod_writes(memory):
    return sum(where.kind == "Pod" for where in memory.server.writes)


async def pauses_until_rest(memory, task):
    """No kubelet runs meanwhile."""
    pauses = []
    while (again := (await memory.plan(task, memory.now)).again) is not None:
        pauses.append(round(again))
        memory.now += again + 0.01
        await memory.run(task)
    return pauses


async def test_new_members_are_served_and_no_pod_restarts():
    memory = await slow(DOORS, EXITS, backend())
    workloads, pods = stored(memory, "StatefulSet"), [pod["metadata"]["uid"] for pod in stored(memory, "Pod")]
    await memory.apply(egress(proxy_group="exits"), balancer(proxy_group="doors"), ingress(proxy_group="doors"))
    await memory.settle()
    assert routed(memory) == routed(memory, "exits-1") == ["shop-ledger"]
    assert (memory.address("Service", "shop/till"), memory.address("Ingress", "shop/front")) == ("shop-till", "front")
    assert stored(memory, "StatefulSet") == workloads
    assert [pod["metadata"]["uid"] for pod in stored(memory, "Pod")] == pods


async def test_a_connector_gets_its_new_routes():
    memory = await slow(OFFICE)
    await memory.edit("Connector", "office", ROUTES)
    await memory.settle()
    [routes] = memory.tailnet.advertised_routes.values()
    assert "10.1.0.0/16" in routes


@pytest.mark.parametrize("is_suspended", [False, True])
async def test_a_standalone_ingress_lets_go_of_a_backend(is_suspended):
    memory = await slow(backend(), ingress())
    [secret], address = stored(memory, "Secret"), memory.stored("Service", "shop/cart")["spec"]["clusterIP"]
    assert address in mounted(memory, "Secret", name_of(secret))
    if is_suspended:
        await memory.annotate("Ingress", "shop/front", "fantail/suspend", "true")
    await memory.delete("Service", "shop/cart")
    await memory.settle()
    assert address not in mounted(memory, "Secret", name_of(secret))


async def test_a_suspended_group_still_serves_a_new_member():
    memory = await slow(DOORS, backend())
    await memory.annotate("ProxyGroup", "doors", "fantail/suspend", "true")
    await memory.apply(ingress(proxy_group="doors"))
    assert (await memory.settle()).address("Ingress", "shop/front") == "front"


async def test_an_edit_that_is_suspended_annotates_nothing():
    memory = await slow(OFFICE)
    await memory.annotate("Connector", "office", "fantail/suspend", "true")
    await memory.edit("Connector", "office", ROUTES)
    assert attempts(await memory.settle()) == {}


async def test_the_nameserver_gets_a_new_record():
    memory = await slow(NAMES)
    await memory.apply(egress())
    assert "ledger" in mounted(await memory.settle(), "ConfigMap", "dnsrecords")


@pytest.mark.parametrize(
    "document",
    [balancer(), OFFICE, resource("PeerRelay", "relay"), resource("Recorder", "tapes", "{enableUI: true}"), EXITS],
    ids=["Service", "Connector", "PeerRelay", "Recorder", "ProxyGroup"],
)
async def test_a_reissued_key_reaches_its_pod(document):
    memory = await slow()
    await memory.apply(document)
    await memory.settle()
    for service in stored(memory, "Service"):
        if service["metadata"]["namespace"] == "tailscale" and service["spec"]["type"] == "LoadBalancer":
            memory.server.store(service | {"status": {"loadBalancer": {"ingress": [{"ip": "203.0.113.9"}]}}})
    names = (await memory.settle()).device_names()
    memory.tailnet.devices.clear()
    assert (await memory.settle()).device_names() == names != []


async def test_a_reissued_key_reaches_the_api_server_proxy():
    memory = await slow(api_server_proxy="noauth")
    names = memory.device_names()
    memory.tailnet.devices.clear()
    assert (await memory.settle()).device_names() == names
    assert len(names) == 2


async def test_a_lookup_of_targets_is_hurried_too():
    memory = await slow(resource("ProxyGroup", "exits", "{type: egress, replicas: 1}"), egress(proxy_group="exits"))
    state = memory.stored("Secret", "tailscale/exits-0")
    report = json.loads(decoded(state)["egress-services"])
    report["services"]["shop-ledger"]["tailnetTargetIPs"] = None
    await memory.server.patch(key_of(state), encoded({"egress-services": json.dumps(report)}))
    assert "resolve-again" in mounted(await memory.settle(), "ConfigMap", EXITS_CONFIG.name)


async def test_new_proxies_cost_no_annotation_and_no_run():
    memory = await slow(balancer(), egress(), backend(), ingress(), OFFICE, DOORS, EXITS)
    assert len(memory.device_names()) == 8
    assert attempts(memory) == {}
    assert [one for one in memory.runnable() if one.kind == tasks.REMOUNTS] == []


async def test_k8s_proxy_is_left_alone_since_it_has_no_volume():
    memory = await slow(
        resource("ProxyGroup", "api", "{type: kube-apiserver, replicas: 1, kubeAPIServer: {mode: noauth}}")
    )
    assert "svc:api" in str(decoded(memory.stored("Secret", "tailscale/api-0-config")))
    assert attempts(memory) == {}


async def test_a_pod_that_came_after_the_change_is_left_alone():
    memory = await slow(EXITS)
    await memory.apply(egress(proxy_group="exits"))
    await memory.settle()
    await memory.delete("Pod", "tailscale/exits-0")
    await memory.settle()
    assert (attempts(memory), routed(memory)) == ({"exits-1": 1}, ["shop-ledger"])


@pytest.mark.parametrize("members", [1, 12])
async def test_a_burst_costs_one_patch_of_each_pod_and_then_it_rests(members):
    memory = await slow(EXITS)
    before = pod_writes(memory)
    await memory.apply(*(egress(f"db{number}", proxy_group="exits") for number in range(members)))
    await memory.settle()
    assert await pauses_until_rest(memory, EXITS_TASK) == []
    assert (len(routed(memory)), pod_writes(memory) - before) == (members, 2)


async def test_a_kubelet_that_synced_before_it_had_the_config_is_asked_again():
    memory = await slow(EXITS)
    old = memory.server.objects[EXITS_CONFIG]
    await memory.apply(egress(proxy_group="exits"))
    await memory.settle(pods=False)
    new, memory.server.objects[EXITS_CONFIG] = memory.server.objects[EXITS_CONFIG], old
    await memory.node.run()
    memory.server.objects[EXITS_CONFIG] = new
    assert routed(await memory.settle()) == []

    assert routed(await memory.wait(1.1)) == ["shop-ledger"]
    assert attempts(await memory.wait(3600)) == {"exits-0": 2, "exits-1": 2}


@pytest.mark.parametrize(
    ("group", "member"), [("exits", egress(proxy_group="exits")), ("doors", balancer(proxy_group="doors"))]
)
async def test_a_proxy_that_stays_behind_is_asked_less_and_less_often_and_then_no_more(group, member):
    memory = await slow(DOORS, EXITS)
    await memory.apply(member)
    await memory.settle(pods=False)
    assert await pauses_until_rest(memory, tasks.remounts(key("ProxyGroup", group))) == [1, 2, 4, 8, 16, 32]


async def test_a_replica_is_asked_until_it_advertises_a_name():
    memory = await slow(DOORS, backend(), ingress(proxy_group="doors"))
    task = tasks.remounts(key("ProxyGroup", "doors"))
    assert await pauses_until_rest(memory, task) == []
    await memory.delete("Ingress", "shop/front")
    await memory.settle(pods=False)
    assert await pauses_until_rest(memory, task) == [1, 2, 4, 8, 16, 32]


async def test_a_change_that_no_report_shows_is_repeated_once():
    memory = await slow(OFFICE)
    await memory.edit("Connector", "office", ROUTES)
    await memory.settle()
    assert await pauses_until_rest(memory, tasks.remounts(key("Connector", "office"))) == [1]
    assert list(attempts(await memory.wait(3600)).values()) == [2]


async def test_a_crash_after_the_write_of_the_config_loses_nothing():
    memory = await slow(EXITS)
    await memory.apply(egress(proxy_group="exits"))
    for where in (key("Service", "shop/ledger"), key("ProxyGroup", "exits")):
        await memory.run(where)
    assert (list(memory.file(EXITS_CONFIG.name, "egress-services")), attempts(memory)) == (["shop-ledger"], {})

    restarted = Memory()
    for obj in memory.server.objects.values():
        restarted.add(obj)
    assert EXITS_TASK in restarted.runnable()
    assert len((await restarted.plan(EXITS_TASK)).all_steps) == 2


async def test_a_refusal_holds_up_neither_the_group_nor_its_other_pod():
    def refuse(obj):
        if key_of(obj) == key("Pod", "tailscale/exits-0"):
            raise KubeError("a webhook denied the request", 403)

    memory = await slow(EXITS)
    memory.server.admit = refuse
    await memory.apply(egress(proxy_group="exits"))
    await memory.settle()
    assert (routed(memory), routed(memory, "exits-1")) == ([], ["shop-ledger"])
    assert (await memory.run(key("ProxyGroup", "exits"))).outcome == "ok"
    assert "ReconcileFailed" in reasons(memory, "ConfigMap", f"tailscale/{well_known.IDENTITY}")


async def test_the_annotation_wakes_nothing_but_its_task():
    memory = await slow(EXITS)
    pod = memory.stored("Pod", "tailscale/exits-0")
    pod["metadata"]["annotations"] = {well_known.REMOUNT: '{"changes": "a", "attempts": 1, "at": 0}'}
    delta = memory.cache.put(key_of(pod), "999999", project(pod, memory.settings))
    assert (delta.wakes, delta.terms) == (set(), {queries.remount_of("exits-0").term})


async def test_a_config_that_something_keeps_undoing_still_counts_as_one_write():
    memory = await slow(EXITS, egress(proxy_group="exits"))
    digests = []
    for _ in range(2):
        await memory.server.patch(EXITS_CONFIG, {"binaryData": {"hep-pings": None}})
        digests.append((await memory.run(key("ProxyGroup", "exits"))).writes[str(EXITS_CONFIG)])
    assert digests[0] == digests[1]


async def test_plan_counts_the_annotations_as_records_that_restart_nothing():
    memory = await slow(OFFICE)
    await memory.edit("Connector", "office", ROUTES)
    await memory.run(key("Connector", "office"))
    [change] = diff.changes_in(await memory.plan(tasks.remounts(key("Connector", "office"))))
    assert (change.is_record, change.stops) == (True, 0)
