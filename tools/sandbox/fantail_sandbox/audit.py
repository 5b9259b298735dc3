"""What everyone but the administrator and Kubernetes itself asked of the API server."""

import json
from pathlib import Path
from typing import NamedTuple

POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived", "ResponseStarted"],
    "rules": [{"level": "None", "users": ["admin", "system:apiserver"]}, {"level": "Metadata"}],
}


class Request(NamedTuple):
    verb: str
    url: str
    name: str  # The object's, which the URL of a creation lacks.
    user: str
    status: int

    @property
    def is_write(self) -> bool:
        """Leases, dry runs, TokenRequests and access reviews change nothing that a user sees."""
        path, _, query = self.url.partition("?")
        harmless = "/leases" in path or path.endswith(("/token", "reviews")) or "dryRun" in query
        return self.verb not in ("get", "list", "watch") and not harmless


class AuditLog:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset = 0
        self._requests: list[Request] = []

    def requests(self) -> list[Request]:
        """The finished requests since the last `clear`."""
        with self.path.open("rb") as file:
            file.seek(self._offset)
            whole, newline, _ = file.read().rpartition(b"\n")
        self._offset += len(whole + newline)
        self._requests += map(_request, whole.splitlines())
        return list(self._requests)

    def clear(self) -> None:
        self.requests()
        self._requests.clear()


def _request(line: bytes) -> Request:
    entry = json.loads(line)
    name, status = entry.get("objectRef", {}).get("name", ""), entry.get("responseStatus", {}).get("code", 0)
    return Request(entry["verb"], entry["requestURI"], name, entry["user"].get("username", ""), status)
