"""Holds Services and Ingresses to the admission policies that the operator would make from ProxyGroupPolicies."""

from collections import defaultdict
from collections.abc import Iterator

from fantail import validation, well_known
from fantail.objects import Object, annotations_of, dig, key_of
from fantail.settings import ProxySettings
from fantail.steps import Ensure
from fantail_cli.commands.plan import cel_rules, fields
from fantail_cli.commands.plan.clusters import Clusters
from fantail_cli.commands.plan.findings import Fault, Finding
from fantail_cli.commands.plan.manifests import Manifest
from fantail_kinds import intent
from fantail_kinds.registry import RESOURCES
from fantail_reconciler.kinds import proxygrouppolicy


def breaches(manifests: list[Manifest], clusters: Clusters, settings: ProxySettings) -> Iterator[Finding]:
    by_namespace: defaultdict[str | None, list[Manifest]] = defaultdict(list)  # None where it is not known.
    for policy in clusters.of_kind("ProxyGroupPolicy"):
        by_namespace[policy.key.namespace if policy.knows(fields.NAMESPACE) else None].append(policy)
    for one in manifests:
        if one.obj is None or well_known.PROXY_GROUP not in annotations_of(one.obj):
            continue
        # Policies add up, so one that is not fully known may allow anything.
        if any(clusters.may_meet(one, policy) for policy in by_namespace[None]):
            continue
        nearby = (policy for policy in by_namespace[one.key.namespace] if _may_share_namespace(one, policy))
        policies = [policy for policy in nearby if clusters.may_meet(one, policy)]
        known = [policy.obj for policy in policies if policy.obj and policy.knows(("spec",))]
        if not policies or len(known) < len(policies) or not one.knows(intent.GROUP_FIELD, fields.NAMESPACE):
            continue
        if refusal := _refusal(one.obj, known, settings):
            group = validation.quote(intent.group_of(one.obj))
            named = ", ".join(dict.fromkeys(f"{policy.key} ({policy.document.place})" for policy in policies))
            yield one.finding(Fault(intent.GROUP_FIELD, f"the group {group} is forbidden by {named}: {refusal}"))


def _may_share_namespace(one: Manifest, policy: Manifest) -> bool:
    sources = (one.placement.source, policy.placement.source)
    if one.states_namespace or policy.states_namespace or any(source.is_named for source in sources):
        return True
    # Where neither has a namespace, whatever applies the folders may give each its own.
    return one.root == policy.root or sources[0].path.parent == sources[1].path.parent


def _refusal(obj: Object, policies: list[Object], settings: ProxySettings) -> str:
    """What the API server would answer to creating the object, if it refuses."""
    key = key_of(obj)
    seen = proxygrouppolicy.Snapshot(key.namespace, policies, {}, settings.default_load_balancer, is_known=True)
    made = [step.wanted for step in proxygrouppolicy.plan(seen).steps if isinstance(step, Ensure)]
    request = {"kind": {"kind": key.kind}}
    for policy in made:
        for rule in policy["spec"]["validations"] if _covers(policy, key.kind) else ():
            if not cel_rules.holds(rule["expression"], object=obj, oldObject=None, request=request):
                return str(rule["message"])
    return ""


def _covers(policy: Object, kind: str) -> bool:
    rules = dig(policy, "spec", "matchConstraints", "resourceRules") or []
    return any(RESOURCES[kind].plural in rule["resources"] for rule in rules)
