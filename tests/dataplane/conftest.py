"""The real-proxy tier. It runs only under `-m dataplane`, and all its tests share one world."""

from collections.abc import AsyncIterator, Generator
from pathlib import Path

import pytest
import yaml

from fantail_sandbox.dataplane.world import LAPTOP, RealWorld, open_real_world
from fantail_sandbox.objects import Object, ref

HERE = Path(__file__).parent

IMPERSONATION = """
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: impersonate}
rules: [{apiGroups: [""], resources: [users, groups], verbs: [impersonate]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: impersonate}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: impersonate}
subjects: [{kind: ServiceAccount, name: kube-apiserver-auth-proxy, namespace: tailscale}]
"""
APP = """
kind: Pod
metadata: {name: cart, labels: {app: cart}}
spec:
  containers: [{name: echo, image: fantail/echo, readinessProbe: {httpGet: {path: /, port: 8080}, periodSeconds: 1}}]
---
kind: Service
metadata: {name: cart}
spec: {selector: {app: cart}, ports: [{port: 80, targetPort: 8080}]}
"""


def shipped_rights() -> list[Object]:
    """Standalone proxies get no more than an installation grants them."""
    shipped = filter(None, yaml.safe_load_all((HERE.parents[1] / "deploy/manifests.yaml").read_text()))
    return [obj for obj in shipped if obj["kind"] in ("Role", "RoleBinding") and obj["metadata"]["name"] == "proxies"]


async def cut_drains_short(world: RealWorld) -> bool:
    """A group's last replica would sit out its whole grace period."""
    for pod in world.pods():
        if "deletionTimestamp" in pod["metadata"]:
            await world.delete("Pod", ref(pod), gracePeriodSeconds=0)
    return not world.pods()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "dataplane: runs the official proxies in network namespaces; needs root")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    ours = [item for item in items if HERE in item.path.parents]
    for item in ours:
        item.add_marker("dataplane")
    if "dataplane" not in config.option.markexpr:
        config.hook.pytest_deselected(items=ours)
        items[:] = [item for item in items if item not in ours]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Function) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and report.when == "call" and isinstance(world := item.funcargs.get("world"), RealWorld):
        report.sections += [("containers", world.logs()), ("operator", world.operator.output()[-4000:])]
    return report


@pytest.fixture(scope="package")
async def real_world(anyio_backend: str) -> AsyncIterator[RealWorld]:
    """The app `cart` runs in it. In the end, deleting everything must leave nothing."""
    async with open_real_world() as world:
        await world.apply(*shipped_rights(), IMPERSONATION, APP)
        world.applied.clear()  # The proxies need their rights to the last.
        await world.inside.reaches("http://cart.shop.svc.cluster.local")
        yield world
        await world.delete("Pod", "shop/cart")
        world.tailnet.devices.pop(world.coordinator.member(LAPTOP).device["nodeId"])
        await world.until("no Pod is left", lambda: cut_drains_short(world))
        await world.leaves_nothing()
        world.kept_secrets()


@pytest.fixture
async def world(real_world: RealWorld) -> AsyncIterator[RealWorld]:
    """A test's objects are deleted after it. Proxies take long to drain, so the next one starts meanwhile."""
    before = set(real_world.applied)
    yield real_world
    for kind, where in real_world.applied - before:
        await real_world.delete(kind, where)
