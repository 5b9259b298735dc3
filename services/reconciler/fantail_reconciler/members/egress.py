"""What an egress group and its members must agree on."""

from fantail.objects import Key
from fantail_kinds.views import Port


def official_entry_name(member: Key) -> str:
    return f"{member.namespace}-{member.name}"


def unique_entry_name(member: Key) -> str:
    """For when the official name is taken: a-b/c and a/b-c join alike."""
    return f"{member.namespace}.{member.name}"


def health_port(ports: list[Port]) -> int:
    used = {port.number for port in ports}
    return next(number for number in range(9002, 9003 + len(used)) if number not in used)
