"""A registry that can only be pulled from. Importing would not do for the proxies, whose pull policy is `Always`."""

import contextlib
import hashlib
import json
from collections.abc import AsyncIterator

import anyio
from aiohttp import web

from fantail_sandbox.dataplane.network import Host
from fantail_sandbox.objects import Object
from fantail_sandbox.processes import LOOPBACK
from fantail_sandbox.real_nodes.images import Image

_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_CONFIG = "application/vnd.oci.image.config.v1+json"
_LAYER = "application/vnd.oci.image.layer.v1.tar"


class Registry:
    def __init__(self) -> None:
        self._blobs: dict[str, bytes] = {}  # By digest. Manifests too.
        self._tags: dict[str, str] = {}  # The digest of each image's manifest.

    def add(self, image: Image) -> None:
        """Its name must start with `localhost/`."""
        layer = self._store(_LAYER, image.layer())
        config = self._store(_CONFIG, image.config(layer["digest"]))
        manifest = {"schemaVersion": 2, "mediaType": _MANIFEST, "config": config, "layers": [layer]}
        self._tags[image.name] = self._store(_MANIFEST, json.dumps(manifest).encode())["digest"]

    def _store(self, media_type: str, content: bytes) -> Object:
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        self._blobs[digest] = content
        return {"mediaType": media_type, "digest": digest, "size": len(content)}

    async def _handle(self, request: web.Request) -> web.Response:
        name, kind, reference = (request.match_info[part] for part in ("name", "kind", "reference"))
        digest = self._tags.get(f"localhost/{name}:{reference}", reference)
        if digest not in self._blobs:
            raise web.HTTPNotFound
        media_type = _MANIFEST if kind == "manifests" else "application/octet-stream"
        headers = {"Docker-Content-Digest": digest}
        return web.Response(body=self._blobs[digest], content_type=media_type, headers=headers)

    @contextlib.asynccontextmanager
    async def serving(self, host: Host) -> AsyncIterator[None]:
        """Be `localhost` in that namespace, which containerd asks without TLS."""
        application = web.Application()
        application.add_routes([web.get("/v2/{name:.+}/{kind:manifests|blobs}/{reference}", self._handle)])
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            listener = host.socket()
            listener.bind((LOOPBACK, 80))
            await web.SockSite(runner, listener).start()
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await runner.cleanup()
