"""Helm, and a stand-in for the kubelet that runs the chart's containers as local processes."""

import contextlib
import json
import os
import subprocess
import urllib.request
from collections.abc import AsyncIterator
from pathlib import Path

import anyio
import yaml

from fantail_sandbox import programs
from fantail_sandbox.objects import NAMESPACE, Object, decoded
from fantail_sandbox.processes import LOOPBACK, Process, reserved_port
from fantail_sandbox.runner import FANTAIL, open_operator
from fantail_sandbox.sandbox import open_sandbox
from fantail_sandbox.waiting import background
from fantail_sandbox.world import World

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/chart"
RELEASE = "tailscale-operator"
JOBS = f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs"


def template(values: Object | str, *flags: str, chart: Path = CHART) -> subprocess.CompletedProcess[str]:
    command = [programs.find("helm"), "template", RELEASE, chart, "--namespace", NAMESPACE, "--values", "-", *flags]
    text = values if isinstance(values, str) else json.dumps(values)
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False)


def objects_in(text: str) -> dict[str, Object]:
    """By `Kind/name`."""
    found = filter(None, yaml.load_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    return {f"{obj['kind']}/{obj['metadata']['name']}": obj for obj in found}


def rendered(values: Object | str, *flags: str) -> dict[str, Object]:
    done = template(values, *flags)
    assert done.returncode == 0, done.stderr
    return objects_in(done.stdout)


def pod_of(deployment: Object) -> Object:
    return dict(deployment["spec"]["template"]["spec"])


class Installation:
    def __init__(self, world: World, ports: contextlib.ExitStack, environment: dict[str, str]) -> None:
        self.world, self._ports, self._environment = world, ports, environment
        self.health_ports: dict[str, int] = {}

    async def helm(self, *arguments: str | Path, values: Object | None = None, succeeds: bool = True) -> None:
        folder = self.world.sandbox.folder
        command = [programs.find("helm"), *arguments, "--namespace", NAMESPACE, *(["--values", "-"] if values else [])]
        environment = {"KUBECONFIG": str(self.world.control_plane.kubeconfig("admin")), "HOME": str(folder)}
        async with background() as tasks:
            tasks.start_soon(self._run_jobs)
            done = await anyio.run_process(command, input=json.dumps(values).encode(), env=environment, check=False)
        assert (done.returncode == 0) is succeeds, done.stderr.decode() + self.world.operator.output()

    async def _run_jobs(self) -> None:
        """The Job controller and a kubelet, for the chart's hook."""
        while True:
            for job in (await self.world.cluster.request("GET", JOBS))["items"]:
                if not job["status"].get("conditions"):
                    pod = job["spec"]["template"]["spec"]
                    exit_code = await (await self.start(NAMESPACE, pod, pod["containers"][0])).wait(60)
                    self.health_ports.clear()
                    status, path = {"status": _job_status(exit_code)}, f"{JOBS}/{job['metadata']['name']}/status"
                    await self.world.cluster.request("PATCH", path, status, "application/merge-patch+json")
            await anyio.sleep(0.1)

    def credentials(self) -> Object:
        oauth = {"clientId": self.world.tailnet.client_id, "clientSecret": self.world.tailnet.secret}
        return {"loginServer": self.world.api.url, "oauth": oauth}

    async def run(self, namespace: str, *components: str) -> None:
        """Start one Pod of each, with nothing but what its spec gives it, and wait for its readiness probe."""
        for component in components:
            deployment = await self.world.cluster.get("Deployment", f"{namespace}/fantail-{component}")
            pod = deployment["spec"]["template"]["spec"]
            for container in pod.get("initContainers", []):
                assert await (await self.start(namespace, pod, container)).wait() == 0, self.world.operator.output()
            self.world.operator.processes[component] = await self.start(namespace, pod, pod["containers"][0])
        ports = self.health_ports.values()
        await self.world.until("every Pod is ready", lambda: self.refusals() or all(map(_is_ready, ports)), 90)
        assert self.refusals() == []

    async def start(self, namespace: str, pod: Object, container: Object) -> Process:
        name, operator = container["name"], self.world.operator
        variables = {entry["name"]: await self._value(namespace, entry) for entry in container.get("env", [])}
        for mount in container.get("volumeMounts", []):
            volume = next(volume for volume in pod["volumes"] if volume["name"] == mount["name"])
            if "secret" in volume:
                folder = await self._mount(namespace, volume["secret"]["secretName"])
                inside = {key: path for key, path in variables.items() if path.startswith(f"{mount['mountPath']}/")}
                variables |= {key: str(folder / Path(path).name) for key, path in inside.items()}
        # The Pods share one host here, so addresses are all that is replaced.
        if "FANTAIL_NATS_URL" in variables:
            variables["FANTAIL_NATS_URL"] = operator.nats_url
        if "FANTAIL_HEALTH_PORT" in variables:
            self.health_ports[name] = self._ports.enter_context(reserved_port())
            variables["FANTAIL_HEALTH_PORT"] = str(self.health_ports[name])
        if pod.get("automountServiceAccountToken", True):
            token = await self.world.cluster.token(f"{namespace}/{pod['serviceAccountName']}")
            variables["KUBECONFIG"] = str(self.world.control_plane.kubeconfig(f"pod-{name}", token))
        path = os.pathsep.join([str(programs.find("nats-server").parent), os.defpath])
        folder = self.world.sandbox.folder
        variables |= {"PATH": path, "HOME": str(folder), "TMPDIR": str(folder), "PYTHONUNBUFFERED": "1"}
        arguments = [operator.nats_url if word.startswith("nats://") else word for word in container["args"]]
        process = Process(name, [*FANTAIL, *arguments], operator.log, variables | self._environment)
        process.start()
        return process

    async def _value(self, namespace: str, entry: Object) -> str:
        if "value" in entry:
            return str(entry["value"])
        source = entry["valueFrom"]["secretKeyRef"]
        return decoded(await self.world.cluster.get("Secret", f"{namespace}/{source['name']}"))[source["key"]]

    async def _mount(self, namespace: str, secret: str) -> Path:
        folder = self.world.sandbox.folder / secret
        folder.mkdir(exist_ok=True)
        for name, text in decoded(await self.world.cluster.get("Secret", f"{namespace}/{secret}")).items():
            (folder / name).write_text(text)
        return folder

    def refusals(self) -> list[str]:
        return [f"{one.user}: {one.verb} {one.url}" for one in self.world.requests() if one.status in (401, 403)]


def _job_status(exit_code: int) -> Object:
    endings = ("FailureTarget", "Failed") if exit_code else ("SuccessCriteriaMet", "Complete")
    status = {"startTime": "2026-01-01T00:00:00Z", "conditions": [{"type": one, "status": "True"} for one in endings]}
    return status | ({"failed": 1} if exit_code else {"succeeded": 1, "completionTime": status["startTime"]})


def _is_ready(port: int) -> bool:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with contextlib.suppress(OSError), opener.open(f"http://{LOOPBACK}:{port}/readyz", timeout=1):
        return True
    return False


@contextlib.asynccontextmanager
async def open_installation(environment: dict[str, str] | None = None) -> AsyncIterator[Installation]:
    """A cluster of its own, since a release takes over the CRDs. It checks owners strictly, as OpenShift does."""
    flags = ["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"]
    async with open_sandbox(apiserver_flags=flags) as sandbox:
        with open_operator(sandbox) as operator, contextlib.ExitStack() as ports:
            yield Installation(World(sandbox, operator), ports, environment or {})
