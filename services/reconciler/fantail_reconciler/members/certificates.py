"""The TLS Secret of a Tailscale Service, and the rights that let a group fill it."""

from fantail import well_known
from fantail.objects import Object, dig, labels_of, name_of, to_json
from fantail.plan import Step
from fantail.resources import manifest
from fantail.view import View
from fantail_reconciler import rbac
from fantail_reconciler.children import Children, Name

_KINDS = ("RoleBinding", "Role", "Secret")  # The Secret goes last: the official operator's others name no parent.


def held(family: Children) -> list[Name]:
    found = [name for name, child in family.children.items() if well_known.DOMAIN in labels_of(child)]
    return sorted(found, key=lambda name: _KINDS.index(name[0]))


def is_issued(family: Children, domain: str) -> bool:
    return bool(dig(family.get("Secret", domain), "facts", "certificate"))


async def adopt(view: View, family: Children, domain: str = "") -> None:
    """Find the objects that go with our Secrets, and those for a domain that is ours now."""
    domains = {name for _, name in held(family)} | ({domain} if domain else set())
    for found in await view.find(*family.unknown((kind, name) for name in sorted(domains) for kind in _KINDS)):
        name = (found["kind"], name_of(found))
        if well_known.DOMAIN in labels_of(found) and (name[1] == domain or not well_known.parent_of(found)):
            family.children[name] = found
        elif name[1] == domain:
            family.foreign[name] = found


def steps(family: Children, domain: str, group: str, account: str) -> list[Step]:
    """Those for one domain, in place of any others. The certificate itself is the proxy's to write."""
    labels = {
        well_known.MANAGED: "true",
        well_known.PROXY_GROUP: group,
        well_known.DOMAIN: well_known.label_value(domain),
    }
    empty: Object = {} if family.get("Secret", domain) else {"data": {"tls.crt": "", "tls.key": ""}}
    meta = well_known.child_metadata(family.parent, labels | {well_known.SECRET_TYPE: "certs"})
    shared = {"labels": labels, "annotations": {well_known.MADE_FOR: to_json(family.parent)}}
    rules = [rbac.rule("secrets", ["get", "list", "patch", "update"], [domain])]
    wanted = [
        manifest("Secret", family.namespace, domain, meta, type="kubernetes.io/tls", **empty),
        manifest("Role", family.namespace, domain, shared, rules=rules),
        manifest("RoleBinding", family.namespace, domain, shared, **rbac.binding(domain, account, family.namespace)),
    ]
    return [*family.remove(*(name for name in held(family) if name[1] != domain)), *map(family.ensure, wanted)]
