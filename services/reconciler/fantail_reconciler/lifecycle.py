"""The openings that kinds share. Their lifecycles differ too much for one template."""

from fantail import well_known
from fantail.plan import Plan
from fantail.problems import Problem


def finish_deletion(plan: Plan, unfinished: Problem | None, reason: str, *other_finalizers: str) -> Plan:
    """Remove the finalizers, unless cleaning up still waits for something."""
    if unfinished:
        return plan.not_ready(unfinished, reason)
    plan.remove_finalizers(well_known.FINALIZER, *other_finalizers)
    return plan
