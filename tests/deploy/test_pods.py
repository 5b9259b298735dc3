"""What the chart's Pods ask of a cluster. `tests/node` runs them."""

import pytest

from deploy.rig import pod_of, rendered

NO_CRDS = {"installCRDs": False}
OPENSHIFT = ("--api-versions", "security.openshift.io/v1")
UNREACHABLE = "node.kubernetes.io/unreachable"


def of_kind(kind, found):
    return [obj for obj in found.values() if obj["kind"] == kind]


def with_config(*flags, **config):
    return rendered(NO_CRDS | {"operatorConfig": config}, *flags)["Deployment/fantail-nats"]


@pytest.mark.parametrize("compact", [False, True])
def test_no_pod_holds_up_a_drain_or_goes_before_its_successor_is_ready(compact):
    found = rendered(NO_CRDS | {"compact": compact})
    deployments = of_kind("Deployment", found)
    assert len(deployments) == (1 if compact else 5)
    for deployment in deployments:
        pod = pod_of(deployment)
        assert not [volume for volume in pod.get("volumes", []) if "emptyDir" in volume]
        assert deployment["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
        assert [one["tolerationSeconds"] for one in pod["tolerations"]] == [15, 15]
    policies = [budget["spec"]["unhealthyPodEvictionPolicy"] for budget in of_kind("PodDisruptionBudget", found)]
    assert policies == ([] if compact else ["AlwaysAllow"] * 2)


def test_a_users_toleration_of_a_dead_node_wins_but_not_one_of_everything():
    patient = {"key": UNREACHABLE, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 600}
    ours, *theirs = pod_of(with_config(tolerations=[{"operator": "Exists"}, patient]))["tolerations"]
    assert (ours["key"], ours["tolerationSeconds"]) == ("node.kubernetes.io/not-ready", 15)
    assert theirs == [{"operator": "Exists"}, patient]


def test_every_pod_stays_out_of_a_mesh_unless_asked():
    found = rendered(NO_CRDS | {"takeover": {"alwaysCheck": True}})
    for workload in [*of_kind("Deployment", found), found["Job/fantail-takeover-check"]]:
        metadata = workload["spec"]["template"]["metadata"]
        assert {"istio.io/dataplane-mode": "none", "sidecar.istio.io/inject": "false"}.items() < metadata[
            "labels"
        ].items()
        assert metadata["annotations"] == {"linkerd.io/inject": "disabled"}

    inside = with_config(podLabels={"sidecar.istio.io/inject": "true"}, podAnnotations={"linkerd.io/inject": "enabled"})
    metadata = inside["spec"]["template"]["metadata"]
    assert metadata["labels"]["sidecar.istio.io/inject"] == "true"
    assert metadata["annotations"] == {"linkerd.io/inject": "enabled"}


@pytest.mark.parametrize(
    ("flags", "given", "user_and_group"),
    [
        ((), {}, {"runAsUser": 65532, "runAsGroup": 65532}),
        ((), {"runAsUser": None}, {}),
        (OPENSHIFT, {}, {}),
        (OPENSHIFT, {"runAsUser": 1000660000, "runAsGroup": 0}, {"runAsUser": 1000660000, "runAsGroup": 0}),
    ],
)
def test_user_and_group_come_and_go_together(flags, given, user_and_group):
    context = pod_of(with_config(*flags, podSecurityContext=given))["securityContext"]
    assert context == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}} | user_and_group


def test_replicas_can_be_left_to_another_scaler():
    found = rendered(NO_CRDS | {"reconciler": {"scaledExternally": True, "replicas": 1}})
    assert "replicas" not in found["Deployment/fantail-reconciler"]["spec"]
    assert "PodDisruptionBudget/fantail-reconciler" in found
    assert of_kind("HorizontalPodAutoscaler", found) == []
