"""A cluster and a tailnet in dictionaries, so that a whole story takes milliseconds.

The indexers, planners, applier and status writer are the real ones, and the proxies and the tailnet's state are
the sandbox's. The API server here keeps only versions, preconditions and finalizers.
"""

import copy
import itertools
import json
import time

import msgspec
import yaml

from fantail.apply.applier import Applier
from fantail.apply.ledger import NOTICE_SECONDS
from fantail.apply.run import run
from fantail.kube.errors import Conflict, NotFound
from fantail.kube.patches import patched
from fantail.messages import Work
from fantail.objects import Key, digest, finalizers_of, is_deleting, key_of, labels_of, uid_of
from fantail.settings import ProxySettings
from fantail.tailnet.errors import NameInUse, Refused, TagsRefused, Unavailable, Unsupported
from fantail.tailnet.model import AuthKey, Device, TailscaleService, route_approvals
from fantail.well_known import LEDGER
from fantail_cli.offline import OfflineClients, OfflineCluster
from fantail_kinds.registry import RECONCILED, RESOURCES
from fantail_kinds.watching import names_hostname, project
from fantail_reconciler.controllers import CONTROLLERS
from fantail_sandbox.objects import decoded, is_claim
from fantail_sandbox.proxies import Proxies
from fantail_sandbox.tailnet import addresses
from fantail_sandbox.tailnet_api import TailnetApi
from fantail_status.service import Writer
from fantail_watcher import markers

HOME = "tailscale"


def key(kind, where):
    namespace, _, name = where.rpartition("/")
    return Key(kind, namespace, name)


class ApiServer:
    def __init__(self, on_change):
        self.objects, self.writes = {}, []
        self.admit = lambda obj: None  # It may raise, as a webhook or a quota does.
        self._on_change, self._counter = on_change, itertools.count(100_000)

    async def get(self, where):
        return copy.deepcopy(self.objects.get(where))

    def apart(self):
        return self

    async def create(self, obj, dryRun=""):
        self.admit(obj)
        if key_of(obj) in self.objects:
            raise Conflict(f"{key_of(obj)} exists")
        if dryRun:
            return obj
        number = next(self._counter)
        born = {"uid": f"uid-{number}", "generation": 1, "creationTimestamp": f"2027-01-01T00:00:00.{number}Z"}
        obj = patched(obj, {"metadata": born})
        if obj["kind"] == "Service":
            obj["spec"] = _defaulted(obj["spec"], f"10.96.{number // 250 % 250}.{number % 250 + 1}")
        return self.store(obj)

    async def patch(self, where, change, subresource="", dryRun=""):
        old = self._checked(where, change.get("metadata", {}))
        new = patched(old, change)
        self.admit(new)
        if dryRun:
            return new
        if new.get("spec") != old.get("spec"):
            new = patched(new, {"metadata": {"generation": old["metadata"].get("generation", 0) + 1}})
        return self.store(new)

    async def delete(self, where, preconditions, propagation=""):
        if where in self.objects:
            self.store(patched(self._checked(where, preconditions), {"metadata": {"deletionTimestamp": "now"}}))

    def store(self, obj):
        where, version = key_of(obj), str(next(self._counter))
        obj = self.objects[where] = json.loads(json.dumps(patched(obj, {"metadata": {"resourceVersion": version}})))
        if is_deleting(obj) and not finalizers_of(obj):
            del self.objects[where]
        self.writes.append(where)
        self._on_change(obj, is_gone=where not in self.objects)
        return copy.deepcopy(obj)

    def _checked(self, where, expected):
        if where not in self.objects:
            raise NotFound(f"{where} does not exist")
        meta = self.objects[where]["metadata"]
        if any(expected.get(name, meta[name]) != meta[name] for name in ("uid", "resourceVersion")):
            raise Conflict(f"{where} has changed")
        return self.objects[where]


def _defaulted(spec, address):
    spec = {"type": "ClusterIP"} | spec | {"ports": [{"protocol": "TCP"} | port for port in spec.get("ports", [])]}
    if spec["type"] == "ExternalName":
        return spec
    address = spec.get("clusterIP", address)
    return spec | {"clusterIP": address, "clusterIPs": [address], "ipFamilies": ["IPv4"]}


