"""Simulated proxies: each reads its config, logs in, and reports through its state Secret as the real ones do."""

import json
import time
from collections.abc import Callable

from fantail_sandbox.cluster import Cluster
from fantail_sandbox.mirror import Mirror
from fantail_sandbox.mounts import Mounts
from fantail_sandbox.objects import NAMESPACE, Object, decoded, encoded, parent, ref
from fantail_sandbox.tailnet import SUFFIX, addresses
from fantail_sandbox.tailnet_api import TailnetApi

PROFILE = "profile-a1b2"
NODE_KEY = "privkey:c0ffee"

Report = dict[str, str | None]


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), sort_keys=True)


def _environment(pod: Object) -> dict[str, str]:
    return {entry["name"]: entry.get("value", "") for entry in pod["spec"]["containers"][0].get("env", [])}


def _one_per_proxy(pod: Object) -> list[tuple[Object, str]]:
    """The Pod once for each proxy in it, as if that were its only container, with that proxy's state Secret."""
    alone = [pod | {"spec": pod["spec"] | {"containers": [container]}} for container in pod["spec"]["containers"]]
    further = [(one, _environment(one).get("TS_KUBE_SECRET")) for one in alone[1:]]
    return [(alone[0], ref(pod)), *((one, f"{NAMESPACE}/{state}") for one, state in further if state)]


