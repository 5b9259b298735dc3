"""The status that a scheduler or kubelet would give a Pod."""

from typing import Literal

from fantail_sandbox.objects import Object, conditions

Trouble = Literal["unschedulable", "image-pull", "crash-loop"]

WAITING = {
    "image-pull": ("ImagePullBackOff", 'Back-off pulling image "{image}"'),
    "crash-loop": ("CrashLoopBackOff", "back-off 5m0s restarting failed container={name}"),
}


def unschedulable(pod: Object) -> Object:
    message = "0/3 nodes are available: 3 Insufficient cpu."
    refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    return {"conditions": _with_conditions(pod, [refusal])}


def on_node(pod: Object, number: int, trouble: Trouble | None) -> Object:
    """`number` picks the addresses of a Pod that has none yet."""
    high, low = divmod(number % 50_000, 200)
    ips = pod["status"].get("podIPs") or [{"ip": f"10.244.{high}.{low + 1}"}, {"ip": f"fd00:244::{number % 50_000:x}"}]
    ready = str(trouble not in WAITING)
    own = {"PodScheduled": "True", "ContainersReady": ready, "Ready": ready}
    return {
        "phase": "Pending" if trouble == "image-pull" else "Running",
        "podIP": ips[0]["ip"],
        "podIPs": ips,
        "conditions": _with_conditions(pod, [_condition(pod, name, status) for name, status in own.items()]),
        "containerStatuses": [_container(container, trouble) for container in pod["spec"]["containers"]],
    }


def shows(actual: object, wanted: object) -> bool:
    """Whether `actual` has all of `wanted`. The API server adds empty fields of its own."""
    if isinstance(actual, dict) and isinstance(wanted, dict):
        return all(shows(actual.get(key), value) for key, value in wanted.items())
    if isinstance(actual, list) and isinstance(wanted, list):
        return len(actual) == len(wanted) and all(map(shows, actual, wanted))
    return actual == wanted


def _condition(pod: Object, name: str, status: str) -> Object:
    """`minReadySeconds` counts from its time."""
    return {"type": name, "status": status, "lastTransitionTime": pod["metadata"]["creationTimestamp"]}


def _with_conditions(pod: Object, own: list[Object]) -> list[Object]:
    """Keeps the conditions of others, such as readiness gates, and the order."""
    return list({entry["type"]: entry for entry in [*conditions(pod), *own]}.values())


def _container(container: Object, trouble: Trouble | None) -> Object:
    status = {"name": container["name"], "image": container["image"], "imageID": ""}
    if trouble not in WAITING:
        return status | {"ready": True, "restartCount": 0, "state": {"running": {}}}
    reason, message = WAITING[trouble]
    waiting = {"reason": reason, "message": message.format_map(container)}
    status |= {"ready": False, "restartCount": 0, "state": {"waiting": waiting}}
    if trouble == "crash-loop":
        status |= {"restartCount": 6, "lastState": {"terminated": {"exitCode": 1, "reason": "Error"}}}
    return status
