"""Packs programs of this machine as one-layer images."""

import io
import json
import platform
import re
import shutil
import subprocess
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fantail_sandbox import programs
from fantail_sandbox.dataplane.acme import Acme
from fantail_sandbox.real_nodes.configuration import PAUSE_IMAGE

PROXY_IMAGE = f"localhost/tailscale/tailscale:{programs.TAILSCALE_VERSION}"
K8S_PROXY_IMAGE = f"localhost/tailscale/k8s-proxy:{programs.TAILSCALE_VERSION}"
NAMESERVER_IMAGE = f"localhost/tailscale/k8s-nameserver:{programs.TAILSCALE_VERSION}"
ECHO_IMAGE = "localhost/echo:1"  # Also has `sh` and `cat`.

# As in Alpine, which the official images are built on: a user other than root can write only to /tmp.
_FOLDERS = {"tmp": 0o1777, "run": 0o755, "root": 0o700, "var": 0o755, "var/lib": 0o755}
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


@dataclass(frozen=True)
class Image:
    name: str
    entry_point: Sequence[str]
    programs: Sequence[Path]  # They go to /bin, and their libraries where this machine has them.
    files: Mapping[str, Path] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)

    def layer(self) -> bytes:
        files = {f"/bin/{program.name}": program for program in self.programs} | dict(self.files)
        files |= {library: Path(library) for program in self.programs for library in _libraries(program)}
        content = io.BytesIO()
        with tarfile.open(fileobj=content, mode="w") as layer:
            for name, mode in _FOLDERS.items():
                layer.addfile(_entry(name, tarfile.DIRTYPE, mode))
            link = _entry("var/run", tarfile.SYMTYPE)
            link.linkname = "../run"
            layer.addfile(link)
            for name, source in files.items():
                file = _entry(name.lstrip("/"), tarfile.REGTYPE)
                file.size = source.stat().st_size
                layer.addfile(file, io.BytesIO(source.read_bytes()))
        return content.getvalue()

    def config(self, layer_digest: str) -> bytes:
        variables = [f"{name}={value}" for name, value in {"PATH": "/bin", **self.environment}.items()]
        config = {
            "os": "linux",
            "architecture": _ARCHITECTURES.get(platform.machine(), platform.machine()),
            "config": {"Entrypoint": self.entry_point, "Env": variables},
            "rootfs": {"type": "layers", "diff_ids": [layer_digest]},
        }
        return json.dumps(config).encode()


def standard_images(acme: Acme) -> list[Image]:
    """The pause container, the echo app, and the official programs, set to get certificates from `acme`."""
    built = programs.proxy_programs()
    trust = {"/etc/ssl/certs/ca-certificates.crt": acme.root}
    settings = {
        "TS_DEBUG_ACME_DIRECTORY_URL": acme.directory,
        "TS_NO_LOGS_NO_SUPPORT": "true",
        "TS_DISABLE_PORTMAPPER": "true",
    }
    proxy = [built / "containerboot", built / "tailscaled", built / "tailscale", *_installed("sh", "cat", "wget")]
    return [
        Image(PAUSE_IMAGE, ["catatonit", "-P"], _installed("catatonit")),
        Image(ECHO_IMAGE, ["companion", "echo"], [built / "companion", *_installed("sh", "cat")]),
        Image(PROXY_IMAGE, ["containerboot"], proxy, trust, settings),
        Image(K8S_PROXY_IMAGE, ["k8s-proxy"], [built / "k8s-proxy"], trust, settings),
        Image(NAMESERVER_IMAGE, ["k8s-nameserver"], [built / "k8s-nameserver"]),
    ]


def _entry(name: str, kind: bytes, mode: int = 0o755) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(name)
    entry.type, entry.mode = kind, mode
    return entry


def _installed(*names: str) -> list[Path]:
    return [Path(shutil.which(name) or name) for name in names]


def _libraries(program: Path) -> list[str]:
    said = subprocess.run(["ldd", program], capture_output=True, text=True, check=False).stdout
    return re.findall(r"(/\S+) \(0x", said)
