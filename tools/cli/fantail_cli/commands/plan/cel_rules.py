"""Evaluates the CEL rules that a CRD's schema carries."""

import functools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from fantail_cli.commands.plan.documents import Field
from fantail_kinds.schemas import Schema

if TYPE_CHECKING:
    import celpy


def faults(obj: Any, schema: Schema, invalid: Iterable[Field]) -> Iterator[tuple[Field, str]]:
    """A rule relies on its value's types, so it is skipped where that value has an `invalid` field."""
    skipped = {field[:length] for field in invalid for length in range(len(field) + 1)}
    for field, value, rule in _rules(obj, schema, ()):
        if field not in skipped and not _holds(rule["rule"], value):
            yield field, rule["message"]


def _rules(value: Any, schema: Schema, field: Field) -> Iterator[tuple[Field, Any, dict[str, str]]]:
    for rule in schema.get("x-kubernetes-validations", []):
        if "oldSelf" not in rule["rule"]:  # A file has no older object to compare with.
            yield field, value, rule
    if isinstance(value, list) and "items" in schema:
        for index, item in enumerate(value):
            yield from _rules(item, schema["items"], (*field, index))
    elif isinstance(value, dict) and schema.get("type") == "object":
        known = schema.get("properties", {})
        other = schema.get("additionalProperties", {})
        for name, member in value.items():
            yield from _rules(member, known.get(name, other), (*field, name))


def _holds(rule: str, value: Any) -> bool:
    # celpy is slow to load, and most manifests have no rule.
    from celpy.adapter import json_to_cel
    from celpy.evaluation import CELEvalError

    try:
        return bool(_program(rule).evaluate({"self": json_to_cel(value)}))
    except CELEvalError:  # The API server also refuses an object for which a rule has no answer.
        return False


@functools.cache
def _program(rule: str) -> "celpy.Runner":
    import celpy

    environment = celpy.Environment()
    return environment.program(environment.compile(rule))
