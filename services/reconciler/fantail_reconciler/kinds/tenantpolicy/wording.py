"""What a tenant is told. It names policies and the tenant's own values, and nothing of another namespace."""

from fantail import validation
from fantail.problems import Problem, Severity, first_few, invalid, missing, warning
from fantail_kinds.tenancy import NO_TAG, Rules, Violation
from fantail_kinds.uses import Asked, What

REFUSED, BREACH, EVICTED = "RefusedByPolicy", "PolicyBreach", "EvictedByPolicy"
MOST_NAMED = 5

_NOUNS = {
    What.TAG: "the tag",
    What.HOSTNAME: "the hostname",
    What.CLASS: "the ProxyClass",
    What.GROUP: "the ProxyGroup",
    What.TARGET: "the egress target",
}
_FIX = "ask for what is allowed, or have an administrator change the TenantPolicy"


def refusal(violations: list[Violation], asked: Asked, *, is_in_breach: bool) -> Problem:
    message = described(violations)
    if is_in_breach:
        message += "; while it is in breach, it gets nothing new"
    is_for_default_tag = violations[0].use not in asked
    fix = "name an allowed tag in tailscale.com/tags" if is_for_default_tag else _FIX
    return invalid(message, asked.get(violations[0].use, ("metadata",)), reason=REFUSED, fix=fix)


def closure(rules: Rules, namespace: str) -> Problem:
    if rules.is_undecided:
        message = f"waiting for the labels of namespace {namespace}, which say what its TenantPolicies allow"
        return Problem(Severity.WAITING, message, REFUSED)
    policy = rules.faulty[0]
    title = str(policy.key) if policy.name else "the TenantPolicies"
    fix = "have an administrator look at `fantail why` for the policy, and at `fantail doctor`"
    return missing(f"{title} {policy.fault}, so nothing new is allowed", reason=REFUSED, fix=fix)


def breach(violations: list[Violation]) -> Problem:
    return warning(f"it keeps running, but is in breach: {described(violations)}", reason=BREACH, fix=_FIX)


def eviction(violations: list[Violation]) -> Problem:
    return warning(f"is evicted, since {described(violations)}", reason=EVICTED, fix=_FIX)


def described(violations: list[Violation]) -> str:
    return first_few(list(dict.fromkeys(map(_describe, violations))), MOST_NAMED)


def _describe(violation: Violation) -> str:
    policy, use, is_reserved = violation
    if is_reserved:  # A policy is often named for its namespace.
        return f"the hostname {validation.quote(use.value)} is reserved"
    if use.what is What.PROXY:
        return f"{policy.key} has no room for it in this namespace's quota (maxProxies: {policy.spec.max_proxies})"
    if use.what is What.FUNNEL:
        return f"{policy.key} does not allow Funnel"
    if use == NO_TAG:
        return f"{policy.key} leaves no tag that all its policies allow"
    if use.what is What.CLASS and not use.value:
        return f"{policy.key} does not allow doing without the default ProxyClass"
    return f"{policy.key} does not allow {_NOUNS[use.what]} {validation.quote(use.value)}"
