"""Each field of a TenantPolicy, against each way of being served that it bears on."""

import json
from typing import NamedTuple

import yaml

from fantail_sandbox.manifests import DOORS, EXITS, balancer, egress, ingress, resource
from fantail_sandbox.tailnet import SUFFIX

SURROUNDINGS = (DOORS, EXITS, resource("ProxyClass", "plain"), resource("ProxyClass", "root"))


def namespace(name, **labels):
    return {"kind": "Namespace", "metadata": {"name": name, "labels": labels | {"kubernetes.io/metadata.name": name}}}


def policy(name="teams", covers="shop", **spec):
    selector = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": covers}}} if covers else {}
    return resource("TenantPolicy", name, json.dumps(selector | spec))


def named(make, prefix, **annotations):
    """The object gets a hostname that starts so."""

    def made(where):
        hostname = f"{prefix}-{where.replace('/', '-')}"
        if make is not ingress:
            return make(where, hostname=hostname, **annotations)
        obj = yaml.safe_load(ingress(where, **annotations))
        obj["spec"]["tls"][0]["hosts"] = [hostname]
        return json.dumps(obj)

    return made


MODES = {
    "exposed": (balancer, {}),
    "ingress": (ingress, {}),
    "egress": (egress, {}),
    "exposed on a group": (balancer, {"proxy_group": "doors"}),
    "ingress on a group": (ingress, {"proxy_group": "doors"}),
    "egress on a group": (egress, {"proxy_group": "exits"}),
}
STANDALONE = ("exposed", "ingress", "egress")
WITH_A_NAME = (*STANDALONE, "exposed on a group", "ingress on a group")
ON_A_GROUP = ("exposed on a group", "ingress on a group", "egress on a group")
LEAVING = ("egress", "egress on a group")


class Case(NamedTuple):
    field: str
    mode: str
    spec: dict
    allowed: dict | None  # Annotations, and the `prefix` of its hostname. None if nothing in this mode is.
    forbidden: dict
    told: str

    def __str__(self):
        return f"{self.field}, {self.mode}"

    @property
    def kind(self):
        return "Ingress" if MODES[self.mode][0] is ingress else "Service"

    def policy(self, name="teams", covers="shop", **more):
        """A name is reserved against those whom the policy does not cover."""
        return policy(name, "nobody" if self.field == "reservedHostnames" else covers, **self.spec, **more)

    def manifest(self, where, annotations):
        make, of_mode = MODES[self.mode]
        given = {"prefix": "ok"} | of_mode | annotations
        if self.mode == "egress on a group":  # It has no name.
            return make(where, **{name: value for name, value in given.items() if name != "prefix"})
        return named(make, **given)(where)


def _cases(field, modes, value, allowed, forbidden, told):
    return [Case(field, mode, {field: value}, allowed, forbidden, told) for mode in modes]


CASES = [
    *_cases("tags", WITH_A_NAME, ["tag:a", "tag:b"], {"tags": "tag:b"}, {"tags": "tag:b,tag:admin"}, '"tag:admin"'),
    *_cases("hostnames", WITH_A_NAME, ["OK-{namespace}-*"], {}, {"prefix": "vault"}, 'hostname "vault-'),
    *_cases("reservedHostnames", WITH_A_NAME, ["Bank-*"], {}, {"prefix": "bank"}, "is reserved"),
    *_cases("proxyClasses", STANDALONE, ["plain"], {"proxy_class": "plain"}, {"proxy_class": "root"}, '"root"'),
    *_cases("proxyGroups", ON_A_GROUP, ["other"], None, {}, "the ProxyGroup"),
    *_cases(
        "egressTargets",
        LEAVING,
        ["100.64.0.0/24", "db*.*"],
        {"tailnet_ip": "100.64.0.9"},
        {"tailnet_ip": "100.64.1.9"},
        '"100.64.1.9"',
    ),
    *_cases(
        "egressTargets",
        LEAVING,
        ["100.64.0.0/24", "db*.*"],
        {"tailnet_fqdn": f"DB1.{SUFFIX}."},
        {"tailnet_fqdn": f"vault.{SUFFIX}"},
        f'"vault.{SUFFIX}"',
    ),
    *_cases("funnel", ["ingress"], False, {}, {"funnel": "true"}, "Funnel"),
    *_cases("maxProxies", STANDALONE, 0, None, {}, "maxProxies: 0"),
]
