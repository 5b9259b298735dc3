"""Keeps proxies that ask at once from being offered the same NodePort, before any view shows that it is taken."""

import itertools

from fantail_kinds.configure import Configure, Configured
from fantail_proxy_config import configs


class Offers:
    """Only a preference, so nothing is lost with it. Between instances, the API server settles a race."""

    def __init__(self) -> None:
        self._turns = itertools.count(1)
        self._last_offered: dict[int, int] = {}  # By port, the turn.

    async def answer(self, request: Configure) -> Configured:
        configured = configs.decide(request, self._last_offered)
        for replica in configured.replicas:
            self._last_offered[replica.node_port] = next(self._turns)
        return configured
