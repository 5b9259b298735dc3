"""What makes Services work: kube-proxy's rules, and the cluster's DNS."""

import contextlib
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import anyio

from fantail_sandbox.dataplane import dns
from fantail_sandbox.dataplane.network import API_SERVER_IP, API_SERVER_PORT, GATEWAY, OUTSIDE, run
from fantail_sandbox.mirror import Mirror
from fantail_sandbox.objects import Object, labels, ref

DOMAIN = "svc.cluster.local"

# The outside host and the Pods meet only at NodePorts. So no test passes by a way that a real client lacks.
_RULES = """
table ip cluster
delete table ip cluster
table ip cluster {{
    chain services {{
        {services}
    }}
    chain arriving {{ type nat hook prerouting priority -100; jump services; }}
    chain own {{ type nat hook output priority -100; jump services; }}
    chain leaving {{ type nat hook postrouting priority 100; {hairpins} }}
    chain firewall {{
        type filter hook forward priority 0;
        ct status dnat accept
        ip saddr {outside} drop
        ip daddr {outside} drop
    }}
}}
"""


class Door(NamedTuple):
    """One way into one port of a Service. With no address it is a NodePort."""

    protocol: str
    address: str
    port: int
    backends: tuple[tuple[str, int], ...]

    def rule(self) -> str:
        where = f"ip saddr != {OUTSIDE} ip daddr {self.address}" if self.address else "fib daddr type local"
        choices = ", ".join(f"{index} : {ip} . {port}" for index, (ip, port) in enumerate(self.backends))
        # In turn, not at random, so that a few requests are sure to try every backend.
        choice = f"numgen inc mod {len(self.backends)} map {{ {choices} }}"
        return f"{where} {self.protocol} dport {self.port} dnat ip addr . port to {choice}"


class Services:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._doors: set[Door] = set()
        self._changed = anyio.Event()
        mirror.listeners.append(self._notice)

    def _notice(self, obj: Object) -> None:
        if obj["kind"] in ("Service", "EndpointSlice"):
            self._changed.set()

    async def keep_rules(self) -> None:
        while True:
            self._changed = anyio.Event()
            if (doors := {door for door in self._wanted() if door.backends}) != self._doors:
                self._install(doors)
            await self._changed.wait()

    def _install(self, doors: set[Door]) -> None:
        backends = {ip for door in doors for ip, _ in door.backends}
        hairpins = "".join(f"ip saddr {ip} ip daddr {ip} masquerade; " for ip in backends - {GATEWAY})
        services = "\n".join(door.rule() for door in sorted(doors))
        run("nft", "-f", "-", text=_RULES.format(services=services, hairpins=hairpins, outside=OUTSIDE))
        # A UDP flow never ends, so it would keep its old backend. This fails when there is no such flow.
        for port in {door.port for door in doors ^ self._doors if door.protocol == "udp"}:
            subprocess.run(["conntrack", "-D", "-p", "udp", "--dport", str(port)], capture_output=True, check=False)
        self._doors = doors

    def _slices(self) -> dict[str, list[Object]]:
        found = defaultdict(list)
        for one in self._mirror.objects["EndpointSlice"].values():
            if one["addressType"] == "IPv4":
                found[f"{one['metadata']['namespace']}/{labels(one).get('kubernetes.io/service-name')}"].append(one)
        return found

    def _wanted(self) -> Iterator[Door]:
        yield Door("tcp", API_SERVER_IP, 443, ((GATEWAY, API_SERVER_PORT),))
        slices = self._slices()
        for service in self._mirror.objects["Service"].values():
            if (address := service["spec"].get("clusterIP", "None")) == "None":
                continue
            for port in service["spec"]["ports"]:
                protocol, backends = port["protocol"].lower(), _backends(slices[ref(service)], port.get("name", ""))
                yield Door(protocol, address, port["port"], backends)
                if "nodePort" in port:
                    yield Door(protocol, "", port["nodePort"], backends)

    def resolve(self, name: str) -> list[str]:
        """The addresses of `<service>.<namespace>.svc.cluster.local`, following ExternalNames."""
        service_name, _, rest = name.rstrip(".").partition(".")
        namespace, _, domain = rest.partition(".")
        where = f"{namespace}/{service_name}"
        if domain != DOMAIN or not (spec := self._mirror.get("Service", where).get("spec")):
            return []
        if spec["type"] == "ExternalName":
            return self.resolve(spec["externalName"])
        if spec["clusterIP"] != "None":
            return [spec["clusterIP"]]
        return [address for one in self._slices()[where] for address in _addresses(one, "ready")]

    async def serve_dns(self) -> None:
        async with await anyio.create_udp_socket(local_host=GATEWAY, local_port=53) as server:
            async for query, sender in server:
                with contextlib.suppress(anyio.BrokenResourceError):  # The Pod has gone.
                    await server.sendto(dns.answer(query, self.resolve), *sender)


def _addresses(endpoint_slice: Object, condition: str) -> list[str]:
    endpoints = endpoint_slice.get("endpoints") or []
    return [one["addresses"][0] for one in endpoints if one["conditions"].get(condition) is not False]


def _backends(slices: list[Object], port_name: str) -> tuple[tuple[str, int], ...]:
    """The ready endpoints or, as with kube-proxy, failing those the ones that still serve while they terminate."""

    def having(condition: str) -> list[tuple[str, int]]:
        ports = ((one, port) for one in slices for port in one.get("ports") or [] if port["name"] == port_name)
        return [(address, port["port"]) for one, port in ports for address in _addresses(one, condition)]

    return tuple(sorted(having("ready") or having("serving")))
