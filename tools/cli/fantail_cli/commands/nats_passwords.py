"""NATS passwords are made in the cluster, so that the chart renders the same twice and holds none."""

import secrets
import sys

from fantail import proxy_secrets
from fantail.kube import client
from fantail.kube.errors import KubeError
from fantail.nats_server import PERMISSIONS
from fantail.objects import Key
from fantail_kinds.registry import RESOURCES


async def fill(namespace: str, name: str) -> int:
    """Existing passwords stay, since running services hold them."""
    key = Key("Secret", namespace, name)
    async with client.connect(RESOURCES) as kube:
        try:
            secret = await kube.request("GET", key)
            present = proxy_secrets.decoded(secret)
            if new := {user: secrets.token_hex(24) for user in PERMISSIONS if not present.get(user)}:
                version = {"resourceVersion": secret["metadata"]["resourceVersion"]}
                await kube.patch(key, {"metadata": version, "stringData": new})
        except KubeError as error:
            print(f"fantail: {error}", file=sys.stderr)
            return 1
    print(f"{key} has a password for every service; {len(new)} are new")
    return 0
