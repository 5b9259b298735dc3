"""The layout of a proxy's Secret, and how its auth key is kept out of everything else.

Plans and views hold `KEY_PLACEHOLDER` where a Secret holds a key. Only the applier sees both.
"""

import base64
import re

from fantail.objects import Object, dig, json_object, to_json

KEY_PLACEHOLDER = "<auth key>"
BARE_KEY_FILE = "authkey"  # A Recorder's: the key and nothing else.
K8S_PROXY_FILE = "config.hujson"
REISSUE_MARKER = "reissue_authkey"

_VERSIONED_FILE = re.compile(r"cap-([0-9]{1,6})\.hujson")


def decoded(secret: Object | None, field: str = "data") -> dict[str, str]:
    values = dig(secret, field) or {}
    return {name: base64.b64decode(value or "").decode(errors="replace") for name, value in values.items()}


def encoded(texts: dict[str, str | None]) -> dict[str, str | None]:
    return {name: None if text is None else base64.b64encode(text.encode()).decode() for name, text in texts.items()}


def is_config_file(name: str) -> bool:
    return name in (BARE_KEY_FILE, K8S_PROXY_FILE) or bool(_VERSIONED_FILE.fullmatch(name))


def config_file(data: dict[str, str]) -> str | None:
    """The name of the config file that a proxy would read: the one for the newest capability version."""
    names = [name for name in data if is_config_file(name) and data[name]]
    return max(names, key=lambda name: (len(name), name), default=None)


def auth_key(data: dict[str, str]) -> str:
    name = config_file(data)
    if name is None or name == BARE_KEY_FILE:
        return data.get(BARE_KEY_FILE, "")
    config = json_object(data[name])
    return next((str(value) for field, value in config.items() if field.lower() == "authkey" and value), "")


def with_key(name: str, text: str, key: str) -> str:
    """Put `key` wherever a config file has one. It goes by field, so no user's text can attract it."""
    if name == BARE_KEY_FILE:
        return key if text else ""
    config = json_object(text)
    return to_json({field: key if field.lower() == "authkey" and value else value for field, value in config.items()})


def profile(data: dict[str, str]) -> Object:
    """tailscaled's current profile. It holds the node's private key."""
    return json_object(data.get(data.get("_current-profile", "")))


def node_id(data: dict[str, str]) -> str:
    """A proxy that stops just after logging in has a profile but no `device_id` yet."""
    return data.get("device_id") or str(dig(profile(data), "Config", "NodeID") or "")


def capability_of(name: str) -> int:
    """The capability version that a config file is for, or 0 for any other name."""
    return int(found[1]) if (found := _VERSIONED_FILE.fullmatch(name)) else 0


def tailscaled_config(login_url: str, hostname: str, *, accept_routes: bool) -> Object:
    """What every tailscaled's config has. An unknown field is fatal to it."""
    return {
        "Version": "alpha0",
        "Locked": False,
        "ServerURL": login_url,
        "Hostname": hostname,
        "acceptDNS": False,
        "acceptRoutes": accept_routes,
    }


def k8s_proxy_config(state_secret: str, mode: str, *, debug: bool, issues_certificates: bool) -> Object:
    return {
        "Version": "v1alpha1",
        "State": f"kube:{state_secret}",
        "LogLevel": "debug" if debug else "info",
        "App": "k8s-operator-proxygroup-kube-apiserver",
        "LocalPort": 9002,
        "HealthCheckEnabled": True,
        "APIServerProxy": {"Enabled": True, "Mode": mode, "IssueCerts": issues_certificates},
    }
