"""Proxies of a class with `fantail/restricted` run, and serve, in a namespace that enforces that level."""

import json

import pytest

from fantail_sandbox.dataplane import dns
from fantail_sandbox.dataplane.laptop import LAPTOP
from fantail_sandbox.manifests import resource
from fantail_sandbox.objects import NAMESPACE
from fantail_sandbox.real_nodes.images import NAMESERVER_IMAGE, PROXY_IMAGE
from fantail_sandbox.tailnet import SUFFIX
from node.release import TIMEOUT, enforce_restricted, open_release
from node.scenery import serves_a_new_ingress

pytestmark = [pytest.mark.node, pytest.mark.usefixtures("installed")]

LOCKED = '{kind: ProxyClass, metadata: {name: locked, annotations: {fantail/restricted: "true"}}, spec: {}}'


@pytest.fixture(scope="module")
async def installed(world, builds):
    async with open_release(world, builds.current) as release:
        await enforce_restricted(world, NAMESPACE)
        await release.install("proxyConfig.defaultProxyClass=locked", "apiServerProxyConfig.allowImpersonation=true")
        await world.apply(LOCKED)
        yield release


async def status_of(world, where: str, condition: str) -> dict:
    """Once the condition holds."""
    await world.kubectl("wait", where, f"--for=condition={condition}", TIMEOUT)
    return json.loads((await world.kubectl("get", where, "--output=json")).stdout)["status"]


async def test_the_namespace_refuses_an_ordinary_pod(world):
    done = await world.kubectl("run", "plain", f"--namespace={NAMESPACE}", f"--image={PROXY_IMAGE}", check=False)
    assert 'violates PodSecurity "restricted' in done.stderr


async def test_an_ingress(world):
    await serves_a_new_ingress(world, "alone")


async def test_an_ingress_on_a_group(world):
    await world.apply(resource("ProxyGroup", "doors", "{type: ingress, replicas: 1}"))
    await serves_a_new_ingress(world, "member", proxy_group="doors")


async def test_a_kube_apiserver_group(world):
    await world.apply(resource("ProxyGroup", "kube", "{type: kube-apiserver, replicas: 1}"))
    server = (await status_of(world, "proxygroup/kube", "ProxyGroupReady"))["url"]

    await world.laptop.reaches(f"{server}/version")
    said = await world.laptop.kubectl(server, "auth", "whoami", "--output=jsonpath={.status.userInfo.username}")
    assert said == f"{LAPTOP}.{SUFFIX}"


async def test_the_nameserver(world):
    """It has no name to give, since only proxies in kernel mode get a record."""
    repository, tag = NAMESERVER_IMAGE.split(":")
    await world.apply(resource("DNSConfig", "names", f"{{nameserver: {{image: {{repo: {repository}, tag: {tag}}}}}}}"))
    server = (await status_of(world, "dnsconfig/names", "NameserverReady"))["nameserver"]["ip"]

    await world.until("it answers", lambda: dns.denies(world.nodes[0].host, server, f"nobody.{SUFFIX}"))
