"""Tailscale's /api/v2."""

import re
from typing import Any

import msgspec

from fantail.tailnet.call import Call, Gone, Operation
from fantail.tailnet.errors import Refused, Unavailable
from fantail.tailnet.model import AuthKey, Device, TailscaleService, route_approvals
from fantail.tailnet.reply import NAME_IN_USE, NewKey, Reply, has_passed
from fantail.tailnet.session import SessionClient

_KEYS = "/api/v2/tailnet/-/keys"
_KEY = _KEYS + "/{id}"
_DEVICE = "/api/v2/device/{id}"
_SERVICES = "/api/v2/tailnet/-/vip-services"
_SERVICE = _SERVICES + "/{name}"
_HOSTS = "/api/v2/tailnet/-/services/{name}/devices"
_GONE = Gone()
_KEY_GONE = Gone(saying=r"already (been )?(used|revoked|expired)")
_NAME_IS_A_DEVICES = Gone(any_404=False, saying=NAME_IN_USE)
_LIST_SERVICES = Call(Operation.LIST_SERVICES, "GET", _SERVICES, gone=_GONE)
_CHECK_THE_SCOPE = "check that the credentials have the `services` scope"
_NEVER = "0001-01-01T00:00:00Z"  # Go's zero time.


class _Key(msgspec.Struct):
    invalid: bool = False  # Revoked, used or expired.
    revoked: str | None = None

    @property
    def is_usable(self) -> bool:
        return not self.invalid and self.revoked in (None, "", _NEVER)


class _Connectivity(msgspec.Struct):
    endpoints: list[str] | None = None


class _Device(msgspec.Struct, rename="camel"):
    node_id: str  # The stable ID that proxies report; `id` is a legacy one.
    hostname: str = ""
    name: str = ""
    addresses: list[str] | None = None
    tags: list[str] | None = None
    connected_to_control: bool = False
    last_seen: str | None = None
    client_connectivity: _Connectivity | None = None
    is_external: bool = False  # Shared in from another tailnet.
    expires: str | None = None
    key_expiry_disabled: bool = False
    advertised_routes: list[str] | None = None  # These two come only with `fields=all`.
    enabled_routes: list[str] | None = None

    def model(self, *, endpoints: bool = False) -> Device:
        connectivity = self.client_connectivity if endpoints else None
        return Device(
            node_id=self.node_id,
            hostname=self.hostname,
            name=self.name,
            addresses=self.addresses or [],
            tags=self.tags or [],
            online=self.connected_to_control,
            last_seen=self.last_seen or "",
            endpoints=(connectivity.endpoints or []) if connectivity else [],
            is_expired=has_passed(self.expires) and not self.key_expiry_disabled,
        )


class _Service(msgspec.Struct):
    name: str
    addrs: list[str] | None = None
    ports: list[str] | None = None
    tags: list[str] | None = None
    comment: str | None = None
    annotations: dict[str, str] | None = None


class _Host(msgspec.Struct):
    approval_level: str = msgspec.field(default="", name="approvalLevel")
    stable_node_id: str = msgspec.field(default="", name="stableNodeID")  # As the API's schema has it.
    node_id: str = msgspec.field(default="", name="nodeId")  # As a user reports that it answers.


class _Hosts(msgspec.Struct):
    hosts: list[_Host] | None = None  # Left out if there are none.


def _decode_service(reply: Reply, fields: dict[str, Any]) -> TailscaleService:
    known = msgspec.structs.asdict(reply.decode_part(fields, _Service))
    filled = {name: value for name, value in known.items() if value}
    unknown = {name: value for name, value in fields.items() if name not in known}
    return TailscaleService(**filled, unknown_fields=unknown)


def _encode_service(service: TailscaleService) -> dict[str, Any]:
    known: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(service, unknown_fields={}))
    return service.unknown_fields | known


# A listing must name its array. Go writes an empty one as null.
class _Keys(msgspec.Struct):
    keys: list[object] | None


class _Devices(msgspec.Struct):
    devices: list[_Device] | None


class _Services(msgspec.Struct, rename="camel"):
    vip_services: list[dict[str, Any]] | None


