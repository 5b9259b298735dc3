"""Whether an object is ready. The planners judge what they can see, and the operator's own reports add the rest."""

from typing import TYPE_CHECKING, NamedTuple

from fantail import well_known
from fantail.apply import changes
from fantail.kube.errors import KubeError
from fantail.objects import Key, Object, annotations_of, dig, is_deleting
from fantail.plan import RECONCILE_FAILED, Plan, cannot_plan
from fantail.problems import Problem, Severity, waiting, warning
from fantail.redaction import redact
from fantail.steps import AssertUnchanged, Ensure, Step
from fantail.tailnet.errors import TailnetError
from fantail_cli.offline import OfflineCluster

if TYPE_CHECKING:  # `plan -f` does without the Kubernetes client, which takes a second to import.
    from fantail_cli.live import Cluster


class Verdict(NamedTuple):
    key: Key
    plan: Plan
    problem: Problem | None  # None if it is ready.
    address: str
    has_failed: bool = False  # The problem is what the operator said when it could not carry out the plan.
    is_unattended: bool = False  # There is work to do, and no operator to do it.


async def planned(offline: OfflineCluster, key: Key) -> Plan:
    try:
        return await offline.plan(key)
    except (KubeError, TailnetError):
        raise
    except Exception as error:  # One odd object must not hide the others.
        return cannot_plan(key, offline.get(key), error)


def has_effect(step: Step) -> bool:
    if not isinstance(step, Ensure):
        return not isinstance(step, AssertUnchanged)
    if step.current is None:
        return True
    return not is_deleting(step.current) and bool(step.mint or changes.change(step.current, step.wanted))


def is_invalid(plan: Plan) -> bool:
    """Whether it waits for its own spec to be corrected."""
    return plan.problem is not None and plan.problem.severity is Severity.INVALID


def lacks_tailnet(plan: Plan) -> bool:
    """Whether it needed an answer from a tailnet that could not be asked."""
    return any(one and one.severity is Severity.UNKNOWN for one in [plan.problem, *plan.warnings])


async def judge(cluster: "Cluster", key: Key) -> Verdict:
    plan = await planned(cluster.offline, key)
    obj = cluster.offline.get(key) or {"metadata": {}}
    problem, address = plan.problem, plan.address or _reported_address(obj)
    if lacks_tailnet(plan):
        problem = await _reported_problem(cluster, obj, is_unsure=problem is not None)
    has_work = any(map(has_effect, plan.all_steps))
    has_operator = cluster.holder or cluster.official_pods
    if has_work and problem and not has_operator and not is_invalid(plan):
        return Verdict(key, plan, waiting("no operator is running"), address, is_unattended=True)
    if has_work and (failure := await _reported_failure(cluster, obj, plan)):
        return Verdict(key, plan, failure, address, has_failed=True)
    if is_deleting(obj) and problem is None:
        problem = waiting("it is being deleted")
    return Verdict(key, plan, problem, address)


def _reported_address(obj: Object) -> str:
    status = obj.get("status") or {}
    names = [entry.get("hostname") for entry in dig(status, "loadBalancer", "ingress") or status.get("devices") or []]
    return str(status.get("url") or dig(status, "nameserver", "ip") or ",".join(filter(None, names)))


def _unmet(obj: Object) -> list[Object]:
    return [entry for entry in dig(obj, "status", "conditions") or [] if entry.get("status") != "True"]


async def _warnings(cluster: "Cluster", obj: Object) -> list[Problem]:
    """The operator's Warning Events about it, as the problems that they were made from."""
    return [
        warning(
            event.get("message", ""), reason=event.get("reason", ""), fix=annotations_of(event).get(well_known.FIX, "")
        )
        for event in await cluster.warning_events(obj)
    ]


async def _problem_behind(cluster: "Cluster", obj: Object, condition: Object) -> Problem:
    """A condition that tells of more than a wait has a Warning with the same message."""
    message = str(condition.get("message") or condition.get("reason"))
    twin = next((one for one in await _warnings(cluster, obj) if one.message == redact(message)), None)
    return twin.with_message(message) if twin else waiting(message)


async def _reported_problem(cluster: "Cluster", obj: Object, *, is_unsure: bool) -> Problem | None:
    """Only the operator could ask the tailnet, so its word counts."""
    if dig(obj, "status", "conditions"):
        unmet = _unmet(obj)
        return await _problem_behind(cluster, obj, unmet[0]) if unmet else None
    if not is_unsure or _reported_address(obj):
        return None
    return next(iter(await _warnings(cluster, obj)), waiting("waiting for the operator to ask the tailnet"))


async def _reported_failure(cluster: "Cluster", obj: Object, plan: Plan) -> Problem | None:
    if plan.if_failed is None:
        failures = [one for one in await _warnings(cluster, obj) if one.reason == RECONCILE_FAILED]
        return failures[0] if failures and plan.problem else None
    for condition in _unmet(obj):
        is_foreseen = plan.problem is not None and condition.get("message") == plan.problem.message
        if condition.get("reason") == plan.if_failed.reason and not is_foreseen:
            problem = await _problem_behind(cluster, obj, condition)
            return None if problem.is_wait else problem  # Mere waits can share a failure's reason.
    return None
