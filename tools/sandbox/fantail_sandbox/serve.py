"""Runs the sandbox with no operator, on fixed ports, for one that runs elsewhere."""

import argparse
import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

import anyio

from fantail_sandbox.control_plane import Listen
from fantail_sandbox.processes import LOOPBACK
from fantail_sandbox.programs import ProgramError
from fantail_sandbox.sandbox import Sandbox, open_sandbox
from fantail_sandbox.waiting import SandboxError, until_signalled

READY = "ready"


async def serve(folder: Path, kubernetes: Listen, tailscale: Listen) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / READY).unlink(missing_ok=True)  # A killed run leaves it.
    async with until_signalled(), open_sandbox(kubernetes=kubernetes, tailscale=tailscale) as sandbox:
        with _published(sandbox, folder):
            print(f"Kubernetes API: {sandbox.control_plane.listen.url('https', advertised=True)}")
            print(f"Simulated Tailscale API: {sandbox.api.listen.url('http', advertised=True)}")
            print(f"Kubeconfigs and credentials: {folder}", flush=True)
            while True:
                await anyio.sleep(0.5)
                sandbox.control_plane.check()
                while sandbox.nodes.errors:
                    print(sandbox.nodes.errors.pop(0), file=sys.stderr)


@contextlib.contextmanager
def _published(sandbox: Sandbox, folder: Path) -> Iterator[None]:
    plane = sandbox.control_plane
    files = {
        "kubeconfig": plane.kubeconfig("admin").read_text(),
        "operator.kubeconfig": plane.kubeconfig("operator", advertised=True).read_text(),
        "client_id": (sandbox.folder / "client_id").read_text(),
        "client_secret": (sandbox.folder / "client_secret").read_text(),
        READY: "",  # Last, so that a health check on it covers the others.
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    try:
        yield
    finally:
        for name in reversed(files):
            (folder / name).unlink(missing_ok=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fantail_sandbox.serve", description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="where to write kubeconfigs and credentials")
    parser.add_argument("--bind", default=LOOPBACK, metavar="ADDR", help="the address to listen on (%(default)s)")
    parser.add_argument("--advertise", default="", metavar="HOST", help="the name by which the operator calls us")
    parser.add_argument("--kubernetes-port", type=int, default=6443, metavar="PORT", help="(%(default)s)")
    parser.add_argument("--tailscale-port", type=int, default=8480, metavar="PORT", help="(%(default)s)")
    options = parser.parse_args()
    kubernetes = Listen(options.bind, options.kubernetes_port, options.advertise)
    tailscale = Listen(options.bind, options.tailscale_port, options.advertise)
    try:
        anyio.run(serve, options.folder, kubernetes, tailscale)
    except (OSError, ProgramError, SandboxError) as error:
        print(f"The sandbox failed: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
