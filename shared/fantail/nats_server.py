"""The nats-server configuration. Whoever can answer a view can get a privileged Pod, so every service has a user."""

import json
from urllib.parse import urlsplit

from fantail import messages
from fantail.queue.stream import STREAM, pull_subject
from fantail.settings import BadSetting, Settings

MAX_PAYLOAD = 4 << 20  # Above the largest object that etcd stores.


def _worker(lane: messages.Lane) -> list[str]:
    # With the feature js_ack_fc_v2, an ack's subject also has the JetStream domain and a hash of the account.
    acks = [f"$JS.ACK.{STREAM}.{lane}.>", f"$JS.ACK.*.*.{STREAM}.{lane}.>"]
    return ["fantail.watcher.*", messages.REPORT, pull_subject(lane), *acks]


# What each user may publish and subscribe to, besides its own inboxes and replies to requests that it received.
PERMISSIONS: dict[str, tuple[list[str], list[str]]] = {
    "watcher": (["fantail.work.>", "$JS.API.>", messages.PRESENT], ["fantail.watcher.*"]),
    "reconciler": ([*_worker("reconcile"), "fantail.configure.*"], []),
    "status": ([messages.PRESENT], [messages.REPORT]),
    "k8s-proxy-config": (_worker("konnectivity"), ["fantail.configure.*"]),
}


def configuration(settings: Settings, folder: str) -> str:
    """JSON, which nats-server reads as its own format. The stream is in memory, so `folder` stays nearly empty."""
    url = urlsplit(settings.nats_url)
    return json.dumps(
        {
            "host": url.hostname,
            "port": url.port or 4222,
            "max_payload": MAX_PAYLOAD,
            # A frozen instance gets its share of requests until it is dropped, which by default takes minutes.
            "ping_interval": "2s",
            "ping_max": 2,
            "jetstream": {"store_dir": folder, "max_memory_store": 256 << 20, "max_file_store": 0},
            "authorization": {"users": [_user(name, settings) for name in PERMISSIONS]},
        },
        indent=1,
        ensure_ascii=False,
    )


def _user(name: str, settings: Settings) -> dict[str, object]:
    password = settings.nats_passwords.get(name)
    if not password:
        raise BadSetting(f"FANTAIL_NATS_PASSWORD_{name.upper().replace('-', '_')} must be set")
    publish, subscribe = PERMISSIONS[name]
    permissions: dict[str, object] = {
        "publish": {"allow": publish},
        "subscribe": {"allow": [*subscribe, f"_INBOX.{name}.>"]},
        "allow_responses": {"max": 1, "expires": "1m"},
    }
    return {"user": name, "password": password, "permissions": permissions}
