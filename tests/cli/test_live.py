"""`status`, `plan` and `doctor` against a cluster."""

import json
import sys

import anyio
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream

from cli.shell import against, as_json, checks
from fantail.plan import Controller
from fantail_kinds import tasks
from fantail_reconciler.controllers import CONTROLLERS
from fantail_sandbox.manifests import backend, balancer, ingress, resource, second_tailnet
from fantail_sandbox.world import SECRETS

SECRET_CLASS = "{statefulSet: {pod: {tailscaleContainer: {env: [{name: API_TOKEN, value: hunter2}]}}}}"


def deployment(name, image, variables, **pod):
    container = {"name": "main", "image": image, "env": [{"name": k, "value": v} for k, v in variables.items()]}
    container |= pod.pop("container", {})
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container], **pod}}
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": template}
    return {"kind": "Deployment", "metadata": {"name": name, "namespace": "tailscale"}, "spec": spec}


async def test_status_lists_readiness_addresses_and_waits(world):
    await world.apply(balancer("till"), balancer("odd", hostname="\x1b[2J[red]x"), second_tailnet(world.api.url))
    await world.until("it is ready", lambda: world.holds("Service", "shop/till", "TailscaleProxyReady"))
    await world.until("the Tailnet is ready", lambda: world.holds("Tailnet", "second", "TailnetReady"))

    table = (await against(world, "status", "-A")).stdout
    heading, odd, till, tailnet = table.splitlines()
    assert heading.split()[:5] == ["KIND", "NAMESPACE", "NAME", "READY", "ADDRESS"]
    assert till.split() == ["Service", "shop", "till", "True", "shop-till.otter-owl.ts.net"]
    assert tailnet.split() == ["Tailnet", "-", "second", "True", "-"]
    assert "False" in odd
    assert "[red]x" in odd
    assert "\x1b" not in table

    elsewhere = await against(world, "status", "--context", "sandbox", "-o", "json")
    assert [row["name"] for row in json.loads(elsewhere.stdout)["items"]] == ["second"]
    assert "-A shows 2 more" in elsewhere.stderr
    unknown = await against(world, "status", "--context", "nowhere")
    assert (unknown.exit_code, "nowhere" in unknown.stderr) == (2, True)


async def test_watching_prints_rows_as_they_change(world):
    await world.apply(balancer("till", proxy_class="prod"))
    command = [sys.executable, "-m", "fantail_cli", "status", "-n", "shop", "--watch", "-o", "json"]
    async with await anyio.open_process(command, env=world.operator.environment()) as process:
        lines = BufferedByteReceiveStream(process.stdout)

        async def prints(**wanted):
            with anyio.fail_after(30):
                while not wanted.items() <= (row := json.loads(await lines.receive_until(b"\n", 9999))).items():
                    pass
            return row

        try:
            assert "prod" in (await prints(name="till", ready=False))["waiting"]
            await world.apply(resource("ProxyClass", "prod"))
            assert (await prints(name="till", ready=True))["address"] == "shop-till.otter-owl.ts.net"
            await world.delete("Service", "shop/till")
            await prints(name="till", deleted=True)
        finally:
            process.kill()


async def test_plan_shows_what_a_stopped_operator_has_left_undone_and_nothing_writes(world):
    await world.apply(resource("ProxyClass", "prod"), balancer("till", proxy_class="prod"))
    await world.until("it is ready", lambda: world.holds("Service", "shop/till", "TailscaleProxyReady"))
    await world.quiet(0.3)
    settled = await against(world, "plan", "--strict")
    assert settled.exit_code == 0
    assert "0 to create, 0 to change, 0 to delete" in settled.stdout
    healthy = await checks(world, credentials=True)
    assert {text.partition(":")[0] for text in healthy.values()} == {"ok"}, healthy

    world.operator.kill()
    await world.delete("Lease", "tailscale/")
    await world.apply(resource("ProxyClass", "prod", SECRET_CLASS), balancer("new"))
    await world.annotate("Service", "shop/till", "hostname", "kasse")
    before = len(world.writes()), len(world.tailnet_writes())

    result = await against(world, "plan", "--strict", credentials=True)
    assert result.exit_code == 1
    for part in ("+ StatefulSet tailscale/ts-new-", "RESTARTS OR STOPS 1 Pod", "Hostname: <masked, changed>"):
        assert part in result.stdout
    assert "API_TOKEN" in result.stdout
    assert "hunter2" not in result.stdout
    assert not SECRETS.search(result.stdout)
    assert (await as_json(world, "why", "svc/new", "-n", "shop"))["cause"]["name"] == "Operator"
    assert "no operator is running" in (await against(world, "status", "-A")).stdout

    await world.edit("Service", "shop/till", {"metadata": {"finalizers": None}})
    await world.delete("Service", "shop/till")
    found = await checks(world, credentials=True)
    assert found["Services"].startswith("failed: no watcher holds the Lease")
    assert "Service shop/till" in found["Orphaned children"]
    assert (len(world.writes()), len(world.tailnet_writes())) == before

    await world.operator.restart(FANTAIL_ORPHAN_GRACE_SECONDS="0")
    await world.until("the orphans have gone", lambda: not world.children("Secret", "till"))
    await world.leaves_nothing()  # Now, since the closing check runs with the default grace period.


