"""Turns credentials into a bearer token, once for all callers."""

import base64
import copy
import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

import anyio
import msgspec

from fantail.objects import digest
from fantail.tailnet.call import Call, Operation
from fantail.tailnet.credentials import (
    ApiKey,
    ApiKeyFile,
    Credentials,
    Federated,
    OAuthClient,
    OAuthFiles,
    read_credential,
)
from fantail.tailnet.errors import RateLimited, TailnetError, Unauthorized, Unavailable, Unsupported
from fantail.tailnet.scrub import scrub
from fantail.tailnet.transport import Transport

RENEW_EARLY = 60.0
FAILURE_STANDS = 2.0  # Seconds for which callers share a failed fetch.


@dataclass(frozen=True, repr=False, eq=False)
class Token:
    bearer: str
    renew_at: float = math.inf
    bought_with: str = ""
    principal: str = ""  # A digest of whose it is. It outlasts a new secret for the same client.


@dataclass(frozen=True, repr=False)
class _Identity:
    client_id: str
    jwt: str


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float | None = None


class _Claims(msgspec.Struct):
    exp: float


class Tokens:
    def __init__(
        self, transport: Transport, credentials: Credentials, clock: Callable[[], float], *, lacking: str = ""
    ) -> None:
        """`lacking` says why this server cannot take these credentials, if so."""
        self._transport = transport
        self._credentials = credentials
        self._clock = clock
        self._lacking = lacking
        self._subject = transport.subject(Operation.GET_TOKEN)
        self._lock = anyio.Lock()
        self._token: Token | None = None
        self._failure: tuple[float, TailnetError] | None = None

    @property
    def current(self) -> Token | None:
        return self._token if self._token and self._clock() < self._token.renew_at else None

    async def get(self) -> Token:
        async with self._lock:
            if token := self.current:
                return token
            if self._failure and self._clock() < self._failure[0]:
                raise copy.copy(self._failure[1])
            try:
                self._token = await self._fetch()
            except TailnetError as error:
                # The gate remembers a pause, and knows how much of it is left.
                if not isinstance(error, RateLimited):
                    self._failure = (self._clock() + FAILURE_STANDS, copy.copy(error))
                raise
            return self._token

    def discard(self, token: Token) -> None:
        """Forget a rejected token, unless another caller has already replaced it."""
        if self._token is token:
            self._token = None

    async def _fetch(self) -> Token:
        if self._lacking:
            raise Unsupported(f"{self._subject}: {self._lacking}")
        self._transport.breaker.refuse_if_shut(self._subject)
        match await self._load():
            case ApiKey(key):
                token = Token(key.strip(), principal=self._principal(key))
            case OAuthClient(client_id, secret):
                form = {"grant_type": "client_credentials", "client_id": client_id, "client_secret": secret}
                token = await self._buy("token", form, secret.strip())
            case _Identity(client_id, jwt):
                token = await self._buy("token-exchange", {"client_id": client_id, "jwt": jwt}, jwt)
        if not re.fullmatch(r"[!-~]+", token.bearer):
            raise Unauthorized(f"{self._subject}: the key or token is empty, or has characters that none has")
        return token

    async def _load(self) -> OAuthClient | ApiKey | _Identity:
        try:
            match self._credentials:
                case OAuthFiles(id_path, secret_path):
                    return OAuthClient(await read_credential(id_path), await read_credential(secret_path))
                case ApiKeyFile(path):
                    return ApiKey(await read_credential(path))
                case Federated() as federated:
                    return await _identify(federated, self._transport.timeout)
                case literal:
                    return literal
        except TailnetError as error:
            raise type(error)(f"{self._subject}: {scrub(str(error))}") from None

    async def _buy(self, endpoint: str, form: dict[str, str], secret: str) -> Token:
        call = Call(
            operation=Operation.GET_TOKEN,
            method="POST",
            template=f"/api/v2/oauth/{endpoint}",
            form={name: value.strip() for name, value in form.items()},
            secrets=(secret,),
        )
        grant = (await self._transport.send(call)).decode(_Grant)
        lifetime = grant.expires_in or 3600
        renew_at = self._clock() + max(lifetime - RENEW_EARLY, lifetime / 2)
        return Token(grant.access_token, renew_at, secret, self._principal(form["client_id"]))

    def _principal(self, client: str) -> str:
        return digest(f"{self._transport.url} {client.strip()}")[:16]


async def _identify(federated: Federated, timeout: float) -> _Identity:
    with anyio.move_on_after(timeout):
        try:
            jwt = (await federated.jwt()).strip()
        except (TailnetError, TimeoutError):
            raise
        except Exception as error:  # The source is the caller's, and may fail in any way.
            raise Unavailable(f"no identity token: {error}") from None
        if _expiry(jwt) <= time.time():
            raise Unauthorized("the identity token has expired")
        return _Identity(federated.client_id, jwt)
    raise Unavailable("no identity token came in time")


def _expiry(jwt: str) -> float:
    try:
        _, claims, _ = jwt.split(".")
        return msgspec.json.decode(base64.urlsafe_b64decode(claims + "=="), type=_Claims).exp
    except (ValueError, msgspec.DecodeError):
        raise Unauthorized("the identity token is not a JWT with an expiry") from None
