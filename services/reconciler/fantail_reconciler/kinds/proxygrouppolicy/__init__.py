"""ProxyGroupPolicy: which groups a namespace may use. All its policies merge into two admission policies."""

import json
from typing import NamedTuple

from fantail import well_known
from fantail.index import named
from fantail.objects import Key, Object, age_order, dig, is_deleting, key_of, to_json
from fantail.plan import Plan
from fantail.problems import missing, warning
from fantail.redaction import redact
from fantail.steps import Delete, Ensure
from fantail_kinds import intent, queries
from fantail_kinds.registry import manifest
from fantail_reconciler.context import RunContext

POLICY, BINDING = "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"
DIRECTIONS = ("ingress", "egress")
GUARDS = "fantail/guards"  # Keeps a policy recognisable when its rules have been tampered with.
_WRITES = {"operations": ["CREATE", "UPDATE"]}
_SERVICES = _WRITES | {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["services"]}
_INGRESSES = _WRITES | {"apiGroups": ["networking.k8s.io"], "apiVersions": ["*"], "resources": ["ingresses"]}


class Snapshot(NamedTuple):
    namespace: str
    policies: list[Object]
    generated: dict[Key, Object]
    default_load_balancer: bool
    is_known: bool  # While the kind cannot be watched, no policy in the view does not mean none in the cluster.
    is_enforceable: bool = True


async def observe(context: RunContext, key: Key) -> Snapshot:
    names = [Key(kind, "", f"ts-{direction}-{key.name}") for direction in DIRECTIONS for kind in (POLICY, BINDING)]
    written = await context.objects(queries.every("ProxyGroupPolicy", key.name))
    policies = [policy for policy in written if not is_deleting(policy)]
    generated = {key_of(found): found for found in await context.objects(*map(named, names))}
    is_known = not await context.find(queries.kind_off("ProxyGroupPolicy"))
    is_enforceable = not any(off.is_unserved for off in await context.find(queries.kind_off(POLICY)))
    policies.sort(key=age_order)
    return Snapshot(key.name, policies, generated, context.settings.default_load_balancer, is_known, is_enforceable)


def plan(seen: Snapshot) -> Plan:
    plan = Plan(subject=next(iter(seen.policies), None))
    if seen.policies and not seen.is_enforceable:
        message = f"this enforces nothing: the cluster does not serve {POLICY}, which needs Kubernetes 1.30"
        return plan.not_ready(missing(message, fix="upgrade the cluster"), "NotEnforced")
    for direction in DIRECTIONS:
        name = f"ts-{direction}-{seen.namespace}"
        policy, binding = (seen.generated.get(Key(kind, "", name)) for kind in (POLICY, BINDING))
        if not _is_ours(name, policy, binding):
            message = f"a {POLICY} or binding named {name} exists and belongs to something else"
            plan.not_ready(warning(message, fix="delete or rename that object"), "NameTaken")
        elif seen.policies:
            plan.steps += [Ensure(_policy(seen, name, direction), policy), Ensure(_binding(seen, name), binding)]
        elif seen.is_known:
            plan.steps += [Delete(found) for found in (binding, policy) if found]
    return plan


def _is_ours(name: str, policy: Object | None, binding: Object | None) -> bool:
    """The official operator leaves no label on them, so they are known by what they say."""
    about_groups = policy is None or well_known.PROXY_GROUP in to_json(policy)
    return about_groups and dig(binding, "spec", "policyName") in (None, name)


def _policy(seen: Snapshot, name: str, direction: str) -> Object:
    groups = sorted({group for policy in seen.policies for group in dig(policy, "spec", direction) or []})
    new, old = (f"{obj}.metadata.annotations[{_literal(well_known.PROXY_GROUP)}]" for obj in ("object", "oldObject"))
    # An object that keeps its group passes, or a tighter list would block the removal of its finalizers.
    unchanged = f"oldObject != null && {_asks('oldObject', direction, seen)} && {old} == {new}"
    expression = f"!({_asks('object', direction, seen)}) || {new} in {_literal(groups)} || ({unchanged})"
    message = f'Annotation "{well_known.PROXY_GROUP}" cannot be used on this resource in this namespace'
    if groups:
        message = redact(f'If set, annotation "{well_known.PROXY_GROUP}" must be one of [{", ".join(groups)}]', 4000)
    spec = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [_INGRESSES, _SERVICES] if direction == "ingress" else [_SERVICES]},
        "matchConditions": None,
        "validations": [{"expression": expression, "message": message}],
    }
    return manifest(POLICY, "", name, {"annotations": {GUARDS: well_known.PROXY_GROUP}}, spec=spec)


def _asks(obj: str, direction: str, seen: Snapshot) -> str:
    """CEL for "names a group, in this direction"."""
    annotations, expose = f"{obj}.metadata.annotations", _literal(intent.EXPOSE)
    classless = f"{obj}.spec.type == 'LoadBalancer'" if seen.default_load_balancer else "false"
    inward = (
        f"request.kind.kind == 'Ingress' || ({expose} in {annotations} && {annotations}[{expose}] == 'true') || "
        f"(has({obj}.spec.loadBalancerClass) ? {obj}.spec.loadBalancerClass == 'tailscale' : {classless})"
    )
    names_group = f"has({annotations}) && {_literal(well_known.PROXY_GROUP)} in {annotations}"
    return f"{names_group} && {'' if direction == 'ingress' else '!'}({inward})"


def _literal(value: str | list[str]) -> str:
    """JSON's escapes are also CEL's, so a group's name stays text."""
    return json.dumps(value, ensure_ascii=False)


def _binding(seen: Snapshot, name: str) -> Object:
    selector = {"matchLabels": {"kubernetes.io/metadata.name": seen.namespace}}
    spec = {"policyName": name, "validationActions": ["Deny"], "matchResources": {"namespaceSelector": selector}}
    return manifest(BINDING, "", name, spec=spec)
