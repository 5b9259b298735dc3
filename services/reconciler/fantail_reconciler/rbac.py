"""The rights that proxies get."""

from fantail.objects import Object
from fantail.steps import Step
from fantail_reconciler.children import Children

IMPERSONATOR = "kube-apiserver-auth-proxy"  # The chart's ServiceAccount that may impersonate.


def rule(resource: str, verbs: list[str], names: list[str] | None = None) -> Object:
    return {"apiGroups": [""], "resources": [resource], "verbs": verbs, "resourceNames": names}


def own_secrets(names: list[str]) -> list[Object]:
    """A rule without names would cover every Secret, so no names give no rule."""
    return [rule("secrets", ["get", "patch", "update"], names)] if names else []


def binding(role: str, account: str, namespace: str) -> Object:
    return {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
    }


def grant(children: Children, name: str, account: str, rules: list[Object]) -> list[Step]:
    return [
        children.ensure(children.new("Role", name, rules=rules)),
        children.ensure(children.new("RoleBinding", name, **binding(name, account, children.namespace))),
    ]


def proxy_rules(secrets: list[str]) -> list[Object]:
    return [rule("secrets", ["list", "watch"]), *own_secrets(secrets), rule("events", ["create", "patch", "get"])]
