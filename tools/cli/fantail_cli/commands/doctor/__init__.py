"""`fantail doctor`: checks of the installation as a whole."""

import os
from collections.abc import Callable, Iterator
from typing import Literal

from fantail import bus
from fantail.kube.errors import KubeError, NotFound
from fantail.objects import Key, dig, labels_of, name_of
from fantail.settings import BadSetting
from fantail.well_known import MANAGED, RESTRICTED
from fantail_cli import access_reviews, terminal
from fantail_cli.commands.doctor import safety, upgrades
from fantail_cli.commands.doctor.results import Result, Results, describing, some, tailnets
from fantail_cli.installed import OFFICIAL, Deployed
from fantail_cli.live import Cluster
from fantail_cli.terminal import Output
from fantail_kinds import queries
from fantail_kinds.crds import definitions
from fantail_kinds.registry import RESOURCES
from fantail_kinds.schemas import Schema
from fantail_reconciler.context import Lookup, NotAsked
from fantail_reconciler.proxies import restricted

ENFORCE = "pod-security.kubernetes.io/enforce"
_DEEPEST_FIELD = 3  # Below that are Kubernetes' own types, whose fields vary by release.
_COLOURS = {"ok": "green", "skipped": "", "warning": "yellow", "failed": "red"}


def _ours(cluster: Cluster) -> list[Deployed]:
    """The Deployments of this installation. Only their namespace tells which NATS is theirs."""
    services = [one for one in cluster.deployments if one.role not in (OFFICIAL, "nats") and one.home == cluster.home]
    places = {one.key.namespace for one in services}
    return services + [one for one in cluster.deployments if one.role == "nats" and one.key.namespace in places]


def _fields(schema: Schema, path: str) -> Iterator[str]:
    for name, member in schema.get("items", schema).get("properties", {}).items():
        yield f"{path}.{name}"
        yield from _fields(member, f"{path}.{name}")


async def crds(cluster: Cluster) -> Results:
    missing, unused, dated, has_later_fields = list[str](), list[str](), list[str](), False
    for ours in definitions():
        name, kind = name_of(ours), ours["spec"]["names"]["kind"]
        path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}"
        try:
            theirs = await cluster.kube.request("GET", Key("CustomResourceDefinition", "", name), path=path)
        except NotFound:
            (unused if RESOURCES[kind].is_optional else missing).append(name)
            continue
        wanted, found = (dig(one["spec"]["versions"][0], "schema", "openAPIV3Schema") or {} for one in (ours, theirs))
        needed, present = set(_fields(wanted, kind)), set(_fields(found, kind))
        dated += sorted(field for field in needed - present if field.count(".") <= _DEEPEST_FIELD)
        has_later_fields |= bool(present - needed)
    fix = "fantail crds | kubectl apply --server-side -f -"
    if has_later_fields:
        fix = "run `helm upgrade`, which keeps the fields that only the installed ones have; `fantail crds` drops them"
    if missing:
        yield Result("failed", f"these are not installed, so their kinds are off: {some(missing)}", fix)
    if dated:
        yield Result("warning", f"the installed ones are older, and drop {some(dated)}", fix)
    off = [one for one in cluster.offline.cache.find(queries.KINDS_OFF) if RESOURCES[one.kind].crd]
    if unserved := [one.kind for one in off if RESOURCES[one.kind].full_name not in missing + unused]:
        yield Result("failed", f"these are installed but not served, so they are off: {some(unserved)}", fix)
    if not (missing or dated or unserved):
        optional = f", but not the optional {some(unused)}" if unused else ""
        yield Result("ok", f"all {len(definitions()) - len(unused)} are installed{optional}")


