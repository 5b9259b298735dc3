"""What a group's run sees."""

from dataclasses import dataclass

import msgspec

from fantail import validation, well_known
from fantail.objects import Key, Object, dig, finalizers_of, is_deleting
from fantail.settings import ProxySettings
from fantail_kinds.configure import Configure, Configured
from fantail_kinds.resources.proxygroup import ProxyGroupSpec
from fantail_reconciler import access, rbac
from fantail_reconciler import children as family
from fantail_reconciler.children import Name
from fantail_reconciler.context import RunContext
from fantail_reconciler.kinds.proxygroup import apiserver, egress, ingress, workload
from fantail_reconciler.members import certificates, groups
from fantail_reconciler.proxies import classes, endpoints, metrics, rollouts
from fantail_reconciler.proxies.proxy_set import ProxySet


@dataclass
class Snapshot:
    subject: Object | None
    spec: ProxyGroupSpec
    group: groups.Group
    fleet: ProxySet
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
        image = validation.image_repository(pod.tailscale_container.image).rpartition("/")[2]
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


async def observe(context: RunContext, key: Key) -> Snapshot:
    subject, children = await family.observe(context, key)
    spec = msgspec.convert(dig(subject, "spec") or {"type": "egress"}, ProxyGroupSpec)
    children.owner = subject
    fleet = ProxySet(children, key.name, spec.tailnet, context.now, "{name}-{ordinal}-config", record_owner=subject)
    group, tailnet = await groups.observe(context, key.name), await access.observe(context, spec.tailnet)
    seen = Snapshot(subject, spec, group, fleet, context.settings, tailnet)
    if subject is None or is_deleting(subject):
        await fleet.look(context, 0)
        if well_known.API_SERVER_FINALIZER in finalizers_of(subject) or certificates.held(children):
            seen.front = await apiserver.observe(context, group, children, fleet.home(), "")
        return seen
    seen.proxy_class = await classes.choose(context, spec.proxy_class or context.settings.default_class)
    await fleet.look(context, group.size, *_names(seen))
    if seen.account != group.name:
        seen.may_impersonate = bool(await context.ours([("ServiceAccount", seen.account)]))
    if seen.is_api_server:
        hostname = spec.kube_api_server.hostname or key.name
        seen.front = await apiserver.observe(context, group, children, fleet.home(), hostname)
    elif spec.type == "egress":
        seen.members = await egress.observe(context, key.name)
    else:
        seen.members = await ingress.observe(context, group)
    if not (tailnet.problem(subject) or seen.proxy_class.problem or seen.problem()):
        seen.decided = await context.clients.configure(await _request(context, seen))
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


async def _request(context: RunContext, seen: Snapshot) -> Configure:
    ours, count = seen.fleet, seen.group.size
    request = await endpoints.request(context, ours, count, seen.proxy_class, ignores_port=seen.is_api_server)
    return msgspec.structs.replace(
        request, group=seen.spec, login_url=seen.tailnet.login_url, debug=context.settings.debug
    )
