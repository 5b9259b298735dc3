"""The namespaces of one Node. Its root is an unprivileged user, to whom the machine's kernel settings are read-only."""

import contextlib
import os
import subprocess
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import psutil

from fantail_sandbox.processes import Process, tail
from fantail_sandbox.waiting import PATIENCE, SandboxError, until

ROOT_ID = 1_500_000_000  # What the machine sees of the Node's root. Far above its users and their subordinate IDs.
_ID_COUNT = 200_000

# It runs in the Node's folder and namespaces, so the machine sees none of its mounts.
_BOOT = """
mount -t tmpfs none /run

for point in $(findmnt --raw --noheadings --output TARGET --submounts /sys); do
  mount -o remount,bind,ro "$point"
done
# The kubelet insists on reading cgroups, and on a sysfs that shows its own network devices.
mkdir /run/cgroup
mount --bind "$(findmnt --noheadings --first-only --output TARGET --types cgroup2)" /run/cgroup
mount -t sysfs -o ro none /sys
mount --move /run/cgroup /sys/fs/cgroup

# Only the settings under net belong to this Node's namespaces.
mount --bind /proc/sys/net /proc/sys/net
mount --rbind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
echo 1 > /proc/sys/net/ipv4/ip_forward

mkdir lib log
mount --bind lib /var/lib
mount --bind log /var/log
echo 127.0.0.1 localhost > hosts
mount --bind hosts /etc/hosts
resolver=$(readlink -m /etc/resolv.conf)
case $resolver in /run/*) install -D /dev/null "$resolver";; esac
touch resolv.conf
mount --bind resolv.conf "$resolver"
mount --make-rshared /

touch booted
exec catatonit -P
"""


class Namespaces:
    def __init__(self, first: psutil.Process) -> None:
        self._first = first
        self.pid = first.pid

    def enter_command(self) -> list[str]:
        """Runs what follows it as the Node's root, in the Node's folder."""
        kinds = ["--user", "--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup"]
        return ["nsenter", f"--target={self.pid}", *kinds, "--wd"]

    def end(self) -> None:
        """Kill the first process, which takes every other with it, and wait until they have gone."""
        with contextlib.suppress(psutil.NoSuchProcess):
            self._first.kill()
        psutil.wait_procs([self._first], timeout=PATIENCE)


@contextlib.asynccontextmanager
async def open_namespaces(folder: Path) -> AsyncIterator[Namespaces]:
    """`folder` becomes the Node's. Everything in the namespaces ends with the block, or with this process."""
    os.chown(folder, ROOT_ID, ROOT_ID)
    with contextlib.ExitStack() as stack:
        with _user_namespace() as users:
            command = ["nsenter", f"--user={users}"]
            command += ["setpriv", "--pdeathsig=KILL"]  # Changing the user has undone the tether.
            command += ["unshare", "--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup", "--mount-proc"]
            command += ["--kill-child", "sh", "-ec", _BOOT]
            boot = Process("boot", command, folder / "boot.log", {"PATH": "/usr/sbin:/usr/bin"})
            stack.callback(boot.kill)
            boot.start()
            await until("the Node has its namespaces", lambda: (folder / "booted").exists() or not boot.running)
        if not boot.running:
            raise SandboxError(f"the Node's namespaces could not be set up:\n{tail(boot.log)}")
        yield Namespaces(boot.family()[1])


@contextlib.contextmanager
def _user_namespace() -> Iterator[str]:
    """The path of a new one. Only a process outside it can map a whole range of IDs."""
    command = ["unshare", "--user", "sh", "-c", "echo; read -r _"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not (holder.stdout and holder.stdout.readline()):
            raise SandboxError("a real Node needs user namespaces, which this machine refuses")
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{holder.pid}/{name}").write_text(f"0 {ROOT_ID} {_ID_COUNT}")
        yield f"/proc/{holder.pid}/ns/user"
