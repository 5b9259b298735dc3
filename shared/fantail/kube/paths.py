"""Where objects live in the Kubernetes API."""

from collections.abc import Mapping
from typing import Protocol
from urllib.parse import quote

from fantail.objects import Key


class ApiResource(Protocol):
    @property
    def api_version(self) -> str: ...

    @property
    def plural(self) -> str: ...


ApiResources = Mapping[str, ApiResource]  # By kind.


def path_of(key: Key, resource: ApiResource) -> str:
    """An object's URL path. Without a name it is the collection, and without a namespace it spans them all."""
    root = "apis" if "/" in resource.api_version else "api"
    path = f"/{root}/{resource.api_version}"
    if key.namespace:
        path += f"/namespaces/{quote(key.namespace, safe='')}"
    path += f"/{resource.plural}"
    return f"{path}/{quote(key.name, safe='')}" if key.name else path