class Proxies:
    def __init__(
        self, cluster: Cluster, mirror: Mirror, api: TailnetApi, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.mounts = Mounts(mirror.get, clock)
        self._cluster, self._mirror, self._api = cluster, mirror, api
        self._identities: dict[str, str] = {}  # State Secret UID to node ID; the mirror lags behind a login.
        self.readers: dict[str, str] = {}  # The Pod of each Secret that a second container reads; its name won't tell.

    def disconnect(self, pod: Object) -> None:
        self.mounts.forget(pod)
        for _, where in _one_per_proxy(pod):
            state = self._mirror.get("Secret", where)
            node_id = self._identities.get(state["metadata"]["uid"], "") if state else ""
            if home := self._api.home_of(node_id):
                home.devices[node_id]["connectedToControl"] = False

    async def run(self, pod: Object, *, issuing_certificates: bool) -> None:
        self.mounts.sync(pod)
        for proxy, state in _one_per_proxy(pod):
            if state != ref(pod):
                mounted = [volume["secret"]["secretName"] for volume in pod["spec"]["volumes"] if "secret" in volume]
                self.readers |= dict.fromkeys([state, *(f"{NAMESPACE}/{name}" for name in mounted)], ref(pod))
            await self._run_proxy(proxy, self._mirror.get("Secret", state), issuing_certificates)

    async def _run_proxy(self, pod: Object, secret: Object, issuing_certificates: bool) -> None:
        if not secret or not (config := self._config(pod)):
            return
        report: Report = {"pod_uid": pod["metadata"]["uid"], "tailscale_capver": "142"}
        if device := self._connect(secret, config):
            report |= _device_report(pod, device, config) | self._group_report(pod)
            if issuing_certificates:
                await self._issue_certificates(pod, config)
        else:
            report["reissue_authkey"] = config.get("AuthKey", "")
        state = decoded(secret)
        if any(state.get(key) != text for key, text in report.items()):
            await self._cluster.patch("Secret", ref(secret), encoded(report))

    def _read(self, kind: str, name: str) -> dict[str, str]:
        return decoded(self._mirror.get(kind, f"{NAMESPACE}/{name}"))

    def _mounted(self, pod: Object, path: str) -> dict[str, str]:
        mounts = pod["spec"]["containers"][0].get("volumeMounts", [])
        names = [mount["name"] for mount in mounts if mount["mountPath"] == path]
        volume: Object = next((found for found in pod["spec"].get("volumes", []) if found["name"] in names), {})
        return decoded(self.mounts.source(pod, "Secret", volume.get("secret", {}).get("secretName", "")))

    def _shared_file(self, pod: Object, config_map: str, file: str) -> str | None:
        return decoded(self.mounts.source(pod, "ConfigMap", config_map)).get(file)

    def _config(self, pod: Object) -> Object:
        name, environment = pod["metadata"]["name"], _environment(pod)
        if "TS_AUTHKEY_FILE" in environment:
            files = self._mounted(pod, f"/etc/tailscaled/{name}")
            return {"AuthKey": files.get("authkey", ""), "Hostname": name} if files else {}
        if "TS_K8S_PROXY_CONFIG" in environment:
            text = self._read("Secret", f"{name}-config").get("config.hujson")
        else:
            folder = environment.get("TS_EXPERIMENTAL_VERSIONED_CONFIG_DIR", "/etc/tsconfig/$(POD_NAME)")
            files = self._mounted(pod, folder.replace("$(POD_NAME)", name))
            versions = [int(key[4:-7]) for key in files if key.startswith("cap-")]
            text = files.get(f"cap-{max(versions, default=0)}.hujson")
        try:
            return dict(json.loads(text or "{}"))
        except ValueError:  # A real proxy would not start either.
            return {}

    def _connect(self, secret: Object, config: Object) -> Object | None:
        uid, hostname = secret["metadata"]["uid"], config["Hostname"]
        node_id = self._identities.get(uid) or decoded(secret).get("device_id", "")
        if not self._api.home_of(node_id) and (new := self._api.login(config.get("AuthKey", ""), hostname)):
            node_id = new["nodeId"]
        if (home := self._api.home_of(node_id)) is None:
            return None
        self._identities[uid] = node_id
        device = home.devices[node_id]
        home.set_hostname(device, hostname)
        home.advertise(device, config.get("AdvertiseServices") or [])
        if (routes := config.get("AdvertiseRoutes")) is not None:  # Only an empty list withdraws them.
            home.advertised_routes[node_id] = routes
        device["connectedToControl"] = True
        return device

    def _group_report(self, pod: Object) -> Report:
        environment, group = _environment(pod), parent(pod)
        own = dict(zip(("podIPv4", "podIPv6"), (entry["ip"] for entry in pod["status"]["podIPs"]), strict=False))
        if "TS_EGRESS_PROXIES_CONFIG_PATH" in environment and (
            text := self._shared_file(pod, f"{group}-egress-config", "egress-services")
        ):
            services = {key: _route(entry) for key, entry in json.loads(text).items()}
            return {"egress-services": _compact(own | {"services": services})}
        if "TS_INGRESS_PROXIES_CONFIG_PATH" in environment and (
            text := self._shared_file(pod, f"{group}-ingress-config", "ingress-config.json")
        ):
            return {"ingress-config.json": _compact(own | {"configs": json.loads(text)})}
        return {}

    async def _issue_certificates(self, pod: Object, config: Object) -> None:
        group, _, ordinal = pod["metadata"]["name"].rpartition("-")
        if ordinal != "0":
            return
        serving = json.loads(self._shared_file(pod, f"{group}-ingress-config", "serve-config.json") or "{}")
        services = [*(serving.get("Services") or {}), config.get("APIServerProxy", {}).get("ServiceName")]
        for service in filter(None, services):
            domain = f"{service.removeprefix('svc:')}.{SUFFIX}"
            if self._read("Secret", domain).get("tls.crt") == "":
                issued = encoded({"tls.crt": "certificate", "tls.key": NODE_KEY})
                await self._cluster.patch("Secret", f"{NAMESPACE}/{domain}", issued)


def _device_report(pod: Object, device: Object, config: Object) -> Report:
    identity = {"NodeID": device["nodeId"], "UserProfile": {"LoginName": device["name"]}}
    return {
        "device_id": device["nodeId"],
        "device_fqdn": device["name"] + ".",
        "device_ips": _compact(device["addresses"]),
        "_machinekey": NODE_KEY,
        "_current-profile": PROFILE,
        PROFILE: _compact({"Config": identity, "AdvertiseServices": config.get("AdvertiseServices")}),
        "reissue_authkey": None,
        "https_endpoint": device["name"] if "TS_SERVE_CONFIG" in _environment(pod) else None,
    }


def _route(entry: Object) -> Object:
    target = entry["tailnetTarget"]
    address = target.get("ip") or addresses(target["fqdn"])[0]
    return {"ports": entry["ports"], "tailnetTarget": target, "tailnetTargetIPs": [address]}
