"""Pods, why they do not run, and the Nodes under them."""

from fantail import queries, well_known
from fantail.objects import Key, Object, annotations_of, dig, is_deleting, labels_of, name_of, non_empty, pick
from fantail.redaction import redact
from fantail.settings import ProxySettings
from fantail_watcher.cache import WHOLE, Part, Projection
from fantail_watcher.projections.children import by_name, stranger

_ORDINARY_WAITS = (None, "ContainerCreating", "PodInitializing")


def pod(obj: Object, _settings: ProxySettings) -> Projection | None:
    if _is_official_operator(obj):
        return Projection({WHOLE: Part({"name": name_of(obj)}, (queries.OFFICIAL_PODS,))})
    parent, status = well_known.parent_of(obj), obj.get("status") or {}
    if not parent and labels_of(obj).get("app") != "nameserver":
        return None
    states = {condition["type"]: condition["status"] for condition in status.get("conditions") or []}
    gates = [gate["conditionType"] for gate in obj["spec"].get("readinessGates") or []]
    # A gate keeps a healthy Pod from being Ready until it gets traffic, so Ready says nothing then.
    failing = states.get("ContainersReady" if gates else "Ready") == "False"
    dead = is_deleting(obj) or failing or status.get("phase") in ("Failed", "Succeeded")
    vitals = {"ips": [entry["ip"] for entry in status.get("podIPs") or []], "dead": dead}
    details = non_empty(
        trouble=_trouble(status),
        ready=states.get("Ready") == "True",
        revision=labels_of(obj).get("controller-revision-hash"),
        closedGates=[gate for gate in gates if states.get(gate) != "True"],
    )
    family = queries.children_of(parent) if parent else queries.NAMESERVER_PODS
    body = stranger(obj) | {"facts": vitals | details}
    parts = {WHOLE: Part(body, (by_name(obj), family))}
    if not parent or parent.kind != "ProxyGroup":
        return Projection(parts)
    parts["replica"] = Part(stranger(obj) | {"facts": vitals}, (queries.replicas_of(parent.name),))
    if "closedGates" in details:  # Opening one rewrites the whole list.
        body["status"] = {"conditions": status.get("conditions") or []}
    wakes = (Key("Gates", "", parent.name),) if "closedGates" in details else ()
    return Projection(parts, wakes, carries_traffic=not dead and bool(vitals["ips"]))


def _is_official_operator(obj: Object) -> bool:
    if labels_of(obj).get("app") != "operator" or dig(obj, "status", "phase") in ("Failed", "Succeeded"):
        return False
    container = obj["spec"]["containers"][0]
    variables = {variable["name"] for variable in container.get("env") or []}
    return "k8s-operator" in container.get("image", "") or "OPERATOR_INITIAL_TAGS" in variables


def _trouble(status: Object) -> str:
    """Completes "Pod x ..."."""
    for condition in status.get("conditions") or []:
        if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
            return _described("cannot be scheduled", condition)
    for container in (status.get("initContainerStatuses") or []) + (status.get("containerStatuses") or []):
        waiting = dig(container, "state", "waiting") or {}
        if waiting.get("reason") == "CrashLoopBackOff":  # Its message changes with every restart.
            ending = dig(container, "lastState", "terminated") or {}
            details = [f"exit code {ending['exitCode']}", ending.get("reason"), ending.get("message")] if ending else []
            cause = {"reason": "CrashLoopBackOff", "message": ", ".join(filter(None, details))}
            return _described(f"keeps crashing in container {container['name']}", cause)
        if waiting.get("reason") not in _ORDINARY_WAITS:
            return _described(f"cannot start container {container['name']} of image {container.get('image')}", waiting)
    return _described("has failed", status) if status.get("phase") == "Failed" else ""


def _described(what: str, cause: Object) -> str:
    return redact(": ".join(filter(None, [what, cause.get("reason"), cause.get("message")])))


def refusal(event: Object, _settings: ProxySettings) -> Projection | None:
    about = event["involvedObject"]
    if event.get("reason") != "FailedCreate" or about.get("kind") != "StatefulSet":
        return None
    body = {"uid": about.get("uid"), "at": event["metadata"].get("creationTimestamp", "")}
    body["message"] = redact(event.get("message", ""))
    return Projection({WHOLE: Part(body, (queries.pod_refusals(about["name"]),))})


def node(obj: Object, _settings: ProxySettings) -> Projection:
    conditions = dig(obj, "status", "conditions") or []
    body = {
        "name": name_of(obj),
        "labels": labels_of(obj),
        "annotations": {name: value for name, value in annotations_of(obj).items() if name.startswith("fantail/")},
        "addresses": [pick(address, "type", "address") for address in dig(obj, "status", "addresses") or []],
        "ready": any((condition["type"], condition["status"]) == ("Ready", "True") for condition in conditions),
    }
    return Projection({WHOLE: Part(body, (queries.every("Node"),))})
