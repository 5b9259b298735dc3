"""Finds the programs that Fantail runs locally, and installs missing ones into a cache.

Only the standard library is imported here, so a lookup is quick and needs no extra.
"""

import contextlib
import fcntl
import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from fantail_sandbox.tether import tether

NATS = "nats-server"
NATS_MODULE = "github.com/nats-io/nats-server/v2@v2.15.3"
OLDEST_NATS = (2, 15)
OLDEST_GO = (1, 26)  # What that module's go.mod asks for.

TAILSCALE_MODULE, TAILSCALE_VERSION = "tailscale.com", "v1.102.5"
PROXY_PROGRAMS = ("containerboot", "tailscaled", "tailscale", "k8s-proxy", "k8s-nameserver")
COMPANION_SOURCE = Path(__file__).with_name("dataplane") / "companion.go"

CONDA_PACKAGES = {
    "etcd": "etcd",
    "kube-apiserver": "kubernetes-server=1.34",
    "kube-controller-manager": "kubernetes-server=1.34",
    "kubectl": "kubernetes-client=1.34",
    "helm": "kubernetes-helm",
}
GO_PACKAGE = "go-nocgo>={}.{}".format(*OLDEST_GO)
SANDBOX_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", NATS)


class ProgramError(Exception):
    """A program is missing and could not be installed. The message says what to do."""


def cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "fantail"


def find(name: str) -> Path:
    """The path of a program: from PATH, else from the cache, where the first call installs it."""
    if name != NATS and name not in CONDA_PACKAGES:
        raise ProgramError(f"{name} is not one of {', '.join([*CONDA_PACKAGES, NATS])}")
    found = shutil.which(name)
    if found and (name != NATS or _version(found, "--version") >= OLDEST_NATS):
        return Path(found).absolute()
    try:
        return _cached_nats() if name == NATS else _cached_package(CONDA_PACKAGES[name]) / "bin" / name
    except (OSError, ProgramError) as error:
        raise ProgramError(f"cannot install {name} into {cache()}: {error}. Or put {name} on PATH.") from error


def _version(*command: str) -> tuple[int, int]:
    """The major and minor version that a command prints; zeros if it prints none."""
    try:
        said = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False).stdout
    except (OSError, subprocess.TimeoutExpired):
        said = ""
    match = re.search(r"(\d+)\.(\d+)", said)
    return (int(match[1]), int(match[2])) if match else (0, 0)


def _cached_package(spec: str) -> Path:
    prefix = cache() / re.sub(r"[>=]+", "-", spec)
    complete = prefix / ".complete"  # A marker, because a conda prefix cannot be renamed into place.
    if not complete.exists():
        with _locked(prefix.name):
            if not complete.exists():
                _install_package(spec, prefix)
                complete.touch()
    return prefix


def _install_package(spec: str, prefix: Path) -> None:
    if importlib.util.find_spec("rattler") is None:
        raise ProgramError(f"fetching {spec} needs the sandbox extra: pip install 'fantail[sandbox]'")
    _say(f"Installing {spec} from conda-forge into {prefix} (once)")
    shutil.rmtree(prefix, ignore_errors=True)
    _run(f"fetching {spec} from conda-forge", [sys.executable, "-m", "fantail_sandbox.conda", str(prefix), spec], {})


def _cached_nats() -> Path:
    program = cache() / "bin" / NATS
    if not program.exists():
        with _locked(NATS):
            if not program.exists():
                _build_nats(program)
    return program


def _build_nats(program: Path) -> None:
    go, staging = _go(), cache() / "staging"
    _say(f"Building {NATS_MODULE} into {program} (once; about a minute)")
    shutil.rmtree(staging, ignore_errors=True)
    settings = _go_settings(staging) | {"CGO_ENABLED": "0"}
    _run(f"go install {NATS_MODULE}", [go, "install", NATS_MODULE], settings)
    program.parent.mkdir(exist_ok=True)
    (staging / NATS).replace(program)
    shutil.rmtree(staging)


def proxy_programs() -> Path:
    """A folder with the official proxies' programs and our companion. Never from PATH: the release matters."""
    folder = cache() / f"tailscale-{TAILSCALE_VERSION}"
    complete = folder / f".complete-{hashlib.sha256(COMPANION_SOURCE.read_bytes()).hexdigest()[:16]}"
    if not complete.exists():
        with _locked(folder.name):
            if not complete.exists():
                for stale in folder.glob(".complete-*"):
                    stale.unlink()
                _build_proxies(folder)
                complete.touch()
    return folder / "bin"


def _build_proxies(folder: Path) -> None:
    go, settings = _go(), _go_settings(folder / "bin")
    _say(f"Building the programs of {TAILSCALE_MODULE}@{TAILSCALE_VERSION} into {folder} (once; several minutes)")
    packages = [f"{TAILSCALE_MODULE}/cmd/{name}@{TAILSCALE_VERSION}" for name in PROXY_PROGRAMS]
    _run(f"go install {TAILSCALE_MODULE}", [go, "install", *packages], settings)
    # From inside that module, whose requirements are then the companion's too.
    modules = subprocess.check_output([go, "env", "GOMODCACHE"], env={**os.environ, **settings}, text=True).strip()
    inside = ["-C", f"{modules}/{TAILSCALE_MODULE}@{TAILSCALE_VERSION}"]
    _run("building the companion", [go, "install", *inside, str(COMPANION_SOURCE)], settings)


def _go_settings(target: Path) -> dict[str, str]:
    # Empty values undo settings meant for another Go or another platform.
    return {"GOBIN": str(target), "GOROOT": "", "GOOS": "", "GOARCH": "", "GOWORK": "off"}


def _go() -> str:
    found = shutil.which("go")
    if found and _version(found, "version") >= OLDEST_GO:
        return found
    return str(_cached_package(GO_PACKAGE) / "bin" / "go")


def _run(what: str, command: list[str], settings: Mapping[str, str]) -> None:
    # Its output is progress, so all of it goes to stderr.
    done = subprocess.run(command, env={**os.environ, **settings}, stdout=2, preexec_fn=tether(), check=False)
    if done.returncode:
        raise ProgramError(f"{what} failed, as shown above. Check the network, HTTPS_PROXY and SSL_CERT_FILE")


@contextlib.contextmanager
def _locked(name: str) -> Iterator[None]:
    cache().mkdir(parents=True, exist_ok=True)
    with (cache() / f".{name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _say(f"Waiting for another process to install {name}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def main() -> int:
    """Install the programs named as arguments (`proxies` is one), or else the sandbox's four. Print their paths."""
    try:
        for name in sys.argv[1:] or SANDBOX_PROGRAMS:
            print(proxy_programs() if name == "proxies" else find(name), flush=True)
    except ProgramError as error:
        _say(str(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
