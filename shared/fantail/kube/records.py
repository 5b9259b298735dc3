"""A small value of the whole installation, in a ConfigMap of its own: read live, and written under its version."""

from typing import Generic, TypeVar

from fantail.kube.client import Kube
from fantail.objects import Key, Object, dig, to_json
from fantail.well_known import decode_record

FILE = "record.json"

_Value = TypeVar("_Value")


class Record(Generic[_Value]):
    def __init__(self, kube: Kube, namespace: str, name: str, shape: type[_Value]) -> None:
        self._kube, self._shape = kube, shape
        self._stored: Object | None = None
        self.key = Key("ConfigMap", namespace, name)

    async def read(self) -> _Value:
        self._stored = await self._kube.get(self.key)
        return decode_record(dig(self._stored, "data", FILE), self._shape) or self._shape()

    async def write(self, value: _Value) -> None:
        """Raises `Conflict` if it has changed since it was read."""
        data = {FILE: to_json(value)}
        if self._stored:
            unchanged = {"resourceVersion": self._stored["metadata"]["resourceVersion"]}
            self._stored = await self._kube.patch(self.key, {"metadata": unchanged, "data": data})
        else:
            metadata = {"namespace": self.key.namespace, "name": self.key.name}
            new = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
            self._stored = await self._kube.create(new)
