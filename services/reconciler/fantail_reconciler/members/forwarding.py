"""An ingress group forwards to Services in kernel mode, so it has either those or `fantail/restricted`.

Whichever came first stays: the group keeps its privilege while it serves a Service, and takes no new one meanwhile.
"""

from fantail.objects import Key
from fantail.problems import Problem, first_few, invalid, waiting
from fantail.view import View
from fantail.well_known import RESTRICTED
from fantail_kinds import options, queries
from fantail_kinds.intent import GROUP_FIELD
from fantail_reconciler.members.groups import Group


async def refusal_of_service(view: View, group: Group, *, is_served: bool) -> Problem | None:
    """`is_served` says that the Service has a name on this group already."""
    class_name = group.spec.proxy_class or view.settings.default_class
    proxy_class = await view.first(queries.outline("ProxyClass", class_name)) if class_name else None
    is_wanted = proxy_class is not None and options.class_options(proxy_class.obj).restricted
    is_in_force = bool(await view.find(queries.restricted_workload(group.name)))
    if is_wanted and (is_in_force or not is_served):
        message = (
            f"ProxyGroup {group.name} serves only Ingresses: its ProxyClass {class_name} has {RESTRICTED}, "
            "and forwarding to a Service needs a privileged Pod"
        )
        fix = f"put an Ingress in front of the Service, or name a group whose class lacks {RESTRICTED}"
        return invalid(message, GROUP_FIELD, fix=fix)
    if is_in_force:
        return waiting(f"waiting for ProxyGroup {group.name} to replace the Pods that have {RESTRICTED}")
    return None


def refusal_of_class(class_name: str, services: list[Key]) -> Problem:
    names = first_few(sorted({f"{key.namespace}/{key.name}" for key in services}), 3)
    message = (
        f"ProxyClass {class_name} has {RESTRICTED}, but forwarding to Service {names} needs a privileged Pod, "
        "so its Pods stay as they are"
    )
    fix = f"move its Services to another group, or name a ProxyClass without {RESTRICTED}"
    return invalid(message, ("spec", "proxyClass"), fix=fix)
