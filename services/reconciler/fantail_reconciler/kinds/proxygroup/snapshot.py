"""What a group's run sees."""

from dataclasses import dataclass, field

import msgspec

from fantail import well_known
from fantail.images import Image
from fantail.objects import Key, Object, dig, finalizers_of, is_deleting
from fantail.problems import Problem, ignored_field, invalid
from fantail.settings import ProxySettings
from fantail_kinds import group_configs
from fantail_kinds.annotations import those_given
from fantail_kinds.configure import Configure, Configured
from fantail_kinds.options import SHARE_ACME_ACCOUNT
from fantail_kinds.resources.proxygroup import ProxyGroupSpec
from fantail_reconciler import access, rbac
from fantail_reconciler.children import ChildName, observe_parent
from fantail_reconciler.context import RunContext
from fantail_reconciler.kinds.proxygroup import acme, apiserver, egress, ingress
from fantail_reconciler.members import certificates, forwarding, groups
from fantail_reconciler.proxies import classes, endpoints, hostnames, ignored, metrics, restricted, safe_rollouts
from fantail_reconciler.proxies.proxy_set import MOST_REPLICAS, SEPARATE_CONFIG, ProxySet

LONGEST_VOLUME_NAME = 63


@dataclass
class Snapshot:
    subject: Object | None
    spec: ProxyGroupSpec
    group: groups.Group
    proxies: ProxySet
    settings: ProxySettings
    tailnet: access.Access
    proxy_class: classes.ChosenClass = field(default_factory=classes.ChosenClass)
    has_account: bool = True
    configured: Configured | None = None
    members: egress.Members | ingress.Members | None = None
    api_server: apiserver.ApiServer | None = None
    acme_accounts: acme.Accounts | None = None

    @property
    def is_api_server(self) -> bool:
        return self.spec.type == "kube-apiserver"

    @property
    def account(self) -> str:
        return rbac.IMPERSONATOR if self.is_api_server and self.spec.kube_api_server.mode == "auth" else self.group.name

    @property
    def tags(self) -> list[str]:
        return self.spec.tags or list(self.settings.proxy_tags)

    def own_problem(self) -> Problem | None:
        """Why it cannot work as it is written."""
        pod, class_field = self.proxy_class.spec.stateful_set.pod, ("spec", "proxyClass")
        image = Image.of(pod.tailscale_container.image).name
        if not self.has_account:
            needs = f"auth mode needs ServiceAccount {self.settings.namespace}/{rbac.IMPERSONATOR}"
            return invalid(f"{needs}; set apiServerProxyConfig.allowImpersonation in the chart", ("spec",))
        if self.group.name == rbac.IMPERSONATOR and not self.is_api_server:
            message = f"the name {rbac.IMPERSONATOR} is reserved for a ServiceAccount that may impersonate"
            return invalid(message, ("metadata", "name"))
        if image == ("tailscale" if self.is_api_server else "k8s-proxy"):
            message = f"its class sets the {image} image, which cannot run a group of type {self.spec.type}"
            return invalid(message, class_field)
        if self.is_api_server and pod.tailscale_init_container:
            message = "its class sets tailscaleInitContainer, but a kube-apiserver group has no init container"
            return invalid(message, class_field)
        volume = "" if self.is_api_server else group_configs.config_map_name(self.group.name, self.spec.type)
        if (excess := len(volume) - LONGEST_VOLUME_NAME) > 0:
            rule = f"a group of type {self.spec.type} can have {len(self.group.name) - excess} characters"
            return invalid(f"the name is too long for its Pods' volume {volume}: {rule}", ("metadata", "name"))
        return self._lack_of_privilege() or self.proxies.obstacle(self.group.size)

    def _lack_of_privilege(self) -> Problem | None:
        if self.spec.type == "egress":
            return restricted.refusal(self.proxy_class, "forwarding into the tailnet")
        services = self.members.forwarded if isinstance(self.members, ingress.Members) else []
        is_privileged = self.proxies.stateful_set and not restricted.is_confined(self.proxies.stateful_set)
        if services and is_privileged and self.proxy_class.options.restricted:
            return forwarding.refusal_of_class(self.proxy_class.name, services)
        return None

    def ignored(self) -> list[Problem]:
        prefix = self.spec.hostname_prefix or self.group.name
        found = hostnames.unusable([f"{prefix}-{ordinal}" for ordinal in range(min(self.group.size, MOST_REPLICAS))])
        if not self.is_api_server and dig(self.subject, "spec", "kubeAPIServer"):
            found.append(ignored_field(("spec", "kubeAPIServer"), f"the group has type {self.spec.type}"))
        if self.spec.type == "ingress":
            found += self.tailnet.lack_on_headscale("Tailscale Services", ("spec", "type"))
        else:
            found += those_given(self.subject or {}, {SHARE_ACME_ACCOUNT: f"the group has type {self.spec.type}"})
        if self.proxy_class.moves_listener:
            found += ignored.probes(self.proxy_class, "the class moves their port with TS_LOCAL_ADDR_PORT")
        return found


