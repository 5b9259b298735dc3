"""`fantail plan -f`: with three times the input, no function of ours is called over four times as often."""

import cProfile
import json

import pytest

from cli.shell import fantail

SMALL, LARGE = 8, 24


def meta(name, namespace="shop", **annotations):
    marks = {f"tailscale.com/{key.replace('_', '-')}": value for key, value in annotations.items()}
    return {"name": name, "namespace": namespace, "annotations": marks}


def path(text, service="cart", port=80, kind="Prefix"):
    return {"path": text, "pathType": kind, "backend": {"service": {"name": service, "port": {"number": port}}}}


def rule(*paths, **more):
    return {"http": {"paths": list(paths)}, **more}


def ingress(*rules, name="front"):
    spec = {"ingressClassName": "tailscale", "tls": [{"hosts": [name]}], "rules": list(rules)}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": meta(name), "spec": spec}


def service(name, ports=(80,), **more):
    spec = {"ports": [{"name": f"p{port}", "port": port} for port in ports]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": meta(name, **more), "spec": spec}


def custom(kind, name, spec, **metadata):
    return {"apiVersion": "tailscale.com/v1alpha1", "kind": kind, "metadata": {"name": name} | metadata, "spec": spec}


def direct(name, *ranges):
    ports = [{"port": first, "endPort": last} for first, last in ranges]
    return custom("ProxyClass", name, {"staticEndpoints": {"nodePort": {"ports": ports}}})


def paths_to_an_absent_backend(numbers):
    return [ingress(rule(*(path(f"/{n}") for n in numbers)))]


def rules_for_other_hosts(numbers):
    return [ingress(*(rule(path("/"), host=f"host{n}") for n in numbers))]


def paths_to_ports_of_one_backend(numbers):
    return [ingress(rule(*(path(f"/{n}", port=n + n % 2 * 500) for n in numbers))), service("cart", numbers)]


def faults_among_unset_variables(numbers):
    return [ingress(rule(*(path(f"/${{V{n}}}", kind="Wrong") for n in numbers)))]


def members_with_one_hostname(numbers):
    return [service(f"s{n}", expose="true", hostname="shop", proxy_group="doors") for n in numbers]


def one_object_again_and_again(numbers):
    return [service("till", expose="true") for _ in numbers]


def ingresses_that_each_bring_the_backend(numbers):
    return [obj for n in numbers for obj in (ingress(rule(path("/")), name=f"i{n}"), service("cart"))]


def absent_backends_among_unnamed_objects(numbers):
    unnamed = [custom("ProxyClass", f"${{NAME{n}}}", {}) for n in numbers]
    return [ingress(rule(*(path(f"/{n}", f"s{n}") for n in numbers))), *unnamed]


def a_policy_in_each_namespace(numbers):
    policies = [custom("ProxyGroupPolicy", "p", {"ingress": ["doors"]}, namespace=f"n{n}") for n in numbers]
    return [*policies, *(service("till", namespace=f"n{n}", expose="true", proxy_group="doors") for n in numbers)]


def classes_with_node_ports(numbers):
    return [direct(f"c{n}", (30000 + n, 30000 + n)) for n in numbers]


def dns_configs(numbers):
    return [custom("DNSConfig", f"d{n}", {"nameserver": {}}) for n in numbers]


def plan(manifests):
    return fantail("plan", "-f", "-", stdin="\n---\n".join(map(json.dumps, manifests))).stdout


def calls(manifests):
    with cProfile.Profile() as profile:
        output = plan(manifests)
    assert f"{len(manifests)} manifest" in output
    functions = (entry for entry in profile.getstats() if not isinstance(entry.code, str))
    return {entry.code: entry.callcount for entry in functions if "/fantail" in entry.code.co_filename}


@pytest.mark.parametrize(
    "shape",
    [
        paths_to_an_absent_backend,
        rules_for_other_hosts,
        paths_to_ports_of_one_backend,
        faults_among_unset_variables,
        members_with_one_hostname,
        one_object_again_and_again,
        ingresses_that_each_bring_the_backend,
        absent_backends_among_unnamed_objects,
        pytest.param(a_policy_in_each_namespace, marks=pytest.mark.journeys),
        classes_with_node_ports,
        dns_configs,
    ],
)
def test_the_work_is_linear(shape):
    plan(shape(range(1, 3)))  # What is loaded once would hide growth.
    small, large = (calls(shape(range(100, 100 + size))) for size in (SMALL, LARGE))
    assert {code: count for code, count in large.items() if count > 4 * max(small.get(code, 0), SMALL)} == {}


def test_a_class_keeps_ports_that_only_the_loser_of_a_distant_conflict_asked_for():
    oldest, loser = direct("oldest", (30000, 30001)), direct("loser", (30001, 30002), (31000, 31001))
    output = plan([oldest, loser, direct("newest", (31001, 31002))])
    assert "of the older ProxyClass oldest" in output
    assert "1 error" in output
