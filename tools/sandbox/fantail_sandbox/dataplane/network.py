"""Network namespaces. The outermost routes between the others, plays every Node, and has no way out."""

import contextlib
import ctypes
import itertools
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator

from fantail_sandbox.waiting import SandboxError

GATEWAY = "10.244.0.1"
OUTSIDE = "198.51.100.2"  # A host beyond the cluster's firewall.
SERVICE_RANGE = "10.96.0.0/16"
API_SERVER_IP, API_SERVER_PORT = "10.96.0.1", 6443

DEBIAN_PACKAGES = {
    "ip": "iproute2",
    "nft": "nftables",
    "conntrack": "conntrack",
    "sysctl": "procps",
    "unshare": "util-linux",
    "wget": "wget",
}

_PLUG_IN = ("link set eth0 up", f"route add default via {GATEWAY} dev eth0 onlink")
_CLONE_NEWNET = 0x40000000
_CURRENT = "/proc/thread-self/ns/net"
_libc = ctypes.CDLL(None, use_errno=True)


def check_host() -> None:
    if os.geteuid() != 0:
        raise SandboxError("real proxies need root, to make namespaces and tunnel devices")
    if missing := [package for program, package in DEBIAN_PACKAGES.items() if not shutil.which(program)]:
        raise SandboxError(f"real proxies need more programs: apt-get install {' '.join(missing)}")


def run(*command: str, text: str = "") -> None:
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SandboxError(f"{' '.join(command)} failed: {done.stderr}{text}")


def _checked(result: int) -> None:
    if result:
        raise SandboxError(f"cannot change network namespace: {os.strerror(ctypes.get_errno())}")


@contextlib.contextmanager
def _returning() -> Iterator[None]:
    home = os.open(_CURRENT, os.O_RDONLY)
    try:
        yield
    finally:
        _checked(_libc.setns(home, _CLONE_NEWNET))
        os.close(home)


def _new_namespace() -> int:
    with _returning():
        _checked(_libc.unshare(_CLONE_NEWNET))
        return os.open(_CURRENT, os.O_RDONLY)


class Host:
    """A namespace with one address. Only our descriptor and its processes hold it, so a crash leaves nothing."""

    def __init__(self, address: str, link: str, pid: int = 0) -> None:
        """The namespace is a new one, or that of the process `pid`."""
        self.address, self._link = address, link
        self._descriptor = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY) if pid else _new_namespace()
        self._path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        _ip(
            f"link add {link} type veth peer name eth0 netns {self._path}",
            f"address add {GATEWAY} peer {address} dev {link}",
            f"link set {link} up",
        )
        with self.entered():
            _ip("link set lo up", f"address add {address}/32 dev eth0", *_PLUG_IN)

    @contextlib.contextmanager
    def unplugged(self) -> Iterator[None]:
        """During the block no packet comes or goes, and no connection is told."""
        with self.entered():
            _ip("link set eth0 down")
        try:
            yield
        finally:
            with self.entered():
                _ip(*_PLUG_IN)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets and processes made in the block belong here. Never await in it: other tasks share the thread."""
        with _returning():
            _checked(_libc.setns(self._descriptor, _CLONE_NEWNET))
            yield

    def enter_command(self) -> list[str]:
        return ["nsenter", f"--net={self._path}"]

    def socket(self, kind: int = socket.SOCK_STREAM) -> socket.socket:
        with self.entered():
            return socket.socket(socket.AF_INET, kind)

    def close(self) -> None:
        _ip(f"link delete {self._link}")
        os.close(self._descriptor)


class Network:
    def __init__(self) -> None:
        self._numbers = itertools.count(200)

    def add_host(self, address: str = "", pid: int = 0) -> Host:
        """By default with a Pod address that was never used before."""
        high, low = divmod(number := next(self._numbers), 200)
        return Host(address or f"10.244.{high}.{low + 1}", f"host{number}", pid)

    def route(self, prefix: str, host: Host) -> None:
        _ip(f"route add {prefix} via {host.address}")

    def claim(self, addresses: list[str]) -> None:
        _ip(*(f"address add {address}/32 dev lo" for address in addresses))


def _ip(*commands: str) -> None:
    run("ip", "-batch", "-", text="".join(f"{command}\n" for command in commands))


@contextlib.contextmanager
def private_network() -> Iterator[Network]:
    """Move this thread, and all that it starts, into a new namespace for the length of the block."""
    with _returning():
        _checked(_libc.unshare(_CLONE_NEWNET))
        _ip("link set lo up")
        run("sysctl", "-w", "net.ipv4.ip_forward=1")
        network = Network()
        network.claim([GATEWAY])
        yield network