async def test_settings_and_credentials_come_from_the_official_deployment(world):
    await world.apply(balancer("till"))
    await world.until("it is ready", lambda: world.holds("Service", "shop/till", "TailscaleProxyReady"))
    await world.operator["up"].stop()  # A watcher that runs has the last word on its settings.
    variables = world.sandbox.operator_settings() | {"PROXY_IMAGE": "tailscale/tailscale:v9"}
    variables |= {"CLIENT_ID_FILE": "/oauth/client_id", "CLIENT_SECRET_FILE": "/oauth/client_secret"}
    shell = dict.fromkeys(variables.keys() - {"KUBECONFIG"})
    mounts = {"volumeMounts": [{"name": "oauth", "mountPath": "/oauth"}]}
    volumes = [{"name": "oauth", "secret": {"secretName": "operator-oauth"}}]
    secret = {"kind": "Secret", "metadata": {"name": "operator-oauth", "namespace": "tailscale"}}
    await world.apply(
        secret | {"stringData": {"client_id": "first", "client_secret": "first-secret"}},
        deployment("operator", "tailscale/k8s-operator", variables, container=mounts, volumes=volumes),
    )

    plan = (await against(world, "plan", **shell)).stdout
    assert "Settings come from Deployment tailscale/operator" in plan
    edits = {" ".join(line.split()) for line in plan.splitlines() if line.startswith(("      + ", "      - "))}
    assert edits == {"- image: tailscale/tailscale:v1.102.3", "+ image: tailscale/tailscale:v9"}
    assert (await checks(world, **shell))["Credentials"].startswith("ok")

    # The shell's own credentials go only where the shell says.
    found = await checks(world, credentials=True, OPERATOR_LOGIN_SERVER=None)
    assert found["Credentials"].startswith("skipped")


async def test_doctor_finds_what_is_wrong_with_an_installation(world, tmp_path, free_tcp_port):
    ours = deployment("fantail", "fantail", {}, container={"args": ["up"]}, serviceAccountName="proxies")
    official = deployment("rival", "tailscale/k8s-operator", {}, serviceAccountName="absent")
    official["spec"]["replicas"] = 1  # Its account does not exist, so it gets no Pod.
    await world.apply(ours, official)
    stray = world.tailnet.add_device("stray", ["tag:k8s"])
    try:
        found = await checks(world, credentials=True, FANTAIL_NATS_URL=f"nats://127.0.0.1:{free_tcp_port}")
    finally:
        del world.tailnet.devices[stray["nodeId"]]
    assert found["Permissions"].startswith("failed: ServiceAccount tailscale/proxies (up) may not list services")
    assert found["NATS"].startswith("failed: cannot connect")
    assert found["Second operator"].startswith("failed: the official operator runs: Deployment tailscale/rival")
    assert "stray.otter-owl.ts.net" in found["Orphaned devices"]

    (tmp_path / "secret").write_text("wrong")
    found = await checks(world, credentials=True, CLIENT_SECRET_FILE=str(tmp_path / "secret"))
    assert found["Credentials"].startswith("failed")


async def test_doctor_names_a_task_that_cannot_be_planned(world, monkeypatch):
    observe = CONTROLLERS[tasks.INSTALLATION.kind].observe
    monkeypatch.setitem(CONTROLLERS, tasks.INSTALLATION.kind, Controller(observe, lambda seen: 1 / 0))
    found = (await checks(world))["Tasks"]
    assert found.startswith("failed")
    assert "ZeroDivisionError" in found


async def test_an_app_with_a_similar_name_is_not_taken_for_fantail(world):
    in_the_folder = deployment("echo", "registry.example/fantail/echo", {"CLIENT_ID": "its own"})
    await world.apply(in_the_folder, deployment("birds", "fantail-gallery", {}))
    assert "Fantail is not deployed" in (await checks(world))["Permissions"]


@pytest.mark.journeys
async def test_a_strict_namespace_is_fine_while_every_proxy_is_restricted(world):
    level = "pod-security.kubernetes.io/enforce"
    await world.edit("Namespace", "tailscale", {"metadata": {"labels": {level: "restricted"}}})
    try:
        assert (await checks(world))["Pod Security"].startswith("failed")
        locked = "{kind: ProxyClass, metadata: {name: locked, annotations: {fantail/restricted: 'true'}}, spec: {}}"
        await world.apply(locked, backend(), ingress(proxy_class="locked"))
        await world.until("it is served", lambda: world.address("Ingress", "shop/front"))
        assert (await checks(world))["Pod Security"].startswith("ok")
        await world.apply(balancer())
        await world.explains("Service", "shop/till", "violates PodSecurity")
        assert (await checks(world))["Pod Security"].startswith("failed")
    finally:
        await world.edit("Namespace", "tailscale", {"metadata": {"labels": {level: None}}})
