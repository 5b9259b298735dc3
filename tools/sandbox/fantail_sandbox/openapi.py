"""Refresh the schemas of the Kubernetes types that the CRDs embed, from an API server's OpenAPI v3.

    python -m fantail_sandbox.openapi KUBECONFIG
    deploy/render

The official CRDs embed the types of Kubernetes 1.34, so use a server of that release.
"""

import argparse
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kubernetes import config

from fantail_kinds import schemas
from fantail_kinds.registry import CUSTOM
from fantail_kinds.schemas import Schema

# Prose, and keywords that the official CRDs leave out or that no CRD may have.
DROPPED = frozenset({"description", "enum", "x-kubernetes-unions"})

# OpenAPI calls a quantity "string or number". A CRD can only say "integer or string", with a pattern.
QUANTITY_NAME = "io.k8s.apimachinery.pkg.api.resource.Quantity"
DECIMAL = r"(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))"
QUANTITY: Schema = {
    "anyOf": [{"type": "integer"}, {"type": "string"}],
    "pattern": f"^{DECIMAL}(([KMGTPE]i)|[numkMGTPE]|([eE]{DECIMAL}))?$",
    "x-kubernetes-int-or-string": True,
}


def fetch(kubeconfig: Path) -> dict[str, Schema]:
    """Download the definitions of the core API group."""
    with config.new_client_from_config(str(kubeconfig), persist_config=False) as client:
        request = client.param_serialize("GET", "/openapi/v3/api/v1", auth_settings=["BearerToken"])
        response = client.call_api(*request, _request_timeout=30)
        body = response.read()
    if response.status != 200:
        raise SystemExit(f"The API server answered {response.status} {response.reason} for its OpenAPI document.")
    published: dict[str, Schema] = json.loads(body)["components"]["schemas"]
    return published


def extract(published: Mapping[str, Schema], roots: set[str]) -> dict[str, Schema]:
    """Pick these definitions and all that they refer to, in the form that a CRD needs."""
    found: dict[str, Schema] = {}
    waiting = set(roots)
    while waiting:
        name = waiting.pop()
        found[name] = QUANTITY if name == QUANTITY_NAME else _simplify(published[name])
        waiting |= set(_references(found[name])) - found.keys()
    return found


def _simplify(schema: Schema, *, optional: bool = False) -> Schema:
    result = {key: value for key, value in schema.items() if key not in DROPPED}
    # OpenAPI gives Go's zero values as defaults. In a CRD they would fill in what is required or absent.
    if not optional or result.get("default") == {}:
        result.pop("default", None)
    if "allOf" in result:
        [wrapped] = result.pop("allOf")
        result |= wrapped
    if "$ref" in result:
        result["$ref"] = result["$ref"].rpartition("/")[2]
    if "required" in result:
        result["required"] = sorted(result["required"])
    if "properties" in result:
        required = result.get("required", ())
        result["properties"] = {
            name: _simplify(child, optional=name not in required) for name, child in result["properties"].items()
        }
    return result | {key: _simplify(result[key]) for key in ("items", "additionalProperties") if key in result}


def _references(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        for key, child in node.items():
            yield from [child] if key == "$ref" else _references(child)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kubeconfig", type=Path)
    kubeconfig = parser.parse_args().kubeconfig
    roots = {name for kind in CUSTOM.values() for name in _references(schemas.describe(kind.spec))}
    found = extract(fetch(kubeconfig), roots)
    schemas.EMBEDDED_FILE.write_text(json.dumps(found, indent=1, sort_keys=True) + "\n")
    print(f"Wrote {len(found)} definitions to {schemas.EMBEDDED_FILE}")


if __name__ == "__main__":
    main()
