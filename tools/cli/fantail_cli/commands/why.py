"""`fantail why`: the chain from an object down to its devices, and the first link that is broken."""

import difflib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Literal

from fantail import queries
from fantail.objects import Key, Object, annotations_of, dig, is_deleting, key_of, name_of, uid_of
from fantail.resources import RESOURCES
from fantail.settings import BadSetting
from fantail_cli import terminal, verdicts
from fantail_cli.live import Cluster
from fantail_cli.spelling import misspelt
from fantail_kinds.intent import intent_of
from fantail_kinds.kinds import KINDS
from fantail_reconciler.proxies import classes
from fantail_reconciler.proxies.proxy_set import MOST_REPLICAS
from fantail_reconciler.proxies.replica import Replica

State = Literal["ok", "waiting", "broken"]
_COLOURS = {"ok": "", "waiting": "yellow", "broken": "red"}
_KINDS = {
    word: name
    for name, short in [("Service", "svc"), ("Ingress", "ing"), *((kind.name, kind.short_name) for kind in KINDS)]
    for word in (name.lower(), RESOURCES[name].plural, short)
    if word and name != "ProxyGroupPolicy"
}
# By a phrase of the cause. The first that fits counts.
_FIXES = {
    "PodSecurity": "kubectl label namespace {home} pod-security.kubernetes.io/enforce=privileged --overwrite",
    "exceeded quota": "raise the ResourceQuota of namespace {home}, or lower the resources in the ProxyClass",
    "cannot be created": "remove what the API server objects to, in namespace {home} or in the ProxyClass",
    "cannot be scheduled": "add a Node that fits, or relax the ProxyClass's resources, nodeSelector or tolerations",
    "Image": "correct the image in the ProxyClass or PROXY_IMAGE, or give the ProxyClass imagePullSecrets",
    "keeps crashing": "read its log: kubectl logs -n {home} {name} --all-containers --previous",
    "no ready endpoint": "start a Pod that the Service selects, and make it Ready",
    "no valid backend": "create the backend Service and port that the Ingress names, or correct them",
    "no replicas": "set spec.replicas of the ProxyGroup to 1 or more",
    "cannot find the target": "check the target's name, and that the tailnet's policy lets the group reach it",
    "belongs to something else": "delete or rename that object",
    "is taken by": "give one of the two another hostname",
    "HTTPS certificates": "turn on HTTPS in the tailnet's DNS settings",
    "k8s-proxy-config": "start the k8s-proxy-config service; `fantail doctor` checks the services",
}


@dataclass
class Link:
    name: str
    state: State = "ok"
    detail: str = ""
    fix: str = ""
    links: list["Link"] = field(default_factory=list)

    def walk(self) -> Iterator["Link"]:
        yield self
        for link in self.links:
            yield from link.walk()

    def cause(self) -> "Link | None":
        """The first broken link. Failing that, the deepest of those that it waits for."""
        if broken := next((link for link in self.walk() if link.state == "broken"), None):
            return broken
        waiting = (link.cause() for link in self.links if link.state == "waiting")
        return next(waiting, self) if self.state == "waiting" else None


def parse(target: str, namespace: str) -> Key:
    word, _, name = target.partition("/")
    if not name or "/" in name:
        raise BadSetting(f"name an object as KIND/NAME, such as svc/till, with -n for its namespace; not {target!a}")
    if not (kind := _KINDS.get(word.lower().partition(".")[0])):
        raise BadSetting(f"the kind must be one of {', '.join(sorted(set(_KINDS.values())))}, not {word!a}")
    return Key(kind, namespace if RESOURCES[kind].namespaced else "", name)


async def show(cluster: Cluster, key: Key, *, as_json: bool) -> int:
    if RESOURCES[key.kind].namespaced and not key.namespace:
        key = key._replace(namespace=cluster.kube.credentials.default_namespace)
    await cluster.read(ask_tailnets=True)
    root = await explain(cluster, key)
    cause = root.cause()
    if as_json:
        found = cause and {"name": cause.name, "state": cause.state, "detail": cause.detail, "fix": cause.fix}
        terminal.say_json({"ready": root.state == "ok", "cause": found, "tree": asdict(root)})
        return int(bool(cause))
    _draw(root, "", "")
    terminal.say()
    if cause:
        terminal.say(f"{'Ready, but' if root.state == 'ok' else 'Cause'}: {cause.name}: {cause.detail}", "bold")
        terminal.say(f"Fix: {cause.fix}")
    else:
        terminal.say(f"{key} is ready.", "green")
    return int(bool(cause))


