"""Users who edit, move and delete at random, and what must come of it."""

import json
import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from fantail_sandbox import manifests
from fantail_sandbox.objects import Object, decoded, labels, ref
from fantail_sandbox.tailnet import SUFFIX
from fantail_sandbox.world import World

Sort = Literal["balancer", "ingress", "egress", "connector"]

KINDS: dict[Sort, str] = {"balancer": "Service", "ingress": "Ingress", "egress": "Service", "connector": "Connector"}
GROUPS = {"doors": "ingress", "gates": "ingress", "exits": "egress", "lanes": "egress"}
PLACES: dict[Sort, list[str]] = {
    "balancer": ["", "doors", "gates"],
    "ingress": ["", "doors", "gates"],
    "egress": ["", "exits", "lanes"],
    "connector": [""],
}
SETTING = [
    manifests.backend(),
    *(manifests.resource("ProxyGroup", name, f"{{type: {kind}, replicas: 1}}") for name, kind in GROUPS.items()),
]
_IPV4 = re.compile(r"\d+(?:\.\d+){3}")


class Slot(NamedTuple):
    sort: Sort
    number: int
    namespace: str = "shop"

    @property
    def name(self) -> str:
        return f"{self.sort}{self.number}"

    @property
    def kind(self) -> str:
        return KINDS[self.sort]

    @property
    def where(self) -> str:
        return self.name if self.sort == "connector" else f"{self.namespace}/{self.name}"


class Shape(NamedTuple):
    group: str = ""
    edition: int = 0  # Part of its hostname.
    tag: str = "tag:a"
    is_contested: bool = False  # Its namesakes in other namespaces may ask for the same hostname.


def hostname(slot: Slot, shape: Shape) -> str:
    if shape.is_contested:
        return f"{slot.name}-prize"
    return f"{slot.name}-v{shape.edition}" + ("" if slot.namespace == "shop" else f"-{slot.namespace}")


def document(slot: Slot, shape: Shape) -> str:
    host = hostname(slot, shape)
    marks = {"tags": shape.tag} | ({"proxy_group": shape.group} if shape.group else {})
    match slot.sort:
        case "balancer":
            return manifests.balancer(slot.where, hostname=host, **marks)
        case "ingress":
            return manifests.ingress(slot.where, **marks).replace(f"[{slot.name}]", f"[{host}]")
        case "egress":
            return manifests.egress(slot.where, hostname=host, tailnet_fqdn=f"{host}.{SUFFIX}", **marks)
        case "connector":
            return manifests.resource(
                "Connector", slot.name, f"{{exitNode: true, hostname: {host}, tags: ['{shape.tag}']}}"
            )


