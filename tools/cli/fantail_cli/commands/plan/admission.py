"""What the API server would do with a manifest: check it against its schema, drop nulls, and fill in defaults."""

import functools
import ipaddress
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from fantail import validation
from fantail.objects import Object, dig, to_json
from fantail_cli.commands.plan.documents import Field
from fantail_cli.spelling import hint
from fantail_kinds.crds import definitions
from fantail_kinds.schemas import Schema


class Fault(NamedTuple):
    field: Field
    message: str
    is_error: bool = True


def _object(*required: str, others: str = "", **properties: Schema) -> Schema:
    """`others` names the fields that no planner reads."""
    return {"type": "object", "required": required, "properties": {name: {} for name in others.split()} | properties}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _one_of(default: str, *others: str) -> Schema:
    return {"type": "string", "enum": [default, *others], "default": default}


_TEXT: Schema = {"type": "string"}
_PORT: Schema = {"type": "integer", "minimum": 1, "maximum": 65535}
_TEXTS = {"type": "object", "additionalProperties": _TEXT}
_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NAME = "be small letters and digits, with hyphens between them"
_METADATA = _object(
    "name",
    name={"type": "string", "maxLength": 253, "pattern": rf"^{_LABEL}(\.{_LABEL})*$", "means": _NAME},
    namespace={"type": "string", "maxLength": 63, "pattern": f"^({_LABEL})?$", "means": _NAME},
    labels=_TEXTS,
    annotations=_TEXTS,
    others="generateName selfLink uid resourceVersion generation creationTimestamp deletionTimestamp"
    " deletionGracePeriodSeconds ownerReferences finalizers managedFields",
)
_SERVICE_PORT = _object(
    "port",
    name=_TEXT,
    port=_PORT,
    protocol=_one_of("TCP", "UDP", "SCTP"),
    appProtocol=_TEXT,
    nodePort=_PORT | {"minimum": 0},
    others="targetPort",
)
_SERVICE = _object(
    type=_one_of("ClusterIP", "NodePort", "LoadBalancer", "ExternalName"),
    ports=_list(_SERVICE_PORT) | {"default": []},
    selector=_TEXTS,
    clusterIP=_TEXT,
    clusterIPs=_list(_TEXT),
    ipFamilies=_list({"type": "string", "enum": ["IPv4", "IPv6"]}),
    externalName=_TEXT,
    loadBalancerClass=_TEXT,
    healthCheckNodePort=_PORT | {"minimum": 0},
    others="allocateLoadBalancerNodePorts externalIPs externalTrafficPolicy internalTrafficPolicy ipFamilyPolicy"
    " loadBalancerIP loadBalancerSourceRanges publishNotReadyAddresses sessionAffinity sessionAffinityConfig"
    " trafficDistribution",
)
_BACKEND = _object(service=_object("name", "port", name=_TEXT, port=_object(name=_TEXT, number=_PORT)), resource={})
_PATH_TYPE = {"type": "string", "enum": ["Exact", "Prefix", "ImplementationSpecific"]}
_PATH = _object("backend", "pathType", path=_TEXT, pathType=_PATH_TYPE, backend=_BACKEND)
_INGRESS = _object(
    ingressClassName=_TEXT,
    defaultBackend=_BACKEND,
    tls=_list(_object(hosts=_list(_TEXT), secretName=_TEXT)),
    rules=_list(_object(host=_TEXT, http=_object("paths", paths=_list(_PATH)))),
)
_TYPES: dict[str, tuple[type, str]] = {
    "object": (dict, "a mapping"),
    "array": (list, "a list"),
    "string": (str, "text"),
    "integer": (int, "a whole number"),
    "boolean": (bool, "true or false"),
}


def _routes(spec: Object) -> bool:
    return "subnetRouter" in spec or spec.get("exitNode") is True


# The CRDs' CEL rules, by their messages. Those that compare with an older object cannot apply to a file.
RULES: dict[str, Callable[[Object], bool]] = {
    "A Connector needs to have at least one of exit node, subnet router or app connector configured.": (
        lambda spec: _routes(spec) or "appConnector" in spec
    ),
    "The appConnector field is mutually exclusive with exitNode and subnetRouter fields.": (
        lambda spec: not (_routes(spec) and "appConnector" in spec)
    ),
    "The hostname field cannot be specified when replicas is greater than 1.": (
        lambda spec: not ("hostname" in spec and spec.get("replicas", 0) > 1)
    ),
    "The hostname and hostnamePrefix fields are mutually exclusive.": (
        lambda spec: not ("hostname" in spec and "hostnamePrefix" in spec)
    ),
    "spec.aws.elasticIPs must contain at least one entry per replica": (
        lambda spec: (ips := dig(spec, "aws", "elasticIPs")) is None or len(ips) >= spec.get("replicas", 1)
    ),
    "ServiceMonitor can only be enabled if metrics are enabled": (
        lambda metrics: not (dig(metrics, "serviceMonitor", "enable") and not metrics.get("enable"))
    ),
    "S3 storage must be used when deploying multiple Recorder replicas": (
        lambda spec: spec.get("replicas", 1) <= 1 or dig(spec, "storage", "s3") is not None
    ),
}


@functools.cache
def schemas() -> dict[str, Schema]:
    specs = {"Service": _SERVICE, "Ingress": _INGRESS}
    for crd in (definition["spec"] for definition in definitions()):
        specs[crd["names"]["kind"]] = crd["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    return {
        kind: _object("metadata", "spec", metadata=_METADATA, spec=spec, others="apiVersion kind status")
        for kind, spec in specs.items()
    }


