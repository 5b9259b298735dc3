"""One run's writes to Kubernetes. Each is conditional on what the plan saw, or on what this run last wrote."""

from fantail.apply.repeats import Repeats
from fantail.kube.client import Kube
from fantail.kube.errors import Conflict, KubeError, NotFound
from fantail.objects import Key, Object, dig, is_deleting, key_of, uid_of


class Writer:
    def __init__(self, kube: Kube, repeats: Repeats) -> None:
        self.kube, self.repeats = kube, repeats
        self.versions: dict[Key, str] = {}  # Of what this run has written.
        self.count = 0

    def version_of(self, obj: Object) -> str:
        return self.versions.get(key_of(obj)) or str(obj["metadata"]["resourceVersion"])

    async def assert_unchanged(self, key: Key, current: Object | None) -> Object | None:
        live = await self.kube.get(key)
        if dig(live, "metadata", "resourceVersion") != (self.version_of(current) if current else None):
            raise Conflict(f"{key} has changed")
        return live

    async def write(self, current: Object | None, body: Object) -> Object:
        try:
            return await self.patch(current, body) if current else self._note(await self.kube.create(body))
        except KubeError as error:
            if "port is already allocated" in str(error):  # Another group was quicker, and the view will show it.
                raise Conflict(str(error), error.status) from None
            raise

    async def rehearse(self, current: Object | None, body: Object) -> None:
        """Fails as `write` would, quotas and webhooks included, but stores nothing."""
        if current:
            await self.kube.patch(key_of(current), body, dryRun="All")
        else:
            await self.kube.create(body, dryRun="All")

    async def patch(self, current: Object, change: Object, subresource: str = "") -> Object:
        meta = change.get("metadata", {}) | {"resourceVersion": self.version_of(current)}
        try:
            return self._note(await self.kube.patch(key_of(current), change | {"metadata": meta}, subresource))
        except NotFound as error:
            raise Conflict(str(error), error.status) from None

    async def delete(self, current: Object, *, foreground: bool = False, if_unchanged: bool = False) -> None:
        if is_deleting(current):
            return
        key, preconditions = key_of(current), {"uid": uid_of(current)}
        if if_unchanged:
            preconditions["resourceVersion"] = self.version_of(current)
        answer = await self.kube.delete(key, preconditions, propagation="Foreground" if foreground else "Background")
        self.repeats.forget(key)
        if answer and dig(answer, "metadata", "resourceVersion"):
            self._note(answer)
        else:  # No version comes back, but the cache has not caught up while it is still at the old one.
            self.versions[key] = str(int(self.version_of(current)) + 1)
            self.count += 1

    def _note(self, written: Object) -> Object:
        self.versions[key_of(written)] = written["metadata"]["resourceVersion"]
        self.count += 1
        return written