class KeysAndDevices(SessionClient):
    """The part of the API that Headscale shares."""

    async def create_key(self, tags: list[str], *, seconds: int, description: str) -> AuthKey:
        create = {"reusable": False, "ephemeral": False, "preauthorized": True, "tags": tags}
        body = {
            "capabilities": {"devices": {"create": create}},
            "expirySeconds": seconds,
            "description": re.sub(r"[^A-Za-z0-9 -]+", "-", description)[:50].strip(),
        }
        reply = await self._session.call(Call(Operation.CREATE_KEY, "POST", _KEYS, json=body))
        return reply.decode(NewKey).model()

    async def revoke_key(self, key: AuthKey) -> None:
        key_id = key.id or _id_within(key.key)
        if not key_id:
            return
        call = Call(Operation.REVOKE_KEY, "DELETE", _KEY, key_id, gone=_KEY_GONE, secrets=(key.key,))
        try:
            await self._session.call(call)
        except Unavailable as error:
            # A key that is already revoked can give a 500 (tailscale/tailscale#5897), but so can an outage.
            if error.status != 500 or not await self._is_known_revoked(key_id):
                raise

    async def _is_known_revoked(self, key_id: str) -> bool:
        try:
            reply = await self._session.call(Call(Operation.GET_KEY, "GET", _KEY, key_id, gone=_GONE))
            return reply.gone or not reply.decode(_Key).is_usable
        except (Refused, Unavailable):
            return False

    async def get_device(self, node_id: str, *, endpoints: bool = False) -> Device | None:
        query = {"fields": "all"} if endpoints else {}
        reply = await self._session.call(Call(Operation.GET_DEVICE, "GET", _DEVICE, node_id, query=query, gone=_GONE))
        return None if reply.gone else reply.decode(_Device).model(endpoints=endpoints)

    async def get_routes(self, node_id: str) -> dict[str, bool] | None:
        call = Call(Operation.GET_DEVICE, "GET", _DEVICE, node_id, query={"fields": "all"}, gone=_GONE)
        reply = await self._session.call(call)
        if reply.gone:
            return None
        device = reply.decode(_Device)
        return route_approvals(device.advertised_routes, device.enabled_routes)

    async def list_devices(self) -> list[Device]:
        reply = await self._session.call(Call(Operation.LIST_DEVICES, "GET", "/api/v2/tailnet/-/devices"))
        devices = reply.decode(_Devices).devices or ()
        return [device.model() for device in devices if not device.is_external]

    async def delete_device(self, node_id: str) -> None:
        await self._session.call(Call(Operation.DELETE_DEVICE, "DELETE", _DEVICE, node_id, gone=_GONE))

    async def set_tags(self, node_id: str, tags: list[str]) -> None:
        await self._session.call(
            Call(Operation.SET_TAGS, "POST", _DEVICE + "/tags", node_id, json={"tags": tags}, gone=_GONE)
        )

    async def rename_device(self, node_id: str, name: str) -> None:
        call = Call(Operation.RENAME_DEVICE, "POST", _DEVICE + "/name", node_id, json={"name": name}, gone=_GONE)
        await self._session.call(call)

    async def check(self) -> None:
        await self._check_keys()
        await self.list_devices()

    async def _check_keys(self) -> None:
        (await self._session.call(Call(Operation.LIST_KEYS, "GET", _KEYS))).decode(_Keys)


class Tailscale(KeysAndDevices):
    async def get_service(self, name: str) -> TailscaleService | None:
        reply = await self._session.call(Call(Operation.GET_SERVICE, "GET", _SERVICE, name, gone=_GONE))
        return None if reply.gone else _decode_service(reply, reply.decode(dict[str, Any]))

    async def shows_services(self) -> bool:
        return not (await self._session.call(_LIST_SERVICES)).gone

    async def list_services(self) -> list[TailscaleService]:
        reply = await self._session.call(_LIST_SERVICES)
        if reply.gone:  # There are none, or the scope is missing (tailscale/tailscale#19471). Only a write can tell.
            return []
        return [_decode_service(reply, fields) for fields in reply.decode(_Services).vip_services or ()]

    async def list_hosts(self, service: str) -> dict[str, bool] | None:
        reply = await self._session.call(Call(Operation.LIST_HOSTS, "GET", _HOSTS, service, gone=_GONE))
        if reply.gone:
            return None
        hosts = reply.decode(_Hosts).hosts or ()
        return {host.stable_node_id or host.node_id: host.approval_level != "not-approved" for host in hosts}

    async def put_service(self, service: TailscaleService) -> TailscaleService:
        body = _encode_service(service)
        call = Call(Operation.PUT_SERVICE, "PUT", _SERVICE, service.name, json=body, hint_for_404=_CHECK_THE_SCOPE)
        await self._session.call(call)
        if stored := await self.get_service(service.name):
            return stored
        raise Unavailable(f"{self._session.subject(call.operation)}: it was gone right after being written")

    async def delete_service(self, name: str) -> None:
        call = Call(
            Operation.DELETE_SERVICE, "DELETE", _SERVICE, name, gone=_NAME_IS_A_DEVICES, hint_for_404=_CHECK_THE_SCOPE
        )
        await self._session.call(call)

    async def check(self) -> None:
        await self._check_keys()
        await self.list_services()
        await self.list_devices()  # Last, since a check that fails is repeated, and this answer is by far the longest.


def _id_within(key: str) -> str:
    found = re.fullmatch(r"tskey-auth-([A-Za-z0-9]+)-[\w-]+", key.strip())
    return found[1] if found else ""
