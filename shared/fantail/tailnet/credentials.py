"""The ways to prove who we are. Equal credentials compare equal, and no repr shows a secret."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from fantail.tailnet.errors import Unauthorized


@dataclass(frozen=True)
class OAuthFiles:
    """An OAuth client in two files, which are read again for each new token."""

    id_path: str | Path
    secret_path: str | Path


@dataclass(frozen=True)
class OAuthClient:
    client_id: str
    client_secret: str = field(repr=False)


@dataclass(frozen=True)
class Federated:
    """Workload identity: `jwt` is asked for an identity token whenever an access token is needed."""

    client_id: str
    jwt: Callable[[], Awaitable[str]] = field(repr=False)


@dataclass(frozen=True)
class ApiKeyFile:
    """An API key in a file, which is read again when the server rejects the key."""

    path: str | Path


@dataclass(frozen=True)
class ApiKey:
    key: str = field(repr=False)


Credentials = OAuthFiles | OAuthClient | Federated | ApiKeyFile | ApiKey


def jwt_from_file(path: str | Path) -> Callable[[], Awaitable[str]]:
    """Read a projected ServiceAccount token each time, as the kubelet rotates it."""

    async def read() -> str:
        return await read_credential(path)

    return read


async def read_credential(path: str | Path) -> str:
    try:
        text = (await anyio.Path(path).read_text(encoding="utf-8")).strip()
    except OSError as error:
        raise Unauthorized(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Unauthorized(f"{path} is not text") from None
    if not text:
        raise Unauthorized(f"{path} is empty")
    return text
