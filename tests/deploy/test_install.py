"""The chart on a real API server, with each service holding only its own token and NATS user."""

import anyio
import nats
import nats.errors
import pytest

from deploy import everything
from deploy.rig import CHART, RELEASE, Installation, open_installation
from fantail import messages
from fantail_sandbox.cluster import Refused
from fantail_sandbox.manifests import resource
from fantail_sandbox.objects import is_child
from fantail_sandbox.runner import SERVICES
from fantail_sandbox.waiting import until
from fantail_sandbox.world import World

HOME = "fantail-system"
TENANTS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: tenantcontrolplanes.kamaji.clastix.io}
spec:
  group: kamaji.clastix.io
  names: {kind: TenantControlPlane, plural: tenantcontrolplanes}
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: kamaji.clastix.io/v1alpha1
kind: TenantControlPlane
metadata: {name: tenant}
spec: {addons: {konnectivity: {}}}
"""
# What would follow from one service having another's rights.
BEYOND_THEIR_RIGHTS = [
    (f"{HOME}/fantail-watcher", "create", "", "secrets", "tailscale"),
    (f"{HOME}/fantail-watcher", "list", "", "secrets", "shop"),
    (f"{HOME}/operator", "get", "", "secrets", "shop"),
    (f"{HOME}/operator", "get", "", "secrets", HOME),
    (f"{HOME}/operator", "create", "apps", "statefulsets", "shop"),
    (f"{HOME}/operator", "impersonate", "", "users", ""),
    (f"{HOME}/fantail-status", "get", "", "secrets", "tailscale"),
    (f"{HOME}/fantail-status", "patch", "", "services", "shop"),
    (f"{HOME}/fantail-k8s-proxy-config", "get", "", "secrets", "tailscale"),
    (f"{HOME}/fantail-nats", "get", "", "secrets", HOME),
    ("tailscale/operator", "get", "", "secrets", "tailscale"),
    ("tailscale/proxies", "get", "", "secrets", HOME),
]


@pytest.mark.journeys
async def test_a_whole_cluster_is_served_with_least_privilege() -> None:
    async with open_installation() as site:
        world = site.world
        strict = {"pod-security.kubernetes.io/enforce": "restricted"}
        await world.cluster.create({"kind": "Namespace", "metadata": {"name": HOME, "labels": strict}})
        values = site.credentials() | {"controlPlane": {"namespace": HOME}, "konnectivity": {"enabled": True}}
        values |= {"apiServerProxyConfig": {"allowImpersonation": True}}
        values |= {"reconciler": {"autoscaling": {"enabled": True}}}
        await site.helm("install", RELEASE, CHART, "--take-ownership", values=values)
        await world.apply(TENANTS)
        await site.run(HOME, "nats", *SERVICES)

        await everything.apply(world)
        await everything.served(world)
        await world.until(
            "the tenant has its ConfigMap", lambda: world.get("TenantControlPlane", "shop/tenant").get("status")
        )
        assert await everything.admission_policies(world) == ["ts-egress-shop", "ts-ingress-shop"]
        admitted = {
            pod["spec"]["containers"][0]["name"] for pod in world.pods() if pod["metadata"]["namespace"] == HOME
        }
        assert admitted == {"nats", *SERVICES}

        await passwords_outlast_an_upgrade_and_a_restart(site, values)
        await only_the_watcher_can_answer_a_view(world)
        assert await allowed(world, f"{HOME}/operator", "get", "", "secrets", "tailscale")
        assert [asked for asked in BEYOND_THEIR_RIGHTS if await allowed(world, *asked)] == []

        await deleting_everything_leaves_nothing(world)
        assert site.refusals() == []
        accounts = {request.user.rpartition(":")[2] for request in world.writes()}
        assert accounts == {"operator", "fantail-status", "fantail-k8s-proxy-config", "fantail-nats"}
        world.kept_secrets()

        await world.apply(resource("ProxyClass", "mine"))
        await site.helm("uninstall", RELEASE)
        with pytest.raises(Refused, match="404"):
            await world.cluster.get("Deployment", f"{HOME}/fantail-watcher")
        for kind, where in [
            ("CustomResourceDefinition", "proxyclasses.tailscale.com"),
            ("ProxyClass", "mine"),
            ("RoleBinding", "tailscale/proxies"),
        ]:
            assert "deletionTimestamp" not in (await world.cluster.get(kind, where))["metadata"]


async def passwords_outlast_an_upgrade_and_a_restart(site: Installation, values: dict[str, object]) -> None:
    world = site.world
    before = await world.cluster.get("Secret", f"{HOME}/fantail-nats")
    assert len(set(before["data"].values())) == len(SERVICES)
    await site.helm("upgrade", RELEASE, CHART, values=values)
    pod = world.get("Deployment", f"{HOME}/fantail-nats")["spec"]["template"]["spec"]
    assert await (await site.start(HOME, pod, pod["initContainers"][0])).wait() == 0
    assert (await world.cluster.get("Secret", f"{HOME}/fantail-nats"))["data"] == before["data"]


async def only_the_watcher_can_answer_a_view(world: World) -> None:
    passwords, complaints = world.data("Secret", f"{HOME}/fantail-nats"), list[str]()

    async def note(error: Exception) -> None:
        complaints.append(str(error).lower())

    async def dial(**login: str) -> nats.NATS:
        return await nats.connect(world.operator.nats_url, allow_reconnect=False, error_cb=note, **login)

    for login in ({}, {"user": "watcher", "password": passwords["reconciler"]}):
        with pytest.raises(nats.errors.Error, match="Authorization Violation"), anyio.fail_after(10):
            await dial(**login)
    for user in ("reconciler", "status", "k8s-proxy-config"):
        client = await dial(user=user, password=passwords[user])
        complaints.clear()
        await client.subscribe(messages.VIEW, queue="fantail")
        await client.subscribe("_INBOX.>")
        await client.publish("_INBOX.reconciler.any", b"")
        await until(f"NATS has refused {user} three times", lambda: len(complaints) == 3)
        assert all("permissions violation" in complaint for complaint in complaints)
        await client.close()


async def allowed(world: World, account: str, verb: str, group: str, plural: str, namespace: str) -> bool:
    wanted = {"verb": verb, "group": group, "resource": plural, "namespace": namespace}
    spec = {"user": f"system:serviceaccount:{account.replace('/', ':')}", "resourceAttributes": wanted}
    review = await world.cluster.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
    return bool(review["status"]["allowed"])


async def deleting_everything_leaves_nothing(world: World) -> None:
    """The chart's own Pods stay, which `leaves_nothing` would count."""
    for kind, where in sorted(world.applied):
        if kind not in ("Secret", "CustomResourceDefinition"):
            await world.delete(kind, where)

    async def cleared() -> bool:
        tailnets = world.api.tailnets.values()
        outside = any(tailnet.devices or tailnet.services or tailnet.unused_keys for tailnet in tailnets)
        inside = any(is_child(obj) or obj["metadata"].get("finalizers") for obj in world.mirror.everything())
        return not (outside or inside or await everything.admission_policies(world))

    await world.until("no child, finalizer, device or policy is left", cleared)