def _draw(link: Link, branch: str, stem: str) -> None:
    terminal.say(f"{branch}[{link.state}] {link.name}{': ' * bool(link.detail)}{link.detail}", _COLOURS[link.state])
    for child in link.links:
        last = child is link.links[-1]
        _draw(child, stem + ("└─ " if last else "├─ "), stem + ("   " if last else "│  "))


async def explain(cluster: Cluster, key: Key) -> Link:
    managed = cluster.offline.managed()
    if key in managed:
        return await _object(cluster, key)
    if obj := await cluster.kube.get(key):
        return _unmanaged(cluster, obj)
    names = {other.name: other for other in managed if other.kind == key.kind}
    near = difflib.get_close_matches(key.name, names, 1)
    raise BadSetting(f"{key} does not exist" + (f"; did you mean {names[near[0]]}?" if near else ""))


def _unmanaged(cluster: Cluster, obj: Object) -> Link:
    fix = "annotate it with tailscale.com/expose=true, or set loadBalancerClass: tailscale"
    if obj["kind"] == "Ingress":
        fix = f"set spec.ingressClassName to {cluster.offline.settings.ingress_class}"
    typos = [f"rename the annotation {name} to {near}" for name, near in misspelt(annotations_of(obj)) if near]
    return Link(str(key_of(obj)), "broken", "it asks nothing of Tailscale", "; ".join(typos) or fix)


async def _object(cluster: Cluster, key: Key) -> Link:
    obj = cluster.offline.get(key)
    if obj is None:
        return Link(str(key), "broken", "it does not exist", f"create {key}, or correct the name where it is used")
    verdict = await verdicts.judge(cluster, key)
    links = [await _object(cluster, other) for other in _needs(cluster, obj) if not is_deleting(obj)]
    links += await _workloads(cluster, obj)
    if verdict.unattended:
        fix = f"start Fantail for namespace {cluster.home}; `fantail doctor` checks the installation"
        links.insert(0, Link("Operator", "broken", "no watcher holds the Lease, so nothing is acted on", fix))
    link = Link(str(key), "waiting" if verdict.waiting else "ok", verdict.waiting or verdict.address, links=links)
    if not verdict.waiting:
        return link
    own = bool(verdict.failure) or verdicts.is_invalid(verdict.plan)
    if own or ("waiting for" not in verdict.waiting and all(one.state == "ok" for one in links)):
        link.state = "broken"
        more = [one.message for one in verdict.plan.events if one.warning and one.message not in verdict.waiting]
        link.detail = "; ".join([verdict.waiting, *more])
    link.fix = _fix(cluster, link.detail, key.name) or _own_fix(cluster, obj, verdict, link.state)
    return link


def _fix(cluster: Cluster, cause: str, name: str) -> str:
    return next((fix for phrase, fix in _FIXES.items() if phrase in cause), "").format(home=cluster.home, name=name)


def _own_fix(cluster: Cluster, obj: Object, verdict: verdicts.Verdict, state: State) -> str:
    key = verdict.key
    where = f"{key.kind.lower()}/{key.name}" + (f" -n {key.namespace}" if key.namespace else "")
    if state == "waiting":
        return f"this usually passes; if it does not, read the Events: kubectl describe {where}"
    if key.kind == "Tailnet":
        secret = f"{cluster.home}/{dig(obj, 'spec', 'credentials', 'secretName')}"
        return f"put credentials that the tailnet accepts into Secret {secret}, and check spec.loginUrl"
    if verdict.failure and "tag" in verdict.failure:
        return "make the operator's tag an owner of these tags in the tailnet's policy, or ask for others"
    if verdict.failure:
        return "the operator retries by itself; `fantail doctor` checks its credentials and permissions"
    return f"correct it: kubectl edit {where}"


