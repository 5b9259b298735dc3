"""The IDs by which Tailscale Services know this cluster."""

from fantail import well_known
from fantail.objects import Key, Object, dig
from fantail.settings import ProxySettings
from fantail.view import View

CONFIG_MAP = "fantail-identity"


def recorded(config_map: Object | None) -> list[str]:
    """The current ID comes first. The others were ours once, and what bears them still is."""
    return well_known.read_record(config_map, well_known.OPERATOR_IDS, list[str]) or []


def keys(settings: ProxySettings) -> tuple[Key, Key]:
    """The ConfigMap with the IDs, and the Secret with the official operator's device."""
    state = settings.operator_secret or "operator"
    return Key("ConfigMap", settings.namespace, CONFIG_MAP), Key("Secret", settings.namespace, state)


async def observe(view: View) -> list[str]:
    """None at all while the record lacks the official operator's, or what bears that one would pass for foreign."""
    record, state = keys(view.settings)
    await view.ours([(record.kind, record.name), (state.kind, state.name)])
    ids, device = recorded(await view.get(record)), dig(await view.get(state), "facts", "nodeId")
    return ids if not device or device in ids else []