async def observe(context: RunContext, key: Key) -> Snapshot:
    subject, children = await observe_parent(context, key, *groups.first_reads(key.name))
    children.owner = subject
    spec = msgspec.convert(dig(subject, "spec") or {"type": "egress"}, ProxyGroupSpec)
    proxies = ProxySet(children, key.name, context.settings, context.now, spec.tailnet, SEPARATE_CONFIG, subject)
    group = await groups.observe(context, key.name)
    seen = Snapshot(subject, spec, group, proxies, context.settings, await access.observe(context, spec.tailnet))
    if spec.type == "ingress":
        seen.members = await ingress.observe(context, group)
    if subject is None or is_deleting(subject):
        await proxies.observe(context, 0)
        if well_known.API_SERVER_FINALIZER in finalizers_of(subject) or certificates.held(children):
            seen.api_server = await apiserver.observe(context, group, children, proxies.current_tailnet(), "")
        return seen
    seen.proxy_class = await classes.choose(context, spec.proxy_class or context.settings.default_class)
    await proxies.observe(context, group.size, *_other_names(seen))
    if seen.account != group.name:
        seen.has_account = bool(await context.ours([("ServiceAccount", seen.account)]))
    if seen.is_api_server:
        hostname = spec.kube_api_server.hostname or key.name
        seen.api_server = await apiserver.observe(context, group, children, proxies.current_tailnet(), hostname)
    if spec.type == "ingress":
        seen.acme_accounts = await acme.observe(context, subject)
    if spec.type == "egress":
        seen.members = await egress.observe(context, key.name)
    if not (seen.tailnet.problem(subject) or seen.proxy_class.problem or seen.own_problem()):
        seen.configured = await context.clients.configure(await _configure_request(context, seen))
    return seen


def _other_names(seen: Snapshot) -> list[ChildName]:
    name = seen.group.name
    names = [("Role", name), ("RoleBinding", name), *metrics.names(name, seen.proxy_class.spec.metrics)]
    if seen.account == name:
        names.append(("ServiceAccount", name))
    if not seen.is_api_server:
        names.append(("ConfigMap", group_configs.config_map_name(name, seen.spec.type)))
    if endpoints.are_wanted(seen.proxy_class):
        names += endpoints.names(seen.proxies, seen.group.size)
    return names + safe_rollouts.names(seen.proxies, seen.proxy_class)


async def _configure_request(context: RunContext, seen: Snapshot) -> Configure:
    request = await endpoints.request(
        context, seen.proxies, seen.group.size, seen.proxy_class, ignores_port=seen.is_api_server
    )
    return msgspec.structs.replace(
        request, group=seen.spec, login_url=seen.tailnet.login_url, debug=context.settings.debug
    )