class TailnetClient:
    def __init__(self, tailnet, is_headscale=False):
        self.is_headscale = is_headscale
        self.tailnet, self.writes, self.is_down = tailnet, [], False
        self.has_services_scope, self.refused_tags = True, set()

    def _call(self, write=None):
        if self.is_down:
            raise Unavailable("the tailnet is down")
        self.writes += [write] if write else []

    def _check_tags(self, tags):
        if self.refused_tags.intersection(tags):
            raise TagsRefused(f"requested tags {tags} are invalid or not permitted")

    async def set_tags(self, node_id, tags):
        self._check_tags(tags)
        self._call(f"tag {node_id}")
        self.tailnet.devices[node_id]["tags"] = tags

    async def create_key(self, tags, *, seconds, description):
        self._check_tags(tags)
        self._call(f"mint {description}")
        minted = self.tailnet.mint({"capabilities": {"devices": {"create": {"tags": tags}}}})
        return AuthKey(id=minted["id"], key=minted["key"])

    async def revoke_key(self, auth_key):
        self._call("revoke")
        self.tailnet.unused_keys.pop(auth_key.id, None)

    async def list_devices(self):
        self._call()
        return [
            Device(
                node_id=node_id,
                hostname=one["hostname"],
                name=one["name"],
                tags=one["tags"],
                addresses=one["addresses"],
                is_expired=one.get("isExpired", False),
            )
            for node_id, one in self.tailnet.devices.items()
        ]

    async def get_device(self, node_id, endpoints=False):
        return next((device for device in await self.list_devices() if device.node_id == node_id), None)

    async def get_routes(self, node_id):
        self._call()
        routes = self.tailnet.routes_of(node_id)
        return route_approvals(routes["advertisedRoutes"], routes["enabledRoutes"])

    async def list_hosts(self, service):
        self._call()
        return {node_id: self.tailnet.may_host(service, node_id) for node_id in self.tailnet.hosts(service)}

    async def delete_device(self, node_id):
        self._call(f"delete {node_id}")
        self.tailnet.devices.pop(node_id, None)

    async def list_services(self):
        self._call()
        if self.is_headscale:
            raise Unsupported("Headscale has no Tailscale Services")
        services = list(self.tailnet.services.values()) if self.has_services_scope else []
        return msgspec.convert(services, list[TailscaleService])

    async def shows_services(self):
        return bool(await self.list_services())  # The API may answer 404 for none, as it does without the scope.

    async def get_service(self, name):
        found = [service for service in await self.list_services() if service.name == name]
        if self.tailnet.has_device_named(name):
            raise NameInUse("name exists but is not a service")
        return found[0] if found else None

    async def put_service(self, service):
        await self.get_service(service.name)
        if not self.has_services_scope:
            raise Refused("404; check that the credentials have the `services` scope")
        self._call(f"put {service.name}")
        self.tailnet.services[service.name] = msgspec.to_builtins(service) | {"addrs": addresses(service.name)}

    async def delete_service(self, name):
        self._call(f"delete {name}")
        self.tailnet.services.pop(name, None)

    async def check(self):
        self._call()


class Clients(OfflineClients):
    def __init__(self, api, server, settings):
        self._server, self._settings = server, settings
        own = TailnetClient(api.tailnets["first"], is_headscale=settings.control_api != "tailscale")
        self.by_name = {"": own, "second": TailnetClient(api.tailnets["second"])}

    async def tailnet(self, view, name):
        return self.by_name[name]

    async def is_asked_for(self, hostname):
        members = (obj for where, obj in self._server.objects.items() if where.kind in ("Service", "Ingress"))
        return any(names_hostname(obj, hostname, self._settings) for obj in members)


