"""A Podman engine in namespaces of its own, which leaves the machine's network, cgroups and containers alone."""

import contextlib
import json
import os
import resource
import shutil
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path

import pytest

from fantail.programs.conda import cached_package
from fantail.programs.install import cache, locked
from fantail.programs.tether import tether
from fantail_sandbox.prerequisites import missing_from_machine

DEBIAN_PACKAGES = {
    "catatonit": "catatonit",
    "debootstrap": "debootstrap",
    "ip": "iproute2",
    "nft": "nftables",
    "nsenter": "util-linux",
    "unshare": "util-linux",
}
CONDA_PACKAGES = ("crun=1.27", "aardvark-dns=1.16", "docker-compose=5.5", "podman=5.8")
COMMAND_SECONDS = 300

CONFIGURATION = """
[containers]
cgroups = "disabled"
mounts = ["type=tmpfs,destination=/sys/fs/cgroup,ro,notmpcopyup"]
pids_limit = 0
default_ulimits = {limits}
log_driver = "k8s-file"
[engine]
runtime = "crun"
cgroup_manager = "cgroupfs"
events_logger = "file"
conmon_path = ["{conmon}"]
helper_binaries_dir = {helpers}
[engine.runtimes]
crun = ["{crun}"]
[network]
network_backend = "netavark"
network_config_dir = "/run/networks"
firewall_driver = "nftables"
"""

# It runs in the new namespaces, so the machine sees none of its mounts.
START = """
# Podman keeps state in these, wherever its storage is.
for folder in /run /dev/shm /var/lib /var/cache; do mount -t tmpfs none $folder; done

resolver=$(readlink -m /etc/resolv.conf)
case $resolver in /run/*) install -D /dev/null "$resolver";; esac
mount --bind resolv.conf "$resolver"

# Podman gets no cgroups to write to. That also suits crun, which does not support a hybrid layout.
mount -t tmpfs -o ro none /sys/fs/cgroup

# Each step of a build runs a copy of Podman, which cannot find conda's libraries from its own path.
ldconfig -X -C "$PWD/ld.so.cache" "$(dirname "$(command -v podman)")/../lib"
mount --bind ld.so.cache /etc/ld.so.cache

ip link set lo up
podman rm --all --force --time 0 >&2
podman volume prune --force >&2
podman system service --time 0 "unix://$PWD/socket" &
until [ -S socket ]; do kill -0 $!; sleep 0.1; done
echo started
wait
"""


def missing_prerequisites() -> list[str]:
    return missing_from_machine(DEBIAN_PACKAGES, {"/dev/net/tun": Path("/dev/net/tun").exists()})


def run(*command, env=None, stdin=None, check=True, seconds=COMMAND_SECONDS) -> subprocess.CompletedProcess:
    words = [str(word) for word in command]
    done = subprocess.run(words, env=env, input=stdin or "", capture_output=True, text=True, timeout=seconds)
    if check and done.returncode:
        pytest.fail(f"{' '.join(words)} exited with {done.returncode}:\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}")
    return done


def _own_limits() -> list[str]:
    """Containers keep to these. Podman would ask for higher ones, which a machine need not grant."""
    kinds = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
    return ["{}={}:{}".format(name, *resource.getrlimit(kind)) for name, kind in kinds.items()]


class Podman:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.pid = 0
        prefixes = [cached_package(spec) for spec in CONDA_PACKAGES]
        # Nothing else of the caller's, whose settings Compose would pass on.
        self.environment = {
            "PATH": os.pathsep.join([*(str(prefix / "bin") for prefix in prefixes), os.environ["PATH"]]),
            "HOME": str(folder),
            "CONTAINERS_CONF": str(folder / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
            "BUILDAH_ISOLATION": "chroot",  # Any other makes a cgroup for each step.
            "DOCKER_HOST": f"unix://{folder}/socket",
            "DOCKER_BUILDKIT": "0",
        }
        self._configure(prefixes[-1])

    def _configure(self, prefix: Path) -> None:
        def path_of(program: str) -> Path:
            return Path(shutil.which(program, path=self.environment["PATH"]))

        helpers = [prefix / "lib/podman", path_of("aardvark-dns").parent, path_of("catatonit").parent]
        configuration = CONFIGURATION.format(
            conmon=path_of("conmon"),
            crun=path_of("crun"),
            helpers=json.dumps([str(helper) for helper in helpers]),
            limits=json.dumps(_own_limits()),
        )
        storage = cache() / "podman/storage"  # Kept, so that images are built once.
        files = {
            "containers.conf": configuration,
            "storage.conf": f'[storage]\ndriver = "overlay"\nrunroot = "/run/storage"\ngraphroot = "{storage}"\n',
            ".config/containers/policy.json": json.dumps({"default": [{"type": "insecureAcceptAnything"}]}),
            "resolv.conf": "nameserver 10.0.2.3\n",  # slirp4netns's.
        }
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def __call__(self, *arguments, **options) -> subprocess.CompletedProcess:
        remote = ["podman", "--url", self.environment["DOCKER_HOST"]]
        return run(*remote, *arguments, env=self.environment, **options)

    def in_network(self, *command, **options) -> subprocess.CompletedProcess:
        """Run a command where the published ports are."""
        return run("nsenter", f"--net=/proc/{self.pid}/ns/net", *command, env=self.environment, **options)

    @contextlib.contextmanager
    def online(self) -> Iterator[None]:
        """Let a build fetch packages. At other times nothing in the namespace has a way out."""
        command = ["slirp4netns", "--configure", "--disable-host-loopback", "--ready-fd=1", str(self.pid), "tap0"]
        with subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, preexec_fn=tether()) as slirp:
            try:
                assert slirp.stdout.read(1), "slirp4netns did not start"
                yield
            finally:
                slirp.terminate()

    def check_health(self, stopped: threading.Event) -> None:
        """Podman leaves the timing of health checks to systemd, which is not in the namespace."""
        while not stopped.wait(0.5):
            unsettled = ["--filter=health=starting", "--filter=health=unhealthy"]
            for container in self("ps", "--quiet", *unsettled, check=False).stdout.split():
                self("healthcheck", "run", container, check=False)


@contextlib.contextmanager
def open_podman(folder: Path) -> Iterator[Podman]:
    """Every container ends with the block, or with this process, since they share its PID namespace."""
    podman = Podman(folder)
    log = folder / "podman.log"
    namespaces = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
    with contextlib.ExitStack() as stack:
        stack.enter_context(locked("podman"))  # Two engines cannot share the storage.
        engine = subprocess.Popen(
            [*namespaces, "sh", "-ec", START],
            cwd=folder,
            env=podman.environment,
            stdout=subprocess.PIPE,
            stderr=stack.enter_context(log.open("w")),
            preexec_fn=tether(),
        )
        stack.enter_context(engine)
        stack.callback(engine.kill)
        if not engine.stdout.readline():
            pytest.fail(f"Podman did not start in namespaces of its own:\n{log.read_text()}", pytrace=False)
        podman.pid = engine.pid

        stopped = threading.Event()
        checker = threading.Thread(target=podman.check_health, args=[stopped])
        checker.start()
        stack.callback(checker.join)
        stack.callback(stopped.set)
        yield podman
