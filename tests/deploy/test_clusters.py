"""Clusters that lack what the sandbox's has."""

import shutil

import anyio
import pytest

from deploy.rig import ROOT
from fantail_sandbox import programs
from fantail_sandbox.manifests import balancer, resource
from fantail_sandbox.runner import open_operator
from fantail_sandbox.sandbox import open_sandbox
from fantail_sandbox.world import World

pytestmark = pytest.mark.journeys

POLICIES = ("validatingadmissionpolicies", "validatingadmissionpolicybindings")
LIKE_1_29 = [
    "--runtime-config=" + ",".join(f"admissionregistration.k8s.io/v1/{plural}=false" for plural in POLICIES),
    "--disable-admission-plugins=ValidatingAdmissionPolicy",
]


async def test_without_admission_policies_a_proxy_group_policy_says_that_it_enforces_nothing():
    async with open_sandbox(apiserver_flags=LIKE_1_29) as sandbox:
        with open_operator(sandbox) as operator:
            world = World(sandbox, operator)
            await operator.up()
            await world.apply(resource("ProxyGroupPolicy", "rules", "{ingress: [doors]}"), balancer())
            await world.until("all else works", lambda: world.address("Service", "shop/till"))
            said = "enforces nothing: the cluster does not serve ValidatingAdmissionPolicy, which needs Kubernetes 1.30"
            await world.until("it says so", lambda: said in str(world.events("ProxyGroupPolicy", "shop/rules")))


async def test_the_examples_bring_their_namespace(tmp_path):
    examples = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for file in examples.glob("*.yaml"):
        file.write_text(file.read_text().replace("shop", "boutique"))  # The sandbox has `shop` already.
    async with open_sandbox() as sandbox:
        kubeconfig = f"--kubeconfig={sandbox.control_plane.kubeconfig('admin')}"
        command = [programs.find("kubectl"), kubeconfig, f"--cache-dir={tmp_path}", "apply", "-f", examples]
        done = await anyio.run_process(command, check=False)
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"ingress.networking.k8s.io/front created" in done.stdout
