import pytest

from fantail.objects import Key
from fantail_sandbox.manifests import backend, balancer, egress, ingress, resource
from planners.desk import TILL, Desk, made, one, pod_spec, variables


def ports(*ranges):
    listed = ", ".join(f"{{port: {first}, endPort: {last}}}" for first, last in ranges)
    return f"{{staticEndpoints: {{nodePort: {{ports: [{listed}]}}}}}}"


async def verdict(desk, name="prod"):
    problem = (await desk.plan(Key("ProxyClass", "", name))).problem
    return problem.message if problem else ""


async def test_a_bad_label_value_is_reported_in_kubernetes_words():
    desk = Desk(resource("ProxyClass", "prod", "{statefulSet: {labels: {foo: '?!someVal'}}}"))
    assert await verdict(desk) == (
        'ProxyClass is not valid: .spec.statefulSet.labels: Invalid value: "?!someVal": a valid label must be an empty '
        "string or consist of alphanumeric characters, '-', '_' or '.', and must start and end with an alphanumeric "
        "character (e.g. 'MyValue', or 'my_value', or '12345', regex used for validation is "
        "'(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?')"
    )


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("{statefulSet: {pod: {tailscaleContainer: {resources: {claims: [{name: gpu}]}}}}}", "resources.claims"),
        ("{metrics: {enable: true, serviceMonitor: {enable: true}}}", "lacks the CRD"),
        (ports((30005, 30001)), "endPort 30001 is below port 30005"),
        (ports((30000, 65535), (65535, 65535)), "30000-65535 overlaps 65535"),
        (ports((0, 0)), "outside"),
    ],
)
async def test_invalid_classes_name_the_cause(spec, cause):
    assert cause in await verdict(Desk(resource("ProxyClass", "prod", spec)))


async def test_the_oldest_class_keeps_its_ports_and_a_loser_takes_none():
    desk = Desk()
    for age, (name, taken) in enumerate([("new", (30020, 30030)), ("middle", (30010, 30020)), ("old", (30000, 30010))]):
        desk.put(resource("ProxyClass", name, ports(taken)), age=age)
    assert [await verdict(desk, name) for name in ("old", "new")] == ["", ""]
    assert "of the older ProxyClass old" in await verdict(desk, "middle")


async def test_a_variable_that_crashes_the_proxy_is_named():
    desk = Desk(
        resource("ProxyClass", "prod", "{statefulSet: {pod: {tailscaleContainer: {env: [{name: TS_ROUTES}]}}}}")
    )
    plan = await desk.plan(Key("ProxyClass", "", "prod"))
    assert (plan.problem, [event.message[:30] for event in plan.events]) == (None, ["TS_ROUTES makes the proxy exit"])


async def test_a_pod_block_keeps_the_priority_class_and_the_target_annotation():
    service = egress("till", expose="true", tailnet_fqdn="").replace("unset", "db.example")
    spec = "{statefulSet: {pod: {annotations: {a: b}}}}"
    plan = await Desk(resource("ProxyClass", "prod", spec), service, default_class="prod", priority_class="high").plan(
        TILL
    )
    assert pod_spec(plan)["priorityClassName"] == "high"
    assert one(plan, "StatefulSet")["spec"]["template"]["metadata"]["annotations"] == {
        "a": "b",
        "tailscale.com/operator-last-set-cluster-dns-name": "db.example",
    }


async def test_a_missing_class_changes_nothing():
    plan = await Desk(balancer(proxy_class="typo")).plan(TILL)
    assert (plan.steps, plan.problem.message) == ([], 'ProxyClass "typo" does not exist')


@pytest.mark.parametrize(
    ("document", "key"),
    [
        (egress("till"), TILL),
        (ingress(experimental_forward_cluster_traffic_via_ingress="true"), Key("Ingress", "shop", "front")),
    ],
)
async def test_proxies_that_cannot_listen_get_no_metrics(document, key):
    desk = Desk(resource("ProxyClass", "prod", "{metrics: {enable: true}}"), backend(), document, default_class="prod")
    plan = await desk.plan(key)
    assert len(made(plan, "Service")) == 1
    assert "TS_ENABLE_METRICS" not in variables(plan)


async def test_an_ipv6_pod_gets_its_listeners_in_brackets():
    desk = Desk(resource("ProxyClass", "prod", "{metrics: {enable: true}}"), balancer(proxy_class="prod"))
    wanted = one(await desk.provision(TILL), "StatefulSet")
    meta = {"name": wanted["metadata"]["name"] + "-0", "namespace": "tailscale", "labels": wanted["metadata"]["labels"]}
    desk.put({"kind": "Pod", "metadata": meta, "spec": {}, "status": {"podIPs": [{"ip": "fd00::5"}]}})
    assert variables(await desk.plan(TILL))["TS_LOCAL_ADDR_PORT"] == "[$(POD_IP)]:9002"


async def test_resources_replace_the_defaults_map_by_map_and_revert_when_removed():
    limits = "{statefulSet: {pod: {tailscaleContainer: {resources: {limits: {cpu: 2}}}}}}"
    desk = Desk(resource("ProxyClass", "prod", limits), balancer(proxy_class="prod"))
    requests = {"requests": {"cpu": "1m", "memory": "1Mi"}}
    assert pod_spec(await desk.plan(TILL))["containers"][0]["resources"] == requests | {"limits": {"cpu": 2}}
    desk.put(resource("ProxyClass", "prod"))
    assert pod_spec(await desk.plan(TILL))["containers"][0]["resources"] == requests
