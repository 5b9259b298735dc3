"""Annotations that carry a field's CRD schema, and the fields that several kinds share.

The API server enforces these constraints. Decoding does not, so that planners can word their own messages.
"""

from typing import Annotated, Any

from msgspec import Meta, Struct


def schema(**keywords: Any) -> Meta:
    """Add OpenAPI keywords to a field."""
    return Meta(extra_json_schema=keywords)


def doc(description: str, **keywords: Any) -> Meta:
    """Describe a field for `kubectl explain`, with any further OpenAPI keywords."""
    return schema(description=description, **keywords)


def rules(*checks: tuple[str, str]) -> Meta:
    """Add CEL checks, each a rule and the message that its failure gives."""
    return Meta(extra_json_schema={"x-kubernetes-validations": [{"rule": r, "message": m} for r, m in checks]})


def immutable(what: str) -> Meta:
    return rules(("self == oldSelf", f"{what} is immutable"))


def keyed_by(*keys: str) -> Meta:
    """Declare which fields identify the entries of a list."""
    return Meta(extra_json_schema={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": list(keys)})


def embedded(name: str) -> Meta:
    """Mark a plain dict as standing for a core/v1 definition of Kubernetes' OpenAPI."""
    return Meta(extra={"definition": f"io.k8s.api.core.v1.{name}"})


ATOMIC_LIST = Meta(extra_json_schema={"x-kubernetes-list-type": "atomic"})
REPLICA_COUNT = schema(format="int32", minimum=0)


class Condition(Struct, frozen=True, kw_only=True, rename="camel"):
    type: Annotated[
        str,
        doc(
            "What the condition is about.",
            maxLength=316,
            pattern=r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?"
            r"(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$",
        ),
    ]
    status: Annotated[str, doc("Whether the condition holds.", enum=["True", "False", "Unknown"])]
    reason: Annotated[
        str,
        doc("The cause, as one word.", minLength=1, maxLength=1024, pattern="^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$"),
    ]
    message: Annotated[str, doc("The cause, for people.", maxLength=32768)]
    last_transition_time: Annotated[str, doc("When the status last flipped.", format="date-time")]
    observed_generation: Annotated[int, doc("The generation that was judged.", format="int64", minimum=0)] = 0


class EnvVar(Struct, frozen=True, kw_only=True):
    name: Annotated[str, doc("The variable's name.", pattern="^[-._a-zA-Z][-._a-zA-Z0-9]*$")]
    value: Annotated[str, doc("Its value, in which $(NAME) expands to an earlier variable.")] = ""


Conditions = Annotated[list[Condition], doc("What is ready, wrong or awaited, and why."), keyed_by("type")]
Tags = Annotated[
    list[Annotated[str, schema(pattern="^tag:[a-zA-Z][a-zA-Z0-9-]*$")]],
    doc("Tags for new devices, in place of the operator's defaults. The operator's own tag must own them."),
]
HostnamePrefix = Annotated[
    str, doc("Each replica's hostname is this prefix followed by its ordinal.", pattern="^[a-z0-9][a-z0-9-]{0,61}$")
]
ProxyClassName = Annotated[str, doc("The ProxyClass that customises the Pods.")]
TailnetName = Annotated[str, doc("The Tailnet to join; the operator's own if unset. It cannot be changed.")]
DeviceHostname = Annotated[str, doc("The device's MagicDNS name.")]
TailnetIPs = Annotated[list[str], doc("The device's addresses in the tailnet.")]

Annotations = Annotated[dict[str, str], doc("Annotations to add.")]
NodeSelector = Annotated[dict[str, str], doc("Labels that a node must have to run the Pods.")]
Env = Annotated[list[EnvVar], doc("Environment variables, placed after the operator's so that they take precedence.")]
Image = Annotated[str, doc("An image to run in place of the default.")]
ImagePullPolicy = Annotated[str, doc("When to pull the image.", enum=["Always", "Never", "IfNotPresent"])]

Affinity = Annotated[dict[str, Any], embedded("Affinity"), doc("Which nodes and Pods to run near or away from.")]
Tolerations = Annotated[list[Annotated[dict[str, Any], embedded("Toleration")]], doc("Taints that the Pods tolerate.")]
ImagePullSecrets = Annotated[
    list[Annotated[dict[str, Any], embedded("LocalObjectReference")]], doc("Secrets with registry credentials.")
]
PodSecurityContext = Annotated[dict[str, Any], embedded("PodSecurityContext"), doc("The Pods' security context.")]
SecurityContext = Annotated[
    dict[str, Any] | None, embedded("SecurityContext"), doc("Replaces the container's whole security context.")
]
Resources = Annotated[dict[str, Any], embedded("ResourceRequirements"), doc("The container's requests and limits.")]
