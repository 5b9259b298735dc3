"""Planners at work on plain objects, with no server of any kind."""

import base64
import json

import yaml

from fantail.objects import Key, key_of
from fantail.settings import ProxySettings
from fantail.steps import Ensure
from fantail_cli.offline import OfflineCluster
from fantail_kinds.registry import RESOURCES

NOW = 1_800_000_000
TILL = Key("Service", "shop", "till")


def stored(document, age=0):
    """An object as the API server would give it back."""
    obj = yaml.safe_load(document) if isinstance(document, str) else json.loads(json.dumps(document))
    meta = obj["metadata"]
    if RESOURCES[obj["kind"]].namespaced:
        meta.setdefault("namespace", "shop")
    born = f"2026-01-01T00:00:{59 - age:02}Z"
    obj["metadata"] = {"uid": f"uid-{meta['name']}", "generation": 1, "creationTimestamp": born} | meta
    obj["metadata"]["annotations"] = {k: v for k, v in meta.get("annotations", {}).items() if v is not None}
    if obj["kind"] == "Service":
        spec = obj["spec"]
        spec["ports"] = [{"protocol": "TCP"} | port for port in spec.get("ports", [])]
        if spec.setdefault("type", "ClusterIP") != "ExternalName":
            spec["clusterIPs"] = [spec.setdefault("clusterIP", "10.96.0.7")]
    if obj["kind"] == "Secret":
        data = obj.get("data", {})
        obj["data"] = {
            name: base64.b64encode(text.encode()).decode() for name, text in data.items() if text is not None
        }
    return obj


class Desk(OfflineCluster):
    def __init__(self, *documents, **settings):
        super().__init__(ProxySettings(**settings))
        self.put(*documents)

    def put(self, *documents, age=0):
        for document in documents:
            self.add(stored(document, age))

    async def plan(self, key, now=NOW):
        return await super().plan(key, now)

    async def provision(self, key, state=None, annotations=None, auth_key="tskey-auth-one"):
        """Store what a plan makes, with `state` reported by the proxy. Gives the plan that follows."""
        for step in (await self.plan(key)).all_steps:
            if isinstance(step, Ensure):
                obj = json.loads(json.dumps(step.wanted).replace("<auth key>", auth_key))
                if obj["kind"] == "Secret":
                    obj["data"] = obj.get("data", {}) | (state or {})
                    obj["metadata"]["annotations"] |= annotations or {}
                self.put(obj)
        return await self.plan(key)


def made(plan, kind):
    return [step for step in plan.all_steps if isinstance(step, Ensure) and key_of(step.wanted).kind == kind]


def one(plan, kind):
    [step] = made(plan, kind)
    return step.wanted


def steps(plan, kind):
    return [step for step in plan.all_steps if isinstance(step, kind)]


def pod_spec(plan):
    return one(plan, "StatefulSet")["spec"]["template"]["spec"]


def variables(plan):
    return {entry["name"]: entry.get("value") for entry in pod_spec(plan)["containers"][0]["env"]}


def file(plan, name):
    return json.loads(one(plan, "Secret")["data"][name])
