"""Tailnet: credentials for a tailnet other than the operator's own."""

from typing import Annotated

from msgspec import Struct

from fantail_kinds.fields import Conditions, doc


class TailnetCredentials(Struct, frozen=True, kw_only=True, rename="camel"):
    secret_name: Annotated[str, doc("A Secret in the operator's namespace that identifies an OAuth client.")]


class TailnetSpec(Struct, frozen=True, kw_only=True, rename="camel"):
    credentials: Annotated[TailnetCredentials, doc("How the operator signs in to the tailnet's API.")]
    login_url: Annotated[str, doc("The URL of the control server, in place of the default.")] = ""


class TailnetStatus(Struct, frozen=True, kw_only=True):
    conditions: Conditions = []
