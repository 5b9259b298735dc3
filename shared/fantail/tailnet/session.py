"""An authenticated call."""

from dataclasses import dataclass, replace

from fantail.tailnet.call import Call
from fantail.tailnet.errors import Unauthorized
from fantail.tailnet.reply import Reply
from fantail.tailnet.tokens import Token, Tokens
from fantail.tailnet.transport import Transport


@dataclass(frozen=True)
class Session:
    transport: Transport
    tokens: Tokens

    def subject(self, action: str) -> str:
        return self.transport.subject(action)

    async def call(self, call: Call) -> Reply:
        """The only retry is for a rejected token. Any other is the work queue's, which backs off."""
        async with self.transport.breaker.admit(self.subject(call.operation)):
            token = await self.tokens.get()
            try:
                return await self._send(call, token)
            except Unauthorized:
                return await self._send(call, await self.tokens.get())

    async def _send(self, call: Call, token: Token) -> Reply:
        call = replace(call, secrets=(*call.secrets, token.bearer, token.bought_with))
        try:
            return await self.transport.send(call, token.bearer)
        except Unauthorized:
            self.tokens.discard(token)
            raise
