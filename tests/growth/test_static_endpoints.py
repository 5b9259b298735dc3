"""Nodes and NodePorts: what a proxy costs must not grow with the cluster, nor with its neighbours."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fantail.settings import ProxySettings
from fantail_cli.offline import OfflineCluster
from fantail_kinds import queries
from fantail_kinds.configure import Configure, ReplicaState
from fantail_kinds.resources.proxyclass import spec_of
from fantail_kinds.summaries import NodeShortlist
from fantail_proxy_config import configs
from fantail_proxy_config.offers import Offers
from fantail_sandbox.manifests import backend, resource
from fantail_sandbox.objects import decoded
from growth.scheduled import Scheduled
from planners.memory import HOME, stored

FIRST_PORT = 30000


def node(number, *, zone="a", is_ready=True, addresses=None):
    addresses = [f"198.18.{number // 250}.{number % 250 + 1}"] if addresses is None else addresses
    status = {
        "conditions": [{"type": "Ready", "status": str(is_ready)}],
        "addresses": [{"type": "ExternalIP", "address": address} for address in addresses],
    }
    return {"kind": "Node", "metadata": {"name": f"node-{number:04}", "labels": {"zone": zone}}, "status": status}


def direct(ports):
    node_port = {"ports": [{"port": FIRST_PORT, "endPort": FIRST_PORT + ports - 1}], "selector": {"zone": "a"}}
    metadata = {"name": "direct", "annotations": {"fantail/endpoint-source": "external-ip"}}
    return {"kind": "ProxyClass", "metadata": metadata, "spec": {"staticEndpoints": {"nodePort": node_port}}}


def standalone(number):
    return backend(f"stall{number}", expose="true", proxy_class="direct")


def api_server_group(number):
    spec = "{type: kube-apiserver, replicas: 1, proxyClass: direct, kubeAPIServer: {mode: noauth}}"
    return resource("ProxyGroup", f"kube{number}", spec)


def game(port):
    spec = {"type": "NodePort", "ports": [{"port": 1, "nodePort": port}]}
    return {"kind": "Service", "metadata": {"name": f"game{port}"}, "spec": spec}


async def cluster(nodes, proxies, ports=200):
    memory = Scheduled()
    await memory.apply(*map(node, range(nodes)), direct(ports), *map(standalone, range(proxies)))
    await memory.rest()
    return memory


def ports_of(memory):
    services = (one for one in stored(memory, "Service") if one["metadata"]["namespace"] == HOME)
    direct = (one for one in services if one["spec"]["type"] == "NodePort")
    return {one["metadata"]["name"]: one["spec"]["ports"][0]["nodePort"] for one in direct}


def addresses_of(memory):
    configs = (json.loads(decoded(secret)["cap-107.hujson"]) for secret in stored(memory, "Secret"))
    return {tuple(one.rpartition(":")[0] for one in config["StaticEndpoints"]) for config in configs}


@pytest.mark.parametrize(("nodes", "proxies"), [(10, 2), (100, 8)])
async def test_what_changes_no_endpoint_runs_nothing(nodes, proxies):
    memory = await cluster(nodes, proxies)
    assert addresses_of(memory) == {("198.18.0.1", "198.18.0.2")}
    for name in ("node-0000", "node-0005"):  # One that is in use, and one that is not.
        await memory.edit("Node", name, {"metadata": {"labels": {"colour": "red"}}})
    await memory.edit("Node", "node-0006", node(6, is_ready=False))
    await memory.delete("Node", "node-0007")
    free = next(port for port in itertools.count(FIRST_PORT) if port not in ports_of(memory).values())
    await memory.apply(node(nodes), game(32000), game(free))
    assert (await memory.rest()).runs == 0


async def test_proxies_leave_a_node_that_fails_and_read_no_more_in_a_larger_cluster():
    costs = []
    for nodes in (10, 200):
        memory = await cluster(nodes, 3)
        ports = ports_of(memory)
        await memory.edit("Node", "node-0000", node(0, is_ready=False))
        await memory.edit("Node", "node-0001", node(1, zone="b"))
        costs.append(await memory.rest(10))  # With the repeats of the Pods' annotations.
        assert addresses_of(memory) == {("198.18.0.3", "198.18.0.4")}
        assert ports_of(memory) == ports
    assert costs[0].runs == costs[1].runs
    assert costs[1].view_bytes < 1.1 * costs[0].view_bytes


@pytest.mark.parametrize("proxies", [2, 8])
async def test_a_class_with_one_node_looks_for_a_second_once_for_all_its_proxies(proxies, monkeypatch):
    memory = await cluster(1, proxies)
    answer, asked = memory.cache.answer, []
    monkeypatch.setattr(memory.cache, "answer", lambda term: asked.append(term) or answer(term))
    await memory.apply(node(1, zone="b"))
    assert (await memory.rest()).runs == 0
    assert asked.count(queries.NODES.term) == 1
    await memory.apply(node(2))
    await memory.rest()
    assert addresses_of(memory) == {("198.18.0.1", "198.18.0.3")}


async def test_only_a_port_of_its_range_wakes_a_proxy_that_lacks_one():
    memory = await cluster(2, 0, ports=1)
    await memory.apply(game(FIRST_PORT), standalone(0))
    await memory.rest()
    await memory.apply(game(32000))
    assert (await memory.rest()).runs == 0
    await memory.delete("Service", f"shop/game{FIRST_PORT}")
    await memory.rest()
    assert list(ports_of(memory).values()) == [FIRST_PORT]


ADDRESSES = st.lists(st.sampled_from(["192.0.2.1", "192.0.2.2", "192.0.2.3", "2001:db8::1", "none"]), max_size=3)


@given(st.lists(st.tuples(st.sampled_from("ab"), st.booleans(), ADDRESSES), max_size=6), ADDRESSES)
def test_the_shortlist_gives_the_same_endpoints_as_all_selected_nodes(nodes, current):
    offline = OfflineCluster(ProxySettings())
    for number, (zone, is_ready, addresses) in enumerate(nodes):
        offline.add(node(number, zone=zone, is_ready=is_ready, addresses=addresses))
    replicas = [ReplicaState(endpoints=[f"[{address}]:{FIRST_PORT}" for address in current])]

    def decide(nodes):
        return configs.decide(Configure(name="a", proxy_class=spec_of(direct(1)), replicas=replicas, nodes=nodes))

    selected = [one for one in offline.cache.find(queries.NODES) if one.labels["zone"] == "a"]
    assert decide(offline.cache.find(NodeShortlist([("zone", "a")], "ExternalIP", current).query())) == decide(selected)


async def burst(count, proxy, instances):
    """They fill their range. Requests go to each instance of k8s-proxy-config in turn."""
    memory = await cluster(2, 0, ports=count)
    services = itertools.cycle([Offers() for _ in range(instances)])
    memory.clients.configure = lambda request: next(services).answer(request)
    await memory.apply(*map(proxy, range(count)))
    cost = await memory.rest()
    assert sorted(ports_of(memory).values()) == list(range(FIRST_PORT, FIRST_PORT + count))
    assert sum(write.startswith("mint") for write in memory.client.writes) == count
    return cost


@pytest.mark.parametrize("proxy", [standalone, api_server_group])
@pytest.mark.parametrize("count", [5, 20])
async def test_proxies_that_come_at_once_each_get_a_port_and_one_key(count, proxy):
    assert (await burst(count, proxy, instances=1)).refused_writes == 0


@pytest.mark.parametrize("proxy", [standalone, api_server_group])
@pytest.mark.parametrize("count", [5, 20])
async def test_a_race_between_instances_costs_few_writes_and_no_key(count, proxy):
    assert 0 < (await burst(count, proxy, instances=3)).refused_writes <= count


async def test_a_service_that_is_lost_gets_its_port_back():
    memory = await cluster(2, 0)
    memory.clients.configure = Offers().answer
    await memory.apply(standalone(0))
    await memory.rest()
    ports = ports_of(memory)
    await memory.delete("Service", f"{HOME}/{next(iter(ports))}")
    await memory.rest()
    assert ports_of(memory) == ports
