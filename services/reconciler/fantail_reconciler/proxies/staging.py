"""A few proxies at a time: a StatefulSet asks its class's Rollout for a turn before its Pods restart."""

import msgspec

from fantail import well_known
from fantail.apply import changes
from fantail.conditions import Event
from fantail.objects import Object, dig, to_json, uid_of
from fantail.plan import Patch, Plan
from fantail_reconciler.proxies import proxy_set as fleet
from fantail_reconciler.proxies import rollouts
from fantail_reconciler.proxies.classes import Chosen
from fantail_reconciler.proxies.proxy_set import ProxySet
from fantail_reconciler.proxies.replica import Replica


def deploy(plan: Plan, ours: ProxySet, wanted: Object, proxy_class: Chosen, style: rollouts.Style) -> None:
    """Every step that concerns the StatefulSet and its Pods."""
    rollouts.harden(wanted, ours.stateful_set, proxy_class, style)
    plan.steps += rollouts.budget(ours, wanted, proxy_class)
    current, turn = ours.stateful_set, _turn(ours, wanted, proxy_class)
    record = {well_known.ROLLOUT: to_json(turn) if turn else None}
    if current and turn and not turn.granted:
        if turn != well_known.read_record(current, well_known.ROLLOUT, well_known.Turn):
            plan.steps.append(Patch(current, {"metadata": {"annotations": record}}))
        whose = f"ProxyClass {proxy_class.name}" if proxy_class.name else "the proxies without a class"
        plan.events.append(Event("RolloutQueued", f"its Pods wait for their turn in the rollout of {whose}", False))
    else:
        wanted["metadata"]["annotations"] |= record
        plan.steps.append(ours.family.ensure(wanted))
    fleet.shrink(plan, ours, wanted["spec"]["replicas"])
    fleet.replace_stuck_pods(plan, ours)


def _turn(ours: ProxySet, wanted: Object, proxy_class: Chosen) -> well_known.Turn | None:
    current, replicas = ours.stateful_set, ours.replicas(wanted["spec"]["replicas"])
    if not (current and proxy_class.batch):
        return None
    old, restarts = (
        well_known.read_record(current, well_known.ROLLOUT, well_known.Turn),
        changes.restarts(current, wanted),
    )
    if old and old.granted and old.proxy_class == proxy_class.name:
        behind = [replica for replica in replicas if restarts or not _is_back(replica, current)]
        wait = ours.wait(behind)
        trouble = wait.message if wait and wait.trouble and not restarts else ""
        return msgspec.structs.replace(old, batch=proxy_class.batch, trouble=trouble) if behind else None
    # A new target or size cannot wait, and a proxy that is down has nothing to lose.
    can_wait = changes.serves_alike(current, wanted) and any(replica.logged_in for replica in replicas)
    return well_known.Turn(proxy_class.name, proxy_class.batch) if restarts and can_wait else None


def _is_back(replica: Replica, stateful_set: Object) -> bool:
    facts, newest = dig(replica.pod, "facts") or {}, dig(stateful_set, "status", "updateRevision")
    reported = replica.pod is not None and replica.reported("pod_uid") in ("", uid_of(replica.pod))
    return bool(newest and facts.get("revision") == newest and facts.get("ready") and reported and replica.logged_in)
