"""StatefulSet: every proxy's workload."""

from fantail import well_known
from fantail.index import Projection, Stored, part
from fantail.objects import Key, Object, annotations_of, dig, generation_of, name_of, pick
from fantail.settings import ProxySettings
from fantail_kinds import queries, tasks
from fantail_kinds.declaration import WATCH_PROXIES, WRITE_CHILDREN, Resource
from fantail_kinds.indexing import as_child, identity, strip
from fantail_kinds.views import GivenTarget

TARGET_FQDN = well_known.TARGET_PREFIX + "ts-tailnet-target-fqdn"
TARGET_IP = well_known.TARGET_PREFIX + "ts-tailnet-target-ip"
FORWARDING_WITHOUT_SYSCTL = (
    "echo 1 > /proc/sys/net/ipv4/ip_forward && "
    "if [ -e /proc/sys/net/ipv6/conf/all/forwarding ]; then echo 1 > /proc/sys/net/ipv6/conf/all/forwarding; fi"
)


def forwarder(stateful_set: Object | None) -> Object:
    """The init container that turns on forwarding. It is empty where there is none."""
    containers = dig(stateful_set, "spec", "template", "spec", "initContainers") or []
    return next((one for one in containers if one["name"] == "sysctler"), {})


def index(stateful_set: Object, parent: Key | None, _settings: ProxySettings) -> Projection:
    if parent is None:
        return as_child(identity(stateful_set), None)
    body = strip(stateful_set, "spec")
    if dig(stateful_set, "status", "observedGeneration") == generation_of(stateful_set):
        body["status"] = pick(stateful_set["status"], "updateRevision")
    projection = as_child(body, parent)
    pod_annotations = annotations_of(dig(stateful_set, "spec", "template"))
    if well_known.RESTRICTED in pod_annotations:
        projection.parts["restricted"] = part(True, queries.restricted_workload(name_of(stateful_set)))
    if fqdn := pod_annotations.get(TARGET_FQDN):
        projection.parts["target"] = part(GivenTarget(fqdn), queries.given_target(name_of(stateful_set)))
    if (init := forwarder(stateful_set)).get("args") == [FORWARDING_WITHOUT_SYSCTL]:
        projection.parts["forwarder"] = part(init["image"], queries.IMAGES_WITHOUT_SYSCTL)
    if turn := well_known.read_record(stateful_set, well_known.ROLLOUT, tasks.Turn):
        projection.parts["turn"] = part(Stored(strip(stateful_set)), queries.turns_in(turn.proxy_class))
        return projection._replace(wakes=(parent, tasks.rollout(turn.proxy_class)))
    return projection


RESOURCE = Resource(
    kind="StatefulSet",
    plural="statefulsets",
    api_version="apps/v1",
    watches=(WATCH_PROXIES,),
    index=index,
    rights=(WRITE_CHILDREN,),
)
