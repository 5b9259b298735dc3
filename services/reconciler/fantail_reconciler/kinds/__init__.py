"""Every kind of key, each in a folder with what it observes and what it plans."""

from fantail.view import Kind
from fantail_reconciler.context import RunContext
from fantail_reconciler.kinds import (
    audit,
    connector,
    gates,
    ingress,
    installation,
    peerrelay,
    policy,
    proxyclass,
    proxygroup,
    recorder,
    rollout,
    service,
    tailnet,
)
from fantail_reconciler.kinds.dns import nameserver, records

_MODULES = {
    "Audit": audit,
    "Connector": connector,
    "DNSConfig": nameserver,
    "DNSRecords": records,
    "Gates": gates,
    "Ingress": ingress,
    "Installation": installation,
    "PeerRelay": peerrelay,
    "Policies": policy,
    "ProxyClass": proxyclass,
    "ProxyGroup": proxygroup,
    "Recorder": recorder,
    "Rollout": rollout,
    "Service": service,
    "Tailnet": tailnet,
}

KINDS = {name: Kind[RunContext](module.observe, module.plan) for name, module in _MODULES.items()}