async def permissions(cluster: Cluster) -> Results:
    roles: list[tuple[str, Key | None]] = [
        (one.role, Key("ServiceAccount", one.key.namespace, one.pod.get("serviceAccountName") or "default"))
        for one in _ours(cluster)
    ]
    for role, account in dict.fromkeys(roles or [("up", None)]):
        if needed := list(access_reviews.needed(role, cluster.offline.settings)):
            who = f"{account} ({role})" if account else "your own account, as Fantail is not deployed,"
            if refused := await access_reviews.lacking(cluster.kube, needed, account):
                yield Result("failed", f"{who} may not {some(refused)}", "apply the chart's roles and their bindings")
            else:
                yield Result("ok", f"{who} has the {len(set(needed))} rights checked")


async def nats(cluster: Cluster) -> Results:
    if os.environ.get("FANTAIL_NATS_URL"):
        yield await _dial(cluster)
    elif down := [one for one in _ours(cluster) if one.role == "nats" and not one.ready]:
        yield Result("failed", f"{down[0].key} has no ready Pod", describing(down[0]))
    elif cluster.holder:
        yield Result("ok", "the watcher is connected, or it would have given up its Lease")
    else:
        yield Result("skipped", "no watcher is active to vouch for it; set FANTAIL_NATS_URL to try it from here")


async def _dial(cluster: Cluster) -> Result:
    given = cluster.settings
    user = next(iter(sorted(filter(None, given.nats_passwords))), "status")
    fix = "it must be nats-server 2.15 or newer, as `fantail nats` sets it up, with the password of the user " + user
    try:
        async with bus.connect(given, user) as connected:
            version = connected.client.connected_server_version
    except (bus.BusLost, BadSetting) as error:
        return Result("failed", str(error), fix)
    return Result("ok", f"{given.nats_url} runs {version.major}.{version.minor} and accepts the user {user}")


async def services(cluster: Cluster) -> Results:
    running = cluster.lease.roster.settings if cluster.holder and cluster.lease.roster else {}
    for one in _ours(cluster):
        if upgrade := upgrades.unfinished(one, running):
            yield upgrade
        if one.role != "nats" and one.ready < max(one.wanted, 1):
            detail = f"{one.key} has {one.ready} of {one.wanted} Pods ready"
            yield Result("warning" if one.ready else "failed", detail, describing(one))
    if cluster.holder:
        yield Result("ok", f"the active watcher is {cluster.holder.partition(' ')[0]}")
        for absence in cluster.lease.absences():
            yield Result("failed", absence.message, absence.fix)
    elif cluster.official_pods and not _ours(cluster):
        yield Result("skipped", "Fantail is not installed yet; `fantail plan` shows what a takeover would change")
    else:
        yield Result("failed", f"no watcher holds the Lease in {cluster.home}", "start Fantail, or read its log")


async def settings(cluster: Cluster) -> Results:
    if not (cluster.holder and cluster.lease.roster):
        yield Result("skipped", "no active watcher says which workers agree with it")
        return
    mismatches = cluster.lease.mismatches()
    for mismatch in mismatches:
        yield Result("failed", mismatch.message, mismatch.fix)
    if not mismatches:
        yield Result("ok", "every worker agrees with the active watcher")


async def credentials(cluster: Cluster) -> Results:
    for name, title in tailnets(cluster).items():
        answer: Lookup[None] = await cluster.offline.context().ask(name, lambda client: client.check())
        if not answer.error:
            yield Result("ok", f"{title} accepts them, and every scope may read; writing is not tried")
        elif isinstance(answer.error, NotAsked):
            yield Result("skipped", f"{title}: {answer.error}")
        elif answer.is_transient:
            yield Result("warning", f"{title}: {answer.error}", "check the login server's URL, and try again")
        else:
            fix = "use an OAuth client with write scopes for devices:core, auth_keys and services"
            yield Result("failed", f"{title}: {answer.error}", fix)


