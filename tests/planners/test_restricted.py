"""`fantail/restricted`: who runs without privilege, who says why not, and that nothing which works is broken by it."""

import pytest

from fantail.kube.patches import patched
from fantail.problems import Severity
from fantail.well_known import RESTRICTED
from fantail_sandbox.manifests import backend, balancer, egress, ingress, resource
from planners.memory import key, reasons, settled, stored

STRICT = {"kind": "ProxyClass", "metadata": {"name": "prod", "annotations": {RESTRICTED: "true"}}, "spec": {}}
PLAIN = resource("ProxyClass", "prod")
DOORS = resource("ProxyGroup", "doors", "{type: ingress, replicas: 1, proxyClass: prod}")
API = resource("ProxyGroup", "api", "{type: kube-apiserver, replicas: 1, kubeAPIServer: {mode: noauth}}")
NAMES = resource("DNSConfig", "names", "{nameserver: {}}")
NEEDING_PRIVILEGE = [
    ("Service", "shop/till", balancer()),
    ("Service", "shop/ledger", egress(ports="[{port: 80}]")),
    ("Ingress", "shop/front", ingress(experimental_forward_cluster_traffic_via_ingress="true")),
    ("ProxyGroup", "exits", resource("ProxyGroup", "exits", "{type: egress}")),
    ("Connector", "office", resource("Connector", "office", "{exitNode: true, proxyClass: prod}")),
]


def with_pod(proxy_class, pod):
    return patched(proxy_class, {"spec": {"statefulSet": {"pod": pod}}})


def pods(memory):
    workloads = stored(memory, "StatefulSet") + stored(memory, "Deployment")
    return {one["metadata"]["name"]: one["spec"]["template"]["spec"] for one in workloads}


def variables(pod):
    return {one["name"]: one.get("value") for one in pod["containers"][0]["env"]}


def is_restricted(pod):
    wanted = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    containers = pod.get("initContainers", []) + pod["containers"]
    is_other_user = pod.get("securityContext", {}).get("runAsNonRoot", False)
    return is_other_user and all(one.get("securityContext") == wanted for one in containers)


async def turn(memory, value):
    await memory.annotate("ProxyClass", "prod", RESTRICTED, value)
    await memory.settle()


async def test_turning_it_on_and_off_changes_every_pod_and_keeps_every_device():
    users = [ingress(), DOORS, ingress("back", proxy_group="doors"), API, NAMES, resource("PeerRelay", "hub")]
    memory = await settled(PLAIN, backend(), *users, default_class="prod", api_server_proxy="noauth")
    before, devices = pods(memory), set(memory.tailnet.devices)
    await turn(memory, "true")
    assert [is_restricted(pod) for pod in pods(memory).values()] == [True] * 6
    assert (memory.address("Ingress", "shop/front"), memory.address("Ingress", "shop/back")) == ("front", "back")
    await turn(memory, "false")
    assert (pods(memory), set(memory.tailnet.devices)) == (before, devices)


async def test_the_proxies_get_what_they_need_as_another_user():
    memory = await settled(STRICT, DOORS, API, default_class="prod")
    doors, api = pods(memory)["doors"], pods(memory)["api"]
    assert variables(doors)["TS_USERSPACE"] == "true"
    assert "TS_INGRESS_PROXIES_CONFIG_PATH" not in variables(doors)
    assert variables(api)["HOME"] == "/tmp"
    assert api["securityContext"]["sysctls"] == [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "80"}]


async def test_a_class_chooses_its_own_user_and_keeps_the_rest():
    port_range = {"name": "net.ipv4.ip_local_port_range", "value": "20000 30000"}
    own = with_pod(STRICT, {"securityContext": {"runAsUser": 1000, "sysctls": [port_range]}})
    pod = pods(await settled(own, API, default_class="prod"))["api"]
    assert is_restricted(pod)
    assert pod["securityContext"]["runAsUser"] == 1000
    assert [one["value"] for one in pod["securityContext"]["sysctls"]] == ["20000 30000", "80"]


