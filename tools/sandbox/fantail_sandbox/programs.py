"""Finds the programs that the sandbox runs, and installs missing ones into a cache.

Importing this loads only the standard library, so a lookup is quick and needs no extra.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from fantail.programs.conda import cached_package
from fantail.programs.go import GO_PACKAGE, OLDEST_GO, find_go, go_settings
from fantail.programs.install import ProgramError, cache, explaining_failure, locked, run, say
from fantail.programs.nats import NATS, NATS_MODULE, OLDEST_NATS, find_nats

__all__ = [
    "COMPANION_SOURCE",
    "CONDA_PACKAGES",
    "GO_PACKAGE",
    "NATS",
    "NATS_MODULE",
    "OLDEST_GO",
    "OLDEST_NATS",
    "PROXY_PROGRAMS",
    "SANDBOX_PROGRAMS",
    "TAILSCALE_MODULE",
    "TAILSCALE_VERSION",
    "ProgramError",
    "cache",
    "find",
    "main",
    "proxy_programs",
]

TAILSCALE_MODULE, TAILSCALE_VERSION = "tailscale.com", "v1.102.5"
PROXY_PROGRAMS = ("containerboot", "tailscaled", "tailscale", "k8s-proxy", "k8s-nameserver")
COMPANION_SOURCE = Path(__file__).with_name("dataplane") / "companion.go"

CONDA_PACKAGES = {
    "etcd": "etcd",
    "kube-apiserver": "kubernetes-server=1.34",
    "kube-controller-manager": "kubernetes-server=1.34",
    "kube-scheduler": "kubernetes-server=1.34",
    "kube-proxy": "kubernetes-server=1.34",
    "kubelet": "kubernetes-server=1.34",
    "coredns": "coredns",
    "kubectl": "kubernetes-client=1.34",
    "helm": "kubernetes-helm",
    "prometheus": "prometheus",
}
SANDBOX_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", NATS)


def find(name: str) -> Path:
    """The path of a program: from PATH, else from the cache, where the first call installs it."""
    if name == NATS:
        return find_nats()
    if name not in CONDA_PACKAGES:
        raise ProgramError(f"{name} is not one of {', '.join([*CONDA_PACKAGES, NATS])}")
    if found := shutil.which(name):
        return Path(found).absolute()
    with explaining_failure(name):
        return cached_package(CONDA_PACKAGES[name]) / "bin" / name


def proxy_programs() -> Path:
    """A folder with the official proxies' programs and our companion. Never from PATH: the release matters."""
    folder = cache() / f"tailscale-{TAILSCALE_VERSION}"
    complete = folder / f".complete-{hashlib.sha256(COMPANION_SOURCE.read_bytes()).hexdigest()[:16]}"
    if not complete.exists():
        with locked(folder.name):
            if not complete.exists():
                for stale in folder.glob(".complete-*"):
                    stale.unlink()
                _build_proxies(folder)
                complete.touch()
    return folder / "bin"


def _build_proxies(folder: Path) -> None:
    go = find_go()
    settings = go_settings(folder / "bin")
    say(f"Building the programs of {TAILSCALE_MODULE}@{TAILSCALE_VERSION} into {folder} (once; several minutes)")
    packages = [f"{TAILSCALE_MODULE}/cmd/{name}@{TAILSCALE_VERSION}" for name in PROXY_PROGRAMS]
    run(f"go install {TAILSCALE_MODULE}", [go, "install", *packages], settings)
    # From inside that module, whose requirements are then the companion's too.
    modules = subprocess.check_output([go, "env", "GOMODCACHE"], env={**os.environ, **settings}, text=True).strip()
    inside = ["-C", f"{modules}/{TAILSCALE_MODULE}@{TAILSCALE_VERSION}"]
    run("building the companion", [go, "install", *inside, str(COMPANION_SOURCE)], settings)


def main() -> int:
    """Install the programs named as arguments (`proxies` is one), or else the sandbox's four. Print their paths."""
    try:
        for name in sys.argv[1:] or SANDBOX_PROGRAMS:
            print(proxy_programs() if name == "proxies" else find(name), flush=True)
    except ProgramError as error:
        say(str(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
