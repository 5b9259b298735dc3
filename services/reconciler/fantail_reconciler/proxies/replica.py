"""One proxy Pod, and what its Secrets say."""

from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from fantail import proxy_secrets
from fantail.objects import Object, dig, json_object, uid_of


class Replica(NamedTuple):
    ordinal: int
    name: str  # Of its Pod.
    state_name: str = ""
    config_name: str = ""  # A standalone proxy has one Secret for both.
    pod: Object | None = None
    state: Object | None = None
    config: Object | None = None

    def fact(self, name: str) -> Any:
        return dig(self.state, "facts", name)

    def reported(self, name: str) -> str:
        return str(dig(self.state, "data", name) or "")

    @property
    def node_id(self) -> str:
        return str(self.fact("nodeId") or "")

    @property
    def fqdn(self) -> str:
        return self.reported("device_fqdn").removesuffix(".")

    @property
    def tailnet_ips(self) -> list[str]:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(self.reported("device_ips"), type=list[str])
        return []

    @property
    def asks_for_key(self) -> bool:
        return self.fact("refusedKey") is not None

    @property
    def alive(self) -> bool:
        return self.pod is not None and not self.pod["facts"]["dead"]

    @property
    def running(self) -> bool:
        """Its device outlives a restart in the Secret, so the report must come from the Pod that is there now."""
        current = self.pod is not None and self.reported("pod_uid") == uid_of(self.pod)
        return current and self.alive and bool(self.fqdn) and not self.asks_for_key

    @property
    def logged_in(self) -> bool:
        """For programs that do not report their Pod's UID."""
        return self.alive and bool(self.node_id) and not self.asks_for_key

    def current_config(self) -> tuple[str, Object] | None:
        """The name and content of the config file that it reads, without the key."""
        data = dig(self.config, "data") or {}
        if (name := proxy_secrets.config_file(data)) is None:
            return None
        return name, {field: value for field, value in json_object(data[name]).items() if field.lower() != "authkey"}

    def setting(self, name: str) -> list[str]:
        """A list in that config."""
        value = (self.current_config() or ("", {}))[1].get(name)
        return list(map(str, value)) if isinstance(value, list) else []
