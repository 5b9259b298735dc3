"""Whether a tailnet can be used, and where it is."""

from typing import NamedTuple, get_args

from fantail import queries, validation, well_known
from fantail.objects import Key, Object, annotations_of, dig, finalizers_of, is_deleting
from fantail.options import CONTROL_API
from fantail.settings import DEFAULT_LOGIN_SERVER, ControlApi, is_url
from fantail.view import View


class Access(NamedTuple):
    login_url: str
    flavour: ControlApi = "tailscale"
    secret: str = ""
    edition: str = ""  # Changes with the Secret.
    unusable: str = ""  # Why no call can be made.
    unverified: str = ""
    closing: str = ""

    def problem(self, user: Object) -> str:
        """Why a parent cannot be served. A Tailnet that is being deleted waits for its users, but takes no new ones."""
        return self.unusable or self.unverified or ("" if well_known.FINALIZER in finalizers_of(user) else self.closing)


async def observe(view: View, name: str) -> Access:
    if not name:
        return Access(view.settings.login_server, view.settings.control_api)
    tailnet = await view.first(queries.outline("Tailnet", name))
    if tailnet is None:
        return Access("", unusable=f"Tailnet {name} does not exist")
    secret_name = dig(tailnet, "spec", "credentials", "secretName")
    secret = await view.get(Key("Secret", view.settings.namespace, secret_name))
    url = (dig(tailnet, "spec", "loginUrl") or DEFAULT_LOGIN_SERVER).rstrip("/")
    asked = annotations_of(tailnet).get(CONTROL_API, "tailscale")
    flavour = next((known for known in get_args(ControlApi) if known == asked), None)
    problem = _secret_problem(f"{view.settings.namespace}/{secret_name}", secret)
    if not is_url(url, "http", "https"):
        problem = "spec.loginUrl must be an http or https URL without credentials or a query"
    elif flavour is None:
        problem = f"{CONTROL_API} must be one of {', '.join(get_args(ControlApi))}, not {validation.quote(asked)}"
    verified = well_known.FINALIZER in finalizers_of(tailnet)  # It is added once the credentials have worked.
    return Access(
        url,
        flavour or "tailscale",
        secret_name,
        dig(secret, "facts", "edition") or "",
        unusable=problem and f"Tailnet {name} is not ready: {problem}",
        unverified="" if verified else f"Tailnet {name} is not ready: its credentials have not been accepted yet",
        closing=f"Tailnet {name} is being deleted" if is_deleting(tailnet) else "",
    )


def _secret_problem(where: str, secret: Object | None) -> str:
    if secret is None:
        return f"Secret {where} does not exist"
    held = set(dig(secret, "facts", "credentials") or [])
    if "api_key" in held or ("client_id" in held and held & {"client_secret", "audience"}):
        return ""
    return f"Secret {where} needs client_id with client_secret or audience, or else api_key"
