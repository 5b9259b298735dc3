"""Proxies of their own carry bytes."""

from dataplane.scenery import FROM_CART, FROM_LAPTOP, exposed, in_cluster, published, to_laptop
from fantail_sandbox.dataplane import dns
from fantail_sandbox.dataplane.clients import PATIENCE
from fantail_sandbox.dataplane.world import LAPTOP, RealWorld
from fantail_sandbox.manifests import ingress, resource
from fantail_sandbox.tailnet import SUFFIX


async def test_a_load_balancer_service_is_reached_from_the_tailnet(world: RealWorld) -> None:
    await world.apply(exposed("till"))
    name = await published(world, "Service", "till")
    assert await world.laptop.reaches(f"http://{name}") == FROM_CART


async def test_an_ingress_serves_https_with_a_certificate_for_its_name(world: RealWorld) -> None:
    await world.apply(ingress("front"))
    name = await published(world, "Ingress", "front")
    assert await world.laptop.reaches(f"https://{name}") == FROM_CART


async def test_an_egress_service_reaches_the_tailnet(world: RealWorld) -> None:
    await world.apply(to_laptop("ledger"))
    assert await world.inside.reaches(in_cluster("ledger")) == FROM_LAPTOP


async def test_a_connector_route_is_withdrawn_after_an_edit(world: RealWorld) -> None:
    address = world.get("Service", "shop/cart")["spec"]["clusterIP"]
    assert (await world.laptop.get(f"http://{address}", seconds=1)).startswith("failed")

    await world.apply(resource("Connector", "office", f"{{subnetRouter: {{advertiseRoutes: [{address}/32]}}}}"))
    assert await world.laptop.reaches(f"http://{address}") == FROM_CART
    proxy = world.running(world.pods("office")[0]["metadata"]["name"])

    # With no route left, the config has to say so: a proxy keeps the routes that its config does not mention.
    await world.edit("Connector", "office", "spec: {subnetRouter: null, appConnector: {}}")

    async def withdrawn() -> bool:
        peer = await world.laptop.peer("office-connector")
        return peer["Online"] and not peer.get("PrimaryRoutes")

    await world.until("the laptop has lost the route", withdrawn, PATIENCE)
    assert (await world.laptop.get(f"http://{address}", seconds=1)).startswith("failed")
    assert (proxy.ended, proxy.containers[0].restarts) == (False, 0)


async def test_the_nameserver_leads_pods_to_a_tailnet_name(world: RealWorld) -> None:
    await world.apply(resource("DNSConfig", "names", "{nameserver: {}}"), to_laptop("archive"))
    await world.until("the nameserver is ready", lambda: world.holds("DNSConfig", "names", "NameserverReady"))
    server = world.get("DNSConfig", "names")["status"]["nameserver"]["ip"]

    async def leads_to_the_proxy() -> bool:
        proxy = await world.cluster_dns("archive.shop.svc.cluster.local")
        return bool(proxy) and await dns.ask(world.inside.host, server, f"{LAPTOP}.{SUFFIX}") == proxy

    await world.until("the nameserver gives the proxy's address", leads_to_the_proxy, PATIENCE)
    [address] = await dns.ask(world.inside.host, server, f"{LAPTOP}.{SUFFIX}")
    assert await world.inside.reaches(f"http://{address}:8080") == FROM_LAPTOP


async def test_a_proxy_recovers_from_a_refused_key(world: RealWorld) -> None:
    world.kubelet.running = False
    await world.apply(exposed("kiosk"))
    await world.until("it has a key and a Pod", lambda: world.tailnet.unused_keys and world.pods("kiosk"))
    world.tailnet.expire_keys()
    world.kubelet.heal()

    name = await published(world, "Service", "kiosk")
    assert await world.laptop.reaches(f"http://{name}") == FROM_CART
    assert "shop-kiosk" in world.coordinator.refusals
    assert world.device_names().count("shop-kiosk") == 1
    await world.until("the refused key is revoked", lambda: not world.tailnet.unused_keys)


async def test_app_protocol_makes_an_ingress_speak_https_to_its_backend(world: RealWorld) -> None:
    await world.apply("""
        kind: Service
        metadata: {name: safe}
        spec: {selector: {app: cart}, ports: [{port: 8443, appProtocol: https}]}
    """)
    await world.apply("""
        kind: Ingress
        metadata: {name: vault}
        spec: {ingressClassName: tailscale, defaultBackend: {service: {name: safe, port: {number: 8443}}}}
    """)
    url = f"https://{await published(world, 'Ingress', 'vault')}"

    async def answers(text: str) -> bool:
        return text in await world.laptop.get(url)

    await world.until("the backend complains", lambda: answers("HTTP request to an HTTPS server"), PATIENCE)
    await world.edit("Ingress", "shop/vault", 'metadata: {annotations: {fantail/app-protocol: "true"}}')
    await world.until("the backend answers", lambda: answers("cart over https"), PATIENCE)
