"""The IDs by which Tailscale Services know this cluster."""

from fantail import marks
from fantail.objects import Key, Object
from fantail.view import View

CONFIG_MAP = "fantail-identity"


def recorded(config_map: Object | None) -> list[str]:
    """The current ID comes first. The others were ours once, and what bears them still is."""
    return marks.read_record(config_map, marks.OPERATOR_IDS, list[str]) or []


async def observe(view: View) -> list[str]:
    return recorded(await view.get(Key("ConfigMap", view.settings.namespace, CONFIG_MAP)))
