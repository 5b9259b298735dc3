"""The IDs by which Tailscale Services know this cluster."""

from typing import Any

from fantail import well_known
from fantail.index import Query, named
from fantail.objects import Key, Object, to_json
from fantail.problems import Problem, waiting
from fantail.settings import ProxySettings
from fantail.view import View
from fantail_kinds import queries
from fantail_kinds.views import ProxySecret


def config_map(settings: ProxySettings) -> Key:
    """It holds the IDs, and gets the Events of what has no object of its own."""
    return Key("ConfigMap", settings.namespace, well_known.IDENTITY)


def operator_secret(settings: ProxySettings) -> Key:
    """It holds the official operator's device."""
    return Key("Secret", settings.namespace, settings.operator_secret or "operator")


def recorded(record: Object | None) -> list[str]:
    """The current ID comes first. The others were ours once, and what bears them still is."""
    return well_known.read_record(record, well_known.OPERATOR_IDS, list[str]) or []


def copy_for(config_map: Object | None, ids: list[str]) -> str | None:
    """An ingress group keeps the IDs beside its entries, so that its names stay ours if the record is lost."""
    known = list(dict.fromkeys([*ids, *recorded(config_map)]))
    return to_json(known) if known else None


def pending(settings: ProxySettings) -> Problem:
    return waiting(f"waiting for the operator's ID in {config_map(settings)}")


def first_reads(settings: ProxySettings) -> list[Query[Any]]:
    return [named(config_map(settings)), named(operator_secret(settings))]


async def operator_state(view: View) -> ProxySecret | None:
    return await view.first(queries.secret(view.settings.namespace, operator_secret(view.settings).name))


async def observe(view: View) -> list[str]:
    """None at all while the record lacks the official operator's, or what bears that one would pass for foreign."""
    await view.prefetch(*first_reads(view.settings))
    ids, state = recorded(await view.get(config_map(view.settings))), await operator_state(view)
    return [] if state and state.node_id and state.node_id not in ids else ids
