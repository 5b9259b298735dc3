"""A copy of the repository, driven with Compose and kubectl as docs/development.md tells a developer to."""

import json
import shutil
import sys
import time
from pathlib import Path

import pytest

from compose.podman import Podman, run
from fantail_sandbox import programs
from fantail_sandbox.manifests import balancer

ROOT = Path(__file__).parents[2]
COPIED = ("deploy", "examples", "services", "shared", "tools")
SERVICES = ("watcher", "reconciler", "status", "k8s-proxy-config")
PATIENCE = 120
FETCH = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1], timeout=10).read().decode())"


class Project:
    def __init__(self, podman: Podman, folder: Path, images: dict[str, str]) -> None:
        self.podman, self.folder, self.images = podman, folder, images
        self.local = folder / "deploy/.local"
        for name in COPIED:
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns(".local", ".env", "__pycache__"))
        for name in (".dockerignore", "pyproject.toml", "constraints.txt", "LICENSE", "README.md"):
            shutil.copy(ROOT / name, folder)

    def compose(self, *arguments, shell=None, cluster=False, **options):
        """`shell` holds what the developer has exported."""
        files = ["compose.yaml", "compose.cluster.yaml"] if cluster else ["compose.yaml"]
        flags = [f"--file={self.folder}/deploy/{name}" for name in files]
        environment = self.podman.environment | self.images | (shell or {})
        return run("docker-compose", *flags, *arguments, env=environment, **options)

    def up(self, *arguments, **options) -> None:
        self.compose("up", "--detach", "--wait", *arguments, **options)

    def down(self) -> None:
        """By the project's name, which covers every profile."""
        run("docker-compose", "--project-name=fantail", "down", env=self.podman.environment)

    def faults(self, *arguments, **options):
        return self.compose("exec", "sandbox", "python", "-m", "fantail_sandbox.faults", *arguments, **options)

    def containers(self, service: str) -> list[str]:
        return sorted(self.compose("ps", "--quiet", service).stdout.split())

    def inspect(self, container: str) -> dict:
        return json.loads(self.podman("inspect", container).stdout)[0]

    def variables(self, container: str) -> dict[str, str]:
        return dict(entry.split("=", 1) for entry in self.inspect(container)["Config"]["Env"])

    def logs(self, service: str) -> str:
        done = self.compose("logs", "--no-color", service)
        return done.stdout + done.stderr

    def leftovers(self) -> list[str]:
        containers = self.podman("ps", "--all", "--format={{.Names}}").stdout.split()
        volumes = self.podman("volume", "ls", "--quiet").stdout.split()
        networks = set(self.podman("network", "ls", "--format={{.Name}}").stdout.split()) - {"podman"}
        return [*containers, *volumes, *networks, *(path.name for path in self.local.glob("*"))]

    def kubectl(self, *arguments, **options):
        flags = [f"--kubeconfig={self.local}/kubeconfig", "--namespace=shop"]
        return self.podman.in_network(programs.find("kubectl"), *flags, *arguments, **options)

    def fantail(self, *arguments) -> str:
        """The command line, on the developer's side."""
        command = [sys.executable, "-m", "fantail_cli", *arguments, f"--kubeconfig={self.local}/kubeconfig"]
        done = self.podman.in_network(*command, check=False)
        return done.stdout + done.stderr

    def expose(self, name: str) -> None:
        manifest = "apiVersion: v1, " + balancer(name).removeprefix("{")
        self.kubectl("apply", "--filename=-", stdin="---\n{" + manifest)

    def service(self, name: str) -> dict:
        return json.loads(self.kubectl("get", "service", name, "--output=json").stdout)

    def until_exposed(self, name: str) -> None:
        self.until(f"{name} has an address", lambda: self.service(name)["status"]["loadBalancer"].get("ingress"))

    def until_explained(self, name: str, text: str) -> None:
        def is_explained() -> bool:
            events = self.kubectl("get", "events", f"--field-selector=involvedObject.name={name}").stdout
            return text in events + json.dumps(self.service(name)["status"])

        self.until(f"{name} says {text}", is_explained)

    def fetch(self, url: str) -> str:
        """What a published port answers, or nothing."""
        return self.podman.in_network(sys.executable, "-c", FETCH, url, check=False).stdout

    def until(self, what: str, check):
        deadline = time.monotonic() + PATIENCE
        while not (outcome := check()):
            if time.monotonic() > deadline:
                pytest.fail(f"waited {PATIENCE} s in vain until {what}")
            time.sleep(0.25)
        return outcome
