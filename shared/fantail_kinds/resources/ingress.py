"""Ingress: HTTPS from the tailnet to Services."""

from collections.abc import Iterator

from fantail import well_known
from fantail.index import WHOLE, Projection, Stored, named, part
from fantail.objects import Key, Object, annotations_of, created_at, dig, is_deleting, key_of, namespace_of
from fantail.problems import Field, Problem, annotation_field, invalid
from fantail.settings import ProxySettings
from fantail_kinds import annotations, intent, members, options, requests
from fantail_kinds.declaration import STANDALONE_SECRETS, WATCH_EVERYWHERE, ParentLabels, Resource
from fantail_kinds.exposure import Exposure, Member, Path, Serve
from fantail_kinds.indexing import identity, strip
from fantail_kinds.intent import Exposed
from fantail_kinds.uses import FUNNEL, Asked

LEGACY_CLASS = "kubernetes.io/ingress.class"
HOSTNAME_FIELD = ("spec", "tls", 0, "hosts", 0)

# What it asks for


def intent_of(ingress: Object, settings: ProxySettings) -> Exposed | None:
    if dig(ingress, "spec", "ingressClassName") != settings.ingress_class:
        return None
    return Exposed(intent.group_of(ingress), hostname_of(ingress))


def lacks_class(ingress: Object, settings: ProxySettings) -> bool:
    """Whether it seems meant for us, and does not say so in the one place that counts."""
    if dig(ingress, "spec", "ingressClassName"):
        return False
    legacy = annotations_of(ingress).get(LEGACY_CLASS)
    return legacy == settings.ingress_class or (legacy is None and annotations.is_addressed_to_us(ingress))


def hostname_of(ingress: Object) -> str:
    key = key_of(ingress)
    return _tls_host(ingress).partition(".")[0] or f"{key.namespace}-{key.name}-ingress"


def traffic_of(ingress: Object) -> Serve:
    return Serve(
        paths=list(_paths(ingress)),
        tls_host=_tls_host(ingress),
        serves_http=annotations_of(ingress).get(intent.HTTP_ENDPOINT) == "enabled",
        redirects_http=intent.is_on(ingress, intent.HTTP_REDIRECT),
        follows_app_protocol=intent.is_on(ingress, options.APP_PROTOCOL),
    )


def member_of(ingress: Object, asked: Exposed | None) -> Member | None:
    return members.member_of(ingress, asked, hostname_of(ingress), well_known.GROUP_INGRESS_FINALIZER)


def exposure_of(ingress: Object, asked: Exposed | None, settings: ProxySettings) -> Exposure | None:
    """None unless it is a valid member of an ingress group. The group keeps a suspended one's entry as it is."""
    if not (asked and asked.group) or is_deleting(ingress):
        return None
    if requests.is_suspended(ingress) or group_problems(ingress, settings):
        return None
    key, tags, is_default = key_of(ingress), intent.tags_of(ingress, settings), not intent.named_tags(ingress)
    return Exposure(key, created_at(ingress), asked.group, asked.hostname, tags, is_default, traffic_of(ingress))


def uses_of(ingress: Object, settings: ProxySettings) -> Asked:
    asked = intent_of(ingress, settings)
    if asked is None:
        return {}
    found = intent.named_uses(ingress, asked, HOSTNAME_FIELD, settings)
    if intent.is_on(ingress, intent.FUNNEL) and not asked.group:  # A group cannot serve it.
        found[FUNNEL] = annotation_field(intent.FUNNEL)
    return found


def _tls_host(ingress: Object) -> str:
    entries = dig(ingress, "spec", "tls") or [{}]
    hosts = entries[0].get("hosts") or [""]
    return str(hosts[0])


def _paths(ingress: Object) -> Iterator[Path]:
    namespace = namespace_of(ingress)
    if default := dig(ingress, "spec", "defaultBackend"):
        yield _path(("spec", "defaultBackend"), namespace, "", {"path": "/", "backend": default})
    for rule_index, rule in enumerate(dig(ingress, "spec", "rules") or []):
        for path_index, entry in enumerate(dig(rule, "http", "paths") or []):
            field = ("spec", "rules", rule_index, "http", "paths", path_index)
            yield _path(field, namespace, rule.get("host", ""), entry)


def _path(field: Field, namespace: str, host: str, entry: Object) -> Path:
    service = entry["backend"].get("service")
    return Path(
        field=field,
        host=host,
        path=entry.get("path", ""),
        is_exact=entry.get("pathType") == "Exact",
        service=Key("Service", namespace, service["name"]) if service else None,
        port_name=dig(service, "port", "name") or "",
        port_number=dig(service, "port", "number") or 0,
    )


# Validation


def standalone_problems(ingress: Object, settings: ProxySettings) -> list[Problem]:
    found = intent.hostname_problems(hostname_of(ingress), HOSTNAME_FIELD, "spec.tls[0].hosts[0]")
    return found + intent.tag_problems(ingress, settings)


def group_problems(ingress: Object, settings: ProxySettings) -> list[Problem]:
    found = standalone_problems(ingress, settings)
    entries = dig(ingress, "spec", "tls") or []
    if len(entries) > 1 or any(len(entry.get("hosts") or []) > 1 for entry in entries):
        found.append(invalid("an Ingress on a ProxyGroup can have only one TLS entry, with one host", ("spec", "tls")))
    return found


# Indexing


def index(ingress: Object, _parent: Key | None, settings: ProxySettings) -> Projection:
    key, asked = key_of(ingress), intent_of(ingress, settings)
    if not (members.concerns_us(ingress, asked) or lacks_class(ingress, settings)):
        return Projection({WHOLE: part(Stored(identity(ingress)), named(key))})
    parts = members.ingress_group_parts(member_of(ingress, asked), exposure_of(ingress, asked, settings))
    parts |= members.unserved_parts(ingress, asked)
    if asked and not asked.group:
        is_valid = not standalone_problems(ingress, settings)
        parts |= members.proxy_asker_parts(ingress, uses_of(ingress, settings), is_valid=is_valid)
    return Projection({WHOLE: part(Stored(strip(ingress, "spec", "status")), named(key)), **parts}, wakes=(key,))


RESOURCE = Resource(
    kind="Ingress",
    plural="ingresses",
    api_version="networking.k8s.io/v1",
    short_name="ing",
    watches=(WATCH_EVERYWHERE,),
    index=index,
    rights=(members.LIST_MEMBERS,),
    lane="reconcile",
    annotations=(*intent.ON_INGRESSES, *intent.ON_BOTH, options.APP_PROTOCOL, options.SHARED),
    finalizers=(well_known.FINALIZER, well_known.GROUP_INGRESS_FINALIZER),
    child_labels=ParentLabels(
        "ingress", has_namespace=True, metrics_types=("ingress_resource",), secret_names=STANDALONE_SECRETS
    ),
    references=intent.references,
    uses=uses_of,
)
