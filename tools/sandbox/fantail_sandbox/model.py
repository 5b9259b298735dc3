"""A user who edits, moves and deletes at random, and what must come of it."""

import json
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from fantail_sandbox import manifests
from fantail_sandbox.objects import Object, decoded, labels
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


class Slot(NamedTuple):
    sort: Sort
    number: int

    @property
    def name(self) -> str:
        return f"{self.sort}{self.number}"

    @property
    def kind(self) -> str:
        return KINDS[self.sort]

    @property
    def where(self) -> str:
        return self.name if self.sort == "connector" else f"shop/{self.name}"


class Shape(NamedTuple):
    group: str = ""
    edition: int = 0  # Part of its hostname.
    tag: str = "tag:a"


def hostname(slot: Slot, shape: Shape) -> str:
    return f"{slot.name}-v{shape.edition}"


def document(slot: Slot, shape: Shape) -> str:
    marks, host = {"tags": shape.tag} | ({"proxy_group": shape.group} if shape.group else {}), hostname(slot, shape)
    match slot.sort:
        case "balancer":
            return manifests.balancer(slot.name, hostname=host, **marks)
        case "ingress":
            return manifests.ingress(slot.name, **marks).replace(f"[{slot.name}]", f"[{host}]")
        case "egress":
            return manifests.egress(slot.name, hostname=host, tailnet_fqdn=f"{host}.{SUFFIX}", **marks)
        case "connector":
            return manifests.resource(
                "Connector", slot.name, f"{{exitNode: true, hostname: {host}, tags: ['{shape.tag}']}}"
            )


@dataclass
class Model:
    world: World
    wanted: dict[Slot, Shape] = field(default_factory=dict)

    async def set(self, slot: Slot, shape: Shape | None) -> None:
        if shape is None:
            await self.world.delete(slot.kind, slot.where)
            self.wanted.pop(slot, None)
            return
        [stored] = await self.world.apply(document(slot, shape))
        if "deletionTimestamp" not in stored["metadata"]:  # An edit does not bring back what is being deleted.
            self.wanted[slot] = shape

    def differences(self) -> list[str]:
        """Whatever is missing, stale or there twice."""
        expected, found = sorted(self._expected()), sorted(self._found())
        missing = [f"missing: {fact}" for fact in set(expected) - set(found)]
        return sorted(missing) + [f"surplus: {fact}" for fact in found if found.count(fact) > expected.count(fact)]

    def _expected(self) -> list[str]:
        facts = [fact for group in GROUPS for fact in (f"device {group}-0 tag:k8s", f"StatefulSet {group}")]
        for slot, shape in self.wanted.items():
            host = hostname(slot, shape)
            facts.append(f"ready {slot.name}")
            if not shape.group:
                facts += [f"device {host} {shape.tag}", f"StatefulSet {slot.name}"]
            elif slot.sort == "egress":
                facts += [f"route {slot.name} {shape.group}", f"entry {shape.group} {host}"]
            else:
                facts += [f"service {host} {shape.tag}", f"advert {shape.group} {host}"]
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
        for kind in dict.fromkeys(KINDS.values()):
            objects = [
                one for one in world.mirror.objects[kind].values() if one["metadata"]["name"].startswith(tuple(KINDS))
            ]
            facts += [f"{'ready' if _is_ready(one) else 'unready'} {one['metadata']['name']}" for one in objects]
        return facts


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
    return labels(child).get("tailscale.com/parent-resource", "")
