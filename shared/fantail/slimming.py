"""Keeps libraries from loading what no service uses, which is over a quarter of a service's memory."""

import importlib.util
import sys

# Their `__init__` loads every client and helper, and pydantic and requests for those. We import single modules.
_KUBERNETES_PACKAGES = ("kubernetes", "kubernetes.aio", "kubernetes.aio.config", "kubernetes.aio.utils")


def slim_down() -> None:
    """Only for a process that runs services, and before it imports them."""
    for name in _KUBERNETES_PACKAGES:
        if name not in sys.modules and (spec := importlib.util.find_spec(name)):
            sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.modules.setdefault("rich", None)  # type: ignore[arg-type]  # structlog would load it for coloured tracebacks.
