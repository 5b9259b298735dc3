"""Rules for what users write in annotations. Each gives a list of violations."""

import ipaddress
import re

from fantail import validation
from fantail.conditions import Event
from fantail.objects import Object, annotations_of
from fantail.settings import DEFAULT_LOGIN_SERVER, ProxySettings
from fantail_kinds import intent
from fantail_reconciler import serve

_TAILSCALE_NAME = re.compile(r"[a-zA-Z0-9-]+\.[a-zA-Z0-9-]+\.ts\.net\.?")
_ONLY_ON_SERVICES = (intent.HOSTNAME, intent.TARGET_IP, intent.TARGET_NAME)
_ONLY_ON_INGRESSES = (serve.FUNNEL, serve.HTTP_REDIRECT, serve.HTTP_ENDPOINT)
_SWITCHES = (intent.EXPOSE, serve.FUNNEL, serve.HTTP_REDIRECT)


def tags_of(obj: Object, settings: ProxySettings) -> list[str]:
    text = annotations_of(obj).get(intent.TAGS, "")
    return list(dict.fromkeys(tag.strip() for tag in text.split(","))) if text.strip() else list(settings.proxy_tags)


def tag_problems(obj: Object, settings: ProxySettings) -> list[str]:
    wrong = [tag for tag in tags_of(obj, settings) if not validation.is_tag(tag)]
    return [f"{intent.TAGS} has the invalid tag {validation.quote(tag)}; tags look like tag:name" for tag in wrong]


def hostname_problems(obj: Object) -> list[str]:
    hostname = intent.hostname_of(obj)
    if validation.is_dns_label(hostname):
        return []
    where = "spec.tls[0].hosts[0]" if obj["kind"] == "Ingress" else f"the annotation {intent.HOSTNAME}"
    return [
        f"the hostname {validation.quote(hostname)} must be 1 to 63 letters, digits or inner hyphens; set it in {where}"
    ]


def target_problems(service: Object, settings: ProxySettings) -> list[str]:
    address, name = intent.target_ip(service), annotations_of(service).get(intent.TARGET_NAME, "")
    problems = []
    if address and name:
        problems.append(f"only one of {intent.TARGET_IP} and {intent.TARGET_NAME} can be set")
    if address and not is_address(address):
        problems.append(f"{intent.TARGET_IP} must be an IP address, not {validation.quote(address)}")
    if name and not _is_tailnet_name(name, settings):
        problems.append(
            f"{intent.TARGET_NAME} must be a full name such as db.example.ts.net, not {validation.quote(name)}"
        )
    return problems


def is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return "%" not in text


def _is_tailnet_name(name: str, settings: ProxySettings) -> bool:
    if settings.login_server == DEFAULT_LOGIN_SERVER:
        return bool(_TAILSCALE_NAME.fullmatch(name))
    labels = name.removesuffix(".").split(".")  # Other control servers have domains of their own.
    return len(labels) > 1 and len(name) <= 254 and all(map(validation.is_dns_label, labels))


def ignored(obj: Object) -> list[Event]:
    """Annotations that look as if they did something, and do not."""
    given = annotations_of(obj)
    misplaced = _ONLY_ON_SERVICES if obj["kind"] == "Ingress" else _ONLY_ON_INGRESSES
    found = [f"{name} has no effect on this kind of object" for name in misplaced if name in given]
    unclear = [name for name in _SWITCHES if given.get(name, "false") not in ("true", "false")]
    found += [f'{name} is off, since only "true" turns it on, not {validation.quote(given[name])}' for name in unclear]
    return [Event("AnnotationIgnored", message) for message in found]
