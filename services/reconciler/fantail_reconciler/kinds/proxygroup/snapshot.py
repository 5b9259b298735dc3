"""What a group's run sees."""

from dataclasses import dataclass

import msgspec

from fantail import marks, syntax
from fantail.api.proxygroup import ProxyGroupSpec
from fantail.configure import Configure, Configured
from fantail.objects import Key, Object, dig, finalizers_of, is_deleting
from fantail.settings import ProxySettings
from fantail_reconciler import access, family, rbac
from fantail_reconciler.family import Name
from fantail_reconciler.kinds.proxygroup import apiserver, egress, ingress, workload
from fantail_reconciler.members import certificates, groups
from fantail_reconciler.proxies import classes, endpoints, metrics, rollouts
from fantail_reconciler.proxies.fleet import Fleet
from fantail_reconciler.scene import Scene


@dataclass
class Snapshot:
    subject: Object | None
    spec: ProxyGroupSpec
    group: groups.Group
    fleet: Fleet
    settings: ProxySettings
    tailnet: access.Access
    proxy_class: classes.Chosen = classes.Chosen()  # noqa: RUF009
    may_impersonate: bool = True
    decided: Configured | None = None
    members: egress.Members | ingress.Members | None = None
    front: apiserver.Front | None = None

    @property
    def is_api_server(self) -> bool:
        return self.spec.type == "kube-apiserver"

    @property
    def account(self) -> str:
        return rbac.IMPERSONATOR if self.is_api_server and self.spec.kube_api_server.mode == "auth" else self.group.name

    @property
    def tags(self) -> list[str]:
        return self.spec.tags or list(self.settings.proxy_tags)

    def problem(self) -> str:
        """Why it cannot work as it is written."""
        pod = self.proxy_class.spec.stateful_set.pod
        image = syntax.image_repository(pod.tailscale_container.image).rpartition("/")[2]
        if not self.may_impersonate:
            where = f"{self.settings.namespace}/{rbac.IMPERSONATOR}"
            return f"auth mode needs ServiceAccount {where}; set apiServerProxyConfig.allowImpersonation in the chart"
        if self.account == self.group.name == rbac.IMPERSONATOR and not self.is_api_server:
            return f"the name {rbac.IMPERSONATOR} is reserved for a ServiceAccount that may impersonate"
        if image == ("tailscale" if self.is_api_server else "k8s-proxy"):
            return f"its class sets the {image} image, which cannot run a group of type {self.spec.type}"
        if self.is_api_server and pod.tailscale_init_container:
            return "its class sets tailscaleInitContainer, but a kube-apiserver group has no init container"
        return self.fleet.obstacle(self.group.size)


async def observe(scene: Scene, key: Key) -> Snapshot:
    subject, children = await family.observe(scene, key)
    spec = msgspec.convert(dig(subject, "spec") or {"type": "egress"}, ProxyGroupSpec)
    children.owner = subject
    fleet = Fleet(children, key.name, spec.tailnet, scene.now, "{name}-{ordinal}-config", keeper=subject)
    group, tailnet = await groups.observe(scene, key.name), await access.observe(scene, spec.tailnet)
    seen = Snapshot(subject, spec, group, fleet, scene.settings, tailnet)
    if subject is None or is_deleting(subject):
        await fleet.look(scene, 0)
        if marks.API_SERVER_FINALIZER in finalizers_of(subject) or certificates.held(children):
            seen.front = await apiserver.observe(scene, group, children, fleet.home(), "")
        return seen
    seen.proxy_class = await classes.choose(scene, spec.proxy_class or scene.settings.default_class)
    await fleet.look(scene, group.size, *_names(seen))
    if seen.account != group.name:
        seen.may_impersonate = bool(await scene.ours([("ServiceAccount", seen.account)]))
    if seen.is_api_server:
        hostname = spec.kube_api_server.hostname or key.name
        seen.front = await apiserver.observe(scene, group, children, fleet.home(), hostname)
    elif spec.type == "egress":
        seen.members = await egress.observe(scene, key.name)
    else:
        seen.members = await ingress.observe(scene, group)
    if not (tailnet.problem(subject) or seen.proxy_class.problem or seen.problem()):
        seen.decided = await scene.outside.configure(await _request(scene, seen))
    return seen


def _names(seen: Snapshot) -> list[Name]:
    name, proxy_class = seen.group.name, seen.proxy_class.spec
    names = [("Role", name), ("RoleBinding", name), *metrics.names(name, proxy_class.metrics)]
    if seen.account == name:
        names.append(("ServiceAccount", name))
    if not seen.is_api_server:
        names.append(("ConfigMap", workload.config_map_name(name, seen.spec.type)))
    if endpoints.are_wanted(seen.proxy_class):
        names += endpoints.names(seen.fleet, seen.group.size)
    return names + rollouts.names(seen.fleet, seen.proxy_class)


async def _request(scene: Scene, seen: Snapshot) -> Configure:
    ours, count = seen.fleet, seen.group.size
    request = await endpoints.request(scene, ours, count, seen.proxy_class, ignores_port=seen.is_api_server)
    return msgspec.structs.replace(
        request, group=seen.spec, login_url=seen.tailnet.login_url, debug=scene.settings.debug
    )
