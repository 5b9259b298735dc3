"""The Argo CD health checks, run in Lua 5.1 as Argo CD does."""

from pathlib import Path

import pytest
import yaml
from lupa import lua51

CHECKS = yaml.safe_load((Path(__file__).parents[2] / "deploy/argocd/health.yaml").read_text())["data"]


def health(kind, *conditions):
    lua = lua51.LuaRuntime()
    obj = {"kind": kind, "metadata": {"generation": 2}} | ({"status": {"conditions": conditions}} if conditions else {})
    lua.globals().obj = lua.table_from(obj, recursive=True)
    return lua.execute(CHECKS[f"resource.customizations.health.tailscale.com_{kind}"]).status


def condition(kind, status, reason="", generation=2):
    return {"type": kind, "status": status, "reason": reason, "message": "", "observedGeneration": generation}


@pytest.mark.parametrize(
    ("kind", "conditions", "expected"),
    [
        ("Connector", [], "Progressing"),
        ("Connector", [condition("ConnectorReady", "True")], "Healthy"),
        ("Connector", [condition("ConnectorReady", "True", generation=1)], "Progressing"),
        ("ProxyGroup", [condition("ProxyGroupReady", "False", "ProxyGroupCreating")], "Progressing"),
        ("ProxyGroup", [condition("ProxyGroupReady", "False", "ProxyGroupInvalid")], "Degraded"),
        ("DNSConfig", [condition("NameserverReady", "True")], "Healthy"),
        ("ProxyClass", [condition("ProxyClassReady", "True"), condition("RolloutProgressing", "False")], "Degraded"),
    ],
)
def test_health_follows_the_current_condition(kind, conditions, expected):
    assert health(kind, *conditions) == expected