@dataclass
class Model:
    world: World
    wanted: dict[Slot, Shape] = field(default_factory=dict)
    served: dict[Slot, Shape] = field(default_factory=dict)  # One that asks for a taken name keeps what it had.

    async def set(self, slot: Slot, shape: Shape | None) -> None:
        if shape is None:
            await self.world.delete(slot.kind, slot.where)
            self.wanted.pop(slot, None)
            self.served.pop(slot, None)
        else:
            [stored] = await self.world.apply(document(slot, shape))
            if "deletionTimestamp" not in stored["metadata"]:  # An edit does not bring back what is being deleted.
                self.wanted[slot] = shape
        for asker in sorted(self.wanted, key=lambda one: one != slot):  # The edit may free a name for the others.
            if not self.is_taken(asker, self.wanted[asker]):
                self.served[asker] = self.wanted[asker]

    def is_taken(self, slot: Slot, shape: Shape) -> bool:
        """Whether another object holds the name. Let the cluster settle before asking for it, or the two race."""
        others = (hostname(other, held) for other, held in self.served.items() if other != slot)
        return shape.is_contested and hostname(slot, shape) in others

    def differences(self) -> list[str]:
        """Whatever is missing, stale or there twice."""
        expected, found = sorted(self._expected()), sorted(self._found())
        missing = [f"missing: {fact}" for fact in set(expected) - set(found)]
        return sorted(missing) + [f"surplus: {fact}" for fact in found if found.count(fact) > expected.count(fact)]

    def _expected(self) -> list[str]:
        facts = [fact for group in GROUPS for fact in (f"device {group}-0 tag:k8s", f"StatefulSet {group}")]
        for slot, shape in self.wanted.items():
            facts.append(f"{'ready' if self.served.get(slot) == shape else 'unready'} {slot.where}")
        for slot, shape in self.served.items():
            host = hostname(slot, shape)
            if not shape.group:
                facts += [f"device {host} {shape.tag}", f"StatefulSet {slot.where}"]
            elif slot.sort == "egress":
                facts += [f"route {slot.where} {shape.group}", f"entry {shape.group} {host}"]
            else:
                facts += [f"service {host} {shape.tag}", f"advert {shape.group} {host}"]
                facts.append(f"backend {shape.group} {host} {slot.namespace}")
                facts += [f"certificate {host}"] * (slot.sort == "ingress")
        return facts

    def _found(self) -> list[str]:
        world, tailnet = self.world, self.world.tailnet
        facts = [f"device {_label(one['name'])} {','.join(one['tags'])}" for one in tailnet.devices.values()]
        facts += [f"service {name[4:]} {','.join(one['tags'])}" for name, one in tailnet.services.items()]
        facts += [f"StatefulSet {_parent(one)}" for one in world.children("StatefulSet")]
        for service in world.children("Service"):
            if group := labels(service).get("tailscale.com/proxy-group"):
                facts.append(f"route {_parent(service)} {group}")
        secrets = [one for one in world.children("Secret") if one.get("type") == "kubernetes.io/tls"]
        facts += [f"certificate {_label(one['metadata']['name'])}" for one in secrets if decoded(one)["tls.crt"]]
        for group in GROUPS:
            entries = json.loads(world.data("ConfigMap", f"{group}-egress-config").get("egress-services", "{}"))
            config = json.loads(world.data("Secret", f"{group}-0-config").get("cap-106.hujson", "{}"))
            facts += [f"entry {group} {_label(entry['tailnetTarget']['fqdn'])}" for entry in entries.values()]
            facts += [f"advert {group} {name[4:]}" for name in config.get("AdvertiseServices", [])]
            facts += [f"backend {group} {host} {namespace}" for host, namespace in self.backends(group)]
        for kind in dict.fromkeys(KINDS.values()):
            objects = [
                one for one in world.mirror.objects[kind].values() if one["metadata"]["name"].startswith(tuple(KINDS))
            ]
            facts += [f"{'ready' if _is_ready(one) else 'unready'} {ref(one)}" for one in objects]
        return facts

    def backends(self, group: str) -> list[tuple[str, str]]:
        """Each hostname that an ingress group serves, with each namespace that its traffic goes to."""
        files = self.world.data("ConfigMap", f"{group}-ingress-config")
        forwarded = json.loads(files.get("ingress-config.json") or "{}")
        proxied = json.loads(files.get("serve-config.json") or "{}").get("Services", {})
        services = self.world.mirror.objects["Service"].values()
        namespaces = {one["spec"].get("clusterIP"): one["metadata"]["namespace"] for one in services}
        return [
            (name.removeprefix("svc:"), namespaces[address])
            for name, entry in [*forwarded.items(), *proxied.items()]
            for address in set(_IPV4.findall(json.dumps(entry))) & set(namespaces)
        ]


def _is_ready(obj: Object) -> bool:
    status = obj.get("status", {})
    if obj["kind"] == "Ingress":
        shown = [_label(entry["hostname"]) for entry in status.get("loadBalancer", {}).get("ingress", [])]
        return shown == obj["spec"]["tls"][0]["hosts"] and "deletionTimestamp" not in obj["metadata"]
    states = {condition["status"] for condition in status.get("conditions", [])}
    return states == {"True"} and "deletionTimestamp" not in obj["metadata"]


def _label(name: str) -> str:
    return name.partition(".")[0]


def _parent(child: Object) -> str:
    marks = labels(child)
    parts = marks.get("tailscale.com/parent-resource-ns"), marks.get("tailscale.com/parent-resource")
    return "/".join(filter(None, parts))
