"""PID 1 never gets a signal for which it has no handler. The kubelet then waits out the grace period, and kills."""

import signal
from pathlib import Path

import pytest

pytestmark = pytest.mark.node

WHERE = "default/starting"
HOOK = {
    "kind": "ConfigMap",
    "metadata": {"name": "hook", "namespace": "default"},
    "data": {"sitecustomize.py": Path(__file__).with_name("slow_start.py").read_text()},
}
WATCHER = """
kind: Pod
metadata: {name: starting, namespace: default, finalizers: [test.example/keeps-its-status]}
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 10
  volumes: [{name: hook, configMap: {name: hook}}]
  containers:
    - name: watcher
      image: IMAGE
      args: [watcher]
      env: [{name: PYTHONPATH, value: /hook}]
      volumeMounts: [{name: hook, mountPath: /hook}]
"""


@pytest.mark.parametrize(("build", "ended_by"), [("current", signal.SIGTERM), ("previous", signal.SIGKILL)])
async def test_what_ends_a_container_that_is_deleted_while_it_imports(world, builds, build, ended_by):
    """Release 0.1.0 lost the signal, which shows that this test can tell."""

    async def is_importing() -> bool:
        return "importing" in (await world.kubectl("logs", "starting", check=False)).stdout

    def ending() -> dict:
        return world.get("Pod", WHERE)["status"]["containerStatuses"][0]["state"].get("terminated", {})

    await world.apply(HOOK, WATCHER.replace("IMAGE", getattr(builds, build).image))
    try:
        await world.until("it is importing", is_importing)
        await world.kubectl("delete", "pod", "starting", "--wait=false")
        await world.until("its container has ended", ending)
        assert ending()["exitCode"] == 128 + ended_by
    finally:
        await world.control_plane.cluster.patch("Pod", WHERE, {"metadata": {"finalizers": None}})
        await world.kubectl("delete", "pod", "starting", "--ignore-not-found")
