"""What a tenant's object may have. The guard finds out before a kind observes, and what kinds share acts on it."""

from collections.abc import Collection
from enum import Enum, auto
from typing import NamedTuple

import msgspec

from fantail.objects import labels_of, name_of
from fantail.plan import Plan
from fantail.problems import Problem
from fantail.steps import AssertUnchanged, Step
from fantail.view import View
from fantail_kinds import queries, tenancy, uses
from fantail_kinds.exposure import Exposure
from fantail_kinds.summaries import POLICIES_IN_FORCE
from fantail_kinds.tenancy import Rules
from fantail_kinds.uses import Grant, Use, What


class Place(Enum):
    """A new proxy first reserves its place in a quota. Only then can it see all that were as quick."""

    SURE = auto()
    FREE = auto()
    OVERBOOKED = auto()  # It has reserved one, and waits for the surplus reservations to be given up.


class Admission(NamedTuple):
    grant: Grant | None = None  # What it has once it is served as it asks. None for a kind that no tenant writes.
    refusal: Problem | None = None  # It gets nothing new, and what it has stays as it is.
    breach: Problem | None = None  # It has something that it could not get today.
    eviction: Problem | None = None  # All that it has is to go.
    place: Place = Place.SURE
    retry: bool = False  # The tailnet did not say what it has.
    records: tuple[Step, ...] = ()
    grounds: tuple[AssertUnchanged, ...] = ()  # To be read live before anything is given or taken.

    def tags_or(self, asked: list[str]) -> list[str]:
        return uses.values(self.grant.uses, What.TAG) if self.grant else asked

    def complete(self, plan: Plan) -> Plan:
        plan.steps[:0] = [*(self.grounds if plan.all_steps else ()), *self.records]
        plan.retry |= self.retry
        if self.breach:
            plan.warn(self.breach)
        if self.eviction:
            told = self.eviction.prefixed("it ")
            plan.report_later = False
            if plan.problem and not plan.problem.is_wait:  # A failure to take it down says more.
                plan.warn(told)
            else:
                plan.not_ready(told)
        return plan


async def rules_for(view: View, namespace: str, used: Collection[Use] = ()) -> Rules:
    policies = await view.find(POLICIES_IN_FORCE)
    names = sorted(tenancy.namespaces_to_read(policies, namespace, used))
    found = await view.objects(*map(queries.namespace, names))
    return Rules(policies, namespace, {name_of(one): labels_of(one) for one in found}.get)


async def as_admitted(view: View, exposure: Exposure) -> Exposure | None:
    """Another member's request for a name that it does not have yet, with the tags that it would get."""
    rules = await rules_for(view, exposure.owner.namespace, exposure.uses)
    if not rules.admits(exposure.uses):
        return None
    defaults = rules.default_tags if exposure.has_default_tags else None
    return msgspec.structs.replace(exposure, tags=defaults or exposure.tags)
