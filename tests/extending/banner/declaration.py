"""Banner: a line of text, kept in a ConfigMap. An example kind, which a test adds to a copy of Fantail."""

from typing import Annotated

from msgspec import Struct

from fantail import well_known
from fantail.problems import Problem, invalid
from fantail_kinds.declaration import AGE, WATCH_EVERYWHERE, Crd, ParentLabels, ReadyCondition, Resource
from fantail_kinds.fields import Conditions, doc
from fantail_kinds.indexing import index_custom

READY = ReadyCondition("BannerReady")


class BannerSpec(Struct, frozen=True, kw_only=True):
    text: Annotated[str, doc("What the banner says.")]


class BannerStatus(Struct, frozen=True, kw_only=True):
    conditions: Conditions = []


def validate(spec: BannerSpec) -> list[Problem]:
    if "\n" in spec.text:
        return [invalid("the text has several lines", ("spec", "text"), fix="keep one line")]
    return []


RESOURCE = Resource(
    kind="Banner",
    plural="banners",
    namespaced=False,
    crd=Crd("A line of text.", BannerSpec, BannerStatus, columns=(READY.column, AGE)),
    watches=(WATCH_EVERYWHERE,),
    index=index_custom,
    lane="reconcile",
    ready=READY,
    finalizers=(well_known.FINALIZER,),
    child_labels=ParentLabels("banner"),
)
