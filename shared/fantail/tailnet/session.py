"""An authenticated call."""

import copy
from dataclasses import dataclass, replace
from typing import Self

from fantail.tailnet.bulkhead import Bulkhead
from fantail.tailnet.call import Call, Operation
from fantail.tailnet.errors import Unauthorized
from fantail.tailnet.reply import Reply
from fantail.tailnet.tokens import Token, Tokens
from fantail.tailnet.transport import Transport


@dataclass(frozen=True)
class Session:
    transport: Transport
    tokens: Tokens
    bulkhead: Bulkhead
    only_as: str = ""  # The one principal that it may call as, if any.

    def subject(self, action: str) -> str:
        return self.transport.subject(action)

    async def call(self, call: Call) -> Reply:
        """The only retry is for a rejected token. Any other is the work queue's, which backs off."""
        subject = self.subject(call.operation)
        async with self.bulkhead.admit(subject), self.transport.breaker.admit(subject):
            token = await self.tokens.get()
            try:
                return await self._send(call, token)
            except Unauthorized:
                return await self._send(call, await self.tokens.get())

    async def principal(self) -> str:
        if token := self.tokens.current:
            return token.principal
        subject = self.subject(Operation.GET_TOKEN)
        async with self.bulkhead.admit(subject), self.transport.breaker.admit(subject):
            return (await self.tokens.get()).principal

    async def _send(self, call: Call, token: Token) -> Reply:
        if self.only_as not in ("", token.principal):
            raise Unauthorized(f"{self.subject(call.operation)}: the credentials have just changed")
        call = replace(call, secrets=(*call.secrets, token.bearer, token.bought_with))
        try:
            return await self.transport.send(call, token.bearer)
        except Unauthorized:
            self.tokens.discard(token)
            raise


class SessionClient:
    """What the clients of all control servers share."""

    def __init__(self, session: Session) -> None:
        self.url = session.transport.url
        self._session = session

    async def principal(self) -> str:
        return await self._session.principal()

    def only_as(self, principal: str) -> Self:
        twin = copy.copy(self)
        twin._session = replace(self._session, only_as=principal)
        return twin
