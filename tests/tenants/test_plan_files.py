"""`fantail plan -f` holds manifests to the TenantPolicies among them."""

import pytest
import yaml

from cli.repository import exposed, plan_documents, plan_folder, resource, service
from fantail_kinds.registry import RESOURCES
from tenants.cases import CASES, SURROUNDINGS


def whole(text):
    obj = yaml.safe_load(text)
    return obj | {"apiVersion": RESOURCES[obj["kind"]].api_version}


def namespace(name="shop", **labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def policy(**spec):
    selector = {"namespaceSelector": {"matchLabels": {"team": "a"}}}
    return resource("TenantPolicy", "teams", selector | spec, version="policy.fantail/v1alpha1")


ADMIN = exposed("web", "shop", tags="tag:admin")


@pytest.mark.parametrize("case", CASES, ids=str)
def test_each_field_is_applied(case):
    manifests = [*SURROUNDINGS, case.policy(), case.manifest("shop/bad", case.forbidden)]
    manifests += [case.manifest("shop/good", case.allowed)] if case.allowed is not None else []
    outcome = plan_documents(service("cart", "shop"), *map(whole, manifests))
    [error] = outcome.errors
    assert ("shop/bad" in error, case.told in error, outcome.exit_code) == (True, True, 1)


@pytest.mark.parametrize(
    ("namespaces", "errors", "warnings"),
    [([namespace(team="a")], 1, 0), ([namespace(team="b")], 0, 0), ([], 0, 1), ([namespace(team="${TEAM}")], 0, 1)],
)
def test_a_selector_needs_the_namespaces_manifest(namespaces, errors, warnings):
    outcome = plan_documents(policy(tags=["tag:a"]), ADMIN, exposed("api", "shop"), *namespaces)
    assert (len(outcome.errors), len(outcome.warnings)) == (errors, warnings)
    assert all("labels of Namespace shop" in warning for warning in outcome.warnings)


def test_the_plan_has_the_default_tag_and_the_first_manifests_get_the_quota():
    services = (exposed(name, "shop") for name in "cab")
    outcome = plan_documents(namespace(team="a"), policy(tags=["tag:a"], maxProxies=2), *services)
    [error] = outcome.errors
    assert "shop/b" in error
    changes = [change for item in outcome.items for change in item["changes"]]
    assert [one["what"] for one in changes if "auth key" in one["what"]] == ["tailnet: an auth key with tag:a"] * 2
    assert not any(change["deferred"] for change in changes)


def test_a_policy_of_another_cluster_does_not_apply(tmp_path):
    files = {"clusters/prod/all.yaml": (namespace(team="a"), policy(tags=[])), "clusters/dev/web.yaml": ADMIN}
    assert not plan_folder(tmp_path, files).findings
    assert len(plan_folder(tmp_path, {"clusters/prod/web.yaml": ADMIN}).errors) == 1


@pytest.mark.parametrize(
    ("document", "told"),
    [
        (policy(egressTargets=["10.0.0.1/8"]), "spec.egressTargets[0]"),
        (policy(maxproxies=1), "did you mean maxProxies?"),
        (policy() | {"apiVersion": "tailscale.com/v1alpha1"}, "must be policy.fantail/v1alpha1"),
        (policy() | {"kind": "TenantPolicies"}, "did you mean TenantPolicy?"),
    ],
)
def test_a_bad_policy_is_an_error(document, told):
    [error] = plan_documents(document).errors
    assert told in error