async def pod_security(cluster: Cluster) -> Results:
    home = cluster.home
    namespace = await cluster.kube.get(Key("Namespace", "", home))
    level = labels_of(namespace).get(ENFORCE, "")
    fix = f"kubectl label namespace {home} {ENFORCE}=privileged --overwrite; or use a class with {RESTRICTED}"
    pages = cluster.kube.pages("Event", home, fieldSelector="reason=FailedCreate")
    refused = [event async for page, _ in pages for event in page if "PodSecurity" in event.get("message", "")]
    if namespace is None:
        yield Result("failed", f"namespace {home} does not exist", "create it, or set OPERATOR_NAMESPACE")
    elif level not in ("", "privileged"):
        is_served = await _has_only_restricted_proxies(cluster)
        detail = f"namespace {home} enforces {level}, which refuses privileged proxies"
        yield Result("ok", f"{detail}, and there is none") if is_served else Result("failed", detail, fix)
    elif refused and not level:
        yield Result("warning", f"namespace {home} has no level of its own, and Pods were refused there lately", fix)
    else:
        yield Result("ok", f"namespace {home} enforces {level or 'no level of its own'}")


async def _has_only_restricted_proxies(cluster: Cluster) -> bool:
    """At least one, since nothing else shows that the level is meant."""
    pages = cluster.kube.pages("StatefulSet", cluster.home, labelSelector=f"{MANAGED}=true")
    stateful_sets = [one async for page, _ in pages for one in page]
    return bool(stateful_sets) and all(map(restricted.is_confined, stateful_sets))


async def rivals(cluster: Cluster) -> Results:
    running = [one for one in cluster.deployments if one.wanted and one.role in (OFFICIAL, "up", "watcher")]
    official = [one for one in running if one.role == OFFICIAL]
    fantails = [one for one in running if one.role != OFFICIAL]
    if names := [str(one.key) for one in official] or [f"Pod {name}" for name in cluster.official_pods]:
        where = f"-n {official[0].key.namespace} deployment/{official[0].key.name}" if official else "its Deployment"
        state: Literal["failed", "warning"] = "failed" if fantails or cluster.holder else "warning"
        yield Result(state, f"the official operator runs: {some(names)}", f"kubectl scale {where} --replicas=0")
    if len(fantails) > 1:
        detail = f"several installations claim the same objects: {some(one.key for one in fantails)}"
        yield Result("failed", detail, "keep one")
    if not names and len(fantails) < 2:
        yield Result("ok", "there is none")


CHECKS: dict[str, Callable[[Cluster], Results]] = {
    "CRDs": crds,
    "Permissions": permissions,
    "NATS": nats,
    "Services": services,
    "Settings": settings,
    "Credentials": credentials,
    "Pod Security": pod_security,
    "Second operator": rivals,
    "Orphaned children": safety.orphaned_children,
    "Orphaned devices": safety.orphaned_devices,
    "Same tailnet": safety.same_tailnets,
    "Destructions": safety.destructions,
    "Tasks": safety.failing_tasks,
}
_NEED_NO_LISTS = (crds, permissions, pod_security)


async def show(cluster: Cluster, output: Output) -> int:
    cluster.use_settings(shell_first=True)
    unread = ""
    try:
        await cluster.read(ask_tailnets=True)
    except* KubeError as errors:
        unread = str(errors.exceptions[0])
    found = [("Reading", Result("failed", unread, "use an account that may list what the watcher does"))] * bool(unread)
    for title, check in CHECKS.items():
        try:
            if not unread or check in _NEED_NO_LISTS:
                found += [(title, result) async for result in check(cluster)]
        except KubeError as error:
            found.append((title, Result("skipped", str(error))))
    if output is not Output.TEXT:
        terminal.say_data({"checks": [{"check": title} | result._asdict() for title, result in found]}, output)
    else:
        for title, result in found:
            terminal.say(f"{result.state:9}{title:19}{result.detail}", _COLOURS[result.state])
            if result.fix:
                terminal.say(f"{'':28}Fix: {result.fix}")
    return int(any(result.state == "failed" for _, result in found))
