"""What someone who knows kubectl would type."""

import json
import os
import sys
from pathlib import Path

import anyio
import pytest
import yaml

from cli.shell import against, as_json, fantail
from fantail_sandbox import programs
from fantail_sandbox.manifests import DOORS, backend, balancer, ingress

SHOP = ("-n", "shop")
SCRIPTS = Path(sys.executable).parent


@pytest.mark.parametrize("command", [[], ["status"], ["why"], ["rollout", "status"], ["uninstall"]])
def test_short_help(command):
    result = fantail(*command, "-h")
    assert (result.exit_code, "--kubeconfig" in result.stdout) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("suspend", "KIND/NAME"),
        ("suspend --all", "give a KIND"),
        ("suspend svc", "-l or --all"),
        ("status svc/till -l a=b", "neither -l nor -A"),
        ("wait svc/till --timeout soon", "90s"),
        ("--context other up", "takes no --context"),
        ("-n proxies doctor", "takes no --namespace"),
        ("--kubeconfig /nowhere rollout status", "--kubeconfig (/nowhere)"),
        ("--kubeconfig /nowhere uninstall", "--kubeconfig (/nowhere)"),
        ("status --kubeconfig /nowhere", "--kubeconfig (/nowhere)"),
    ],
)
async def test_what_cannot_be_meant_is_refused(arguments, message):
    result = await anyio.run_process([SCRIPTS / "fantail", *arguments.split()], check=False, env={"KUBECONFIG": "/no"})
    assert (result.returncode, message in result.stderr.decode()) == (2, True), result.stderr


def test_plan_of_files_gives_data_too(tmp_path):
    services = [yaml.safe_load(balancer(name, hostname=name)) | {"apiVersion": "v1"} for name in ("till", "odd")]
    services[1]["metadata"]["annotations"] = {"tailscale.com/hostname": "no_good", "fantail/suspend": "true"}
    (tmp_path / "shop.yaml").write_text(yaml.safe_dump_all(services))
    result = fantail("plan", "-f", tmp_path / "shop.yaml", "-o", "json")
    data = json.loads(result.stdout)
    assert (result.exit_code, data["summary"]) == (1, {"read": 2, "planned": 2, "errors": 1, "warnings": 0})
    assert ([item["name"] for item in data["items"]], "no_good" in data["findings"][0]["message"]) == (["till"], True)
    assert yaml.safe_load(fantail("plan", "-f", tmp_path / "shop.yaml", "-o", "yaml").stdout) == data


@pytest.mark.journeys
async def test_objects_are_named_and_chosen_as_with_kubectl(world):
    await world.apply(DOORS, backend(), ingress(proxy_group="doors"), balancer("till"), balancer("odd", tags="bad"))
    await world.edit("Service", "shop/till", {"metadata": {"labels": {"team": "pay"}}})
    assert (await against(world, "wait", "ingress/front", "svc/till", "pg/doors", *SHOP)).exit_code == 0

    async def names(*arguments):
        return [row["name"] for row in yaml.safe_load((await against(world, *arguments, "-o", "yaml")).stdout)["items"]]

    assert await names("status", "svc/till", *SHOP) == await names(*SHOP, "status", "services", "till") == ["till"]
    assert await names("status", "-A", "-l", "team in (pay,bank)") == ["till"]
    assert await names("status", "ing,pg", *SHOP) == ["front", "doors"]
    assert await names("status", "-A", "--not-ready") == ["odd"]
    for arguments, message in [
        (("-l", "a b&watch=1"), "parse"),
        (("svc/tlil",), "did you mean"),
        (("svc/cart",), "asks"),
    ]:
        refused = await against(world, "status", *arguments, *SHOP)
        assert (refused.exit_code, message in refused.stderr) == (2, True), refused.stderr

    [pod] = world.pods("till")
    [device] = [one for one in world.tailnet.devices.values() if one["hostname"] == "shop-till"]
    questions = {
        "Ingress shop/front": ["ingress front -n shop", "svc:front", "https://front.otter-owl.ts.net/cart"],
        "Service shop/till": [f"pod/{pod['metadata']['name']}", f"{device['name']}.", device["addresses"][1]],
        "ProxyGroup doors": ["po doors-1", "doors-0"],
        "Service shop/odd": ["shop-odd"],
    }
    for name, spellings in questions.items():
        for words in spellings:
            assert (await as_json(world, "why", *words.split()))["tree"]["name"] == name
    assert "did you mean service/till -n shop?" in (await against(world, "why", "till")).stderr


@pytest.mark.journeys
async def test_kubectl_runs_it_as_a_plugin_and_both_it_and_bash_complete_names(world):
    await world.apply(balancer("till"))
    kubeconfig = str(world.control_plane.kubeconfig("admin"))
    environment = {"PATH": os.pathsep.join([str(SCRIPTS), os.defpath]), "HOME": str(world.sandbox.folder)}

    async def output(*command, **more):
        return (await anyio.run_process(command, env=environment | more)).stdout.decode().split()

    kubectl = programs.find("kubectl")
    assert "till" in await output(kubectl, "fantail", "status", *SHOP, "--kubeconfig", kubeconfig)
    completed = await output(kubectl, "__complete", "fantail", "why", *SHOP, "svc/t", KUBECONFIG=kubeconfig)
    assert completed == ["svc/till", ":4"]
    script = """
        source <(fantail completion bash)
        COMP_WORDS=(fantail sus) COMP_CWORD=1; _fantail_completion fantail; echo "${COMPREPLY[@]}"
        COMP_WORDS=(fantail wait -n shop service t) COMP_CWORD=5; _fantail_completion fantail; echo "${COMPREPLY[@]}"
    """
    assert await output("bash", "-c", script, KUBECONFIG=kubeconfig) == ["suspend", "till"]
