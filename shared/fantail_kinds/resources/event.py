"""Event: ours tell of problems, and the StatefulSet controller's tell why a Pod was not created."""

from fantail.index import WHOLE, Projection, part
from fantail.objects import Key, Object, created_at
from fantail.problems import warning
from fantail.redaction import redact
from fantail.settings import ProxySettings
from fantail.well_known import RESTRICTED
from fantail_kinds import queries
from fantail_kinds.declaration import READ, Resource, Right, Watch
from fantail_kinds.resources.pod import POD_FAILING
from fantail_kinds.views import PodRefusal


def index(event: Object, _parent: Key | None, settings: ProxySettings) -> Projection | None:
    about = event["involvedObject"]
    if event.get("reason") != "FailedCreate" or about.get("kind") != "StatefulSet":
        return None
    refusal = pod_refusal(about.get("uid", ""), created_at(event), event.get("message", ""), settings)
    return Projection({WHOLE: part(refusal, queries.pod_refusals(about["name"]))})


def pod_refusal(workload_uid: str, at: str, message: str, settings: ProxySettings) -> PodRefusal:
    cause = redact(message)
    problem = warning(f"cannot be created: {cause}", reason=POD_FAILING, fix=_fix(cause, settings.namespace))
    return PodRefusal(workload_uid, at, problem)


def _fix(cause: str, namespace: str) -> str:
    """The Event has only the API server's words for which admission plugin refused."""
    if "PodSecurity" in cause:
        return (
            f'a ProxyClass with {RESTRICTED}: "true" will do for Ingresses and their groups, API server proxies, '
            "PeerRelays and the nameserver; for the rest: "
            f"kubectl label namespace {namespace} pod-security.kubernetes.io/enforce=privileged --overwrite"
        )
    if "exceeded quota" in cause:
        return f"raise the ResourceQuota of namespace {namespace}, or lower the resources in the ProxyClass"
    return f"remove what the API server objects to, in namespace {namespace} or in the ProxyClass"


RESOURCE = Resource(
    kind="Event",
    plural="events",
    api_version="v1",
    is_optional=True,  # They only add detail.
    watches=(Watch("proxies", fields="reason=FailedCreate"),),
    index=index,
    rights=(
        Right("viewer", "cluster", READ),
        Right("status", "cluster", ("get", "create")),
        Right("reconciler", "proxies", ("get", "create", "patch")),  # To grant them to proxies.
    ),
)
