"""The rollout of one class: grants turns to a few proxies at a time, and stops when they do not come back."""

from typing import NamedTuple

import msgspec

from fantail import queries, well_known
from fantail.conditions import Status, condition_false, condition_true
from fantail.objects import Key, Object, is_deleting, name_of, to_json
from fantail.plan import Patch, Plan
from fantail_reconciler import identity
from fantail_reconciler.context import RunContext

PROGRESSING = "RolloutProgressing"
PATIENCE_SECONDS = 300
BATCH_SECONDS = 0.5


class Snapshot(NamedTuple):
    subject: Object | None
    turns: list[tuple[Object, well_known.Turn]]
    now: float


async def observe(context: RunContext, key: Key) -> Snapshot:
    about = (
        Key("ProxyClass", "", key.name)
        if key.name
        else Key("ConfigMap", context.settings.namespace, identity.CONFIG_MAP)
    )
    sets = sorted(await context.find(queries.turns_in(key.name)), key=name_of)
    turns = [(one, turn) for one in sets if (turn := well_known.read_record(one, well_known.ROLLOUT, well_known.Turn))]
    return Snapshot(await context.get(about), [(one, turn) for one, turn in turns if not is_deleting(one)], context.now)


def plan(seen: Snapshot) -> Plan:
    plan = Plan(subject=seen.subject, status=Status(drops=(PROGRESSING,)), rest=BATCH_SECONDS)
    rolling = [(one, turn) for one, turn in seen.turns if turn.granted]
    queued = [(one, turn) for one, turn in seen.turns if not turn.granted]
    if cause := next(filter(None, (_stall(one, turn, seen.now) for one, turn in rolling)), ""):
        plan.wait(
            condition_false(PROGRESSING, "RolloutStopped", f"the rollout has stopped: {cause}"), event="RolloutStopped"
        )
    elif seen.turns:
        room = max(min(turn.batch for _, turn in seen.turns) - len(rolling), 0)
        for one, turn in queued[:room]:
            granted = to_json(msgspec.structs.replace(turn, granted=int(seen.now)))
            plan.steps.append(Patch(one, {"metadata": {"annotations": {well_known.ROLLOUT: granted}}}))
        plan.report(condition_true(PROGRESSING, "RollingOut", f"{len(seen.turns)} proxies are still to be updated"))
        plan.look_again(min((turn.granted + PATIENCE_SECONDS + 1 - seen.now for _, turn in rolling), default=None))
    if seen.subject and seen.subject["kind"] != "ProxyClass":  # A ConfigMap has only Events.
        plan.status = None
    return plan


def _stall(stateful_set: Object, turn: well_known.Turn, now: float) -> str:
    parent = well_known.parent_of(stateful_set)
    if turn.trouble:
        return f"{parent} has not come back: {turn.trouble}"
    return f"{parent} has not come back within {PATIENCE_SECONDS} s" if now > turn.granted + PATIENCE_SECONDS else ""
