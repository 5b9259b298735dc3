"""The `fantail/` annotations that users write. Each turns on something that the official operator lacks."""

from typing import Literal, get_args

import msgspec

from fantail import validation
from fantail.objects import Object, annotations_of

# On a ProxyClass.
ENDPOINT_SOURCE = "fantail/endpoint-source"
BALANCER_CLASS = "fantail/load-balancer-class"
BALANCER_ANNOTATIONS = "fantail/load-balancer-annotations"
SAFE_ROLLOUTS = "fantail/safe-rollouts"
ROLLOUT_BATCH = "fantail/rollout-batch"

NODE_ADDRESS = "fantail/external-address"  # On a Node.
APP_PROTOCOL = "fantail/app-protocol"  # On an Ingress.
CONTROL_API = "fantail/control-api"  # On a Tailnet.

_CLASS_OPTIONS = (ENDPOINT_SOURCE, BALANCER_CLASS, BALANCER_ANNOTATIONS, SAFE_ROLLOUTS, ROLLOUT_BATCH)
KNOWN = (*_CLASS_OPTIONS, NODE_ADDRESS, APP_PROTOCOL, CONTROL_API)

LARGEST_BATCH = 1000

EndpointSource = Literal["", "external-ip", "internal-ip", "node-annotation", "load-balancer"]


class ClassOptions(msgspec.Struct, frozen=True, omit_defaults=True):
    endpoint_source: EndpointSource = ""
    balancer_class: str = ""
    balancer_annotations: dict[str, str] = {}
    safe_rollouts: bool = False
    rollout_batch: int | None = None  # None leaves it to the setting, and 0 is all at once.


def read(proxy_class: Object) -> tuple[ClassOptions, list[str]]:
    """A class's options, and what is wrong with them."""
    given, problems = annotations_of(proxy_class), list[str]()

    def check(name: str, is_valid: object, wanted: str) -> bool:
        if name in given and not is_valid:
            problems.append(f"the annotation {name} must be {wanted}, not {validation.quote(given[name])}")
        return name in given and bool(is_valid)

    sources = get_args(EndpointSource)
    source: EndpointSource = next((known for known in sources if known == given.get(ENDPOINT_SOURCE)), "")
    check(ENDPOINT_SOURCE, source, f"one of {', '.join(sources[1:])}")
    if source not in ("", "load-balancer") and "staticEndpoints" not in (proxy_class.get("spec") or {}):
        problems.append(f"{ENDPOINT_SOURCE}: {source} needs the ports in spec.staticEndpoints")
    check(SAFE_ROLLOUTS, given.get(SAFE_ROLLOUTS) in ("true", "false"), "true or false")
    batch = given.get(ROLLOUT_BATCH, "")
    is_count = batch.isascii() and batch.isdecimal() and len(batch) < 5 and int(batch) <= LARGEST_BATCH
    has_batch = check(ROLLOUT_BATCH, is_count, f"a whole number from 0 to {LARGEST_BATCH}")
    annotations = _string_map(given.get(BALANCER_ANNOTATIONS, "{}"))
    check(BALANCER_ANNOTATIONS, annotations is not None, "a JSON object of strings")
    problems += validation.annotation_problems(BALANCER_ANNOTATIONS, annotations or {})
    safe = given.get(SAFE_ROLLOUTS) == "true"
    found = ClassOptions(
        source, given.get(BALANCER_CLASS, ""), annotations or {}, safe, int(batch) if has_batch else None
    )
    return found, problems


def _string_map(text: str) -> dict[str, str] | None:
    try:
        return msgspec.json.decode(text, type=dict[str, str])
    except (msgspec.DecodeError, RecursionError):
        return None
