"""One client for each tailnet. Credentials are read straight from Kubernetes, and never cross NATS."""

import aiohttp

from fantail import proxy_secrets
from fantail.kube.client import Kube
from fantail.kube.errors import KubeError
from fantail.objects import Key, dig
from fantail.settings import BadSetting, CredentialSettings, Settings
from fantail.tailnet import credentials
from fantail.tailnet.client import TailnetClient, connect
from fantail.tailnet.errors import Unauthorized
from fantail.tailnet.rate_limiter import RateLimiter
from fantail.view import View
from fantail_reconciler import access
from fantail_reconciler.principals import Verifier


class TailnetClients:
    def __init__(self, http: aiohttp.ClientSession, kube: Kube, settings: Settings) -> None:
        self._http, self._kube, self._settings = http, kube, settings
        self._limiter = RateLimiter(settings.tailscale_rate)
        self._verifier = Verifier(kube)
        self._most_calls = max(settings.slots * 3 // 4, 1)  # A tailnet that hangs leaves slots for the others.
        self._others: dict[str, tuple[access.Access, TailnetClient]] = {}
        self._own = connect(
            http,
            flavour=settings.proxies.control_api,
            url=settings.proxies.login_server,
            credentials=own_credentials(settings.credentials),
            limiter=self._limiter,
            headscale_user=settings.credentials.headscale_user,
            most_calls=self._most_calls,
        )

    def share_rate_limit(self, workers: int) -> None:
        self._limiter.calls_per_second = self._settings.tailscale_rate / max(workers, 1)

    async def client(self, view: View, name: str) -> TailnetClient:
        return await self._verifier.verified(view, name, await self._unverified(view, name))

    async def _unverified(self, view: View, name: str) -> TailnetClient:
        if not name:
            return self._own
        found = await access.observe(view, name)
        if found.unusable:
            raise Unauthorized(found.unusable.message)
        if name not in self._others or self._others[name][0] != found:
            self._others[name] = (found, await self._connect(found))
        return self._others[name][1]

    async def _connect(self, found: access.Access) -> TailnetClient:
        secret = await self._kube.get(Key("Secret", self._settings.proxies.namespace, found.secret))
        data = {name: value.strip() for name, value in proxy_secrets.decoded(secret).items()}
        chosen: credentials.Credentials
        if audience := data.get("audience"):
            chosen = credentials.Federated(data.get("client_id", ""), lambda: self._identity_token(audience))
        elif data.get("api_key"):
            chosen = credentials.ApiKey(data["api_key"])
        else:
            chosen = credentials.OAuthClient(data.get("client_id", ""), data.get("client_secret", ""))
        return connect(
            self._http,
            flavour=found.flavour,
            url=found.login_url,
            credentials=chosen,
            limiter=self._limiter,
            headscale_user=data.get("user", ""),
            most_calls=self._most_calls,
        )

    async def _identity_token(self, audience: str) -> str:
        account = Key("ServiceAccount", self._settings.proxies.namespace, self._settings.credentials.service_account)
        request = {"spec": {"audiences": [audience], "expirationSeconds": 3600}}
        try:
            answer = await self._kube.request("POST", account, request, path=self._kube.path_of(account) + "/token")
        except KubeError as error:
            raise Unauthorized(f"cannot get an identity token: {error}") from None
        return str(dig(answer, "status", "token"))


def own_credentials(settings: CredentialSettings) -> credentials.Credentials:
    if settings.api_key_file:
        return credentials.ApiKeyFile(settings.api_key_file)
    if settings.client_id:
        return credentials.Federated(settings.client_id, credentials.jwt_from_file(settings.identity_token_file))
    if settings.client_id_file and settings.client_secret_file:
        return credentials.OAuthFiles(settings.client_id_file, settings.client_secret_file)
    raise BadSetting("CLIENT_ID_FILE and CLIENT_SECRET_FILE must be set, or else CLIENT_ID or FANTAIL_API_KEY_FILE")
