"""What the API server would do with a manifest: drop nulls, fill in defaults, and check its schema and rules."""

import functools
from typing import Any, NamedTuple

from fantail.objects import Object
from fantail_cli.commands.plan import builtin_schemas, cel_rules
from fantail_cli.commands.plan.documents import Field
from fantail_cli.commands.plan.schema_validator import SchemaValidator
from fantail_kinds.crds import definitions
from fantail_kinds.schemas import Schema


class Fault(NamedTuple):
    field: Field
    message: str
    is_error: bool = True


@functools.cache
def schemas() -> dict[str, Schema]:
    specs = dict(builtin_schemas.SPECS)
    for definition in definitions():
        crd = definition["spec"]
        root = crd["versions"][0]["schema"]["openAPIV3Schema"]
        specs[crd["names"]["kind"]] = root["properties"]["spec"]
    return {kind: builtin_schemas.manifest_with(spec) for kind, spec in specs.items()}


def admit(obj: Object) -> tuple[Object, list[Fault]]:
    """A copy with its defaults, which only counts if none of the faults is an error."""
    schema = schemas()[obj["kind"]]
    admitted: Object = _defaulted(obj, schema)
    found = _validator(obj["kind"]).faults(admitted)
    found += cel_rules.faults(admitted, schema, invalid=[field for field, _ in found])
    if not found:
        found += builtin_schemas.faults_beyond_schema(admitted)
    return admitted, [Fault(field, message) for field, message in found]


@functools.cache
def _validator(kind: str) -> SchemaValidator:
    return SchemaValidator(schemas()[kind])


def _defaulted(value: Any, schema: Schema) -> Any:
    """A copy with defaults and without null fields. JSON Schema only judges a value, and never changes it."""
    if isinstance(value, list) and "items" in schema:
        return [_defaulted(item, schema["items"]) for item in value]
    if not isinstance(value, dict) or schema.get("type") != "object":
        return value
    known = schema.get("properties", {})
    other = schema.get("additionalProperties", {})
    defaults = {name: member["default"] for name, member in known.items() if "default" in member}
    written = {name: member for name, member in value.items() if member is not None}
    return {name: _defaulted(member, known.get(name, other)) for name, member in (defaults | written).items()}