class Node:
    """The StatefulSet and EndpointSlice controllers and a kubelet, for the sandbox's proxies."""

    def __init__(self, server, api, clock):
        self._server, self._proxies = server, Proxies(self, self, api, clock)
        self.mounts = self._proxies.mounts
        self._addresses = (f"10.244.{number // 250}.{number % 250 + 1}" for number in itertools.count(5000))

    def get(self, kind, where):
        return self._server.objects.get(key(kind, where), {})

    async def patch(self, kind, where, change):
        await self._server.patch(key(kind, where), change)

    async def run(self):
        wanted = {}
        for obj in list(self._server.objects.values()):
            if obj["kind"] == "StatefulSet":
                wanted |= await self._pods_of(obj)
            elif obj["kind"] == "Deployment":
                wanted |= _nameserver_pods(obj)
        for where, pod in list(self._server.objects.items()):
            if where.kind == "Pod" and (where not in wanted or labels_of(pod) != labels_of(wanted[where])):
                await self._server.delete(where, {})
        for where, pod in wanted.items():
            if where not in self._server.objects:
                ready = {"podIPs": [{"ip": next(self._addresses)}], "conditions": [{"type": "Ready", "status": "True"}]}
                await self._list_in_slice(await self._server.create(pod | {"status": ready}))
            await self._proxies.run(self._server.objects[where], issuing_certificates=True)

    async def _pods_of(self, stateful_set):
        name, template = stateful_set["metadata"]["name"], stateful_set["spec"]["template"]
        revision = digest(json.dumps(template, sort_keys=True))[:10]
        status = {"observedGeneration": stateful_set["metadata"]["generation"], "updateRevision": revision}
        if stateful_set.get("status") != status:
            self._server.store(stateful_set | {"status": status})
        labels = template["metadata"]["labels"] | {"controller-revision-hash": revision}
        names = [f"{name}-{ordinal}" for ordinal in range(stateful_set["spec"]["replicas"])]
        return {
            Key("Pod", HOME, pod): {
                "kind": "Pod",
                "metadata": {"name": pod, "namespace": HOME, "labels": labels},
                "spec": template["spec"],
            }
            for pod in names
        }

    async def _list_in_slice(self, pod):
        service = pod["metadata"]["name"].rpartition("-")[0]
        self._server.store(endpoint_slice(f"{HOME}/{service}", pod["status"]["podIPs"][0]["ip"]))


def _nameserver_pods(deployment):
    template, name = deployment["spec"]["template"], "nameserver-7d4b9c"
    pod = {
        "kind": "Pod",
        "metadata": template["metadata"] | {"name": name, "namespace": HOME},
        "spec": template["spec"],
    }
    return {Key("Pod", HOME, name): pod} if deployment["spec"]["replicas"] else {}


def endpoint_slice(service, address):
    _, namespace, name = key("Service", service)
    labels = {"kubernetes.io/service-name": name}
    metadata = {"name": f"{name}-slice", "namespace": namespace, "uid": name, "labels": labels}
    return {"kind": "EndpointSlice", "metadata": metadata, "endpoints": [{"addresses": [address]}]}


