"""What a group writes into the ConfigMap that its members share."""

import json

import pytest

from fantail.problems import Severity
from fantail_kinds.registry import RESOURCES
from fantail_reconciler.kinds.proxygroup import egress as egress_config
from fantail_sandbox.manifests import DOORS, EXITS, backend, balancer, egress, ingress, resource
from fantail_sandbox.objects import decoded, encoded
from planners.memory import Memory, key, settled

TWO_BACKENDS = """{spec: {rules: [{http: {paths: [
  {path: /bin, pathType: Prefix, backend: {service: {name: bin, port: {number: 80}}}}]}}]}}"""


def advertised(memory, replica="doors-0"):
    config = decoded(memory.stored("Secret", f"tailscale/{replica}-config"))["cap-106.hujson"]
    return json.loads(config).get("AdvertiseServices", [])


def egress_entries(memory):
    return memory.file("exits-egress-config", "egress-services")


def pod_ports(memory):
    return {name: [port["matchPort"] for port in entry["ports"]] for name, entry in egress_entries(memory).items()}


async def reuse_cluster_ip(memory, old, new):
    address = memory.stored("Service", old)["spec"]["clusterIP"]
    await memory.delete("Service", old, force=True)
    await memory.apply(backend(new).replace("spec: {", f"spec: {{clusterIP: {address}, "))


async def test_a_bad_edit_leaves_the_last_good_entry_and_its_advertisement():
    memory = await settled(DOORS, backend(), ingress(proxy_group="doors"), balancer(proxy_group="doors"))
    before = memory.stored("ConfigMap", "tailscale/doors-ingress-config")
    await memory.annotate("Ingress", "shop/front", "tags", "blue")
    await memory.annotate("Service", "shop/till", "proxy-group", "")
    await memory.settle()
    assert memory.stored("ConfigMap", "tailscale/doors-ingress-config") == before
    assert advertised(memory) == ["svc:front", "svc:shop-till"]
    assert memory.address("Ingress", "shop/front") == "front"


async def test_the_last_good_entry_loses_a_backend_whose_address_has_passed_to_another_tenant():
    memory = await settled(DOORS, backend(), backend("bin"), ingress(proxy_group="doors"))
    await memory.edit("Ingress", "shop/front", TWO_BACKENDS)
    await memory.settle()
    await memory.annotate("Ingress", "shop/front", "tags", "blue")
    await reuse_cluster_ip(memory, "shop/bin", "yard/vault")
    await memory.settle()
    assert memory.leads_to("front") == ["shop/cart"]


async def test_so_does_the_proxy_of_an_invalid_standalone_ingress():
    memory = await settled(backend(), backend("bin"), ingress())
    await memory.edit("Ingress", "shop/front", TWO_BACKENDS)
    await memory.settle()
    await memory.annotate("Ingress", "shop/front", "tags", "blue")
    await reuse_cluster_ip(memory, "shop/bin", "yard/vault")
    await memory.settle()
    [secret] = [obj for where, obj in memory.server.objects.items() if where.kind == "Secret"]
    [site] = json.loads(decoded(secret)["serve-config"])["Web"].values()
    assert list(site["Handlers"]) == ["/"]


async def test_a_forwarded_address_that_has_passed_to_another_tenant_is_not_served_for_one_run():
    memory = await settled(DOORS, balancer(proxy_group="doors"))
    await reuse_cluster_ip(memory, "shop/till", "yard/vault")
    await memory.run(key("ProxyGroup", "doors"))
    assert (memory.leads_to("shop-till"), advertised(memory)) == ([], [])


async def test_a_name_is_advertised_only_once_it_can_be_served():
    memory = await settled(DOORS, backend())
    await memory.apply(
        ingress(proxy_group="doors"),
        ingress("plain", proxy_group="doors", http_endpoint="enabled"),
        balancer(proxy_group="doors"),
    )
    await memory.settle(pods=False)  # So there is no certificate, and no replica has applied its rules.
    assert advertised(memory) == ["svc:plain"]
    await memory.settle()
    assert advertised(memory) == ["svc:front", "svc:plain", "svc:shop-till"]
    await memory.delete("EndpointSlice", "shop/till-slice")
    await memory.settle()
    assert advertised(memory) == ["svc:front", "svc:plain"]


