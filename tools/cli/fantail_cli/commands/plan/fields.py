"""Paths into a manifest."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from fantail.problems import Field

NAME: Field = ("metadata", "name")
NAMESPACE: Field = ("metadata", "namespace")


class FieldSet(frozenset[Field]):
    """For fields that many others are compared with."""

    @functools.cached_property
    def holders(self) -> set[Field]:
        """These, and every field that holds one."""
        return {holder for field in self for holder in _down_to(field)}


def overlaps(field: Field, others: Iterable[Field]) -> bool:
    """Whether it is one of the others, or holds one, or is inside one."""
    known = others if isinstance(others, FieldSet) else FieldSet(others)
    return bool(known) and (field in known.holders or not known.isdisjoint(_down_to(field)))


def _down_to(field: Field) -> list[Field]:
    return [field[:length] for length in range(len(field) + 1)]


def leaves(value: Any, field: Field = ()) -> Iterator[tuple[Field, Any]]:
    """Every value that has no other inside it."""
    if value and isinstance(value, dict):
        for name, member in value.items():
            yield from leaves(member, (*field, name))
    elif value and isinstance(value, list):
        for index, item in enumerate(value):
            yield from leaves(item, (*field, index))
    else:
        yield field, value


def shown(field: Field) -> str:
    def part(name: str | int) -> str:
        return f".{name}" if isinstance(name, str) and name.isidentifier() else f"[{str(name)[:200]}]"

    return "".join(map(part, field)).removeprefix(".")
