"""Holds a tenant's object to the TenantPolicies: what it asks for, and what it already has.

It gets what they allow. It also keeps what it has, for as long as it asks for nothing more than that.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from fantail import well_known
from fantail.index import named
from fantail.objects import Key, Object, annotations_of, key_of, to_json
from fantail.problems import Problem
from fantail.settings import ProxySettings
from fantail.steps import AssertUnchanged, Delete, Patch, Step
from fantail_kinds import queries, uses
from fantail_kinds.registry import RESOURCES
from fantail_kinds.resources.tenantpolicy import Policy, policy_of
from fantail_kinds.summaries import POLICIES_IN_FORCE, Places, Quota
from fantail_kinds.tenancy import Rules, Violation
from fantail_kinds.uses import Asked, Grant
from fantail_reconciler import children
from fantail_reconciler.admission import Admission, Place, rules_for
from fantail_reconciler.context import RunContext
from fantail_reconciler.kinds.tenantpolicy import holdings, wording
from fantail_reconciler.kinds.tenantpolicy.holdings import Holding, Holdings


@dataclass(frozen=True)
class Case:
    key: Key
    asked: Asked
    held: Holdings
    rules: Rules
    quotas: list[tuple[Policy, Places]]
    children: list[Object]  # With its claims.
    settings: ProxySettings

    @cached_property
    def breaches_by_holding(self) -> list[tuple[Holding, list[Violation]]]:
        return [(holding, self._breaches_by(holding)) for holding in self.held.running]

    def breaches(self) -> list[Violation]:
        return [breach for _, breaches in self.breaches_by_holding for breach in breaches]

    def _breaches_by(self, holding: Holding) -> list[Violation]:
        is_counted = holding is self.held.proxy and holding.bearer is not None
        return self.rules.violations(holding.uses) + (self.over_quota() if is_counted else [])

    def over_quota(self) -> list[Violation]:
        return [Violation(policy, uses.PROXY) for policy, places in self.quotas if not places.has_room_for(self.key)]


async def judge(context: RunContext, key: Key, subject: Object) -> Admission:
    uses_of = RESOURCES[key.kind].uses
    if uses_of is None:
        return Admission()
    asked = uses_of(subject, context.settings) if "spec" in subject else {}  # A faulty one has none.
    has = await children.holdings(context, key)
    if not await context.find(POLICIES_IN_FORCE):
        return Admission(_grant(asked, list(context.settings.proxy_tags)), records=tuple(_marks(has, {})))
    held = await holdings.observe(context, subject, (await children.observe_parent(context, key))[1], asked)
    rules = await rules_for(context, key.namespace, [*asked, *(use for one in held.running for use in one.uses)])
    counted = rules.binding if uses.PROXY in asked or held.proxy or held.reservation else []
    quotas = [
        (policy, places)
        for policy in counted
        if policy.spec.max_proxies is not None
        for places in await context.find(Quota(key.namespace, policy.spec.max_proxies).query())
    ]
    case = Case(key, asked, held, rules, quotas, has, context.settings)
    return decide(case, await _grounds(context, case))


async def _grounds(context: RunContext, case: Case) -> dict[Key, Object]:
    """Its namespace, and the policies that would evict it. One that has changed since it was applied is left out."""
    evicting = {one.policy.key: one.policy for one in case.breaches() if one.policy.evicts}
    policies = await context.objects(*map(named, evicting))
    unchanged = [one for one in policies if policy_of(one) == evicting[key_of(one)]]
    return {key_of(one): one for one in [*await context.objects(queries.namespace(case.key.namespace)), *unchanged]}


def decide(case: Case, grounds: dict[Key, Object]) -> Admission:
    breaches, default_tags = case.breaches(), _default_tags(case)
    wanted = [*case.asked, *uses.tags(default_tags or [])]
    is_new = bool(wanted) and not any(set(wanted) <= set(one.grant.uses) for one in case.held.running)
    refusal = _refusal(case, wanted, is_in_breach=bool(breaches)) if is_new else None
    evicting = [breach for breach in breaches if breach.policy.key in grounds]
    gives_or_takes = evicting or (is_new and not refusal)
    return Admission(
        _grant(case.asked, default_tags or list(case.settings.proxy_tags)),
        refusal,
        breach=wording.breach(breaches) if breaches and not evicting else None,
        eviction=wording.eviction(evicting) if evicting else _unfinished_eviction(case, refusal),
        place=_place(case),
        retry=case.held.doubt is not None,
        records=tuple(_records(case, refusal)),
        grounds=tuple(AssertUnchanged(key, obj) for key, obj in grounds.items() if gives_or_takes),
    )


def _grant(asked: Asked, default_tags: list[str]) -> Grant:
    if uses.needs_default_tags(asked):
        return Grant([*asked, *uses.tags(default_tags)], has_default_tags=True)
    return Grant(list(asked))


def _default_tags(case: Case) -> list[str] | None:
    """None where it names its own, or the operator's apply. A policy never retags what runs."""
    rules = case.rules
    if not uses.needs_default_tags(case.asked) or (rules.default_tags is None and not rules.is_closed):
        return None
    return case.held.default_tags or rules.default_tags


def _refusal(case: Case, wanted: list[uses.Use], *, is_in_breach: bool) -> Problem | None:
    if case.rules.is_closed:
        return wording.closure(case.rules, case.key.namespace)
    violations = case.rules.violations(wanted)
    if case.held.doubt and (violations or uses.needs_default_tags(case.asked)):
        return case.held.doubt.prefixed("cannot tell which tags it has: ").with_reason(wording.REFUSED)
    if not violations and uses.PROXY in wanted and not case.held.proxy:
        violations = case.over_quota()
    return wording.refusal(violations, case.asked, is_in_breach=is_in_breach) if violations else None


def _unfinished_eviction(case: Case, refusal: Problem | None) -> Problem | None:
    """Its Tailscale Service has gone, and the certificate and the claim are still to follow."""
    if refusal and case.held.has_withdrawn_name and not case.held.running:
        return refusal.prefixed("is evicted, since ").with_reason(wording.EVICTED)
    return None


def _place(case: Case) -> Place:
    if case.held.proxy or not case.quotas:
        return Place.SURE
    if case.held.reservation is None:
        return Place.FREE
    return Place.OVERBOOKED if any(places.is_overbooked for _, places in case.quotas) else Place.SURE


def _records(case: Case, refusal: Problem | None) -> Iterator[Step]:
    held = case.held
    if held.reservation and (refusal or case.over_quota()):
        yield Delete(held.reservation, if_unchanged=True)
    if held.proxy and held.proxy.lacks_record and held.proxy.bearer and not held.doubt:
        # Its class is taken on trust only this once.
        yield _annotate(held.proxy.bearer, well_known.GRANTED, to_json(held.proxy.grant))
    bearers = [(key_of(one.bearer), breaches) for one, breaches in case.breaches_by_holding if one.bearer]
    names = {bearer: {breach.policy.name for breach in breaches} for bearer, breaches in bearers}
    yield from _marks(case.children, names)


def _marks(children: list[Object], policies: dict[Key, set[str]]) -> Iterator[Step]:
    """A policy counts its breaches by these, and so never has to read its tenants' objects."""
    for child in children:
        names = policies.get(key_of(child))
        mark = to_json(sorted(names)) if names else None
        if annotations_of(child).get(well_known.BREACH) != mark:
            yield _annotate(child, well_known.BREACH, mark)


def _annotate(child: Object, name: str, value: str | None) -> Patch:
    return Patch(child, {"metadata": {"annotations": {name: value}}})