async def test_members_come_and_go_while_the_groups_class_is_missing():
    memory = await settled(DOORS, balancer(proxy_group="doors"))
    await memory.edit("ProxyGroup", "doors", "{spec: {proxyClass: typo}}")
    await memory.delete("Service", "shop/till")
    await memory.apply(balancer("scale", proxy_group="doors"))
    await memory.settle()
    assert advertised(memory) == ["svc:shop-scale"]


async def test_egress_ports_are_each_members_alone_and_stay_through_edits():
    members = [egress(where, proxy_group="exits") for where in ("shop/a-b", "shop-a/b", "yard/a-b")]
    memory = await settled(EXITS, *members)
    before = pod_ports(memory)
    assert sorted(before) == ["shop-a-b", "shop-a.b", "yard-a-b"]
    assert len({port for ports in before.values() for port in ports}) == 3
    ports = "[{name: a, port: 1, protocol: TCP}, {name: b, port: 5432, protocol: TCP}]"
    await memory.edit("Service", "shop/a-b", f"{{spec: {{ports: {ports}}}}}")
    await memory.annotate("Service", "yard/a-b", "tailnet-fqdn", "nodots")
    await memory.settle()
    assert {name: ports[-1:] for name, ports in pod_ports(memory).items()} == before
    assert await memory.problem("Service", "shop/a-b") is None


async def test_an_egress_member_whose_route_would_have_anothers_name_takes_nothing(monkeypatch):
    memory = await settled(EXITS, egress(proxy_group="exits"))
    before = egress_entries(memory)
    [route] = [where.name for where in memory.server.objects if where[:2] == ("Service", "tailscale")]
    monkeypatch.setattr(egress_config, "child_name", lambda *_: route)  # A tenant can search for such a name.
    await memory.apply(egress("yard/ledger", proxy_group="exits", tailnet_ip="100.64.0.66"))
    await memory.settle()
    assert egress_entries(memory) == before


async def test_an_odd_report_affects_only_its_replica():
    memory = await settled(EXITS, egress(proxy_group="exits"))
    odd = json.dumps({"podIPv4": ["10.0.0.1"], "services": {"shop-ledger": [], "other": {"ports": 7}}})
    await memory.node.patch("Secret", "tailscale/exits-0", encoded({"egress-services": odd}))
    await memory.settle(pods=False)
    conditions = memory.stored("Service", "shop/ledger")["status"]["conditions"]
    assert "1 out of 2 replicas are ready to route traffic" in [condition["message"] for condition in conditions]


async def test_many_bad_paths_make_few_events_and_the_plan_has_them_all():
    paths = [
        {"path": f"/{n}", "pathType": "Exact", "backend": {"service": {"name": f"gone{n}", "port": {"number": 80}}}}
        for n in range(400)
    ]
    spec = {"ingressClassName": "tailscale", "rules": [{"http": {"paths": paths}}]}
    memory = await settled({"kind": "Ingress", "metadata": {"name": "maze"}, "spec": spec})
    messages = [event["message"] for event in memory.events("Ingress", "shop/maze")]
    assert (len(messages), sum("and 396 more" in message for message in messages)) == (11, 2)
    assert len((await memory.plan(key("Ingress", "shop/maze"))).warnings) == 800


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("Connector", "{exitNode: true}"),
        ("PeerRelay", "{}"),
        ("ProxyGroup", "{type: ingress}"),
        ("Recorder", "{enableUI: true}"),
    ],
)
async def test_a_wait_has_a_reason_that_argo_cd_takes_for_progress_and_raises_no_warning(kind, spec):
    memory = Memory()
    await memory.apply(resource(kind, "new", spec))
    await memory.settle(pods=False)
    problem = await memory.problem(kind, "new")
    assert (problem.severity, problem.reason in RESOURCES[kind].ready.waiting_reasons) == (Severity.WAITING, True)
    assert memory.events(kind, "new") == []


async def test_the_condition_and_the_event_render_the_same_problem():
    memory = await settled(
        DOORS, balancer(proxy_group="doors"), balancer("late", proxy_group="doors", hostname="shop-till")
    )
    problem = await memory.problem("Service", "shop/late")
    [condition] = memory.stored("Service", "shop/late")["status"]["conditions"]
    [event] = memory.events("Service", "shop/late")
    assert (condition["reason"], condition["message"]) == (problem.reason, problem.message)
    assert (event["message"], event["metadata"]["annotations"]["fantail/fix"]) == (problem.message, problem.fix)
