"""The profile `gateway`. The sandbox runs no Envoy, so no request is sent."""

import json

import pytest

from fantail_sandbox.gateways import programs
from fantail_sandbox.gateways.world import GATEWAY_CLASS

pytestmark = pytest.mark.compose


def test_the_gateway_service_runs_only_with_its_profile_and_a_route_is_accepted(project):
    project.up()
    assert project.containers("gateway") == []

    project.kubectl("apply", "--server-side", f"--filename={programs.crds('standard')}")
    project.kubectl("wait", "crd", "--all", "--for=condition=Established")
    project.up("--scale=gateway=2", shell={"COMPOSE_PROFILES": "gateway", "FANTAIL_GATEWAY": "true"})
    assert len(project.containers("gateway")) == 2

    project.kubectl("apply", "--filename=-", stdin=json.dumps(GATEWAY_CLASS))
    project.kubectl("apply", f"--filename={project.folder}/examples/gateway/gateway.yaml")

    def route_conditions():
        route = json.loads(project.kubectl("get", "httproute/cart", "--output=json").stdout)
        parents = route.get("status", {}).get("parents", [])
        return {(each["type"], each["status"]) for parent in parents for each in parent["conditions"]}

    project.until("the route is accepted", lambda: ("Accepted", "True") in route_conditions())
    proxies = ("get", "statefulsets", "--namespace=tailscale", "--output=name")
    project.until("the Gateway has a proxy", lambda: "edge" in project.kubectl(*proxies).stdout)
