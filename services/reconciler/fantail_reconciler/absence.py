"""Why an object that another one names is not in the view. Only one of the causes is that it does not exist."""

from fantail.objects import Key
from fantail.view import View
from fantail_kinds import queries

DOES_NOT_EXIST = "does not exist"


async def explain(view: View, key: Key) -> str:
    """Completes "ProxyGroup doors ..."."""
    await view.prefetch(queries.fault_of(key), queries.kind_off(key.kind))
    if fault := await view.first(queries.fault_of(key)):
        return f"cannot be used: {fault.message}"
    if off := await view.first(queries.kind_off(key.kind)):
        return f"cannot be read: {off.cause}"
    return DOES_NOT_EXIST
