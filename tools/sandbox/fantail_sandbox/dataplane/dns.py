"""Just enough of DNS to ask for and give IPv4 addresses."""

import socket
import struct
from collections.abc import Callable

import anyio

from fantail_sandbox.dataplane.network import Host

_HEADER = struct.Struct("!6H")
_RECORD = struct.Struct("!HHIH")  # What follows a name: type, class, TTL and the length of the data.
_A_IN = b"\0\1\0\1"
_RECURSE, _FOUND, _NO_SUCH_NAME = 0x0100, 0x8580, 0x8583
_OUTCOME = 0x000F  # The flags that hold the response code.
_POINTER_TO_QUESTION = b"\xc0\x0c"


def _name(message: bytes, offset: int) -> tuple[str, int]:
    """A name without what it points to, and where it ends."""
    parts = []
    while 0 < (length := message[offset]) < 0xC0:
        parts.append(message[offset + 1 : offset + 1 + length].decode())
        offset += 1 + length
    return ".".join(parts), offset + (2 if length else 1)


def answer(query: bytes, resolve: Callable[[str], list[str]]) -> bytes:
    name, end = _name(query, _HEADER.size)
    known = resolve(name)
    addresses = known if query[end : end + 4] == _A_IN else []
    header = _HEADER.pack(_HEADER.unpack_from(query)[0], _FOUND if known else _NO_SUCH_NAME, 1, len(addresses), 0, 0)
    records = (_POINTER_TO_QUESTION + _RECORD.pack(1, 1, 0, 4) + socket.inet_aton(address) for address in addresses)
    return header + query[_HEADER.size : end + 4] + b"".join(records)


async def ask(host: Host, server: str, name: str) -> list[str]:
    """The addresses that a server gives; none if it is unreachable, or silent for a second."""
    if not (reply := await _exchange(host, server, name)):
        return []
    offset, addresses = _HEADER.size + len(_question(name)), []
    for _ in range(_HEADER.unpack_from(reply)[3]):
        start = _name(reply, offset)[1] + _RECORD.size
        offset = start + _RECORD.unpack_from(reply, start - _RECORD.size)[3]
        addresses.append(socket.inet_ntoa(reply[start:offset]))
    return addresses


async def denies(host: Host, server: str, name: str) -> bool:
    """Whether a server answers that there is no such name."""
    reply = await _exchange(host, server, name)
    return bool(reply) and _HEADER.unpack_from(reply)[1] & _OUTCOME == _NO_SUCH_NAME & _OUTCOME


def _question(name: str) -> bytes:
    return b"".join(bytes([len(part)]) + part.encode() for part in [*name.split("."), ""]) + _A_IN


async def _exchange(host: Host, server: str, name: str) -> bytes:
    with host.socket(socket.SOCK_DGRAM) as client, anyio.move_on_after(1):
        try:
            client.sendto(_HEADER.pack(1, _RECURSE, 1, 0, 0, 0) + _question(name), (server, 53))
        except PermissionError:
            # kube-proxy rejects a Service's packets until it has seen an endpoint.
            return b""
        await anyio.wait_readable(client)
        return client.recv(4096)
    return b""
