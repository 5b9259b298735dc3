"""Gets a changed config into running Pods at once.

Left alone, a kubelet refreshes a Pod's volumes about once a minute. But it does so whenever an annotation of the Pod
changes. So planners mark each write of a mounted file (`proxies/volumes.py`), and this task annotates the Pods that
the mark names. It does that again after a pause, since the kubelet's own cache may not have had the new file yet.
"""

from typing import NamedTuple

from fantail import well_known
from fantail.objects import Key, is_deleting, to_json
from fantail.plan import Plan
from fantail.steps import Patch
from fantail_kinds import queries
from fantail_kinds.views import ProxyPod
from fantail_kinds.volumes import ChangedConfig, Remount, Reported, fingerprint
from fantail_reconciler.context import RunContext
from fantail_reconciler.proxies.replica import Replica

BATCH_SECONDS = 0.5  # Changes that come sooner after an annotation share the next one.
FIRST_PAUSE = 1.0
ATTEMPTS_UNREPORTED = 2  # For a change that shows in no report.
MOST_ATTEMPTS = 7  # With pauses that double, the last comes when the kubelet is due by itself.


class Reader(NamedTuple):
    """A Pod that was there when a config of its changed."""

    pod: ProxyPod
    changes: str  # A digest.
    last: Remount | None
    is_behind: bool  # Its proxy reports something else than the config says.


class Snapshot(NamedTuple):
    readers: list[Reader]
    now: float


async def observe(context: RunContext, key: Key) -> Snapshot:
    configs = await context.find(queries.changed_configs(key))
    if not configs:
        return Snapshot([], context.now)
    parent = configs[0].parent
    pods = await context.find(queries.NAMESERVER_PODS if parent.kind == "DNSConfig" else queries.pods_of(parent))
    readers = []
    for pod in pods:
        its_own = [config for config in configs if pod.uid in config.change.pods]
        if its_own and not is_deleting(pod.obj):
            readers.append(await _observe_reader(context, pod, its_own))
    return Snapshot(readers, context.now)


async def _observe_reader(context: RunContext, pod: ProxyPod, configs: list[ChangedConfig]) -> Reader:
    namespace = context.settings.namespace
    last, state, report = queries.remount_of(pod.name), queries.secret(namespace, pod.name), queries.reported(pod.name)
    secrets = [queries.secret(namespace, config.key.name) for config in configs if config.key.kind == "Secret"]
    await context.prefetch(last, state, report, *secrets)
    secret = await context.first(secrets[0]) if secrets else None
    replica = Replica(0, pod.name, pod, await context.first(state), config=secret)
    changes = fingerprint(sorted((config.uid, config.change.number) for config in configs))
    return Reader(pod, changes, await context.first(last), _is_behind(replica, configs, await context.first(report)))


def _is_behind(replica: Replica, configs: list[ChangedConfig], report: Reported | None) -> bool:
    if replica.asks_for_key:
        return not replica.awaits_key
    if report is None or not replica.is_running:
        return False
    if replica.config and report.advertised != fingerprint(sorted(replica.configured_list("AdvertiseServices"))):
        return True
    return any(config.entries != report.entries for config in configs if config.key.kind == "ConfigMap")


def plan(seen: Snapshot) -> Plan:
    plan = Plan(rest=BATCH_SECONDS)
    for reader in seen.readers:
        last = reader.last
        if last is None or last.changes != reader.changes:
            _annotate(plan, reader, 1, seen.now)
        elif _needs_another(reader, last):
            remaining = last.at + _pause_after(last.attempts) - seen.now
            if remaining > 0:
                plan.look_again(remaining)
            else:
                _annotate(plan, reader, last.attempts + 1, seen.now)
    return plan


def _needs_another(reader: Reader, last: Remount) -> bool:
    if reader.is_behind:
        return last.attempts < MOST_ATTEMPTS
    return not last.was_behind and last.attempts < ATTEMPTS_UNREPORTED


def _pause_after(attempts: int) -> float:
    return FIRST_PAUSE * 2.0 ** max(attempts - 1, 0)


def _annotate(plan: Plan, reader: Reader, attempts: int, now: float) -> None:
    """As an aside, so that one Pod's refusal holds up no other."""
    record = Remount(reader.changes, attempts, round(now, 3), reader.is_behind)
    plan.aside(Patch(reader.pod.obj, {"metadata": {"annotations": {well_known.REMOUNT: to_json(record)}}}))
    plan.look_again(_pause_after(attempts))