class Memory(OfflineCluster):
    def __init__(self, settings=None, **fields):
        self.api, self.now = TailnetApi(None), time.time()  # The applier dates keys by the real clock.
        self.server, settings = ApiServer(self._index), settings or ProxySettings(**fields)
        super().__init__(settings, Clients(self.api, self.server, settings))
        self.client = self.clients.by_name[""]
        self.tailnet = self.client.tailnet
        self.node = Node(self.server, self.api, lambda: self.now)
        self.sees_removals = True  # Otherwise objects go as they do while no watcher runs.
        self.silent_kinds = set()
        self._woken = set()

    def _index(self, obj, is_gone):
        where, version = key_of(obj), obj["metadata"]["resourceVersion"]
        if where.kind not in RESOURCES or where.kind in self.silent_kinds:
            return
        if is_gone and where.kind in RECONCILED and self.sees_removals:
            for marker in markers.removed(where, uid_of(obj), version):
                self.cache.put(*marker)
        self._woken |= self.cache.put(where, version, None if is_gone else project(obj, self.settings)).wakes

    # The user

    async def apply(self, *documents):
        for document in documents:
            obj = yaml.safe_load(document) if isinstance(document, str) else document
            if RESOURCES[obj["kind"]].namespaced:
                obj["metadata"].setdefault("namespace", "shop")
            await self.server.create(obj)
            if obj["kind"] == "Service":
                self.server.store(endpoint_slice("/".join(key_of(obj)[1:]), "10.245.0.1"))

    async def edit(self, kind, where, change):
        await self.server.patch(key(kind, where), yaml.safe_load(change) if isinstance(change, str) else change)

    async def annotate(self, kind, where, name, value):
        name = name if "/" in name else f"tailscale.com/{name}"
        await self.edit(kind, where, {"metadata": {"annotations": {name: value}}})

    async def delete(self, kind, where, *, force=False):
        if force:
            await self.edit(kind, where, {"metadata": {"finalizers": None}})
        await self.server.delete(key(kind, where), {})

    async def lose_claims(self):
        for claim in self.stored_claims():
            await self.server.delete(key_of(claim), {})

    # The operator

    async def run(self, where, **work):
        context, work = self.context(self.now), Work(where, "", "", **work)
        return await run(CONTROLLERS[where.kind], work, context, Applier(self.server, context, context, work), self)

    async def wait(self, seconds):
        self.now += seconds
        return await self.settle()

    async def ask(self, subject, report, reply_type, timeout):
        return await Writer(self.server).write(report)

    async def settle(self, *, first=(), pods=True):
        """Run every key, those in `first` before the others, until a round writes nothing."""
        for _ in range(30):
            before = len(self.server.writes), len(self.client.writes)
            keys = {*self.runnable(), *(one for one in self._woken if one.kind != "Audit")}
            self._woken = set()
            for where in [*first, *sorted(keys)]:
                await self.run(where)
            if pods:
                await self.node.run()
            if key("ConfigMap", f"{HOME}/{LEDGER}") in self.server.writes[before[0] :]:
                self.now += NOTICE_SECONDS
            if before == (len(self.server.writes), len(self.client.writes)):
                return self
        raise AssertionError(f"it does not come to rest: {self.server.writes[-8:]}")

    # Looking

    def stored(self, kind, where):
        return self.server.objects.get(key(kind, where))

    def file(self, config_map, name):
        return json.loads(decoded(self.stored("ConfigMap", f"{HOME}/{config_map}")).get(name) or "{}")

    def stored_claims(self):
        return [obj for obj in self.server.objects.values() if is_claim(obj)]

    def claims(self):
        """Each hostname with its owner."""
        claims = (json.loads(obj["data"]["claim.json"]) for obj in self.stored_claims())
        return {claim["hostname"]: "/".join(claim["owner"][1:]) for claim in claims}

    def leads_to(self, hostname, group="doors"):
        """The Services that a group sends a name's traffic to."""
        name, config_map = f"svc:{hostname}", f"{group}-ingress-config"
        served = self.file(config_map, "serve-config.json").get("Services", {}).get(name)
        text = json.dumps([served, self.file(config_map, "ingress-config.json").get(name)])
        services = (obj for obj in self.server.objects.values() if obj["kind"] == "Service")
        ips = {"/".join(key_of(obj)[1:]): obj["spec"].get("clusterIP") for obj in services}
        return sorted(name for name, ip in ips.items() if f'"{ip}"' in text or f"//{ip}:" in text)

    def address(self, kind, where):
        entries = self.stored(kind, where).get("status", {}).get("loadBalancer", {}).get("ingress") or [{}]
        return entries[0].get("hostname", "").partition(".")[0]

    def device_names(self):
        return sorted(device["name"].partition(".")[0] for device in self.tailnet.devices.values())

    def events(self, kind, where):
        uid = self.stored(kind, where)["metadata"]["uid"]
        events = (obj for obj in self.server.objects.values() if obj["kind"] == "Event")
        return [event for event in events if event["involvedObject"]["uid"] == uid]

    async def problem(self, kind, where):
        return (await self.plan(key(kind, where), self.now)).problem


async def settled(*documents, **settings):
    memory = Memory(**settings)
    await memory.apply(*documents)
    return await memory.settle()


def stored(memory, kind):
    return [obj for obj in memory.server.objects.values() if obj["kind"] == kind]


def reasons(memory, kind, where):
    return [event["reason"] for event in memory.events(kind, where)]
