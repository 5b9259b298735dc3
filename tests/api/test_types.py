import subprocess
import sys

import msgspec
import pytest

from fantail_kinds.resources.connector import ConnectorSpec
from fantail_kinds.resources.dnsconfig import DNSConfigSpec
from fantail_kinds.resources.peerrelay import ElasticIP, PeerRelaySpec
from fantail_kinds.resources.proxyclass import PortRange, ProxyClassSpec
from fantail_kinds.resources.proxygroup import ProxyGroupSpec
from fantail_kinds.resources.recorder import RecorderSpec
from fantail_kinds.resources.tailnet import TailnetSpec


def test_an_empty_proxy_class_can_be_read_down_to_its_container() -> None:
    spec = msgspec.convert({}, ProxyClassSpec)
    container = spec.stateful_set.pod.tailscale_container
    assert (container.image, container.env, container.resources) == ("", [], {})
    assert (container.security_context, container.debug, spec.metrics) == (None, None, None)


def test_embedded_kubernetes_types_pass_through_untouched() -> None:
    given = {"tolerations": [{"key": "a", "newField": 1}], "tailscaleContainer": {"securityContext": {}}}
    pod = msgspec.convert({"statefulSet": {"pod": given}}, ProxyClassSpec).stateful_set.pod
    assert pod.tolerations == [{"key": "a", "newField": 1}]
    assert pod.tailscale_container.security_context == {}


def test_a_single_port_has_no_end() -> None:
    spec = msgspec.convert({"staticEndpoints": {"nodePort": {"ports": [{"port": 30000}]}}}, ProxyClassSpec)
    assert spec.static_endpoints.node_port.ports == [PortRange(port=30000, end_port=0)]


def test_decoding_leaves_constraints_to_the_planners() -> None:
    given = {"hostname": "?!", "tags": ["k8s"], "replicas": -1, "subnetRouter": {"advertiseRoutes": []}}
    spec = msgspec.convert(given, ConnectorSpec)
    assert (spec.hostname, spec.tags, spec.replicas, spec.subnet_router.advertise_routes) == ("?!", ["k8s"], -1, [])
    assert msgspec.convert({"type": "sideways"}, ProxyGroupSpec).type == "sideways"


def test_a_wrong_type_is_refused_with_its_path() -> None:
    with pytest.raises(msgspec.ValidationError, match=r"\$\.statefulSet\.labels"):
        msgspec.convert({"statefulSet": {"labels": []}}, ProxyClassSpec)


def test_defaults() -> None:
    group = msgspec.convert({"type": "egress"}, ProxyGroupSpec)
    assert (group.replicas, group.kube_api_server.mode) == (None, "auth")
    assert msgspec.convert({}, ConnectorSpec).replicas is None
    assert msgspec.convert({}, PeerRelaySpec).replicas == 1
    recorder = msgspec.convert({"storage": {"s3": {}}}, RecorderSpec)
    assert (recorder.replicas, recorder.storage.s3.credentials.secret.name) == (1, "")


def test_names_with_acronyms() -> None:
    assert msgspec.convert({"enableUI": True}, RecorderSpec).enable_ui
    group = msgspec.convert({"type": "kube-apiserver", "kubeAPIServer": {"mode": "noauth"}}, ProxyGroupSpec)
    assert group.kube_api_server.mode == "noauth"
    dns = msgspec.convert({"nameserver": {"service": {"clusterIP": "10.0.0.9"}}}, DNSConfigSpec)
    assert dns.nameserver.service.cluster_ip == "10.0.0.9"
    relay = msgspec.convert({"aws": {"elasticIPs": [{"allocationID": "a", "subnetID": "s"}]}}, PeerRelaySpec)
    assert relay.aws.elastic_ips == [ElasticIP(allocation_id="a", subnet_id="s")]
    tailnet = msgspec.convert({"loginUrl": "https://example.com", "credentials": {"secretName": "s"}}, TailnetSpec)
    assert (tailnet.login_url, tailnet.credentials.secret_name) == ("https://example.com", "s")


def test_importing_the_types_loads_no_schema_machinery() -> None:
    code = "import sys, fantail_kinds.registry; print(sorted({'yaml', 'fantail_kinds.schemas'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