def _needs(cluster: Cluster, obj: Object) -> list[Key]:
    settings, spec = cluster.offline.settings, obj.get("spec") or {}
    if obj["kind"] in ("Service", "Ingress"):
        group = intent_of(obj, settings).group
        names = {"ProxyGroup": group} if group else {"ProxyClass": classes.name_for(obj, settings)}
    else:
        default = settings.default_class if obj["kind"] == "ProxyGroup" else ""
        names = {"Tailnet": spec.get("tailnet", ""), "ProxyClass": spec.get("proxyClass") or default}
    return [Key(kind, "", name) for kind, name in names.items() if name]


async def _workloads(cluster: Cluster, parent: Object) -> list[Link]:
    children, links = cluster.offline.cache.objects(queries.children_of(key_of(parent))), []
    for workload in (child for child in children if child["kind"] in ("StatefulSet", "Deployment")):
        count = min(workload["spec"].get("replicas", 1), MOST_REPLICAS)
        if workload["kind"] == "StatefulSet":
            tailnet = dig(parent, "spec", "tailnet") or ""
            pods = [await _replica(cluster, workload, ordinal, tailnet) for ordinal in range(count)]
        else:
            pods = [_pod(cluster, pod) for pod in cluster.offline.cache.objects(queries.NAMESERVER_PODS)]
        up = sum(pod.state == "ok" for pod in pods)
        fix = f"kubectl describe -n {cluster.home} {workload['kind'].lower()}/{name_of(workload)}"
        state: State = "ok" if up >= count else "waiting"
        links.append(Link(str(key_of(workload)), state, f"{up}/{count} Pods are up", fix, pods))
    return links


def _pod(cluster: Cluster, pod: Object) -> Link:
    name, facts = str(key_of(pod)), pod.get("facts") or {}
    describe = f"kubectl describe -n {cluster.home} pod/{name_of(pod)}"
    if trouble := facts.get("trouble"):
        return Link(name, "broken", trouble, _fix(cluster, trouble, name_of(pod)) or describe)
    if is_deleting(pod):
        return Link(name, "waiting", "it is terminating", f"if that lasts, check its Node and finalizers: {describe}")
    if facts.get("dead") or not facts.get("ips"):
        return Link(name, "waiting", "it has not started", f"if that lasts: {describe}")
    return Link(name, detail=", ".join(facts["ips"]))


async def _replica(cluster: Cluster, workload: Object, ordinal: int, tailnet: str) -> Link:
    key = Key("Pod", cluster.home, f"{name_of(workload)}-{ordinal}")
    if (pod := cluster.offline.get(key)) is None:
        events = cluster.offline.cache.objects(queries.pod_refusals(name_of(workload)))
        if refusals := [event for event in events if event["uid"] == uid_of(workload)]:
            cause = f"cannot be created: {max(refusals, key=lambda event: event['at'])['message']}"
            return Link(str(key), "broken", cause, _fix(cluster, cause, key.name))
        return Link(str(key), "waiting", "it does not exist yet", "if that lasts, check kube-controller-manager")
    link, state = _pod(cluster, pod), cluster.offline.get(key._replace(kind="Secret"))
    link.links.append(await _device(cluster, Replica(ordinal, key.name, pod=pod, state=state), tailnet))
    return link


async def _device(cluster: Cluster, replica: Replica, tailnet: str) -> Link:
    name = f"Device {replica.fqdn or replica.node_id}".strip()
    log = f"kubectl logs -n {cluster.home} {replica.name}"
    if replica.asks_for_key:
        return Link(name, "broken", "its auth key was refused", f"the operator mints another; if that repeats: {log}")
    if not replica.node_id:
        return Link(name, "waiting", "it has not joined the tailnet", f"check that it reaches the login server: {log}")
    found = await cluster.offline.context().ask(tailnet, lambda client: client.get_device(replica.node_id))
    addresses = ", ".join(replica.tailnet_ips)
    if found.error:
        return Link(name, detail=f"{addresses} (as the proxy reports; {found.error})")
    if found.value is None:
        fix = f"the next audit restarts the Pod; to rejoin now: kubectl delete pod -n {cluster.home} {replica.name}"
        return Link(name, "broken", "it was deleted from the tailnet", fix)
    return Link(name, detail=f"{addresses} ({'online' if found.value.online else 'not connected to control'})")
