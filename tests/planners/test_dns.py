"""The nameserver's records name what the proxies were given, whatever their parents say now."""

import pytest

from fantail_sandbox.manifests import EXITS, backend, egress, ingress, resource
from planners.memory import settled

NAMES = resource("DNSConfig", "names", "{nameserver: {}}")
LEDGER = "ledger.otter-owl.ts.net"
IN_BOTH_MODES = pytest.mark.parametrize("mode", [{}, {"proxy_group": "exits"}], ids=["standalone", "on a group"])


def records(memory):
    return memory.file("dnsrecords", "records.json").get("ip4", {})


async def test_each_kind_of_proxy_gets_a_record_spelt_as_it_was_written():
    memory = await settled(
        *(NAMES, EXITS, backend(), ingress(), egress(), egress("pooled", proxy_group="exits")),
        *(egress("dotted", tailnet_fqdn="dotted.otter-owl.ts.net."), egress("bare", tailnet_ip="100.64.0.9")),
    )
    found = {name.removesuffix(".otter-owl.ts.net"): addresses[0][:6] for name, addresses in records(memory).items()}
    pod, cluster_ip = "10.244", "10.96."
    assert found == {"front": pod, "ledger": pod, "pooled": cluster_ip, "dotted.otter-owl.ts.net.": pod}


@IN_BOTH_MODES
async def test_an_invalid_service_joins_no_name(mode):
    memory = await settled(NAMES, EXITS, egress(), egress("yard/shed", tailnet_ip="100.64.0.66", **mode))
    before = records(memory)
    await memory.annotate("Service", "yard/shed", "tailnet-fqdn", LEDGER)
    await memory.settle()
    assert (records(memory), list(before)) == (before, [LEDGER])


@IN_BOTH_MODES
async def test_a_bad_edit_keeps_the_record_and_a_good_one_moves_it(mode):
    memory = await settled(NAMES, EXITS, egress(**mode))
    await memory.annotate("Service", "shop/ledger", "tailnet-fqdn", "nodots")
    await memory.settle()
    assert list(records(memory)) == [LEDGER]
    await memory.annotate("Service", "shop/ledger", "tailnet-fqdn", "vault.otter-owl.ts.net")
    await memory.settle()
    assert list(records(memory)) == ["vault.otter-owl.ts.net"]


async def test_an_ingresss_status_joins_no_name():
    memory = await settled(NAMES, egress(), backend("yard/cart"), ingress("yard/front"))
    before = records(memory)
    await memory.annotate("Ingress", "yard/front", "tags", "invalid, so that its status stays")
    await memory.edit("Ingress", "yard/front", {"status": {"loadBalancer": {"ingress": [{"hostname": LEDGER}]}}})
    await memory.settle()
    assert records(memory) == before


async def test_a_record_and_its_finalizer_go_with_the_proxy():
    memory = await settled(NAMES, egress())
    await memory.delete("Service", "shop/ledger")
    await memory.settle()
    services = [where.name for where in memory.server.objects if where.kind == "Service"]
    assert (records(memory), services) == ({}, ["nameserver"])
