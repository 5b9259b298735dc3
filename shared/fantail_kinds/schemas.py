"""Turn msgspec types into the structural schemas that CRDs require.

msgspec's own JSON Schema has references, nullable unions and a default for every field, and a CRD wants none of them.
"""

import functools
import json
from pathlib import Path
from typing import Any

from msgspec import inspect

Schema = dict[str, Any]

# Written by `python -m fantail_sandbox.openapi`.
EMBEDDED_FILE = Path(__file__).with_name("embedded.json")

_SCALARS: dict[type[inspect.Type], str] = {
    inspect.StrType: "string",
    inspect.IntType: "integer",
    inspect.BoolType: "boolean",
}


def describe(annotation: Any) -> Schema:
    """Give a type's schema, with a `$ref` in place of each embedded Kubernetes type."""
    return _describe(inspect.type_info(annotation))


def inline(node: Any) -> Any:
    """Copy a schema, replacing each `$ref` with the Kubernetes definition that it names."""
    if isinstance(node, list):
        return [inline(item) for item in node]
    if not isinstance(node, dict):
        return node
    referred = inline(_embedded()[node["$ref"]]) if "$ref" in node else {}
    return referred | {key: inline(value) for key, value in node.items() if key != "$ref"}


@functools.cache
def _embedded() -> dict[str, Schema]:
    definitions: dict[str, Schema] = json.loads(EMBEDDED_FILE.read_bytes())
    return definitions


def _describe(info: inspect.Type) -> Schema:
    match info:
        case inspect.Metadata(extra={"definition": name}):
            return {"$ref": name} | (info.extra_json_schema or {})
        case inspect.Metadata():
            return _describe(info.type) | (info.extra_json_schema or {})
        case inspect.UnionType(types=(present, inspect.NoneType())):
            return _describe(present)
        case inspect.ListType():
            return {"type": "array", "items": _describe(info.item_type)}
        case inspect.DictType():
            return {"type": "object", "additionalProperties": _describe(info.value_type)}
        case inspect.StructType():
            return _describe_struct(info)
        case _:
            return {"type": _SCALARS[type(info)]}


def _describe_struct(struct: inspect.StructType) -> Schema:
    schema: Schema = {"type": "object", "properties": {f.encode_name: _describe(f.type) for f in struct.fields}}
    if required := sorted(f.encode_name for f in struct.fields if f.required):
        schema["required"] = required
    return schema
