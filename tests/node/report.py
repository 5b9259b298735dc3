"""What a failure shows. The cluster is gone by the time that somebody reads it."""

from fantail_sandbox.objects import Object, ref
from fantail_sandbox.processes import tail
from fantail_sandbox.real_nodes.world import NodeWorld
from node.scenery import is_ready, summary


def describe(world: NodeWorld) -> list[tuple[str, str]]:
    warnings = [event for event in world.mirror.objects["Event"].values() if event["type"] == "Warning"]
    logs = [log for node in world.nodes for log in sorted(node.folder.glob("log/pods/*/*/*.log"))]
    return [
        ("Pods", "\n".join(map(_state, world.mirror.objects["Pod"].values()))),
        ("Warning Events", "\n".join(map(summary, warnings))),
        *((f"log of {log.parents[1].name}, {log.parent.name}", tail(log, 15)) for log in logs),
    ]


def _state(pod: Object) -> str:
    containers = [entry["state"] for entry in pod["status"].get("containerStatuses", [])]
    return f"{ref(pod)} on {pod['spec'].get('nodeName')}: {'Ready' if is_ready(pod) else 'not Ready'}, {containers}"
