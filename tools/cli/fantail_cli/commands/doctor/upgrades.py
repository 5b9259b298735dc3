"""An upgrade that has not gone through. The old Pods go on working, so nothing else would show it."""

from collections.abc import Mapping

from fantail import agreement, settings
from fantail.objects import dig
from fantail_cli.commands.doctor.results import Result, describing, some
from fantail_cli.installed import Deployed, without_pod_only


def unfinished(deployed: Deployed, running: Mapping[str, str]) -> Result | None:
    """`running` holds the active watcher's settings, if it tells them."""
    status = deployed.deployment.get("status", {})
    old_pods = status.get("replicas", 0) - status.get("updatedReplicas", 0)
    if old_pods <= 0:
        return None
    detail = f"{deployed.key} has not finished its rollout, and keeps {old_pods} of its old Pods"
    try:
        changes = _changes(deployed, running)
    except settings.BadSetting as error:
        return Result("failed", f"{detail}: {error}", "correct that setting")
    if changes:
        detail += f"; it asks for {some(changes)}"
    is_overdue = any(dig(one, "reason") == "ProgressDeadlineExceeded" for one in status.get("conditions", []))
    return Result("failed" if changes or is_overdue else "warning", detail, describing(deployed))


def _changes(deployed: Deployed, running: Mapping[str, str]) -> list[str]:
    declared = without_pod_only(deployed.variables)
    asked = agreement.variables_of(settings.load(declared | {"OPERATOR_NAMESPACE": deployed.home}).proxies)
    return [
        f"{name} {asked[name]!r}, where the active watcher has {running[name]!r}"
        for name in sorted(asked.keys() & running.keys())
        if declared.get(name) and asked[name] != running[name]  # A value from a Secret is not known here.
    ]
