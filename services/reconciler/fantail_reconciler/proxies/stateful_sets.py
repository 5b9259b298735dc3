"""Writing a proxy's StatefulSet. Where its class limits rollouts, it waits for a turn before its Pods restart."""

import msgspec

from fantail import well_known
from fantail.apply import changes
from fantail.conditions import Event
from fantail.objects import Object, to_json
from fantail.plan import Plan
from fantail.problems import waiting
from fantail.steps import Delete, Patch, Step
from fantail_kinds.tasks import Turn
from fantail_reconciler.proxies import devices, ignored, images, inheritance, releases, restricted, safe_rollouts
from fantail_reconciler.proxies.classes import ChosenClass
from fantail_reconciler.proxies.proxy_set import ProxySet


def deploy(
    plan: Plan, proxies: ProxySet, wanted: Object, proxy_class: ChosenClass, readiness: safe_rollouts.Readiness
) -> None:
    """Every step that concerns the StatefulSet and its Pods."""
    current = proxies.stateful_set
    if proxy_class.options.restricted:
        restricted.confine(wanted)
    plan.warn(*ignored.in_stateful_set(proxy_class, wanted))
    images.fill_in(plan, wanted, current)
    plan.warn(*releases.fit(wanted, proxies))
    safe_rollouts.harden(wanted, current, proxy_class, readiness)
    inheritance.keep(wanted, current, proxies.children.get("Role", proxies.name))
    plan.warn(*releases.drop_probes(wanted))  # Again, for those that were kept.
    plan.aside(*safe_rollouts.disruption_budget(proxies, wanted, proxy_class))
    turn = _next_turn(proxies, wanted, proxy_class)
    if current and turn and not turn.granted:
        if turn != turn_of(current):
            plan.steps.append(set_turn(current, turn))
        whose = f"ProxyClass {proxy_class.name}" if proxy_class.name else "the proxies without a class"
        message = f"its Pods wait for their turn in the rollout of {whose}"
        plan.pending = waiting(message).with_reason("RolloutQueued")
        plan.events.append(Event.of(plan.pending))
        plan.deferred.append(proxies.children.ensure(wanted))
        plan.deploys = True
    else:
        wanted["metadata"]["annotations"][well_known.ROLLOUT] = to_json(turn) if turn else None
        write(plan, proxies, wanted)
    devices.remove_surplus(plan, proxies, wanted["spec"]["replicas"])
    replace_stuck_pods(plan, proxies)


def write(plan: Plan, proxies: ProxySet, wanted: Object) -> None:
    """The StatefulSet alone, with no turn to wait for."""
    plan.steps.append(proxies.children.ensure(wanted))
    plan.deploys = True
    if _has_old_pods(proxies, wanted):
        plan.pending = waiting("waiting for its Pods to be replaced").with_reason("RollingOut")


def leave_rollout_queue(plan: Plan, proxies: ProxySet) -> None:
    """For a parent that cannot be planned. It could not use a turn, and others would wait behind it."""
    if proxies.stateful_set:
        plan.steps += give_up_turn(proxies.stateful_set)


def give_up_turn(stateful_set: Object) -> list[Step]:
    """One that has been taken stands until the Pods are back."""
    turn = turn_of(stateful_set)
    return [set_turn(stateful_set, None)] if turn and (not turn.granted or turn.is_untaken) else []


def replace_stuck_pods(plan: Plan, proxies: ProxySet) -> None:
    """A StatefulSet never replaces a Pod that cannot start, not even once its template has been corrected."""
    newest = proxies.newest_revision
    for pod in proxies.children.pods():
        if newest and pod.trouble and pod.revision not in ("", newest):
            plan.steps.append(Delete(pod.obj))


def turn_of(stateful_set: Object | None) -> Turn | None:
    return well_known.read_record(stateful_set, well_known.ROLLOUT, Turn)


def set_turn(stateful_set: Object, turn: Turn | None) -> Patch:
    return Patch(stateful_set, {"metadata": {"annotations": {well_known.ROLLOUT: to_json(turn) if turn else None}}})


def _has_old_pods(proxies: ProxySet, wanted: Object) -> bool:
    current, pods = proxies.stateful_set, proxies.children.pods()
    if current is None or not pods:
        return False
    return changes.restarts(current, wanted) or any(pod.revision not in ("", proxies.newest_revision) for pod in pods)


def _next_turn(proxies: ProxySet, wanted: Object, proxy_class: ChosenClass) -> Turn | None:
    current = proxies.stateful_set
    if not (current and proxy_class.batch):
        return None
    turn = turn_of(current)
    if turn is None or turn.proxy_class != proxy_class.name:
        turn = Turn(proxy_class.name, proxy_class.batch, queued=int(proxies.now))
    turn = msgspec.structs.replace(turn, batch=proxy_class.batch, is_untaken=False)
    if turn.granted:  # The rollout ends the turn once the Pods are back.
        return turn
    # A new target or size cannot wait, and a proxy that is down has nothing to lose.
    is_up = any(replica.is_logged_in for replica in proxies.replicas(wanted["spec"]["replicas"]))
    can_wait = is_up and changes.serves_alike(current, wanted)
    return turn if can_wait and changes.restarts(current, wanted) else None
