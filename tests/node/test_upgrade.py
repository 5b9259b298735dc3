"""From the last release to this one, back, and forward again."""

import pytest

from node.scenery import FROM_CART, answer_of, containers, proxies, serves_a_new_ingress

pytestmark = pytest.mark.node


async def test_an_upgrade_and_a_rollback_restart_no_proxy(world, release, builds):
    await release.install(build=builds.previous)
    await serves_a_new_ingress(world, "front")

    async def takes_over(build, change, name):
        running, devices = containers(proxies(world)), set(world.tailnet.devices)
        await change()
        assert {pod["spec"]["containers"][0]["image"] for pod in release.pods()} == {build.image}
        await serves_a_new_ingress(world, name)  # It is at work, then, and has had its look at the others.

        assert await answer_of(world, "front") == FROM_CART
        assert running < containers(proxies(world))
        assert devices < set(world.tailnet.devices)
        # A template that changed would have left a second revision, even before its Pod was replaced.
        revisions = await world.kubectl("get", "controllerrevisions", "--namespace=tailscale", "--output=name")
        assert len(revisions.stdout.split()) == len(proxies(world))

    await takes_over(builds.current, release.install, "upgraded")
    await release.healthy()
    await takes_over(builds.previous, release.roll_back, "rolled-back")
    await takes_over(builds.current, release.install, "upgraded-again")
    await release.healthy()
