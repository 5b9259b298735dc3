"""Starting and stopping."""

import os
import subprocess

import pytest

from fantail_sandbox.manifests import balancer
from fantail_sandbox.runner import FANTAIL


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PROXY_FIREWALL_MODE", "pf"),
        ("PROXY_TAGS", "k8s"),
        ("APISERVER_PROXY", "yes"),
        ("FANTAIL_SLOTS", "0"),
        ("CLIENT_SECRET_FILE", ""),
        ("KUBECONFIG", "/nowhere"),
    ],
)
async def test_a_bad_setting_stops_start_up_with_one_line(world, name, value):
    done = subprocess.run(
        [*FANTAIL, "up"], env=world.operator.environment() | {name: value}, capture_output=True, text=True, timeout=60
    )
    [line] = done.stderr.splitlines()
    assert (done.returncode, name in line) == (2, True)


@pytest.mark.parametrize("flags", [(), ("--compact",)])
@pytest.mark.journeys
async def test_up_replaces_a_dead_nats_and_leaves_no_process_behind(world, flags):
    await world.operator.up(*flags)
    [nats] = [process for process in world.operator["up"].family() if process.name() == "nats-server"]
    nats.kill()
    await world.apply(balancer())
    await world.until("it is served", lambda: world.address("Service", "shop/till"))
    family = world.operator["up"].family()
    assert await world.operator["up"].stop() == 0
    assert [process for process in family if process.is_running()] == []


def test_a_service_loads_none_of_the_large_libraries_that_it_does_not_use():
    environment = {"OPERATOR_NAMESPACE": "tailscale", "KUBECONFIG": "/nowhere", "PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run([*FANTAIL, "up"], env=os.environ | environment, capture_output=True, text=True, timeout=60)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert {"fantail_reconciler.controllers", "kubernetes.aio.client.rest"} <= loaded
    assert not loaded & {"pydantic", "requests", "rich.console", "oauthlib", "opentelemetry.sdk.trace"}