def admit(obj: Object) -> tuple[Object, list[Fault]]:
    """A copy with its defaults, which only counts if none of the faults is an error."""
    faults: list[Fault] = []
    admitted: Object = _check(obj, schemas()[obj["kind"]], (), faults)
    if not any(fault.is_error for fault in faults):
        faults += _beyond_schema(admitted)
    return admitted, faults


def _beyond_schema(obj: Object) -> Iterator[Fault]:
    meta, spec = obj["metadata"], obj["spec"]
    for field, rule in (("labels", validation.label_problems), ("annotations", validation.annotation_problems)):
        for name, value in meta.get(field, {}).items():
            yield from (Fault(("metadata", field, name), text.lstrip(": ")) for text in rule("", {name: value}))
    if obj["kind"] != "Service":
        return
    if spec["type"] == "ExternalName" and not spec.get("externalName"):
        yield Fault(("spec", "externalName"), "is required for this type; any name will do until the operator sets it")
    if spec["type"] != "ExternalName" and not spec["ports"] and spec.get("clusterIP") != "None":
        yield Fault(("spec", "ports"), "is required")
    if spec["type"] != "LoadBalancer" and "loadBalancerClass" in spec:
        yield Fault(("spec", "loadBalancerClass"), "may only be set where spec.type is LoadBalancer")
    for index, port in enumerate(spec["ports"]):
        if len(spec["ports"]) > 1 and not port.get("name"):
            yield Fault(("spec", "ports", index, "name"), "is required where there are several ports")


def _check(value: Any, schema: Schema, field: Field, faults: list[Fault]) -> Any:
    if problem := _wrong_type(value, schema) or next(_wrong_values(value, schema), ""):
        faults.append(Fault(field, problem))
    elif schema.get("type") == "array":
        value = [_check(item, schema["items"], (*field, index), faults) for index, item in enumerate(value)]
        faults += _repeats(value, schema, field)
    elif schema.get("type") == "object":
        before, value = len(faults), _check_members(value, schema, field, faults)
        rules = [rule["message"] for rule in schema.get("x-kubernetes-validations", []) if len(faults) == before]
        faults += [Fault(field, message) for message in rules if message in RULES and not RULES[message](value)]
    return value


def _check_members(value: Object, schema: Schema, field: Field, faults: list[Fault]) -> Object:
    known, anything = schema.get("properties", {}), schema.get("additionalProperties")
    defaults = {name: member["default"] for name, member in known.items() if "default" in member}
    checked = {}
    for name, member in (defaults | {name: member for name, member in value.items() if member is not None}).items():
        if name in known or anything:
            checked[name] = _check(member, known.get(name, anything), (*field, name), faults)
        else:
            advice = "; replace the no-break spaces with plain ones" if "\xa0" in name else hint(name, known)
            faults.append(Fault((*field, name), f"unknown field{advice}"))
    faults += [Fault((*field, name), "is required") for name in schema.get("required", ()) if name not in checked]
    return checked


def _wrong_type(value: Any, schema: Schema) -> str:
    if schema.get("x-kubernetes-int-or-string"):
        return "" if type(value) in (int, str) else f"must be a whole number or text, not {_described(value)}"
    if "type" not in schema or type(value) is _TYPES[schema["type"]][0]:
        return ""
    advice = "; put it in quotes" if schema["type"] == "string" and type(value) in (bool, int, float) else ""
    return f"must be {_TYPES[schema['type']][1]}, not {_described(value)}{advice}"


def _described(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return validation.quote(value) if isinstance(value, str) else to_json(value)


def _wrong_values(value: Any, schema: Schema) -> Iterator[str]:
    if "enum" in schema and value not in schema["enum"]:
        yield f"must be one of {', '.join(schema['enum'])}, not {_described(value)}{hint(value, schema['enum'])}"
    if type(value) is int:
        bits = 31 if schema.get("format") == "int32" else 63
        low, high = schema.get("minimum", -(2**bits)), schema.get("maximum", 2**bits - 1)
        if not low <= value <= high:
            yield f"must be {f'at least {low}' if value < low else f'at most {high}'}, not {value}"
    if isinstance(value, list) and len(value) < schema.get("minItems", 0):
        yield f"must have at least {schema['minItems']} entries"
    if not isinstance(value, str):
        return
    if not schema.get("minLength", 0) <= len(value) <= schema.get("maxLength", len(value)):
        yield f"must have from {schema.get('minLength', 0)} to {schema.get('maxLength', 'any number of')} characters"
    # Unlike Go's, Python's `$` lets a final newline pass.
    if "pattern" in schema and not re.search(re.sub(r"\$$", r"\\Z", schema["pattern"]), value):
        yield f"{_described(value)} must {schema.get('means') or 'match ' + schema['pattern']}"
    if schema.get("format") == "cidr" and not _is_cidr(value):
        yield f"must be a range such as 10.0.0.0/24, not {_described(value)}"


def _is_cidr(text: str) -> bool:
    try:
        ipaddress.ip_network(text, strict=False)
    except ValueError:
        return False
    return text.rpartition("/")[2].isdecimal() and "/" in text


def _repeats(items: list[Any], schema: Schema, field: Field) -> Iterator[Fault]:
    if schema.get("x-kubernetes-list-type") not in ("set", "map"):
        return
    keys, seen = schema.get("x-kubernetes-list-map-keys"), dict[str, int]()
    for index, item in enumerate(items):
        if (first := seen.setdefault(to_json([dig(item, key) for key in keys] if keys else item), index)) != index:
            yield Fault((*field, index), f"repeats entry {first}")
