"""Whether an object is ready. The planners judge what they can see, and the operator's own reports add the rest."""

from typing import TYPE_CHECKING, NamedTuple

from fantail.apply import changes
from fantail.objects import Key, Object, dig, is_deleting
from fantail.plan import AssertUnchanged, Ensure, Plan, Step
from fantail_cli.offline import NOT_ASKED, OfflineCluster

if TYPE_CHECKING:  # `plan -f` does without the Kubernetes client, which takes a second to import.
    from fantail_cli.live import Cluster


class Verdict(NamedTuple):
    key: Key
    plan: Plan
    waiting: str  # Empty if it is ready.
    address: str
    failure: str = ""  # What the operator said when it could not carry out the plan.
    unattended: bool = False  # There is work to do, and no operator to do it.


async def planned(offline: OfflineCluster, key: Key) -> Plan:
    try:
        return await offline.plan(key)
    except (LookupError, TypeError, ValueError, AttributeError) as error:  # One odd object must not hide the others.
        return Plan(subject=offline.get(key), waiting=f"Fantail cannot make a plan for this object: {error!r}")


def has_effect(step: Step) -> bool:
    if not isinstance(step, Ensure):
        return not isinstance(step, AssertUnchanged)
    if step.current is None:
        return True
    return not is_deleting(step.current) and bool(step.order or changes.change(step.current, step.wanted))


def is_invalid(plan: Plan) -> bool:
    """Whether it waits for its own spec to be corrected."""
    conditions = plan.status.conditions if plan.status else []
    reasons = [condition.reason for condition in conditions if condition.message == plan.waiting]
    reasons += [event.reason for event in plan.events if event.message == plan.waiting]
    return any("invalid" in reason.lower() or reason == "NothingToServe" for reason in reasons)


async def judge(cluster: "Cluster", key: Key) -> Verdict:
    plan, obj = await planned(cluster.offline, key), cluster.offline.get(key) or {"metadata": {}}
    waiting, address = plan.waiting, plan.address or _reported_address(obj)
    if NOT_ASKED in waiting or any(NOT_ASKED in event.message for event in plan.events):
        waiting = await _reported_wait(cluster, obj, unsure=bool(waiting))
    pending = any(map(has_effect, plan.steps + plan.last))
    failure = await _reported_failure(cluster, obj, plan) if pending else ""
    unattended = bool(pending and waiting and not cluster.holder and not cluster.official_pods)
    if unattended and not is_invalid(plan):
        return Verdict(key, plan, "no operator is running", address, unattended=True)
    if is_deleting(obj) and not waiting:
        waiting = "it is being deleted"
    return Verdict(key, plan, failure or waiting, address, failure)


def _reported_address(obj: Object) -> str:
    status = obj.get("status") or {}
    names = [entry.get("hostname") for entry in dig(status, "loadBalancer", "ingress") or status.get("devices") or []]
    return str(status.get("url") or dig(status, "nameserver", "ip") or ",".join(filter(None, names)))


def _unmet(obj: Object) -> list[Object]:
    return [entry for entry in dig(obj, "status", "conditions") or [] if entry.get("status") != "True"]


async def _reported_wait(cluster: "Cluster", obj: Object, *, unsure: bool) -> str:
    """Only the operator could ask the tailnet, so its word counts."""
    if dig(obj, "status", "conditions"):
        return next((str(entry.get("message") or entry.get("reason")) for entry in _unmet(obj)), "")
    if not unsure or _reported_address(obj):
        return ""
    said = (str(event.get("message")) for event in await cluster.warnings(obj))
    return next(said, "waiting for the operator to ask the tailnet")


async def _reported_failure(cluster: "Cluster", obj: Object, plan: Plan) -> str:
    if expected := plan.if_failed:
        # Mere waits can share a failure's reason, but only failures are raised as Warnings too.
        warned = {event.get("message") for event in await cluster.warnings(obj)}
        said = [str(entry.get("message", "")) for entry in _unmet(obj) if entry.get("reason") == expected.reason]
        return next((text for text in said if text != plan.waiting and (expected.message or text in warned)), "")
    failures = (event for event in await cluster.warnings(obj) if event.get("reason") == "ReconcileFailed")
    return next((str(event.get("message")) for event in failures), "") if plan.waiting else ""
