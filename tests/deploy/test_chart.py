"""What the chart renders, and what it refuses."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from deploy.rig import CHART, ROOT, objects_in, pod_of, rendered, template
from deploy.variables import known_settings
from fantail import __version__, settings
from fantail.deadline import CLEANUP_SECONDS
from fantail.telemetry import FLUSH_SECONDS
from fantail_kinds import argocd, rights
from fantail_kinds.crds import definitions
from fantail_reconciler.proxies.images import TESTED_RELEASE
from fantail_sandbox.programs import NATS_MODULE
from fantail_sandbox.runner import SERVICES

FEDERATED = """
installCRDs: false
oauth: {clientId: client, audience: login.example/client, ignoredByTheOfficialChart: true}
annotations: {from: top}
operatorConfig:
  annotations: {also: below}
  defaultTags: [tag:north, tag:k8s-operator]
  image: {repo: registry.example/fantail, digest: "sha256:abc"}
  resources: {limits: {memory: 0.5Gi}}
  extraEnv: [{name: PROXY_FIREWALL_MODE, value: nftables}]
proxyConfig: {defaultTags: "tag:k8s,tag:north", image: {tag: v1.98.0}, defaultProxyClass: prod}
apiServerProxyConfig: {mode: noauth}
installation: north
podMonitor: {enabled: true}
settings: {FANTAIL_SLOTS: 64, FANTAIL_AUDIT_SECONDS: 600}
"""


def test_the_default_is_split_and_renders_the_same_twice() -> None:
    text = template({}).stdout
    assert template({}).stdout == text
    found = objects_in(text)
    replicas = {name: obj["spec"]["replicas"] for name, obj in found.items() if obj["kind"] == "Deployment"}
    wanted = {"watcher": 2, "reconciler": 2, "status": 1, "k8s-proxy-config": 1, "nats": 1}
    assert replicas == {f"Deployment/fantail-{name}": count for name, count in wanted.items()}
    assert {"PodDisruptionBudget/fantail-watcher", "NetworkPolicy/fantail", "IngressClass/tailscale"} <= set(found)
    assert set(found["Secret/fantail-nats"]) == {"apiVersion", "kind", "metadata", "type"}
    assert "ClusterRole/tailscale-auth-proxy" not in found
    assert "ClusterRole/fantail-k8s-proxy-config" not in found
    for definition in definitions():
        assert found[f"CustomResourceDefinition/{definition['metadata']['name']}"]["spec"] == definition["spec"]


def test_the_official_values_reach_every_service_alike() -> None:
    found, loaded = rendered(FEDERATED), []
    for name in SERVICES:
        deployment = found[f"Deployment/fantail-{name}"]
        [container] = pod_of(deployment)["containers"]
        variables = {entry["name"]: entry.get("value", "") for entry in container["env"]}
        assert len(variables) == len(container["env"])  # Server-side apply refuses a name that is there twice.
        assert variables["FANTAIL_INSTALLATION"] == "north"
        assert container["image"] == "registry.example/fantail@sha256:abc"
        assert deployment["metadata"]["annotations"] == {"from": "top", "also": "below"}
        assert ("login.example/client" in str(pod_of(deployment).get("volumes"))) == (name == "reconciler")
        monitor = found["PodMonitor/fantail"]["spec"]
        assert (
            monitor["selector"]["matchLabels"].items() <= deployment["spec"]["template"]["metadata"]["labels"].items()
        )
        assert monitor["podMetricsEndpoints"] == [{"port": container["ports"][0]["name"]}]
        loaded.append(settings.load(variables))
    proxies = loaded[0].proxies
    assert all(one == loaded[0] for one in loaded)
    assert (proxies.proxy_image, proxies.proxy_tags) == ("tailscale/tailscale:v1.98.0", ("tag:k8s", "tag:north"))
    assert (proxies.firewall_mode, proxies.api_server_proxy, proxies.default_class) == ("nftables", "noauth", "prod")
    assert (loaded[0].slots, proxies.audit_seconds, loaded[0].credentials.client_id) == (64, 600, "client")
    assert pod_of(found["Deployment/fantail-reconciler"])["serviceAccountName"] == "operator"
    assert "Secret/operator-oauth" not in found


@pytest.mark.parametrize("given", [{}, {"FANTAIL_DRAIN_SECONDS": 0}, {"FANTAIL_DRAIN_SECONDS": "90"}])
def test_the_grace_period_outlasts_the_drain_and_what_follows_it(given) -> None:
    pod = pod_of(rendered({"installCRDs": False, "settings": given})["Deployment/fantail-reconciler"])
    drain = settings.load({one["name"]: one.get("value", "") for one in pod["containers"][0]["env"]}).drain_seconds
    assert drain + CLEANUP_SECONDS + FLUSH_SECONDS < pod["terminationGracePeriodSeconds"] == drain + 10


def test_pull_secrets_reach_the_proxies_and_no_image_is_named_unasked() -> None:
    secrets = [{"name": "one"}, {"name": "two"}]
    found = rendered({"installCRDs": False, "imagePullSecrets": secrets, "apiServerProxyConfig": {"mode": "true"}})
    for account in ("proxies", "kube-apiserver-auth-proxy"):
        assert found[f"ServiceAccount/{account}"]["imagePullSecrets"] == secrets
    [container] = pod_of(found["Deployment/fantail-reconciler"])["containers"]
    proxies = settings.load({one["name"]: one.get("value", "") for one in container["env"]}).proxies
    assert (proxies.pull_secrets, proxies.proxy_image, proxies.k8s_proxy_image) == (("one", "two"), "", "")


def test_a_mirror_without_a_tag_gets_the_tested_release() -> None:
    found = rendered({"installCRDs": False, "proxyConfig": {"image": {"repository": "mirror.example/tailscale"}}})
    assert f"mirror.example/tailscale:{TESTED_RELEASE}" in str(found["Deployment/fantail-reconciler"])


@pytest.mark.parametrize(
    ("values", "name"),
    [
        ({"fullnameOverride": "edge", "nameOverride": "ignored"}, "edge"),
        ({"nameOverride": "edge"}, "tailscale-operator-edge"),
        ({"nameOverride": "operator"}, "tailscale-operator"),
    ],
)
def test_the_official_names_follow_the_overrides(values, name) -> None:
    found = rendered(values | {"installCRDs": False, "oauth": {"clientId": "a", "clientSecret": "b"}})
    pod = pod_of(found["Deployment/fantail-reconciler"])
    loaded = settings.load({one["name"]: one.get("value", "") for one in pod["containers"][0]["env"]})
    assert {pod["serviceAccountName"], loaded.proxies.operator_secret, loaded.credentials.service_account} == {name}
    assert {f"ServiceAccount/{name}", f"Secret/{name}-oauth"} <= set(found)
    assert pod["volumes"][0]["secret"] == {"secretName": f"{name}-oauth"}


def test_the_takeover_check_only_reads() -> None:
    found = rendered({"installCRDs": False, "takeover": {"alwaysCheck": True}})
    rules = [rule for kind in ("Role", "ClusterRole") for rule in found[f"{kind}/fantail-takeover-check"]["rules"]]
    assert {verb for rule in rules for verb in rule["verbs"]} == {"get", "list"}


def test_compact_is_one_pod() -> None:
    found = rendered({"installCRDs": False, "compact": True, "apiServerProxyConfig": {"mode": "true"}})
    assert [name for name in found if name.startswith(("Deployment/", "Secret/"))] == ["Deployment/fantail-compact"]
    impersonators = found["ClusterRoleBinding/tailscale-auth-proxy"]["subjects"]
    assert [subject["name"] for subject in impersonators] == ["kube-apiserver-auth-proxy"]


@pytest.mark.parametrize(
    ("values", "fix"),
    [
        ("operatorConfig: {image: {repository: mirror.example/k8s-operator}}", "Set operatorConfig.image.repository"),
        ("operatorConfig: {resources: {limits: {memory: 96Mi}}}", "at least 128Mi"),
        ("{compact: true, operatorConfig: {resources: {limits: {memory: 200000000}}}}", "at least 192Mi"),
        ("operatorConfig: {podLabels: {app: operator}}", "Remove that label"),
        ("oauth: {clientId: a, clientSecret: b, audience: c}", "Remove clientSecret"),
        ("oauth: {clientId: a}", "Set both"),
        ("{controlPlane: null, konnectivity: null}", "--reuse-values"),
        ("settings: {FANTAIL_NATS_URL: 'nats://other'}", "Remove it from settings"),
        ("reconciler: {autoscaling: {enabled: true}, resources: {requests: {memory: 1Gi}}}", "requests.cpu"),
        ("operatorConfig: {podSecurityContext: {runAsUser: 0}}", "Remove runAsUser"),
        ("operatorConfig: {securityContext: {runAsUser: 0}}", "Remove runAsUser"),
        ("reconciler: {scaledExternally: true, autoscaling: {enabled: true}}", "Turn off either it"),
        ("watchers: {replicas: 3}", 'Did you mean "watcher.replicas"?'),
        ("reconciler: {replica: 3}", 'Did you mean "reconciler.replicas"?'),
        ("instalation: north", 'Did you mean "installation"?'),
        ("k8s-proxy-config: {replicas: 2}", 'Did you mean "k8sProxyConfig.replicas"?'),
        ("operatorConfig: {image: {tga: v1}}", 'Did you mean "operatorConfig.image.tag"?'),
        ("settings: {FANTAIL_SLOT: 3}", 'Did you mean "settings.FANTAIL_SLOTS"?'),
        ("operatorConfig: {extraEnv: [{name: PROXY_TAG, value: a}]}", 'Did you mean "PROXY_TAGS"?'),
        ("nats: {cluster: true}", "Under nats there are: resources."),
        ("proxyConfig: {firewallMode: pf}", "nftables"),
    ],
)
def test_values_that_would_break_it_fail_with_the_fix(values: str, fix: str) -> None:
    done = template(f"installCRDs: false\n{yaml.safe_dump(yaml.safe_load(values))}")
    assert done.returncode != 0
    assert fix in done.stderr


def test_names_that_are_near_none_of_ours_pass_as_in_the_official_chart() -> None:
    foreign = {"HTTP_PROXY": "a", "NO_PROXY": "b", "OTEL_SERVICE_NAME": "c", "TS_PORT": "1"}
    values = {"installCRDs": False, "global": {"a": 1}, "enableConnector": True, "settings": foreign}
    [container] = pod_of(rendered(values)["Deployment/fantail-status"])["containers"]
    assert foreign.items() <= {one["name"]: one.get("value") for one in container["env"]}.items()


def test_the_chart_knows_every_value_and_setting_by_name() -> None:
    """After adding one, name it in deploy/chart/files/names.yaml."""
    names = yaml.safe_load((CHART / "files/names.yaml").read_text())
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    schema = json.loads((CHART / "values.schema.json").read_text())
    for path, known in (names["open"] | names["closed"]).items():
        section, described = values, schema
        for name in filter(None, path.split(".")):
            section, described = section[name], described["properties"][name]
        described = schema["definitions"]["image"] if "$ref" in described else described
        assert set(known) == set(described["properties"]) >= set(section), path
    assert set(names["variables"]) == known_settings()


def test_a_copy_without_links_renders_the_same(tmp_path) -> None:
    """As Flux makes one."""

    def links(folder, names):
        return [name for name in names if Path(folder, name).is_symlink()]

    copy = shutil.copytree(CHART, tmp_path / "chart", ignore=links)
    done = template({}, chart=copy)
    assert (done.returncode, done.stderr, done.stdout) == (0, "", template({}).stdout)


def test_the_plain_manifests_are_current() -> None:
    """After a change to the chart, run deploy/render."""
    assert objects_in((ROOT / "deploy/manifests.yaml").read_text()) == rendered({"installCRDs": False})


@pytest.mark.parametrize(("file", "module"), [("chart/files/rights.yaml", rights), ("argocd/health.yaml", argocd)])
def test_what_derives_from_the_declarations_is_current(file, module) -> None:
    """After a change to a declaration, run deploy/render."""
    assert (ROOT / "deploy" / file).read_text() == module.as_yaml()


def test_the_versions_agree() -> None:
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__
    assert re.findall(r"\S+nats-server/v2\S+", (ROOT / "deploy/Dockerfile").read_text()) == [NATS_MODULE]
