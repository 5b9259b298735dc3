"""A proxy whose login failed though its device is valid. It waits for a new key, but only needs another try."""

import msgspec

from fantail import well_known
from fantail.conditions import Event
from fantail.objects import to_json
from fantail.plan import Plan
from fantail.proxy_secrets import REISSUE_MARKER
from fantail.steps import Delete, Patch
from fantail_reconciler.proxies.replica import Replica

FIRST_PAUSE = 5
LONGEST_PAUSE = 900
FORGOTTEN_AFTER = 4 * LONGEST_PAUSE


class Retries(msgspec.Struct, frozen=True):
    """The `fantail/login-retries` annotation."""

    count: int = 0
    at: int = 0


def pause_after(attempts: int) -> int:
    return min(FIRST_PAUSE << min(attempts - 1, 10), LONGEST_PAUSE) if attempts > 0 else 0


def retry(plan: Plan, replica: Replica, now: float) -> None:
    state = replica.report.obj
    retries = well_known.read_record(state, well_known.LOGIN_RETRIES, Retries) or Retries()
    count = retries.count if now - retries.at < FORGOTTEN_AFTER else 0
    if (remaining := retries.at + pause_after(count) - now) > 0:
        plan.look_again(remaining)
        return
    annotations = {well_known.LOGIN_RETRIES: to_json(Retries(count + 1, int(now)))}
    cleared = Patch(state, {"metadata": {"annotations": annotations}, "data": {REISSUE_MARKER: None}})
    plan.aside(cleared, *([Delete(replica.pod.obj)] if replica.pod else []))
    message = f"Pod {replica.name} could not log in, but its device is valid and is kept; the Pod is restarted"
    plan.events.append(Event("LoginFailed", message))
