"""`fantail why`: the chain from an object down to its devices, and the first link that is broken."""

import difflib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Literal

from fantail.objects import Key, Object, annotations_of, dig, is_deleting, key_of, name_of
from fantail.problems import Problem
from fantail.settings import BadSetting
from fantail_cli import terminal, verdicts
from fantail_cli.live import Cluster
from fantail_cli.spelling import misspelt
from fantail_kinds import queries
from fantail_kinds.registry import RECONCILED, RESOURCES
from fantail_kinds.views import ProxyPod
from fantail_reconciler.proxies.proxy_set import MOST_REPLICAS, latest_refusal
from fantail_reconciler.proxies.replica import Replica

State = Literal["ok", "waiting", "broken"]
_COLOURS = {"ok": "", "waiting": "yellow", "broken": "red"}
_KINDS = {
    word: kind
    for kind, resource in RECONCILED.items()
    for word in (kind.lower(), resource.plural, resource.short_name)
    if word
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
    references = [] if is_deleting(obj) else RESOURCES[key.kind].references(obj, cluster.offline.settings)
    links = [await _object(cluster, other) for other in references]
    links += await _workloads(cluster, obj)
    if verdict.is_unattended:
        fix = f"start Fantail for namespace {cluster.home}; `fantail doctor` checks the installation"
        links.insert(0, Link("Operator", "broken", "no watcher holds the Lease, so nothing is acted on", fix))
    problem = verdict.problem
    if problem is None:
        return Link(str(key), "ok", verdict.address, links=links)
    where = f"{key.kind.lower()}/{key.name}" + (f" -n {key.namespace}" if key.namespace else "")
    if not _is_its_own(verdict, problem, links):
        fix = f"this usually passes; if it does not, read the Events: kubectl describe {where}"
        return Link(str(key), "waiting", problem.message, problem.fix or fix, links)
    fix = f"correct it: kubectl edit {where}"
    if verdict.has_failed:
        fix = "the operator retries by itself; `fantail doctor` checks its credentials and permissions"
    messages = dict.fromkeys(one.message for one in [problem, *verdict.plan.warnings])
    return Link(str(key), "broken", "; ".join(messages), problem.fix or fix, links)


def _is_its_own(verdict: verdicts.Verdict, problem: Problem, links: list[Link]) -> bool:
    """As opposed to a wait, or the echo of a problem further down."""
    if verdict.has_failed or verdicts.is_invalid(verdict.plan):
        return True
    return not problem.is_wait and all(link.state == "ok" for link in links)


async def _workloads(cluster: Cluster, parent: Object) -> list[Link]:
    cache, links = cluster.offline.cache, []
    children = [child.obj for child in cache.find(queries.children_of(key_of(parent)))]
    for workload in (child for child in children if child["kind"] in ("StatefulSet", "Deployment")):
        count = min(workload["spec"].get("replicas", 1), MOST_REPLICAS)
        if workload["kind"] == "StatefulSet":
            tailnet = dig(parent, "spec", "tailnet") or ""
            pods = [await _replica(cluster, workload, ordinal, tailnet) for ordinal in range(count)]
        else:
            pods = [_pod(cluster, pod) for pod in cache.find(queries.NAMESERVER_PODS)]
        up = sum(pod.state == "ok" for pod in pods)
        fix = f"kubectl describe -n {cluster.home} {workload['kind'].lower()}/{name_of(workload)}"
        state: State = "ok" if up >= count else "waiting"
        links.append(Link(str(key_of(workload)), state, f"{up}/{count} Pods are up", fix, pods))
    return links


def _pod(cluster: Cluster, pod: ProxyPod) -> Link:
    name, describe = str(key_of(pod.obj)), f"kubectl describe -n {cluster.home} pod/{pod.name}"
    if pod.trouble:
        return Link(name, "broken", pod.trouble.message, pod.trouble.fix or describe)
    if is_deleting(pod.obj):
        return Link(name, "waiting", "it is terminating", f"if that lasts, check its Node and finalizers: {describe}")
    if pod.is_dead or not pod.ips:
        return Link(name, "waiting", "it has not started", f"if that lasts: {describe}")
    return Link(name, detail=", ".join(pod.ips))


async def _replica(cluster: Cluster, workload: Object, ordinal: int, tailnet: str) -> Link:
    cache, key = cluster.offline.cache, Key("Pod", cluster.home, f"{name_of(workload)}-{ordinal}")
    pod = next(iter(cache.find(queries.pod(key.namespace, key.name))), None)
    if pod is None:
        if refusal := latest_refusal(workload, cache.find(queries.pod_refusals(name_of(workload)))):
            return Link(str(key), "broken", refusal.message, refusal.fix)
        return Link(str(key), "waiting", "it does not exist yet", "if that lasts, check kube-controller-manager")
    state = next(iter(cache.find(queries.secret(key.namespace, key.name))), None)
    link = _pod(cluster, pod)
    link.links.append(await _device(cluster, Replica(ordinal, key.name, pod, state), tailnet))
    return link


async def _device(cluster: Cluster, replica: Replica, tailnet: str) -> Link:
    name = f"Device {replica.fqdn or replica.node_id}".strip()
    log = f"kubectl logs -n {cluster.home} {replica.name}"
    if replica.asks_for_key:
        return Link(name, "broken", "its auth key was refused", f"the operator mints another; if that repeats: {log}")
    if not replica.node_id:
        return Link(name, "waiting", "it has not joined the tailnet", f"check that it reaches the login server: {log}")
    found = await cluster.offline.context().ask(tailnet, lambda client: client.get_device(replica.node_id))
    addresses = ", ".join(replica.report.tailnet_ips)
    if found.error:
        return Link(name, detail=f"{addresses} (as the proxy reports; {found.error})")
    if found.value is None:
        fix = f"the next audit restarts the Pod; to rejoin now: kubectl delete pod -n {cluster.home} {replica.name}"
        return Link(name, "broken", "it was deleted from the tailnet", fix)
    return Link(name, detail=f"{addresses} ({'online' if found.value.online else 'not connected to control'})")
