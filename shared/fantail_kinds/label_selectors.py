"""Kubernetes' label selector, for a spec that has one."""

from collections.abc import Iterator, Mapping
from typing import Annotated

from msgspec import Struct

from fantail import validation
from fantail.problems import Field
from fantail_kinds.fields import doc

_WITH_VALUES, _WITHOUT_VALUES = ("In", "NotIn"), ("Exists", "DoesNotExist")


class Requirement(Struct, frozen=True, kw_only=True):
    key: Annotated[str, doc("The label.")]
    operator: Annotated[str, doc("In, NotIn, Exists or DoesNotExist.")]
    values: Annotated[list[str], doc("For In and NotIn.")] = []

    def matches(self, labels: Mapping[str, str]) -> bool:
        is_there = labels.get(self.key) in self.values if self.operator in _WITH_VALUES else self.key in labels
        return is_there == (self.operator in ("In", "Exists"))


class LabelSelector(Struct, frozen=True, kw_only=True, rename="camel"):
    match_labels: Annotated[dict[str, str], doc("Labels that must have these values.")] = {}
    match_expressions: Annotated[list[Requirement], doc("Requirements that must all hold.")] = []

    @property
    def keys(self) -> set[str]:
        return {*self.match_labels, *(requirement.key for requirement in self.match_expressions)}

    def matches(self, labels: Mapping[str, str]) -> bool:
        has_labels = self.match_labels.items() <= labels.items()
        return has_labels and all(requirement.matches(labels) for requirement in self.match_expressions)

    def faults(self) -> Iterator[tuple[Field, str]]:
        yield from ((("matchLabels",), fault) for fault in _label_faults(self.match_labels))
        for index, requirement in enumerate(self.match_expressions):
            yield from ((("matchExpressions", index), fault) for fault in _requirement_faults(requirement))


def _requirement_faults(requirement: Requirement) -> Iterator[str]:
    operator = requirement.operator
    if operator not in (*_WITH_VALUES, *_WITHOUT_VALUES):
        yield f"the operator must be In, NotIn, Exists or DoesNotExist, not {validation.quote(operator)}"
    elif bool(requirement.values) != (operator in _WITH_VALUES):
        yield f"the operator {operator} {'takes no' if requirement.values else 'needs'} values"
    for value in requirement.values or [""]:
        yield from _label_faults({requirement.key: value})


def _label_faults(labels: Mapping[str, str]) -> list[str]:
    return [error.lstrip(": ") for error in validation.label_errors("", labels)]
