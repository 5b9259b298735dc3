"""Keeps proxies that ask at once from being offered the same NodePort, before any view shows that it is taken."""

import itertools

from fantail_kinds.configure import Configure, Configured
from fantail_proxy_config import configs


class Offers:
    """Only a preference, so nothing is lost with it. Between instances, the API server settles a race."""

    def __init__(self) -> None:
        self._turns = itertools.count(1)
        self._last_offered: dict[int, tuple[int, str]] = {}  # By port, the turn and the StatefulSet.

    async def answer(self, request: Configure) -> Configured:
        """A run that is repeated gets the same offer."""
        to_others = {port: turn for port, (turn, name) in self._last_offered.items() if name != request.name}
        configured = configs.decide(request, to_others)
        for replica in configured.replicas:
            self._last_offered[replica.node_port] = next(self._turns), request.name
        return configured
