"""Every setting reaches the services from the shell, in both Compose files. `tests/compose` runs them."""

import re
from pathlib import Path

import pytest
import yaml

from deploy.variables import known_settings

ROOT = Path(__file__).parents[2]
SERVICES = ("watcher", "reconciler", "status", "k8s-proxy-config")

OWNED = {
    "KUBECONFIG",
    "CLIENT_ID_FILE",
    "CLIENT_SECRET_FILE",
    "FANTAIL_HEALTH_PORT",
    "FANTAIL_NATS_PASSWORD",
    "FANTAIL_NATS_URL",
}
OWNED_WITH_THE_SANDBOX = {"OPERATOR_NAMESPACE", "OPERATOR_LOGIN_SERVER"}
UNSET = {"POD_NAME"}  # Replicas would share it.
SAMPLER = {"OTEL_TRACES_SAMPLER", "OTEL_TRACES_SAMPLER_ARG"}

# These replan nothing: the first two are what the chart sets by default, and the others concern only traces.
DEFAULTED_IN_A_CLUSTER = {"OPERATOR_NAMESPACE", "OPERATOR_SECRET", "FANTAIL_TRACE_URL", "OTEL_EXPORTER_OTLP_ENDPOINT"}


class Loader(yaml.SafeLoader):
    """Reads past Compose's `!override` and `!reset`."""


Loader.add_multi_constructor("!", lambda *_: None)


def environment(service, *files):
    merged = {}
    for name in files:
        merged |= yaml.load((ROOT / "deploy" / name).read_text(), Loader)["services"][service]["environment"]
    return merged


def passed_through(variables):
    return {name for name, value in variables.items() if value is None or re.fullmatch(rf"\${{{name}:[-?].*}}", value)}


def test_the_settings_are_found():
    assert {"PROXY_TAGS", "AUTH_PROXY", "FANTAIL_SLOTS"} <= known_settings()


@pytest.mark.parametrize("service", SERVICES)
@pytest.mark.parametrize(
    ("files", "owned"),
    [(["compose.yaml"], OWNED | OWNED_WITH_THE_SANDBOX), (["compose.yaml", "compose.cluster.yaml"], OWNED)],
    ids=["sandbox", "cluster"],
)
def test_every_setting_passes_through_from_the_shell(service, files, owned):
    variables = environment(service, *files)
    missing = (known_settings() | SAMPLER) - owned - UNSET - passed_through(variables)
    assert not missing, "add these to x-environment in deploy/compose.yaml"
    assert set(variables) - passed_through(variables) == owned
    assert not UNSET & set(variables)


@pytest.mark.parametrize("service", SERVICES)
def test_no_development_value_reaches_a_real_cluster(service):
    variables = environment(service, "compose.yaml", "compose.cluster.yaml")
    defaulted = {name for name, value in variables.items() if value and re.fullmatch(r"\${\w+:-.+}", value)}
    assert defaulted - OWNED == DEFAULTED_IN_A_CLUSTER
