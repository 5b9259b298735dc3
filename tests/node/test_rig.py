"""The Nodes leave the machine alone. These tests only look, so that a broken rig changes nothing either."""

import os

import psutil
import pytest

from fantail_sandbox.dataplane.network import GATEWAY
from fantail_sandbox.real_nodes.isolation import ROOT_ID

pytestmark = pytest.mark.node


async def test_a_nodes_daemons_are_an_unprivileged_user_to_the_machine(world):
    for node in world.nodes:
        inside = [process for daemon in node.daemons for process in daemon.family()[1:2]]
        inside.append(psutil.Process(node.namespaces.pid))
        assert [(process.uids().effective, process.gids().effective) for process in inside] == [(ROOT_ID, ROOT_ID)] * 5


@pytest.mark.parametrize("path", ["/sys", "/sys/fs/cgroup", "/proc/sys/kernel", "/proc/sys/vm"])
async def test_cgroups_and_sysctls_are_read_only(world, path):
    for node in world.nodes:
        assert os.statvfs(f"/proc/{node.namespaces.pid}/root{path}").f_flag & os.ST_RDONLY


async def test_no_route_leads_out(world):
    for node in world.nodes:
        assert (await node.run("ip", "route", "show", "default")).stdout.decode().startswith(f"default via {GATEWAY} ")
    # The gateway is this thread's namespace, whose every link leads to a Node or the laptop.
    assert (await world.run("ip", "route", "show", "default")).stdout == ""
    assert len((await world.run("ip", "-brief", "link", "show", "up")).stdout.splitlines()) == len(world.nodes) + 2
