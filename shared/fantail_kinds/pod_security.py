"""What a ProxyClass with `fantail/restricted` cannot also say. The API server has the last word on rarer fields."""

from collections.abc import Iterator

from fantail.objects import Object, dig
from fantail.problems import Field

Conflict = tuple[Field, str]  # A field of a securityContext, and why it cannot have its value.

_FORBIDDEN_VALUES: dict[tuple[str, ...], object] = {
    ("privileged",): True,
    ("allowPrivilegeEscalation",): True,
    ("runAsNonRoot",): False,
    ("runAsUser",): 0,
    ("procMount",): "Unmasked",
    ("seccompProfile", "type"): "Unconfined",
    ("appArmorProfile", "type"): "Unconfined",
}


def conflicts(context: Object) -> Iterator[Conflict]:
    """Takes a Pod's securityContext or a container's."""
    for field, value in _FORBIDDEN_VALUES.items():
        if dig(context, *field) == value:
            yield field, f"the restricted level forbids {str(value).lower() if isinstance(value, bool) else value}"
    for capability in dig(context, "capabilities", "add") or []:
        if capability != "NET_BIND_SERVICE":
            yield ("capabilities", "add"), f"the restricted level forbids {capability}"
    if context.get("readOnlyRootFilesystem"):
        yield ("readOnlyRootFilesystem",), "a proxy writes to /tmp"