@pytest.mark.parametrize(
    ("pod", "field"),
    [
        ({"securityContext": {"runAsUser": 0}}, "runAsUser"),
        ({"securityContext": {"seccompProfile": {"type": "Unconfined"}}}, "type"),
        ({"tailscaleContainer": {"securityContext": {"privileged": True}}}, "privileged"),
        ({"tailscaleContainer": {"securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}}}, "add"),
        ({"tailscaleContainer": {"securityContext": {"readOnlyRootFilesystem": True}}}, "readOnlyRootFilesystem"),
        ({"tailscaleContainer": {"env": [{"name": "TS_USERSPACE", "value": "false"}]}}, 0),
    ],
)
async def test_a_class_that_contradicts_the_option_is_invalid_and_changes_no_pod(pod, field):
    memory = await settled(STRICT, DOORS, NAMES, default_class="prod", api_server_proxy="noauth")
    before = pods(memory)
    await memory.edit("ProxyClass", "prod", with_pod({}, pod))
    await memory.settle()
    problem = await memory.problem("ProxyClass", "prod")
    assert (problem.severity, problem.field[-1], RESTRICTED in problem.message) == (Severity.INVALID, field, True)
    assert pods(memory) == before


async def test_only_true_and_false_are_values():
    memory = await settled(patched(STRICT, {"metadata": {"annotations": {RESTRICTED: "yes"}}}))
    assert "must be true or false" in (await memory.problem("ProxyClass", "prod")).message


@pytest.mark.parametrize(("kind", "where", "document"), NEEDING_PRIVILEGE)
async def test_what_needs_privilege_gets_no_proxy_and_says_why(kind, where, document):
    memory = await settled(STRICT, backend(), document, default_class="prod")
    problem = await memory.problem(kind, where)
    assert (problem.severity, "needs a privileged Pod" in problem.message) == (Severity.INVALID, True)
    assert RESTRICTED in problem.fix
    assert (pods(memory), memory.tailnet.minted) == ({}, [])


@pytest.mark.parametrize(("kind", "where", "document"), NEEDING_PRIVILEGE)
async def test_a_proxy_that_needs_privilege_keeps_running_and_can_be_deleted(kind, where, document):
    memory = await settled(PLAIN, backend(), document, default_class="prod")
    before = pods(memory)
    await turn(memory, "true")
    assert RESTRICTED in (await memory.problem(kind, where)).message
    assert pods(memory) == before != {}
    await memory.delete(kind, where)
    await memory.settle()
    assert (memory.stored(kind, where), memory.tailnet.devices) == (None, {})


async def test_a_privileged_pod_template_is_not_adopted_in_place_of_a_restricted_one():
    memory = await settled(PLAIN, DOORS)
    theirs = patched(memory.stored("StatefulSet", "tailscale/doors"), {"metadata": {"annotations": None}})
    memory.server.store(theirs)
    await turn(memory, "true")
    assert is_restricted(pods(memory)["doors"])
    assert "TS_INGRESS_PROXIES_CONFIG_PATH" not in variables(pods(memory)["doors"])


# Ingress groups and Services


async def test_a_service_cannot_join_or_hold_up_a_restricted_group():
    memory = await settled(STRICT, DOORS, backend(), balancer(proxy_group="doors"), ingress(proxy_group="doors"))
    assert "serves only Ingresses" in (await memory.problem("Service", "shop/till")).message
    assert await memory.problem("ProxyGroup", "doors") is None
    assert memory.claims() == {"front": "shop/front"}
    await turn(memory, None)
    assert memory.address("Service", "shop/till") == "shop-till"


async def test_a_service_that_moves_to_a_restricted_group_stays_where_it_was():
    others = resource("ProxyGroup", "others", "{type: ingress}")
    memory = await settled(STRICT, DOORS, others, balancer(proxy_group="others"))
    await memory.annotate("Service", "shop/till", "proxy-group", "doors")
    await memory.settle()
    assert "serves only Ingresses" in (await memory.problem("Service", "shop/till")).message
    assert memory.leads_to("shop-till", "others") == ["shop/till"]
    assert memory.address("Service", "shop/till") == "shop-till"


async def test_a_group_keeps_its_privilege_until_its_services_have_left():
    memory = await settled(PLAIN, DOORS, backend(), balancer(proxy_group="doors"))
    before = pods(memory)
    await turn(memory, "true")
    await memory.apply(balancer("late", proxy_group="doors"), ingress(proxy_group="doors"))
    await memory.lose_claims()
    await memory.settle(first=[key("ProxyGroup", "doors")])
    assert pods(memory) == before
    assert "Service shop/till needs a privileged Pod" in (await memory.problem("ProxyGroup", "doors")).message
    assert await memory.problem("Service", "shop/till") is None
    assert "serves only Ingresses" in (await memory.problem("Service", "shop/late")).message
    assert memory.address("Ingress", "shop/front") == "front"

    await memory.delete("Service", "shop/till")
    await memory.settle()
    assert is_restricted(pods(memory)["doors"])
    assert await memory.problem("ProxyGroup", "doors") is None


async def test_a_service_whose_group_has_lost_its_privilege_says_so_and_is_not_advertised():
    memory = await settled(PLAIN, DOORS, balancer(proxy_group="doors"))
    await memory.delete("StatefulSet", "tailscale/doors")
    await turn(memory, "true")
    assert is_restricted(pods(memory)["doors"])
    assert "serves only Ingresses" in (await memory.problem("Service", "shop/till")).message
    assert memory.address("Service", "shop/till") == ""


# The nameserver


async def test_the_nameserver_follows_the_class_that_it_names():
    memory = await settled(STRICT, NAMES)
    assert not is_restricted(pods(memory)["nameserver"])
    await memory.annotate("DNSConfig", "names", "proxy-class", "prod")
    assert is_restricted(pods(await memory.settle())["nameserver"])
    assert not {"AnnotationIgnored", "ProxyClassIgnored"} & set(reasons(memory, "DNSConfig", "names"))

    await memory.annotate("DNSConfig", "names", "proxy-class", "typo")
    assert is_restricted(pods(await memory.settle())["nameserver"])
    assert (await memory.problem("DNSConfig", "names")).message == 'ProxyClass "typo" does not exist'


async def test_the_nameserver_does_not_wait_for_the_default_class_and_can_opt_out_of_it():
    memory = await settled(NAMES, default_class="prod")
    assert await memory.problem("DNSConfig", "names") is None
    await memory.apply(with_pod(STRICT, {"labels": {"a": "b"}}))
    assert is_restricted(pods(await memory.settle())["nameserver"])
    assert "ProxyClassIgnored" not in reasons(memory, "DNSConfig", "names")
    await memory.annotate("DNSConfig", "names", "proxy-class", "")
    assert not is_restricted(pods(await memory.settle())["nameserver"])


# A class that is locked down by hand


@pytest.mark.parametrize(("name", "document"), [("doors", DOORS), ("api", API)])
async def test_a_group_that_cannot_work_with_a_security_context_alone_names_the_option(name, document):
    container = {"securityContext": {"capabilities": {"drop": ["ALL"]}}}
    pod = {"securityContext": {"runAsUser": 1000}, "tailscaleContainer": container}
    by_hand = with_pod(patched(STRICT, {"metadata": {"annotations": None}}), pod)
    memory = await settled(by_hand, document, default_class="prod")
    [warning] = (await memory.plan(key("ProxyGroup", name), memory.now)).warnings
    assert (warning.reason, RESTRICTED in warning.message) == ("PrivilegeMissing", True)
    await turn(memory, "true")
    assert (await memory.plan(key("ProxyGroup", name), memory.now)).warnings == []
