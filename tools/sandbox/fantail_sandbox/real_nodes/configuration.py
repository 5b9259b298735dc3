"""The settings with which a Node's daemons run unprivileged, and without cgroups."""

import json
from pathlib import Path

from fantail_sandbox.objects import Object

PAUSE_IMAGE = "localhost/pause:1"
CNI_PLUGINS = Path("/usr/lib/cni")
POD_RANGE = "10.88.0.0/16"

_CONTAINERD = """
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {{ bin_dir = "{plugins}", conf_dir = "{folder}/cni" }}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ BinaryName = "{folder}/bin/runtime" }}
"""

_COREDNS = """
cluster.local:53 {{
    bind {address}
    errors
    kubernetes cluster.local {{
        kubeconfig kubeconfig sandbox
    }}
}}
"""


def files(folder: Path, name: str, address: str, pod_range: str) -> dict[str, str]:
    """By their paths in the Node's folder."""
    return {
        "bin/runtime": '#!/bin/sh\nexec crun --cgroup-manager=disabled "$@"\n',
        "containerd.toml": _CONTAINERD.format(pause=PAUSE_IMAGE, plugins=CNI_PLUGINS, folder=folder),
        "cni/pods.conflist": json.dumps(_pod_network(pod_range)),
        "kubelet.json": json.dumps(_kubelet(address)),
        "kube-proxy.json": json.dumps(_kube_proxy(name)),
        "Corefile": _COREDNS.format(address=address),
    }


def _pod_network(pod_range: str) -> Object:
    addresses = {"type": "host-local", "subnet": pod_range, "routes": [{"dst": "0.0.0.0/0"}]}
    return {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]}


def _kubelet(address: str) -> Object:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "featureGates": {"KubeletInUserNamespace": True},
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "clusterDNS": [address],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        # For `kubectl logs` and `exec`. Only the private network reaches the port.
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        # What needs privilege, or a cgroup.
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "oomScoreAdj": 0,
        "maxOpenFiles": 20000,
        "failSwapOn": False,
        # The machine's disk is not the Node's to free, and an image that is collected cannot be pulled again.
        "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
        "imageGCHighThresholdPercent": 100,
    }


def _kube_proxy(name: str) -> Object:
    return {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": "kubeconfig"},
        "hostnameOverride": name,
        "mode": "iptables",
        "clusterCIDR": POD_RANGE,
        # Zeros leave the kernel's settings as they are.
        "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
        "oomScoreAdj": 0,
    }
